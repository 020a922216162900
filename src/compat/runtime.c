/* Pools, evaluation mode, assertions, and the way into Lockstep. */
#include "src/compat/layer.h"

#include <stdio.h>

typedef struct block {
    struct block *next;
    max_align_t memory[];
} block;

typedef struct {
    PoolId id;
    block *blocks;
} pool;

static struct {
    pool *pools; /* those that hold anything */
    size_t pool_count;
    PoolId *stack;
    size_t depth;
    int eval_depth;
    lk_pool *scratch;
    const char *call;
} state;

void cten_assert(bool cond, const char *fmt, ...) {
    if (cond)
        return;
    fflush(stdout);
    va_list arguments;
    va_start(arguments, fmt);
    vfprintf(stderr, fmt, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    abort();
}

void cten_assert_shape(const char *title, TensorShape a, TensorShape b) {
    lk_shape first = cten_shape(a), second = cten_shape(b);
    if (!lk_shape_equal(first, second))
        cten_assert(false, "%s: %s != %s", title, lk_shape_text(first).text,
                    lk_shape_text(second).text);
}

void cten_assert_dim(const char *title, int a, int b) {
    cten_assert(a == b, "%s: %d != %d", title, a, b);
}

bool va_arg_is_present(va_list args) { // NOLINT(readability-non-const-parameter)
    (void)args;
    return false;
}

void *cten_resize(void *memory, size_t count, size_t size) {
    memory = reallocarray(memory, count ? count : 1, size);
    cten_assert(memory, "out of memory");
    return memory;
}

/* Everything is set up on first use. */
void cten_initilize(void) {}

void cten_finalize(void) {
    while (state.pool_count > 0)
        cten_free(state.pools[0].id);
    free(state.pools);
    free(state.stack);
    lk_pool_free(state.scratch);
    memset(&state, 0, sizeof state);
}

void cten_begin_malloc(PoolId id) {
    state.stack = cten_resize(state.stack, state.depth + 1, sizeof id);
    state.stack[state.depth++] = id;
}

void cten_end_malloc(void) {
    cten_assert(state.depth > 0, "cten_end_malloc: no pool has been begun");
    state.depth--;
}

static pool *find_pool(PoolId id) {
    for (size_t i = state.pool_count; i-- > 0;)
        if (state.pools[i].id == id)
            return &state.pools[i];
    return NULL;
}

void cten_free(PoolId id) {
    pool *found = find_pool(id);
    if (!found)
        return;
    for (block *next, *b = found->blocks; b; b = next) {
        next = b->next;
        free(b);
    }
    *found = state.pools[--state.pool_count];
}

void *cten_allocate(size_t bytes) {
    cten_assert(state.depth > 0, "there is no pool to allocate in: call cten_begin_malloc first");
    PoolId id = state.stack[state.depth - 1];
    pool *current = find_pool(id);
    if (!current) {
        state.pools = cten_resize(state.pools, state.pool_count + 1, sizeof *current);
        current = &state.pools[state.pool_count++];
        *current = (pool){.id = id};
    }
    block *fresh = calloc(1, sizeof *fresh + bytes);
    cten_assert(fresh, "out of memory for %zu bytes", bytes);
    fresh->next = current->blocks;
    current->blocks = fresh;
    return fresh->memory;
}

void cten_begin_eval(void) {
    state.eval_depth++;
}

bool cten_is_eval(void) {
    return state.eval_depth > 0;
}

void cten_end_eval(void) {
    state.eval_depth -= state.eval_depth > 0;
}

void cten_check(lk_status status) {
    if (status != LK_OK)
        cten_assert(false, "%s: %s", state.call, lk_error());
}

void cten_enter(const char *call) {
    state.call = call;
    if (!state.scratch)
        state.scratch = lk_pool_new();
    cten_check(lk_pool_enter(state.scratch));
}

void cten_leave(void) {
    lk_pool_clear(state.scratch);
    cten_check(lk_pool_leave());
}

lk_tensor *cten_wrap(Tensor tensor) {
    cten_assert(tensor.data, "%s: a tensor has no data", state.call);
    lk_shape shape = cten_shape(tensor.shape);
    if (lk_shape_count(shape) != tensor.data->numel)
        cten_check(lk_fail(LK_BAD_INPUT, "a tensor of %d elements has the shape %s",
                           tensor.data->numel, lk_shape_text(shape).text));
    return lk_wrap(lk_cpu(), shape, NULL, LK_F32, tensor.data->flex, NULL, NULL);
}

Tensor cten_unwrap(lk_tensor *tensor) {
    cten_check(tensor ? LK_OK : LK_FAILED);
    TensorShape shape = {0};
    for (int axis = 0; axis < lk_ndim(tensor); axis++)
        shape[axis] = (int)lk_size(tensor, axis);
    Tensor copy = Tensor_zeros(shape, false);
    cten_check(lk_read(tensor, LK_F32, copy.data->flex));
    return copy;
}
