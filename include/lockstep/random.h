/* Random numbers are a function (Philox) of the seed, the step, the number of draws since the
 * step began, and the element's place in the global batch. They are the same on every device and
 * rank count, and there is no generator to save. Each thread has its own position. */
#ifndef LOCKSTEP_RANDOM_H
#define LOCKSTEP_RANDOM_H

#include "lockstep/base.h"

LK_BEGIN_API

/* Also returns to step 0. */
void lk_seed(uint64_t seed);
/* Says that the coming forward pass sees `rows` rows of step `step`'s global batch, from
 * `first_row` on. The trainer calls it; so should a hand-written loop with dropout. */
void lk_random_position(int64_t step, int64_t first_row, int64_t rows);

/* In [low, high). Float dtypes only, here and below. */
lk_tensor *lk_uniform(lk_shape shape, lk_dtype dtype, double low, double high);
lk_tensor *lk_normal(lk_shape shape, lk_dtype dtype, double mean, double deviation);
/* For weights laid out [outputs, inputs, kernel...]. Uniform, with variance 2 / (fan in + out). */
lk_tensor *lk_glorot(lk_shape shape, lk_dtype dtype);
/* Normal, with variance 2 / fan in. */
lk_tensor *lk_kaiming(lk_shape shape, lk_dtype dtype);
/* 0 to count - 1 in random order, as int64 and alike on all ranks. To shuffle rows, lk_take it. */
lk_tensor *lk_permutation(int64_t count);

LK_END_API
#endif
