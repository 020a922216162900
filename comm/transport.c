/* Chooses a transport for each device, and does what all kinds have in common. */
#include "comm/transport_kind.h"

#include <stdlib.h>
#include <string.h>

static lk_status poll_nothing(lk_transport *transport) {
    (void)transport;
    return LK_OK;
}

static void free_alone(lk_transport *transport) {
    free(transport);
}

static const lk_transport_kind alone = {
    .poll = poll_nothing, .join = poll_nothing, .free = free_alone};

lk_status lk_comm_choose_transport(lk_comm *comm, const char *name) {
    static const char *const names[] = {"auto", "nccl", "mpi"};
    if (!comm)
        return lk_null_argument();
    for (size_t i = 0; name && i < LK_LENGTH(names); i++) {
        if (strcmp(name, names[i]) == 0) {
            comm->transport_choice = names[i];
            return LK_OK;
        }
    }
    return lk_fail(LK_BAD_INPUT, "there is no transport '%s'; use auto, nccl or mpi",
                   name ? name : "");
}

const char *lk_comm_transport_choice(const lk_comm *comm) {
    return comm->transport_choice;
}

bool lk_comm_uses_nccl(const lk_comm *comm, const char *device_kind) {
    return comm->size > 1 && strcmp(device_kind, "cuda") == 0 &&
           strcmp(comm->transport_choice, "mpi") != 0;
}

static lk_transport *new_transport(lk_transport base, const char *device_kind) {
    if (lk_comm_uses_nccl(base.comm, device_kind))
        return lk_nccl_transport(base);
    if (base.comm->size > 1)
        return lk_mpi_transport(base);
    lk_transport *transport = lk_allocate(1, sizeof *transport);
    if (transport) {
        *transport = base;
        transport->kind = &alone;
        transport->name = "none";
    }
    return transport;
}

lk_transport *lk_comm_transport(lk_comm *comm, lk_device *device) {
    if (lk_comm_usable(comm) != LK_OK)
        return NULL;
    for (lk_transport *transport = comm->transports; transport; transport = transport->next)
        if (transport->backend == device->backend && transport->state == device->state)
            return transport;
    lk_transport base = {.comm = comm,
                         .backend = device->backend,
                         .state = device->state,
                         .map = lk_device_kernel(device, "map"),
                         .node_ranks = 1,
                         .next = comm->transports};
    lk_transport *transport = new_transport(base, device->kind);
    if (transport)
        comm->transports = transport;
    return transport;
}

const char *lk_transport_name(const lk_transport *transport) {
    return transport ? transport->name : "";
}

bool lk_transport_narrows(const lk_transport *transport) {
    return transport->narrows;
}

int lk_transport_node_ranks(const lk_transport *transport) {
    return transport ? transport->node_ranks : 1;
}

lk_status lk_transport_check(const lk_transport *transport, lk_fault fault) {
    if (!fault)
        return LK_OK;
    const lk_comm *comm = transport->comm;
    return lk_fail(LK_FAILED, "the device of rank %d on %s failed: %s", comm->rank,
                   lk_comm_host(comm, comm->rank), fault);
}

lk_status lk_transport_order(const lk_transport *transport, void *event, lk_stream leader,
                             lk_stream follower) {
    lk_fault fault = transport->backend->event_record(transport->state, event, leader);
    if (!fault)
        fault = transport->backend->event_await(transport->state, event, follower);
    return lk_transport_check(transport, fault);
}

static lk_status usable(const lk_transport *transport) {
    return transport ? lk_comm_usable(transport->comm) : lk_null_argument();
}

/* A rank that drops out of one operation is out of step for all later ones. */
static lk_status break_if_failed(lk_transport *transport, lk_status status) {
    if (status != LK_OK && transport->comm->size > 1)
        lk_comm_break(transport->comm, lk_error());
    return status;
}

lk_status lk_transport_sum(lk_transport *transport, const char *what, lk_span span,
                           lk_dtype dtype) {
    LK_TRY(usable(transport));
    if (transport->kind == &alone || span.bytes == 0)
        return LK_OK;
    transport->comm->started[LK_LANE_QUEUED]++;
    return break_if_failed(transport, transport->kind->sum(transport, what, span, dtype));
}

lk_status lk_transport_exchange(lk_transport *transport, const char *what,
                                const lk_parcel *messages, int count) {
    LK_TRY(usable(transport));
    if (transport->kind == &alone || count == 0)
        return LK_OK;
    return break_if_failed(transport, transport->kind->exchange(transport, what, messages, count));
}

