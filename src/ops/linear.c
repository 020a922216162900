/* The linear layer as one op, so that its bias and activation cost no pass of their own, and its
 * gradients go straight into the optimizer's buffer. */
#include "lockstep/ops.h"
#include "src/graph/op.h"

enum { X, WEIGHT, BIAS };
enum { SAVED_X, SAVED_WEIGHT, SAVED_ACTIVATION };

/* The matmul kernel's view of a row-major [..., columns] tensor. */
static lk_tensor *as_matrix(lk_tensor *tensor) {
    lk_shape rows = lk_shape_of(tensor);
    int64_t columns = rows.ndim > 0 ? rows.size[--rows.ndim] : 0;
    return lk_packed_as(tensor, LK_SHAPE(1, lk_shape_count(rows), columns));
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

/* integer: the activation. */
static lk_tensor *linear_forward(lk_node *node) {
    if (check_linear(node) != LK_OK)
        return NULL;
    lk_activation activation = node->attributes.integer[0];
    lk_tensor *bias = node->input[BIAS];
    lk_dtype dtype = lk_product_dtype(node->input[X]);
    lk_shape shape = node->input[X]->shape;
    shape.size[shape.ndim - 1] = node->input[WEIGHT]->shape.size[0];

    lk_tensor *x = lk_save(node, SAVED_X, as_matrix(lk_packed(node->input[X], dtype)));
    lk_tensor *weight =
        lk_save(node, SAVED_WEIGHT, as_matrix(lk_packed(node->input[WEIGHT], dtype)));
    lk_tensor *y = lk_new(node->input[X]->device, shape, dtype);
    if (multiply(y, x, transposed(weight), bias == LK_NONE ? bias : lk_packed(bias, dtype),
                 (lk_matmul_params){.relu = activation == LK_RELU}) != LK_OK)
        return NULL;
    if (activation == LK_IDENTITY)
        return y;
    y = lk_save(node, SAVED_ACTIVATION, y);
    return activation == LK_GELU ? lk_gelu(y) : y;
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

static lk_status linear_backward(lk_node *node, lk_tensor *grad) {
    lk_activation activation = node->attributes.integer[0];
    if (activation != LK_IDENTITY) {
        lk_tensor *saved = node->saved[SAVED_ACTIVATION];
        lk_tensor *inner = lk_new(grad->device, grad->shape, grad->dtype);
        lk_map_params params = {.compute = lk_compute_dtype(grad->dtype)};
        params.formula = activation == LK_RELU ? LK_FORMULA_relu_dx : LK_FORMULA_gelu_dx;
        LK_TRY(activation == LK_RELU ? lk_map(params, inner, LK_NONE, saved, grad)
                                     : lk_map(params, inner, saved, LK_NONE, grad));
        grad = inner;
    }
    lk_tensor *dy = as_matrix(grad);
    if (dy && lk_wants_grad(node, BIAS)) {
        lk_reduce_params sum = {.kind = LK_REDUCE_SUM, .scale = 1};
        lk_tensor *target = lk_grad_target(node->input[BIAS], &sum.accumulate);
        LK_TRY(LK_LAUNCH(reduce, &sum, 1, lk_packed_as(target, LK_SHAPE(1, lk_size(dy, 2))), dy));
    }
    LK_TRY(add_product(node->input[WEIGHT], transposed(dy), node->saved[SAVED_X]));
    return add_product(node->input[X], dy, node->saved[SAVED_WEIGHT]);
}

LK_OP(linear_op) = {.name = "linear",
                    .forward = linear_forward,
                    .backward = linear_backward,
                    .inputs = 3,
                    .optional_inputs = 1 << BIAS};

lk_tensor *lk_linear(lk_tensor *x, lk_tensor *weight, lk_tensor *bias, lk_activation activation) {
    return LK_APPLY(&linear_op, &(lk_attributes){.integer = {activation}}, x, weight, bias);
}
