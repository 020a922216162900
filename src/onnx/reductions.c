/* The operators that work along axes: reductions, softmax and the losses of classes. */
#include "lockstep/losses.h"
#include "lockstep/vision.h"
#include "src/onnx/operator.h"

/* In the order of REDUCTIONS. */
enum { SUM, MEAN, GREATEST, LEAST, PRODUCT, L1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP };
#define REDUCTIONS                                                                                 \
    "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare "       \
    "ReduceLogSum ReduceLogSumExp"

/* Half times half, until one is left. */
lk_tensor *lk_onnx_product_along(lk_onnx_call *c, lk_tensor *x, int axis) {
    if (x && x->shape.size[axis] == 0)
        return lk_broadcast_to(lk_onnx_like(c, x, 1), lk_without_axis(x->shape, axis));
    for (int64_t size; x && (size = x->shape.size[axis]) > 1;) {
        int64_t half = size / 2;
        lk_tensor *parts[] = {lk_mul(lk_slice(x, axis, 0, half), lk_slice(x, axis, half, 2 * half)),
                              lk_slice(x, axis, 2 * half, size)};
        x = size % 2 ? lk_concat(parts, 2, axis) : parts[0];
    }
    return lk_squeeze(x, axis);
}

static lk_tensor *reduce_axis(lk_onnx_call *c, int kind, lk_tensor *x, int axis) {
    if (kind == PRODUCT)
        return lk_onnx_product_along(c, x, axis);
    if (kind != GREATEST && kind != LEAST)
        return kind == MEAN ? lk_mean_axis(x, axis) : lk_sum_axis(x, axis);
    if (x && x->shape.size[axis] == 0)
        return lk_broadcast_to(lk_onnx_scalar(c, LK_F32, kind == LEAST ? INFINITY : -INFINITY),
                               lk_without_axis(x->shape, axis));
    return kind == LEAST ? lk_min_axis(x, axis) : lk_max_axis(x, axis);
}

/* A trainer knows lk_mean and lk_sum for what they are, and combines them over the ranks. */
static lk_tensor *reduce_axes(lk_onnx_call *c, int kind, lk_tensor *x, unsigned axes) {
    int ndim = lk_ndim(x);
    unsigned all = (1U << ndim) - 1;
    if (axes == all && (kind == SUM || kind == MEAN))
        return kind == SUM ? lk_sum(x) : lk_mean(x);
    if (kind == MEAN && axes == (all & ~3U) && (ndim == 4 || ndim == 5) && lk_count(x) > 0 &&
        lk_dtype_is_float(x->dtype))
        return lk_global_average_pool(x);
    for (int axis = ndim - 1; axis >= 0; axis--)
        x = axes >> axis & 1 ? reduce_axis(c, kind, x, axis) : x;
    return x;
}

static lk_tensor *with_axes(lk_tensor *y, unsigned axes) {
    for (int axis = 0; axis < LK_MAX_AXES; axis++)
        y = axes >> axis & 1 ? lk_unsqueeze(y, axis) : y;
    return y;
}

static lk_tensor *log_sum_exp(lk_onnx_call *c, lk_tensor *x, unsigned axes) {
    lk_tensor *top = lk_clamp(lk_detach(reduce_axes(c, GREATEST, x, axes)), -1e38, 1e38);
    lk_tensor *sum = reduce_axes(c, SUM, lk_exp(lk_sub(x, with_axes(top, axes))), axes);
    return lk_add(lk_log(sum), top);
}

lk_tensor *lk_onnx_reduce(lk_onnx_call *c) {
    int kind = lk_onnx_find_word(REDUCTIONS, c->node->op->name);
    lk_tensor *x = c->x[0], *y;
    unsigned axes = lk_onnx_axes(c, lk_onnx_integers(c, 1, "axes"), x->shape.ndim);
    if (axes == 0 && !lk_onnx_integer(c, "noop_with_empty_axes", 0))
        axes = (1U << x->shape.ndim) - 1;
    if (kind <= PRODUCT) {
        y = reduce_axes(c, kind, x, axes);
    } else if (kind == LOG_SUM_EXP) {
        y = log_sum_exp(c, x, axes);
    } else {
        y = reduce_axes(c, SUM, kind == L1 ? lk_abs(x) : kind == LOG_SUM ? x : lk_square(x), axes);
        y = kind == L2 ? lk_sqrt(y) : kind == LOG_SUM ? lk_log(y) : y;
    }
    return lk_onnx_integer(c, "keepdims", 1) ? with_axes(y, axes) : y;
}

