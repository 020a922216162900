#include "src/optim/held.h"

#include "src/optim/optimizer.h"

lk_held lk_optimizer_held(const lk_optimizer *optimizer, lk_tensor *tensor, int64_t segment,
                          lk_state_kind kind) {
    const lk_share *share = optimizer->share;
    while (share->tensor != tensor)
        share++;
    int rank = lk_comm_rank(optimizer->options.comm), savers = optimizer->ranks;
    if (optimizer->sharers.is_node) { /* the first node has everything */
        rank = optimizer->sharers.first == 0 ? optimizer->sharers.index : -1;
        savers = optimizer->sharers.size;
    }
    if (kind == LK_STATE_WEIGHTS && !share->values)
        return (lk_held){tensor, 0, 0, lk_count(tensor), rank, savers};
    int sharers = share->bounds ? optimizer->sharers.size : 1;
    lk_held held = {share->values,   0, share->first, share->count, rank < 0 ? -1 : rank / sharers,
                    savers / sharers};
    if (kind == LK_STATE_WEIGHTS)
        return held;
    held.buffer = kind == LK_STATE_FIRST    ? optimizer->first
                  : kind == LK_STATE_SECOND ? optimizer->second
                                            : optimizer->average;
    held.offset = optimizer->segment[segment].state_offset;
    return held;
}
