/* Which part of a model's state lies on this rank. */
#ifndef LK_OPTIM_HELD_H
#define LK_OPTIM_HELD_H

#include "lockstep/optim.h"

typedef enum {
    LK_STATE_WEIGHTS,
    LK_STATE_FIRST,
    LK_STATE_SECOND,
    LK_STATE_AVERAGE,
    LK_STATE_LBFGS
} lk_state_kind;

typedef struct {
    lk_tensor *buffer;    /* contiguous; borrowed */
    int64_t offset;       /* of element `first` in it */
    int64_t first, count; /* of the flattened tensor; there may be none */
    /* So many ranks hold this very range and may save it. This is one of them, or else -1. */
    int copy, copies;
} lk_held;

/* For a kind of state that the optimizer has. `segment` is -1 for a frozen tensor, which has only
 * its weights. */
lk_held lk_optimizer_held(const lk_optimizer *optimizer, lk_tensor *tensor, int64_t segment,
                          lk_state_kind kind);

#endif
