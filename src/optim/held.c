#include "src/optim/held.h"

#include "src/optim/optimizer.h"

lk_held lk_optimizer_held(const lk_optimizer *optimizer, lk_tensor *tensor, int64_t segment,
                          lk_state_kind kind) {
    lk_held held = {.buffer = tensor,
                    .count = lk_count(tensor),
                    .copy = lk_comm_rank(optimizer->options.comm),
                    .copies = optimizer->ranks};
    if (kind == LK_STATE_WEIGHTS)
        return held;
    int64_t start = optimizer->segment[segment].offset, first = lk_max64(start, optimizer->begin);
    held.buffer = kind == LK_STATE_FIRST    ? optimizer->first
                  : kind == LK_STATE_SECOND ? optimizer->second
                                            : optimizer->average;
    held.offset = first - optimizer->begin;
    held.first = first - start;
    held.count = lk_max64(lk_min64(start + held.count, optimizer->end) - first, 0);
    if (optimizer->options.shard) {
        held.copy = 0;
        held.copies = 1;
    }
    return held;
}
