/* Softmax and its logarithm, along the axis that integer[0] names. */
#include "src/ops/common.h"

static lk_tensor *softmax_forward(lk_node *node) {
    lk_tensor *x = node->input[0];
    int axis = lk_axis_attribute(node, x);
    if (axis < 0)
        return NULL;
    lk_dtype dtype = lk_float_dtype(x->dtype);
    lk_shape three = lk_around_axis(x->shape, axis);
    lk_tensor *y = lk_save(node, 0, lk_new(x->device, three, dtype));
    const lk_softmax_params *params = node->op->data;
    if (LK_LAUNCH(softmax, params, 1, y, lk_packed_as(lk_packed(x, dtype), three)) != LK_OK)
        return NULL;
    return lk_packed_as(y, x->shape);
}

static lk_status softmax_backward(lk_node *node, lk_tensor *grad) {
    const lk_softmax_params *params = node->op->data;
    lk_tensor *y = node->saved[0], *dx = lk_new(y->device, y->shape, y->dtype);
    LK_TRY(LK_LAUNCH(softmax_grad, params, 1, dx, y, lk_packed_as(grad, y->shape)));
    return lk_add_grad(node->input[0], lk_packed_as(dx, grad->shape));
}

static lk_tensor *softmax_derivative(const lk_node *node, lk_tensor *y, lk_tensor *grad,
                                     int input) {
    (void)input;
    int axis = (int)node->attributes.integer[0];
    bool log = ((const lk_softmax_params *)node->op->data)->log;
    lk_tensor *terms = log ? grad : lk_mul(y, grad);
    return lk_sub(terms, lk_mul(log ? lk_exp(y) : y, lk_unsqueeze(lk_sum_axis(terms, axis), axis)));
}

LK_OP(softmax_op) = {.name = "softmax",
                     .forward = softmax_forward,
                     .backward = softmax_backward,
                     .inputs = 1,
                     .data = &(lk_softmax_params){.log = false},
                     .derivative = softmax_derivative};

LK_OP(log_softmax_op) = {.name = "log_softmax",
                         .forward = softmax_forward,
                         .backward = softmax_backward,
                         .inputs = 1,
                         .data = &(lk_softmax_params){.log = true},
                         .derivative = softmax_derivative};

lk_tensor *lk_softmax(lk_tensor *x, int axis) {
    return LK_APPLY(&softmax_op, &(lk_attributes){.integer = {axis}}, x);
}

lk_tensor *lk_log_softmax(lk_tensor *x, int axis) {
    return LK_APPLY(&log_softmax_op, &(lk_attributes){.integer = {axis}}, x);
}
