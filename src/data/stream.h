/* The order of streamed data. An epoch shuffles the blocks, cuts that sequence into windows of
 * half the cache, and shuffles the rows of each window. So each block is loaded once, while the
 * window before it is being read. */
#ifndef LK_DATA_STREAM_H
#define LK_DATA_STREAM_H

#include "src/data/order.h"
#include "src/data/prefetch.h"

typedef struct {
    const lk_blocks *blocks;
    const lk_holdout *holdout;
    lk_prefetcher *prefetcher;
    uint64_t seed;
    int64_t count, windows; /* of the blocks that may hold training rows */
    int32_t *candidate;     /* those */
    int64_t look_ahead;     /* blocks, when reading in file order */

    int64_t epoch;     /* that the next two are for */
    int32_t *sequence; /* of blocks */
    int64_t *before;   /* training rows before each of them, and after the last */
    struct {
        int64_t index, first, end; /* within `sequence` */
        uint64_t key;
    } window;
    int64_t asked_first, asked_count; /* the last prefetch, within `sequence` */
    const lk_block *asked_after;      /* or in file order */
} lk_stream_order;

lk_status lk_stream_open(lk_stream_order *stream, lk_cache *cache, const lk_holdout *holdout,
                         uint64_t seed);
void lk_stream_close(lk_stream_order *stream);
/* Which training row stands at a place of an epoch. Prefetches for the places after it. */
int64_t lk_stream_shuffled(lk_stream_order *stream, int64_t epoch, int64_t place);
/* Prefetches for a reader that has reached `block` in file order. */
void lk_stream_reached(lk_stream_order *stream, const lk_block *block);

#endif
