/* Sums and extremes along one axis. The order of addition does not depend on the thread count. */
#include "kernels/cpu/cpu.h"

enum { BLOCK = 256 };

typedef struct {
    int64_t input, output; /* offsets of the first column */
    int64_t columns;
} tile;

static int64_t tiles_per_row(const lk_view *x) {
    return (x->shape[2] + BLOCK - 1) / BLOCK;
}

static tile tile_at(const lk_view *x, int64_t item) {
    int64_t inner = x->shape[2], outer = item / tiles_per_row(x);
    int64_t column = item % tiles_per_row(x) * BLOCK;
    return (tile){outer * x->shape[1] * inner + column, outer * inner + column,
                  lk_least(BLOCK, inner - column)};
}

#define LK_WITH_INTEGERS
#define LK_TEMPLATE "kernels/cpu/reduce.inc"
#include "kernels/cpu/each_type.h"

LK_EXPORT lk_fault lk_kernel_reduce(const lk_call *call) {
    const lk_view *x = &call->arg[1];
    lk_cpu_parallel(x->shape[0] * tiles_per_row(x), x->shape[1] * lk_least(x->shape[2], BLOCK),
                    LK_FOR_TYPE(x->dtype, reduce_tiles), (void *)call);
    return NULL;
}
