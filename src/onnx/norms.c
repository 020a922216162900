/* The norms, and dropout. */
#include "lockstep/transformer.h"
#include "lockstep/vision.h"
#include "src/onnx/operator.h"
#include "src/ops/batch_norm.h"

static double epsilon_of(lk_onnx_call *c) {
    return lk_onnx_number(c, "epsilon", 1e-5);
}

/* [channels], from [rows, channels, ...]. */
static lk_tensor *channel_means(lk_tensor *x) {
    while (lk_ndim(x) > 2)
        x = lk_mean_axis(x, -1);
    return lk_mean_axis(x, 0);
}

/* ONNX's own rule for the new statistics. A trainer's optimizer follows PyTorch's instead. */
static void give_statistics(lk_onnx_call *c) {
    double kept = lk_onnx_number(c, "momentum", 0.9);
    lk_tensor *x = c->x[0], *seen[2] = {channel_means(x)};
    seen[1] = channel_means(lk_square(lk_sub(x, lk_onnx_trail(seen[0], x->shape.ndim - 2))));
    for (int i = 0; i < 2; i++)
        if (lk_onnx_wants(c, 1 + i))
            c->y[1 + i] =
                lk_add(lk_mul_scalar(c->x[3 + i], kept), lk_mul_scalar(seen[i], 1 - kept));
}

/* PyTorch's newer exporter cannot write a batch norm in training mode, so one in a graph that is
 * trained counts as training, unless others are marked and it is not. */
lk_tensor *lk_onnx_batch_norm(lk_onnx_call *c) {
    lk_tensor *x = c->x[0];
    if (lk_onnx_wants(c, 1) || lk_onnx_wants(c, 2))
        give_statistics(c);
    bool trains = lk_onnx_integer(c, "training_mode", 0) ||
                  (c->graph->trains && !c->graph->has_training_norms);
    if (trains || lk_is_eval()) {
        lk_tensor *residual = lk_onnx_take_residual(c, x->shape);
        residual = residual == LK_NONE || !residual || residual->dtype == x->dtype
                       ? residual
                       : lk_cast(residual, x->dtype);
        bool relu = lk_onnx_take_activation(c, LK_RELU) == LK_RELU;
        return lk_batch_norm_fused(x, c->x + 1, epsilon_of(c), residual, relu);
    }
    lk_tensor *scale = lk_div(c->x[1], lk_sqrt(lk_add_scalar(c->x[4], epsilon_of(c))));
    lk_tensor *shift = lk_sub(c->x[2], lk_mul(c->x[3], scale));
    int spatial = x->shape.ndim - 2;
    return lk_add(lk_mul(x, lk_onnx_trail(scale, spatial)), lk_onnx_trail(shift, spatial));
}

/* PyTorch leaves training_mode out of the dropout in its attention, which is meant to train. */
double lk_onnx_dropout_rate(lk_onnx_call *c) {
    if (!lk_onnx_one_integer(c, 2, c->graph->trains) || lk_is_eval())
        return 0;
    return c->graph->dropout >= 0 ? c->graph->dropout
                                  : lk_onnx_one_number(c, 1, lk_onnx_number(c, "ratio", 0.5));
}

lk_tensor *lk_onnx_dropout(lk_onnx_call *c) {
    lk_tensor *x = c->x[0];
    double rate = lk_onnx_dropout_rate(c);
    if (!lk_onnx_wants(c, 1))
        return rate == 0 ? x : lk_dropout(x, rate);
    /* Ones that come from x, so that they have its rows. */
    lk_tensor *ones = lk_cast(lk_maximum(lk_equal(x, x), lk_onnx_scalar(c, LK_U8, 1)), x->dtype);
    lk_tensor *factors = lk_dropout(ones, rate);
    c->y[1] = lk_not_equal(factors, lk_onnx_like(c, x, 0));
    return lk_mul(x, factors);
}

/* Opset 18 gave each group one weight and one bias, rather than each channel. */
static lk_tensor *by_channel(lk_tensor *values, int64_t groups, int64_t channels) {
    if (lk_count(values) != groups || groups == channels || groups < 1)
        return values;
    lk_tensor *column = lk_reshape(values, LK_SHAPE(groups, 1));
    return lk_reshape(lk_broadcast_to(column, LK_SHAPE(groups, channels / groups)), LK_SHAPE(-1));
}

lk_tensor *lk_onnx_group_norm(lk_onnx_call *c) {
    int64_t channels = c->x[0]->shape.ndim > 1 ? c->x[0]->shape.size[1] : 1;
    int64_t groups = lk_onnx_integer(c, "num_groups", channels);
    return lk_group_norm(c->x[0], groups, by_channel(c->x[1], groups, channels),
                         by_channel(c->x[2], groups, channels), epsilon_of(c));
}

static void give_moments(lk_onnx_call *c, lk_tensor *rows, int merged) {
    lk_tensor *mean = lk_unsqueeze(lk_mean_axis(rows, -1), -1);
    lk_tensor *variance = lk_mean_axis(lk_square(lk_sub(rows, mean)), -1);
    c->y[1] = lk_onnx_trail(mean, merged - 1);
    if (lk_onnx_wants(c, 2))
        c->y[2] =
            lk_onnx_trail(lk_pow_scalar(lk_add_scalar(variance, epsilon_of(c)), -0.5), merged);
}

/* The axes from `axis` on become one. Weights of any other shape than theirs broadcast. */
lk_tensor *lk_onnx_layer_norm(lk_onnx_call *c) {
    lk_shape shape = c->x[0]->shape, flat = shape;
    int axis = lk_onnx_axis(c, lk_onnx_integer(c, "axis", -1), shape.ndim);
    flat.size[axis] = lk_onnx_span(shape, axis, shape.ndim);
    flat.ndim = axis + 1;
    bool merges = flat.ndim < shape.ndim;
    lk_tensor *rows = merges ? lk_reshape(c->x[0], flat) : c->x[0];
    lk_tensor *weight = c->x[1], *bias = c->x[2];
    if (lk_onnx_wants(c, 1) || lk_onnx_wants(c, 2))
        give_moments(c, rows, shape.ndim - axis);
    bool fused = !merges && lk_shape_equal(weight->shape, LK_SHAPE(flat.size[axis])) &&
                 (bias == LK_NONE || lk_shape_equal(bias->shape, weight->shape));
    lk_tensor *y =
        lk_onnx_is(c->node, "RMSNormalization")
            ? lk_rms_norm(rows, fused ? weight : LK_NONE, epsilon_of(c))
            : lk_layer_norm(rows, fused ? weight : LK_NONE, fused ? bias : LK_NONE, epsilon_of(c));
    if (fused)
        return y;
    y = lk_mul(lk_reshape(y, shape), weight);
    return bias == LK_NONE ? y : lk_add(y, bias);
}
