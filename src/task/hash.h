/* Signatures that ranks and passes compare. They are never stored. */
#ifndef LK_TASK_HASH_H
#define LK_TASK_HASH_H

#include "lockstep/base.h"
#include "src/data/order.h"

static inline uint64_t lk_hash_text(uint64_t hash, const char *text) {
    for (; *text; text++)
        hash = hash * 131 + (unsigned char)*text;
    return lk_scramble(hash + 1);
}

static inline uint64_t lk_hash_shape(uint64_t hash, lk_shape shape) {
    for (int axis = 0; axis < shape.ndim; axis++)
        hash = lk_scramble(hash + (uint64_t)shape.size[axis] + 1);
    return lk_scramble(hash);
}

#endif
