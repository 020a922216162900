#include "src/data/order.h"

#include "kernels/math/philox.h"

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

int64_t lk_test_row(const lk_holdout *holdout, int64_t index) {
    if (!holdout->scattered)
        return holdout->train + index;
    int64_t start = run_start(holdout, index), length = run_start(holdout, index + 1) - start;
    return start + (int64_t)(lk_scramble(holdout->key + (uint64_t)index) % (uint64_t)length);
}

int64_t lk_train_row(const lk_holdout *holdout, int64_t index) {
    if (!holdout->scattered)
        return index;
    int64_t run = run_holding(holdout, index, holdout->train);
    return index + run + (index + run >= lk_test_row(holdout, run));
}

int64_t lk_train_rows_before(const lk_holdout *holdout, int64_t row) {
    int64_t rows = holdout->train + holdout->test;
    if (!holdout->scattered || row == rows)
        return row < holdout->train ? row : holdout->train;
    int64_t run = run_holding(holdout, row, rows);
    return row - run - (lk_test_row(holdout, run) < row);
}

bool lk_is_test_row(const lk_holdout *holdout, int64_t row) {
    if (!holdout->scattered)
        return row >= holdout->train;
    return lk_test_row(holdout, run_holding(holdout, row, holdout->train + holdout->test)) == row;
}
