/* The NCCL transport: one NCCL communicator, used from one thread on the device's comm stream.
 * Events tie that stream to the compute stream, so the host runs ahead of both.
 *
 * NCCL matches operations by their order alone, and none can overtake. That matters in a step that
 * has collectives in line, as batch norm makes, besides the buckets:
 * - In a recorded stretch the ranks check once that their orders agree. From then on it is one CUDA
 *   graph, with both kinds inside.
 * - Otherwise the hosts meet at each collective in line. Buckets are held back meanwhile, and those
 *   that every rank has by then start right after it. */
#include "comm/narrowing.h"
#include "comm/nccl/nccl_calls.h"
#include "comm/shared_graphs.h"
#include "comm/transport_kind.h"
#include "src/core/device.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* The host gets at most this many joins ahead of the GPU. It would otherwise fill the driver's
 * queue behind a stuck collective, and block where no watchdog runs. */
enum { JOINS_AHEAD = 2 };

typedef struct {
    void *event;
    const char *what;
    int64_t needs; /* see lk_wait */
} milestone;

/* A collective that command `position` of a stretch asks for. */
typedef struct {
    lk_nccl_operation operation;
    const char *what;
    int64_t position;
    lk_collective_place place;
} cue;

typedef struct {
    lk_transport base;
    const lk_nccl_calls *nccl;
    void *group;
    void *inputs_ready; /* event */
    milestone joins[JOINS_AHEAD];
    uint64_t join_count;
    const char *what; /* the latest operation */
    bool unjoined, holding;
    lk_nccl_operation *pending; /* not yet given to NCCL */
    size_t pending_count, pending_capacity;
    double next_poll;
    lk_narrowing narrowing;

    cue *script; /* of the stretch that is running */
    size_t cue_count, cue_capacity;
    bool rehearsing; /* collectives are only added to the script */
    lk_shared_graphs graphs;
} nccl_transport;

static lk_status check(const nccl_transport *self, lk_fault fault) {
    if (!fault)
        return LK_OK;
    const lk_comm *comm = self->base.comm;
    return lk_fail(LK_FAILED, "NCCL failed in '%s' on rank %d on %s: %s", self->what, comm->rank,
                   lk_comm_host(comm, comm->rank), fault);
}

static lk_status poll(lk_transport *transport) {
    nccl_transport *self = (nccl_transport *)transport;
    double now = lk_now();
    if (!self->group || now < self->next_poll)
        return LK_OK;
    self->next_poll = now + 0.001;
    return check(self, self->nccl->busy(self->group, &(bool){false}));
}

/* Until NCCL has digested a call, its work is not on the stream. */
static lk_status complete_call(nccl_transport *self, lk_fault fault) {
    LK_TRY(check(self, fault));
    lk_wait wait = lk_wait_begin(self->base.comm, LK_LANE_QUEUED, self->what);
    wait.needs = 0;
    for (;;) {
        bool busy;
        LK_TRY(check(self, self->nccl->busy(self->group, &busy)));
        if (!busy)
            return LK_OK;
        LK_TRY(lk_wait_more(&wait));
    }
}

static lk_status reach(nccl_transport *self, const milestone *point) {
    lk_wait wait = lk_wait_begin(self->base.comm, LK_LANE_QUEUED, point->what);
    wait.needs = point->needs;
    return lk_transport_wait_for(&self->base, &wait, point->event);
}

static lk_status start(nccl_transport *self, const lk_nccl_operation *operations, size_t count) {
    const lk_transport *base = &self->base;
    for (size_t i = 0; i < count; i++)
        if (operations[i].dtype == LK_BF16)
            LK_TRY(lk_narrow(&self->narrowing, base, operations[i].data));
    LK_TRY(lk_transport_order(base, self->inputs_ready, LK_STREAM_COMPUTE, LK_STREAM_COMM));
    void *stream = base->backend->stream(base->state, LK_STREAM_COMM);
    self->unjoined = true;
    return complete_call(self, self->nccl->start(self->group, operations, count, stream));
}

/* Makes the compute stream wait for all that NCCL has been given. */
static lk_status rejoin(nccl_transport *self, int64_t needs) {
    milestone *point = &self->joins[self->join_count++ % JOINS_AHEAD];
    LK_TRY(reach(self, point));
    point->what = self->what;
    point->needs = needs;
    self->unjoined = false;
    return lk_transport_order(&self->base, point->event, LK_STREAM_COMM, LK_STREAM_COMPUTE);
}

