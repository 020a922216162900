#include "src/data/moments.h"

#include "src/data/decode.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

lk_status lk_moments_new(lk_moments *moments, int64_t size) {
    double *all = lk_allocate(4 * (size_t)size, sizeof *all);
    if (!all)
        return lk_error_status();
    *moments = (lk_moments){size, all, all + size, all + 2 * size, all + 3 * size};
    return LK_OK;
}

void lk_moments_free(lk_moments *moments) {
    free(moments->count);
}

size_t lk_moments_bytes(const lk_moments *moments) {
    return 4 * (size_t)moments->size * sizeof(double);
}

LK_WIDE_LOOPS static void add_all(int64_t size, const double *restrict values,
                                  double *restrict count, double *restrict origin,
                                  double *restrict sum, double *restrict squares) {
    for (int64_t i = 0; i < size; i++) {
        double value = values[i], old = origin[i], near = count[i] == 0 ? value : old;
        origin[i] = near;
        count[i] += 1;
        sum[i] += value - near;
        squares[i] += (value - near) * (value - near);
    }
}

void lk_moments_add(lk_moments *moments, int64_t place, int64_t count, const double *values,
                    const bool *present) {
    int64_t run = present ? 1 : count;
    for (int64_t i = 0, at = place; i < count; i += run, at += run)
        if (!present || present[i])
            add_all(run, values + i, moments->count + at, moments->origin + at, moments->sum + at,
                    moments->squares + at);
}

void lk_moments_pool(lk_moments *moments, int64_t place, int64_t count, const double *values,
                     const bool *present) {
    int64_t first = 0, added = 0;
    while (first < count && present && !present[first])
        first++;
    if (first < count && moments->count[place] == 0)
        moments->origin[place] = values[first];
    double origin = moments->origin[place], sum = 0, squares = 0;
    for (int64_t i = first; i < count; i++)
        if (!present || present[i]) {
            added++;
            sum += values[i] - origin;
            squares += (values[i] - origin) * (values[i] - origin);
        }
    moments->count[place] += (double)added;
    moments->sum[place] += sum;
    moments->squares[place] += squares;
}

/* Leaves each origin of `total` at its mean, so that `squares` is the sum of squared deviations. */
void lk_moments_merge(lk_moments *total, const lk_moments *part) {
    for (int64_t i = 0; i < total->size; i++) {
        double added = part->count[i], count = total->count[i] + added;
        if (added == 0)
            continue;
        double shift = part->sum[i] / added;
        double gap = part->origin[i] - total->origin[i] + shift;
        total->squares[i] += fmax(part->squares[i] - shift * part->sum[i], 0) +
                             gap * gap * (total->count[i] * added / count);
        total->origin[i] += gap * (added / count);
        total->count[i] = count;
    }
}

void lk_moments_result(const lk_moments *moments, double *mean, double *deviation) {
    for (int64_t i = 0; i < moments->size; i++) {
        mean[i] = moments->origin[i];
        deviation[i] = sqrt(moments->squares[i] / fmax(moments->count[i], 1));
        if (deviation[i] <= 4 * DBL_EPSILON * fabs(mean[i])) /* nothing but rounding */
            deviation[i] = INFINITY;
    }
}
