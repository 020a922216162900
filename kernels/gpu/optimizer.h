#ifndef LK_GPU_OPTIMIZER_H
#define LK_GPU_OPTIMIZER_H

#include "kernels/gpu/shared.h"
#include "kernels/math/update.h"

enum { LK_OPTIMIZER_CHUNK = 4 * LK_BLOCK * LK_PACK }; /* elements for one block */

typedef struct {
    int64_t slots, parameter_slots, segments, begin, end;
    lk_update_rule rule;
} lk_optimizer_args;

#endif
