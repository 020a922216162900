/* Element-wise formulas, alone or in chains. All steps of a chain pass over one tile, which stays
 * in the first-level cache, before the next tile is touched. */
#include "kernels/cpu/chain.h"
#include "kernels/cpu/cpu.h"

enum {
    BLOCK = 1024,      /* the most elements in a tile */
    VECTOR_BYTES = 64, /* of the widest instruction set */
    LONG_ROW = 128,    /* shorter ones share a tile */
    SHORT_ROW = 16, /* shorter ones cost more to find than to copy, so columns are copied instead */
};

/* A rectangle of the last two axes. */
typedef struct {
    int64_t index[LK_MAX_AXES], rows, columns;
} tile;

/* The largest that starts at element `first` and has at most `most` elements. */
static tile tile_at(const lk_view *space, int64_t first, int64_t most) {
    tile t = {.rows = 1};
    int last = space->ndim - 1;
    for (int axis = last; axis > 0; first /= space->shape[axis--])
        t.index[axis] = first % space->shape[axis];
    t.index[0] = first;
    most = lk_least(most, BLOCK);
    t.columns = lk_least(most, space->shape[last] - t.index[last]);
    if (last > 0 && t.columns == space->shape[last] && t.columns < LONG_ROW)
        t.rows = lk_least(most / t.columns, space->shape[last - 1] - t.index[last - 1]);
    enum { LANES = VECTOR_BYTES / sizeof(float) };
    if (t.rows > LANES) /* whole vectors need no padding */
        t.rows -= t.rows % LANES;
    return t;
}

/* Where a tile lies in an array, as lines that are each copied at once. In a block, which holds the
 * tile row by row, they are rows or, if `are_columns`, columns. */
typedef struct {
    char *start;
    int64_t count, length, stride, bytes_apart;
    bool are_columns;
} lines;

static inline lines lines_of(const lk_view *view, const tile *t) {
    int64_t offset = 0, size = (int64_t)lk_element_size(view->dtype);
    for (int axis = 0; axis < view->ndim; axis++)
        offset += t->index[axis] * view->stride[axis];
    char *start = lk_address_at(view, offset);
    int64_t along = view->stride[view->ndim - 1];
    int64_t down = t->rows > 1 ? view->stride[view->ndim - 2] : along * t->columns;
    if (down == along * t->columns)
        return (lines){start, 1, t->rows * t->columns, along, 0, false};
    if (t->columns < SHORT_ROW && t->columns < t->rows)
        return (lines){start, t->columns, t->rows, down, along * size, true};
    return (lines){start, t->rows, t->columns, along, down * size, false};
}

#define LK_WITH_INTEGERS
#define LK_TEMPLATE "kernels/cpu/map.inc"
#include "kernels/cpu/each_type.h"

void lk_chain_run(const lk_call *call, int64_t first, int64_t count) {
    const lk_chain_params *params = call->params;
    LK_FOR_TYPE(params->compute, run_chain)(call, first, first + count);
}

static void run_blocks(void *context, int64_t begin, int64_t end) {
    const lk_call *call = context;
    lk_chain_run(call, begin * BLOCK,
                 lk_least(end * BLOCK, lk_view_count(call->arg)) - begin * BLOCK);
}

lk_fault lk_kernel_chain(const lk_call *call) {
    enum { STEP_WORK = BLOCK / 4 }; /* most steps are one vector instruction on cached values */
    const lk_chain_params *params = call->params;
    lk_cpu_parallel(lk_units(lk_view_count(call->arg), BLOCK), STEP_WORK * params->steps,
                    run_blocks, (void *)call);
    return NULL;
}

/* A chain of one step, which here may have any compute type and any number of axes. */
LK_EXPORT lk_fault lk_kernel_map(const lk_call *call) {
    const lk_map_params *map = call->params;
    if (!LK_FOR_TYPE(map->compute, knows)(map->formula))
        return "the formula has no meaning for integers";
    lk_chain_params params = {map->compute, .steps = 1};
    params.step[0] = (lk_chain_step){map->formula, .p = map->p, .q = map->q};
    for (int v = 0; v < 4; v++)
        params.step[0].place[v] = (int8_t)(call->arg[v].buffer ? v : LK_NOWHERE);
    return lk_kernel_chain(&(lk_call){call->state, &params, call->arg, 1, 4});
}

LK_EXPORT lk_fault lk_kernel_store(const lk_call *call) {
    const lk_view *out = &call->arg[0];
    memcpy(lk_address(out), call->params, (size_t)lk_view_count(out) * lk_element_size(out->dtype));
    return NULL;
}
