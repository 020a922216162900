#include "src/data/decode.h"

#include "kernels/math/convert.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define CONVERT(type, value)                                                                       \
    for (int64_t i = 0; i < count; i++) {                                                          \
        type element;                                                                              \
        memcpy(&element, stored + i * (int64_t)sizeof element, sizeof element);                    \
        values[i] = value;                                                                         \
    }                                                                                              \
    break

LK_WIDE_LOOPS static void widen(lk_dtype dtype, const char *restrict stored, int64_t count,
                                double *restrict values) {
    switch (dtype) {
    case LK_I8:
        CONVERT(int8_t, element);
    case LK_U8:
        CONVERT(uint8_t, element);
    case LK_I16:
        CONVERT(int16_t, element);
    case LK_U16:
        CONVERT(uint16_t, element);
    case LK_I32:
        CONVERT(int32_t, element);
    case LK_U32:
        CONVERT(uint32_t, element);
    case LK_I64:
        CONVERT(int64_t, (double)element);
    case LK_U64:
        CONVERT(uint64_t, (double)element);
    case LK_F16:
        CONVERT(uint16_t, lk_from_f16(element));
    case LK_F32:
        CONVERT(float, element);
    default:
        CONVERT(double, element);
    }
}

LK_WIDE_LOOPS static void narrow(lk_dtype dtype, const char *restrict stored, int64_t count,
                                 float scale, float *restrict values) {
    switch (dtype) {
    case LK_U8:
        CONVERT(uint8_t, scale * (float)element);
    case LK_F16:
        CONVERT(uint16_t, scale * lk_from_f16(element));
    default:
        CONVERT(float, scale *element);
    }
}

bool lk_decode_floats(const lk_encoding *encoding, const char *stored, int64_t count,
                      float *values) {
    lk_dtype dtype = encoding->dtype;
    double size = fabs(encoding->scale);
    if ((dtype != LK_U8 && dtype != LK_F16 && dtype != LK_F32) || encoding->offset != 0 ||
        size < FLT_MIN || size > FLT_MAX)
        return false;
    narrow(dtype, stored, count, (float)encoding->scale, values);
    return true;
}

/* The comparisons are quiet, since a host program may trap those with NaN. */
bool lk_is_missing(const lk_encoding *encoding, double stored) {
    for (int f = 0; f < encoding->fills; f++)
        if (stored == encoding->fill[f] || (isnan(stored) && isnan(encoding->fill[f])))
            return true;
    if (isnan(stored))
        return encoding->nan_is_missing;
    return encoding->has_limits &&
           (stored == encoding->default_fill || isless(stored, encoding->valid_min) ||
            isgreater(stored, encoding->valid_max));
}

LK_WIDE_LOOPS static bool find_fills(const lk_encoding *encoding, int64_t count,
                                     double *restrict values, bool *restrict present) {
    int64_t found = 0;
    for (int f = 0; f < encoding->fills; f++) {
        double fill = encoding->fill[f];
        int64_t nan_is_fill = isnan(fill) != 0;
        for (int64_t i = 0; i < count; i++)
            found |= (values[i] == fill) | (nan_is_fill & (values[i] != values[i]));
    }
    double fill = encoding->default_fill, least = encoding->valid_min, most = encoding->valid_max;
    for (int64_t i = 0; (encoding->has_limits || encoding->nan_is_missing) && i < count; i++)
        found |= (values[i] == fill) | (values[i] != values[i]) | isless(values[i], least) |
                 isgreater(values[i], most);
    bool suspect = found;
    found = false;
    for (int64_t i = 0; suspect && i < count; i++) {
        present[i] = !lk_is_missing(encoding, values[i]);
        found |= !present[i];
        values[i] = present[i] ? values[i] : 0;
    }
    return found;
}

bool lk_decode(const lk_encoding *encoding, const char *stored, int64_t count, double *values,
               bool *present) {
    widen(encoding->dtype, stored, count, values);
    bool masked = lk_encoding_has_gaps(encoding) && find_fills(encoding, count, values, present);
    double scale = encoding->scale, offset = encoding->offset;
    if (scale == 1 && offset == 0)
        return masked;
    for (int64_t i = 0; i < count; i++)
        values[i] = values[i] * scale + offset;
    for (int64_t i = 0; masked && i < count; i++)
        values[i] = present[i] ? values[i] : 0;
    return masked;
}

LK_WIDE_LOOPS static int64_t any_beyond(const double *values, int64_t count, int64_t limit) {
    int64_t beyond = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        beyond |= limit - (bits & INT64_MAX);
    }
    return beyond < 0;
}

bool lk_fit_float(const double *values, int64_t count) {
    const int64_t bits_of_flt_max = INT64_C(0x47efffffe0000000);
    return !any_beyond(values, count, bits_of_flt_max);
}
