/* How a formula pair of kernels/math/formulas.def becomes an op. */
#ifndef LK_OPS_ELEMENTWISE_H
#define LK_OPS_ELEMENTWISE_H

#include "src/ops/common.h"

typedef struct {
    lk_formula value, gradient[2];
    bool at_least_float32;
    const lk_op *slope; /* of a unary one: its gradient's formula, as an op */
} lk_elementwise;

/* number: the formulas' p and q. */
lk_tensor *lk_binary_forward(lk_node *node);
lk_status lk_binary_backward(lk_node *node, lk_tensor *grad);

/* elementwise_derivatives.c. A slope's inputs are what its formula reads, and the gradient. */
lk_tensor *lk_binary_derivative(const lk_node *node, lk_tensor *result, lk_tensor *grad, int input);
lk_tensor *lk_slope_derivative(const lk_node *node, lk_tensor *result, lk_tensor *grad, int input);

/* Defines FORMULA_op. */
#define LK_BINARY_OP(formula, at_least_float32)                                                    \
    static const lk_elementwise formula##_formulas = {                                             \
        LK_FORMULA_##formula,                                                                      \
        {LK_FORMULA_##formula##_dx, LK_FORMULA_##formula##_dy},                                    \
        at_least_float32,                                                                          \
        NULL};                                                                                     \
    LK_OP(formula##_op) = {.name = #formula,                                                       \
                           .forward = lk_binary_forward,                                           \
                           .backward = lk_binary_backward,                                         \
                           .inputs = 2,                                                            \
                           .data = &formula##_formulas,                                            \
                           .derivative = lk_binary_derivative}

#endif
