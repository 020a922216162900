/* Collectives on host memory, which return when they are done. */
#include "comm/watchdog.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

typedef struct {
    uint64_t signature;
    lk_position position;
} arrival;

/* Without the memory this rank cannot take part, so the others are told. */
static lk_status reserve_staging(lk_comm *comm, size_t bytes) {
    lk_status status = lk_reserve(&comm->staging, &comm->staging_bytes, bytes, 1);
    return status == LK_OK ? LK_OK : lk_comm_break(comm, lk_error());
}

static lk_status stage(lk_comm *comm, const void *data, size_t bytes) {
    LK_TRY(reserve_staging(comm, bytes));
    memcpy(comm->staging, data, bytes);
    return LK_OK;
}

/* Waits for the request that `code` came from, and copies its result out. */
static lk_status collect(lk_comm *comm, const char *what, int code, MPI_Request *request,
                         void *data, size_t bytes) {
    LK_TRY(lk_wait_request(comm, what, code, request));
    memcpy(data, comm->staging, bytes);
    return LK_OK;
}

/* This rank's `bytes` are in their place in `all` already. */
static lk_status gather_unchecked(lk_comm *comm, const char *what, size_t bytes, void *all) {
    size_t total = bytes * (size_t)comm->size;
    LK_TRY(stage(comm, all, total));
    MPI_Request request;
    int code = MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, comm->staging, (int)bytes, MPI_BYTE,
                              comm->lane[LK_LANE_DIRECT], &request);
    return collect(comm, what, code, &request, all, total);
}

static lk_status broadcast_unchecked(lk_comm *comm, const char *what, void *data, size_t bytes,
                                     int root) {
    bool sends = comm->rank == root;
    for (size_t done = 0; done < bytes; done += LK_PIECE_BYTES) {
        size_t piece = lk_piece(bytes - done);
        char *place = (char *)data + done;
        LK_TRY(sends ? stage(comm, place, piece) : reserve_staging(comm, piece));
        MPI_Request request;
        int code = MPI_Ibcast(comm->staging, (int)piece, MPI_BYTE, root, comm->lane[LK_LANE_DIRECT],
                              &request);
        LK_TRY(collect(comm, what, code, &request, place, sends ? 0 : piece));
    }
    return LK_OK;
}

/* For types of eight bytes. */
static lk_status reduce_unchecked(lk_comm *comm, const char *what, void *values, size_t bytes,
                                  MPI_Datatype type, MPI_Op operation) {
    for (size_t done = 0; done < bytes; done += LK_PIECE_BYTES) {
        size_t piece = lk_piece(bytes - done);
        LK_TRY(stage(comm, (char *)values + done, piece));
        MPI_Request request;
        int code = MPI_Iallreduce(MPI_IN_PLACE, comm->staging, (int)(piece / 8), type, operation,
                                  comm->lane[LK_LANE_DIRECT], &request);
        LK_TRY(collect(comm, what, code, &request, (char *)values + done, piece));
    }
    return LK_OK;
}

static lk_status report_mismatch(lk_comm *comm, const char *what, uint64_t signature) {
    lk_wait wait = lk_wait_begin(comm, LK_LANE_DIRECT, what);
    arrival mine = {signature, lk_position_of(&wait)};
    arrival *all = lk_allocate((size_t)comm->size, sizeof mine);
    if (all)
        all[comm->rank] = mine;
    if (all && gather_unchecked(comm, what, sizeof mine, all) == LK_OK) {
        int other = 1;
        while (all[other].signature == all[0].signature)
            other++;
        lk_report_divergence(comm, 0, &all[0].position, other, &all[other].position);
    }
    free(all);
    return lk_comm_break(comm, lk_error());
}

lk_status lk_comm_meet_least(lk_comm *comm, const char *what, uint64_t detail, int64_t *least) {
    LK_TRY(lk_comm_usable(comm));
    if (comm->size == 1)
        return LK_OK;
    comm->started[LK_LANE_DIRECT]++;
    int64_t signature = (int64_t)(XXH3_64bits_withSeed(what, strlen(what), detail) >> 1);
    int64_t words[] = {signature, -signature, *least};
    LK_TRY(reduce_unchecked(comm, what, words, sizeof words, MPI_INT64_T, MPI_MIN));
    *least = words[2];
    return words[0] == -words[1] ? LK_OK : report_mismatch(comm, what, (uint64_t)signature);
}

