/* The operators that work element by element. */
#include "src/onnx/operator.h"

lk_tensor *lk_onnx_unary(lk_onnx_call *c) {
    return c->node->op->unary(c->x[0]);
}

/* A constant that leaves the other input's shape as it is. As a scalar it keeps bfloat16 so too. */
static bool is_scalar(lk_onnx_call *c, int input, double *number) {
    const lk_tensor *other = c->x[!input];
    return lk_dtype_is_float(other->dtype) && c->x[input]->shape.ndim <= other->shape.ndim &&
           lk_onnx_is_number(c, c->node->input[input], number) && isfinite(*number);
}

lk_tensor *lk_onnx_binary(lk_onnx_call *c) {
    lk_tensor *(*binary)(lk_tensor *, lk_tensor *) = c->node->op->binary;
    double number;
    for (int i = 0; i < 2 && (binary == lk_add || binary == lk_mul); i++)
        if (is_scalar(c, i, &number))
            return (binary == lk_add ? lk_add_scalar : lk_mul_scalar)(c->x[!i], number);
    if ((binary == lk_sub || binary == lk_div) && is_scalar(c, 1, &number))
        return (binary == lk_sub ? lk_sub_scalar : lk_div_scalar)(c->x[0], number);
    return binary(c->x[0], c->x[1]);
}

/* Every result is given its value's type afterwards. */
lk_tensor *lk_onnx_cast(lk_onnx_call *c) {
    bool to_bool = c->result->type == LK_ONNX_BOOL;
    return to_bool ? lk_not_equal(c->x[0], lk_onnx_like(c, c->x[0], 0)) : c->x[0];
}

lk_tensor *lk_onnx_ceil(lk_onnx_call *c) {
    return lk_neg(lk_floor(lk_neg(c->x[0])));
}

lk_tensor *lk_onnx_celu(lk_onnx_call *c) {
    double alpha = lk_onnx_number(c, "alpha", 1);
    return lk_mul_scalar(lk_elu(lk_div_scalar(c->x[0], alpha), 1), alpha);
}

lk_tensor *lk_onnx_clip(lk_onnx_call *c) {
    double bound[] = {lk_onnx_number(c, "min", -INFINITY), lk_onnx_number(c, "max", INFINITY)};
    lk_tensor *y = c->x[0];
    bool constant = lk_dtype_is_float(y->dtype);
    for (int i = 0; i < 2; i++)
        constant &=
            c->x[1 + i] == LK_NONE || lk_onnx_is_number(c, c->node->input[1 + i], &bound[i]);
    if (constant && bound[0] <= bound[1])
        return lk_clamp(y, bound[0], bound[1]);
    y = c->x[1] == LK_NONE ? y : lk_maximum(y, c->x[1]);
    return c->x[2] == LK_NONE ? y : lk_minimum(y, c->x[2]);
}

lk_tensor *lk_onnx_elu(lk_onnx_call *c) {
    return lk_elu(c->x[0], lk_onnx_number(c, "alpha", 1));
}

lk_tensor *lk_onnx_gelu(lk_onnx_call *c) {
    return lk_onnx_choice(c, "approximate", "none tanh") ? lk_gelu(c->x[0]) : lk_gelu_erf(c->x[0]);
}

static lk_tensor *ramp(lk_tensor *x, double slope, double offset) {
    return lk_clamp(lk_add_scalar(lk_mul_scalar(x, slope), offset), 0, 1);
}

lk_tensor *lk_onnx_hard_sigmoid(lk_onnx_call *c) {
    return ramp(c->x[0], lk_onnx_number(c, "alpha", 0.2), lk_onnx_number(c, "beta", 0.5));
}

lk_tensor *lk_onnx_hard_swish(lk_onnx_call *c) {
    return lk_mul(c->x[0], ramp(c->x[0], 1.0 / 6, 0.5));
}

lk_tensor *lk_onnx_is_inf(lk_onnx_call *c) {
    lk_tensor *x = c->x[0];
    double high = lk_onnx_integer(c, "detect_positive", 1) ? INFINITY : NAN;
    double low = lk_onnx_integer(c, "detect_negative", 1) ? -INFINITY : NAN;
    return lk_maximum(lk_equal(x, lk_onnx_scalar(c, LK_F32, high)),
                      lk_equal(x, lk_onnx_scalar(c, LK_F32, low)));
}

lk_tensor *lk_onnx_is_nan(lk_onnx_call *c) {
    return lk_not_equal(c->x[0], c->x[0]);
}

lk_tensor *lk_onnx_leaky_relu(lk_onnx_call *c) {
    return lk_leaky_relu(c->x[0], lk_onnx_number(c, "alpha", 0.01));
}

