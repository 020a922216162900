/* Which activations a thread's passes keep. src/core/block.h has the mechanism. */
#ifndef LK_GRAPH_RECOMPUTE_H
#define LK_GRAPH_RECOMPUTE_H

#include "lockstep/base.h"

typedef enum {
    LK_KEEP_ACTIVATIONS,
    /* Keeps them too, but adds up as LK_RECOMPUTE does, and so has its bits; see ops/logits.h. */
    LK_KEEP_IN_CHUNKS,
    LK_RECOMPUTE
} lk_activation_policy;

/* Returns the old one. */
lk_activation_policy lk_use_activation_policy(lk_activation_policy policy);
lk_activation_policy lk_current_activation_policy(void);
/* How often this thread has called lk_block_begin. */
uint64_t lk_blocks_begun(void);
/* Ends the blocks that a task has left open, and fails if there were any. */
lk_status lk_end_stray_blocks(void);

/* In apply.c: whether ops remember their inputs at present. */
bool lk_keeps_history(void);

#endif
