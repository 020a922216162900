/* The blocks in memory, of which a node has one copy. A block is loaded by whichever thread of
 * whichever rank first wants it, so reading needs no collective. Streamed blocks take turns in
 * slots, and the one that was wanted longest ago leaves first. */
#ifndef LK_DATA_CACHE_H
#define LK_DATA_CACHE_H

#include "src/data/blocks.h"

typedef struct {
    const lk_blocks *blocks;
    lk_comm *comm;
    struct lk_cache_head *head; /* these four lie in the node's shared memory */
    struct lk_cache_slot *slot;
    int32_t *slot_of; /* by block: one more than its slot's index, or 0 */
    char *data;
} lk_cache;

/* Collective. */
lk_status lk_cache_open(lk_cache *cache, lk_comm *comm, const lk_blocks *blocks);
void lk_cache_close(lk_cache *cache);

/* The block's memory, which stays until lk_cache_unpin. A thread pins one block at a time. */
lk_status lk_cache_pin(lk_cache *cache, lk_block_reader *reader, const lk_block *block,
                       const char **memory);
void lk_cache_unpin(lk_cache *cache, const lk_block *block);
/* Loads the block, unless it is there or someone else is at it. */
lk_status lk_cache_fetch(lk_cache *cache, lk_block_reader *reader, const lk_block *block);
/* Makes those of the blocks that are there the last to leave, in this order. */
void lk_cache_keep(lk_cache *cache, const int32_t *blocks, int64_t count);
/* How many blocks the node has loaded. */
int64_t lk_cache_loads(lk_cache *cache);

#endif
