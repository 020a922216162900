/* Resizing along one axis, for all devices. Places are worked out in integers, so that an element
 * is never missed by rounding. */
#ifndef LK_MATH_RESAMPLE_H
#define LK_MATH_RESAMPLE_H

#include "kernels/math/portable.h"

/* Output i lies at (i * step + offset) / unit among the inputs, or at the first or last of them if
 * that is outside. */
typedef struct {
    int64_t step, offset, unit, inputs, outputs;
    int32_t linear; /* otherwise the place is rounded down */
} lk_resampling;

/* An output is input `first`, moved part / unit of the way to the next. */
typedef struct {
    int64_t first, part;
} lk_blend;

LK_FUNCTION lk_blend lk_blend_of(lk_resampling r, int64_t output) {
    int64_t at = output * r.step + r.offset, last = (r.inputs - 1) * r.unit;
    at = at < 0 ? 0 : at > last ? last : at;
    lk_blend blend = {at / r.unit, r.linear ? at % r.unit : 0};
    return blend;
}

#endif
