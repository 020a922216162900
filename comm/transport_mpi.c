/* The MPI transport. Operations wait in a queue and run in order, each time it is polled. A GPU's
 * data goes through pinned host memory, copied on the comm stream while backward goes on. */
#include "comm/host_sum.h"
#include "comm/transport_kind.h"

#include <stdlib.h>
#include <string.h>

typedef enum { SUM, EXCHANGE } operation_type;

/* A stretch of an operation's memory, which this rank sends, receives or both. */
typedef struct {
    lk_span span;
    char *host;
    int peer;
    bool outgoing, incoming;
} part;

/* Operations are reused after each join, with their memory, so a steady step allocates nothing. */
typedef struct {
    operation_type type;
    const char *what;
    lk_dtype dtype;
    lk_sum_verb verb;
    const size_t *bounds;
    part *parts;
    size_t part_count, part_capacity;
    void *staging;
    size_t staging_bytes;
    void *on_host; /* event: the outgoing parts are in `staging`, and its last use is over */
} operation;

typedef struct {
    lk_transport base;
    operation *queue;
    size_t queued, finished, made, capacity;
    operation direct; /* for the calls that overtake the queue */
    void *event;
    lk_host_sum *sums[LK_LANE_COUNT];

    /* The operation at the head of the queue moves each part one piece at a time. */
    bool running;
    size_t position;
    MPI_Request *requests;
    size_t request_count, request_capacity;
    uint64_t rounds; /* ever finished: a sign of progress */
} mpi_transport;

static bool staged(const mpi_transport *self) {
    return !self->base.backend->host_memory;
}

static lk_status check(const mpi_transport *self, lk_fault fault) {
    return lk_transport_check(&self->base, fault);
}

static lk_status copy_part(mpi_transport *self, const part *stretch, lk_stream stream,
                           lk_direction direction) {
    lk_span span = stretch->span;
    if (span.bytes == 0)
        return LK_OK;
    return check(self, self->base.backend->copy(self->base.state, stream, direction, span.buffer,
                                                span.offset, stretch->host, span.bytes));
}

static lk_status grow_staging(mpi_transport *self, operation *op, size_t bytes, lk_stream stream) {
    const lk_backend *backend = self->base.backend;
    if (!op->on_host)
        LK_TRY(check(self, backend->event_new(self->base.state, &op->on_host)));
    if (bytes <= op->staging_bytes)
        return LK_OK;
    if (op->staging) {
        LK_TRY(check(self, backend->wait(self->base.state, stream)));
        backend->release_pinned(self->base.state, op->staging);
    }
    op->staging = NULL;
    op->staging_bytes = 0;
    LK_TRY(check(self, backend->allocate_pinned(self->base.state, bytes, &op->staging)));
    if (!op->staging)
        return lk_fail(LK_OUT_OF_MEMORY, "out of pinned host memory for %zu bytes", bytes);
    op->staging_bytes = bytes;
    return LK_OK;
}

/* Gives each part its host address, and on a GPU starts the copies to there. */
static lk_status bring_to_host(mpi_transport *self, operation *op, lk_stream stream) {
    size_t bytes = 0;
    for (part *stretch = op->parts; stretch < op->parts + op->part_count; stretch++) {
        bytes += stretch->span.bytes;
        if (!staged(self))
            stretch->host = (char *)stretch->span.buffer + stretch->span.offset;
    }
    if (!staged(self))
        return LK_OK;
    LK_TRY(grow_staging(self, op, bytes ? bytes : 1, stream));
    if (stream != LK_STREAM_COMPUTE)
        LK_TRY(lk_transport_order(&self->base, self->event, LK_STREAM_COMPUTE, stream));
    char *next = op->staging;
    for (part *stretch = op->parts; stretch < op->parts + op->part_count; stretch++) {
        stretch->host = next;
        next += stretch->span.bytes;
        if (stretch->outgoing)
            LK_TRY(copy_part(self, stretch, stream, LK_TO_HOST));
    }
    return check(self, self->base.backend->event_record(self->base.state, op->on_host, stream));
}

