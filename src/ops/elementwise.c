/* Ops that apply a formula of kernels/math/formulas.def to each element. */
#include "src/ops/elementwise.h"

#include "src/graph/derive.h"

#include <math.h>

typedef enum { READS_NOTHING, READS_X, READS_Y } gradient_reads;

static const gradient_reads reads_of[LK_FORMULA_COUNT] = {
#define LK_FORMULA(name, value)
#define LK_UNARY(name, what, value, gradient) [LK_FORMULA_##name] = READS_##what,
#include "kernels/math/formulas.def"
};

static const bool has_integer_form[LK_FORMULA_COUNT] = {
#define LK_FORMULA(name, value) [LK_FORMULA_##name] = true,
#include "kernels/math/integer_formulas.def"
};

static lk_dtype result_dtype(const lk_elementwise *e, lk_dtype inputs) {
    lk_dtype dtype = has_integer_form[e->value] ? inputs : lk_float_dtype(inputs);
    return e->at_least_float32 ? lk_compute_dtype(dtype) : dtype;
}

static lk_map_params params_for(const lk_node *node, lk_formula formula, lk_dtype dtype) {
    const double *scalar = node->attributes.number;
    return (lk_map_params){formula, lk_compute_dtype(dtype), scalar[0], scalar[1]};
}

/* For the result of `x` and `y` broadcast together, laid out like whichever has that shape. */
static lk_tensor *new_result(const lk_node *node, lk_tensor *x, lk_tensor *y, lk_dtype dtype) {
    lk_shape shape;
    if (!x || lk_broadcast_shapes(lk_call_name(node).text, x->shape, y->shape, &shape) != LK_OK)
        return NULL;
    if (lk_shape_equal(shape, x->shape))
        return lk_new_like(x, dtype);
    return lk_shape_equal(shape, y->shape) ? lk_new_like(y, dtype)
                                           : lk_new(x->device, shape, dtype);
}

static lk_tensor *map_unary(lk_node *node, lk_map_params params, lk_dtype dtype) {
    lk_tensor *x = node->input[0], *y = lk_new_like(x, dtype);
    if (lk_map(params, y, x, LK_NONE, LK_NONE) != LK_OK)
        return NULL;
    return reads_of[params.formula] == READS_Y ? lk_save(node, 0, y) : y;
}

/* number: p. */
static lk_tensor *unary_forward(lk_node *node) {
    const lk_elementwise *e = node->op->data;
    lk_dtype dtype = result_dtype(e, node->input[0]->dtype);
    double p = node->attributes.number[0];
    bool whole = isfinite(p) && p == trunc(p) &&
                 (dtype == LK_U64 ? p >= 0 && p < 0x1p64 : p >= -0x1p63 && p < 0x1p63);
    if (!lk_dtype_is_float(dtype) && !whole)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_%s: %s cannot hold the scalar %g; see lk_cast",
                            node->op->name, lk_dtype_name(dtype), p);
    return map_unary(node, params_for(node, e->value, dtype), dtype);
}

/* `read` is x or y, whichever the formula reads. The result is laid out as that. */
static lk_tensor *times_slope(const lk_node *node, lk_tensor *read, lk_tensor *grad) {
    const lk_elementwise *e = node->op->data;
    if (e->value == LK_FORMULA_add_scalar || e->value == LK_FORMULA_sub_scalar)
        return grad;
    lk_tensor *dx = lk_new_like(read, grad->dtype);
    lk_status status = lk_map(params_for(node, e->gradient[0], grad->dtype), dx,
                              reads_of[e->value] == READS_X ? read : LK_NONE,
                              reads_of[e->value] == READS_Y ? read : LK_NONE, grad);
    return status == LK_OK ? dx : NULL;
}

static lk_status unary_backward(lk_node *node, lk_tensor *grad) {
    lk_tensor *x = node->input[0];
    return lk_add_grad(x, times_slope(node, node->saved[0] ? node->saved[0] : x, grad));
}

/* number: p and q. */
static lk_tensor *slope_forward(lk_node *node) {
    return times_slope(node, node->input[0], node->input[1]);
}

static lk_tensor *unary_derivative(const lk_node *node, lk_tensor *result, lk_tensor *grad,
                                   int input) {
    const lk_elementwise *e = node->op->data;
    if (e->value == LK_FORMULA_add_scalar || e->value == LK_FORMULA_sub_scalar)
        return grad;
    if (reads_of[e->value] == READS_NOTHING) /* a factor */
        return LK_APPLY(node->op, &node->attributes, grad);
    lk_tensor *read = reads_of[e->value] == READS_Y ? result : node->input[input];
    return LK_APPLY(e->slope, &node->attributes, read, grad);
}

