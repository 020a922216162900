/* What each kind of transport implements. transport.c has dealt with one rank and with failures. */
#ifndef LK_COMM_TRANSPORT_KIND_H
#define LK_COMM_TRANSPORT_KIND_H

#include "comm/courier.h"
#include "comm/watchdog.h"

typedef struct {
    lk_status (*sum)(lk_transport *, const char *what, lk_span, lk_dtype);
    lk_status (*exchange)(lk_transport *, const char *what, const lk_parcel *, int count);
    lk_status (*reduce_scatter)(lk_transport *, const char *what, lk_span, const size_t *bounds,
                                lk_dtype);
    lk_status (*gather_all)(lk_transport *, const char *what, lk_span, const size_t *bounds);
    /* Only where `node_ranks` is above 1. */
    lk_status (*gather_in_node)(lk_transport *, const char *what, lk_span, const size_t *bounds);
    lk_status (*sum_now)(lk_transport *, const char *what, lk_span, lk_dtype);
    lk_status (*broadcast_now)(lk_transport *, const char *what, lk_span, int root);
    lk_status (*poll)(lk_transport *);
    lk_status (*join)(lk_transport *);
    /* Only where the device itself waits for other ranks. */
    lk_status (*run_stretch)(lk_transport *, const lk_stretch *);
    lk_status (*settle)(lk_transport *);
    void (*abort)(lk_transport *);
    void (*free)(lk_transport *);
} lk_transport_kind;

/* The first member of each kind's own struct. */
struct lk_transport {
    const lk_transport_kind *kind;
    const char *name;
    lk_comm *comm;
    const lk_backend *backend;
    void *state;
    lk_kernel *map; /* the device's */
    bool narrows;
    int node_ranks;
    lk_wait_guard *guard; /* the device's, if this transport has ever filled it */
    lk_courier *courier;  /* or NULL */
    /* The queued lane's count at the latest stretch, which no rank can be short of while it waits
     * for this one. */
    int64_t at_last_stretch;
    lk_transport *next;
};

/* Collective. Each copies `base` and sets its kind and name. */
lk_transport *lk_mpi_transport(lk_transport base);
lk_transport *lk_nccl_transport(lk_transport base);

/* Turns a fault of the device into the thread's error. */
lk_status lk_transport_check(const lk_transport *transport, lk_fault fault);
/* Makes later work on `follower` wait for what `leader` has now. */
lk_status lk_transport_order(const lk_transport *transport, void *event, lk_stream leader,
                             lk_stream follower);
/* Blocks the host until a backend event is done. */
lk_status lk_transport_wait_for(lk_transport *transport, lk_wait *wait, void *event);

#endif