static lk_status return_to_device(mpi_transport *self, const operation *op, lk_stream stream) {
    for (size_t i = 0; staged(self) && i < op->part_count; i++)
        if (op->parts[i].incoming)
            LK_TRY(copy_part(self, &op->parts[i], stream, LK_TO_DEVICE));
    return LK_OK;
}

static int start_piece(const mpi_transport *self, const part *stretch, MPI_Request *request) {
    MPI_Comm lane = self->base.comm->lane[LK_LANE_QUEUED];
    char *data = stretch->host + self->position;
    int bytes = (int)lk_piece(stretch->span.bytes - self->position);
    if (stretch->outgoing)
        return MPI_Isend(data, bytes, MPI_BYTE, stretch->peer, LK_TAG_EXCHANGE, lane, request);
    return MPI_Irecv(data, bytes, MPI_BYTE, stretch->peer, LK_TAG_EXCHANGE, lane, request);
}

/* Starts the next piece of every part that has one. */
static lk_status start_round(mpi_transport *self, const operation *op) {
    LK_TRY(
        lk_reserve(&self->requests, &self->request_capacity, op->part_count, sizeof(MPI_Request)));
    for (size_t i = 0; i < op->part_count; i++) {
        if (op->parts[i].span.bytes <= self->position)
            continue;
        MPI_Request *request = &self->requests[self->request_count++];
        LK_TRY(lk_mpi_check(self->base.comm, op->what, start_piece(self, &op->parts[i], request)));
    }
    self->position += LK_PIECE_BYTES;
    return LK_OK;
}

static lk_status move_pieces(mpi_transport *self, const operation *op, bool *done) {
    for (;;) {
        if (self->request_count == 0)
            LK_TRY(start_round(self, op));
        *done = self->request_count == 0;
        if (*done)
            return LK_OK;
        int arrived;
        LK_TRY(lk_mpi_check(
            self->base.comm, op->what,
            MPI_Testall((int)self->request_count, self->requests, &arrived, MPI_STATUSES_IGNORE)));
        if (!arrived)
            return LK_OK;
        self->request_count = 0;
        self->rounds++;
    }
}

static lk_terms terms_of(const operation *op) {
    return (lk_terms){op->what,  op->parts->host, op->parts->span.bytes,
                      op->dtype, op->verb,        op->bounds};
}

/* Sets `running` once the operation's data is in host memory. */
static lk_status try_to_start(mpi_transport *self, const operation *op) {
    const lk_transport *base = &self->base;
    self->running = true;
    if (staged(self))
        LK_TRY(check(self, base->backend->event_query(base->state, op->on_host, &self->running)));
    lk_host_sum *sum = self->sums[LK_LANE_QUEUED];
    if (self->running && op->type == SUM)
        sum->begin(sum, terms_of(op));
    return LK_OK;
}

static lk_status poll(lk_transport *transport) {
    mpi_transport *self = (mpi_transport *)transport;
    for (; self->finished < self->queued; self->finished++) {
        const operation *op = &self->queue[self->finished];
        if (!self->running)
            LK_TRY(try_to_start(self, op));
        if (!self->running)
            return LK_OK;
        bool done;
        lk_host_sum *sum = self->sums[LK_LANE_QUEUED];
        LK_TRY(op->type == SUM ? sum->advance(sum, &self->rounds, &done)
                               : move_pieces(self, op, &done));
        if (!done)
            return LK_OK;
        self->running = false;
        self->position = 0;
        LK_TRY(return_to_device(self, op, LK_STREAM_COMM));
    }
    return LK_OK;
}

static lk_status join(lk_transport *transport) {
    mpi_transport *self = (mpi_transport *)transport;
    if (self->queued == 0)
        return LK_OK;
    LK_TRY(poll(transport));
    while (self->finished < self->queued) {
        size_t head = self->finished;
        uint64_t rounds = self->rounds;
        lk_wait wait = lk_wait_begin(transport->comm, LK_LANE_QUEUED, self->queue[head].what);
        while (self->finished == head && self->rounds == rounds)
            LK_TRY(lk_wait_more(&wait)); /* which polls */
    }
    self->queued = self->finished = 0;
    if (!staged(self))
        return LK_OK;
    return lk_transport_order(transport, self->event, LK_STREAM_COMM, LK_STREAM_COMPUTE);
}

