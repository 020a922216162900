#include "src/graph/recompute.h"

#include "lockstep/autograd.h"
#include "src/core/block.h"

static _Thread_local lk_activation_policy current_policy;
static _Thread_local uint64_t begun;
static _Thread_local int depth, opened_at; /* the depth of the one that counts, or 0 */

lk_activation_policy lk_use_activation_policy(lk_activation_policy policy) {
    lk_activation_policy old = current_policy;
    current_policy = policy;
    return old;
}

lk_activation_policy lk_current_activation_policy(void) {
    return current_policy;
}

bool lk_set_recompute(bool on) {
    return lk_use_activation_policy(on ? LK_RECOMPUTE : LK_KEEP_ACTIVATIONS) == LK_RECOMPUTE;
}

uint64_t lk_blocks_begun(void) {
    return begun;
}

void lk_block_begin(void) {
    begun++;
    depth++;
    if (current_policy == LK_RECOMPUTE && !lk_block_is_open() && lk_keeps_history() &&
        lk_block_open(false) == LK_OK)
        opened_at = depth;
}

lk_tensor *lk_block_end(lk_tensor *result) {
    if (depth == 0)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_block_end: no block has begun");
    if (depth-- != opened_at)
        return result;
    opened_at = 0;
    lk_block_keep(result ? result->storage : NULL);
    return lk_block_close() == LK_OK ? result : NULL;
}

lk_status lk_end_stray_blocks(void) {
    if (depth == 0)
        return LK_OK;
    while (depth > 0)
        lk_block_end(NULL);
    return lk_fail(LK_BAD_INPUT, "the task has an lk_block_begin without its lk_block_end");
}
