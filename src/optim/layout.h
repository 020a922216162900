/* Which rank holds what of a model, and where that lies in an optimizer's flat buffers.
 *
 * A sharded optimizer divides each large tensor on its own among a team of `sharers`, so that every
 * exchange keeps all links busy. The small tensors stay whole on every rank. They come first in the
 * buffers, behind the header: that is the "front", which is all-reduced.
 *
 * Without sharding, the CPU ranks of a node divide the update in the same way. If the job has other
 * nodes, all tensors lie in the front, so the network carries the same sums as it would otherwise.
 */
#ifndef LK_OPTIM_LAYOUT_H
#define LK_OPTIM_LAYOUT_H

#include "src/nn/model.h"

typedef struct lk_optimizer lk_optimizer;

/* This rank's part of one tensor of the model. */
typedef struct {
    lk_tensor *tensor;
    int64_t segment;      /* -1 if it is frozen */
    size_t *bounds;       /* sharer i has bytes bounds[i] to bounds[i + 1]; NULL if all have all */
    int64_t first, count; /* elements */
    lk_tensor *values;    /* flat; only where the model is divided, and the tensor too */
} lk_share;

bool lk_is_worth_dividing(const lk_model_entry *entry);
/* Whether a node's ranks gain more by dividing the update than they lose by meeting for it. */
bool lk_update_is_worth_dividing(const lk_model *model);
/* Fills in the shares, the segments, the lengths and the pieces. Allocates no flat buffer. */
lk_status lk_lay_out(lk_optimizer *optimizer);
/* Nearly equal, aligned parts of `length` float32 elements, as byte bounds from malloc. */
size_t *lk_even_bounds(const lk_optimizer *optimizer, int64_t length, int parts);

#endif
