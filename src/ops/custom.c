/* Custom ops are host calls. A recorded program may outlive its nodes, so each call carries the
 * user's own two pointers and nothing of ours. */
#include "src/ops/custom.h"

#include "lockstep/custom.h"
#include "src/ops/common.h"

typedef struct {
    const lk_custom_op *op;
    void *context;
} binding;

enum { DTYPE_ATTRIBUTE = 1 + LK_MAX_AXES }; /* after the shape */

/* `tensors`: the output and the inputs; for backward, then the gradient of each. */
static lk_status call_back(const lk_custom_op *op, int64_t context, lk_tensor *const *tensors,
                           bool backward) {
    lk_custom_call call = {.context = (void *)(intptr_t)context,
                           .stream = lk_device_stream(tensors[0]->device),
                           .inputs = tensors + 1,
                           .output = tensors[0],
                           .output_grad = backward ? tensors[1 + op->inputs] : NULL,
                           .input_grads = backward ? tensors + 2 + op->inputs : NULL};
    lk_status status = backward ? op->backward(&call) : op->forward(&call);
    if (status == LK_OK)
        return LK_OK;
    return lk_fail(status, "%s of the custom op %s: %s", backward ? "backward" : "forward",
                   op->name, lk_error());
}

static lk_status call_forward(void *op, int64_t context, lk_tensor *const *tensors) {
    return call_back(op, context, tensors, false);
}

static lk_status call_backward(void *op, int64_t context, lk_tensor *const *tensors) {
    return call_back(op, context, tensors, true);
}

/* Fills in the output and the inputs, and makes the call. */
static lk_status call_host(const lk_node *node, lk_host_function *function, lk_tensor **tensors,
                           int count) {
    const binding *bound = node->context;
    tensors[0] = node->saved[0];
    for (int i = 0; i < node->input_count; i++)
        tensors[1 + i] = lk_packed(node->input[i], node->input[i]->dtype);
    return lk_host_call(bound->op->name, function, (void *)bound->op, (intptr_t)bound->context,
                        count, tensors);
}

static lk_tensor *custom_forward(lk_node *node) {
    lk_tensor *tensors[1 + LK_MAX_CUSTOM_INPUTS];
    lk_tensor *output = lk_new(node->input[0]->device, lk_shape_attribute(node),
                               (lk_dtype)node->attributes.integer[DTYPE_ATTRIBUTE]);
    if (!lk_save(node, 0, output) || call_host(node, call_forward, tensors, 1 + node->input_count))
        return NULL;
    return output;
}

static lk_status custom_backward(lk_node *node, lk_tensor *grad) {
    int count = node->input_count;
    lk_tensor *tensors[2 * (1 + LK_MAX_CUSTOM_INPUTS)], **input_grads = tensors + 2 + count;
    tensors[1 + count] = lk_packed(grad, grad->dtype);
    for (int i = 0; i < count; i++) {
        const lk_tensor *input = node->input[i];
        input_grads[i] = input->requires_grad
                             ? lk_full_on(input->device, input->shape, input->dtype, 0)
                             : LK_NONE;
    }
    LK_TRY(call_host(node, call_backward, tensors, 2 * (1 + count)));
    for (int i = 0; i < count; i++)
        LK_TRY(lk_add_grad(node->input[i], input_grads[i]));
    return LK_OK;
}

/* lk_find_op does not know these: a file cannot supply their callbacks. */
static const lk_op with_gradient = {
    .name = "custom", .forward = custom_forward, .backward = custom_backward};
static const lk_op without_gradient = {.name = "custom", .forward = custom_forward};

const char *lk_node_name(const lk_node *node) {
    if (node->op->forward == custom_forward)
        return ((const binding *)node->context)->op->name;
    return node->op->name;
}

static lk_status check_op(const lk_custom_op *op) {
    if (op->size != sizeof *op)
        return lk_fail(LK_BAD_INPUT, "lk_custom: the op's size is %zu, not sizeof(lk_custom_op)",
                       op->size);
    if (!op->name || !op->forward)
        return lk_fail(LK_BAD_INPUT, "lk_custom: an op needs a name and a forward callback");
    if (op->inputs < 1 || op->inputs > LK_MAX_CUSTOM_INPUTS)
        return lk_fail(LK_BAD_INPUT, "lk_custom: %s has %d inputs, not 1 to %d", op->name,
                       op->inputs, LK_MAX_CUSTOM_INPUTS);
    return LK_OK;
}

lk_tensor *lk_custom(const lk_custom_op *op, void *context, lk_tensor *const *inputs,
                     lk_shape shape, lk_dtype dtype) {
    if (!op || !inputs)
        return lk_null_argument(), NULL;
    binding *bound = check_op(op) == LK_OK ? lk_allocate(1, sizeof *bound) : NULL;
    if (!bound)
        return NULL;
    *bound = (binding){op, context};
    lk_attributes attributes = lk_shape_attributes(shape);
    attributes.integer[DTYPE_ATTRIBUTE] = dtype;
    return lk_apply(op->backward ? &with_gradient : &without_gradient, &attributes, bound,
                    op->inputs, inputs);
}
