/* The contracts of the convolution, pooling and batch-norm kernels, written as in tensor.h. An
 * image batch is [rows, places, channels], where a place is a row-major index into depth, height
 * and width. All float arguments have one dtype, unless said otherwise. */
#ifndef LK_CALLS_VISION_H
#define LK_CALLS_VISION_H

#include "kernels/backend.h"
#include "kernels/math/vision.h"

static inline int64_t lk_volume(const int32_t sizes[LK_SPATIAL_AXES]) {
    return (int64_t)sizes[0] * sizes[1] * sizes[2];
}

/* convolution(y; x, weight, bias [outputs]?), with weight [outputs, inputs / groups, taps].
 * convolution_input_grad(dx; dy, weight) overwrites dx.
 * convolution_weight_grad(dweight; dy, x) adds to dweight, which has the compute type.
 * A GPU's `weight`, but not its dweight, has the channels last in memory.
 * There is at least one row, one input channel and one output channel. */
typedef struct {
    lk_window window;
    int32_t groups;
    bool tf32; /* float32 operands may be rounded to TF32 */
} lk_convolution_params;

/* Any of the three calls, with each gradient under the name of what it is the gradient of. */
typedef enum { LK_CONVOLVE_FORWARD, LK_CONVOLVE_INPUT_GRAD, LK_CONVOLVE_WEIGHT_GRAD } lk_convolve;
typedef struct {
    lk_convolve pass;
    const lk_convolution_params *params;
    const lk_view *x, *weight, *y, *bias; /* bias may be NULL */
    int64_t rows, inputs, outputs;
} lk_convolution_task;

static inline lk_convolution_task lk_convolution_task_of(const lk_call *call, lk_convolve pass) {
    static const int order[][3] = {{1, 2, 0}, {0, 2, 1}, {2, 0, 1}};
    const lk_view *x = &call->arg[order[pass][0]], *y = &call->arg[order[pass][2]];
    bool biased = pass == LK_CONVOLVE_FORWARD && call->arg[3].buffer;
    return (lk_convolution_task){.pass = pass,
                                 .params = call->params,
                                 .x = x,
                                 .weight = &call->arg[order[pass][1]],
                                 .y = y,
                                 .bias = biased ? &call->arg[3] : NULL,
                                 .rows = x->shape[0],
                                 .inputs = x->shape[2],
                                 .outputs = y->shape[2]};
}

/* What a library's plan for a task depends on. It has no padding, so memcmp compares two. */
typedef struct {
    int64_t rows, inputs, outputs;
    lk_window window;
    int32_t pass, dtype, groups, biased;
    int64_t setting; /* anything else that the library cares about */
} lk_convolution_key;

static inline lk_convolution_key lk_convolution_key_of(const lk_convolution_task *task,
                                                       int64_t setting) {
    return (lk_convolution_key){.rows = task->rows,
                                .inputs = task->inputs,
                                .outputs = task->outputs,
                                .window = task->params->window,
                                .pass = task->pass,
                                .dtype = task->x->dtype,
                                .groups = task->params->groups,
                                .biased = task->bias != NULL,
                                .setting = setting};
}

/* max_pool(y, source?; x): `source` is int32 with y's shape, and gets the input place of each
 * window's first maximum. A NaN is the greatest element. No window lies wholly in the padding.
 * max_pool_grad(dx; dy, source) overwrites dx.
 * sum_pool(y; x): scale times the sum of each window.
 * sum_pool_grad(dx; dy) overwrites dx with scale times the sum of dy over the windows that hold
 * each place. Dilation is 1 in all four. */
typedef struct {
    lk_window window;
    double scale;
} lk_pool_params;

/* Batch norm sees x, y, residual and their gradients as [values, channels], with perhaps no values.
 * Its other arguments have the compute type, and are [channels] unless a shape is given. Below,
 * normal = (x - mean) / sqrt(variance + epsilon).
 *
 * batch_norm(y; x, weight, bias, residual?, mean, variance):
 * y = relu?(normal * weight + bias + residual).
 *
 * batch_norm_moments(moments [parts, LK_MOMENTS, channels]; x) writes the moments of x as part
 * number `part`, and zeros as all others.
 *
 * batch_norm_train(y, statistics [LK_BATCH_STATISTICS, channels], seen_mean?, seen_variance?;
 * x, weight, bias, residual?, moments?) is batch_norm with the statistics of all parts of
 * `moments`, or else of x. The two `seen` are float32 [channels + 1]: it adds to them `rows` times
 * the mean and the unbiased variance, and to their last elements `rows`.
 *
 * batch_norm_grad(dx?, sums [2, channels], g?, dweight?, dbias?; x, weight, bias, dy, y?,
 * statistics, more_dy?). g is dy where the ReLU let the value through and 0 elsewhere. That is read
 * from y, which is given together with g, or else worked out again from x as if there were no
 * residual. more_dy needs y, and is added to dy.
 * Unless `summed` says that they are given, it sets `sums` to those of g and of g * normal, and
 * adds them to dbias and dweight; with `summed`, those two and g are left out. Then
 * dx = (g - (sums[0] + normal * sums[1]) / count) * weight / sqrt(variance + epsilon). */
typedef struct {
    double epsilon, rows;
    int32_t part;
    bool relu, summed;
} lk_batch_norm_params;

#endif
