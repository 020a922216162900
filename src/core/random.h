#ifndef LK_CORE_RANDOM_H
#define LK_CORE_RANDOM_H

#include "lockstep/random.h"
#include "src/core/launch.h"

/* The key of this thread's next draw; moves on by `draws`. */
lk_random_key lk_random_take(uint64_t draws);
/* How many this thread has taken, whatever the position. */
uint64_t lk_random_draws(void);

/* For library code that moves the position, and must not leave a program's changed. */
typedef struct {
    lk_random_key position;
    int64_t rows;
} lk_random_state;
lk_random_state lk_random_save(void);
void lk_random_restore(lk_random_state state);

/* The rows of the pass, from lk_random_position; 0 if it has not been called. */
int64_t lk_random_rows(void);
/* The elements of one row, for a tensor of which only the shape is known; 0 if it has no rows, so
 * that every rank draws the same. Warns, once, if the shape leaves room for doubt. */
int64_t lk_random_guess_row_size(const char *call, lk_shape shape, bool doubtful);

/* Starts a draw over the elements of `x`, whose rows come first, for a kernel such as dropout.
 * Returns that kernel's `key` argument: LK_NONE, or while recording a tensor that is refreshed
 * before each replay. */
lk_tensor *lk_random_begin_draw(const lk_tensor *x, lk_random_key *key, int64_t *row_size);

#endif
