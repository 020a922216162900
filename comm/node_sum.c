/* The level of a sum that goes through a node's shared memory. The data goes by in chunks that stay
 * in cache, each with one slice of every rank's part. For every chunk a rank posts the others'
 * slices, reduces its own, and collects the others' results. Terms are added in rank order, so the
 * bits do not depend on how the data is cut into buckets or parts. */
#include "comm/sum_level.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 128 << 10, WINDOW = 4, CACHE_LINE = 64 };

/* One for each rank. Chunk k lies in place k % WINDOW. A rank posts chunk k + WINDOW only
 * after it has collected chunk k, and that alone keeps every place from being reused too early. */
typedef struct {
    alignas(2 * CACHE_LINE) _Atomic uint64_t posted, reduced; /* chunks, ever */
    uint64_t whole[WINDOW];                                   /* see `describe` */
    alignas(4096) char chunk[WINDOW][CHUNK_BYTES];
} board;

typedef struct {
    lk_sum_level base;
    lk_comm *comm;
    board *boards;
    size_t slice_bytes;                              /* at most */
    uint64_t posted, reduced, collected, first, end; /* chunk numbers */
    lk_terms terms;
} node_sum;

typedef struct {
    size_t offset; /* on a board. It depends on the rank alone, so no post covers a result */
    size_t bytes;
    char *data;
} slice;

static slice slice_of(const node_sum *sum, uint64_t chunk, int rank) {
    lk_part piece = lk_piece_of(sum->base.parts[rank], chunk - sum->first, sum->slice_bytes);
    return (slice){(size_t)rank * sum->slice_bytes, piece.bytes, piece.data};
}

static char *place_of(const node_sum *sum, int rank, uint64_t chunk, slice part) {
    return sum->boards[rank].chunk[chunk % WINDOW] + part.offset;
}

/* With two ranks the result replaces the other's own terms, so that each cache line crosses over
 * and back instead of two doing so. With more, the holder could post over it too early. */
static char *result_of(const node_sum *sum, int rank, uint64_t chunk, slice part) {
    return place_of(sum, sum->base.size == 2 ? 1 - rank : rank, chunk, part);
}

/* The size and type in one word, which all ranks must agree on. */
static uint64_t describe(const node_sum *sum) {
    return sum->terms.bytes + (sum->terms.dtype == LK_F64);
}

static void post(node_sum *sum) {
    int me = sum->base.me;
    uint64_t chunk = sum->posted++;
    for (int rank = 0; rank < sum->base.size; rank++) {
        slice part = slice_of(sum, chunk, rank);
        if (rank != me && sum->terms.verb != LK_SUM_GATHER)
            memcpy(place_of(sum, me, chunk, part), part.data, part.bytes);
    }
    sum->boards[me].whole[chunk % WINDOW] = describe(sum);
    atomic_store_explicit(&sum->boards[me].posted, sum->posted, memory_order_release);
}

static int global_rank(const lk_comm *comm, int local_rank) {
    int rank = 0;
    while (lk_comm_node(comm, rank) != lk_comm_node(comm, comm->rank) || local_rank-- > 0)
        rank++;
    return rank;
}

static lk_status check_alike(const node_sum *sum, uint64_t chunk) {
    const lk_comm *comm = sum->comm;
    const char *host = lk_comm_host(comm, comm->rank);
    uint64_t first = sum->boards[0].whole[chunk % WINDOW];
    for (int rank = 1; rank < sum->base.size; rank++) {
        uint64_t other = sum->boards[rank].whole[chunk % WINDOW];
        if (other != first)
            return lk_fail(LK_FAILED,
                           "the ranks have diverged in '%s': rank %d on %s sums %llu bytes of "
                           "float%d, but rank %d on %s sums %llu of float%d",
                           sum->terms.what, global_rank(comm, 0), host, first & ~1ULL,
                           first & 1 ? 64 : 32, global_rank(comm, rank), host, other & ~1ULL,
                           other & 1 ? 64 : 32);
    }
    return LK_OK;
}

