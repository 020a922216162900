/* Ops that read or add at a tensor of indices. */
#include "lockstep/transformer.h"
#include "src/ops/common.h"

#include <math.h>

/* The kernels' [outer, m, inner] view of indices, which they are given below. If the indices are
 * broadcast along the last axes they stay so, and whole rows move at once. */
static lk_tensor *kernel_index(const lk_node *node, lk_tensor *index, int axis) {
    lk_shape distinct = index->shape, three = lk_around_axis(index->shape, axis);
    for (int i = axis + 1; i < distinct.ndim; i++)
        if (index->stride[i] == 0 && distinct.size[i] > 1)
            distinct.size[i] = 1;
    bool by_rows = lk_around_axis(distinct, axis).size[2] == 1;
    index = lk_as_indices(node, "indices",
                          by_rows ? lk_strided(index, distinct, index->stride, 0) : index);
    return lk_strided(index, three, by_rows ? (int64_t[]){three.size[1], 1, 0} : NULL, 0);
}

static lk_tensor *gathered(const lk_node *node, lk_tensor *x, int axis, lk_tensor *index,
                           lk_shape shape) {
    if (!index)
        return NULL;
    if (x->shape.size[axis] == 0 && lk_count(index) > 0)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_%s: axis %d of shape %s has no element to choose",
                            node->op->name, axis, lk_shape_text(x->shape).text);
    lk_tensor *y = lk_new(x->device, index->shape, x->dtype);
    lk_status status = LK_LAUNCH(gather, LK_NO_PARAMS, 1, y,
                                 lk_packed_as(x, lk_around_axis(x->shape, axis)), index);
    return status == LK_OK ? lk_packed_as(y, shape) : NULL;
}

/* Adds to `sums` and returns them. LK_NONE stands for zeros of `shape`, in the values' compute
 * type: many small terms would vanish in a 16-bit sum. */
static lk_tensor *scattered(lk_tensor *sums, lk_shape shape, int axis, lk_tensor *index,
                            lk_tensor *values) {
    if (sums == LK_NONE)
        sums = lk_full_on(values->device, shape, lk_compute_dtype(values->dtype), 0);
    lk_status status =
        LK_LAUNCH(scatter_add, LK_NO_PARAMS, 1, lk_packed_as(sums, lk_around_axis(shape, axis)),
                  lk_packed_as(values, index->shape), index);
    return status == LK_OK ? sums : NULL;
}

/* Straight to x's gradient if that is wide enough, so a large table needs no copy. */
static lk_status scatter_grad(lk_tensor *x, int axis, lk_tensor *index, lk_tensor *grad) {
    if (x->dtype != lk_compute_dtype(x->dtype))
        return lk_add_grad(x, scattered(LK_NONE, x->shape, axis, index, grad));
    return scattered(lk_grad_to_add_to(x), x->shape, axis, index, grad) ? LK_OK : lk_error_status();
}

static lk_status gather_backward(lk_node *node, lk_tensor *grad) {
    lk_tensor *x = node->input[0];
    return scatter_grad(x, lk_axis_attribute(node, x), node->saved[0], grad);
}

static lk_status check_fit(const char *call, const lk_tensor *x, int axis, const lk_tensor *index) {
    if (index->shape.ndim == x->shape.ndim &&
        lk_shape_equal(lk_without_axis(index->shape, axis), lk_without_axis(x->shape, axis)))
        return LK_OK;
    return lk_fail(LK_BAD_INPUT, "%s: indices %s may differ from shape %s only along axis %d", call,
                   lk_shape_text(index->shape).text, lk_shape_text(x->shape).text, axis);
}

/* integer: the axis. */
static lk_tensor *gather_forward(lk_node *node) {
    lk_tensor *x = node->input[0], *index = node->input[1];
    int axis = lk_axis_attribute(node, x);
    if (axis < 0 || check_fit("lk_gather", x, axis, index) != LK_OK)
        return NULL;
    return gathered(node, x, axis, lk_save(node, 0, kernel_index(node, index, axis)), index->shape);
}

LK_OP(gather_op) = {.name = "gather",
                    .forward = gather_forward,
                    .backward = gather_backward,
                    .inputs = 2,
                    .factors = 1};

lk_tensor *lk_gather(lk_tensor *x, int axis, lk_tensor *index) {
    return LK_APPLY(&gather_op, &(lk_attributes){.integer = {axis}}, x, index);
}

