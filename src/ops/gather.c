/* Ops that choose elements by a tensor of indices. */
#include "src/ops/common.h"

/* `index` is [outer, m, inner], as the kernels want it, and is saved for backward. */
static lk_tensor *gathered(lk_node *node, int axis, lk_tensor *index, lk_shape shape) {
    lk_tensor *x = node->input[0];
    if (!lk_save(node, 0, index))
        return NULL;
    if (x->shape.size[axis] == 0 && lk_count(index) > 0)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_%s: axis %d of shape %s has no element to choose",
                            node->op->name, axis, lk_shape_text(x->shape).text);
    lk_tensor *y = lk_new(x->device, index->shape, x->dtype);
    lk_status status = LK_LAUNCH(gather, LK_NO_PARAMS, 1, y,
                                 lk_packed_as(x, lk_around_axis(x->shape, axis)), index);
    return status == LK_OK ? lk_packed_as(y, shape) : NULL;
}

static lk_status scatter_backward(lk_node *node, lk_tensor *grad) {
    lk_tensor *x = node->input[0], *index = node->saved[0];
    lk_shape three = lk_around_axis(x->shape, lk_axis_attribute(node, x));
    lk_dtype dtype = lk_compute_dtype(x->dtype);
    bool direct = dtype == x->dtype; /* many small terms would vanish in a 16-bit sum */
    lk_tensor *sums = direct ? lk_grad_to_add_to(x) : lk_full_on(x->device, x->shape, dtype, 0);
    LK_TRY(LK_LAUNCH(scatter_add, LK_NO_PARAMS, 1, lk_packed_as(sums, three),
                     lk_packed_as(grad, index->shape), index));
    return direct ? LK_OK : lk_add_grad(x, sums);
}

/* integer: the axis. */
static lk_tensor *gather_forward(lk_node *node) {
    lk_tensor *x = node->input[0], *index = lk_as_indices(node, "indices", node->input[1]);
    int axis = index ? lk_axis_attribute(node, x) : -1;
    if (axis < 0)
        return NULL;
    if (index->shape.ndim != x->shape.ndim ||
        !lk_shape_equal(lk_without_axis(index->shape, axis), lk_without_axis(x->shape, axis)))
        return LK_FAIL_NULL(LK_BAD_INPUT,
                            "lk_gather: indices %s may differ from shape %s only along axis %d",
                            lk_shape_text(index->shape).text, lk_shape_text(x->shape).text, axis);
    return gathered(node, axis, lk_packed_as(index, lk_around_axis(index->shape, axis)),
                    index->shape);
}

LK_OP(gather_op) = {.name = "gather",
                    .forward = gather_forward,
                    .backward = scatter_backward,
                    .inputs = 2,
                    .factors = 1};

lk_tensor *lk_gather(lk_tensor *x, int axis, lk_tensor *index) {
    return LK_APPLY(&gather_op, &(lk_attributes){.integer = {axis}}, x, index);
}

/* integer: the axis. */
static lk_tensor *take_forward(lk_node *node) {
    lk_tensor *x = node->input[0], *index = lk_as_indices(node, "indices", node->input[1]);
    int axis = index ? lk_axis_attribute(node, x) : -1;
    if (axis < 0)
        return NULL;
    int added = index->shape.ndim;
    lk_shape shape = {.ndim = x->shape.ndim - 1 + added}, three = lk_around_axis(x->shape, axis);
    for (int i = 0; i < shape.ndim && i < LK_MAX_AXES; i++)
        shape.size[i] = i < axis           ? x->shape.size[i]
                        : i < axis + added ? index->shape.size[i - axis]
                                           : x->shape.size[i - added + 1];
    if (lk_shape_count(shape) < 0)
        return LK_FAIL_NULL(LK_BAD_INPUT,
                            "lk_take: indices %s into shape %s give too large a shape",
                            lk_shape_text(index->shape).text, lk_shape_text(x->shape).text);
    three.size[1] = lk_count(index);
    return gathered(node, axis, lk_strided(index, three, (int64_t[]){0, 1, 0}, 0), shape);
}

LK_OP(take_op) = {.name = "take",
                  .forward = take_forward,
                  .backward = scatter_backward,
                  .inputs = 2,
                  .factors = 1};

lk_tensor *lk_take(lk_tensor *x, int axis, lk_tensor *index) {
    return LK_APPLY(&take_op, &(lk_attributes){.integer = {axis}}, x, index);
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
