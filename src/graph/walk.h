#ifndef LK_GRAPH_WALK_H
#define LK_GRAPH_WALK_H

#include "src/graph/op.h"

/* The tensors behind an output, each once: leaves first, then computed ones in the order they
 * were made. Zero it before the first walk; it can be used again. */
typedef struct {
    lk_tensor **tensor;
    size_t count, capacity, leaves;
} lk_walk;

/* Also sets each tensor's `users`: how often the walked nodes take it as an input. */
lk_status lk_walk_graph(lk_walk *walk, lk_tensor *output, bool only_requiring_grad);
/* Only through differentiable tensors, and not behind those that were made by `moment`. */
lk_status lk_walk_since(lk_walk *walk, lk_tensor *output, uint64_t moment);
void lk_walk_free(lk_walk *walk);

/* Tells a gradient reducer how backward gets on. */
typedef struct {
    /* Once, before any gradient is computed, with the variables that will get one. */
    lk_status (*begin)(void *context, lk_tensor *const *variables, size_t count);
    lk_status (*finished)(void *context, lk_tensor *variable);
    void *context;
} lk_backward_observer;

lk_status lk_backward_observed(lk_tensor *output, lk_tensor *upstream, unsigned flags,
                               const lk_backward_observer *observer);

/* For derive.c. Only the op knows which values it needs, so while they are `marked`, those that
 * were overwritten after its forward fail when read. */
void lk_mark_overwritten(const lk_node *node, bool marked);
lk_status lk_check_unreleased(const char *call, const lk_node *node);

/* For gradient.c: the flags of the backward pass that this thread is in. */
unsigned lk_backward_flags(void);
/* Adds to tensor->grad itself. */
lk_status lk_deposit_grad(lk_tensor *tensor, lk_tensor *grad);

#endif
