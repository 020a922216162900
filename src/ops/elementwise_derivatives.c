/* What lk_gradient makes of the element-wise ops, in terms of other ops. */
#include "src/graph/derive.h"
#include "src/ops/elementwise.h"

#include <string.h>

/* scale * x^2 + shift */
static lk_tensor *parabola(lk_tensor *x, double scale, double shift) {
    return lk_add_scalar(lk_mul_scalar(lk_square(x), scale), shift);
}

/* scale * x * (a x^2 + b)^power */
static lk_tensor *odd_power(lk_tensor *x, double scale, double a, double b, double power) {
    return lk_mul(lk_mul_scalar(x, scale), lk_pow_scalar(parabola(x, a, b), power));
}

static lk_tensor *complement(lk_tensor *x, double scale) {
    return lk_add_scalar(lk_mul_scalar(x, -scale), 1);
}

/* Of x s(u), with s the logistic function, from u and its first two derivatives. */
static lk_tensor *gated_curvature(lk_tensor *x, lk_tensor *u, lk_tensor *du, lk_tensor *ddu) {
    lk_tensor *s = lk_sigmoid(u);
    lk_tensor *bend = lk_add(ddu, lk_mul(complement(s, 2), lk_square(du)));
    return lk_mul(lk_mul(s, complement(s, 1)), lk_add(lk_mul_scalar(du, 2), lk_mul(x, bend)));
}

static lk_tensor *gelu_curvature(lk_tensor *x) {
    const double a = 1.5957691216057308, b = 0.07135481627260025;
    x = lk_clamp(x, -10, 10);
    return gated_curvature(x, lk_mul(x, parabola(x, b, a)), parabola(x, 3 * b, a),
                           lk_mul_scalar(x, 6 * b));
}

/* The derivative of a formula's slope by `r`, which is x or y as formulas.def says. LK_NONE for 0.
 */
static lk_tensor *curvature(const lk_node *node, lk_tensor *r) {
    double p = node->attributes.number[0];
    // clang-format off
    switch (((const lk_elementwise *)node->op->data)->value) {
    case LK_FORMULA_clamp: case LK_FORMULA_abs: case LK_FORMULA_relu: case LK_FORMULA_leaky_relu:
    case LK_FORMULA_floor: case LK_FORMULA_round:
        return LK_NONE;
    case LK_FORMULA_pow_scalar:
        return p == 0 || p == 1 ? LK_NONE : lk_mul_scalar(lk_pow_scalar(r, p - 2), p * (p - 1));
    case LK_FORMULA_elu: case LK_FORMULA_selu:
        return lk_where(lk_greater(r, lk_number_like(r, 0)), lk_number_like(r, 0),
                        LK_APPLY(node->op, &node->attributes, r, lk_number_like(r, 1)));
    case LK_FORMULA_square: return lk_number_like(r, 2);
    case LK_FORMULA_exp: return lk_number_like(r, 1);
    case LK_FORMULA_sqrt: return lk_reciprocal(lk_mul_scalar(lk_square(r), -2));
    case LK_FORMULA_log: return lk_neg(lk_reciprocal(lk_square(r)));
    case LK_FORMULA_sin: return lk_neg(lk_sin(r));
    case LK_FORMULA_cos: return lk_neg(lk_cos(r));
    case LK_FORMULA_sinh: return lk_sinh(r);
    case LK_FORMULA_cosh: return lk_cosh(r);
    case LK_FORMULA_tan: return lk_mul_scalar(r, 2);
    case LK_FORMULA_tanh: case LK_FORMULA_reciprocal: return lk_mul_scalar(r, -2);
    case LK_FORMULA_asin: return odd_power(r, 1, -1, 1, -1.5);
    case LK_FORMULA_acos: return odd_power(r, -1, -1, 1, -1.5);
    case LK_FORMULA_atan: return odd_power(r, -2, 1, 1, -2);
    case LK_FORMULA_asinh: return odd_power(r, -1, 1, 1, -1.5);
    case LK_FORMULA_acosh: return odd_power(r, -1, 1, -1, -1.5);
    case LK_FORMULA_atanh: return odd_power(r, 2, -1, 1, -2);
    case LK_FORMULA_sigmoid: return complement(r, 2);
    case LK_FORMULA_gelu: return gelu_curvature(r);
    case LK_FORMULA_gelu_erf:
        return lk_mul(parabola(r, -0.3989422804014327, 0.7978845608028654),
                      lk_exp(parabola(r, -0.5, 0)));
    case LK_FORMULA_erf:
        return lk_mul(lk_mul_scalar(r, -2.256758334191025), lk_exp(parabola(r, -1, 0)));
    case LK_FORMULA_softplus: return lk_mul(lk_sigmoid(r), lk_sigmoid(lk_neg(r)));
    default:
        return LK_FAIL_NULL(LK_UNSUPPORTED, "lk_%.*s has no second derivative",
                            (int)(strrchr(node->op->name, '_') - node->op->name), node->op->name);
    }
    // clang-format on
}

