/* Where gradients are added up. A variable's always accumulates in its own `grad`, so one
 * recording serves every micro-batch. A computed tensor's first gradient is adopted, not copied. */
#include "src/core/block.h"
#include "src/core/program.h"
#include "src/core/writes.h"
#include "src/graph/walk.h"

lk_tensor *lk_set_requires_grad(lk_tensor *tensor, bool required) {
    if (lk_check_handle(tensor) != LK_OK)
        return NULL;
    if (tensor->node)
        return LK_FAIL_NULL(
            LK_BAD_INPUT, "lk_set_requires_grad: the tensor is a result of lk_%s; %s",
            tensor->node->op->name,
            lk_recording() ? "a graph being recorded cannot cut it loose" : "detach it first");
    if (required && !lk_dtype_is_float(tensor->dtype))
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_set_requires_grad: %s has no gradient",
                            lk_dtype_name(tensor->dtype));
    tensor->requires_grad = required;
    tensor->gradient_use = LK_NO_GRADIENT_USED;
    return tensor;
}

bool lk_requires_grad(const lk_tensor *tensor) {
    return tensor && tensor->requires_grad;
}

lk_tensor *lk_keep(lk_tensor *tensor) {
    if (lk_check_values(tensor) != LK_OK || lk_storage_make_real(tensor->storage) != LK_OK)
        return NULL;
    lk_block_keep(tensor->storage);
    tensor->keep = true;
    return tensor;
}

lk_tensor *lk_grad(lk_tensor *tensor) {
    if (!tensor || tensor == LK_NONE)
        return lk_null_argument(), NULL;
    if (!tensor->grad) {
        tensor->grad =
            lk_retain(lk_new_lasting_zeros(tensor->device, tensor->shape, tensor->dtype));
        lk_free(tensor->grad);
    }
    if (tensor->grad)
        tensor->grad->gradient_use = LK_GRADIENT_USED;
    return tensor->grad;
}

bool lk_has_grad(const lk_tensor *tensor) {
    return tensor && tensor->has_grad;
}

lk_status lk_set_grad(lk_tensor *tensor, lk_tensor *gradient) {
    LK_TRY(lk_assign(lk_grad(tensor), gradient));
    tensor->has_grad = true;
    return LK_OK;
}

lk_status lk_zero_grad(lk_tensor *tensor) {
    if (!tensor)
        return lk_null_argument();
    LK_TRY(tensor->grad ? lk_begin_write("lk_zero_grad", tensor->grad) : LK_OK);
    tensor->has_grad = false;
    return tensor->grad ? lk_fill(tensor->grad, 0) : LK_OK;
}

lk_status lk_deposit_grad(lk_tensor *tensor, lk_tensor *grad) {
    LK_TRY(lk_accumulate(lk_grad(tensor), grad, 1));
    return lk_mark_has_grad(tensor);
}

lk_tensor *lk_sum_to_shape(lk_tensor *x, lk_shape shape) {
    if (!x || lk_shape_equal(x->shape, shape))
        return x;
    int added = x->shape.ndim - shape.ndim;
    lk_shape left = x->shape;
    /* One pass for each run of neighbouring axes that has to go. */
    for (int first = 0, end; x && first < left.ndim; first = end + 1) {
        int64_t outer = 1, summed = 1, inner = 1;
        for (end = first; end < left.ndim && (end < added || shape.size[end - added] == 1); end++) {
            summed *= left.size[end];
            left.size[end] = 1;
        }
        if (summed == 1)
            continue;
        for (int axis = 0; axis < left.ndim; axis++)
            *(axis < first ? &outer : &inner) *= left.size[axis];
        lk_dtype dtype = lk_compute_dtype(x->dtype);
        lk_tensor *sum = lk_new(x->device, LK_SHAPE(outer, inner), dtype);
        lk_reduce_params params = {.kind = LK_REDUCE_SUM, .scale = 1};
        lk_tensor *terms = lk_packed_as(x, LK_SHAPE(outer, summed, inner));
        x = LK_LAUNCH(reduce, &params, 1, sum, terms) == LK_OK ? sum : NULL;
    }
    return lk_packed_as(x, shape);
}

/* Whether the gradient in flight can be added to in place. */
static bool owns_flow(const lk_tensor *tensor) {
    const lk_tensor *flow = tensor->flow;
    size_t bytes = (size_t)lk_count(flow) * lk_element_size(flow->dtype);
    bool dense = flow->storage->bytes == bytes;
    for (int axis = 0; axis < flow->shape.ndim; axis++)
        dense &= flow->stride[axis] > 0 || flow->shape.size[axis] <= 1;
    return dense && flow->references == 1 && flow->storage->references == 1;
}

lk_status lk_add_grad(lk_tensor *input, lk_tensor *grad) {
    if (!input->requires_grad)
        return LK_OK;
    grad = lk_sum_to_shape(grad, input->shape);
    LK_TRY(lk_check_values(grad));
    if (!input->node)
        return lk_deposit_grad(input, grad);
    lk_node *node = input->node;
    if (input->flow && node->adds_second_grad && !node->second_grad &&
        grad->dtype == input->dtype) {
        lk_hold(&node->second_grad, grad);
        return LK_OK;
    }
    if (input->flow && owns_flow(input))
        return lk_accumulate(input->flow, grad, 1);
    lk_tensor *total = grad;
    if (input->flow) {
        total = lk_new_like(grad, input->dtype);
        lk_map_params add = {.formula = LK_FORMULA_add, .compute = lk_compute_dtype(input->dtype)};
        LK_TRY(lk_map(add, total, input->flow, grad, LK_NONE));
    } else if (grad->dtype != input->dtype) {
        total = lk_new_like(grad, input->dtype);
        LK_TRY(lk_copy(total, grad));
    }
    lk_hold(&input->flow, total);
    return LK_OK;
}

lk_tensor *lk_grad_target(lk_tensor *input, bool *accumulate) {
    *accumulate = !input->node || input->flow;
    if (!input->node)
        return lk_mark_has_grad(input) == LK_OK ? lk_grad(input) : NULL;
    if (input->flow && owns_flow(input) && lk_is_contiguous(input->flow))
        return input->flow;
    lk_tensor *target = lk_new(input->device, input->shape, input->dtype);
    if (!target || (input->flow && lk_copy(target, input->flow) != LK_OK))
        return NULL;
    lk_hold(&input->flow, target);
    return target;
}

bool lk_may_overwrite(const lk_tensor *input) {
    if (lk_backward_flags() != LK_BACKWARD_RELEASE)
        return false;
    /* Its memory may be shared only with the tensors it is a view of, each used just for that. */
    int holders = 0;
    for (const lk_tensor *t = input; t->storage == input->storage; t = t->node->input[0]) {
        if (!t->node || !t->requires_grad || t->keep || t->users != 1)
            return false;
        holders++;
    }
    return holders == input->storage->references;
}

bool lk_may_prepare(const lk_tensor *input) {
    return input->node && input->requires_grad && input->users_left == 1 && !input->keep &&
           !(lk_backward_flags() & LK_BACKWARD_KEEP_ALL);
}
