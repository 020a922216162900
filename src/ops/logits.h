/* The logits of a large vocabulary need never be in memory all at once. Unless activations are
 * simply kept, the linear layer that gives them is postponed (core/block.h). A loss or a metric
 * then runs that layer itself, on a chunk of rows at a time. Any other use computes all the logits.
 */
#ifndef LK_OPS_LOGITS_H
#define LK_OPS_LOGITS_H

#include "lockstep/base.h"

/* Whether lk_linear should postpone x times this weight. */
bool lk_postpones_logits(const lk_tensor *x, const lk_tensor *weight);
bool lk_logits_come_in_chunks(const lk_tensor *logits);

/* From logits [rows, classes] and their labels [rows] to a value for each row. */
typedef lk_tensor *lk_row_function(lk_tensor *logits, lk_tensor *labels);
/* Gives that [rows] for all rows, each chunk in a block. The labels have any shape of that many
 * elements. Leaves handles in the current pool. */
lk_tensor *lk_over_logit_chunks(lk_tensor *logits, lk_tensor *labels, lk_row_function *function);

#endif
