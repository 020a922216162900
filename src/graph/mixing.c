#include "src/graph/mixing.h"

#include <string.h>

static _Thread_local const char *mixing_op;

bool lk_is_one_of(const lk_node *node, const char *const *names) {
    for (; node && *names; names++)
        if (strcmp(node->op->name, *names) == 0)
            return true;
    return false;
}

bool lk_is_linear_in(const lk_node *node, const bool *varies) {
    if (LK_IS_ONE_OF(node, "mul"))
        return !varies[0] || !varies[1];
    if (LK_IS_ONE_OF(node, "div"))
        return !varies[1];
    return LK_IS_ONE_OF(node, "add", "sub", "neg", "add_scalar", "sub_scalar", "mul_scalar",
                        "div_scalar", "cast", "clone", "reshape", "squeeze", "unsqueeze", "sum",
                        "mean", "sum_axis", "mean_axis");
}

bool lk_from_batch(const lk_tensor *tensor) {
    return tensor->storage && tensor->storage->from_batch;
}

bool lk_pools_rows(const lk_tensor *tensor) {
    return lk_from_batch(tensor) && tensor->rows.kind == LK_ROWS_NONE;
}

/* A product of the batch with itself, unless its rows are a batch axis of both factors. */
static bool pairs_rows(const lk_node *node) {
    for (int i = 0; i < 2; i++) {
        const lk_tensor *factor = node->input[i];
        if (factor->rows.kind == LK_ROWS_ALONG && factor->rows.axis >= factor->shape.ndim - 2)
            return true;
    }
    return false;
}

static bool mixes(const lk_node *node, const lk_tensor *result) {
    bool varies[2] = {false}, pooled = false, pooled_array = false;
    int with_rows = 0;
    for (int i = 0; i < node->input_count; i++) {
        const lk_tensor *input = node->input[i];
        bool pools = lk_pools_rows(input);
        pooled |= pools;
        pooled_array |= pools && input->shape.ndim > 0;
        with_rows += !pools && lk_from_batch(input);
        if (i < 2)
            varies[i] = lk_from_batch(input);
    }
    /* Any function of single numbers is combined exactly; see task/expression.h. */
    if (pooled)
        return with_rows > 0 || (pooled_array && !lk_is_linear_in(node, varies) &&
                                 !LK_IS_ONE_OF(node, "slice", "concat", "detach"));
    if (with_rows == 1 && lk_pools_rows(result))
        return LK_IS_ONE_OF(node, "max_axis", "min_axis");
    return with_rows == 2 && LK_IS_ONE_OF(node, "matmul") && pairs_rows(node);
}

void lk_note_mixing(const lk_node *node, const lk_tensor *result) {
    if (!mixing_op && !LK_IS_ONE_OF(node, "gradient") && mixes(node, result))
        mixing_op = node->op->name;
}

const char *lk_take_mixing_op(void) {
    const char *name = mixing_op;
    mixing_op = NULL;
    return name;
}