lk_status lk_transport_reduce_scatter(lk_transport *transport, const char *what, lk_span span,
                                      const size_t *bounds, lk_dtype dtype) {
    LK_TRY(usable(transport));
    if (transport->kind == &alone || span.bytes == 0)
        return LK_OK;
    transport->comm->started[LK_LANE_QUEUED]++;
    return break_if_failed(transport,
                           transport->kind->reduce_scatter(transport, what, span, bounds, dtype));
}

lk_status lk_transport_gather_all(lk_transport *transport, const char *what, lk_span span,
                                  const size_t *bounds) {
    LK_TRY(usable(transport));
    if (transport->kind == &alone || span.bytes == 0)
        return LK_OK;
    transport->comm->started[LK_LANE_QUEUED]++;
    return break_if_failed(transport, transport->kind->gather_all(transport, what, span, bounds));
}

lk_status lk_transport_gather_in_node(lk_transport *transport, const char *what, lk_span span,
                                      const size_t *bounds) {
    LK_TRY(usable(transport));
    transport->comm->started[LK_LANE_QUEUED]++;
    return break_if_failed(transport,
                           transport->kind->gather_in_node(transport, what, span, bounds));
}

lk_status lk_transport_sum_now(lk_transport *transport, const char *what, lk_span span,
                               lk_dtype dtype) {
    LK_TRY(usable(transport));
    if (transport->kind == &alone)
        return LK_OK;
    return break_if_failed(transport, transport->kind->sum_now(transport, what, span, dtype));
}

lk_status lk_transport_broadcast_now(lk_transport *transport, const char *what, lk_span span,
                                     int root) {
    LK_TRY(usable(transport));
    if (transport->kind == &alone)
        return LK_OK;
    return break_if_failed(transport, transport->kind->broadcast_now(transport, what, span, root));
}

static lk_status run_stretch(void *context, const lk_stretch *stretch) {
    lk_transport *transport = context;
    LK_TRY(usable(transport));
    return break_if_failed(transport, transport->kind->run_stretch(transport, stretch));
}

lk_collective lk_transport_call(lk_transport *transport, lk_collective_place place) {
    return (lk_collective){transport->kind->run_stretch ? run_stretch : NULL, transport, place};
}

void lk_transport_poll(lk_transport *transport) {
    if (transport && !transport->comm->failure[0])
        break_if_failed(transport, transport->kind->poll(transport));
}

void lk_transport_begin_kernel(lk_transport *transport) {
    lk_courier_lend(transport->courier);
}

void lk_transport_end_kernel(lk_transport *transport) {
    lk_courier_reclaim(transport->courier);
    lk_transport_poll(transport);
}

lk_status lk_transport_join(lk_transport *transport) {
    LK_TRY(usable(transport));
    return break_if_failed(transport, transport->kind->join(transport));
}

lk_status lk_transport_wait_for(lk_transport *transport, lk_wait *wait, void *event) {
    if (transport->backend->host_memory)
        return LK_OK;
    for (;;) {
        bool done;
        LK_TRY(lk_transport_check(transport,
                                  transport->backend->event_query(transport->state, event, &done)));
        if (done)
            return LK_OK;
        LK_TRY(lk_wait_more(wait));
    }
}

lk_status lk_transport_await(lk_transport *transport, const char *what, void *event) {
    LK_TRY(usable(transport));
    lk_wait wait = lk_wait_begin(transport->comm, LK_LANE_QUEUED, what);
    wait.needs = transport->at_last_stretch; /* the event may come before any later collective */
    return break_if_failed(transport, lk_transport_wait_for(transport, &wait, event));
}

static lk_status settle(void *context) {
    lk_transport *transport = context;
    LK_TRY(usable(transport));
    return break_if_failed(transport, transport->kind->settle(transport));
}

void lk_transport_guard(lk_transport *transport, lk_wait_guard *guard) {
    if (!transport || transport->kind == &alone || transport->backend->host_memory)
        return;
    guard->transports += !transport->guard;
    transport->guard = guard;
    if (transport->kind->settle)
        *guard = (lk_wait_guard){settle, transport, guard->transports};
}

lk_status lk_transports_poll(lk_comm *comm) {
    for (lk_transport *transport = comm->transports; transport; transport = transport->next)
        lk_transport_poll(transport);
    return lk_comm_usable(comm);
}

void lk_transports_abort(lk_comm *comm) {
    for (lk_transport *transport = comm->transports; transport; transport = transport->next)
        if (transport->kind->abort)
            transport->kind->abort(transport);
}

void lk_transports_free(lk_comm *comm) {
    while (comm->transports) {
        lk_transport *transport = comm->transports;
        comm->transports = transport->next;
        lk_wait_guard *guard = transport->guard;
        if (guard)
            guard->transports--;
        if (guard && guard->context == transport)
            *guard = (lk_wait_guard){.transports = guard->transports};
        transport->kind->free(transport);
    }
}
