/* The headers in this folder compile as C, CUDA and OpenCL C. A GPU's prelude defines LK_FUNCTION,
 * the <stdint.h> names and the two casts below; this file does so for the host. */
#ifndef LK_MATH_PORTABLE_H
#define LK_MATH_PORTABLE_H
#ifndef LK_FUNCTION

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <tgmath.h>
#undef I

#define LK_FUNCTION static inline __attribute__((always_inline, unused))

LK_FUNCTION uint32_t lk_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

LK_FUNCTION float lk_bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

#endif
#endif
