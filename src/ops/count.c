#include "src/ops/count.h"

#include "src/core/generate.h"
#include "src/graph/op.h"

enum { START, STEP, COUNT, MOST = 1 << 26 };

static void generate(void *context, int64_t first, int64_t count, double *values) {
    const int64_t *given = context;
    for (int64_t i = 0; i < count; i++)
        values[i] = (double)given[START] + (double)(first + i) * (double)given[STEP];
}

/* The values are written at once, so a replay finds them ready. */
static lk_tensor *count_forward(lk_node *node) {
    int64_t *given = node->attributes.integer;
    if (given[COUNT] < 0 || given[COUNT] > MOST)
        return LK_FAIL_NULL(LK_BAD_INPUT, "a range of %lld numbers is outside the limit of %d",
                            (long long)given[COUNT], MOST);
    lk_tensor *y = lk_new_lasting_zeros(node->input[0]->device, LK_SHAPE(given[COUNT]), LK_I64);
    return y && lk_generate_into(y, generate, given) == LK_OK ? y : NULL;
}

LK_OP(count_op) = {.name = "count_from", .forward = count_forward, .inputs = 1};

lk_tensor *lk_count_from(lk_tensor *any, int64_t start, int64_t step, int64_t count) {
    return LK_APPLY(&count_op, (&(lk_attributes){.integer = {start, step, count}}), any);
}
