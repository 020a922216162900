/* Seeded choices that can be looked up at any place, with no table and no state. Checkpoints rely
 * on them: a change here changes the rows that a resumed run sees. */
#ifndef LK_DATA_ORDER_H
#define LK_DATA_ORDER_H

#include "src/core/error.h"
#include "src/data/names.h"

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

/* Runs of rows, in their order. */
typedef struct {
    struct lk_row_run {
        int64_t first, before; /* its first row, and the rows of the runs before it */
    } * run;
    size_t count, capacity;
    int64_t rows;
} lk_row_list;

lk_status lk_row_list_add(lk_row_list *list, int64_t first, int64_t rows);

/* Which rows are for testing. Either they follow the training rows, or they are `scattered`: all
 * rows are cut into `test` equal runs, and each run gives up one at random. Or else the rows
 * of each split are `listed`, and others are left out. */
typedef struct {
    int64_t train, test;
    bool scattered;
    uint64_t key;
    bool listed;
    lk_row_list list[LK_SPLITS];
} lk_holdout;

/* The number, among all rows, of a split's row. All splits keep the rows' order. */
int64_t lk_split_row(const lk_holdout *holdout, lk_split split, int64_t index);
/* How many training rows come before `row`, which may be one past the last. */
int64_t lk_train_rows_before(const lk_holdout *holdout, int64_t row);
/* LK_SPLITS if the row is left out. */
lk_split lk_split_of_row(const lk_holdout *holdout, int64_t row);
void lk_holdout_free(lk_holdout *holdout);

#endif
