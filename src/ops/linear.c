/* The linear layer as one op, so that its bias, residual and activation cost no pass of their own,
 * and its gradients go straight into the optimizer's buffer. */
#include "src/ops/linear.h"

#include "kernels/calls/linear.h"
#include "src/graph/walk.h"

enum { X, WEIGHT, BIAS, RESIDUAL };
enum { SAVED_X, SAVED_WEIGHT, SAVED_ACTIVATION };

/* The matmul kernel's view of a row-major [..., columns] tensor. */
static lk_tensor *as_matrix(lk_tensor *tensor) {
    lk_shape rows = lk_shape_of(tensor);
    int64_t columns = rows.ndim > 0 ? rows.size[--rows.ndim] : 0;
    return lk_packed_as(tensor, LK_SHAPE(1, lk_shape_count(rows), columns));
}

/* The same for the fused kernels. */
static lk_tensor *as_rows(lk_tensor *tensor) {
    if (tensor == LK_NONE || !(tensor = as_matrix(tensor)))
        return tensor;
    return lk_packed_as(tensor, LK_SHAPE(tensor->shape.size[1], tensor->shape.size[2]));
}

static lk_tensor *packed_or_none(lk_tensor *tensor, lk_dtype dtype) {
    return tensor == LK_NONE ? tensor : lk_packed(tensor, dtype);
}

static lk_tensor *transposed(lk_tensor *matrix) {
    if (!matrix)
        return NULL;
    const int64_t *size = matrix->shape.size;
    return lk_strided(matrix, LK_SHAPE(1, size[2], size[1]), (int64_t[]){0, 1, size[2]}, 0);
}

static lk_status multiply(lk_tensor *out, lk_tensor *a, lk_tensor *b, lk_tensor *bias,
                          lk_matmul_params params) {
    params.tf32 = lk_current_precision() == LK_PRECISION_TF32;
    return LK_LAUNCH(matmul, &params, 1, as_matrix(out), a, b, bias);
}

static lk_status check_linear(const lk_node *node) {
    const lk_tensor *x = node->input[X], *weight = node->input[WEIGHT], *bias = node->input[BIAS];
    int64_t activation = node->attributes.integer[0];
    if (activation < LK_IDENTITY || activation > LK_GELU)
        return lk_fail(LK_BAD_INPUT, "lk_linear: %lld is no activation", (long long)activation);
    if (!lk_dtype_is_float(x->dtype) || !lk_dtype_is_float(weight->dtype))
        return lk_fail(LK_BAD_INPUT, "lk_linear: needs floats, not %s and %s",
                       lk_dtype_name(x->dtype), lk_dtype_name(weight->dtype));
    if (x->shape.ndim < 1 || weight->shape.ndim != 2 || lk_size(x, -1) != weight->shape.size[1])
        return lk_fail(LK_BAD_INPUT,
                       "lk_linear: input %s does not fit weight %s ([outputs, inputs])",
                       lk_shape_text(x->shape).text, lk_shape_text(weight->shape).text);
    if (bias != LK_NONE && !lk_shape_equal(bias->shape, LK_SHAPE(weight->shape.size[0])))
        return lk_fail(LK_BAD_INPUT, "lk_linear: bias %s does not fit weight %s",
                       lk_shape_text(bias->shape).text, lk_shape_text(weight->shape).text);
    return LK_OK;
}

/* Whether kernels/calls/linear.h takes these saved operands and this dtype of result. */
static bool is_fused(const lk_node *node, lk_dtype result) {
    const lk_tensor *x = node->saved[SAVED_X];
    return x->device->backend->host_memory && (x->dtype == LK_F32 || x->dtype == LK_BF16) &&
           (result == x->dtype || result == LK_F32) && lk_size(x, 2) > 0;
}

