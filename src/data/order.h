/* Seeded choices that can be looked up at any place, with no table and no state. Checkpoints rely
 * on them: a change here changes the rows that a resumed run sees. */
#ifndef LK_DATA_ORDER_H
#define LK_DATA_ORDER_H

#include <stdbool.h>
#include <stdint.h>

typedef enum { LK_DRAW_ROWS, LK_DRAW_BLOCKS, LK_DRAW_HOLDOUT, LK_DRAW_AUGMENT } lk_order_draw;

/* 64 random bits. */
uint64_t lk_order_key(uint64_t seed, lk_order_draw draw, int64_t epoch, int64_t index);
/* What stands at `place` in the key's permutation of 0 to count - 1. */
int64_t lk_permuted(uint64_t key, int64_t count, int64_t place);

/* The finalizer of SplitMix64. */
static inline uint64_t lk_scramble(uint64_t word) {
    word = (word ^ (word >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    word = (word ^ (word >> 27)) * UINT64_C(0x94d049bb133111eb);
    return word ^ (word >> 31);
}

/* Which rows are for testing. Either they follow the training rows, or they are `scattered`: all
 * rows are cut into `test` equal runs, and each run gives up one at random. */
typedef struct {
    int64_t train, test;
    bool scattered;
    uint64_t key;
} lk_holdout;

/* The number, among all rows, of a split's row. Both splits keep the rows' order. */
int64_t lk_train_row(const lk_holdout *holdout, int64_t index);
int64_t lk_test_row(const lk_holdout *holdout, int64_t index);
/* How many training rows come before `row`, which may be one past the last. */
int64_t lk_train_rows_before(const lk_holdout *holdout, int64_t row);
bool lk_is_test_row(const lk_holdout *holdout, int64_t row);

#endif
