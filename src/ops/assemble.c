/* Ops that copy their inputs into parts of a new tensor. */
#include "src/graph/derive.h"
#include "src/ops/common.h"

/* The part of `whole` that has this shape and begins at index `start`. */
static lk_tensor *window(lk_tensor *whole, const int64_t *start, lk_shape shape) {
    if (!whole)
        return NULL;
    int64_t offset = 0;
    for (int axis = 0; axis < shape.ndim && lk_shape_count(shape) > 0; axis++)
        offset += start[axis] * whole->stride[axis];
    return lk_strided(whole, shape, whole->stride, offset);
}

/* integer: the start along each axis. */
static lk_tensor *assign_slice_forward(lk_node *node) {
    lk_tensor *x = node->input[0], *values = node->input[1];
    const int64_t *start = node->attributes.integer;
    lk_shape corner = {.ndim = x->shape.ndim};
    bool fits = values->shape.ndim == x->shape.ndim;
    for (int axis = 0; axis < corner.ndim; axis++) {
        corner.size[axis] = start[axis];
        fits &= start[axis] >= 0 && start[axis] <= x->shape.size[axis] - values->shape.size[axis];
    }
    if (!fits)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_assign_slice: shape %s at index %s is not within %s",
                            lk_shape_text(values->shape).text, lk_shape_text(corner).text,
                            lk_shape_text(x->shape).text);
    lk_tensor *y = lk_new(x->device, x->shape, lk_promote(x->dtype, values->dtype));
    return lk_copy(y, x) || lk_copy(window(y, start, values->shape), values) ? NULL : y;
}

static lk_status assign_slice_backward(lk_node *node, lk_tensor *grad) {
    lk_tensor *x = node->input[0], *values = node->input[1];
    LK_TRY(lk_add_grad(values, window(grad, node->attributes.integer, values->shape)));
    if (!x->requires_grad)
        return LK_OK;
    lk_tensor *rest = lk_clone(grad);
    LK_TRY(lk_fill(window(rest, node->attributes.integer, values->shape), 0));
    return lk_add_grad(x, rest);
}

static lk_tensor *assign_slice_derivative(const lk_node *node, lk_tensor *result, lk_tensor *grad,
                                          int input) {
    (void)result;
    const int64_t *start = node->attributes.integer;
    const lk_tensor *values = node->input[1];
    if (input == 0)
        return lk_assign_slice(grad, lk_filled_like(values, 0), start);
    for (int axis = 0; axis < values->shape.ndim; axis++)
        grad = lk_slice(grad, axis, start[axis], start[axis] + values->shape.size[axis]);
    return grad;
}

LK_OP(assign_slice_op) = {.name = "assign_slice",
                          .forward = assign_slice_forward,
                          .backward = assign_slice_backward,
                          .inputs = 2,
                          .derivative = assign_slice_derivative};

lk_tensor *lk_assign_slice(lk_tensor *x, lk_tensor *values, const int64_t *start) {
    lk_attributes attributes = {0};
    if (!start && lk_ndim(x) > 0)
        return lk_null_argument(), NULL;
    for (int axis = 0; axis < lk_ndim(x); axis++)
        attributes.integer[axis] = start[axis];
    return LK_APPLY(&assign_slice_op, &attributes, x, values);
}

static lk_tensor *new_concatenation(const lk_node *node, int axis) {
    const lk_tensor *first = node->input[0];
    lk_shape shape = first->shape;
    lk_dtype dtype = first->dtype;
    for (int i = 1; i < node->input_count; i++) {
        lk_shape part = node->input[i]->shape;
        if (part.ndim != shape.ndim ||
            !lk_shape_equal(lk_without_axis(part, axis), lk_without_axis(shape, axis)) ||
            __builtin_add_overflow(shape.size[axis], part.size[axis], &shape.size[axis]))
            return LK_FAIL_NULL(
                LK_BAD_INPUT, "lk_concat: tensor %d of shape %s cannot follow %s along axis %d", i,
                lk_shape_text(part).text, lk_shape_text(first->shape).text, axis);
        dtype = lk_promote(dtype, node->input[i]->dtype);
    }
    int order[LK_MAX_AXES];
    lk_axis_order(first, order);
    return lk_new_ordered(first->device, shape, dtype, order);
}

