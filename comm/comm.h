/* What the library needs of a communicator beyond lockstep/comm.h. Every call is collective unless
 * it only asks, and works on one rank without MPI. `what` names the collective in the watchdog's
 * messages, and is a string literal. */
#ifndef LK_COMM_COMM_H
#define LK_COMM_COMM_H

#include "lockstep/comm.h"

int lk_comm_local_rank(const lk_comm *comm);
int lk_comm_local_size(const lk_comm *comm);
const char *lk_comm_host(const lk_comm *comm, int rank);
/* The lowest rank on the same node as `rank`. */
int lk_comm_node(const lk_comm *comm, int rank);

/* On host memory. Ranks that have reached different collectives fail instead of mixing them up. */
lk_status lk_comm_sum(lk_comm *comm, const char *what, double *values, int64_t count);
lk_status lk_comm_broadcast(lk_comm *comm, const char *what, void *data, size_t bytes, int root);
/* `all` receives every rank's `bytes`, in rank order. */
lk_status lk_comm_gather_all(lk_comm *comm, const char *what, const void *mine, size_t bytes,
                             void *all);
/* LK_BAD_INPUT on all ranks unless `text` is the same on each. The message names `what`, two ranks
 * and the first line in which they differ. */
lk_status lk_comm_same(lk_comm *comm, const char *what, const char *text);

/* Zeroed memory that the ranks of one node share. */
lk_status lk_comm_share_memory(lk_comm *comm, size_t bytes, void **memory);
void lk_comm_unshare_memory(lk_comm *comm, void *memory);

/* This rank's share of the cores that it may run on. `hint` is empty, or says that the launcher's
 * binding leaves cores idle and how to change it. */
lk_status lk_comm_threads(lk_comm *comm, int *threads, char *hint, size_t hint_size);

#endif
