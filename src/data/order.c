#include "src/data/order.h"

#include "kernels/math/philox.h"

#include <stdlib.h>

enum { FEISTEL_ROUNDS = 8, FEISTEL_LEAST_BITS = 6 };

uint64_t lk_order_key(uint64_t seed, lk_order_draw draw, int64_t epoch, int64_t index) {
    /* Counted down from the top, away from the draws of initialisers and dropout. */
    philox4x32_ctr_t words =
        lk_random_block(seed, (uint64_t)epoch, UINT32_MAX - draw, (uint64_t)index);
    return (uint64_t)words.v[0] << 32 | words.v[1];
}

/* A Feistel network permutes the next power of two; repeating it finds a number below `count`. */
int64_t lk_permuted(uint64_t key, int64_t count, int64_t place) {
    int bits = 64 - __builtin_clzll((uint64_t)(count - 1) | 1U << (FEISTEL_LEAST_BITS - 1));
    int low_bits = bits / 2;
    uint64_t low_mask = (UINT64_C(1) << low_bits) - 1;
    uint64_t high_mask = (UINT64_C(1) << (bits - low_bits)) - 1;
    do {
        uint64_t low = (uint64_t)place & low_mask, high = (uint64_t)place >> low_bits;
        for (uint64_t round = 0; round < FEISTEL_ROUNDS; round += 2) {
            high ^= lk_scramble(key + (round << 32) + low) & high_mask;
            low ^= lk_scramble(key + ((round + 1) << 32) + high) & low_mask;
        }
        place = (int64_t)(high << low_bits | low);
    } while (place >= count);
    return place;
}

static int64_t run_start(const lk_holdout *holdout, int64_t run) {
    return (int64_t)((__int128)run * (holdout->train + holdout->test) / holdout->test);
}

/* The last run with run * total / test <= index, where `total` counts what `index` counts. */
static int64_t run_holding(const lk_holdout *holdout, int64_t index, int64_t total) {
    return (int64_t)(((__int128)(index + 1) * holdout->test - 1) / total);
}

static int64_t test_row(const lk_holdout *holdout, int64_t index) {
    if (!holdout->scattered)
        return holdout->train + index;
    int64_t start = run_start(holdout, index), length = run_start(holdout, index + 1) - start;
    return start + (int64_t)(lk_scramble(holdout->key + (uint64_t)index) % (uint64_t)length);
}

static int64_t train_row(const lk_holdout *holdout, int64_t index) {
    if (!holdout->scattered)
        return index;
    int64_t run = run_holding(holdout, index, holdout->train);
    return index + run + (index + run >= test_row(holdout, run));
}

lk_status lk_row_list_add(lk_row_list *list, int64_t first, int64_t rows) {
    const struct lk_row_run *last = list->count ? &list->run[list->count - 1] : NULL;
    if (rows > 0 && (!last || last->first + list->rows - last->before != first)) {
        LK_TRY(lk_reserve(&list->run, &list->capacity, list->count + 1, sizeof *list->run));
        list->run[list->count++] = (struct lk_row_run){first, list->rows};
    }
    list->rows += rows;
    return LK_OK;
}

static int64_t listed_row(const lk_row_list *list, int64_t index) {
    const struct lk_row_run *run = list->run;
    for (size_t count = list->count; count > 1; count -= count / 2)
        run += run[count / 2].before <= index ? count / 2 : 0;
    return run->first + index - run->before;
}

static int64_t listed_before(const lk_row_list *list, int64_t row) {
    const struct lk_row_run *run = list->run;
    if (list->count == 0 || row <= run->first)
        return 0;
    for (size_t count = list->count; count > 1; count -= count / 2)
        run += run[count / 2].first <= row ? count / 2 : 0;
    return lk_min64(run->before + row - run->first,
                    run + 1 < list->run + list->count ? run[1].before : list->rows);
}

int64_t lk_split_row(const lk_holdout *holdout, lk_split split, int64_t index) {
    return holdout->listed     ? listed_row(&holdout->list[split], index)
           : split == LK_TRAIN ? train_row(holdout, index)
           : split == LK_TEST  ? test_row(holdout, index)
                               : holdout->train + holdout->test + index;
}

int64_t lk_train_rows_before(const lk_holdout *holdout, int64_t row) {
    int64_t rows = holdout->train + holdout->test;
    if (holdout->listed)
        return listed_before(&holdout->list[LK_TRAIN], row);
    if (!holdout->scattered || row == rows)
        return row < holdout->train ? row : holdout->train;
    int64_t run = run_holding(holdout, row, rows);
    return row - run - (test_row(holdout, run) < row);
}

lk_split lk_split_of_row(const lk_holdout *holdout, int64_t row) {
    int64_t rows = holdout->train + holdout->test;
    if (holdout->listed) {
        lk_split split = 0;
        while (split < LK_SPLITS && listed_before(&holdout->list[split], row + 1) ==
                                        listed_before(&holdout->list[split], row))
            split++;
        return split;
    }
    if (row >= rows)
        return LK_VALIDATION;
    bool held = holdout->scattered ? test_row(holdout, run_holding(holdout, row, rows)) == row
                                   : row >= holdout->train;
    return held ? LK_TEST : LK_TRAIN;
}

void lk_holdout_free(lk_holdout *holdout) {
    for (lk_split split = 0; split < LK_SPLITS; split++)
        free(holdout->list[split].run);
}
