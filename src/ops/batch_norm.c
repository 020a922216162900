/* Batch norm as one op with the residual sum and the ReLU that usually follow it. Each direction
 * reads the activations twice: once for the sums, which the ranks exchange, and once to apply them.
 */
#include "lockstep/vision.h"
#include "src/ops/spatial.h"
#include "src/parallel/parallel.h"

#include <math.h>

#define CALL "lk_batch_norm"

enum { X, WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VARIANCE, RESIDUAL, INPUTS };
enum { SAVED_X, SAVED_STATISTICS, SAVED_Y };

/* integer: whether a ReLU follows. number: epsilon. */
static lk_batch_norm_params params_of(const lk_node *node) {
    return (lk_batch_norm_params){node->attributes.number[0], node->attributes.integer[0] != 0};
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

static lk_tensor *row_of(lk_tensor *table, int row) {
    int64_t channels = lk_shape_of(table).size[1];
    return lk_strided(table, LK_SHAPE(channels), NULL, row * channels);
}

/* Each rank fills its own slot of a table of zeros, so the sum hands every rank's moments to all,
 * unrounded. Merging those stays accurate where a sum of squares would not. */
static lk_tensor *batch_statistics(lk_tensor *x, lk_comm *comm) {
    int ranks = comm ? lk_comm_size(comm) : 1, rank = comm ? lk_comm_rank(comm) : 0;
    int64_t channels = lk_size(x, 1);
    lk_dtype dtype = lk_compute_dtype(x->dtype);
    lk_tensor *moments = lk_new(x->device, LK_SHAPE(ranks, LK_MOMENTS, channels), dtype);
    lk_tensor *own =
        lk_strided(moments, LK_SHAPE(LK_MOMENTS, channels), NULL, rank * LK_MOMENTS * channels);
    lk_tensor *statistics = lk_new(x->device, LK_SHAPE(LK_BATCH_STATISTICS, channels), dtype);
    if ((ranks > 1 && lk_fill(moments, 0)) ||
        LK_LAUNCH(batch_norm_moments, LK_NO_PARAMS, 1, own, x) ||
        (ranks > 1 && lk_all_reduce(comm, moments)) ||
        LK_LAUNCH(batch_norm_merge, LK_NO_PARAMS, 1, statistics, moments))
        return NULL;
    return statistics;
}

/* Backward must use the ranks that forward did, whatever the setting is by then. */
static lk_status remember_ranks(lk_node *node, lk_comm *comm) {
    if (!comm || lk_comm_size(comm) == 1 || !lk_will_backward())
        return LK_OK;
    if (!(node->context = lk_allocate(1, sizeof comm)))
        return lk_error_status();
    *(lk_comm **)node->context = comm;
    return LK_OK;
}

static lk_status measure_batch(lk_node *node, lk_tensor *x, lk_tensor **mean,
                               lk_tensor **variance) {
    lk_comm *comm = lk_statistics_comm();
    LK_TRY(lk_check_values(x));
    LK_TRY(remember_ranks(node, comm));
    lk_tensor *statistics = lk_save(node, SAVED_STATISTICS, batch_statistics(x, comm));
    LK_TRY(lk_check_values(statistics));
    *mean = row_of(statistics, LK_BATCH_MEAN);
    *variance = row_of(statistics, LK_BATCH_VARIANCE);
    double rows = (double)lk_size(node->input[X], 0);
    LK_TRY(lk_observe(node->input[RUNNING_MEAN], *mean, rows));
    return lk_observe(node->input[RUNNING_VARIANCE], row_of(statistics, LK_BATCH_UNBIASED), rows);
}

static lk_tensor *batch_norm_forward(lk_node *node) {
    if (check_batch_norm(node) != LK_OK)
        return NULL;
    lk_batch_norm_params params = params_of(node);
    lk_dtype dtype = node->input[X]->dtype;
    lk_tensor *x = lk_save(node, SAVED_X, as_values(node->input[X], dtype)), *mean, *variance;
    if (lk_is_eval()) {
        mean = per_channel(node, RUNNING_MEAN);
        variance = per_channel(node, RUNNING_VARIANCE);
    } else if (measure_batch(node, x, &mean, &variance) != LK_OK) {
        return NULL;
    }
    lk_tensor *y = lk_new_like(x, dtype), *residual = as_values(node->input[RESIDUAL], dtype);
    if (params.relu && residual != LK_NONE)
        y = lk_save(node, SAVED_Y, y);
    if (LK_LAUNCH(batch_norm, &params, 1, y, x, mean, variance, per_channel(node, WEIGHT),
                  per_channel(node, BIAS), residual) != LK_OK)
        return NULL;
    return lk_channels_first(y, node->input[X]->shape);
}

/* The parameters get this rank's sums, since the optimizer adds the ranks' gradients itself. */
static lk_tensor *sum_over_ranks(const lk_node *node, lk_tensor *sums) {
    if (!node->context)
        return sums;
    lk_tensor *total = lk_new_like(sums, sums->dtype);
    return lk_copy(total, sums) || lk_all_reduce(*(lk_comm **)node->context, total) ? NULL : total;
}

static lk_status batch_norm_backward(lk_node *node, lk_tensor *grad) {
    lk_batch_norm_params params = params_of(node);
    lk_tensor *x = node->saved[SAVED_X], *statistics = node->saved[SAVED_STATISTICS];
    lk_tensor *mean = row_of(statistics, LK_BATCH_MEAN);
    lk_tensor *variance = row_of(statistics, LK_BATCH_VARIANCE);
    lk_tensor *weight = per_channel(node, WEIGHT), *bias = per_channel(node, BIAS);
    lk_tensor *dy = as_values(grad, x->dtype), *y = LK_NONE, *passed = LK_NONE;
    if (node->saved[SAVED_Y]) {
        y = node->saved[SAVED_Y];
        passed = lk_new_like(x, x->dtype);
    }
    lk_tensor *sums = lk_new(x->device, LK_SHAPE(2, lk_size(x, 1)), statistics->dtype);
    LK_TRY(LK_LAUNCH(batch_norm_sums, &params, 2, sums, passed, x, mean, variance, weight, bias, dy,
                     y));
    if (passed != LK_NONE) { /* the gradient from before the ReLU, which the residual needs too */
        dy = passed;
        params.relu = false;
    }
    if (lk_wants_grad(node, X)) {
        lk_tensor *dx = lk_new_like(x, x->dtype);
        LK_TRY(LK_LAUNCH(batch_norm_grad, &params, 1, dx, x, mean, variance, weight, bias, dy,
                         sum_over_ranks(node, sums), row_of(statistics, LK_BATCH_COUNT)));
        LK_TRY(lk_add_grad(node->input[X], lk_channels_first(dx, grad->shape)));
    }
    LK_TRY(lk_add_grad(node->input[BIAS], row_of(sums, 0)));
    LK_TRY(lk_add_grad(node->input[WEIGHT], row_of(sums, 1)));
    return lk_add_grad(node->input[RESIDUAL], lk_channels_first(dy, grad->shape));
}

LK_OP(batch_norm_op) = {.name = "batch_norm",
                        .forward = batch_norm_forward,
                        .backward = batch_norm_backward,
                        .inputs = INPUTS,
                        .optional_inputs = 1 << RESIDUAL};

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
