/* Ops that copy nothing: their result is the input's memory with other strides. */
#include "src/ops/common.h"

/* integer: the axis. */
static lk_tensor *squeeze_forward(lk_node *node) {
    lk_tensor *x = node->input[0];
    int axis = lk_axis_attribute(node, x);
    if (axis < 0)
        return NULL;
    if (x->shape.size[axis] != 1)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_squeeze: axis %d of shape %s is not of size 1", axis,
                            lk_shape_text(x->shape).text);
    int64_t strides[LK_MAX_AXES];
    for (int i = 0; i < x->shape.ndim - 1; i++)
        strides[i] = x->stride[i + (i >= axis)];
    return lk_strided(x, lk_without_axis(x->shape, axis), strides, 0);
}

static lk_status squeeze_backward(lk_node *node, lk_tensor *grad) {
    return lk_add_grad(node->input[0], lk_unsqueeze(grad, (int)node->attributes.integer[0]));
}

LK_OP(squeeze_op) = {.name = "squeeze",
                     .forward = squeeze_forward,
                     .backward = squeeze_backward,
                     .inputs = 1,
                     .moves_axes = LK_REMOVES_AXIS,
                     .factors = 1};

lk_tensor *lk_squeeze(lk_tensor *x, int axis) {
    return LK_APPLY(&squeeze_op, &(lk_attributes){.integer = {axis}}, x);
}

/* integer: the axis. */
static lk_tensor *unsqueeze_forward(lk_node *node) {
    lk_tensor *x = node->input[0];
    lk_shape shape = {.ndim = x->shape.ndim + 1};
    int64_t axis = node->attributes.integer[0], strides[LK_MAX_AXES];
    if (axis < -shape.ndim || axis >= shape.ndim || shape.ndim > LK_MAX_AXES)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_unsqueeze: shape %s cannot get an axis %lld",
                            lk_shape_text(x->shape).text, (long long)axis);
    axis += axis < 0 ? shape.ndim : 0;
    for (int i = 0; i < shape.ndim; i++) {
        shape.size[i] = i == axis ? 1 : x->shape.size[i - (i > axis)];
        strides[i] = i == axis ? 1 : x->stride[i - (i > axis)];
    }
    return lk_strided(x, shape, strides, 0);
}

static lk_status unsqueeze_backward(lk_node *node, lk_tensor *grad) {
    return lk_add_grad(node->input[0], lk_squeeze(grad, (int)node->attributes.integer[0]));
}

LK_OP(unsqueeze_op) = {.name = "unsqueeze",
                       .forward = unsqueeze_forward,
                       .backward = unsqueeze_backward,
                       .inputs = 1,
                       .moves_axes = LK_ADDS_AXIS,
                       .factors = 1};

lk_tensor *lk_unsqueeze(lk_tensor *x, int axis) {
    return LK_APPLY(&unsqueeze_op, &(lk_attributes){.integer = {axis}}, x);
}

/* integer: the input's axis for each of the result's. */
static lk_tensor *permute_forward(lk_node *node) {
    lk_tensor *x = node->input[0];
    lk_shape shape = x->shape;
    int64_t strides[LK_MAX_AXES];
    bool used[LK_MAX_AXES] = {false};
    for (int i = 0; i < shape.ndim; i++) {
        int axis = lk_resolve_axis("lk_permute", x, node->attributes.integer[i]);
        if (axis < 0)
            return NULL;
        if (used[axis])
            return LK_FAIL_NULL(LK_BAD_INPUT, "lk_permute: axis %d is named twice", axis);
        used[axis] = true;
        shape.size[i] = x->shape.size[axis];
        strides[i] = x->stride[axis];
    }
    return lk_strided(x, shape, strides, 0);
}

static lk_status permute_backward(lk_node *node, lk_tensor *grad) {
    int inverse[LK_MAX_AXES] = {0};
    for (int i = 0; i < grad->shape.ndim; i++)
        inverse[lk_resolve_axis("lk_permute", grad, node->attributes.integer[i])] = i;
    return lk_add_grad(node->input[0], lk_permute(grad, inverse));
}

LK_OP(permute_op) = {.name = "permute",
                     .forward = permute_forward,
                     .backward = permute_backward,
                     .inputs = 1,
                     .moves_axes = LK_PERMUTES,
                     .factors = 1};

