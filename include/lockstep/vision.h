/* Convolution, pooling and batch norm, with PyTorch's shapes and formulas.
 *
 * Inputs are floats of shape [rows, channels, ...], with one to three spatial axes and any strides.
 * Results lie channels-last in memory. A setting of type lk_shape has one number for all spatial
 * axes, as in LK_SHAPE(2), or one for each, as in LK_SHAPE(2, 1); with none it has its default. */
#ifndef LOCKSTEP_VISION_H
#define LOCKSTEP_VISION_H

#include "lockstep/nn.h"

LK_BEGIN_API

/* Zero is the default of every field. */
typedef struct {
    size_t size;
    lk_shape stride, dilation; /* 1 */
    lk_shape padding;          /* zeros on both sides; 0 */
    int64_t groups;            /* 1 */
    bool no_bias;              /* for the layer */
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

/* `stride` defaults to `window`. `padding` defaults to 0 and is at most half the window. The
 * maximum ignores the padding, and the average counts it as zeros. */
lk_tensor *lk_max_pool(lk_tensor *x, lk_shape window, lk_shape stride, lk_shape padding);
lk_tensor *lk_average_pool(lk_tensor *x, lk_shape window, lk_shape stride, lk_shape padding);
/* The mean over all spatial axes: [rows, channels]. */
lk_tensor *lk_global_average_pool(lk_tensor *x);
/* Repeats each element `factor` times along each spatial axis. */
lk_tensor *lk_upsample_nearest(lk_tensor *x, lk_shape factor);

/* (x - mean) / sqrt(variance + epsilon) * weight + bias, per channel; x may also be [rows,
 * channels], and the other four are [channels]. In evaluation mode the mean and variance are the
 * running ones. Otherwise they are the batch's (see lk_share_statistics), and if the running ones
 * are a model's statistics, the next optimizer step updates them. */
lk_tensor *lk_batch_norm(lk_tensor *x, lk_tensor *weight, lk_tensor *bias, lk_tensor *running_mean,
                         lk_tensor *running_variance, double epsilon);
/* NAME.weight, NAME.bias, NAME.running_mean and NAME.running_var; epsilon 1e-5, momentum 0.1. With
 * lk_forward_fused, a residual and LK_RELU cost no pass of their own. */
lk_layer *lk_batch_norm_layer(lk_model *model, const char *name, int64_t channels);

LK_END_API
#endif
