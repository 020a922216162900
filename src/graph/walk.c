#include "src/graph/walk.h"

#include <stdlib.h>

/* The list of this thread's last walk, so that a steady step allocates nothing. */
static _Thread_local lk_walk spare;

static lk_status visit(lk_walk *walk, lk_tensor *tensor, uint64_t stamp) {
    if (tensor->visit == stamp)
        return LK_OK;
    LK_TRY(lk_reserve(&walk->tensor, &walk->capacity, walk->count + 1, sizeof tensor));
    tensor->visit = stamp;
    tensor->users = 0;
    tensor->users_left = (int)walk->count; /* until sorted: keeps leaves in the order found */
    walk->leaves += !tensor->node;
    walk->tensor[walk->count++] = tensor;
    return LK_OK;
}

static int by_age(const void *a, const void *b) {
    const lk_tensor *left = *(lk_tensor *const *)a, *right = *(lk_tensor *const *)b;
    if (left->node && right->node)
        return left->node->order < right->node->order ? -1 : 1;
    if (left->node || right->node)
        return left->node ? 1 : -1;
    return right->users_left - left->users_left;
}

typedef enum { ALL, REQUIRING_GRAD, DIFFERENTIABLE } selection;

static lk_status walk_graph(lk_walk *walk, lk_tensor *output, selection which, uint64_t since) {
    static uint64_t walks;
    uint64_t stamp = __atomic_add_fetch(&walks, 1, __ATOMIC_RELAXED);
    if (!walk->tensor) {
        *walk = spare;
        spare = (lk_walk){0};
    }
    walk->count = walk->leaves = 0;
    if (!output || output == LK_NONE)
        return lk_null_argument();
    LK_TRY(visit(walk, output, stamp));
    for (size_t next = 0; next < walk->count; next++) {
        const lk_node *node = walk->tensor[next]->node;
        if (since && node && node->order <= since)
            continue;
        for (int i = 0; node && i < node->input_count; i++) {
            lk_tensor *input = node->input[i];
            if (input == LK_NONE || (which == REQUIRING_GRAD && !input->requires_grad) ||
                (which == DIFFERENTIABLE && !lk_is_differentiable(input)))
                continue;
            LK_TRY(visit(walk, input, stamp));
            input->users++;
        }
    }
    qsort(walk->tensor, walk->count, sizeof *walk->tensor, by_age);
    return LK_OK;
}

lk_status lk_walk_graph(lk_walk *walk, lk_tensor *output, bool only_requiring_grad) {
    return walk_graph(walk, output, only_requiring_grad ? REQUIRING_GRAD : ALL, 0);
}

lk_status lk_walk_since(lk_walk *walk, lk_tensor *output, uint64_t moment) {
    return walk_graph(walk, output, DIFFERENTIABLE, moment);
}

void lk_walk_free(lk_walk *walk) {
    if (walk->tensor) {
        free(spare.tensor);
        spare = *walk;
    }
    *walk = (lk_walk){0};
}
