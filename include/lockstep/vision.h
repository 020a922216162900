/* Padding, convolution, pooling, resizing and norms, with PyTorch's shapes and formulas.
 *
 * Inputs are floats of shape [rows, channels, ...], with one to three spatial axes and any strides.
 * Results lie channels-last in memory. A setting of type lk_shape has one number for all spatial
 * axes, as in LK_SHAPE(2), or one for each, as in LK_SHAPE(2, 1); with none it has its default. */
#ifndef LOCKSTEP_VISION_H
#define LOCKSTEP_VISION_H

#include "lockstep/nn.h"

LK_BEGIN_API

/* What lies beyond a b c d. The numbers are stored in model files. */
typedef enum {
    LK_PAD_CONSTANT,
    LK_PAD_PERIODIC, /* c d | a b c d | a b */
    LK_PAD_REFLECT,  /* c b | a b c d | c b */
    LK_PAD_EDGE,     /* a a | a b c d | d d */
} lk_pad_mode;

/* Pads the last axes of any tensor: `before` and `after` have a number for each of them. Periodic
 * margins are at most the axis's size, and reflecting ones less. `value` is for LK_PAD_CONSTANT.
 * The result has the layout of x. */
lk_tensor *lk_pad(lk_tensor *x, lk_shape before, lk_shape after, lk_pad_mode mode, double value);

/* Zero is the default of every field. */
typedef struct {
    size_t size;
    lk_shape stride, dilation; /* 1 */
    lk_shape padding;          /* on both sides; 0 */
    int64_t groups;            /* 1 */
    bool no_bias;              /* for the layer */
    lk_shape
        output_padding;   /* transposed: added at the result's far end, less than the stride; 0 */
    lk_pad_mode pad_mode; /* not transposed; zeros */
} lk_convolution_options;

#define LK_CONVOLUTION_OPTIONS ((lk_convolution_options){.size = sizeof(lk_convolution_options)})

/* `weight` is [outputs, channels / groups, kernel...], and `bias` [outputs] or LK_NONE. `options`
 * may be NULL. */
lk_tensor *lk_convolution(lk_tensor *x, lk_tensor *weight, lk_tensor *bias,
                          const lk_convolution_options *options);
/* NAME.weight and NAME.bias, uniform within 1 / sqrt(fan in). `kernel` has a size for each spatial
 * axis: LK_SHAPE(3, 3) for images. */
lk_layer *lk_convolution_layer(lk_model *model, const char *name, int64_t inputs, int64_t outputs,
                               lk_shape kernel, const lk_convolution_options *options);
/* The transpose of the convolution that has this weight, [channels, outputs / groups, kernel...].
 * An axis of n becomes (n - 1) * stride + (kernel - 1) * dilation + 1 - 2 * padding +
 * output_padding. */
lk_tensor *lk_transposed_convolution(lk_tensor *x, lk_tensor *weight, lk_tensor *bias,
                                     const lk_convolution_options *options);
lk_layer *lk_transposed_convolution_layer(lk_model *model, const char *name, int64_t inputs,
                                          int64_t outputs, lk_shape kernel,
                                          const lk_convolution_options *options);

/* `stride` defaults to `window`. `padding` defaults to 0 and is at most half the window. The
 * maximum ignores the padding, and the average counts it as zeros. */
lk_tensor *lk_max_pool(lk_tensor *x, lk_shape window, lk_shape stride, lk_shape padding);
lk_tensor *lk_average_pool(lk_tensor *x, lk_shape window, lk_shape stride, lk_shape padding);
/* The mean over all spatial axes: [rows, channels]. */
lk_tensor *lk_global_average_pool(lk_tensor *x);
/* Repeats each element `factor` times along each spatial axis. */
lk_tensor *lk_upsample_nearest(lk_tensor *x, lk_shape factor);
/* lk_resize with LK_RESIZE_LINEAR, to `factor` times the size. */
lk_tensor *lk_upsample_linear(lk_tensor *x, lk_shape factor);

/* Where element i of m is read among n. The numbers are stored in model files. */
typedef enum {
    LK_RESIZE_NEAREST, /* i * n / m, rounded down */
    LK_RESIZE_LINEAR,  /* (i + 1/2) * n / m - 1/2: elements are cells */
    LK_RESIZE_CORNERS, /* linear, at i * (n - 1) / (m - 1): the first and the last stay in place */
} lk_resize_mode;

/* Gives the spatial axes a new size, larger or smaller. */
lk_tensor *lk_resize(lk_tensor *x, lk_shape size, lk_resize_mode mode);

/* (x - mean) / sqrt(variance + epsilon) * weight + bias, per channel; x may also be [rows,
 * channels], and the other four are [channels]. In evaluation mode the mean and variance are the
 * running ones. Otherwise they are the batch's (see lk_share_statistics), and if the running ones
 * are a model's statistics, the next optimizer step updates them. */
lk_tensor *lk_batch_norm(lk_tensor *x, lk_tensor *weight, lk_tensor *bias, lk_tensor *running_mean,
                         lk_tensor *running_variance, double epsilon);
/* NAME.weight, NAME.bias, NAME.running_mean and NAME.running_var; epsilon 1e-5, momentum 0.1. With
 * lk_forward_fused, a residual and LK_RELU cost no pass of their own. */
lk_layer *lk_batch_norm_layer(lk_model *model, const char *name, int64_t channels);

/* The same formula, with the mean and variance of each row's `groups` equal groups of channels, so
 * that rows do not affect each other. With a group for each channel it is instance norm. x may have
 * any number of spatial axes; `weight` and `bias` are [channels] or LK_NONE. */
lk_tensor *lk_group_norm(lk_tensor *x, int64_t groups, lk_tensor *weight, lk_tensor *bias,
                         double epsilon);
/* NAME.weight and NAME.bias; epsilon 1e-5. With lk_forward_fused and no residual, an activation
 * costs no pass of its own. */
lk_layer *lk_group_norm_layer(lk_model *model, const char *name, int64_t groups, int64_t channels);

LK_END_API
#endif
