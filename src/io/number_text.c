#include "src/io/number_text.h"

#include "kernels/math/convert.h"

#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold every 64-bit integer");

typedef union {
    uint64_t integer; /* little-endian, so narrower ones are its first bytes */
    uint16_t half;
    float f32;
    double f64;
    long double wide;
} any_element;

static bool is_signed(lk_dtype dtype) {
    return dtype == LK_I8 || dtype == LK_I16 || dtype == LK_I32 || dtype == LK_I64;
}

static long double float_value(lk_dtype dtype, const any_element *element) {
    return dtype == LK_BF16  ? lk_from_bf16(element->half)
           : dtype == LK_F16 ? lk_from_f16(element->half)
           : dtype == LK_F32 ? element->f32
           : dtype == LK_F64 ? element->f64
                             : element->wide;
}

static lk_parse_result parse_float(const char *text, char **end, lk_dtype dtype, any_element *out) {
    errno = 0;
    if (dtype == LK_LONG_DOUBLE)
        out->wide = strtold(text, end);
    else if (dtype == LK_F64)
        out->f64 = strtod(text, end);
    else
        out->f32 = strtof(text, end);
    bool spelt_finite = errno == ERANGE;
    if (dtype == LK_BF16 || dtype == LK_F16) {
        spelt_finite |= isfinite(out->f32);
        out->half = dtype == LK_BF16 ? lk_to_bf16(out->f32) : lk_to_f16(out->f32);
    }
    return spelt_finite && isinf(float_value(dtype, out)) ? LK_OUT_OF_RANGE : LK_PARSED;
}

static lk_parse_result parse_integer(const char *text, char **end, lk_dtype dtype,
                                     any_element *out) {
    long double value = strtold(text, end);
    long double limit = ldexpl(1, 8 * (int)lk_dtype_size(dtype) - is_signed(dtype));
    if (value != truncl(value))
        return LK_NOT_WHOLE;
    if (value >= limit || value < (is_signed(dtype) ? -limit : 0))
        return LK_OUT_OF_RANGE;
    out->integer = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
    return LK_PARSED;
}

lk_parse_result lk_parse_element(const char *text, size_t length, lk_dtype dtype, void *element) {
    any_element value = {0};
    char *end;
    lk_parse_result result = lk_dtype_is_float(dtype) ? parse_float(text, &end, dtype, &value)
                                                      : parse_integer(text, &end, dtype, &value);
    memcpy(element, &value, lk_dtype_size(dtype));
    return length > 0 && end == text + length ? result : LK_NOT_A_NUMBER;
}

/* The short form if it is exact, so that 0.1 stays 0.1. */
static lk_text format_float(lk_dtype dtype, const any_element *element) {
    int few = dtype == LK_LONG_DOUBLE ? LDBL_DIG : dtype == LK_F64 ? DBL_DIG : FLT_DIG;
    int many = dtype == LK_LONG_DOUBLE ? LDBL_DECIMAL_DIG
               : dtype == LK_F64       ? DBL_DECIMAL_DIG
                                       : FLT_DECIMAL_DIG;
    long double value = float_value(dtype, element);
    lk_text out;
    any_element back;
    snprintf(out.text, sizeof out.text, "%.*Lg", few, value);
    parse_float(out.text, NULL, dtype, &back);
    if (float_value(dtype, &back) != value)
        snprintf(out.text, sizeof out.text, "%.*Lg", many, value);
    return out;
}

lk_text lk_format_element(lk_dtype dtype, const void *element) {
    any_element value = {0};
    memcpy(&value, element, lk_dtype_size(dtype));
    if (lk_dtype_is_float(dtype))
        return format_float(dtype, &value);
    lk_text out;
    int unused = 64 - 8 * (int)lk_dtype_size(dtype);
    if (is_signed(dtype))
        snprintf(out.text, sizeof out.text, "%" PRId64,
                 (int64_t)(value.integer << unused) >> unused);
    else
        snprintf(out.text, sizeof out.text, "%" PRIu64, value.integer);
    return out;
}