/* `index` is from lk_as_indices. */
static lk_tensor *taken(lk_node *node, lk_tensor *x, int axis, lk_tensor *index) {
    int added = index->shape.ndim;
    lk_shape shape = {.ndim = x->shape.ndim - 1 + added}, three = lk_around_axis(x->shape, axis);
    for (int i = 0; i < shape.ndim && i < LK_MAX_AXES; i++)
        shape.size[i] = i < axis           ? x->shape.size[i]
                        : i < axis + added ? index->shape.size[i - axis]
                                           : x->shape.size[i - added + 1];
    if (lk_shape_count(shape) < 0)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_%s: indices %s into shape %s give too large a shape",
                            node->op->name, lk_shape_text(index->shape).text,
                            lk_shape_text(x->shape).text);
    three.size[1] = lk_count(index);
    index = lk_save(node, 0, lk_strided(index, three, (int64_t[]){0, 1, 0}, 0));
    return gathered(node, x, axis, index, shape);
}

/* integer: the axis. */
static lk_tensor *take_forward(lk_node *node) {
    lk_tensor *x = node->input[0], *index = lk_as_indices(node, "indices", node->input[1]);
    int axis = index ? lk_axis_attribute(node, x) : -1;
    return axis < 0 ? NULL : taken(node, x, axis, index);
}

LK_OP(take_op) = {.name = "take",
                  .forward = take_forward,
                  .backward = gather_backward,
                  .inputs = 2,
                  .factors = 1};

lk_tensor *lk_take(lk_tensor *x, int axis, lk_tensor *index) {
    return LK_APPLY(&take_op, &(lk_attributes){.integer = {axis}}, x, index);
}

static lk_tensor *embedding_forward(lk_node *node) {
    lk_tensor *ids = node->input[0], *weight = node->input[1];
    if (lk_dtype_is_float(ids->dtype))
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_embedding: the ids must be integers, not %s",
                            lk_dtype_name(ids->dtype));
    if (weight->shape.ndim != 2)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_embedding: weight %s is not [entries, width]",
                            lk_shape_text(weight->shape).text);
    ids = lk_as_indices(node, "ids", ids);
    return ids ? taken(node, weight, 0, ids) : NULL;
}

static lk_status embedding_backward(lk_node *node, lk_tensor *grad) {
    return scatter_grad(node->input[1], 0, node->saved[0], grad);
}

LK_OP(embedding_op) = {.name = "embedding",
                       .forward = embedding_forward,
                       .backward = embedding_backward,
                       .inputs = 2,
                       .factors = 1 << 1};

lk_tensor *lk_embedding(lk_tensor *ids, lk_tensor *weight) {
    return LK_APPLY(&embedding_op, NULL, ids, weight);
}

/* lk_scatter_add to zeros, of values and indices. integer: the axis, and the result's size on it.
 */
static lk_tensor *scatter_forward(lk_node *node) {
    lk_tensor *values = node->input[0], *index = node->input[1];
    if (!lk_dtype_is_float(values->dtype) || !lk_shape_equal(values->shape, index->shape))
        return LK_FAIL_NULL(LK_BAD_INPUT,
                            "lk_scatter_add: needs a float for each of the indices %s, not %s %s",
                            lk_shape_text(index->shape).text, lk_dtype_name(values->dtype),
                            lk_shape_text(values->shape).text);
    int axis = lk_axis_attribute(node, values);
    if (axis < 0 || !(index = lk_save(node, 0, kernel_index(node, index, axis))))
        return NULL;
    lk_shape shape = values->shape;
    shape.size[axis] = node->attributes.integer[1];
    if (lk_shape_count(shape) < 0 || (shape.size[axis] == 0 && lk_count(index) > 0))
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_scatter_add: cannot add %s into shape %s",
                            lk_shape_text(values->shape).text, lk_shape_text(shape).text);
    return lk_packed(scattered(LK_NONE, shape, axis, index, values), values->dtype);
}

static lk_status scatter_backward(lk_node *node, lk_tensor *grad) {
    lk_tensor *values = node->input[0];
    int axis = lk_axis_attribute(node, values);
    return lk_add_grad(values, gathered(node, grad, axis, node->saved[0], values->shape));
}

LK_OP(scatter_op) = {.name = "scatter_add",
                     .forward = scatter_forward,
                     .backward = scatter_backward,
                     .inputs = 2,
                     .factors = 1};

static lk_tensor *scatter(lk_tensor *values, int axis, lk_tensor *index, int64_t count) {
    return LK_APPLY(&scatter_op, (&(lk_attributes){.integer = {axis, count}}), values, index);
}

