#ifndef LK_GPU_PATCHES_H
#define LK_GPU_PATCHES_H

#include "kernels/gpu/shared.h"
#include "kernels/math/vision.h"

typedef struct {
    int64_t rows, channels, group_channels;
    int64_t channel_step, tap_step; /* within one group's patch, which is laid out like a filter */
    int32_t in_places, out_places, taps;
    lk_window window;
} lk_patches_args;

#endif
