/* The linear layer on a GPU: three calls of the product kernel, which take in the bias, the
 * residual, the activation and their gradients. An odd number of outputs, such as GPT-2's 50257, is
 * padded once for the tensor cores, and the result is a view of the padded rows. */
#include "src/ops/linear.h"
#include "src/ops/linear_parts.h"

/* The kernel's arguments beside its three matrices; NULL would be an error. */
typedef struct {
    lk_product_params params;
    lk_tensor *before, *row_sums, *bias, *addend, *gate;
} extras;

static extras no_extras(void) {
    lk_product_params params = {.tf32 = lk_current_precision() == LK_PRECISION_TF32};
    return (extras){params, LK_NONE, LK_NONE, LK_NONE, LK_NONE, LK_NONE};
}

static lk_status multiply(lk_tensor *out, lk_tensor *a, lk_tensor *b, extras more) {
    return LK_LAUNCH(product, &more.params, 3, as_matrix(out), as_matrix(more.before),
                     more.row_sums, a, b, more.bias, as_matrix(more.addend), as_matrix(more.gate));
}

static int64_t outputs_of(const lk_node *node) {
    return node->input[WEIGHT]->shape.size[0];
}

static int64_t padded_outputs(const lk_node *node) {
    const lk_tensor *x = node->saved[SAVED_X];
    int64_t outputs = outputs_of(node);
    bool tensor_cores = x->dtype == LK_F32 ? no_extras().params.tf32 : lk_dtype_size(x->dtype) == 2;
    bool pads = tensor_cores && outputs % 8 != 0 && outputs >= LK_LEAST_PADDED_SIZE &&
                lk_size(x, 1) >= LK_LEAST_PADDED_SIZE && activation_of(node) == LK_IDENTITY &&
                node->input[RESIDUAL] == LK_NONE;
    return pads ? (outputs / LK_ROW_PADDING + 1) * LK_ROW_PADDING : outputs;
}

/* A weight or bias in `dtype`, with zeros after it up to `outputs` along its first axis. */
static lk_tensor *padded(lk_tensor *tensor, lk_dtype dtype, int64_t outputs) {
    if (tensor == LK_NONE || tensor->shape.size[0] == outputs)
        return lk_packed_or_none(tensor, dtype);
    lk_shape whole = tensor->shape, rest = whole;
    whole.size[0] = outputs, rest.size[0] = outputs - rest.size[0];
    lk_tensor *copy = lk_new(tensor->device, whole, dtype);
    bool done = lk_copy(lk_strided(copy, tensor->shape, NULL, 0), tensor) == LK_OK &&
                lk_fill(lk_strided(copy, rest, NULL, lk_count(tensor)), 0) == LK_OK;
    return done ? copy : NULL;
}

lk_tensor *lk_linear_gpu_forward(lk_node *node, lk_shape shape, lk_dtype dtype,
                                 lk_tensor *residual) {
    lk_tensor *x = node->saved[SAVED_X];
    lk_shape whole = shape;
    int64_t outputs = whole.size[whole.ndim - 1] = padded_outputs(node);
    lk_tensor *y = lk_new(x->device, whole, dtype);
    lk_save(node, SAVED_WEIGHT,
            as_matrix(padded(node->input[WEIGHT], saved_weight_dtype(node), outputs)));
    extras more = no_extras();
    more.params.activation = activation_of(node);
    more.bias = padded(node->input[BIAS], dtype, outputs);
    more.addend = lk_packed_or_none(residual, dtype);
    if (activation_of(node) == LK_GELU && lk_will_backward())
        more.before = lk_save(node, SAVED_ACTIVATION, lk_new(x->device, shape, dtype));
    if (multiply(y, x, transposed(weight_matrix(node)), more) != LK_OK)
        return NULL;
    return activation_of(node) == LK_RELU ? lk_save(node, SAVED_ACTIVATION, y)
                                          : lk_pitched(y, shape, outputs);
}

/* `delta` as a matrix in `dtype`, with zeros after each row up to `outputs`. One that was made in
 * the place of the padded result, as cross-entropy's is, stays where it lies. */