static lk_status settle(lk_transport *transport) {
    nccl_transport *self = (nccl_transport *)transport;
    return reach(self, &self->joins[(self->join_count + JOINS_AHEAD - 1) % JOINS_AHEAD]);
}

static lk_nccl_operation operation_on(lk_span span, lk_nccl_verb verb, lk_dtype dtype, int peer) {
    return (lk_nccl_operation){verb, (char *)span.buffer + span.offset, span.bytes, dtype,
                               .peer = peer};
}

static lk_status add_pending(nccl_transport *self, lk_nccl_operation operation) {
    LK_TRY(lk_reserve(&self->pending, &self->pending_capacity, self->pending_count + 1,
                      sizeof operation));
    self->pending[self->pending_count++] = operation;
    return LK_OK;
}

static lk_status start_oldest(nccl_transport *self, size_t count) {
    if (count == 0)
        return LK_OK;
    lk_status status = start(self, self->pending, count);
    self->pending_count -= count;
    memmove(self->pending, self->pending + count, self->pending_count * sizeof *self->pending);
    return status;
}

static lk_status start_pending(nccl_transport *self) {
    if (self->rehearsing)
        return lk_fail(LK_FAILED, "a collective call may only sum or broadcast");
    return start_oldest(self, self->pending_count);
}

static lk_status add_cue(nccl_transport *self, cue added) {
    LK_TRY(lk_reserve(&self->script, &self->cue_capacity, self->cue_count + 1, sizeof added));
    self->script[self->cue_count++] = added;
    return LK_OK;
}

static lk_status run_beside(nccl_transport *self, const char *what, lk_nccl_operation operation) {
    if (self->rehearsing)
        return add_cue(self, (cue){operation, what, .place = LK_BESIDE_KERNELS});
    self->what = what;
    LK_TRY(add_pending(self, operation));
    return self->holding ? LK_OK : start_pending(self);
}

static lk_status sum_beside(lk_transport *transport, const char *what, lk_span span,
                            lk_nccl_operation operation) {
    nccl_transport *self = (nccl_transport *)transport;
    if (operation.dtype == LK_BF16)
        LK_TRY(lk_narrowing_reserve(&self->narrowing, transport, span, &operation.data));
    return run_beside(self, what, operation);
}

static lk_status sum(lk_transport *transport, const char *what, lk_span span, lk_dtype dtype) {
    return sum_beside(transport, what, span, operation_on(span, LK_NCCL_SUM, dtype, 0));
}

static lk_status exchange(lk_transport *transport, const char *what, const lk_parcel *messages,
                          int count) {
    nccl_transport *self = (nccl_transport *)transport;
    LK_TRY(start_pending(self));
    self->what = what;
    for (const lk_parcel *message = messages; message < messages + count; message++) {
        lk_nccl_verb verb = message->send ? LK_NCCL_SEND : LK_NCCL_RECEIVE;
        LK_TRY(add_pending(self, operation_on(message->span, verb, LK_U8, message->peer)));
    }
    return start_pending(self);
}

static lk_nccl_operation operation_on_parts(const lk_comm *comm, lk_span span, lk_nccl_verb verb,
                                            lk_dtype dtype, const size_t *bounds) {
    lk_nccl_operation operation = operation_on(span, verb, dtype, 0);
    operation.bounds = bounds;
    operation.rank = comm->rank;
    operation.ranks = comm->size;
    return operation;
}

static lk_status reduce_scatter(lk_transport *transport, const char *what, lk_span span,
                                const size_t *bounds, lk_dtype dtype) {
    return sum_beside(transport, what, span,
                      operation_on_parts(transport->comm, span, LK_NCCL_SCATTER, dtype, bounds));
}

static lk_status gather_all(lk_transport *transport, const char *what, lk_span span,
                            const size_t *bounds) {
    nccl_transport *self = (nccl_transport *)transport;
    LK_TRY(start_pending(self));
    self->what = what;
    LK_TRY(add_pending(self,
                       operation_on_parts(transport->comm, span, LK_NCCL_GATHER, LK_U8, bounds)));
    return start_pending(self);
}

static lk_status join(lk_transport *transport) {
    nccl_transport *self = (nccl_transport *)transport;
    LK_TRY(start_pending(self));
    self->holding = false;
    LK_TRY(self->unjoined ? rejoin(self, transport->comm->started[LK_LANE_QUEUED]) : LK_OK);
    return lk_widen_all(&self->narrowing, transport);
}