lk_tensor *lk_scatter_add(lk_tensor *x, int axis, lk_tensor *index, lk_tensor *values) {
    if (lk_check_handle(x) || lk_check_handle(index) ||
        (axis = lk_resolve_axis("lk_scatter_add", x, axis)) < 0 ||
        check_fit("lk_scatter_add", x, axis, index))
        return NULL;
    return lk_add(x, scatter(values, axis, index, x->shape.size[axis]));
}

static lk_status check_segments(const char *call, const lk_tensor *values,
                                const lk_tensor *segments, int64_t count) {
    LK_TRY(lk_check_handle(values));
    LK_TRY(lk_check_handle(segments));
    lk_shape first_axes = values->shape;
    first_axes.ndim = (int)lk_min64(segments->shape.ndim, values->shape.ndim);
    if (lk_dtype_is_float(segments->dtype) || !lk_dtype_is_float(values->dtype) ||
        segments->shape.ndim == 0 || !lk_shape_equal(first_axes, segments->shape))
        return lk_fail(
            LK_BAD_INPUT,
            "%s: needs floats [..., m, rest...] and integer segments [..., m], not %s %s "
            "and %s %s",
            call, lk_dtype_name(values->dtype), lk_shape_text(values->shape).text,
            lk_dtype_name(segments->dtype), lk_shape_text(segments->shape).text);
    if (count < 1)
        return lk_fail(LK_BAD_INPUT, "%s: cannot make %lld segments", call, (long long)count);
    return LK_OK;
}

static lk_tensor *segment_reduce(const char *call, lk_tensor *values, lk_tensor *segments,
                                 int64_t count, bool mean) {
    if (check_segments(call, values, segments, count) != LK_OK)
        return NULL;
    int axis = segments->shape.ndim - 1;
    for (int i = axis + 1; i < values->shape.ndim; i++)
        segments = lk_unsqueeze(segments, i);
    /* What is left out may hold anything. It becomes a zero in segment 0. */
    lk_tensor *zero = lk_full_on(values->device, LK_SCALAR, LK_U8, 0);
    lk_tensor *kept = lk_greater_equal(segments, zero), *index = lk_relu(segments);
    lk_tensor *sums =
        scatter(lk_where(kept, values, zero), axis, lk_broadcast_to(index, values->shape), count);
    if (!mean)
        return sums;
    lk_tensor *sizes = scatter(lk_cast(kept, lk_compute_dtype(values->dtype)), axis, index, count);
    return lk_cast(lk_div(sums, lk_clamp(sizes, 1, INFINITY)), values->dtype);
}

lk_tensor *lk_segment_sum(lk_tensor *values, lk_tensor *segments, int64_t count) {
    return segment_reduce("lk_segment_sum", values, segments, count, false);
}

lk_tensor *lk_segment_mean(lk_tensor *values, lk_tensor *segments, int64_t count) {
    return segment_reduce("lk_segment_mean", values, segments, count, true);
}

/* integer: the number of classes, and the dtype. */
static lk_tensor *one_hot_forward(lk_node *node) {
    lk_tensor *labels = lk_as_indices(node, "labels", node->input[0]);
    int64_t classes = node->attributes.integer[0], rows = lk_count(labels);
    lk_dtype dtype;
    if (!labels || lk_dtype_attribute(node, 1, &dtype) != LK_OK)
        return NULL;
    lk_shape shape = labels->shape, column = LK_SHAPE(rows, 1, 1);
    if (classes < 1 || shape.ndim == LK_MAX_AXES)
        return LK_FAIL_NULL(LK_BAD_INPUT,
                            "lk_one_hot: labels %s cannot get an axis of %lld classes",
                            lk_shape_text(shape).text, (long long)classes);
    shape.size[shape.ndim++] = classes;
    lk_tensor *y = lk_full_on(labels->device, shape, lk_float_dtype(dtype), 0);
    lk_status status = LK_LAUNCH(
        scatter_add, LK_NO_PARAMS, 1, lk_packed_as(y, LK_SHAPE(rows, classes, 1)),
        lk_full_on(labels->device, column, lk_float_dtype(dtype), 1), lk_packed_as(labels, column));
    return status == LK_OK ? lk_packed(y, dtype) : NULL;
}

LK_OP(one_hot_op) = {.name = "one_hot", .forward = one_hot_forward, .inputs = 1};

lk_tensor *lk_one_hot(lk_tensor *labels, int64_t classes, lk_dtype dtype) {
    return LK_APPLY(&one_hot_op, (&(lk_attributes){.integer = {classes, dtype}}), labels);
}
