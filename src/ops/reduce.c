/* Sums, means and extremes, over all elements or along one axis. */
#include "src/graph/derive.h"
#include "src/ops/common.h"

typedef struct {
    lk_reduction kind;
    bool along_axis; /* which is integer[0] */
    bool mean;
} reduction;

typedef struct {
    lk_shape input;  /* [outer, n, inner] */
    lk_shape result; /* without the axis */
    lk_shape kept;   /* the result, so that it broadcasts to the input */
} reduction_shapes;

static lk_status shapes_of(const lk_node *node, reduction_shapes *shapes) {
    const reduction *r = node->op->data;
    const lk_tensor *x = node->input[0];
    *shapes = (reduction_shapes){LK_SHAPE(1, lk_count(x), 1), LK_SCALAR, LK_SCALAR};
    if (r->along_axis) {
        int axis = lk_axis_attribute(node, x);
        if (axis < 0)
            return LK_BAD_INPUT;
        *shapes = (reduction_shapes){lk_around_axis(x->shape, axis),
                                     lk_without_axis(x->shape, axis), x->shape};
        shapes->kept.size[axis] = 1;
    }
    if (r->kind != LK_REDUCE_SUM && shapes->input.size[1] == 0)
        return lk_fail(LK_BAD_INPUT, "lk_%s: shape %s has no element to choose", node->op->name,
                       lk_shape_text(x->shape).text);
    return LK_OK;
}

static lk_tensor *reduced(lk_tensor *x, const reduction_shapes *shapes, lk_reduction kind,
                          lk_dtype dtype) {
    const int64_t *size = shapes->input.size;
    lk_tensor *out = lk_new(x->device, shapes->result, dtype);
    lk_reduce_params params = {.kind = kind, .scale = 1};
    lk_status status = LK_LAUNCH(reduce, &params, 1, lk_packed_as(out, LK_SHAPE(size[0], size[2])),
                                 lk_packed_as(x, shapes->input));
    return status == LK_OK ? out : NULL;
}

static lk_tensor *sum_forward(lk_node *node) {
    const reduction *r = node->op->data;
    lk_tensor *x = node->input[0];
    reduction_shapes shapes;
    if (shapes_of(node, &shapes) != LK_OK)
        return NULL;
    if (r->mean && (x->dtype == LK_I64 || x->dtype == LK_U64)) /* their sum might wrap */
        x = lk_cast(x, LK_F32);
    if (!x)
        return NULL;
    bool widens = r->mean || !lk_dtype_is_float(x->dtype);
    lk_tensor *sum = reduced(x, &shapes, r->kind, widens ? lk_compute_dtype(x->dtype) : x->dtype);
    if (!r->mean)
        return sum;
    return lk_mapped(LK_FORMULA_div_scalar, lk_float_dtype(x->dtype), sum, LK_NONE,
                     (double)shapes.input.size[1]);
}

static lk_status sum_backward(lk_node *node, lk_tensor *grad) {
    const reduction *r = node->op->data;
    reduction_shapes shapes;
    LK_TRY(shapes_of(node, &shapes));
    if (r->mean)
        grad = lk_div_scalar(grad, (double)shapes.input.size[1]);
    lk_tensor *x = node->input[0];
    return lk_add_grad(x, lk_broadcast_view(lk_packed_as(grad, shapes.kept), x->shape));
}

static lk_tensor *extreme_forward(lk_node *node) {
    const reduction *r = node->op->data;
    lk_tensor *x = node->input[0];
    reduction_shapes shapes;
    if (shapes_of(node, &shapes) != LK_OK)
        return NULL;
    bool index = r->kind == LK_REDUCE_ARGMAX || r->kind == LK_REDUCE_ARGMIN;
    return lk_save(node, 0, reduced(x, &shapes, r->kind, index ? LK_I64 : x->dtype));
}