/* integer: the axis. */
static lk_tensor *concat_forward(lk_node *node) {
    int axis = lk_axis_attribute(node, node->input[0]);
    lk_tensor *y = axis < 0 ? NULL : new_concatenation(node, axis);
    int64_t start[LK_MAX_AXES] = {0};
    for (int i = 0; y && i < node->input_count; i++) {
        if (lk_copy(window(y, start, node->input[i]->shape), node->input[i]) != LK_OK)
            return NULL;
        start[axis] += node->input[i]->shape.size[axis];
    }
    return y;
}

static lk_status concat_backward(lk_node *node, lk_tensor *grad) {
    int axis = lk_axis_attribute(node, grad);
    int64_t start[LK_MAX_AXES] = {0};
    for (int i = 0; i < node->input_count; i++) {
        LK_TRY(lk_add_grad(node->input[i], window(grad, start, node->input[i]->shape)));
        start[axis] += node->input[i]->shape.size[axis];
    }
    return LK_OK;
}

static lk_tensor *concat_derivative(const lk_node *node, lk_tensor *result, lk_tensor *grad,
                                    int input) {
    int axis = lk_axis_attribute(node, result);
    int64_t start = 0;
    for (int i = 0; i < input; i++)
        start += node->input[i]->shape.size[axis];
    return lk_slice(grad, axis, start, start + node->input[input]->shape.size[axis]);
}

LK_OP(concat_op) = {.name = "concat",
                    .forward = concat_forward,
                    .backward = concat_backward,
                    .derivative = concat_derivative};

lk_tensor *lk_concat(lk_tensor *const *tensors, int count, int axis) {
    if (!tensors && count > 0)
        return lk_null_argument(), NULL;
    return lk_apply(&concat_op, &(lk_attributes){.integer = {axis}}, NULL, count, tensors);
}

static lk_tensor *diagonal_of(lk_tensor *cube) {
    int64_t stride = 0;
    for (int axis = 0; axis < lk_ndim(cube); axis++)
        stride += cube->stride[axis];
    return lk_strided(cube, LK_SHAPE(lk_size(cube, 0)), &stride, 0);
}

/* integer: the number of axes. */
static lk_tensor *diag_forward(lk_node *node) {
    lk_tensor *values = node->input[0];
    int64_t ndim = node->attributes.integer[0];
    if (values->shape.ndim != 1 || ndim < 1 || ndim > LK_MAX_AXES)
        return LK_FAIL_NULL(LK_BAD_INPUT,
                            "lk_diag: needs a vector and 1 to %d axes, not %s and %lld",
                            LK_MAX_AXES, lk_shape_text(values->shape).text, (long long)ndim);
    lk_shape shape = {.ndim = (int)ndim};
    for (int axis = 0; axis < shape.ndim; axis++)
        shape.size[axis] = values->shape.size[0];
    lk_tensor *y = lk_full_on(values->device, shape, values->dtype, 0);
    return lk_copy(diagonal_of(y), values) == LK_OK ? y : NULL;
}

static lk_status diag_backward(lk_node *node, lk_tensor *grad) {
    return lk_add_grad(node->input[0], diagonal_of(grad));
}

LK_OP(diag_op) = {
    .name = "diag", .forward = diag_forward, .backward = diag_backward, .inputs = 1, .factors = 1};

lk_tensor *lk_diag(lk_tensor *values, int ndim) {
    return LK_APPLY(&diag_op, &(lk_attributes){.integer = {ndim}}, values);
}
