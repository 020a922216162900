/* NCCL in its non-blocking mode, for one communicator over all ranks. The data travels on
 * MPI_COMM_WORLD, which the library itself leaves alone. */
#include "kernels/math/convert.h"
#include "tests/cuda_double/double.h"

#include <mpi.h>
#include <unistd.h>

enum { MOST_RANKS = 8, MOST_OPERATIONS = 256, GROUPS_BEFORE_FAULT = 5 };

/* Also the tag of the message that a rank sends for it. */
typedef enum { SUM, REDUCE, BROADCAST, SEND, RECEIVE } verb;

typedef struct {
    verb verb;
    int peer; /* or root; -1 for a sum */
    size_t bytes;
    ncclDataType_t type;
    char *data;
} operation;

/* Each rank involved sends the other its operation, and behind that any data. */
typedef struct {
    operation *sent[MOST_RANKS], *received[MOST_RANKS];
    MPI_Request requests[2 * MOST_RANKS];
} meeting;

typedef struct {
    int count;
    bool posted;
    operation operations[MOST_OPERATIONS];
    meeting *meetings;
} group;

static struct ncclComm {
    int rank, size, device;
    int polls_left; /* until the latest call takes effect */
    ncclResult_t error;
    bool open, grouping, finished;
    group pending;
    const group *running;
    cudaStream_t stream;
} world;

static const char ID[] = "made by ncclGetUniqueId";

static bool is_faulty(const char *fault) {
    const char *chosen = getenv("CUDA_DOUBLE_NCCL");
    return world.rank == 1 && chosen && strcmp(chosen, fault) == 0;
}

static bool involves(const operation *op, int rank) {
    return rank != world.rank && (op->verb <= BROADCAST || rank == op->peer);
}

static verb counterpart(verb v) {
    return v == SEND ? RECEIVE : v == RECEIVE ? SEND : v;
}

static void post(const operation *op, meeting *m) {
    int bytes = (int)(sizeof *op + op->bytes);
    for (int rank = 0; rank < world.size; rank++) {
        MPI_Request *requests = &m->requests[2 * rank];
        requests[0] = requests[1] = MPI_REQUEST_NULL;
        m->sent[rank] = double_allocate((size_t)bytes);
        m->received[rank] = double_allocate((size_t)bytes);
        *m->sent[rank] = *op;
        memcpy(m->sent[rank] + 1, op->data, op->bytes);
        if (!involves(op, rank))
            continue;
        MPI_Isend(m->sent[rank], bytes, MPI_BYTE, rank, (int)op->verb, MPI_COMM_WORLD, requests);
        MPI_Irecv(m->received[rank], bytes, MPI_BYTE, rank, (int)counterpart(op->verb),
                  MPI_COMM_WORLD, requests + 1);
    }
}

static void add(const operation *op, const void *terms) {
    for (size_t i = 0; op->type == ncclFloat32 && i < op->bytes / sizeof(float); i++)
        ((float *)op->data)[i] += ((const float *)terms)[i];
    for (size_t i = 0; op->type == ncclFloat64 && i < op->bytes / sizeof(double); i++)
        ((double *)op->data)[i] += ((const double *)terms)[i];
    uint16_t *narrow = (uint16_t *)op->data;
    for (size_t i = 0; op->type == ncclBfloat16 && i < op->bytes / sizeof *narrow; i++)
        narrow[i] =
            lk_to_bf16(lk_from_bf16(narrow[i]) + lk_from_bf16(((const uint16_t *)terms)[i]));
}

static void conclude(const operation *op, meeting *m) {
    for (int rank = 0; rank < world.size; rank++) {
        const operation *theirs = involves(op, rank) ? m->received[rank] : m->sent[rank];
        DEMAND(theirs->bytes == op->bytes && theirs->type == op->type &&
               (op->verb > BROADCAST || theirs->peer == op->peer));
        if (op->verb == REDUCE && op->peer != world.rank)
            memset(op->data, 0xff, op->bytes); /* NaN, in case someone counts on it */
        else if (op->verb <= REDUCE && rank > 0)
            add(op, theirs + 1);
        else if (op->verb <= REDUCE || (op->verb != SEND && rank == op->peer))
            memcpy(op->data, theirs + 1, op->bytes);
        free(m->sent[rank]);
        free(m->received[rank]);
    }
}

static bool run_group(void *arguments) {
    group *g = arguments;
    if (!world.open) /* aborted */
        return true;
    DEMAND(!world.running || world.running == g);
    world.running = g;
    bool fault_is_due =
        double_counts.groups_run >= double_setting("CUDA_DOUBLE_NCCL_AFTER", GROUPS_BEFORE_FAULT);
    if (fault_is_due && is_faulty("error"))
        world.error = ncclRemoteError;
    if (fault_is_due && (is_faulty("error") || is_faulty("hang")))
        return false;
    if (!g->posted)
        g->meetings = double_allocate((size_t)g->count * sizeof(meeting));
    for (int i = 0; i < g->count && !g->posted; i++)
        post(&g->operations[i], &g->meetings[i]);
    g->posted = true;
    int done = true;
    for (int i = 0; i < g->count && done; i++)
        MPI_Testall(2 * world.size, g->meetings[i].requests, &done, MPI_STATUSES_IGNORE);
    for (int i = 0; i < g->count && done; i++)
        conclude(&g->operations[i], &g->meetings[i]);
    if (!done)
        return false;
    free(g->meetings);
    world.running = NULL;
    double_counts.groups_run++;
    return true;
}

