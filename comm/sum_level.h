/* One level of a sum in host memory: the ranks of a node, or one rank of each node. */
#ifndef LK_COMM_SUM_LEVEL_H
#define LK_COMM_SUM_LEVEL_H

#include "comm/host_sum.h"

typedef struct {
    char *data;
    size_t bytes;
} lk_part;

/* The first member of each level's own struct. Its functions are like those of lk_host_sum. */
typedef struct lk_sum_level {
    int size, me;
    /* One for each member, set before `begin`. For LK_SUM_ALL they follow each other. */
    lk_part *parts;
    void (*begin)(struct lk_sum_level *, lk_terms terms);
    lk_status (*advance)(struct lk_sum_level *, uint64_t *steps, bool *done);
    void (*free)(struct lk_sum_level *);
} lk_sum_level;

/* Collective, and fails on all ranks or none. `most` is the size of the largest node. */
lk_sum_level *lk_node_level_new(lk_comm *comm, int most);
/* Takes over `members`. Unless `by_ring`, large all-reduces are MPI's own too. */
lk_sum_level *lk_network_level_new(lk_comm *comm, MPI_Comm members, bool by_ring);

/* Piece `index` of a part that goes by `most` bytes at a time; empty past its end. */
static inline lk_part lk_piece_of(lk_part part, size_t index, size_t most) {
    size_t start = index * most < part.bytes ? index * most : part.bytes;
    return (lk_part){part.data + start, part.bytes - start < most ? part.bytes - start : most};
}

static inline size_t lk_pieces_in(const lk_sum_level *level, size_t most) {
    size_t longest = 0;
    for (int member = 0; member < level->size; member++)
        longest = level->parts[member].bytes > longest ? level->parts[member].bytes : longest;
    return (longest + most - 1) / most;
}

/* Float64, or else float32. `out` may be `a` or `b`. */
void lk_add_floats(void *out, const void *a, const void *b, size_t bytes, lk_dtype dtype);
/* Between float32 and bfloat16. */
void lk_narrow_floats(uint16_t *out, const float *values, size_t count);
void lk_widen_floats(float *out, const uint16_t *values, size_t count, bool add);

#endif
