/* Sums and extremes along one axis. The order of addition does not depend on the thread count. */
#include "kernels/cpu/chain.h"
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

typedef struct {
    lk_call reduce;
    const lk_call *chain; /* that makes the input, or NULL */
} reduce_job;

/* One thread's input. Where it is read in order, the chain has made it up to `ready`. */
typedef struct {
    const lk_view *x;
    const lk_call *chain;
    int64_t ready, end;
} source;

static void make_ready(source *from, int64_t offset, int64_t count) {
    enum { AHEAD = 2048 };
    if (tiles_per_row(from->x) > 1) {
        lk_chain_run(from->chain, offset, count);
    } else if (offset + count > from->ready) {
        int64_t more = lk_least(AHEAD, from->end - from->ready);
        lk_chain_run(from->chain, from->ready, more);
        from->ready += more;
    }
}

#define LK_WITH_INTEGERS
#define LK_TEMPLATE "kernels/cpu/reduce.inc"
#include "kernels/cpu/each_type.h"

static lk_fault reduce(reduce_job job) {
    const lk_view *x = &job.reduce.arg[1];
    int64_t tiles = x->shape[0] * tiles_per_row(x);
    if (job.chain && tiles < lk_cpu_threads()) { /* some threads would have none of the chain */
        lk_kernel_chain(job.chain);
        job.chain = NULL;
    }
    lk_cpu_parallel(tiles, x->shape[1] * lk_least(x->shape[2], BLOCK),
                    LK_FOR_TYPE(x->dtype, reduce_tiles), &job);
    return NULL;
}

LK_EXPORT lk_fault lk_kernel_reduce(const lk_call *call) {
    return reduce((reduce_job){*call, NULL});
}

LK_EXPORT lk_fault lk_kernel_chain_reduce(const lk_call *call) {
    return reduce((reduce_job){lk_chain_partner(call), call});
}
