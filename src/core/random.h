#ifndef LK_CORE_RANDOM_H
#define LK_CORE_RANDOM_H

#include "lockstep/random.h"
#include "src/core/launch.h"

/* The key of this thread's next draw; moves on by `draws`. */
lk_random_key lk_random_take(uint64_t draws);

/* Starts a draw over the elements of `x`, for a kernel such as dropout. Returns that kernel's
 * `key` argument: LK_NONE, or while recording a tensor that is refreshed before each replay. */
lk_tensor *lk_random_begin_draw(const lk_tensor *x, lk_random_key *key, int64_t *row_size);

#endif
