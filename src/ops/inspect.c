/* The public view of the graph behind a tensor. */
#include "lockstep/inspect.h"
#include "src/core/writes.h"
#include "src/graph/walk.h"
#include "src/ops/custom.h"

#include <math.h>

lk_tensor_kind lk_kind_of(const lk_tensor *tensor) {
    if (tensor && tensor->node)
        return LK_KIND_COMPUTED;
    return lk_requires_grad(tensor) ? LK_KIND_VARIABLE : LK_KIND_CONSTANT;
}

const char *lk_op_name(const lk_tensor *tensor) {
    return tensor && tensor->node ? lk_node_name(tensor->node) : "";
}

int lk_input_count(const lk_tensor *tensor) {
    return tensor && tensor->node ? tensor->node->input_count : 0;
}

lk_tensor *lk_input(const lk_tensor *tensor, int index) {
    if (!tensor)
        return lk_null_argument(), NULL;
    if (index < 0 || index >= lk_input_count(tensor))
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_input: there is no input %d among %d", index,
                            lk_input_count(tensor));
    return tensor->node->input[index];
}

lk_status lk_visit(lk_tensor *output, unsigned kinds, lk_visitor *visitor, void *context) {
    if (!visitor)
        return lk_null_argument();
    lk_walk walk = {0};
    lk_status status = lk_walk_graph(&walk, lk_retain(output), false);
    for (size_t i = 0; status == LK_OK && i < walk.count; i++)
        if (lk_kind_of(walk.tensor[i]) & kinds)
            status = visitor(walk.tensor[i], context);
    lk_walk_free(&walk);
    lk_release(output);
    return status;
}

typedef struct {
    void *items;
    int64_t count, capacity;
} listing;

static lk_status list_tensor(lk_tensor *tensor, void *context) {
    listing *list = context;
    if (list->count < list->capacity)
        ((lk_tensor **)list->items)[list->count] = tensor;
    list->count++;
    return LK_OK;
}

static lk_status list_pair(lk_tensor *variable, void *context) {
    listing *list = context;
    if (list->count < list->capacity) {
        if (!lk_grad(variable))
            return lk_error_status();
        ((lk_gradient_pair *)list->items)[list->count] =
            (lk_gradient_pair){variable, variable->grad};
    }
    list->count++;
    return LK_OK;
}

int64_t lk_list_tensors(lk_tensor *output, unsigned kinds, lk_tensor **list, int64_t capacity) {
    listing found = {list, 0, list ? capacity : 0};
    return lk_visit(output, kinds, list_tensor, &found) == LK_OK ? found.count : -1;
}

int64_t lk_list_gradients(lk_tensor *output, lk_gradient_pair *list, int64_t capacity) {
    listing found = {list, 0, list ? capacity : 0};
    return lk_visit(output, LK_KIND_VARIABLE, list_pair, &found) == LK_OK ? found.count : -1;
}

static lk_status zero_grad(lk_tensor *tensor, void *context) {
    (void)context;
    return lk_zero_grad(tensor);
}

lk_status lk_zero_grads(lk_tensor *output) {
    return lk_visit(output, LK_KIND_ANY, zero_grad, NULL);
}

static lk_status check_writable(lk_tensor *variable, void *context) {
    (void)context;
    return lk_check_writable("lk_descend", variable);
}

static lk_status descend(lk_tensor *variable, void *learning_rate) {
    if (!variable->grad)
        return LK_OK;
    LK_TRY(lk_begin_write("lk_descend", variable));
    return lk_accumulate(variable, variable->grad, -*(double *)learning_rate);
}

lk_status lk_descend(lk_tensor *output, double learning_rate) {
    LK_TRY(lk_visit(output, LK_KIND_VARIABLE, check_writable, NULL));
    if (!isfinite(learning_rate))
        return lk_fail(LK_BAD_INPUT, "lk_descend: the learning rate is %g", learning_rate);
    return lk_visit(output, LK_KIND_VARIABLE, descend, &learning_rate);
}
