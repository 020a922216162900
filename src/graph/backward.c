/* The backward pass: every node once, newest first, with no recursion. */
#include "src/core/writes.h"
#include "src/graph/walk.h"

static _Thread_local unsigned current_flags;

unsigned lk_backward_flags(void) {
    return current_flags;
}

static void release_values(lk_tensor *tensor) {
    lk_storage_release(tensor->storage);
    tensor->storage = NULL;
}

/* Static graphs have a check of their own. */
void lk_mark_overwritten(const lk_node *node, bool marked) {
    for (int i = 0; !node->recorded && i < node->input_count + LK_MAX_SAVED; i++) {
        const lk_tensor *used =
            i < node->input_count ? node->input[i] : node->saved[i - node->input_count];
        lk_storage *storage = used ? used->storage : NULL;
        if (!storage || !storage->writes || (marked && storage->stale))
            continue;
        lk_view view = lk_view_of(used);
        storage->stale = marked ? lk_overwriter(storage, &view, node->order) : NULL;
    }
}

static void drop_flow(lk_tensor *tensor) {
    lk_hold(&tensor->flow, NULL);
    if (!tensor->node)
        return;
    lk_hold(&tensor->node->second_grad, NULL);
    lk_hold(&tensor->node->prepared, NULL);
}

lk_status lk_check_unreleased(const char *call, const lk_node *node) {
    if (node->released)
        return lk_fail(LK_BAD_INPUT, "%s: an earlier pass has released what lk_%s needs", call,
                       node->op->name);
    return LK_OK;
}

static lk_status pass_through(lk_tensor *tensor, bool is_output, unsigned flags) {
    lk_node *node = tensor->node;
    LK_TRY(lk_check_unreleased("backward", node));
    bool kept = tensor->keep || (flags & LK_BACKWARD_KEEP_ALL);
    if ((flags & LK_BACKWARD_RELEASE) && !kept && !is_output)
        release_values(tensor);

    lk_status status = LK_OK;
    lk_scope scope;
    lk_scope_open(&scope);
    if (tensor->flow && kept)
        status = lk_deposit_grad(tensor, tensor->flow);
    if (node->second_grad && kept && status == LK_OK)
        status = lk_deposit_grad(tensor, node->second_grad);
    if (tensor->flow && status == LK_OK) {
        lk_mark_overwritten(node, true);
        status = node->op->backward(node, tensor->flow);
        lk_mark_overwritten(node, false);
    }
    lk_scope_close(&scope, NULL);
    drop_flow(tensor);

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
    for (size_t i = 0; i < walk->leaves; i++) {
        const lk_tensor *grad = walk->tensor[i]->grad;
        LK_TRY(lk_check_unsealed("backward", grad ? grad->storage : NULL));
    }
    for (size_t i = 0; i < walk->count; i++)
        walk->tensor[i]->users_left = walk->tensor[i]->users;
    LK_TRY(seed(output, upstream));
    if (observer)
        LK_TRY(observer->begin(observer->context, walk->tensor, output->node ? walk->leaves : 0));
    for (size_t i = walk->count; i-- > walk->leaves;) {
        lk_tensor *tensor = walk->tensor[i];
        LK_TRY(pass_through(tensor, tensor == output, flags));
        for (int k = 0; k < tensor->node->input_count; k++) {
            lk_tensor *input = tensor->node->input[k];
            if (input->requires_grad && --input->users_left == 0 && !input->node && observer)
                LK_TRY(observer->finished(observer->context, input));
        }
    }
    return LK_OK;
}

/* A gradient as data, as in adversarial training, is sound; a term that is one alone never is. */
static lk_status check_gradient_use(const lk_tensor *output) {
    static bool warned;
    if (output->gradient_use == LK_GRADIENT_TERM_ADDED)
        return lk_fail(LK_BAD_INPUT,
                       "backward: a term of the loss is computed from lk_grad alone, and would "
                       "train nothing; lk_gradient has second derivatives");
    if (output->gradient_use == LK_GRADIENT_USED)
        lk_warn_once(&warned,
                     "the loss uses values from lk_grad. They count as constants, with no second "
                     "derivatives: see lk_gradient, or say with lk_detach that this is meant");
    return LK_OK;
}

lk_status lk_backward_observed(lk_tensor *output, lk_tensor *upstream, unsigned flags,
                               const lk_backward_observer *observer) {
    if (!output || !upstream)
        return lk_null_argument();
    if (!output->requires_grad)
        return lk_fail(LK_BAD_INPUT, "backward: the output depends on nothing that requires a "
                                     "gradient, or was computed in evaluation mode");
    LK_TRY(check_gradient_use(output));
    lk_walk walk = {0};
    unsigned outer_flags = current_flags;
    current_flags = flags;
    lk_status status = lk_walk_graph(&walk, output, true);
    if (status == LK_OK)
        status = run(&walk, output, upstream, flags, observer);
    for (size_t i = 0; status != LK_OK && i < walk.count; i++)
        drop_flow(walk.tensor[i]);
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
