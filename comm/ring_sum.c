/* The sum over MPI. Large data goes round a ring, in one slice per rank: once to be added up, and
 * once more to be handed out. Every link then carries it about twice, whatever the rank count, and
 * all links work at once. Open MPI's MPI_Iallreduce uses a tree in place, which is right only for
 * small data. */
#include "comm/host_sum.h"

#include <stdlib.h>

enum { LEAST_SLICE_BYTES = 8 << 10, MOST_SLICE_BYTES = 4 << 20, CACHE_LINE = 64 };

typedef struct {
    lk_host_sum base;
    lk_comm *comm;
    MPI_Comm lane;
    lk_terms rest;      /* begins with the piece that is under way */
    size_t piece_bytes; /* 0 between pieces */
    int hop, hops;      /* of this piece; a tree has one */
    MPI_Request requests[2];
    char *incoming; /* a slice */
} ring_sum;

typedef struct {
    char *data;
    size_t bytes;
} slice;

static slice slice_sent_in(const ring_sum *sum, int hop) {
    int size = sum->comm->size, number = (sum->comm->rank - hop + 2 * size) % size;
    int64_t length = (int64_t)sum->piece_bytes;
    int64_t each = lk_round_up(lk_divide_up(length, size), CACHE_LINE);
    int64_t offset = lk_min64(number * each, length);
    return (slice){sum->rest.data + offset, (size_t)lk_min64(each, length - offset)};
}

static bool hop_adds(const ring_sum *sum) {
    return sum->hops > 1 && sum->hop < sum->hops / 2;
}

static int start_hop(ring_sum *sum) {
    int rank = sum->comm->rank, size = sum->comm->size;
    if (sum->hops == 1) {
        int count = (int)(sum->piece_bytes / lk_element_size(sum->rest.dtype));
        return MPI_Iallreduce(MPI_IN_PLACE, sum->rest.data, count,
                              sum->rest.dtype == LK_F64 ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM,
                              sum->lane, &sum->requests[0]);
    }
    slice out = slice_sent_in(sum, sum->hop), in = slice_sent_in(sum, sum->hop + 1);
    /* The send comes first. Between two ranks, the go-ahead for it would otherwise queue behind all
     * of the other's data, and the two directions would take turns. */
    int code = MPI_Isend(out.data, (int)out.bytes, MPI_BYTE, (rank + 1) % size, LK_TAG_RING,
                         sum->lane, &sum->requests[0]);
    if (code != MPI_SUCCESS)
        return code;
    return MPI_Irecv(hop_adds(sum) ? sum->incoming : in.data, (int)in.bytes, MPI_BYTE,
                     (rank + size - 1) % size, LK_TAG_RING, sum->lane, &sum->requests[1]);
}

static int start_piece(ring_sum *sum) {
    size_t size = (size_t)sum->comm->size, most = size * MOST_SLICE_BYTES;
    sum->piece_bytes = sum->rest.bytes < most ? sum->rest.bytes : most;
    sum->hop = 0;
    sum->hops = sum->piece_bytes < size * LEAST_SLICE_BYTES ? 1 : 2 * (sum->comm->size - 1);
    return start_hop(sum);
}

static int finish_hop(ring_sum *sum) {
    slice in = slice_sent_in(sum, sum->hop + 1);
    if (hop_adds(sum))
        lk_add_floats(in.data, in.data, sum->incoming, in.bytes, sum->rest.dtype);
    if (++sum->hop < sum->hops)
        return start_hop(sum);
    sum->rest.data += sum->piece_bytes;
    sum->rest.bytes -= sum->piece_bytes;
    sum->piece_bytes = 0;
    return MPI_SUCCESS;
}

static void begin(lk_host_sum *base, lk_terms terms) {
    ((ring_sum *)base)->rest = terms;
}

static lk_status advance(lk_host_sum *base, uint64_t *steps, bool *done) {
    ring_sum *sum = (ring_sum *)base;
    const char *what = sum->rest.what;
    for (; sum->rest.bytes > 0; ++*steps) {
        if (sum->piece_bytes == 0)
            LK_TRY(lk_mpi_check(sum->comm, what, start_piece(sum)));
        int arrived;
        LK_TRY(lk_mpi_check(sum->comm, what,
                            MPI_Testall(2, sum->requests, &arrived, MPI_STATUSES_IGNORE)));
        if (!arrived)
            break;
        LK_TRY(lk_mpi_check(sum->comm, what, finish_hop(sum)));
    }
    *done = sum->rest.bytes == 0;
    return LK_OK;
}

static void free_sum(lk_host_sum *base) {
    ring_sum *sum = (ring_sum *)base;
    if (sum->piece_bytes == 0) /* or else MPI may still write to it */
        free(sum->incoming);
    free(sum);
}

lk_host_sum *lk_ring_sum_new(lk_comm *comm, lk_lane lane) {
    ring_sum *sum = lk_allocate(1, sizeof *sum);
    char *incoming = lk_allocate(MOST_SLICE_BYTES, 1);
    if (lk_comm_agree(comm, sum && incoming ? LK_OK : LK_OUT_OF_MEMORY) != LK_OK) {
        free(sum);
        free(incoming);
        return NULL;
    }
    *sum = (ring_sum){.base = {"MPI", begin, advance, free_sum, .over_network = true},
                      .comm = comm,
                      .lane = comm->lane[lane],
                      .requests = {MPI_REQUEST_NULL, MPI_REQUEST_NULL},
                      .incoming = incoming};
    return &sum->base;
}
