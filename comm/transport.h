/* Moves and sums device memory between ranks: MPI on the CPU, NCCL on CUDA, and MPI through host
 * memory otherwise. All ranks start the same operations in the same order.
 *
 * An operation starts after the work that the compute stream already has, and then runs beside
 * later work. Its memory must be left alone until lk_transport_join. */
#ifndef LK_COMM_TRANSPORT_H
#define LK_COMM_TRANSPORT_H

#include "comm/comm.h"
#include "src/core/device.h"
#include "src/core/stretch.h"

typedef struct lk_transport lk_transport;

typedef struct {
    void *buffer;
    size_t offset, bytes;
} lk_span;

/* Messages between two ranks match in the order they are listed. None goes to the rank itself. */
typedef struct {
    lk_span span;
    int peer;
    bool send;
} lk_parcel;

const char *lk_comm_transport_choice(const lk_comm *comm);
bool lk_comm_uses_nccl(const lk_comm *comm, const char *device_kind);
/* The communicator owns it. Collective the first time for each device. */
lk_transport *lk_comm_transport(lk_comm *comm, lk_device *device);
const char *lk_transport_name(const lk_transport *transport);
/* Whether LK_BF16 makes a difference to its sums. */
bool lk_transport_narrows(const lk_transport *transport);
/* The ranks on each node, if all nodes have as many and the device's data goes straight through
 * their shared memory; otherwise 1. */
int lk_transport_node_ranks(const lk_transport *transport);

/* Float32 or float64, in place. All ranks get the same bits. LK_BF16 stands for float32 values that
 * may be rounded to bfloat16 where they cross a network or go between GPUs. */
lk_status lk_transport_sum(lk_transport *transport, const char *what, lk_span span, lk_dtype dtype);
/* Moves bytes and computes nothing. */
lk_status lk_transport_exchange(lk_transport *transport, const char *what,
                                const lk_parcel *messages, int count);
/* As lk_transport_sum of float32, but rank r gets only bytes bounds[r] to bounds[r + 1] of the sum,
 * and the rest of its `span` is lost. Here and below, `bounds` must last until the join. */
lk_status lk_transport_reduce_scatter(lk_transport *transport, const char *what, lk_span span,
                                      const size_t *bounds, lk_dtype dtype);
/* Rank r owns bytes bounds[r] to bounds[r + 1] of `span`; afterwards every rank has all parts. */
lk_status lk_transport_gather_all(lk_transport *transport, const char *what, lk_span span,
                                  const size_t *bounds);
/* The same on each node by itself, with bounds by local rank. It needs lk_transport_node_ranks to
 * be above 1. */
lk_status lk_transport_gather_in_node(lk_transport *transport, const char *what, lk_span span,
                                      const size_t *bounds);

/* These two need no join: later compute work follows them. They may come before or after a
 * queued sum on different ranks, provided that one of them came first since the last join. */
lk_status lk_transport_sum_now(lk_transport *transport, const char *what, lk_span span,
                               lk_dtype dtype);
lk_status lk_transport_broadcast_now(lk_transport *transport, const char *what, lk_span span,
                                     int root);

/* For lk_collective_call: in line if the call makes one of those two, and else beside. */
lk_collective lk_transport_call(lk_transport *transport, lk_collective_place place);

/* Moves started operations along; MPI does nothing between calls. Cheap when none is under way. */
void lk_transport_poll(lk_transport *transport);
/* Between these the caller computes, and leaves MPI and the communicator alone, so that a thread
 * can do the polling. The second also polls. */
void lk_transport_begin_kernel(lk_transport *transport);
void lk_transport_end_kernel(lk_transport *transport);
/* Makes later compute work follow all started operations. With NCCL the host does not wait. */
lk_status lk_transport_join(lk_transport *transport);
/* Blocks the host until a backend event is done, watching for errors and the time limit. */
lk_status lk_transport_await(lk_transport *transport, const char *what, void *event);
/* Fills a device's guard if its streams may wait for other ranks, and empties it when freed. */
void lk_transport_guard(lk_transport *transport, lk_wait_guard *guard);

#endif
