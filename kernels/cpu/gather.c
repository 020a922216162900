/* Reading and adding at indices. Where the index is the same along the last axis, as in an
 * embedding, whole rows move at once. */
#include "kernels/cpu/cpu.h"

enum { BLOCK = 64 }; /* columns that one thread adds to */

static int64_t index_at(const lk_view *index, int64_t outer, int64_t j, int64_t inner) {
    const int64_t *stride = index->stride;
    return lk_index_at(index, outer * stride[0] + j * stride[1] + inner * stride[2]);
}

/* How many of `columns` neighbours are known to share an index. */
static int64_t run_length(const lk_view *index, int64_t columns) {
    return index->stride[2] == 0 ? columns : 1;
}

static lk_fault check_indices(const lk_view *index, int64_t n) {
    int64_t distinct[3];
    for (int axis = 0; axis < 3; axis++)
        distinct[axis] = index->stride[axis] ? index->shape[axis] : lk_least(index->shape[axis], 1);
    for (int64_t outer = 0; outer < distinct[0]; outer++)
        for (int64_t j = 0; j < distinct[1]; j++)
            for (int64_t inner = 0; inner < distinct[2]; inner++) {
                int64_t value = index_at(index, outer, j, inner);
                if (value < 0 || value >= n)
                    return lk_faultf("the index %lld is out of range for size %lld",
                                     (long long)value, (long long)n);
            }
    return NULL;
}

static void gather_rows(void *context, int64_t begin, int64_t end) {
    const lk_call *call = context;
    const lk_view *out = &call->arg[0], *x = &call->arg[1], *index = &call->arg[2];
    int64_t n = x->shape[1], m = out->shape[1], inner = out->shape[2];
    int64_t run = run_length(index, inner);
    for (int64_t row = begin; row < end; row++)
        for (int64_t i = 0, outer = row / m; i < inner; i += run)
            memcpy(lk_address_at(out, row * inner + i),
                   lk_address_at(x, (outer * n + index_at(index, outer, row % m, i)) * inner + i),
                   (size_t)run * lk_element_size(x->dtype));
}

LK_EXPORT lk_fault lk_kernel_gather(const lk_call *call) {
    const int64_t *shape = call->arg[0].shape;
    lk_fault fault = check_indices(&call->arg[2], call->arg[1].shape[1]);
    if (!fault)
        lk_cpu_parallel(shape[0] * shape[1], shape[2], gather_rows, (void *)call);
    return fault;
}

static int64_t blocks_per_row(const lk_view *view) {
    return (view->shape[2] + BLOCK - 1) / BLOCK;
}

#define LK_TEMPLATE "kernels/cpu/gather.inc"
#include "kernels/cpu/each_type.h"

LK_EXPORT lk_fault lk_kernel_scatter_add(const lk_call *call) {
    const lk_view *out = &call->arg[0], *values = &call->arg[1];
    lk_fault fault = check_indices(&call->arg[2], out->shape[1]);
    if (!fault)
        lk_cpu_parallel(out->shape[0] * blocks_per_row(out),
                        values->shape[1] * lk_least(BLOCK, out->shape[2]),
                        LK_FOR_FLOAT(out->dtype, scatter_columns), (void *)call);
    return fault;
}
