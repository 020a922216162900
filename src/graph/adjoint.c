/* An adjoint takes an op's inputs and attributes, and last the gradient of its result. It gives the
 * gradient of one input. */
#include "lockstep/ops.h"
#include "src/graph/derive.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INFIX "_adjoint_"

enum { MOST_INPUTS = LK_MOST_DERIVED_INPUTS };

/* Made when first needed, and never freed. */
typedef struct adjoint {
    lk_op op;
    const lk_op *of;
    int input;
    struct adjoint *next;
    char name[96];
} adjoint;

static const lk_op *adjoint_op(const lk_op *of, int input);

/* Runs the backward of `replica`, whose inputs are handles of its own. */
static lk_tensor *gradient_of(lk_node *replica, lk_tensor *input, lk_tensor *grad) {
    lk_node stand_in = {.op = replica->op}; /* so that it counts as computed, and gets a `flow` */
    input->node = &stand_in;
    input->requires_grad = true;
    lk_status status = replica->op->backward(replica, grad);
    input->node = NULL;
    if (status != LK_OK)
        return NULL;
    return input->flow ? lk_alias(input->flow) : lk_filled_like(input, 0);
}

static lk_tensor *after_forward(lk_node *replica, lk_tensor *input, lk_tensor *grad) {
    lk_tensor *result = lk_run_forward(replica, true), *gradient = NULL;
    if (result && (!lk_shape_equal(result->shape, grad->shape) ||
                   !lk_dtype_is_float(result->dtype) || !lk_dtype_is_float(input->dtype)))
        lk_fail(LK_BAD_INPUT, "lk_%s: a gradient of shape %s does not fit it", replica->op->name,
                lk_shape_text(grad->shape).text);
    else if (result)
        gradient = gradient_of(replica, input, lk_cast(grad, result->dtype));
    for (int slot = 0; slot < LK_MAX_SAVED; slot++)
        lk_release(replica->saved[slot]);
    free(replica->context);
    return gradient;
}

/* The context, which is used up here, is a copy of the op's node. Without one, as in a model file,
 * the op's forward runs again for what it saves. */
static lk_tensor *adjoint_forward(lk_node *node) {
    const adjoint *a = node->op->data;
    int count = node->input_count - 1;
    lk_node replica = {.op = a->of, .attributes = node->attributes, .input_count = count};
    bool has_run = node->context;
    if (has_run)
        replica = *(lk_node *)node->context;
    free(node->context);
    node->context = NULL;
    if (count > MOST_INPUTS || a->input >= count || node->input[a->input] == LK_NONE)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_%s: cannot take these inputs", node->op->name);
    lk_tensor *inputs[MOST_INPUTS];
    for (int i = 0; i < count; i++)
        if (!(inputs[i] = node->input[i] == LK_NONE ? LK_NONE : lk_alias(node->input[i])))
            return NULL;
    replica.input = inputs;
    return (has_run ? gradient_of : after_forward)(&replica, inputs[a->input], node->input[count]);
}

static bool has_bit(unsigned bits, int index) {
    return bits >> index & 1;
}

static bool is_term(const lk_op *op, lk_tensor *const *inputs, int i) {
    return !has_bit(op->factors, i) && has_bit(op->optional_inputs, i) && inputs[i] != LK_NONE &&
           lk_dtype_is_float(inputs[i]->dtype);
}

/* For a product f(x, w), the adjoint for x is defined by <adjoint(w, g), h> = <f(h, w), g>. So its
 * gradient for g is f(h, w), and for w it is the other adjoint, at x = h. */
