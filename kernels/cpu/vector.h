/* Float32 vectors of the instruction set's own width, for loops that must stay in registers. */
#ifndef LK_CPU_VECTOR_H
#define LK_CPU_VECTOR_H

#include "kernels/cpu/cpu.h"

/* These keep a loop's vectors in registers. Under the sanitizers that would gain nothing, and take
 * ten times as long to compile. */
#ifdef __SANITIZE_ADDRESS__
#define LK_INLINE static inline __attribute__((unused))
#define LK_UNROLLED
#else
#define LK_INLINE static inline __attribute__((always_inline, unused))
#define LK_UNROLLED _Pragma("GCC unroll 24")
#endif

/* LK_ZIP(first) lists the lanes that interleave one half of two vectors. */
#define LK_ZIP_2(i) (i), (i) + LK_LANES, (i) + 1, (i) + 1 + LK_LANES
#if defined(__AVX512F__)
enum { LK_LANES = 16, LK_REGISTERS = 32 };
#define LK_ZIP(i) LK_ZIP_2(i), LK_ZIP_2((i) + 2), LK_ZIP_2((i) + 4), LK_ZIP_2((i) + 6)
#elif defined(__AVX2__)
enum { LK_LANES = 8, LK_REGISTERS = 16 };
#define LK_ZIP(i) LK_ZIP_2(i), LK_ZIP_2((i) + 2)
#elif defined(__aarch64__)
enum { LK_LANES = 4, LK_REGISTERS = 32 };
#define LK_ZIP(i) LK_ZIP_2(i)
#else
enum { LK_LANES = 4, LK_REGISTERS = 16 };
#define LK_ZIP(i) LK_ZIP_2(i)
#endif

/* May lie at any float's address. */
typedef float lk_vector __attribute__((vector_size(LK_LANES * 4), aligned(4), may_alias));
typedef uint32_t lk_words __attribute__((vector_size(LK_LANES * 4)));

#ifdef __clang__
#define LK_SHUFFLE(a, b, lanes) __builtin_shufflevector(a, b, lanes)
#else
#define LK_SHUFFLE(a, b, lanes) __builtin_shuffle(a, b, (lk_words){lanes})
#endif

/* *sum += a * b, for loops that fill nearly every register with sums. */
LK_INLINE void lk_add_product(lk_vector *sum, float a, lk_vector b) {
#if defined(__AVX2__) && !defined(__AVX512F__)
    /* With one register to spare, GCC would move a sum about in every turn. */
    __asm__("vfmadd231ps %2, %1, %0" : "+x"(*sum) : "x"(a - (lk_vector){0}), "x"(b));
#else
    *sum += a * b;
#endif
}

/* Transposes a square of LK_LANES rows. */
LK_INLINE void lk_transpose_square(float *to, int64_t to_row, const float *from, int64_t from_row) {
    enum { HALF = LK_LANES / 2 };
    lk_vector row[LK_LANES], zipped[LK_LANES];
    LK_UNROLLED
    for (int i = 0; i < LK_LANES; i++)
        row[i] = *(const lk_vector *)(from + i * from_row);
    LK_UNROLLED
    for (int round = 1; round < LK_LANES; round *= 2) {
        LK_UNROLLED
        for (int i = 0; i < HALF; i++) {
            zipped[2 * i] = LK_SHUFFLE(row[i], row[i + HALF], LK_ZIP(0));
            zipped[2 * i + 1] = LK_SHUFFLE(row[i], row[i + HALF], LK_ZIP(HALF));
        }
        LK_UNROLLED
        for (int i = 0; i < LK_LANES; i++)
            row[i] = zipped[i];
    }
    LK_UNROLLED
    for (int i = 0; i < LK_LANES; i++)
        *(lk_vector *)(to + i * to_row) = row[i];
}

/* exp(x) within 2 ulp, for x from -80 to 80. Unlike libmvec's it is inlined. */
LK_INLINE float lk_moderate_exp(float x) {
    const float shifter = 0x1.8p23f; /* adding it rounds to an integer, left in the low bits */
    float shifted = x * (float)M_LOG2E + shifter, n = shifted - shifter;
    float r = x - n * 0x1.62e4p-1f - n * 0x1.7f7d1cp-20f; /* log(2), in two parts */
    float tail = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)));
    float power = 1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * tail)));
    return power * lk_bits_float((lk_float_bits(shifted) + 127) << 23);
}

/* Likewise, and 0 below -80, with no slow path for the very small results of attention masks. */
LK_INLINE float lk_bounded_exp(float x) {
    float value = lk_moderate_exp(x);
    return x < -80 ? 0 : value;
}

/* Returns the gelu of math/formulas.def, and gives its derivative from the same exp. */
LK_INLINE float lk_gelu_and_slope(float x, float *slope) {
    const float linear = 1.5957691216057308f, cubic = 0.07135481627260025f;
    /* With a test for each end, the compiler would blend in their results at every later step. */
    float inner = copysignf(fabsf(x) > 9.5f ? 9.5f : fabsf(x), x), square = inner * inner;
    float gate = 1 / (1 + lk_moderate_exp(inner * (-linear - cubic * square)));
    *slope = gate * (1 + inner * (1 - gate) * (linear + 3 * cubic * square));
    return (x < -9.5f ? 0 : x) * gate;
}

/* Likewise for gelu_erf. The normal distribution's tail is within 1e-7, by Abramowitz and Stegun's
 * formula 26.2.17. */
LK_INLINE float lk_gelu_erf_and_slope(float x, float *slope) {
    float inner = x < -9.5f ? -9.5f : x > 9.5f ? 9.5f : x, t = 1 / (1 + 0.2316419f * fabsf(inner));
    float density = 0.39894228f * lk_bounded_exp(inner * inner / -2);
    float high = 1.781477937f + t * (-1.821255978f + t * 1.330274429f);
    float tail = density * t * (0.319381530f + t * (-0.356563782f + t * high));
    float below = x < 0 ? tail : 1 - tail;
    *slope = below + inner * density;
    return (x < -9.5f ? 0 : x) * below;
}

#endif
