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

/* The values are compared only once they are known to be finite, which raises no exception. */
LK_WIDE_LOOPS static bool floats_are_usable(const lk_encoding *encoding, const char *stored,
                                            int64_t count) {
    float values[LK_TILE];
    memcpy(values, stored, (size_t)count * sizeof *values);
    int32_t found = 0;
    for (int64_t i = 0; i < count; i++) {
        int32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        found |= (bits & INT32_MAX) > 0x7f7fffff;
    }
    for (int f = 0; f < encoding->fills && !found; f++) {
        float fill =
            islessequal(fabs(encoding->fill[f]), FLT_MAX) ? (float)encoding->fill[f] : INFINITY;
        for (int64_t i = 0; i < count; i++)
            found |= values[i] == fill;
    }
    if (found || !encoding->has_limits)
        return !found;
    float fill = (float)encoding->default_fill;
    float least = (float)fmax(fmin(encoding->valid_min, FLT_MAX), -FLT_MAX);
    float most = (float)fmax(fmin(encoding->valid_max, FLT_MAX), -FLT_MAX);
    for (int64_t i = 0; i < count; i++)
        found |= (values[i] == fill) | (values[i] < least) | (values[i] > most);
    return !found;
}

bool lk_all_usable(const lk_encoding *encoding, const char *stored, int64_t count) {
    if (encoding->dtype < LK_F32 && !lk_encoding_has_gaps(encoding) &&
        fabs(encoding->scale) + fabs(encoding->offset) < 1e18)
        return true;
    bool plain_floats = encoding->dtype == LK_F32 && encoding->scale == 1 && encoding->offset == 0;
    size_t size = lk_dtype_size(encoding->dtype);
    for (int64_t first = 0; first < count; first += LK_TILE, stored += LK_TILE * size) {
        double values[LK_TILE];
        bool present[LK_TILE];
        int64_t tile = lk_min64(LK_TILE, count - first);
        if (plain_floats
                ? !floats_are_usable(encoding, stored, tile)
                : lk_decode(encoding, stored, tile, values, present) || !lk_fit_float(values, tile))
            return false;
    }
    return true;
}