/* Saves y for LK_RELU, and the activation's derivative for LK_GELU. */
static lk_tensor *forward_fused(lk_node *node, lk_tensor *y, lk_tensor *residual) {
    lk_linear_params params = {.activation = node->attributes.integer[0]};
    lk_tensor *slope = LK_NONE;
    if (params.activation == LK_RELU)
        y = lk_save(node, SAVED_ACTIVATION, y);
    else if (params.activation == LK_GELU && lk_will_backward())
        slope = lk_save(node, SAVED_ACTIVATION, lk_new(y->device, y->shape, y->dtype));
    lk_status status =
        LK_LAUNCH(linear, &params, 2, as_rows(y), as_rows(slope), as_rows(node->saved[SAVED_X]),
                  as_rows(node->saved[SAVED_WEIGHT]), packed_or_none(node->input[BIAS], LK_F32),
                  as_rows(packed_or_none(residual, lk_dtype_of(y))));
    return status == LK_OK ? y : NULL;
}

/* Saves y for LK_RELU, and the activation's input for LK_GELU. */
static lk_tensor *forward_in_steps(lk_node *node, lk_tensor *y, lk_tensor *residual) {
    lk_activation activation = node->attributes.integer[0];
    lk_matmul_params params = {.accumulate = residual != LK_NONE, .relu = activation == LK_RELU};
    if ((params.accumulate && lk_copy(y, residual) != LK_OK) ||
        multiply(y, node->saved[SAVED_X], transposed(node->saved[SAVED_WEIGHT]),
                 packed_or_none(node->input[BIAS], y->dtype), params) != LK_OK)
        return NULL;
    if (activation == LK_IDENTITY)
        return y;
    y = lk_save(node, SAVED_ACTIVATION, y);
    return activation == LK_GELU ? lk_gelu(y) : y;
}

/* integer: the activation. */
static lk_tensor *linear_forward(lk_node *node) {
    if (check_linear(node) != LK_OK)
        return NULL;
    lk_tensor *x = node->input[X], *residual = node->input[RESIDUAL];
    lk_dtype dtype = lk_product_dtype(x), result = dtype;
    lk_shape shape = x->shape;
    shape.size[shape.ndim - 1] = node->input[WEIGHT]->shape.size[0];
    if (residual != LK_NONE) {
        /* A float32 residual stream stays so under 16-bit products. */
        result = residual->dtype == lk_compute_dtype(dtype) ? residual->dtype : dtype;
        if (!(residual = lk_broadcast_view(residual, shape)))
            return LK_FAIL_NULL(
                LK_BAD_INPUT, "lk_forward_fused: residual %s does not fit result %s",
                lk_shape_text(node->input[RESIDUAL]->shape).text, lk_shape_text(shape).text);
    }
    lk_tensor *y = lk_new(x->device, shape, result);
    if (!y || !lk_save(node, SAVED_X, as_matrix(lk_packed(x, dtype))) ||
        !lk_save(node, SAVED_WEIGHT, as_matrix(lk_packed(node->input[WEIGHT], dtype))))
        return NULL;
    return is_fused(node, result) ? forward_fused(node, y, residual)
                                  : forward_in_steps(node, y, residual);
}

/* input's gradient += a b */
static lk_status add_product(lk_tensor *input, lk_tensor *a, lk_tensor *b) {
    if (!input->requires_grad)
        return LK_OK;
    lk_dtype dtype = lk_dtype_of(a);
    lk_matmul_params params = {0};
    if (input->dtype == dtype || input->dtype == lk_compute_dtype(dtype)) {
        lk_tensor *target = lk_grad_target(input, &params.accumulate);
        return multiply(target, a, b, LK_NONE, params);
    }
    lk_tensor *product = lk_new(input->device, input->shape, dtype);
    LK_TRY(multiply(product, a, b, LK_NONE, params));
    return lk_add_grad(input, product);
}

