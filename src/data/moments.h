/* The mean and deviation of each element of a row. Sums are of distances from a value nearby, so
 * a mean of 1e8 costs a spread of 1 no accuracy. */
#ifndef LK_DATA_MOMENTS_H
#define LK_DATA_MOMENTS_H

#include "src/core/error.h"

typedef struct {
    int64_t size;
    double *count, *origin, *sum, *squares; /* one allocation, from `count` on */
} lk_moments;

lk_status lk_moments_new(lk_moments *moments, int64_t size);
void lk_moments_free(lk_moments *moments);
size_t lk_moments_bytes(const lk_moments *moments);

/* Adds one value to each element from `place` on. `present` may be NULL. */
void lk_moments_add(lk_moments *moments, int64_t place, int64_t count, const double *values,
                    const bool *present);
/* Adds all the values to the one element at `place`. */
void lk_moments_pool(lk_moments *moments, int64_t place, int64_t count, const double *values,
                     const bool *present);
void lk_moments_merge(lk_moments *total, const lk_moments *part);
/* An element that never varies gets an infinite deviation. */
void lk_moments_result(const lk_moments *moments, double *mean, double *deviation);

#endif
