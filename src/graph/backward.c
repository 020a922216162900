/* The backward pass: every node once, newest first, with no recursion. */
#include "src/graph/walk.h"

static _Thread_local unsigned current_flags;

unsigned lk_backward_flags(void) {
    return current_flags;
}

static void release_values(lk_tensor *tensor) {
    lk_storage_release(tensor->storage);
    tensor->storage = NULL;
}

static lk_status pass_through(lk_tensor *tensor, bool is_output, unsigned flags) {
    lk_node *node = tensor->node;
    if (node->released)
        return lk_fail(LK_BAD_INPUT, "backward: an earlier pass has released what lk_%s needs",
                       node->op->name);
    bool kept = tensor->keep || (flags & LK_BACKWARD_KEEP_ALL);
    if ((flags & LK_BACKWARD_RELEASE) && !kept && !is_output)
        release_values(tensor);

    lk_status status = LK_OK;
    lk_scope scope;
    lk_scope_open(&scope);
    if (tensor->flow && kept)
        status = lk_deposit_grad(tensor, tensor->flow);
    if (tensor->flow && status == LK_OK)
        status = node->op->backward(node, tensor->flow);
    lk_scope_close(&scope, NULL);
    lk_hold(&tensor->flow, NULL);

    node->released = flags & LK_BACKWARD_RELEASE;
    for (int slot = 0; node->released && slot < LK_MAX_SAVED; slot++)
        lk_hold(&node->saved[slot], NULL);
    return status;
}

static lk_status seed(lk_tensor *output, lk_tensor *upstream) {
    if (upstream != LK_NONE && !lk_shape_equal(upstream->shape, output->shape))
        return lk_fail(LK_BAD_INPUT, "backward: the upstream gradient is %s but the output is %s",
                       lk_shape_text(upstream->shape).text, lk_shape_text(output->shape).text);
    if (upstream != LK_NONE && upstream->device != output->device)
        return lk_fail(LK_BAD_INPUT, "backward: the upstream gradient is on %s, the output on %s",
                       upstream->device->name, output->device->name);
    lk_scope scope;
    lk_scope_open(&scope);
    lk_status status = lk_add_grad(
        output, upstream == LK_NONE ? lk_full_on(output->device, output->shape, output->dtype, 1)
                                    : lk_alias(upstream));
    lk_scope_close(&scope, NULL);
    return status;
}

static lk_status run(const lk_walk *walk, lk_tensor *output, lk_tensor *upstream, unsigned flags,
                     const lk_backward_observer *observer) {
    for (size_t i = 0; i < walk->leaves; i++)
        walk->tensor[i]->users_left = walk->tensor[i]->users;
    LK_TRY(seed(output, upstream));
    if (observer)
        LK_TRY(observer->begin(observer->context, walk->tensor, output->node ? walk->leaves : 0));
    for (size_t i = walk->count; i-- > walk->leaves;) {
        lk_tensor *tensor = walk->tensor[i];
        LK_TRY(pass_through(tensor, tensor == output, flags));
        for (int k = 0; observer && k < tensor->node->input_count; k++) {
            lk_tensor *input = tensor->node->input[k];
            if (input->requires_grad && !input->node && --input->users_left == 0)
                LK_TRY(observer->finished(observer->context, input));
        }
    }
    return LK_OK;
}

lk_status lk_backward_observed(lk_tensor *output, lk_tensor *upstream, unsigned flags,
                               const lk_backward_observer *observer) {
    if (!output || !upstream)
        return lk_null_argument();
    if (!output->requires_grad)
        return lk_fail(LK_BAD_INPUT, "backward: the output depends on nothing that requires a "
                                     "gradient, or was computed in evaluation mode");
    lk_walk walk = {0};
    unsigned outer_flags = current_flags;
    current_flags = flags;
    lk_status status = lk_walk_graph(&walk, output, true);
    if (status == LK_OK)
        status = run(&walk, output, upstream, flags, observer);
    for (size_t i = 0; status != LK_OK && i < walk.count; i++)
        lk_hold(&walk.tensor[i]->flow, NULL);
    current_flags = outer_flags;
    lk_walk_free(&walk);
    return status;
}

lk_status lk_backward_from(lk_tensor *output, lk_tensor *upstream, unsigned flags) {
    return lk_backward_observed(output, upstream, flags, NULL);
}

lk_status lk_backward(lk_tensor *loss) {
    if (loss && lk_count(loss) != 1)
        return lk_fail(LK_BAD_INPUT,
                       "lk_backward: the loss has shape %s, not one element; see lk_backward_from",
                       lk_shape_text(loss->shape).text);
    return lk_backward_from(loss, LK_NONE, 0);
}