/* These two return the gradient of the activation's input, and add to the bias's. */
static lk_tensor *delta_fused(lk_node *node, lk_tensor *grad, lk_dtype dtype) {
    lk_linear_params params = {.activation = node->attributes.integer[0]};
    lk_tensor *bias = node->input[BIAS], *dbias = LK_NONE, *delta = LK_NONE;
    lk_tensor *saved = params.activation ? node->saved[SAVED_ACTIVATION] : LK_NONE;
    if (params.activation == LK_GELU && saved->dtype == dtype &&
        lk_backward_flags() == LK_BACKWARD_RELEASE)
        delta = saved; /* nothing will read it again */
    else if (params.activation || grad->dtype != dtype)
        delta = lk_new(grad->device, grad->shape, dtype);
    if (bias->requires_grad)
        dbias = bias->dtype == LK_F32 ? lk_grad_target(bias, &params.accumulate)
                                      : lk_new(bias->device, bias->shape, LK_F32);
    if ((delta != LK_NONE || dbias != LK_NONE) &&
        LK_LAUNCH(linear_delta, &params, 2, as_rows(delta), dbias, as_rows(grad), as_rows(saved)) !=
            LK_OK)
        return NULL;
    if (bias->requires_grad && bias->dtype != LK_F32 && lk_add_grad(bias, dbias) != LK_OK)
        return NULL;
    return delta == LK_NONE ? grad : delta;
}

static lk_tensor *delta_in_steps(lk_node *node, lk_tensor *grad) {
    lk_activation activation = node->attributes.integer[0];
    lk_tensor *delta = grad, *saved = node->saved[SAVED_ACTIVATION];
    if (activation != LK_IDENTITY) {
        bool relu = activation == LK_RELU;
        lk_map_params params = {.formula = relu ? LK_FORMULA_relu_dx : LK_FORMULA_gelu_dx,
                                .compute = lk_compute_dtype(grad->dtype)};
        delta = lk_new(grad->device, grad->shape, grad->dtype);
        if (lk_map(params, delta, relu ? LK_NONE : saved, relu ? saved : LK_NONE, grad) != LK_OK)
            return NULL;
    }
    if (!lk_wants_grad(node, BIAS))
        return delta;
    lk_reduce_params sum = {.kind = LK_REDUCE_SUM, .scale = 1};
    lk_tensor *dbias = as_rows(lk_grad_target(node->input[BIAS], &sum.accumulate));
    return LK_LAUNCH(reduce, &sum, 1, dbias, as_matrix(delta)) == LK_OK ? delta : NULL;
}

static lk_status linear_backward(lk_node *node, lk_tensor *grad) {
    lk_tensor *x = node->saved[SAVED_X];
    if (!(grad = lk_packed(grad, grad->dtype)))
        return lk_error_status();
    bool activated = node->attributes.integer[0] != LK_IDENTITY;
    lk_tensor *delta = is_fused(node, grad->dtype) ? delta_fused(node, grad, x->dtype)
                                                   : delta_in_steps(node, grad);
    lk_tensor *dy = delta ? as_matrix(lk_packed(delta, x->dtype)) : NULL;
    if (!dy)
        return lk_error_status();
    LK_TRY(add_product(node->input[WEIGHT], transposed(dy), x));
    LK_TRY(add_product(node->input[X], dy, node->saved[SAVED_WEIGHT]));
    return lk_add_grad(node->input[RESIDUAL], activated ? delta : grad);
}

LK_OP(linear_op) = {.name = "linear",
                    .forward = linear_forward,
                    .backward = linear_backward,
                    .inputs = 4,
                    .optional_inputs = 1 << BIAS | 1 << RESIDUAL};

lk_tensor *lk_linear_residual(lk_tensor *x, lk_tensor *weight, lk_tensor *bias, lk_tensor *residual,
                              lk_activation activation) {
    return LK_APPLY(&linear_op, &(lk_attributes){.integer = {activation}}, x, weight, bias,
                    residual);
}

lk_tensor *lk_linear(lk_tensor *x, lk_tensor *weight, lk_tensor *bias, lk_activation activation) {
    return lk_linear_residual(x, weight, bias, LK_NONE, activation);
}