static lk_tensor *padded_delta(lk_tensor *delta, lk_dtype dtype, int64_t outputs) {
    if (!delta || lk_size(delta, -1) == outputs)
        return as_matrix(lk_packed(delta, dtype));
    int64_t width = lk_size(delta, -1), rows = lk_count(delta) / width;
    lk_shape whole = LK_SHAPE(1, rows, outputs);
    bool owns_padding = delta->dtype == dtype && lk_row_pitch(delta) == outputs &&
                        delta->offset == 0 && delta->references == 1 &&
                        delta->storage->references == 1 &&
                        delta->storage->bytes >= (size_t)(rows * outputs) * lk_element_size(dtype);
    lk_tensor *matrix =
        owns_padding ? lk_strided(delta, whole, NULL, 0) : lk_new(delta->device, whole, dtype);
    if (!owns_padding && lk_copy(lk_pitched(matrix, delta->shape, outputs), delta) != LK_OK)
        return NULL;
    lk_tensor *padding =
        lk_strided(matrix, LK_SHAPE(rows, outputs - width), (int64_t[]){outputs, 1}, width);
    return lk_fill(padding, 0) == LK_OK ? matrix : NULL;
}

/* Where the kernel writes a gradient: straight to the input's, or else to a temporary. */
typedef struct {
    lk_tensor *input, *tensor;
    bool direct;
} target;

/* The kernel gives `shape` in `dtype` or its compute type. */
static target target_for(lk_tensor *input, lk_shape shape, lk_dtype dtype, bool *accumulate) {
    lk_dtype wide = lk_compute_dtype(dtype);
    dtype = input->dtype == wide ? wide : dtype;
    if (input->dtype == dtype && lk_shape_count(shape) == lk_count(input))
        return (target){input, lk_grad_target(input, accumulate), true};
    return (target){input, lk_new(input->device, shape, dtype), false};
}

static lk_status deliver(target t) {
    return t.direct ? LK_OK : lk_add_grad(t.input, lk_strided(t.tensor, t.input->shape, NULL, 0));
}

static lk_status add_parameter_grads(const lk_node *node, lk_tensor *dy) {
    lk_tensor *x = node->saved[SAVED_X];
    extras more = no_extras();
    target bias = {.direct = true};
    if (lk_wants_grad(node, BIAS)) {
        bias = target_for(node->input[BIAS], LK_SHAPE(lk_size(dy, 2)), lk_compute_dtype(x->dtype),
                          &more.params.add_to_row_sums);
        more.row_sums = bias.tensor;
    }
    target weight = target_for(node->input[WEIGHT], node->saved[SAVED_WEIGHT]->shape, x->dtype,
                               &more.params.accumulate);
    LK_TRY(multiply(weight.tensor, transposed(dy), x, more));
    LK_TRY(deliver(weight));
    return deliver(bias);
}

static bool is_made_by_linear(const lk_tensor *input, lk_activation activation) {
    return !input->device->backend->host_memory && lk_may_prepare(input) &&
           lk_is_linear(input->node) && !input->node->released &&
           activation_of(input->node) == activation;
}

/* If x came out of a GELU layer and goes nowhere else, that layer's delta is made here. */
static lk_status add_input_grad(const lk_node *node, lk_tensor *dy) {
    lk_tensor *input = node->input[X];
    extras more = no_extras();
    target x = target_for(input, input->shape, dy->dtype, &more.params.accumulate);
    if (x.direct && !more.params.accumulate && is_made_by_linear(input, LK_GELU)) {
        more.gate = input->node->saved[SAVED_ACTIVATION];
        lk_hold(&input->node->prepared, x.tensor);
    }
    LK_TRY(multiply(x.tensor, dy, weight_matrix(node), more));
    return deliver(x);
}

lk_tensor *lk_narrow_grad_target(lk_tensor *input) {
    if (!is_made_by_linear(input, LK_IDENTITY) ||
        input->node->saved[SAVED_X]->dtype == input->dtype)
        return LK_NONE;
    lk_tensor *narrow = lk_new(input->device, input->shape, input->node->saved[SAVED_X]->dtype);
    lk_hold(&input->node->prepared, narrow);
    return narrow;
}

lk_status lk_linear_gpu_backward(lk_node *node, lk_tensor *grad) {
    lk_tensor *delta = node->prepared ? node->prepared : lk_linear_delta(node, grad);
    lk_tensor *dy =
        padded_delta(delta, node->saved[SAVED_X]->dtype, lk_size(node->saved[SAVED_WEIGHT], 1));
    if (!dy)
        return lk_error_status();
    LK_TRY(lk_wants_grad(node, WEIGHT) ? add_parameter_grads(node, dy)
                                       : lk_linear_add_bias_grad(node, delta));
    if (lk_wants_grad(node, X))
        LK_TRY(add_input_grad(node, dy));
    return lk_add_grad(node->input[RESIDUAL], activation_of(node) == LK_IDENTITY ? grad : delta);
}