lk_tensor *lk_binary_forward(lk_node *node) {
    const lk_elementwise *e = node->op->data;
    lk_tensor *x = node->input[0], *y = node->input[1];
    lk_dtype dtype = result_dtype(e, lk_promote(x->dtype, y->dtype));
    lk_tensor *out = new_result(node, x, y, dtype);
    return lk_map(params_for(node, e->value, dtype), out, x, y, LK_NONE) == LK_OK ? out : NULL;
}

lk_status lk_binary_backward(lk_node *node, lk_tensor *grad) {
    const lk_elementwise *e = node->op->data;
    /* A sum does not read its inputs again, so a static graph need not keep them. */
    bool linear = e->value == LK_FORMULA_add || e->value == LK_FORMULA_sub;
    lk_tensor *x = linear ? LK_NONE : node->input[0], *y = linear ? LK_NONE : node->input[1];
    for (int i = 0; i < 2; i++) {
        if (!lk_wants_grad(node, i))
            continue;
        lk_tensor *part = grad;
        if (!linear || e->gradient[i] == LK_FORMULA_sub_dy) {
            part = lk_new_like(grad, grad->dtype);
            LK_TRY(lk_map(params_for(node, e->gradient[i], grad->dtype), part, x, y, grad));
        }
        LK_TRY(lk_add_grad(node->input[i], part));
    }
    return LK_OK;
}

#define UNARY_OP(formula, forward_function)                                                        \
    static const lk_elementwise formula##_formulas;                                                \
    LK_OP(formula##_slope_op) = {.name = #formula "_slope",                                        \
                                 .forward = slope_forward,                                         \
                                 .backward = lk_backward_by_derivative,                            \
                                 .inputs = 2,                                                      \
                                 .data = &formula##_formulas,                                      \
                                 .derivative = lk_slope_derivative};                               \
    static const lk_elementwise formula##_formulas = {.value = LK_FORMULA_##formula,               \
                                                      .gradient = {LK_FORMULA_##formula##_dx},     \
                                                      .slope = &formula##_slope_op};               \
    LK_OP(formula##_op) = {.name = #formula,                                                       \
                           .forward = forward_function,                                            \
                           .backward = unary_backward,                                             \
                           .inputs = 1,                                                            \
                           .data = &formula##_formulas,                                            \
                           .derivative = unary_derivative}

/* number: the two bounds. */
static lk_tensor *clamp_forward(lk_node *node) {
    lk_dtype dtype = node->input[0]->dtype;
    double low = node->attributes.number[0], high = node->attributes.number[1];
    if (!islessequal(low, high))
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_clamp: nothing lies between %g and %g", low, high);
    if (!lk_dtype_is_float(dtype) && (low != trunc(low) || high != trunc(high)))
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_clamp: %s needs whole bounds, not %g and %g",
                            lk_dtype_name(dtype), low, high);
    lk_map_params params = {LK_FORMULA_clamp, lk_compute_dtype(dtype), lk_saturate(low, dtype),
                            lk_saturate(high, dtype)};
    return map_unary(node, params, dtype);
}

UNARY_OP(clamp, clamp_forward);

lk_tensor *lk_clamp(lk_tensor *x, double low, double high) {
    return LK_APPLY(&clamp_op, (&(lk_attributes){.number = {low, high}}), x);
}

typedef struct {
    lk_formula formula;
    bool swapped;
} comparison;

static lk_tensor *compare_forward(lk_node *node) {
    const comparison *c = node->op->data;
    lk_tensor *x = node->input[c->swapped], *y = node->input[!c->swapped];
    lk_tensor *out = new_result(node, node->input[0], node->input[1], LK_U8);
    lk_map_params params = params_for(node, c->formula, lk_promote(x->dtype, y->dtype));
    return lk_map(params, out, x, y, LK_NONE) == LK_OK ? out : NULL;
}