lk_status lk_comm_meet(lk_comm *comm, const char *what, uint64_t detail) {
    return lk_comm_meet_least(comm, what, detail, &(int64_t){0});
}

lk_status lk_comm_sum(lk_comm *comm, const char *what, double *values, int64_t count) {
    LK_TRY(lk_comm_meet(comm, what, (uint64_t)count));
    if (comm->size == 1)
        return LK_OK;
    return reduce_unchecked(comm, what, values, (size_t)count * sizeof *values, MPI_DOUBLE,
                            MPI_SUM);
}

lk_status lk_comm_broadcast(lk_comm *comm, const char *what, void *data, size_t bytes, int root) {
    LK_TRY(lk_comm_meet(comm, what, bytes * (uint64_t)lk_comm_size(comm) + (uint64_t)root));
    if (root < 0 || root >= comm->size)
        return lk_fail(LK_BAD_INPUT, "%s: the root is %d, but the ranks are 0 to %d", what, root,
                       comm->size - 1);
    return comm->size == 1 ? LK_OK : broadcast_unchecked(comm, what, data, bytes, root);
}

lk_status lk_comm_gather_all(lk_comm *comm, const char *what, const void *mine, size_t bytes,
                             void *all) {
    LK_TRY(lk_comm_meet(comm, what, bytes));
    if (bytes == 0)
        return LK_OK;
    memmove((char *)all + (size_t)comm->rank * bytes, mine, bytes);
    if (comm->size == 1)
        return LK_OK;
    if (bytes * (size_t)comm->size <= LK_PIECE_BYTES)
        return gather_unchecked(comm, what, bytes, all);
    for (int root = 0; root < comm->size; root++)
        LK_TRY(broadcast_unchecked(comm, what, (char *)all + (size_t)root * bytes, bytes, root));
    return LK_OK;
}

lk_status lk_comm_agree(lk_comm *comm, lk_status status) {
    const char *what = "lk_comm_agree";
    if (!comm || comm->size == 1 || (comm->failure[0] && status != LK_OK))
        return status == LK_OK ? lk_comm_usable(comm) : status;
    struct {
        lk_status status;
        char message[2048];
    } failure = {status, ""};
    if (status != LK_OK)
        snprintf(failure.message, sizeof failure.message, "%s", lk_error());
    int64_t lowest = status == LK_OK ? comm->size : comm->rank;
    comm->own_failure = failure.message;
    lk_status met = lk_comm_meet_least(comm, what, 0, &lowest);
    comm->own_failure = NULL;
    if (met != LK_OK)
        return status == LK_OK ? met : lk_fail(status, "%s", failure.message);
    if (lowest == comm->size)
        return LK_OK;
    LK_TRY(broadcast_unchecked(comm, what, &failure, sizeof failure, (int)lowest));
    return lk_fail(failure.status, "%s", failure.message);
}

static lk_status describe_difference(const lk_comm *comm, const char *what, const char *first,
                                     const char *mine) {
    size_t line = 0, i = 0;
    for (; first[i] && first[i] == mine[i]; i++)
        if (first[i] == '\n')
            line = i + 1;
    if (first[i] == mine[i])
        return LK_OK;
    int first_length = (int)lk_min64((int64_t)strcspn(first + line, "\n"), 400);
    int my_length = (int)lk_min64((int64_t)strcspn(mine + line, "\n"), 400);
    return lk_fail(LK_BAD_INPUT,
                   "the ranks differ in %s: rank 0 on %s has '%.*s', but rank %d on %s has '%.*s'",
                   what, lk_comm_host(comm, 0), first_length, first + line, comm->rank,
                   lk_comm_host(comm, comm->rank), my_length, mine + line);
}

lk_status lk_comm_same(lk_comm *comm, const char *what, const char *text) {
    size_t length = strlen(text);
    LK_TRY(lk_comm_broadcast(comm, what, &length, sizeof length, 0));
    char *first = lk_allocate(length + 1, 1);
    lk_status status = lk_comm_agree(comm, first ? LK_OK : LK_OUT_OF_MEMORY);
    if (status == LK_OK && comm->rank == 0)
        memcpy(first, text, length + 1);
    if (status == LK_OK)
        status = lk_comm_broadcast(comm, what, first, length, 0);
    if (status == LK_OK)
        status = lk_comm_agree(comm, describe_difference(comm, what, first, text));
    free(first);
    return status;
}