static lk_tensor *adjoint_derivative(const lk_node *node, lk_tensor *result, lk_tensor *grad,
                                     int input) {
    (void)result;
    const adjoint *a = node->op->data;
    const lk_op *op = a->of;
    if (!op->factors)
        return LK_FAIL_NULL(LK_UNSUPPORTED,
                            "lk_%s has no second derivative, so what lk_gradient gives through it "
                            "cannot be differentiated; lk_detach makes that a constant",
                            op->name);
    int last = node->input_count - 1;
    bool of_factor = has_bit(op->factors, a->input);
    if (input == last ? !of_factor && !is_term(op, node->input, a->input)
                      : !of_factor || input == a->input || !has_bit(op->factors, input))
        return LK_NONE;
    lk_tensor *inputs[MOST_INPUTS + 1];
    for (int i = 0; i <= last; i++)
        inputs[i] = i == a->input                             ? grad
                    : i < last && is_term(op, node->input, i) ? LK_NONE
                    : !of_factor && has_bit(op->factors, i)   ? lk_filled_like(node->input[i], 0)
                                                              : node->input[i];
    if (input == last)
        return lk_apply(op, &node->attributes, NULL, last, inputs);
    const lk_op *other = adjoint_op(op, input);
    return other ? lk_apply(other, &node->attributes, NULL, last + 1, inputs) : NULL;
}

static const lk_op *adjoint_op(const lk_op *of, int input) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static adjoint *all;
    pthread_mutex_lock(&lock);
    adjoint *a = all;
    while (a && (a->of != of || a->input != input))
        a = a->next;
    if (!a && (a = lk_allocate(1, sizeof *a))) {
        *a = (adjoint){{.name = a->name,
                        .forward = adjoint_forward,
                        .backward = lk_backward_by_derivative,
                        .inputs = of->inputs ? of->inputs + 1 : 0,
                        .optional_inputs = of->optional_inputs,
                        .data = a,
                        .derivative = adjoint_derivative},
                       of,
                       input,
                       .next = all};
        snprintf(a->name, sizeof a->name, "%s" INFIX "%d", of->name, input);
        all = a;
    }
    pthread_mutex_unlock(&lock);
    return a ? &a->op : NULL;
}

const lk_op *lk_find_adjoint(const char *name) {
    const char *infix = strstr(name, INFIX);
    if (!infix)
        return NULL;
    lk_text base;
    snprintf(base.text, sizeof base.text, "%.*s", (int)(infix - name), name);
    const lk_op *of = lk_find_op(base.text);
    char *end;
    long input = strtol(infix + strlen(INFIX), &end, 10);
    bool known = of && of->backward && !*end && input >= 0 && input < MOST_INPUTS;
    return known ? adjoint_op(of, (int)input) : NULL;
}

lk_tensor *lk_adjoint(const lk_node *node, lk_tensor *result, lk_tensor *grad, int input) {
    (void)result;
    if (node->input_count > MOST_INPUTS)
        return LK_FAIL_NULL(LK_UNSUPPORTED, "lk_gradient: lk_%s has more than %d inputs",
                            node->op->name, MOST_INPUTS);
    const lk_op *op = adjoint_op(node->op, input);
    lk_node *copy = op ? lk_allocate(1, sizeof *copy) : NULL;
    if (!copy)
        return NULL;
    *copy = *node;
    lk_tensor *inputs[MOST_INPUTS + 1];
    memcpy(inputs, node->input, (size_t)node->input_count * sizeof *inputs);
    inputs[node->input_count] = grad;
    return lk_apply(op, &node->attributes, copy, node->input_count + 1, inputs);
}

lk_tensor *lk_times_slopes(const lk_node *node, lk_tensor *result, lk_tensor *grad, int input) {
    return lk_mul(lk_detach(lk_adjoint(node, result, lk_filled_like(result, 1), input)), grad);
}

lk_status lk_backward_by_derivative(lk_node *node, lk_tensor *grad) {
    for (int i = 0; i < node->input_count; i++) {
        lk_tensor *part =
            lk_wants_grad(node, i) ? node->op->derivative(node, NULL, grad, i) : LK_NONE;
        LK_TRY(part == LK_NONE ? LK_OK : lk_add_grad(node->input[i], part));
    }
    return LK_OK;
}
