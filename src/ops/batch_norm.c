/* Batch norm as one op with the residual sum and the ReLU that usually follow it. Each direction
 * reads the activations twice: once for the sums, which the ranks exchange, and once to apply them.
 */
#include "src/ops/batch_norm.h"

#include "lockstep/vision.h"
#include "src/ops/spatial.h"

#include <math.h>

#define CALL "lk_batch_norm"

enum { X, WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VARIANCE, RESIDUAL, INPUTS };
enum { SAVED_X, SAVED_STATISTICS, SAVED_Y };

lk_rank_group *lk_statistics_group(void) {
    static _Thread_local lk_rank_group group;
    return &group;
}

/* integer: whether a ReLU follows. number: epsilon. */
static lk_batch_norm_params params_of(const lk_node *node) {
    return (lk_batch_norm_params){.epsilon = node->attributes.number[0],
                                  .relu = node->attributes.integer[0] != 0};
}

static lk_status check_batch_norm(const lk_node *node) {
    static const char *const names[] = {"input",        "weight",           "bias",
                                        "running mean", "running variance", "residual"};
    const lk_tensor *x = node->input[X];
    double epsilon = params_of(node).epsilon;
    if (!isfinite(epsilon) || epsilon < 0)
        return lk_fail(LK_BAD_INPUT, CALL ": epsilon is %g, but must be 0 or more", epsilon);
    if (x->shape.ndim < 2)
        return lk_fail(LK_BAD_INPUT, CALL ": input %s is not [rows, channels, ...]",
                       lk_shape_text(x->shape).text);
    for (int i = 0; i < INPUTS; i++) {
        const lk_tensor *input = node->input[i];
        if (input == LK_NONE)
            continue;
        if (!lk_dtype_is_float(input->dtype))
            return lk_fail(LK_BAD_INPUT, CALL ": the %s is %s, not a float", names[i],
                           lk_dtype_name(input->dtype));
        lk_shape expected = i == X || i == RESIDUAL ? x->shape : LK_SHAPE(x->shape.size[1]);
        if (!lk_shape_equal(input->shape, expected))
            return lk_fail(LK_BAD_INPUT, CALL ": %s %s does not fit input %s", names[i],
                           lk_shape_text(input->shape).text, lk_shape_text(x->shape).text);
    }
    return LK_OK;
}

/* The kernels' [values, channels]. */
static lk_tensor *as_values(lk_tensor *tensor, lk_dtype dtype) {
    if (tensor == LK_NONE)
        return tensor;
    lk_tensor *packed = lk_channels_last(tensor, dtype);
    lk_shape shape = lk_shape_of(packed);
    return lk_packed_as(packed, LK_SHAPE(shape.size[0] * shape.size[1], shape.size[2]));
}

static lk_tensor *per_channel(const lk_node *node, int input) {
    return lk_packed(node->input[input], lk_compute_dtype(node->input[X]->dtype));
}

/* Backward must use the ranks that forward did, whatever the setting is by then. */
static lk_status remember_ranks(lk_node *node, const lk_rank_group *ranks) {
    if (!lk_will_backward())
        return LK_OK;
    if (!(node->context = lk_allocate(1, sizeof *ranks)))
        return lk_error_status();
    *(lk_rank_group *)node->context = *ranks;
    return LK_OK;
}

/* Each rank fills its own part of a table of zeros, so the sum hands every rank's moments to all,
 * unrounded. Merging those stays accurate where a sum of squares would not. */
static lk_tensor *moments_of_all_ranks(lk_node *node, lk_tensor *x) {
    const lk_rank_group *ranks = lk_statistics_group();
    if (ranks->size <= 1)
        return LK_NONE;
    lk_batch_norm_params params = {.part = ranks->rank};
    lk_tensor *moments = lk_new(x->device, LK_SHAPE(ranks->size, LK_MOMENTS, lk_size(x, 1)),
                                lk_compute_dtype(x->dtype));
    if (remember_ranks(node, ranks) || LK_LAUNCH(batch_norm_moments, &params, 1, moments, x) ||
        ranks->sum(ranks->comm, moments))
        return NULL;
    return moments;
}

/* A running statistic has nowhere to note the batch's unless an optimizer is there to apply it. */
static lk_tensor *seen_by(const lk_tensor *statistic) {
    return statistic->observed ? statistic->observed : LK_NONE;
}

static lk_status normalize(lk_node *node, lk_tensor *y, lk_tensor *x, lk_tensor *residual) {
    lk_batch_norm_params params = params_of(node);
    lk_tensor *weight = per_channel(node, WEIGHT), *bias = per_channel(node, BIAS);
    if (lk_is_eval())
        return LK_LAUNCH(batch_norm, &params, 1, y, x, weight, bias, residual,
                         per_channel(node, RUNNING_MEAN), per_channel(node, RUNNING_VARIANCE));
    LK_TRY(lk_check_values(x));
    lk_tensor *statistics =
        lk_new(x->device, LK_SHAPE(LK_BATCH_STATISTICS, lk_size(x, 1)), lk_compute_dtype(x->dtype));
    params.rows = (double)lk_size(node->input[X], 0);
    return LK_LAUNCH(batch_norm_train, &params, 4, y, lk_save(node, SAVED_STATISTICS, statistics),
                     seen_by(node->input[RUNNING_MEAN]), seen_by(node->input[RUNNING_VARIANCE]), x,
                     weight, bias, residual, moments_of_all_ranks(node, x));
}