static ncclResult_t take_a_while(void) {
    world.polls_left = 1 + (int)double_random(3);
    return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
    DEMAND(comm == &world && world.open);
    if (world.polls_left > 0 && --world.polls_left == 0 && world.pending.count > 0) {
        double_enqueue(world.stream, run_group, &world.pending, sizeof world.pending);
        world.pending.count = 0;
    }
    /* However lazy the streams are, a GPU does not leave another rank waiting for ever. */
    int wanted;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &wanted, MPI_STATUS_IGNORE);
    for (int i = 0; world.stream && !double_capturing() && i < (wanted ? 8 : 0); i++)
        double_nudge(world.stream);
    *state = world.polls_left > 0 ? ncclInProgress : world.error;
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    memcpy(id->internal, ID, sizeof ID);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
    DEMAND(!world.open && size <= MOST_RANKS && config->blocking == 0 && !strcmp(id.internal, ID));
    world = (struct ncclComm){
        .rank = rank, .size = size, .device = double_current_device(), .open = true};
    world.error = is_faulty("connect") ? ncclUnhandledCudaError : ncclSuccess;
    *comm = &world;
    return take_a_while();
}

ncclResult_t ncclGroupStart(void) {
    DEMAND(world.open && !world.finished && !world.grouping && world.polls_left == 0);
    world.grouping = true;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    world.grouping = false;
    double_counts.groups_issued++;
    return take_a_while();
}

static size_t size_of(ncclDataType_t type) {
    return type == ncclFloat64 ? 8 : type == ncclFloat32 ? 4 : type == ncclBfloat16 ? 2 : 1;
}

static ncclResult_t note(ncclComm_t comm, verb v, const void *data, size_t count,
                         ncclDataType_t type, int peer, cudaStream_t stream) {
    size_t bytes = count * size_of(type);
    DEMAND(comm == &world && world.grouping && world.pending.count < MOST_OPERATIONS);
    DEMAND(world.device == double_current_device() && double_on_device(data, bytes));
    DEMAND(!world.stream || stream == world.stream);
    world.stream = stream;
    world.pending.operations[world.pending.count++] =
        (operation){v, peer, bytes, type, (char *)data};
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *source, void *target, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    DEMAND(source == target && op == ncclSum);
    return note(comm, SUM, target, count, type, -1, stream);
}

ncclResult_t ncclBroadcast(const void *source, void *target, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
    DEMAND(source == target);
    return note(comm, BROADCAST, target, count, type, root, stream);
}

ncclResult_t ncclReduce(const void *source, void *target, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
    DEMAND(source == target && op == ncclSum);
    return note(comm, REDUCE, target, count, type, root, stream);
}

/* These two are in place only if the rank's own part lies where it does in the whole. */
ncclResult_t ncclReduceScatter(const void *source, void *target, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    const char *whole = source;
    size_t bytes = count * size_of(type);
    DEMAND(op == ncclSum && target == whole + (size_t)world.rank * bytes);
    for (int root = 0; root < world.size; root++)
        note(comm, REDUCE, whole + (size_t)root * bytes, count, type, root, stream);
    return ncclSuccess;
}

ncclResult_t ncclAllGather(const void *source, void *target, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
    char *whole = target;
    DEMAND(type == ncclUint8 && source == whole + (size_t)world.rank * count);
    for (int root = 0; root < world.size; root++)
        note(comm, BROADCAST, whole + (size_t)root * count, count, type, root, stream);
    return ncclSuccess;
}

ncclResult_t ncclSend(const void *source, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    return note(comm, SEND, source, count, type, peer, stream);
}

ncclResult_t ncclRecv(void *target, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    return note(comm, RECEIVE, target, count, type, peer, stream);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    DEMAND(comm == &world && world.open && world.polls_left == 0);
    world.finished = true;
    return take_a_while();
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    DEMAND(world.finished && world.polls_left == 0);
    return ncclCommAbort(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    DEMAND(comm == &world && world.open && !double_has_branched_graphs());
    world.open = false;
    while (double_setting("CUDA_DOUBLE_STUCK", 0))
        pause();
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclRemoteError ? "remote process exited or there was a network error"
                                     : "unhandled cuda error";
}

const char *ncclGetLastError(ncclComm_t comm) {
    (void)comm;
    return world.error == ncclUnhandledCudaError ? "invalid device ordinal" : "";
}
