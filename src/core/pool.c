/* Who owns a tensor: pools, scopes and reference counts. */
#include "src/core/tensor.h"

#include <stdlib.h>

enum { MOST_NESTED_POOLS = 1024 };

lk_recycler lk_node_recycler = {.size = sizeof(lk_node)};
static lk_recycler tensor_recycler = {.size = sizeof(lk_tensor)};

static _Thread_local lk_pool thread_pool;
static _Thread_local lk_pool *entered[MOST_NESTED_POOLS];
static _Thread_local int entered_count;

static _Thread_local lk_scope *scope_now;

lk_tensor *lk_none(void) {
    static lk_tensor none;
    return &none;
}

static lk_pool *current_pool(void) {
    if (scope_now && scope_now->entered_count == entered_count)
        return &scope_now->pool;
    return entered_count ? entered[entered_count - 1] : &thread_pool;
}

static void add_to_pool(lk_pool *pool, lk_tensor *tensor) {
    tensor->references++;
    tensor->pool = pool;
    tensor->newer = NULL;
    tensor->older = pool->newest;
    if (pool->newest)
        pool->newest->newer = tensor;
    pool->newest = tensor;
}

/* The pool's reference passes to the caller. */
static void unlink_from_pool(lk_tensor *tensor) {
    if (tensor->older)
        tensor->older->newer = tensor->newer;
    if (tensor->newer)
        tensor->newer->older = tensor->older;
    else
        tensor->pool->newest = tensor->older;
    tensor->pool = NULL;
}

lk_tensor *lk_tensor_on(lk_storage *storage, lk_shape shape, lk_dtype dtype) {
    lk_tensor *tensor = storage ? lk_recycler_take(&tensor_recycler) : NULL;
    if (!tensor) {
        lk_storage_release(storage);
        return NULL;
    }
    tensor->device = storage->device;
    tensor->storage = storage;
    tensor->dtype = dtype;
    tensor->shape.ndim = shape.ndim;
    int64_t stride = 1;
    for (int axis = shape.ndim - 1; axis >= 0; axis--) {
        tensor->shape.size[axis] = shape.size[axis];
        tensor->stride[axis] = stride;
        stride *= lk_max64(shape.size[axis], 1);
    }
    add_to_pool(current_pool(), tensor);
    return tensor;
}

lk_tensor *lk_retain(lk_tensor *tensor) {
    if (tensor && tensor != LK_NONE)
        tensor->references++;
    return tensor;
}

static void drop(lk_tensor *tensor, lk_tensor **doomed) {
    if (!tensor || tensor == LK_NONE || --tensor->references > 0)
        return;
    tensor->older = *doomed;
    *doomed = tensor;
}

/* Works through a list, as a long chain of nodes would overflow the stack. */
void lk_release(lk_tensor *tensor) {
    lk_tensor *doomed = NULL;
    drop(tensor, &doomed);
    while ((tensor = doomed)) {
        doomed = tensor->older;
        lk_node *node = tensor->node;
        if (node) {
            for (int i = 0; i < node->input_count; i++)
                drop(node->input[i], &doomed);
            for (int i = 0; i < LK_MAX_SAVED; i++)
                drop(node->saved[i], &doomed);
            if (node->input != node->inline_input)
                free(node->input);
            free(node->context);
            lk_recycler_give(&lk_node_recycler, node);
        }
        drop(tensor->grad, &doomed);
        drop(tensor->flow, &doomed);
        drop(tensor->targets, &doomed);
        drop(tensor->observed, &doomed);
        lk_storage_release(tensor->storage);
        free(tensor->name);
        lk_recycler_give(&tensor_recycler, tensor);
    }
}

void lk_hold(lk_tensor **slot, lk_tensor *tensor) {
    lk_tensor *old = *slot;
    *slot = lk_retain(tensor);
    lk_release(old);
}

void lk_free(lk_tensor *tensor) {
    if (!tensor || !tensor->pool)
        return;
    unlink_from_pool(tensor);
    lk_release(tensor);
}

lk_pool *lk_pool_new(void) {
    return lk_allocate(1, sizeof(lk_pool));
}

lk_status lk_pool_enter(lk_pool *pool) {
    if (!pool)
        return lk_null_argument();
    if (entered_count == MOST_NESTED_POOLS)
        return lk_fail(LK_BAD_INPUT, "lk_pool_enter: %d pools are entered and none was left",
                       MOST_NESTED_POOLS);
    entered[entered_count++] = pool;
    return LK_OK;
}

lk_status lk_pool_leave(void) {
    if (entered_count == (scope_now ? scope_now->entered_count : 0))
        return lk_fail(LK_BAD_INPUT, "lk_pool_leave: no pool has been entered");
    entered_count--;
    return LK_OK;
}

void lk_pool_clear(lk_pool *pool) {
    while (pool && pool->newest)
        lk_free(pool->newest);
}

void lk_pool_free(lk_pool *pool) {
    int kept = 0;
    for (int i = 0; i < entered_count; i++)
        if (entered[i] != pool)
            entered[kept++] = entered[i];
    entered_count = kept;
    lk_pool_clear(pool);
    free(pool);
}

lk_tensor *lk_pool_adopt(lk_pool *pool, lk_tensor *tensor) {
    if (!pool || !tensor)
        return lk_null_argument(), NULL;
    if (tensor == LK_NONE)
        return tensor;
    if (tensor->pool) {
        unlink_from_pool(tensor);
        tensor->references--;
    }
    add_to_pool(pool, tensor);
    return tensor;
}

void lk_scope_open(lk_scope *scope) {
    *scope = (lk_scope){.outer = scope_now, .entered_count = entered_count};
    scope_now = scope;
}

lk_tensor *lk_scope_close(lk_scope *scope, lk_tensor *result) {
    scope_now = scope->outer;
    entered_count = (int)lk_min64(entered_count, scope->entered_count);
    if (result && result->pool == &scope->pool)
        lk_pool_adopt(current_pool(), result);
    lk_pool_clear(&scope->pool);
    return result;
}

bool lk_in_scope(void) {
    return scope_now != NULL;
}