lk_tensor *lk_onnx_combine(lk_onnx_call *c) {
    lk_tensor *(*join)(lk_tensor *, lk_tensor *) = lk_onnx_is(c->node, "Max")   ? lk_maximum
                                                   : lk_onnx_is(c->node, "Min") ? lk_minimum
                                                                                : lk_add;
    lk_tensor *y = c->x[0];
    for (int i = 1; i < c->node->inputs; i++)
        y = join(y, c->x[i]);
    return lk_onnx_is(c->node, "Mean") ? lk_div_scalar(y, c->node->inputs) : y;
}

lk_tensor *lk_onnx_mish(lk_onnx_call *c) {
    return lk_mul(c->x[0], lk_tanh(lk_softplus(c->x[0])));
}

static lk_tensor *is_negative(lk_onnx_call *c, lk_tensor *x) {
    return lk_less(x, lk_onnx_like(c, x, 0));
}

/* The remainder has the sign of the divisor, or with `fmod` that of the dividend. */
lk_tensor *lk_onnx_mod(lk_onnx_call *c) {
    lk_tensor *a = c->x[0], *b = c->x[1], *rest;
    if (lk_dtype_is_float(a->dtype)) {
        lk_tensor *size = lk_abs(lk_cast(a, lk_compute_dtype(a->dtype))), *unit = lk_abs(b);
        rest = lk_sub(size, lk_mul(lk_floor(lk_div(size, unit)), unit));
        rest = lk_where(is_negative(c, a), lk_neg(rest), rest);
    } else {
        rest = lk_sub(a, lk_mul(lk_div(a, b), b));
    }
    if (lk_onnx_integer(c, "fmod", 0))
        return rest;
    lk_tensor *differs = lk_minimum(lk_not_equal(rest, lk_onnx_like(c, rest, 0)),
                                    lk_not_equal(is_negative(c, rest), is_negative(c, b)));
    return lk_where(differs, lk_add(rest, b), rest);
}

lk_tensor *lk_onnx_negate(lk_onnx_call *c) {
    return lk_equal(c->x[0], lk_onnx_like(c, c->x[0], 0));
}

lk_tensor *lk_onnx_pow(lk_onnx_call *c) {
    double exponent;
    if (is_scalar(c, 1, &exponent))
        return exponent == 2 ? lk_square(c->x[0]) : lk_pow_scalar(c->x[0], exponent);
    if (lk_dtype_is_float(c->x[0]->dtype))
        return lk_pow(c->x[0], c->x[1]);
    lk_dtype wide = lk_device_supports(c->device, LK_F64) ? LK_F64 : LK_F32;
    lk_tensor *y = lk_pow(lk_cast(c->x[0], wide), c->x[1]);
    return lk_dtype_is_float(c->x[1]->dtype) ? y : lk_round(y);
}

lk_tensor *lk_onnx_prelu(lk_onnx_call *c) {
    lk_tensor *x = c->x[0];
    return lk_where(lk_greater(x, lk_onnx_like(c, x, 0)), x, lk_mul(x, c->x[1]));
}

lk_tensor *lk_onnx_selu(lk_onnx_call *c) {
    return lk_mul_scalar(lk_elu(c->x[0], lk_onnx_number(c, "alpha", 1.6732632423543772)),
                         lk_onnx_number(c, "gamma", 1.0507009873554805));
}

lk_tensor *lk_onnx_sign(lk_onnx_call *c) {
    lk_tensor *x = c->x[0];
    return lk_sub(lk_cast(lk_greater(x, lk_onnx_like(c, x, 0)), x->dtype), is_negative(c, x));
}

lk_tensor *lk_onnx_softsign(lk_onnx_call *c) {
    return lk_div(c->x[0], lk_add_scalar(lk_abs(c->x[0]), 1));
}

lk_tensor *lk_onnx_swish(lk_onnx_call *c) {
    return lk_mul(c->x[0], lk_sigmoid(lk_mul_scalar(c->x[0], lk_onnx_number(c, "alpha", 1))));
}

lk_tensor *lk_onnx_thresholded_relu(lk_onnx_call *c) {
    lk_tensor *x = c->x[0], *threshold = lk_onnx_like(c, x, lk_onnx_number(c, "alpha", 1));
    return lk_where(lk_greater(x, threshold), x, lk_onnx_like(c, x, 0));
}

lk_tensor *lk_onnx_where(lk_onnx_call *c) {
    return lk_where(c->x[0], c->x[1], c->x[2]);
}

/* Loading has dropped all but those that stand for PyTorch's detach. */
lk_tensor *lk_onnx_identity(lk_onnx_call *c) {
    return lk_detach(c->x[0]);
}