/* What a rank with a stretch brings to a meeting, instead of the number of its pending sums. */
enum { OFFERS_STRETCH = -1 };

/* NCCL gives wrong results for operations that do not match. */
static lk_status meet(nccl_transport *self, const char *what, lk_nccl_operation operation,
                      int64_t *least) {
    lk_comm *comm = self->base.comm;
    uint64_t detail = operation.bytes * (uint64_t)comm->size + (uint64_t)operation.peer;
    return lk_comm_meet_least(comm, what, detail * 16 + operation.dtype, least);
}

static lk_status start_in_line(nccl_transport *self, const char *what,
                               lk_nccl_operation operation) {
    self->what = what;
    self->holding = true;
    LK_TRY(start(self, &operation, 1));
    return rejoin(self, self->base.at_last_stretch);
}

static lk_status run_in_line(nccl_transport *self, const char *what, lk_nccl_operation operation) {
    if (self->rehearsing)
        return add_cue(self, (cue){operation, what, .place = LK_IN_LINE});
    int64_t least = (int64_t)self->pending_count;
    LK_TRY(meet(self, what, operation, &least));
    if (least == OFFERS_STRETCH)
        LK_TRY(lk_compare_offers(&self->graphs, &self->base, what, (lk_offer){0},
                                 &(lk_shared_graph *){NULL}));
    LK_TRY(start_in_line(self, what, operation));
    return start_oldest(self, (size_t)lk_max64(least, 0));
}

static lk_status sum_now(lk_transport *transport, const char *what, lk_span span, lk_dtype dtype) {
    return run_in_line((nccl_transport *)transport, what,
                       operation_on(span, LK_NCCL_SUM, dtype, 0));
}

static lk_status broadcast_now(lk_transport *transport, const char *what, lk_span span, int root) {
    return run_in_line((nccl_transport *)transport, what,
                       operation_on(span, LK_NCCL_BROADCAST, LK_U8, root));
}

/* Runs the stretch's calls, once and for good, to learn which collectives they ask for this time.
 */
static lk_status rehearse(nccl_transport *self, const lk_stretch *stretch) {
    lk_status status = LK_OK;
    self->cue_count = 0;
    self->rehearsing = true;
    for (int64_t i = 0; status == LK_OK && i < stretch->length; i++) {
        size_t first = self->cue_count;
        status = lk_stretch_run_call(stretch, i);
        while (first < self->cue_count)
            self->script[first++].position = i;
    }
    self->rehearsing = false;
    return status;
}

static void add_to_offer(lk_offer *offer, const lk_nccl_operation *op, lk_collective_place place) {
    uint64_t words[] = {op->verb, op->bytes, op->dtype, (uint64_t)op->peer, place};
    offer->order = XXH3_64bits_withSeed(words, sizeof words, offer->order) | 1;
    offer->own = XXH3_64bits_withSeed(&op->data, sizeof op->data, offer->own ^ offer->order);
}

static lk_offer offer_for(const nccl_transport *self, const lk_stretch *stretch) {
    uint64_t words[] = {stretch->identity, (uint64_t)stretch->length, (uint64_t)stretch->occasion,
                        stretch->may_capture};
    lk_offer offer = {.own = XXH3_64bits(words, sizeof words), .may_capture = stretch->may_capture};
    for (size_t i = 0; i < self->pending_count; i++)
        add_to_offer(&offer, &self->pending[i], LK_BESIDE_KERNELS);
    for (size_t i = 0; i < self->cue_count; i++)
        add_to_offer(&offer, &self->script[i].operation, self->script[i].place);
    return offer;
}

typedef lk_status cue_function(nccl_transport *self, const cue *now);

static lk_status perform(nccl_transport *self, const lk_stretch *stretch, cue_function *follow) {
    size_t next = 0;
    for (int64_t i = 0; i < stretch->length; i++) {
        LK_TRY(lk_stretch_run_kernel(stretch, i));
        for (; next < self->cue_count && self->script[next].position == i; next++)
            LK_TRY(follow(self, &self->script[next]));
    }
    return LK_OK;
}

/* The ranks' orders differ. They have already met for the first cue. */
static lk_status follow_with_meetings(nccl_transport *self, const cue *now) {
    if (now == self->script)
        return start_in_line(self, now->what, now->operation);
    return now->place == LK_IN_LINE ? run_in_line(self, now->what, now->operation)
                                    : run_beside(self, now->what, now->operation);
}

/* A bucket just before a collective in line would hold that up, and the kernels with it. Just after
 * it, the bucket has until the next one. */
