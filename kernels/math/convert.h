/* Conversions between dtypes. Floats round to nearest even. Integers wrap into narrower ones.
 * A float becomes an integer by dropping its fraction; it saturates, and NaN gives 0. */
#ifndef LK_MATH_CONVERT_H
#define LK_MATH_CONVERT_H

#include "kernels/math/portable.h"

#define LK_SATURATE(type, value, low, high)                                                        \
    ((value) != (value)  ? (type)0                                                                 \
     : (value) <= (low)  ? (type)(low)                                                             \
     : (value) >= (high) ? (type)(high)                                                            \
                         : (type)(value))

LK_FUNCTION float lk_from_bf16(uint16_t bits) {
    return lk_bits_float((uint32_t)bits << 16);
}

LK_FUNCTION uint16_t lk_to_bf16(float value) {
    uint32_t bits = lk_float_bits(value);
    uint32_t rounded = bits + 0x7fffu + ((bits >> 16) & 1u);
    return (uint16_t)(((bits & 0x7fffffffu) > 0x7f800000u ? bits | 0x400000u : rounded) >> 16);
}

LK_FUNCTION float lk_from_f16(uint16_t bits) {
    uint32_t sign = (uint32_t)(bits & 0x8000u) << 16, rest = bits & 0x7fffu;
    uint32_t magnitude = rest >= 0x7c00u  ? (rest << 13) | 0x7f800000u
                         : rest >= 0x400u ? (rest << 13) + (112u << 23)
                                          : lk_float_bits((float)rest * 0x1p-24f);
    return lk_bits_float(sign | magnitude);
}

LK_FUNCTION uint16_t lk_to_f16(float value) {
    uint32_t sign = (lk_float_bits(value) >> 16) & 0x8000u;
    uint32_t rest = lk_float_bits(value) & 0x7fffffffu;
    if (rest >= (143u << 23)) /* 2^16 or more, or NaN */
        return (uint16_t)(sign | (rest > 0x7f800000u ? 0x7e00u : 0x7c00u));
    if (rest < (113u << 23)) /* subnormal: beside 0.5, a float's last bit is worth 2^-24 */
        return (uint16_t)(sign | (lk_float_bits(lk_bits_float(rest) + 0.5f) & 0x7ffu));
    return (uint16_t)(sign | ((rest - (112u << 23) + 0xfffu + ((rest >> 13) & 1u)) >> 13));
}

#endif
