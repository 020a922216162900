/* Element `i` of a host array of any floating dtype, for code where speed does not matter. */
#ifndef LK_KERNELS_ELEMENT_H
#define LK_KERNELS_ELEMENT_H

#include "kernels/backend.h"
#include "kernels/math/convert.h"

static inline double lk_load_real(const void *data, lk_dtype dtype, int64_t i) {
    if (dtype == LK_F32 || dtype == LK_F64)
        return dtype == LK_F32 ? ((const float *)data)[i] : ((const double *)data)[i];
    uint16_t bits = ((const uint16_t *)data)[i];
    return dtype == LK_BF16 ? lk_from_bf16(bits) : lk_from_f16(bits);
}

/* Leaves an array of another dtype as it is. */
static inline void lk_store_real(void *data, lk_dtype dtype, int64_t i, double value) {
    if (dtype == LK_F32)
        ((float *)data)[i] = (float)value;
    else if (dtype == LK_F64)
        ((double *)data)[i] = value;
    else if (dtype == LK_BF16 || dtype == LK_F16)
        ((uint16_t *)data)[i] =
            dtype == LK_BF16 ? lk_to_bf16((float)value) : lk_to_f16((float)value);
}

#endif
