/* Element-wise formulas, a block of the last axis at a time. */
#include "kernels/cpu/cpu.h"

enum { BLOCK = 1024 };

typedef struct {
    int64_t index[LK_MAX_AXES];
} cursor;

static int64_t blocks_per_row(const lk_view *view) {
    return (view->shape[view->ndim - 1] + BLOCK - 1) / BLOCK;
}

static cursor cursor_at(const lk_call *call, int64_t block) {
    const lk_view *out = &call->arg[0];
    cursor at = {{0}};
    at.index[out->ndim - 1] = block % blocks_per_row(out) * BLOCK;
    int64_t row = block / blocks_per_row(out);
    for (int axis = out->ndim - 2; axis >= 0; row /= out->shape[axis--])
        at.index[axis] = row % out->shape[axis];
    return at;
}

static void advance(const lk_call *call, cursor *at) {
    const lk_view *out = &call->arg[0];
    for (int axis = out->ndim - 1, step = BLOCK; axis >= 0; axis--, step = 1) {
        if ((at->index[axis] += step) < out->shape[axis])
            return;
        at->index[axis] = 0;
    }
}

static void *address_at(const lk_view *view, const cursor *at) {
    int64_t offset = 0;
    for (int axis = 0; axis < view->ndim; axis++)
        offset += at->index[axis] * view->stride[axis];
    return (char *)lk_address(view) + (size_t)offset * lk_element_size(view->dtype);
}

#define LK_WITH_INTEGERS
#define LK_TEMPLATE "kernels/cpu/map.inc"
#include "kernels/cpu/each_type.h"

/* Rows of a few elements would cost more to find than to compute: work down the columns instead. */
static void prefer_long_rows(lk_view *views, int count) {
    enum { SHORT = 16 };
    int last = views[0].ndim - 1;
    if (last == 0 || views[0].shape[last] >= SHORT || views[0].shape[last - 1] < 4 * SHORT)
        return;
    for (lk_view *view = views; view < views + count; view++) {
        int64_t size = view->shape[last], stride = view->stride[last];
        view->shape[last] = view->shape[last - 1];
        view->stride[last] = view->stride[last - 1];
        view->shape[last - 1] = size;
        view->stride[last - 1] = stride;
    }
}

LK_EXPORT lk_fault lk_kernel_map(const lk_call *given) {
    const lk_map_params *params = given->params;
    lk_view views[4];
    lk_call call = *given;
    call.arg = memcpy(views, given->arg, sizeof views);
    prefer_long_rows(views, 4);
    const lk_view *out = &views[0];
    if (!LK_FOR_TYPE(params->compute, knows)(params->formula))
        return "the formula has no meaning for integers";
    int64_t row = out->shape[out->ndim - 1];
    lk_cpu_parallel(lk_view_count(out) / row * blocks_per_row(out), lk_least(row, BLOCK),
                    LK_FOR_TYPE(params->compute, map_blocks), &call);
    return NULL;
}

LK_EXPORT lk_fault lk_kernel_store(const lk_call *call) {
    const lk_view *out = &call->arg[0];
    memcpy(lk_address(out), call->params, (size_t)lk_view_count(out) * lk_element_size(out->dtype));
    return NULL;
}