lk_tensor *lk_onnx_arg_extreme(lk_onnx_call *c) {
    lk_tensor *x = c->x[0];
    int axis = lk_onnx_axis(c, lk_onnx_integer(c, "axis", 0), x->shape.ndim);
    int64_t size = x->shape.size[axis];
    bool last = lk_onnx_integer(c, "select_last_index", 0);
    x = last ? lk_take(x, axis, lk_onnx_count(c, size - 1, -1, size)) : x;
    lk_tensor *y = lk_onnx_is(c->node, "ArgMax") ? lk_argmax(x, axis) : lk_argmin(x, axis);
    y = last ? lk_add_scalar(lk_neg(y), (double)size - 1) : y;
    return lk_onnx_integer(c, "keepdims", 1) ? lk_unsqueeze(y, axis) : y;
}

/* Zeros come in behind. */
static lk_tensor *shifted(lk_tensor *x, int axis, int64_t steps) {
    int64_t before[LK_MAX_AXES] = {0}, after[LK_MAX_AXES] = {0};
    before[axis] = steps;
    after[axis] = -steps;
    return lk_onnx_padded(x, before, after, LK_PAD_CONSTANT, 0);
}

/* Each round doubles the stretch that an element has summed. */
lk_tensor *lk_onnx_cumulate(lk_onnx_call *c) {
    lk_tensor *y = c->x[0];
    int axis = lk_onnx_axis(c, lk_onnx_one_integer(c, 1, 0), y->shape.ndim);
    int64_t size = y->shape.size[axis], direction = lk_onnx_integer(c, "reverse", 0) ? -1 : 1;
    if (lk_onnx_integer(c, "exclusive", 0) && size > 0)
        y = shifted(y, axis, direction);
    for (int64_t stretch = 1; stretch < size; stretch *= 2)
        y = lk_add(y, shifted(y, axis, direction * stretch));
    return y;
}

/* Before opset 13, all axes from the given one on are taken together. */
lk_tensor *lk_onnx_softmax(lk_onnx_call *c) {
    lk_tensor *(*softmax)(lk_tensor *, int) =
        lk_onnx_is(c->node, "Softmax") ? lk_softmax : lk_log_softmax;
    lk_shape shape = c->x[0]->shape;
    bool old = c->graph->file->opset < 13;
    int axis = lk_onnx_axis(c, lk_onnx_integer(c, "axis", old ? 1 : -1), shape.ndim);
    if (!old || axis == shape.ndim - 1)
        return softmax(c->x[0], axis);
    lk_shape matrix = LK_SHAPE(lk_onnx_span(shape, 0, axis), lk_onnx_span(shape, axis, shape.ndim));
    return lk_reshape(softmax(lk_reshape(c->x[0], matrix), 1), shape);
}

/* Scores are [rows, classes, ...]. */
lk_tensor *lk_onnx_class_loss(lk_onnx_call *c) {
    enum { MEAN_LOSS, SUM_LOSS };
    int reduction = lk_onnx_choice(c, "reduction", "mean sum none"), ndim = c->x[0]->shape.ndim;
    if (ndim < 2)
        return lk_onnx_fail(c, "%s has no axis of classes", lk_shape_text(c->x[0]->shape).text);
    bool of_logits = lk_onnx_is(c->node, "SoftmaxCrossEntropyLoss");
    lk_tensor *scores = lk_onnx_move_axis(c->x[0], 1, ndim - 1), *labels = c->x[1];
    lk_tensor *by_class = lk_onnx_on_device(c, lk_onnx_input(c->node, 2));
    double ignored = (double)lk_onnx_integer(c, "ignore_index", LK_IGNORE);
    lk_tensor *counts = lk_not_equal(labels, lk_onnx_scalar(c, LK_I64, ignored));
    if (lk_onnx_wants(c, 1))
        c->y[1] = lk_log_softmax(c->x[0], 1);
    if (of_logits && reduction == MEAN_LOSS) {
        if (ignored != LK_IGNORE)
            labels = lk_where(counts, labels, lk_onnx_scalar(c, LK_I64, LK_IGNORE));
        return lk_weighted_cross_entropy(scores, labels, LK_NONE, by_class, 0);
    }
    labels = lk_mul(labels, counts);
    lk_tensor *chosen =
        lk_gather(of_logits ? lk_log_softmax(scores, -1) : scores, -1, lk_unsqueeze(labels, -1));
    lk_tensor *terms = lk_neg(lk_squeeze(chosen, -1));
    lk_tensor *weights =
        by_class == LK_NONE ? counts : lk_mul(lk_take(by_class, 0, labels), counts);
    if (reduction == MEAN_LOSS)
        return lk_mean_loss(terms, weights);
    terms = lk_where(counts, lk_mul(terms, weights), lk_onnx_like(c, terms, 0));
    return reduction == SUM_LOSS ? lk_sum(terms) : terms;
}