static lk_tensor *batch_norm_forward(lk_node *node) {
    if (check_batch_norm(node) != LK_OK)
        return NULL;
    lk_dtype dtype = node->input[X]->dtype;
    lk_tensor *x = lk_save(node, SAVED_X, as_values(node->input[X], dtype));
    lk_tensor *y = lk_new_like(x, dtype), *residual = as_values(node->input[RESIDUAL], dtype);
    if (params_of(node).relu && residual != LK_NONE) {
        y = lk_save(node, SAVED_Y, y);
        node->adds_second_grad = true;
    }
    if (normalize(node, y, x, residual) != LK_OK)
        return NULL;
    return lk_channels_first(y, node->input[X]->shape);
}

static bool adds_in_place(const lk_tensor *parameter, lk_dtype dtype) {
    return !parameter->node && parameter->dtype == dtype;
}

/* What the kernel adds a parameter's gradient to. */
static lk_tensor *open_gradient(lk_tensor *parameter, lk_dtype dtype) {
    if (!parameter->requires_grad)
        return LK_NONE;
    return adds_in_place(parameter, dtype)
               ? lk_grad_target(parameter, &(bool){false})
               : lk_full_on(parameter->device, parameter->shape, dtype, 0);
}

static lk_status close_gradient(lk_tensor *parameter, lk_tensor *gradient) {
    bool done = gradient == LK_NONE || adds_in_place(parameter, gradient->dtype);
    return done ? LK_OK : lk_add_grad(parameter, gradient);
}

static lk_status batch_norm_backward(lk_node *node, lk_tensor *grad) {
    if (!node->saved[SAVED_STATISTICS])
        return lk_fail(LK_BAD_INPUT, CALL ": there are no statistics of the batch in evaluation");
    const lk_rank_group *ranks = node->context;
    lk_batch_norm_params params = params_of(node);
    lk_tensor *x = node->saved[SAVED_X], *statistics = node->saved[SAVED_STATISTICS];
    lk_tensor *weight = per_channel(node, WEIGHT), *bias = per_channel(node, BIAS);
    lk_tensor *dy = as_values(grad, x->dtype);
    lk_tensor *more_dy = node->second_grad ? as_values(node->second_grad, x->dtype) : LK_NONE;
    lk_tensor *y = node->saved[SAVED_Y] ? node->saved[SAVED_Y] : LK_NONE;
    lk_tensor *passed = y == LK_NONE ? LK_NONE : lk_new_like(x, x->dtype);
    lk_tensor *dx = lk_wants_grad(node, X) ? lk_new_like(x, x->dtype) : LK_NONE;
    lk_tensor *sums = lk_new(x->device, LK_SHAPE(2, lk_size(x, 1)), statistics->dtype);
    /* The parameters get this rank's sums, since the optimizer adds the ranks' gradients itself. */
    lk_tensor *dweight = open_gradient(node->input[WEIGHT], statistics->dtype);
    lk_tensor *dbias = open_gradient(node->input[BIAS], statistics->dtype);
    LK_TRY(LK_LAUNCH(batch_norm_grad, &params, 5, ranks ? LK_NONE : dx, sums, passed, dweight,
                     dbias, x, weight, bias, dy, y, statistics, more_dy));
    if (passed != LK_NONE) { /* the gradient from before the ReLU, which the residual needs too */
        dy = passed;
        params.relu = false;
    }
    if (ranks && dx != LK_NONE) {
        params.summed = true;
        LK_TRY(ranks->sum(ranks->comm, sums));
        LK_TRY(LK_LAUNCH(batch_norm_grad, &params, 5, dx, sums, LK_NONE, LK_NONE, LK_NONE, x,
                         weight, bias, dy, LK_NONE, statistics, LK_NONE));
    }
    if (dx != LK_NONE)
        LK_TRY(lk_add_grad(node->input[X], lk_channels_first(dx, grad->shape)));
    LK_TRY(close_gradient(node->input[BIAS], dbias));
    LK_TRY(close_gradient(node->input[WEIGHT], dweight));
    return lk_add_grad(node->input[RESIDUAL], lk_channels_first(dy, grad->shape));
}

/* Only with the running statistics: those of the batch belong to all ranks. */
static lk_tensor *batch_norm_composed(const lk_node *node) {
    if (node->saved[SAVED_STATISTICS])
        return LK_NONE;
    lk_tensor *const *in = node->input;
    lk_tensor *deviation = lk_sqrt(lk_add_scalar(in[RUNNING_VARIANCE], params_of(node).epsilon));
    lk_tensor *y = lk_sub(lk_transpose(in[X], 1, -1), in[RUNNING_MEAN]);
    y = lk_transpose(lk_add(lk_mul(y, lk_div(in[WEIGHT], deviation)), in[BIAS]), 1, -1);
    y = in[RESIDUAL] == LK_NONE ? y : lk_add(y, in[RESIDUAL]);
    return params_of(node).relu ? lk_relu(y) : y;
}

LK_OP(batch_norm_op) = {.name = "batch_norm",
                        .forward = batch_norm_forward,
                        .backward = batch_norm_backward,
                        .inputs = INPUTS,
                        .optional_inputs = 1 << RESIDUAL,
                        .composed = batch_norm_composed};

lk_tensor *lk_batch_norm_fused(lk_tensor *x, lk_tensor *const channel_tensors[4], double epsilon,
                               lk_tensor *residual, bool relu) {
    lk_attributes attributes = {.integer = {relu}, .number = {epsilon}};
    return LK_APPLY(&batch_norm_op, &attributes, x, channel_tensors[0], channel_tensors[1],
                    channel_tensors[2], channel_tensors[3], residual);
}

lk_tensor *lk_batch_norm(lk_tensor *x, lk_tensor *weight, lk_tensor *bias, lk_tensor *running_mean,
                         lk_tensor *running_variance, double epsilon) {
    return lk_batch_norm_fused(x, (lk_tensor *[]){weight, bias, running_mean, running_variance},
                               epsilon, LK_NONE, false);
}
