/* The level of a sum that goes over MPI. Parts go round a ring: once to be added up, and once more
 * to be handed out. Every link then carries the data about twice, whatever the member count, and
 * all links work at once. A small all-reduce is MPI's own, and so is a large one if that is asked
 * for. MPI has no bfloat16, and no collective for parts that lie apart. */
#include "comm/sum_level.h"

#include <stdlib.h>
#include <string.h>

enum { LEAST_RING_PART_BYTES = 8 << 10, PIECE_BYTES = 4 << 20 };

typedef struct {
    lk_sum_level base;
    lk_comm *comm;
    MPI_Comm members;
    bool by_ring;
    char *incoming, *outgoing; /* a piece each */

    lk_terms terms;
    lk_part whole; /* for MPI's own all-reduce; otherwise empty */
    size_t piece, pieces;
    int hop, first_hop, end_hop; /* the first size - 1 add, and as many more hand out */
    bool under_way;
    MPI_Request requests[2];
} network_level;

static bool narrows(const network_level *level) {
    return level->terms.dtype == LK_BF16 && level->terms.verb != LK_SUM_GATHER;
}

static bool hop_adds(const network_level *level) {
    return level->hop < level->base.size - 1;
}

/* What comes in during one hop goes out in the next. */
static lk_part sent_in(const network_level *level, int hop) {
    int size = level->base.size, member = (level->base.me - hop - 1 + 2 * size) % size;
    return lk_piece_of(level->base.parts[member], level->piece, PIECE_BYTES);
}

/* Not in place, where Open MPI would use a tree whatever the size. */
static int start_own_all_reduce(network_level *level) {
    lk_part piece = lk_piece_of(level->whole, level->piece, PIECE_BYTES);
    bool doubles = level->terms.dtype == LK_F64;
    int count = (int)(piece.bytes / (doubles ? sizeof(double) : sizeof(float)));
    return MPI_Iallreduce(memcpy(level->outgoing, piece.data, piece.bytes), piece.data, count,
                          doubles ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM, level->members,
                          &level->requests[0]);
}

static int start_hop(network_level *level) {
    int me = level->base.me, size = level->base.size;
    lk_part out = sent_in(level, level->hop), in = sent_in(level, level->hop + 1);
    if (narrows(level)) {
        size_t count = out.bytes / sizeof(float);
        lk_narrow_floats((uint16_t *)level->outgoing, (float *)out.data, count);
        if (level->hop == size - 1) /* the owner of a sum ends with the bits that the others get */
            lk_widen_floats((float *)out.data, (uint16_t *)level->outgoing, count, false);
        out = (lk_part){level->outgoing, out.bytes / 2};
        in = (lk_part){level->incoming, in.bytes / 2};
    }
    /* The send comes first. Between two ranks, the go-ahead for it would otherwise queue behind all
     * of the other's data, and the two directions would take turns. */
    int code = MPI_Isend(out.data, (int)out.bytes, MPI_BYTE, (me + 1) % size, LK_TAG_RING,
                         level->members, &level->requests[0]);
    if (code != MPI_SUCCESS)
        return code;
    return MPI_Irecv(hop_adds(level) ? level->incoming : in.data, (int)in.bytes, MPI_BYTE,
                     (me + size - 1) % size, LK_TAG_RING, level->members, &level->requests[1]);
}

/* Returns whether the piece has more hops to make. */
static bool finish_hop(network_level *level) {
    lk_part in = sent_in(level, level->hop + 1);
    if (narrows(level))
        lk_widen_floats((float *)in.data, (uint16_t *)level->incoming, in.bytes / sizeof(float),
                        hop_adds(level));
    else if (hop_adds(level))
        lk_add_floats(in.data, in.data, level->incoming, in.bytes, level->terms.dtype);
    return ++level->hop < level->end_hop;
}

static void begin(lk_sum_level *base, lk_terms terms) {
    network_level *level = (network_level *)base;
    level->terms = terms;
    level->piece = 0;
    level->hop = level->first_hop = terms.verb == LK_SUM_GATHER ? base->size - 1 : 0;
    level->end_hop = (terms.verb == LK_SUM_SCATTER ? 1 : 2) * (base->size - 1);
    level->whole = (lk_part){base->parts[0].data, 0};
    bool small = base->parts[0].bytes < LEAST_RING_PART_BYTES;
    if (terms.verb == LK_SUM_ALL && (small || !(level->by_ring || narrows(level))))
        for (int member = 0; member < base->size; member++)
            level->whole.bytes += base->parts[member].bytes;
    level->pieces = level->whole.bytes ? (level->whole.bytes + PIECE_BYTES - 1) / PIECE_BYTES
                                       : lk_pieces_in(base, PIECE_BYTES);
}

static lk_status advance(lk_sum_level *base, uint64_t *steps, bool *done) {
    network_level *level = (network_level *)base;
    const char *what = level->terms.what;
    bool own = level->whole.bytes > 0;
    for (; level->piece < level->pieces; ++*steps) {
        if (!level->under_way)
            LK_TRY(lk_mpi_check(level->comm, what,
                                own ? start_own_all_reduce(level) : start_hop(level)));
        level->under_way = true;
        int arrived;
        LK_TRY(lk_mpi_check(level->comm, what,
                            MPI_Testall(2, level->requests, &arrived, MPI_STATUSES_IGNORE)));
        if (!arrived)
            break;
        level->under_way = false;
        if (own || !finish_hop(level)) {
            level->piece++;
            level->hop = level->first_hop;
        }
    }
    *done = level->piece == level->pieces;
    return LK_OK;
}

static void free_level(lk_sum_level *base) {
    network_level *level = (network_level *)base;
    if (!level->under_way) { /* or else MPI may still use them */
        free(level->incoming);
        MPI_Comm_free(&level->members);
    }
    free(base->parts);
    free(level);
}

lk_sum_level *lk_network_level_new(lk_comm *comm, MPI_Comm members, bool by_ring) {
    int me, size;
    MPI_Comm_rank(members, &me);
    MPI_Comm_size(members, &size);
    network_level *level = lk_allocate(1, sizeof *level);
    lk_part *parts = lk_allocate((size_t)size, sizeof *parts);
    char *pieces = lk_allocate(2, PIECE_BYTES);
    if (!level || !parts || !pieces) {
        free(level);
        free(parts);
        free(pieces);
        return NULL;
    }
    *level = (network_level){.base = {size, me, parts, begin, advance, free_level},
                             .comm = comm,
                             .members = members,
                             .by_ring = by_ring,
                             .incoming = pieces,
                             .outgoing = pieces + PIECE_BYTES,
                             .requests = {MPI_REQUEST_NULL, MPI_REQUEST_NULL}};
    return &level->base;
}
