/* An all-reduce through shared memory, for ranks that are all on one node. Each element is added
 * up by one rank, in rank order, so the bits do not depend on how the data is cut into buckets. */
#ifndef LK_COMM_NODE_SUM_H
#define LK_COMM_NODE_SUM_H

#include "comm/group.h"

typedef struct lk_node_sum lk_node_sum;

/* Collective. Leaves `*sum` NULL on all ranks if they cannot share memory, or are told not to. */
lk_status lk_node_sum_new(lk_comm *comm, lk_node_sum **sum);
void lk_node_sum_free(lk_node_sum *sum);

/* One at a time, and in the same order on all ranks. */
void lk_node_sum_begin(lk_node_sum *sum, const char *what, void *data, size_t bytes,
                       lk_dtype dtype);
/* Does all that it can without waiting, and adds the number of steps it took to `*steps`. */
lk_status lk_node_sum_advance(lk_node_sum *sum, uint64_t *steps, bool *done);

#endif
