/* The loops of the sums in host memory. Those with clones are static, because gcc exports such a
 * function whatever its visibility. */
#include "comm/sum_level.h"
#include "kernels/math/convert.h"

#ifdef __x86_64__
#define WIDE_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define WIDE_VECTORS
#endif

WIDE_VECTORS static void add(void *out, const void *a, const void *b, size_t bytes,
                             lk_dtype dtype) {
    if (dtype == LK_F64) {
#pragma GCC ivdep
        for (size_t i = 0; i < bytes / sizeof(double); i++)
            ((double *)out)[i] = ((const double *)a)[i] + ((const double *)b)[i];
    } else {
#pragma GCC ivdep
        for (size_t i = 0; i < bytes / sizeof(float); i++)
            ((float *)out)[i] = ((const float *)a)[i] + ((const float *)b)[i];
    }
}

WIDE_VECTORS static void narrow(uint16_t *out, const float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        out[i] = lk_to_bf16(values[i]);
}

WIDE_VECTORS static void widen(float *out, const uint16_t *values, size_t count, bool adds) {
    for (size_t i = 0; i < count; i++)
        out[i] = adds ? out[i] + lk_from_bf16(values[i]) : lk_from_bf16(values[i]);
}

void lk_add_floats(void *out, const void *a, const void *b, size_t bytes, lk_dtype dtype) {
    add(out, a, b, bytes, dtype);
}

void lk_narrow_floats(uint16_t *out, const float *values, size_t count) {
    narrow(out, values, count);
}

void lk_widen_floats(float *out, const uint16_t *values, size_t count, bool add) {
    widen(out, values, count, add);
}
