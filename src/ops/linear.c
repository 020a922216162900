/* The linear layer as one op, so that its bias, residual and activation cost no pass of their own,
 * and its gradients go straight into the optimizer's buffer. */
#include "src/ops/linear.h"

#include "src/core/block.h"
#include "src/graph/walk.h"
#include "src/ops/linear_parts.h"
#include "src/ops/logits.h"

/* The fused kernels' view of a row-major [..., columns] tensor. */
static lk_tensor *as_rows(lk_tensor *tensor) {
    if (tensor == LK_NONE || !(tensor = as_matrix(tensor)))
        return tensor;
    return lk_packed_as(tensor, LK_SHAPE(tensor->shape.size[1], tensor->shape.size[2]));
}

static lk_status multiply(lk_tensor *out, lk_tensor *a, lk_tensor *b, lk_tensor *bias,
                          lk_matmul_params params) {
    return LK_LAUNCH(matmul, &params, 1, as_matrix(out), a, b, bias);
}

lk_tensor *lk_activated(lk_tensor *y, lk_activation activation) {
    return activation == LK_RELU       ? lk_relu(y)
           : activation == LK_GELU     ? lk_gelu(y)
           : activation == LK_GELU_ERF ? lk_gelu_erf(y)
                                       : y;
}

static lk_status check_linear(const lk_node *node) {
    const lk_tensor *x = node->input[X], *weight = node->input[WEIGHT], *bias = node->input[BIAS];
    int64_t activation = node->attributes.integer[0];
    if (activation < LK_IDENTITY ||
        activation > (x->device->backend->host_memory ? LK_GELU_ERF : LK_GELU))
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

/* Whether the CPU's fused kernels take these saved operands and this dtype of result. */
static bool is_fused(const lk_node *node, lk_dtype result) {
    const lk_tensor *x = node->saved[SAVED_X];
    return (x->dtype == LK_F32 || x->dtype == LK_BF16) &&
           (result == x->dtype || result == LK_F32) && lk_size(x, 2) > 0;
}

static lk_tensor *forward_fused(lk_node *node, lk_tensor *y, lk_tensor *residual) {
    lk_linear_params params = {.activation = activation_of(node)};
    lk_tensor *slope = LK_NONE;
    if (params.activation == LK_RELU)
        y = lk_save(node, SAVED_ACTIVATION, y);
    else if (params.activation >= LK_GELU && lk_will_backward())
        slope = lk_save(node, SAVED_ACTIVATION, lk_new(y->device, y->shape, y->dtype));
    lk_status status =
        LK_LAUNCH(linear, &params, 2, as_rows(y), as_rows(slope), as_rows(node->saved[SAVED_X]),
                  as_rows(weight_matrix(node)), lk_packed_or_none(node->input[BIAS], LK_F32),
                  as_rows(lk_packed_or_none(residual, lk_dtype_of(y))));
    return status == LK_OK ? y : NULL;
}

static lk_tensor *forward_in_steps(lk_node *node, lk_tensor *y, lk_tensor *residual) {
    lk_activation activation = activation_of(node);
    lk_matmul_params params = {.accumulate = residual != LK_NONE, .relu = activation == LK_RELU};
    if ((params.accumulate && lk_copy(y, residual) != LK_OK) ||
        multiply(y, node->saved[SAVED_X], transposed(weight_matrix(node)),
                 lk_packed_or_none(node->input[BIAS], y->dtype), params) != LK_OK)
        return NULL;
    if (activation == LK_IDENTITY)
        return y;
    y = lk_save(node, SAVED_ACTIVATION, y);
    return activation == LK_RELU ? y : lk_activated(y, activation);
}

/* One token of one text, as in generation. A matrix of one row is not, since a row's bits must not
 * depend on how many others there are. */
static bool is_one_token(const lk_node *node) {
    const lk_tensor *x = node->input[X], *weight = node->input[WEIGHT];
    return x->shape.ndim > 2 && lk_count(x) > 0 && lk_count(x) == lk_size(x, -1) &&
           !lk_will_backward() && lk_compute_dtype(x->dtype) == LK_F32 &&
           (weight->dtype == LK_F32 || weight->dtype == LK_BF16);
}

static lk_tensor *as_vector(lk_tensor *tensor) {
    return tensor == LK_NONE ? tensor
                             : lk_packed_as(lk_packed(tensor, LK_F32), LK_SHAPE(lk_count(tensor)));
}

static lk_tensor *forward_one_token(const lk_node *node, lk_shape shape, lk_tensor *residual) {
    lk_tensor *weight = node->input[WEIGHT], *y = lk_new(weight->device, shape, LK_F32);
    if (LK_LAUNCH(linear_vector, LK_NO_PARAMS, 1, as_vector(y), as_vector(node->input[X]),
                  lk_packed(weight, weight->dtype), as_vector(node->input[BIAS]),
                  as_vector(residual)) != LK_OK)
        return NULL;
    return lk_activated(y, activation_of(node));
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
    if (is_one_token(node))
        return lk_packed(forward_one_token(node, shape, residual), result);
    if (!lk_save(node, SAVED_X, as_matrix(lk_packed(x, dtype))))
        return NULL;
    if (!x->device->backend->host_memory)
        return lk_linear_gpu_forward(node, shape, result, residual);
    lk_tensor *y = lk_new(x->device, shape, result);
    lk_tensor *weight = lk_packed(node->input[WEIGHT], saved_weight_dtype(node));
    if (!y || !lk_save(node, SAVED_WEIGHT, as_matrix(weight)))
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

/* Returns the gradient of the activation's input, and adds to the bias's. */
static lk_tensor *delta_fused(lk_node *node, lk_tensor *grad, lk_dtype dtype) {
    lk_linear_params params = {.activation = activation_of(node)};
    lk_tensor *bias = node->input[BIAS], *dbias = LK_NONE, *delta = LK_NONE;
    lk_tensor *saved = params.activation ? node->saved[SAVED_ACTIVATION] : LK_NONE;
    if (params.activation >= LK_GELU && saved->dtype == dtype &&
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

lk_tensor *lk_linear_delta(const lk_node *node, lk_tensor *grad) {
    if (!grad || activation_of(node) == LK_IDENTITY)
        return grad;
    bool relu = activation_of(node) == LK_RELU;
    lk_map_params params = {.formula = relu                             ? LK_FORMULA_relu_dx
                                       : activation_of(node) == LK_GELU ? LK_FORMULA_gelu_dx
                                                                        : LK_FORMULA_gelu_erf_dx,
                            .compute = lk_compute_dtype(grad->dtype)};
    lk_tensor *delta = lk_new(grad->device, grad->shape, grad->dtype);
    lk_tensor *saved = node->saved[SAVED_ACTIVATION];
    lk_status status = lk_map(params, delta, relu ? LK_NONE : saved, relu ? saved : LK_NONE, grad);
    return status == LK_OK ? delta : NULL;
}

lk_status lk_linear_add_bias_grad(const lk_node *node, lk_tensor *delta) {
    if (!lk_wants_grad(node, BIAS))
        return LK_OK;
    lk_reduce_params sum = {.kind = LK_REDUCE_SUM, .scale = 1};
    lk_tensor *dbias = as_rows(lk_grad_target(node->input[BIAS], &sum.accumulate));
    return LK_LAUNCH(reduce, &sum, 1, dbias, as_matrix(delta));
}

static lk_status linear_backward(lk_node *node, lk_tensor *grad) {
    lk_tensor *x = node->saved[SAVED_X];
    if (!x->device->backend->host_memory)
        return lk_linear_gpu_backward(node, grad);
    if (!(grad = lk_packed(grad, grad->dtype)))
        return lk_error_status();
    bool activated = activation_of(node) != LK_IDENTITY, fused = is_fused(node, grad->dtype);
    lk_tensor *delta = fused ? delta_fused(node, grad, x->dtype) : lk_linear_delta(node, grad);
    if (!fused)
        LK_TRY(lk_linear_add_bias_grad(node, delta));
    lk_tensor *dy = delta ? as_matrix(lk_packed(delta, x->dtype)) : NULL;
    if (!dy)
        return lk_error_status();
    LK_TRY(add_product(node->input[WEIGHT], transposed(dy), x));
    if (lk_wants_grad(node, X))
        LK_TRY(add_product(node->input[X], dy, weight_matrix(node)));
    return lk_add_grad(node->input[RESIDUAL], activated ? delta : grad);
}

static lk_tensor *linear_composed(const lk_node *node) {
    lk_tensor *const *in = node->input;
    if (activation_of(node) == LK_IDENTITY)
        return LK_NONE;
    lk_tensor *y = lk_linear_residual(in[X], in[WEIGHT], in[BIAS], in[RESIDUAL], LK_IDENTITY);
    return lk_activated(y, activation_of(node));
}

static lk_tensor *linear_derivative(const lk_node *node, lk_tensor *result, lk_tensor *grad,
                                    int input) {
    (void)result;
    if (input == X)
        return lk_matmul(grad, node->input[WEIGHT]);
    if (input != WEIGHT)
        return grad;
    lk_shape rows = node->input[X]->shape, weight = node->input[WEIGHT]->shape;
    rows.ndim--;
    int64_t count = lk_shape_count(rows);
    return lk_matmul(lk_transpose(lk_reshape(grad, LK_SHAPE(count, weight.size[0])), 0, 1),
                     lk_reshape(node->input[X], LK_SHAPE(count, weight.size[1])));
}

LK_OP(linear_op) = {.name = "linear",
                    .forward = linear_forward,
                    .backward = linear_backward,
                    .inputs = 4,
                    .optional_inputs = 1 << BIAS | 1 << RESIDUAL,
                    .composed = linear_composed,
                    .derivative = linear_derivative};

bool lk_is_linear(const lk_node *node) {
    return node->op == &linear_op;
}

lk_tensor *lk_linear_residual(lk_tensor *x, lk_tensor *weight, lk_tensor *bias, lk_tensor *residual,
                              lk_activation activation) {
    bool postpones =
        residual == LK_NONE && activation == LK_IDENTITY && lk_postpones_logits(x, weight);
    /* Large weights get their first values here, which must not be postponed. */
    if (postpones && (lk_check_values(x) || lk_check_values(weight) ||
                      (bias != LK_NONE && lk_check_values(bias)) || lk_block_open(true)))
        return NULL;
    lk_tensor *y =
        LK_APPLY(&linear_op, &(lk_attributes){.integer = {activation}}, x, weight, bias, residual);
    return postpones && lk_block_close() != LK_OK ? NULL : y;
}

lk_tensor *lk_linear(lk_tensor *x, lk_tensor *weight, lk_tensor *bias, lk_activation activation) {
    if (activation == LK_GELU_ERF) /* a model file must run on any device */
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_linear: %d is no activation", (int)activation);
    return lk_linear_residual(x, weight, bias, LK_NONE, activation);
}
