/* Notices ops of a task that mix the batch's rows. What follows such an op is no mean over rows,
 * so the parts of a batch cannot be combined into the whole. See lk_trace_batch. */
#ifndef LK_GRAPH_MIXING_H
#define LK_GRAPH_MIXING_H

#include "src/graph/op.h"

/* Whether a node, which may be NULL, has an op of one of these names. */
#define LK_IS_ONE_OF(node, ...) lk_is_one_of(node, (const char *const[]){__VA_ARGS__, NULL})
bool lk_is_one_of(const lk_node *node, const char *const *names);
/* In the inputs for which `varies` is set. */
bool lk_is_linear_in(const lk_node *node, const bool *varies);

bool lk_from_batch(const lk_tensor *tensor);
/* It comes from the batch, but its rows have been reduced away. */
bool lk_pools_rows(const lk_tensor *tensor);

void lk_note_mixing(const lk_node *node, const lk_tensor *result);
/* The name of this thread's first op that mixed rows since the last call, or NULL. */
const char *lk_take_mixing_op(void);

#endif
