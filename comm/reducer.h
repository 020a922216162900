/* Sums a flat gradient buffer over the ranks, in buckets, while backward still runs.
 * Backward finishes the last parameters first, so bucket 0 is the end of the buffer. Every rank
 * starts the buckets in that one order, whichever parameters it used. */
#ifndef LK_COMM_REDUCER_H
#define LK_COMM_REDUCER_H

#include "comm/transport.h"

/* A stretch of the buffer, of whose sum rank r gets only bytes bounds[r] to bounds[r + 1]. */
typedef struct {
    size_t offset, bytes;
    const size_t *bounds;
} lk_division;

typedef struct lk_reducer {
    const lk_comm *comm;
    struct lk_reducer *next; /* of all that are alive */
    lk_transport *transport;
    lk_span gradients;
    lk_dtype dtype;
    size_t *begin; /* of each bucket, in bytes; it ends where the one before it begins */
    int count, started;
    /* Set after lk_reducer_init, if wanted. They rise, start at cuts, and fill the buffer from the
     * first one on, but for padding. */
    const lk_division *division;
    size_t division_count;
    size_t narrow_from; /* likewise: from this offset on, sums may travel in bfloat16; 0 for none */
} lk_reducer;

/* Cuts only at `cuts`, which are rising byte offsets, into buckets of at least `bucket_bytes`.
 * The reducer must not move afterwards. */
lk_status lk_reducer_init(lk_reducer *reducer, const lk_comm *comm, lk_transport *transport,
                          lk_span gradients, lk_dtype dtype, const size_t *cuts, size_t cut_count,
                          size_t bucket_bytes);
void lk_reducer_destroy(lk_reducer *reducer);

/* Buckets may start before lk_reducer_finish only if no other reducer has the communicator: ranks
 * that skip a backward pass would otherwise start the two's buckets in another order. */
bool lk_reducer_is_alone(const lk_reducer *reducer);
/* Whether a reducer of `comm` has started buckets that it has yet to finish. */
bool lk_reducers_under_way(const lk_comm *comm);

int lk_reducer_bucket_at(const lk_reducer *reducer, size_t offset);
size_t lk_reducer_bucket_end(const lk_reducer *reducer, int bucket);
/* Starts those of the first `buckets` that have not been started in this step. */
lk_status lk_reducer_start(lk_reducer *reducer, int buckets);
/* Starts the rest. Later work on the compute stream sees the sums. */
lk_status lk_reducer_finish(lk_reducer *reducer);

#endif
