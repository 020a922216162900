/* Runs an op, and notes on its result how it was computed. */
#include "src/graph/op.h"

#include "src/core/block.h"
#include "src/core/program.h"
#include "src/core/writes.h"
#include "src/graph/derive.h"
#include "src/graph/mixing.h"
#include "src/graph/recompute.h"
#include "src/graph/rows.h"

#include <stdlib.h>
#include <string.h>

static _Thread_local int no_grad_depth, eval_depth;
static _Thread_local bool will_backward, tracing_batch;

void lk_no_grad_begin(void) {
    no_grad_depth++;
}

void lk_no_grad_end(void) {
    no_grad_depth -= no_grad_depth > 0;
}

void lk_eval_begin(void) {
    eval_depth++;
}

void lk_eval_end(void) {
    eval_depth -= eval_depth > 0;
}

bool lk_is_eval(void) {
    return eval_depth > 0;
}

bool lk_keeps_history(void) {
    return !lk_in_scope() && !no_grad_depth && !eval_depth;
}

bool lk_will_backward(void) {
    return will_backward;
}

bool lk_trace_batch(bool on) {
    bool old = tracing_batch;
    tracing_batch = on;
    return old;
}

static void inherit_origin(lk_storage *result, int count, lk_tensor *const *inputs) {
    bool from_batch = false;
    for (int i = 0; i < count; i++) {
        if (inputs[i]->storage == result)
            return; /* a view */
        from_batch |= inputs[i]->storage && inputs[i]->storage->from_batch;
    }
    result->from_batch |= from_batch;
}

const lk_op *lk_find_op(const char *name) {
    extern const lk_op *const __start_lk_ops[], *const __stop_lk_ops[];
    for (const lk_op *const *entry = __start_lk_ops; entry != __stop_lk_ops; entry++)
        if (strcmp((*entry)->name, name) == 0)
            return *entry;
    return lk_find_adjoint(name);
}

static lk_status check_inputs(const lk_op *op, int count, lk_tensor *const *inputs) {
    if (op->inputs ? count != op->inputs : count < 1)
        return lk_fail(LK_BAD_INPUT, "lk_%s: cannot take %d inputs", op->name, count);
    const lk_device *device = NULL;
    for (int i = 0; i < count; i++) {
        if (inputs[i] == LK_NONE && i < 32 && (op->optional_inputs >> i & 1))
            continue;
        LK_TRY(lk_check_values(inputs[i]));
        if (device && inputs[i]->device != device)
            return lk_fail(LK_BAD_INPUT, "lk_%s: one input is on %s and another on %s", op->name,
                           device->name, inputs[i]->device->name);
        device = inputs[i]->device;
    }
    return LK_OK;
}

static void watch(const lk_tensor *tensor) {
    if (tensor && tensor->storage)
        tensor->storage->watched = true;
}

/* Gives `result` a lasting copy of the node, with all that it holds. */
static lk_status attach(lk_tensor *result, lk_node *draft) {
    lk_tensor **many = NULL;
    if (draft->input_count > LK_INLINE_INPUTS &&
        !(many = lk_allocate((size_t)draft->input_count, sizeof *many)))
        return lk_error_status();
    lk_node *node = lk_recycler_take(&lk_node_recycler);
    if (!node) {
        free(many);
        return lk_error_status();
    }
    *node = *draft;
    node->order = lk_next_moment();
    node->recorded = lk_recording() != NULL;
    node->input = many ? many : node->inline_input;
    for (int i = 0; i < node->input_count; i++)
        watch(node->input[i] = lk_retain(draft->input[i]));
    for (int slot = 0; slot < LK_MAX_SAVED; slot++)
        watch(node->saved[slot]);
    *draft = (lk_node){0};
    result->node = node;
    return LK_OK;
}