lk_tensor *lk_slope_derivative(const lk_node *node, lk_tensor *result, lk_tensor *grad, int input) {
    (void)result;
    if (input == 1)
        return LK_APPLY(node->op, &node->attributes, node->input[0], grad);
    lk_tensor *factor = curvature(node, node->input[0]);
    return factor == LK_NONE ? factor : lk_mul(lk_mul(node->input[1], grad), factor);
}

/* factor * value, but 0 where the factor is 0, even for infinity and NaN. */
static lk_tensor *times(lk_tensor *factor, lk_tensor *value) {
    lk_tensor *zero = lk_number_like(value, 0);
    lk_tensor *finite = lk_equal(lk_sub(value, value), zero);
    return lk_mul(factor, lk_where(lk_maximum(finite, lk_not_equal(factor, zero)), value, zero));
}

/* Of -y log(x) - (1 - y) log(1 - x), with x kept `margin` away from both ends. */
static lk_tensor *log_loss_slope(lk_tensor *x, lk_tensor *y, double margin, int input) {
    lk_tensor *yes = lk_add_scalar(lk_mul_scalar(x, 1 - 2 * margin), margin);
    lk_tensor *no = complement(yes, 1);
    if (input == 1)
        return lk_sub(lk_log(no), lk_log(yes));
    return lk_mul_scalar(
        lk_sub(times(complement(y, 1), lk_reciprocal(no)), times(y, lk_reciprocal(yes))),
        1 - 2 * margin);
}

static lk_tensor *power_slope(lk_tensor *x, lk_tensor *y, lk_tensor *result, int input) {
    if (input == 0)
        return times(y, lk_pow(x, lk_sub_scalar(y, 1)));
    lk_tensor *positive = lk_greater(x, lk_number_like(x, 0));
    return times(lk_log(lk_where(positive, x, lk_number_like(x, 1))), result);
}

/* 1 if a < b, 1/2 for a tie, and otherwise 0. */
static lk_tensor *below(lk_tensor *a, lk_tensor *b, lk_dtype dtype) {
    return lk_div_scalar(lk_cast(lk_add(lk_less(a, b), lk_less_equal(a, b)), dtype), 2);
}

lk_tensor *lk_binary_derivative(const lk_node *node, lk_tensor *result, lk_tensor *grad,
                                int input) {
    lk_tensor *x = node->input[0], *y = node->input[1];
    lk_tensor *own = node->input[input], *other = node->input[!input];
    double p = node->attributes.number[0];
    // clang-format off
    switch (((const lk_elementwise *)node->op->data)->value) {
    case LK_FORMULA_add: return grad;
    case LK_FORMULA_sub: return input == 0 ? grad : lk_neg(grad);
    case LK_FORMULA_mul: return lk_mul(other, grad);
    case LK_FORMULA_div: return lk_div(input == 0 ? grad : lk_neg(lk_mul(result, grad)), y);
    case LK_FORMULA_pow: return lk_mul(power_slope(x, y, result, input), grad);
    case LK_FORMULA_maximum: return lk_mul(below(other, own, grad->dtype), grad);
    case LK_FORMULA_minimum: return lk_mul(below(own, other, grad->dtype), grad);
    case LK_FORMULA_weigh: return times(grad, other);
    case LK_FORMULA_squared_error: return times(grad, lk_mul_scalar(lk_sub(own, other), 2));
    case LK_FORMULA_absolute_error:
        return lk_mul(lk_sub(below(other, own, grad->dtype), below(own, other, grad->dtype)), grad);
    case LK_FORMULA_huber_error: return times(grad, lk_clamp(lk_sub(own, other), -p, p));
    case LK_FORMULA_surprise:
        x = lk_add_scalar(x, p);
        return times(grad, lk_neg(input == 0 ? times(y, lk_reciprocal(x)) : lk_log(x)));
    case LK_FORMULA_log_loss: return times(grad, log_loss_slope(x, y, p, input));
    case LK_FORMULA_logit_loss: return times(grad, input == 0 ? lk_sub(lk_sigmoid(x), y) : lk_neg(x));
    default: return lk_adjoint(node, result, grad, input);
    }
    // clang-format on
}
