/* Static graphs: record a computation once, then run it again on new values.
 *
 * Between lk_graph_begin and lk_graph_end, ops are checked and noted but not run, so no values
 * can be read. Tensors made there belong to the graph. To feed it, write to the tensors that it
 * started from with lk_write or lk_assign. */
#ifndef LOCKSTEP_GRAPH_H
#define LOCKSTEP_GRAPH_H

#include "lockstep/base.h"

LK_BEGIN_API

typedef struct lk_graph lk_graph;

enum {
    /* Every computed tensor keeps its values and its gradient. Without it they share memory, and
     * only the output and tensors given to lk_keep can be read. */
    LK_GRAPH_KEEP_ALL = 1,
};

lk_status lk_graph_begin(void);
/* Ends the recording, even if `output` is NULL. */
lk_graph *lk_graph_end(lk_tensor *output, unsigned flags);
void lk_graph_free(lk_graph *graph);

lk_tensor *lk_graph_output(const lk_graph *graph);
lk_status lk_graph_forward(lk_graph *graph);
/* Adds to the variables' gradients; `upstream` is as for lk_backward_from. Each call needs an
 * lk_graph_forward before it, unless the graph keeps all. */
lk_status lk_graph_backward(lk_graph *graph, lk_tensor *upstream);

LK_END_API
#endif