static lk_status queue_bucket(nccl_transport *self, const cue *now) {
    bool gives_way = now + 1 < self->script + self->cue_count && now[1].place == LK_IN_LINE;
    LK_TRY(add_pending(self, now->operation));
    return gives_way ? LK_OK : start_pending(self);
}

/* The first time. A kernel's first launch may block in the driver, where no watchdog runs, so the
 * host waits for the other ranks here. */
static lk_status follow_and_wait(nccl_transport *self, const cue *now) {
    if (now->place != LK_IN_LINE)
        return queue_bucket(self, now);
    LK_TRY(start_in_line(self, now->what, now->operation));
    LK_TRY(settle(&self->base));
    return start_pending(self);
}

/* The comm stream has joined the capture by waiting for the compute stream, and must come back. */
static lk_status rejoin_in_capture(nccl_transport *self) {
    if (!self->unjoined)
        return LK_OK;
    self->unjoined = false;
    return lk_transport_order(&self->base, self->inputs_ready, LK_STREAM_COMM, LK_STREAM_COMPUTE);
}

static lk_status follow_in_capture(nccl_transport *self, const cue *now) {
    if (now->place != LK_IN_LINE)
        return queue_bucket(self, now);
    LK_TRY(start(self, &now->operation, 1));
    LK_TRY(rejoin_in_capture(self));
    return start_pending(self);
}

static lk_status capture(nccl_transport *self, const lk_stretch *stretch, void **graph) {
    const lk_transport *base = &self->base;
    LK_TRY(lk_transport_check(base, base->backend->capture_begin(base->state)));
    lk_status status = perform(self, stretch, follow_in_capture);
    if (status == LK_OK)
        status = rejoin_in_capture(self);
    lk_fault fault = base->backend->capture_end(base->state, graph);
    return status != LK_OK ? status : lk_transport_check(base, fault);
}

static lk_status replay(nccl_transport *self, const lk_stretch *stretch, lk_shared_graph *shared) {
    const lk_transport *base = &self->base;
    if (self->unjoined)
        LK_TRY(rejoin(self, base->at_last_stretch));
    if (!shared->graph)
        LK_TRY(capture(self, stretch, &shared->graph));
    self->pending_count = 0;
    self->holding = true;
    LK_TRY(lk_transport_check(base, base->backend->graph_launch(base->state, shared->graph)));
    LK_TRY(lk_transport_order(base, self->inputs_ready, LK_STREAM_COMPUTE, LK_STREAM_COMM));
    return rejoin(self, base->at_last_stretch);
}

/* Its first collective is in line. */
static lk_status run_stretch(lk_transport *transport, const lk_stretch *stretch) {
    nccl_transport *self = (nccl_transport *)transport;
    LK_TRY(rehearse(self, stretch));
    const cue *first = self->script;
    lk_offer offer = offer_for(self, stretch);
    lk_shared_graph *shared = lk_settled_graph(&self->graphs, transport, offer, stretch->occasion);
    if (!shared) {
        LK_TRY(meet(self, first->what, first->operation, &(int64_t){OFFERS_STRETCH}));
        LK_TRY(lk_compare_offers(&self->graphs, transport, first->what, offer, &shared));
    }
    if (!shared)
        return perform(self, stretch, follow_with_meetings);
    self->what = first->what;
    transport->at_last_stretch = ++transport->comm->started[LK_LANE_QUEUED];
    return shared->capture ? replay(self, stretch, shared)
                           : perform(self, stretch, follow_and_wait);
}

static void abort_transport(lk_transport *transport) {
    nccl_transport *self = (nccl_transport *)transport;
    lk_shared_graphs_drop(&self->graphs, transport);
    if (self->group)
        self->nccl->abort(self->group);
    self->group = NULL;
}

static void close_group(nccl_transport *self) {
    self->what = "closing NCCL";
    bool idle = self->group && !self->base.comm->failure[0] && settle(&self->base) == LK_OK;
    lk_shared_graphs_drop(&self->graphs, &self->base);
    if (idle && complete_call(self, self->nccl->finish(self->group)) == LK_OK)
        self->nccl->close(self->group);
    else
        abort_transport(&self->base);
}