/* A sum that no other rank collects is made in place, as soon as this rank's terms are in it. */
static void add_slices(const node_sum *sum, uint64_t chunk, slice part, char *result) {
    int me = sum->base.me;
    bool in_place = sum->terms.verb == LK_SUM_SCATTER;
    const char *so_far = me == 0 ? part.data : place_of(sum, 0, chunk, part);
    for (int rank = 1; rank < sum->base.size; rank++) {
        char *out = in_place && rank >= me ? part.data : result;
        lk_add_floats(out, so_far, rank == me ? part.data : place_of(sum, rank, chunk, part),
                      part.bytes, sum->terms.dtype);
        so_far = out;
    }
    if (!in_place)
        memcpy(part.data, result, part.bytes);
}

static lk_status reduce(node_sum *sum) {
    int me = sum->base.me;
    uint64_t chunk = sum->reduced++;
    LK_TRY(check_alike(sum, chunk));
    slice part = slice_of(sum, chunk, me);
    if (sum->terms.verb == LK_SUM_GATHER)
        memcpy(result_of(sum, me, chunk, part), part.data, part.bytes);
    else
        add_slices(sum, chunk, part, result_of(sum, me, chunk, part));
    atomic_store_explicit(&sum->boards[me].reduced, sum->reduced, memory_order_release);
    return LK_OK;
}

static void collect(node_sum *sum) {
    uint64_t chunk = sum->collected++;
    for (int rank = 0; rank < sum->base.size; rank++) {
        slice part = slice_of(sum, chunk, rank);
        if (rank != sum->base.me && sum->terms.verb != LK_SUM_SCATTER)
            memcpy(part.data, result_of(sum, rank, chunk, part), part.bytes);
    }
}

static bool all_posted(const node_sum *sum, uint64_t chunk) {
    for (int rank = 0; rank < sum->base.size; rank++)
        if (atomic_load_explicit(&sum->boards[rank].posted, memory_order_acquire) <= chunk)
            return false;
    return true;
}

static bool all_reduced(const node_sum *sum, uint64_t chunk) {
    for (int rank = 0; rank < sum->base.size; rank++)
        if (atomic_load_explicit(&sum->boards[rank].reduced, memory_order_acquire) <= chunk)
            return false;
    return true;
}

static void begin(lk_sum_level *base, lk_terms terms) {
    node_sum *sum = (node_sum *)base;
    sum->terms = terms;
    sum->first = sum->end;
    sum->end += lk_pieces_in(base, sum->slice_bytes);
}

/* What others wait for comes first. */
static lk_status advance(lk_sum_level *base, uint64_t *steps, bool *done) {
    node_sum *sum = (node_sum *)base;
    for (;; ++*steps) {
        if (sum->reduced < sum->posted && all_posted(sum, sum->reduced))
            LK_TRY(reduce(sum));
        else if (sum->posted < sum->end && sum->posted < sum->collected + WINDOW)
            post(sum);
        else if (sum->collected < sum->reduced && all_reduced(sum, sum->collected))
            collect(sum);
        else
            break;
    }
    *done = sum->collected == sum->end;
    return LK_OK;
}

static void free_sum(lk_sum_level *base) {
    node_sum *sum = (node_sum *)base;
    lk_comm_unshare_memory(sum->comm, sum->boards);
    free(base->parts);
    free(sum);
}

lk_sum_level *lk_node_level_new(lk_comm *comm, int most) {
    if (most > CHUNK_BYTES / CACHE_LINE)
        return LK_FAIL_NULL(LK_UNSUPPORTED, "%d ranks are too many for shared memory", most);
    size_t size = (size_t)comm->local_size;
    node_sum *sum = lk_allocate(1, sizeof *sum);
    lk_part *parts = lk_allocate(size, sizeof *parts);
    void *boards;
    if (lk_comm_agree(comm, sum && parts ? LK_OK : LK_OUT_OF_MEMORY) != LK_OK ||
        lk_comm_share_memory(comm, (size_t)most * sizeof(board), &boards) != LK_OK) {
        free(sum);
        free(parts);
        return NULL;
    }
    *sum = (node_sum){.base = {comm->local_size, comm->local_rank, parts, begin, advance, free_sum},
                      .comm = comm,
                      .boards = boards,
                      .slice_bytes = CHUNK_BYTES / CACHE_LINE / size * CACHE_LINE};
    return &sum->base;
}
