/* A thread that loads blocks before they are read. If HDF5 is not thread-safe there is no thread,
 * and blocks are loaded when they are first read. */
#ifndef LK_DATA_PREFETCH_H
#define LK_DATA_PREFETCH_H

#include "src/data/cache.h"

typedef struct lk_prefetcher lk_prefetcher;

lk_prefetcher *lk_prefetcher_new(lk_cache *cache);
void lk_prefetcher_free(lk_prefetcher *prefetcher);
/* Replaces the blocks that are wanted next, soonest first: at most as many as there are slots. */
void lk_prefetch(lk_prefetcher *prefetcher, const int32_t *blocks, int64_t count);

#endif