lk_tensor *lk_permute(lk_tensor *x, const int *axes) {
    lk_attributes attributes = {0};
    if (!axes && lk_ndim(x) > 0)
        return lk_null_argument(), NULL;
    for (int i = 0; i < lk_ndim(x); i++)
        attributes.integer[i] = axes[i];
    return LK_APPLY(&permute_op, &attributes, x);
}

static lk_tensor *swapped(const lk_node *node, lk_tensor *x) {
    int a = lk_resolve_axis("lk_transpose", x, node->attributes.integer[0]);
    int b = lk_resolve_axis("lk_transpose", x, node->attributes.integer[1]);
    if (a < 0 || b < 0)
        return NULL;
    int axes[LK_MAX_AXES];
    for (int i = 0; i < LK_MAX_AXES; i++)
        axes[i] = i == a ? b : i == b ? a : i;
    return lk_permute(x, axes);
}

/* integer: the two axes. */
static lk_tensor *transpose_forward(lk_node *node) {
    return swapped(node, node->input[0]);
}

static lk_status transpose_backward(lk_node *node, lk_tensor *grad) {
    return lk_add_grad(node->input[0], swapped(node, grad));
}

LK_OP(transpose_op) = {.name = "transpose",
                       .forward = transpose_forward,
                       .backward = transpose_backward,
                       .inputs = 1,
                       .moves_axes = LK_SWAPS_AXES,
                       .factors = 1};

lk_tensor *lk_transpose(lk_tensor *x, int axis, int other_axis) {
    return LK_APPLY(&transpose_op, (&(lk_attributes){.integer = {axis, other_axis}}), x);
}

/* integer: the number of axes, then their sizes. */
static lk_tensor *broadcast_forward(lk_node *node) {
    lk_shape shape = lk_shape_attribute(node);
    lk_tensor *y = lk_shape_count(shape) < 0 ? NULL : lk_broadcast_view(node->input[0], shape);
    if (!y)
        lk_fail(LK_BAD_INPUT, "lk_broadcast_to: shape %s does not broadcast to %s",
                lk_shape_text(node->input[0]->shape).text, lk_shape_text(shape).text);
    return y;
}

static lk_status broadcast_backward(lk_node *node, lk_tensor *grad) {
    return lk_add_grad(node->input[0], grad);
}

LK_OP(broadcast_op) = {.name = "broadcast_to",
                       .forward = broadcast_forward,
                       .backward = broadcast_backward,
                       .inputs = 1,
                       .factors = 1};

lk_tensor *lk_broadcast_to(lk_tensor *x, lk_shape shape) {
    lk_attributes attributes = lk_shape_attributes(shape);
    return LK_APPLY(&broadcast_op, &attributes, x);
}

static lk_tensor *sliced(const lk_node *node, lk_tensor *x) {
    int axis = lk_axis_attribute(node, x);
    if (axis < 0)
        return NULL;
    const int64_t *given = node->attributes.integer + 1;
    int64_t size = x->shape.size[axis], start = given[0] < 0 ? given[0] + size : given[0];
    int64_t stop = given[1] == LK_TO_END ? size : given[1] < 0 ? given[1] + size : given[1];
    if (start < 0 || stop < start || stop > size)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_slice: axis %d of shape %s has no range [%lld, %lld)",
                            axis, lk_shape_text(x->shape).text, (long long)given[0],
                            (long long)(given[1] == LK_TO_END ? size : given[1]));
    lk_shape shape = x->shape;
    shape.size[axis] = stop - start;
    return lk_strided(x, shape, x->stride, lk_shape_count(shape) ? start * x->stride[axis] : 0);
}

/* integer: the axis, the start and the stop. */
static lk_tensor *slice_forward(lk_node *node) {
    return sliced(node, node->input[0]);
}

static lk_status slice_backward(lk_node *node, lk_tensor *grad) {
    return lk_accumulate(sliced(node, lk_grad_to_add_to(node->input[0])), grad, 1);
}

LK_OP(slice_op) = {.name = "slice",
                   .forward = slice_forward,
                   .backward = slice_backward,
                   .inputs = 1,
                   .factors = 1};

lk_tensor *lk_slice(lk_tensor *x, int axis, int64_t start, int64_t stop) {
    return LK_APPLY(&slice_op, (&(lk_attributes){.integer = {axis, start, stop}}), x);
}