lk_tensor *lk_run_forward(lk_node *draft, bool backward_follows) {
    bool outer_will_backward = will_backward;
    will_backward = backward_follows;
    lk_scope scope;
    lk_scope_open(&scope);
    lk_tensor *values = draft->op->forward(draft);
    lk_tensor *result = values ? lk_alias(values) : NULL; /* forward may return an input */
    if (result)
        lk_hold(&result->targets, values->targets);
    will_backward = outer_will_backward;
    return lk_scope_close(&scope, result);
}

/* An op without a gradient, such as lk_detach, makes a constant on purpose. */
static lk_gradient_use gradient_use_of(const lk_node *node, const lk_tensor *result) {
    if (!node->op->backward || no_grad_depth || eval_depth)
        return LK_NO_GRADIENT_USED;
    lk_gradient_use use = LK_NO_GRADIENT_USED;
    for (int i = 0; i < node->input_count; i++) {
        const lk_tensor *input = node->input[i];
        if (input->gradient_use && !input->requires_grad && result->requires_grad &&
            lk_count(result) == 1 && strcmp(node->op->name, "add") == 0)
            return LK_GRADIENT_TERM_ADDED;
        use = input->gradient_use > use ? input->gradient_use : use;
    }
    return use;
}

lk_tensor *lk_apply(const lk_op *op, const lk_attributes *attributes, void *context, int count,
                    lk_tensor *const *inputs) {
    lk_node draft = {.op = op, .input_count = count, .input = (lk_tensor **)inputs};
    draft.context = context;
    if (attributes)
        draft.attributes = *attributes;
    lk_tensor *result = NULL;
    bool outermost = !lk_in_scope(), differentiable = false, tracked = false;
    if (check_inputs(op, count, inputs) == LK_OK) {
        for (int i = 0; lk_keeps_history() && i < count; i++)
            differentiable |= op->backward && inputs[i]->requires_grad;
        for (int i = 0; outermost && !no_grad_depth && i < count; i++)
            tracked |= op->backward && inputs[i]->tracked;
        result = lk_run_forward(&draft, differentiable || tracked);
    }
    if (result) {
        for (int i = 0; i < count && !result->targets; i++)
            if (inputs[i]->targets && lk_count(result) == 1)
                lk_hold(&result->targets, inputs[i]->targets);
        result->requires_grad = differentiable && lk_dtype_is_float(result->dtype);
        result->tracked = tracked && lk_dtype_is_float(result->dtype);
        if (outermost) {
            result->gradient_use = gradient_use_of(&draft, result);
            result->rows = lk_rows_of_result(&draft, result);
        }
        bool remembered =
            lk_is_differentiable(result) || (outermost && (lk_recording() || lk_block_postpones()));
        if (outermost && tracing_batch) {
            inherit_origin(result->storage, count, inputs);
            lk_note_mixing(&draft, result);
            remembered |= lk_count(result) == 1;
        }
        if (remembered && attach(result, &draft) != LK_OK) {
            lk_free(result);
            result = NULL;
        }
    }
    for (int slot = 0; slot < LK_MAX_SAVED; slot++)
        lk_release(draft.saved[slot]);
    free(draft.context);
    return result;
}

lk_tensor *lk_save(lk_node *node, int slot, lk_tensor *tensor) {
    lk_tensor *alias = lk_alias(tensor);
    lk_hold(&node->saved[slot], alias);
    return alias ? tensor : NULL;
}

lk_tensor *lk_set_targets(lk_tensor *loss, lk_tensor *count) {
    lk_tensor *alias = loss ? lk_alias(count) : NULL;
    if (!alias)
        return lk_null_argument(), NULL;
    lk_hold(&loss->targets, alias);
    lk_free(alias);
    return loss;
}

lk_dtype lk_product_dtype(const lk_tensor *x) {
    bool mixed = x->dtype == LK_F32 && lk_current_precision() == LK_PRECISION_BF16;
    return mixed ? LK_BF16 : x->dtype;
}