static lk_status prepare(operation *op, operation_type type, const char *what, size_t parts) {
    op->type = type;
    op->what = what;
    op->part_count = parts;
    return lk_reserve(&op->parts, &op->part_capacity, parts, sizeof(part));
}

/* The next place in the queue. Fill its parts, then call `enqueue`. */
static operation *next_operation(mpi_transport *self, operation_type type, const char *what,
                                 size_t parts) {
    if (self->queued == self->made) {
        if (lk_reserve(&self->queue, &self->capacity, self->made + 1, sizeof(operation)) != LK_OK)
            return NULL;
        self->queue[self->made++] = (operation){0};
    }
    operation *op = &self->queue[self->queued];
    return prepare(op, type, what, parts) == LK_OK ? op : NULL;
}

static lk_status enqueue(mpi_transport *self, operation *op) {
    LK_TRY(bring_to_host(self, op, LK_STREAM_COMM));
    self->queued++;
    return poll(&self->base);
}

static lk_status queue_sum(lk_transport *transport, const char *what, lk_span span, lk_dtype dtype,
                           lk_sum_verb verb, const size_t *bounds) {
    mpi_transport *self = (mpi_transport *)transport;
    operation *op = next_operation(self, SUM, what, 1);
    if (!op)
        return lk_error_status();
    op->dtype = dtype;
    op->verb = verb;
    op->bounds = bounds;
    op->parts[0] = (part){.span = span, .outgoing = true, .incoming = true};
    return enqueue(self, op);
}

static lk_status sum(lk_transport *transport, const char *what, lk_span span, lk_dtype dtype) {
    return queue_sum(transport, what, span, dtype, LK_SUM_ALL, NULL);
}

static lk_status reduce_scatter(lk_transport *transport, const char *what, lk_span span,
                                const size_t *bounds, lk_dtype dtype) {
    return queue_sum(transport, what, span, dtype, LK_SUM_SCATTER, bounds);
}

static lk_status gather_all(lk_transport *transport, const char *what, lk_span span,
                            const size_t *bounds) {
    return queue_sum(transport, what, span, LK_U8, LK_SUM_GATHER, bounds);
}

static lk_status gather_in_node(lk_transport *transport, const char *what, lk_span span,
                                const size_t *bounds) {
    return queue_sum(transport, what, span, LK_U8, LK_SUM_GATHER_IN_NODE, bounds);
}

static lk_status exchange(lk_transport *transport, const char *what, const lk_parcel *messages,
                          int count) {
    mpi_transport *self = (mpi_transport *)transport;
    operation *op = next_operation(self, EXCHANGE, what, (size_t)count);
    if (!op)
        return lk_error_status();
    for (int i = 0; i < count; i++)
        op->parts[i] = (part){.span = messages[i].span,
                              .peer = messages[i].peer,
                              .outgoing = messages[i].send,
                              .incoming = !messages[i].send};
    return enqueue(self, op);
}

/* Uses the compute stream, because the comm stream may be busy with buckets. */
static lk_status fetch_now(mpi_transport *self, const char *what, part stretch) {
    LK_TRY(prepare(&self->direct, SUM, what, 1));
    self->direct.parts[0] = stretch;
    LK_TRY(bring_to_host(self, &self->direct, LK_STREAM_COMPUTE));
    lk_wait wait = lk_wait_begin(self->base.comm, LK_LANE_DIRECT, what);
    return lk_transport_wait_for(&self->base, &wait, self->direct.on_host);
}

static lk_status sum_on_host(mpi_transport *self, lk_terms terms) {
    lk_comm *comm = self->base.comm;
    lk_host_sum *sum = self->sums[LK_LANE_DIRECT];
    const char *what = terms.what;
    LK_TRY(lk_comm_meet(comm, what, terms.bytes + (terms.dtype == LK_F64)));
    sum->begin(sum, terms);
    lk_wait wait = lk_wait_begin(comm, LK_LANE_DIRECT, what);
    for (;;) {
        uint64_t steps = 0;
        bool done;
        LK_TRY(sum->advance(sum, &steps, &done));
        if (done)
            return LK_OK;
        if (steps > 0)
            wait = lk_wait_begin(comm, LK_LANE_DIRECT, what);
        LK_TRY(lk_wait_more(&wait));
    }
}

