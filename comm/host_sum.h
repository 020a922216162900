/* Sums in host memory that move along only when asked to. All ranks get the same bits.
 *
 * They have two levels. A node's ranks add up through shared memory, each its own part. The ranks
 * that hold the same part on their nodes then add that up over MPI, and each node shares the
 * results among its ranks. So a node sends the data over the network once, however many ranks it
 * has. */
#ifndef LK_COMM_HOST_SUM_H
#define LK_COMM_HOST_SUM_H

#include "comm/group.h"

typedef enum {
    LK_SUM_ALL,     /* both of the others */
    LK_SUM_SCATTER, /* each rank ends with the sum of its own part, and the others are spoilt */
    LK_SUM_GATHER,  /* each rank's part is copied to all; any dtype */
    LK_SUM_GATHER_IN_NODE /* likewise on each node by itself, with bounds by local rank */
} lk_sum_verb;

typedef struct {
    const char *what;
    char *data;
    size_t bytes;
    lk_dtype dtype; /* see lk_transport_sum */
    lk_sum_verb verb;
    const size_t *bounds; /* unless LK_SUM_ALL: rank r's part is bytes bounds[r] to bounds[r + 1] */
} lk_terms;

typedef struct lk_host_sum {
    const char *name;
    /* One at a time, and in the same order on all ranks. The bounds must last until it is done. */
    void (*begin)(struct lk_host_sum *, lk_terms terms);
    /* Does all that it can without waiting, and adds the number of steps it took to `*steps`. */
    lk_status (*advance)(struct lk_host_sum *, uint64_t *steps, bool *done);
    void (*free)(struct lk_host_sum *);
    int node_ranks;    /* on each node, if all have as many and share memory; otherwise 1 */
    bool over_network; /* data moves while the processor does other work */
} lk_host_sum;

/* Collective, and fails on all ranks or none. */
lk_host_sum *lk_host_sum_new(lk_comm *comm, lk_lane lane);

#endif
