/* Ops that apply a formula of kernels/math/formulas.def to each element. */
#include "lockstep/ops.h"
#include "src/graph/op.h"

typedef enum { READS_NOTHING, READS_X, READS_Y } gradient_reads;

typedef struct {
    lk_formula value, gradient[2];
    gradient_reads reads;
} formulas;

static lk_map_params params_for(const lk_node *node, lk_formula formula, lk_dtype dtype) {
    const double *scalar = node->attributes.number;
    return (lk_map_params){formula, lk_compute_dtype(dtype), scalar[0], scalar[1]};
}

static lk_tensor *unary_forward(lk_node *node) {
    const formulas *f = node->op->data;
    lk_tensor *x = node->input[0], *y = lk_new_like(x, x->dtype);
    if (lk_map(params_for(node, f->value, x->dtype), y, x, LK_NONE, LK_NONE) != LK_OK)
        return NULL;
    return f->reads == READS_Y ? lk_save(node, 0, y) : y;
}

static lk_status unary_backward(lk_node *node, lk_tensor *grad) {
    const formulas *f = node->op->data;
    lk_tensor *x = node->input[0], *dx = lk_new_like(x, grad->dtype);
    LK_TRY(lk_map(params_for(node, f->gradient[0], grad->dtype), dx,
                  f->reads == READS_X ? x : LK_NONE, f->reads == READS_Y ? node->saved[0] : LK_NONE,
                  grad));
    return lk_add_grad(x, dx);
}

static lk_tensor *binary_forward(lk_node *node) {
    const formulas *f = node->op->data;
    lk_tensor *x = node->input[0], *y = node->input[1];
    lk_shape shape;
    if (lk_broadcast_shapes(node->op->name, x->shape, y->shape, &shape) != LK_OK)
        return NULL;
    lk_tensor *out = lk_shape_equal(shape, x->shape) ? lk_new_like(x, x->dtype)
                                                     : lk_new(x->device, shape, x->dtype);
    return lk_map(params_for(node, f->value, x->dtype), out, x, y, LK_NONE) ? NULL : out;
}

static lk_status binary_backward(lk_node *node, lk_tensor *grad) {
    const formulas *f = node->op->data;
    for (int i = 0; i < 2; i++) {
        if (!lk_wants_grad(node, i))
            continue;
        lk_tensor *part = grad;
        if (f->value != LK_FORMULA_add) {
            part = lk_new_like(grad, grad->dtype);
            LK_TRY(lk_map(params_for(node, f->gradient[i], grad->dtype), part, node->input[0],
                          node->input[1], grad));
        }
        LK_TRY(lk_add_grad(node->input[i], part));
    }
    return LK_OK;
}

#define LK_FORMULA(name, value)
#define LK_UNARY(formula, what, value, gradient)                                                   \
    static const formulas formula##_formulas = {                                                   \
        LK_FORMULA_##formula, {LK_FORMULA_##formula##_dx}, READS_##what};                          \
    LK_OP(formula##_op) = {.name = #formula,                                                       \
                           .forward = unary_forward,                                               \
                           .backward = unary_backward,                                             \
                           .inputs = 1,                                                            \
                           .data = &formula##_formulas};
#define LK_BINARY(formula, value, gradient_x, gradient_y)                                          \
    static const formulas formula##_formulas = {                                                   \
        LK_FORMULA_##formula, {LK_FORMULA_##formula##_dx, LK_FORMULA_##formula##_dy}, READS_X};    \
    LK_OP(formula##_op) = {.name = #formula,                                                       \
                           .forward = binary_forward,                                              \
                           .backward = binary_backward,                                            \
                           .inputs = 2,                                                            \
                           .data = &formula##_formulas};
#include "kernels/math/formulas.def"

lk_tensor *lk_add(lk_tensor *a, lk_tensor *b) {
    return LK_APPLY(&add_op, NULL, a, b);
}

lk_tensor *lk_sub(lk_tensor *a, lk_tensor *b) {
    return LK_APPLY(&sub_op, NULL, a, b);
}

lk_tensor *lk_mul(lk_tensor *a, lk_tensor *b) {
    return LK_APPLY(&mul_op, NULL, a, b);
}

lk_tensor *lk_div(lk_tensor *a, lk_tensor *b) {
    return LK_APPLY(&div_op, NULL, a, b);
}

lk_tensor *lk_relu(lk_tensor *x) {
    return LK_APPLY(&relu_op, NULL, x);
}

lk_tensor *lk_gelu(lk_tensor *x) {
    return LK_APPLY(&gelu_op, NULL, x);
}
