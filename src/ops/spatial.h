/* What the ops on [rows, channels, ...] tensors share: their layout, and sliding windows. */
#ifndef LK_OPS_SPATIAL_H
#define LK_OPS_SPATIAL_H

#include "kernels/calls/vision.h"
#include "src/graph/op.h"

/* The kernels' row-major [rows, places, channels]: a view if x is channels-last and of `dtype`. */
lk_tensor *lk_channels_last(lk_tensor *x, lk_dtype dtype);
/* A new tensor of that form, for values of the shape [rows, channels, ...]. */
lk_tensor *lk_new_channels_last(lk_device *device, lk_shape shape, lk_dtype dtype);
/* The way back: a view of row-major `packed` with the shape [rows, channels, ...]. */
lk_tensor *lk_channels_first(lk_tensor *packed, lk_shape shape);

/* Floats with rows, channels and one to three spatial axes, of which only rows may be empty. */
lk_status lk_check_spatial(const char *call, const lk_tensor *x);

/* Writes a caller's setting as one attribute for each spatial axis of x. `fallback` has the
 * defaults, and is NULL if the setting is required. */
lk_status lk_spread_setting(const char *call, const char *name, lk_shape setting,
                            const lk_tensor *x, const int64_t *fallback, int64_t *attributes);
#define LK_EVERY_AXIS(value) ((const int64_t[LK_SPATIAL_AXES]){value, value, value})

/* Each has a number for every spatial axis of the input. */
typedef struct {
    const int64_t *size, *stride, *padding, *dilation;
} lk_window_settings;

/* Checks the settings, and works out the kernels' window and the shape of the result. */
lk_status lk_plan_window(const char *call, lk_shape input, lk_window_settings settings,
                         lk_window *window, lk_shape *output);
/* Likewise for the window that gives `input` from `output`. Where a stride leaves a choice of
 * sizes, the output has `extra` more than the least. */
lk_status lk_plan_transposed_window(const char *call, lk_shape input, lk_window_settings settings,
                                    const int64_t *extra, lk_window *window, lk_shape *output);

#endif
