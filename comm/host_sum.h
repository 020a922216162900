/* An all-reduce in host memory that moves along only when asked to. All ranks get the same bits. */
#ifndef LK_COMM_HOST_SUM_H
#define LK_COMM_HOST_SUM_H

#include "comm/group.h"

typedef struct {
    const char *what;
    char *data;
    size_t bytes;
    lk_dtype dtype;
} lk_terms;

/* The first member of each algorithm's own struct. */
typedef struct lk_host_sum {
    const char *name;
    /* One at a time, and in the same order on all ranks. */
    void (*begin)(struct lk_host_sum *, lk_terms terms);
    /* Does all that it can without waiting, and adds the number of steps it took to `*steps`. */
    lk_status (*advance)(struct lk_host_sum *, uint64_t *steps, bool *done);
    void (*free)(struct lk_host_sum *);
    bool over_network; /* data moves while the processor does other work */
} lk_host_sum;

/* Collective. Through shared memory if the ranks can and may use it, and otherwise through MPI. */
lk_host_sum *lk_host_sum_new(lk_comm *comm, lk_lane lane);

/* For host_sum.c; both are collective, and fail on all ranks or none. */
lk_host_sum *lk_node_sum_new(lk_comm *comm);
lk_host_sum *lk_ring_sum_new(lk_comm *comm, lk_lane lane);

/* `out` may be `a` or `b`. */
void lk_add_floats(void *out, const void *a, const void *b, size_t bytes, lk_dtype dtype);

#endif