static void free_transport(lk_transport *transport) {
    nccl_transport *self = (nccl_transport *)transport;
    close_group(self);
    if (!transport->comm->failure[0]) /* or else this could wait for ever */
        lk_narrowing_free(&self->narrowing, transport);
    if (self->inputs_ready)
        transport->backend->event_free(transport->state, self->inputs_ready);
    for (int i = 0; i < JOINS_AHEAD; i++)
        if (self->joins[i].event)
            transport->backend->event_free(transport->state, self->joins[i].event);
    free(self->pending);
    free(self->script);
    free(self);
}

static const lk_transport_kind kind = {
    .sum = sum,
    .exchange = exchange,
    .reduce_scatter = reduce_scatter,
    .gather_all = gather_all,
    .sum_now = sum_now,
    .broadcast_now = broadcast_now,
    .poll = poll,
    .join = join,
    .run_stretch = run_stretch,
    .settle = settle,
    .abort = abort_transport,
    .free = free_transport,
};

/* All that a rank does on its own. Rank 0 makes the id. */
static lk_status prepare(nccl_transport *self, lk_nccl_id *id) {
    const lk_transport *base = &self->base;
    void *module = lk_module_open("nccl");
    if (!module || !(self->nccl = dlsym(module, "lk_nccl_table")))
        return lk_fail(LK_BAD_INPUT, "%s; without NCCL, use --transport mpi",
                       module ? dlerror() : lk_error());
    LK_TRY(lk_transport_check(base, base->backend->event_new(base->state, &self->inputs_ready)));
    for (int i = 0; i < JOINS_AHEAD; i++)
        LK_TRY(
            lk_transport_check(base, base->backend->event_new(base->state, &self->joins[i].event)));
    return base->comm->rank == 0 ? check(self, self->nccl->new_id(id)) : LK_OK;
}

/* NCCL opens its connections on first use, so one operation is part of connecting. */
static lk_status connect_group(nccl_transport *self, const lk_nccl_id *id, lk_span probe) {
    const lk_transport *base = &self->base;
    /* This also makes the device current. */
    LK_TRY(lk_transport_check(base, base->backend->wait(base->state, LK_STREAM_COMM)));
    LK_TRY(complete_call(self,
                         self->nccl->open(id, base->comm->rank, base->comm->size, &self->group)));
    LK_TRY(sum(&self->base, self->what, probe, LK_F32));
    LK_TRY(join(&self->base));
    LK_TRY(settle(&self->base));
    return check(self, self->nccl->busy(self->group, &(bool){false}));
}

static lk_status connect_with_advice(nccl_transport *self, const lk_nccl_id *id, lk_span probe) {
    lk_comm *comm = self->base.comm;
    /* In the list, so that waits see its errors and a timeout aborts it. */
    comm->transports = &self->base;
    lk_status status = connect_group(self, id, probe);
    comm->transports = self->base.next;
    if (status == LK_OK)
        return LK_OK;
    lk_comm_break(comm, lk_error());
    abort_transport(&self->base);
    return lk_fail(LK_FAILED,
                   "%s. Let each rank see all GPUs of its node (under Slurm, --gpus-per-node and "
                   "--gpu-bind=none), name the network in NCCL_SOCKET_IFNAME, or use --transport "
                   "mpi; NCCL_DEBUG=INFO says more",
                   comm->failure);
}

static lk_status open_transport(nccl_transport *self) {
    const lk_transport *base = &self->base;
    lk_nccl_id id = {0};
    lk_span probe = {.bytes = 256};
    lk_status status = prepare(self, &id);
    if (status == LK_OK)
        status = lk_transport_check(
            base, base->backend->allocate(base->state, probe.bytes, &probe.buffer));
    if (status == LK_OK && !probe.buffer)
        status = lk_fail(LK_OUT_OF_MEMORY, "out of GPU memory while starting NCCL");
    status = lk_comm_agree(base->comm, status);
    if (status == LK_OK)
        status = lk_comm_broadcast(base->comm, self->what, &id, sizeof id, 0);
    if (status == LK_OK)
        status = connect_with_advice(self, &id, probe);
    if (probe.buffer)
        base->backend->release(base->state, probe.buffer);
    return status;
}

lk_transport *lk_nccl_transport(lk_transport base) {
    nccl_transport *self = lk_allocate(1, sizeof *self);
    if (!self) {
        lk_comm_agree(base.comm, LK_OUT_OF_MEMORY);
        return NULL;
    }
    *self = (nccl_transport){.base = base, .what = "connecting the GPUs"};
    self->base.kind = &kind;
    self->base.name = "NCCL";
    self->base.narrows = true;
    if (open_transport(self) == LK_OK)
        return &self->base;
    free_transport(&self->base);
    return NULL;
}
