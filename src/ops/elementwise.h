/* How a formula pair of kernels/math/formulas.def becomes an op. */
#ifndef LK_OPS_ELEMENTWISE_H
#define LK_OPS_ELEMENTWISE_H

#include "src/ops/common.h"

typedef struct {
    lk_formula value, gradient[2];
    bool at_least_float32;
} lk_elementwise;

/* number: the formulas' p and q. */
lk_tensor *lk_binary_forward(lk_node *node);
lk_status lk_binary_backward(lk_node *node, lk_tensor *grad);

/* Defines FORMULA_op. */
#define LK_BINARY_OP(formula, at_least_float32)                                                    \
    static const lk_elementwise formula##_formulas = {                                             \
        LK_FORMULA_##formula,                                                                      \
        {LK_FORMULA_##formula##_dx, LK_FORMULA_##formula##_dy},                                    \
        at_least_float32};                                                                         \
    LK_OP(formula##_op) = {.name = #formula,                                                       \
                           .forward = lk_binary_forward,                                           \
                           .backward = lk_binary_backward,                                         \
                           .inputs = 2,                                                            \
                           .data = &formula##_formulas}

#endif