#define COMPARISON(call, formula, swapped)                                                         \
    static const comparison call##_comparison = {LK_FORMULA_##formula, swapped};                   \
    LK_OP(call##_op) = {                                                                           \
        .name = #call, .forward = compare_forward, .inputs = 2, .data = &call##_comparison};       \
    lk_tensor *lk_##call(lk_tensor *a, lk_tensor *b) {                                             \
        return LK_APPLY(&call##_op, NULL, a, b);                                                   \
    }

COMPARISON(equal, equal, false)
COMPARISON(not_equal, not_equal, false)
COMPARISON(less, less, false)
COMPARISON(less_equal, less_equal, false)
COMPARISON(greater, less, true)
COMPARISON(greater_equal, less_equal, true)

static lk_tensor *where_forward(lk_node *node) {
    lk_tensor *condition = node->input[0], *a = node->input[1], *b = node->input[2];
    lk_shape shape;
    if (lk_broadcast_shapes("lk_where", a->shape, b->shape, &shape) != LK_OK)
        return NULL;
    if (lk_dtype_is_float(condition->dtype)) /* or converting it might round it to 0 */
        condition = lk_not_equal(condition, lk_full_on(a->device, LK_SCALAR, LK_U8, 0));
    if (!lk_save(node, 0, condition))
        return NULL;
    lk_dtype dtype = lk_promote(a->dtype, b->dtype);
    lk_tensor *out = new_result(node, lk_broadcast_view(a, shape), condition, dtype);
    return lk_map(params_for(node, LK_FORMULA_where, dtype), out, a, b, condition) ? NULL : out;
}

static lk_status where_backward(lk_node *node, lk_tensor *grad) {
    lk_tensor *zero = lk_full_on(grad->device, LK_SCALAR, grad->dtype, 0);
    if (lk_wants_grad(node, 1))
        LK_TRY(lk_add_grad(node->input[1], lk_where(node->saved[0], grad, zero)));
    if (lk_wants_grad(node, 2))
        LK_TRY(lk_add_grad(node->input[2], lk_where(node->saved[0], zero, grad)));
    return LK_OK;
}

static lk_tensor *where_derivative(const lk_node *node, lk_tensor *result, lk_tensor *grad,
                                   int input) {
    lk_tensor *zero = lk_number_like(result, 0);
    return input == 0 ? LK_NONE
                      : lk_where(lk_detach(node->input[0]), input == 1 ? grad : zero,
                                 input == 1 ? zero : grad);
}

LK_OP(where_op) = {.name = "where",
                   .forward = where_forward,
                   .backward = where_backward,
                   .inputs = 3,
                   .derivative = where_derivative};

lk_tensor *lk_where(lk_tensor *condition, lk_tensor *a, lk_tensor *b) {
    return LK_APPLY(&where_op, NULL, condition, a, b);
}

/* Each of these defines an op and its public call. */
#define UNARY(formula)                                                                             \
    UNARY_OP(formula, unary_forward);                                                              \
    lk_tensor *lk_##formula(lk_tensor *x) {                                                        \
        return LK_APPLY(&formula##_op, NULL, x);                                                   \
    }
#define WITH_SCALAR(formula)                                                                       \
    UNARY_OP(formula, unary_forward);                                                              \
    lk_tensor *lk_##formula(lk_tensor *x, double scalar) {                                         \
        return LK_APPLY(&formula##_op, &(lk_attributes){.number = {scalar}}, x);                   \
    }
#define BINARY(formula)                                                                            \
    LK_BINARY_OP(formula, false);                                                                  \
    lk_tensor *lk_##formula(lk_tensor *a, lk_tensor *b) {                                          \
        return LK_APPLY(&formula##_op, NULL, a, b);                                                \
    }

// clang-format off
BINARY(add) BINARY(sub) BINARY(mul) BINARY(div) BINARY(pow) BINARY(maximum) BINARY(minimum)
WITH_SCALAR(add_scalar) WITH_SCALAR(sub_scalar) WITH_SCALAR(mul_scalar) WITH_SCALAR(div_scalar)
WITH_SCALAR(pow_scalar) WITH_SCALAR(leaky_relu) WITH_SCALAR(elu)
UNARY(neg) UNARY(abs) UNARY(square) UNARY(sqrt) UNARY(reciprocal) UNARY(exp) UNARY(log)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(sinh) UNARY(cosh) UNARY(tanh)
UNARY(asin) UNARY(acos) UNARY(atan) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(erf) UNARY(floor) UNARY(round)
UNARY(relu) UNARY(selu) UNARY(gelu) UNARY(gelu_erf) UNARY(softplus) UNARY(sigmoid)
