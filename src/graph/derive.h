/* Derivatives that are results of ops, and so can be differentiated again. derive.c goes through
 * the graph, with each op's rule (op.h). An op that has none is served by its adjoint: an op whose
 * forward is that op's backward. */
#ifndef LK_GRAPH_DERIVE_H
#define LK_GRAPH_DERIVE_H

#include "src/graph/op.h"

/* Of an op that has no `derivative` of its own. */
enum { LK_MOST_DERIVED_INPUTS = 32 };

/* A `derivative` for any op. Only that of an op with `factors` has a gradient. */
lk_tensor *lk_adjoint(const lk_node *node, lk_tensor *result, lk_tensor *grad, int input);
/* A `derivative` for an op that is linear piece by piece, where each element of the input affects
 * one of the result. `grad` must broadcast to the input. */
lk_tensor *lk_times_slopes(const lk_node *node, lk_tensor *result, lk_tensor *grad, int input);
/* A `backward` for an op whose `derivative` does not use the result. */
lk_status lk_backward_by_derivative(lk_node *node, lk_tensor *grad);

/* A constant with the device and dtype of `model`, and no axes. */
lk_tensor *lk_number_like(const lk_tensor *model, double value);
/* Likewise, broadcast to the model's shape. */
lk_tensor *lk_filled_like(const lk_tensor *model, double value);

/* For lk_find_op. The adjoint of "slice" for its input 0 is "slice_adjoint_0". */
const lk_op *lk_find_adjoint(const char *name);

#endif