static lk_status sum_now(lk_transport *transport, const char *what, lk_span span, lk_dtype dtype) {
    mpi_transport *self = (mpi_transport *)transport;
    LK_TRY(fetch_now(self, what, (part){.span = span, .outgoing = true, .incoming = true}));
    self->direct.dtype = dtype;
    LK_TRY(sum_on_host(self, terms_of(&self->direct)));
    return return_to_device(self, &self->direct, LK_STREAM_COMPUTE);
}

static lk_status broadcast_now(lk_transport *transport, const char *what, lk_span span, int root) {
    mpi_transport *self = (mpi_transport *)transport;
    bool is_root = transport->comm->rank == root;
    LK_TRY(fetch_now(self, what, (part){.span = span, .outgoing = is_root, .incoming = !is_root}));
    LK_TRY(lk_comm_broadcast(transport->comm, what, self->direct.parts->host, span.bytes, root));
    return return_to_device(self, &self->direct, LK_STREAM_COMPUTE);
}

static void free_operation(const lk_transport *transport, operation *op) {
    if (op->staging)
        transport->backend->release_pinned(transport->state, op->staging);
    if (op->on_host)
        transport->backend->event_free(transport->state, op->on_host);
    free(op->parts);
}

static void free_transport(lk_transport *transport) {
    mpi_transport *self = (mpi_transport *)transport;
    lk_courier_free(transport->courier);
    if (self->event) {
        transport->backend->wait(transport->state, LK_STREAM_COMM);
        transport->backend->wait(transport->state, LK_STREAM_COMPUTE);
        transport->backend->event_free(transport->state, self->event);
    }
    if (transport->comm->failure[0]) /* MPI may still use the buffers of unfinished operations */
        return;
    for (size_t i = 0; i < self->made; i++)
        free_operation(transport, &self->queue[i]);
    free_operation(transport, &self->direct);
    for (int lane = 0; lane < LK_LANE_COUNT; lane++)
        if (self->sums[lane])
            self->sums[lane]->free(self->sums[lane]);
    free(self->queue);
    free(self->requests);
    free(self);
}

static const lk_transport_kind kind = {
    .sum = sum,
    .exchange = exchange,
    .reduce_scatter = reduce_scatter,
    .gather_all = gather_all,
    .gather_in_node = gather_in_node,
    .sum_now = sum_now,
    .broadcast_now = broadcast_now,
    .poll = poll,
    .join = join,
    .free = free_transport,
};

static lk_status open_transport(mpi_transport *self) {
    lk_transport *base = &self->base;
    lk_fault fault = staged(self) ? base->backend->event_new(base->state, &self->event) : NULL;
    LK_TRY(lk_comm_agree(base->comm, check(self, fault)));
    for (int lane = 0; lane < LK_LANE_COUNT; lane++)
        if (!(self->sums[lane] = lk_host_sum_new(base->comm, lane)))
            return lk_error_status();
    base->name = self->sums[LK_LANE_QUEUED]->name;
    double gpus = staged(self);
    LK_TRY(lk_comm_sum(base->comm, "choosing the transport", &gpus, 1));
    base->node_ranks = gpus > 0 ? 1 : self->sums[LK_LANE_QUEUED]->node_ranks;
    base->narrows = self->sums[LK_LANE_QUEUED]->over_network;
    if (!staged(self) && self->sums[LK_LANE_QUEUED]->over_network) /* a GPU leaves the host free */
        base->courier = lk_courier_new(base);
    return LK_OK;
}

lk_transport *lk_mpi_transport(lk_transport base) {
    mpi_transport *self = lk_allocate(1, sizeof *self);
    if (!self) {
        lk_comm_agree(base.comm, LK_OUT_OF_MEMORY);
        return NULL;
    }
    self->base = base;
    self->base.kind = &kind;
    if (open_transport(self) == LK_OK)
        return &self->base;
    free_transport(&self->base);
    return NULL;
}
