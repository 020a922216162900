/* A thread that keeps MPI moving while the rank computes a kernel. A message needs several calls on
 * both sides, so with polls between kernels alone, the link would idle for most of backward.
 *
 * The two threads never call MPI at once: the courier runs only between lend and reclaim. */
#ifndef LK_COMM_COURIER_H
#define LK_COMM_COURIER_H

#include "comm/transport.h"

typedef struct lk_courier lk_courier;

/* NULL, which is no failure, if MPI allows no second thread or none can be started. */
lk_courier *lk_courier_new(lk_transport *transport);
/* These accept NULL. */
void lk_courier_free(lk_courier *courier);
void lk_courier_lend(lk_courier *courier);
void lk_courier_reclaim(lk_courier *courier);

#endif