static lk_status share_among_ties(lk_node *node, lk_tensor *grad) {
    lk_tensor *x = node->input[0];
    lk_tensor *ties = lk_mapped(LK_FORMULA_same, lk_compute_dtype(x->dtype), x, node->saved[0], 0);
    return lk_add_grad(x, lk_mul(ties, lk_div(grad, lk_sum(ties))));
}

static lk_status give_to_first(lk_node *node, lk_tensor *grad) {
    const reduction *r = node->op->data;
    lk_tensor *x = node->input[0];
    reduction_shapes shapes;
    LK_TRY(shapes_of(node, &shapes));
    lk_tensor *index =
        reduced(x, &shapes, r->kind == LK_REDUCE_MAX ? LK_REDUCE_ARGMAX : LK_REDUCE_ARGMIN, LK_I64);
    lk_shape chosen = LK_SHAPE(shapes.input.size[0], 1, shapes.input.size[2]);
    return LK_LAUNCH(scatter_add, LK_NO_PARAMS, 1, lk_packed_as(lk_grad_to_add_to(x), shapes.input),
                     lk_packed_as(grad, chosen), lk_packed_as(index, chosen));
}

/* An extreme is linear only piece by piece, so it must not get to its adjoint's derivative. */
static lk_tensor *reduction_derivative(const lk_node *node, lk_tensor *result, lk_tensor *grad,
                                       int input) {
    const reduction *r = node->op->data;
    if (r->kind == LK_REDUCE_SUM)
        return lk_adjoint(node, result, grad, input);
    return lk_times_slopes(
        node, result, r->along_axis ? lk_unsqueeze(grad, (int)node->attributes.integer[0]) : grad,
        input);
}

#define REDUCTION(call, move, forward_function, backward_function, ...)                            \
    static const reduction call##_reduction = {__VA_ARGS__};                                       \
    LK_OP(call##_op) = {.name = #call,                                                             \
                        .forward = forward_function,                                               \
                        .backward = backward_function,                                             \
                        .inputs = 1,                                                               \
                        .data = &call##_reduction,                                                 \
                        .moves_axes = move,                                                        \
                        .factors = 1,                                                              \
                        .derivative = reduction_derivative}

/* Each of these defines an op and its public call. */
#define OVER_ALL(call, ...)                                                                        \
    REDUCTION(call, LK_KEEPS_AXES, __VA_ARGS__);                                                   \
    lk_tensor *lk_##call(lk_tensor *x) {                                                           \
        return LK_APPLY(&call##_op, NULL, x);                                                      \
    }
#define ALONG_AXIS(call, ...)                                                                      \
    REDUCTION(call, LK_REMOVES_AXIS, __VA_ARGS__, .along_axis = true);                             \
    lk_tensor *lk_##call(lk_tensor *x, int axis) {                                                 \
        return LK_APPLY(&call##_op, &(lk_attributes){.integer = {axis}}, x);                       \
    }

OVER_ALL(sum, sum_forward, sum_backward, .kind = LK_REDUCE_SUM)
OVER_ALL(mean, sum_forward, sum_backward, .kind = LK_REDUCE_SUM, .mean = true)
OVER_ALL(max, extreme_forward, share_among_ties, .kind = LK_REDUCE_MAX)
OVER_ALL(min, extreme_forward, share_among_ties, .kind = LK_REDUCE_MIN)
ALONG_AXIS(sum_axis, sum_forward, sum_backward, .kind = LK_REDUCE_SUM)
ALONG_AXIS(mean_axis, sum_forward, sum_backward, .kind = LK_REDUCE_SUM, .mean = true)
ALONG_AXIS(max_axis, extreme_forward, give_to_first, .kind = LK_REDUCE_MAX)
ALONG_AXIS(min_axis, extreme_forward, give_to_first, .kind = LK_REDUCE_MIN)
ALONG_AXIS(argmax, extreme_forward, NULL, .kind = LK_REDUCE_ARGMAX)
ALONG_AXIS(argmin, extreme_forward, NULL, .kind = LK_REDUCE_ARGMIN)
