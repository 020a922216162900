#include "comm/nccl/nccl_calls.h"

#include <nccl.h>
#include <pthread.h>
#include <string.h>
#include <time.h>

_Static_assert(sizeof(ncclUniqueId) == sizeof(lk_nccl_id), "NCCL's id has changed its size");

static lk_fault check(ncclComm_t group, ncclResult_t result) {
    if (result == ncclSuccess || result == ncclInProgress)
        return NULL;
    const char *detail = ncclGetLastError(group);
    return lk_faultf("%s%s%s", ncclGetErrorString(result), detail && *detail ? ": " : "",
                     detail ? detail : "");
}

static lk_fault new_id(lk_nccl_id *id) {
    return check(NULL, ncclGetUniqueId((ncclUniqueId *)id));
}

static lk_fault open_group(const lk_nccl_id *id, int rank, int size, void **group) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclUniqueId unique;
    memcpy(&unique, id, sizeof unique);
    return check(NULL, ncclCommInitRankConfig((ncclComm_t *)group, size, unique, rank, &config));
}

static lk_fault is_busy(void *group, bool *busy) {
    ncclResult_t state = ncclSuccess, result = ncclCommGetAsyncError(group, &state);
    *busy = state == ncclInProgress;
    return check(group, result == ncclSuccess ? state : result);
}

static ncclDataType_t type_of(const lk_nccl_operation *op) {
    return op->dtype == LK_F64 ? ncclFloat64 : op->dtype == LK_BF16 ? ncclBfloat16 : ncclFloat32;
}

/* Bytes are those of the sum before any narrowing. */
static size_t count_of(const lk_nccl_operation *op, size_t bytes) {
    return bytes / (op->dtype == LK_F64 ? sizeof(double) : sizeof(float));
}

static char *part_of(const lk_nccl_operation *op, int rank) {
    return (char *)op->data + op->bounds[rank] / (op->dtype == LK_BF16 ? 2 : 1);
}

static bool has_equal_parts(const lk_nccl_operation *op) {
    bool equal = true;
    for (int rank = 0; rank <= op->ranks; rank++)
        equal &= op->bounds[rank] == op->bounds[1] * (size_t)rank;
    return equal;
}

/* NCCL's own reduce-scatter and all-gather need equal parts. Others each go to or from a root. */
static ncclResult_t start_parts(ncclComm_t group, const lk_nccl_operation *op,
                                cudaStream_t stream) {
    char *data = op->data, *own = part_of(op, op->rank);
    bool sums = op->verb == LK_NCCL_SCATTER;
    if (has_equal_parts(op))
        return sums ? ncclReduceScatter(data, own, count_of(op, op->bounds[1]), type_of(op),
                                        ncclSum, group, stream)
                    : ncclAllGather(own, data, op->bounds[1], ncclUint8, group, stream);
    ncclResult_t result = ncclSuccess;
    for (int root = 0; root < op->ranks && !check(group, result); root++) {
        char *part = part_of(op, root);
        size_t bytes = op->bounds[root + 1] - op->bounds[root];
        if (bytes > 0)
            result = sums ? ncclReduce(part, part, count_of(op, bytes), type_of(op), ncclSum, root,
                                       group, stream)
                          : ncclBroadcast(part, part, bytes, ncclUint8, root, group, stream);
    }
    return result;
}

static ncclResult_t start_one(ncclComm_t group, const lk_nccl_operation *op, cudaStream_t stream) {
    if (op->bounds)
        return start_parts(group, op, stream);
    if (op->verb == LK_NCCL_SUM)
        return ncclAllReduce(op->data, op->data, count_of(op, op->bytes), type_of(op), ncclSum,
                             group, stream);
    if (op->verb == LK_NCCL_BROADCAST)
        return ncclBroadcast(op->data, op->data, op->bytes, ncclUint8, op->peer, group, stream);
    if (op->verb == LK_NCCL_SEND)
        return ncclSend(op->data, op->bytes, ncclUint8, op->peer, group, stream);
    return ncclRecv(op->data, op->bytes, ncclUint8, op->peer, group, stream);
}

static lk_fault start(void *group, const lk_nccl_operation *operations, size_t count,
                      void *stream) {
    lk_fault fault = check(group, ncclGroupStart());
    if (fault)
        return fault;
    for (size_t i = 0; i < count && !fault; i++)
        if (operations[i].bytes > 0)
            fault = check(group, start_one(group, &operations[i], stream));
    ncclResult_t ended = ncclGroupEnd();
    return fault ? fault : check(group, ended);
}

static lk_fault finish(void *group) {
    return check(group, ncclCommFinalize(group));
}

static void close_group(void *group) {
    ncclCommDestroy(group);
}

static void *abort_and_wait(void *group) {
    ncclCommAbort(group);
    return NULL;
}

/* ncclCommAbort stops the kernels first, but may then wait for the node's other ranks, even in
 * non-blocking mode. A frozen one must not keep this rank from reporting the failure. */
static void abort_group(void *group) {
    enum { PATIENCE_SECONDS = 5 };
    pthread_t thread;
    if (pthread_create(&thread, NULL, abort_and_wait, group) != 0) {
        abort_and_wait(group);
        return;
    }
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += PATIENCE_SECONDS;
    if (pthread_timedjoin_np(thread, NULL, &deadline) != 0)
        pthread_detach(thread);
}

LK_EXPORT const lk_nccl_calls lk_nccl_table = {
    .new_id = new_id,
    .open = open_group,
    .busy = is_busy,
    .start = start,
    .finish = finish,
    .close = close_group,
    .abort = abort_group,
};
