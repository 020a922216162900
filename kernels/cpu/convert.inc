/* Conversions between arrays of `real` and of any dtype. */

#define EACH(assignment)                                                                           \
    if (stride == 1)                                                                               \
        for (int64_t i = 0, at = 0; i < count; i++, at++)                                          \
            assignment;                                                                            \
    else                                                                                           \
        for (int64_t i = 0, at = 0; i < count; i++, at += stride)                                  \
            assignment;                                                                            \
    break

#if IS_FLOAT
#define FROM_FLOAT(value) ((real)(value))
#define TO_INTEGER(type, low, high) LK_SATURATE(type, from[i], low, high)
#else
#define FROM_FLOAT(value)                                                                          \
    (REAL_DTYPE == LK_U64 ? (real)LK_SATURATE(uint64_t, value, 0, UINT64_MAX)                      \
                          : (real)LK_SATURATE(int64_t, value, INT64_MIN, INT64_MAX))
#define TO_INTEGER(type, low, high) ((type)from[i])
#endif
#define SOURCE(type) ((const type *)from)[at]
#define TARGET(type) ((type *)to)[at]

void TYPED(lk_load)(real *restrict to, const void *restrict from, lk_dtype dtype, int64_t stride,
                    int64_t count) {
    if (stride == 0 && count > 1) {
        TYPED(lk_load)(to, from, dtype, 1, 1);
        real value = to[0];
        for (int64_t i = 1; i < count; i++)
            to[i] = value;
        return;
    }
    // clang-format off
    switch (dtype) {
    case LK_I8: EACH(to[i] = (real)SOURCE(int8_t)); /* NOLINT: a number, not a character */
    case LK_U8: EACH(to[i] = (real)SOURCE(uint8_t));
    case LK_I16: EACH(to[i] = (real)SOURCE(int16_t));
    case LK_U16: EACH(to[i] = (real)SOURCE(uint16_t));
    case LK_I32: EACH(to[i] = (real)SOURCE(int32_t));
    case LK_U32: EACH(to[i] = (real)SOURCE(uint32_t));
    case LK_I64: EACH(to[i] = (real)SOURCE(int64_t));
    case LK_U64: EACH(to[i] = (real)SOURCE(uint64_t));
    case LK_F32: EACH(to[i] = FROM_FLOAT(SOURCE(float)));
    case LK_F64: EACH(to[i] = FROM_FLOAT(SOURCE(double)));
    case LK_LONG_DOUBLE: EACH(to[i] = FROM_FLOAT(SOURCE(long double)));
    case LK_BF16: EACH(to[i] = FROM_FLOAT(lk_from_bf16(SOURCE(uint16_t))));
    case LK_F16: EACH(to[i] = FROM_FLOAT(lk_from_f16(SOURCE(uint16_t))));
    }
    // clang-format on
}

void TYPED(lk_store)(void *restrict to, const real *restrict from, lk_dtype dtype, int64_t stride,
                     int64_t count) {
    // clang-format off
    switch (dtype) {
    case LK_I8: EACH(TARGET(int8_t) = TO_INTEGER(int8_t, INT8_MIN, INT8_MAX));
    case LK_U8: EACH(TARGET(uint8_t) = TO_INTEGER(uint8_t, 0, UINT8_MAX));
    case LK_I16: EACH(TARGET(int16_t) = TO_INTEGER(int16_t, INT16_MIN, INT16_MAX));
    case LK_U16: EACH(TARGET(uint16_t) = TO_INTEGER(uint16_t, 0, UINT16_MAX));
    case LK_I32: EACH(TARGET(int32_t) = TO_INTEGER(int32_t, INT32_MIN, INT32_MAX));
    case LK_U32: EACH(TARGET(uint32_t) = TO_INTEGER(uint32_t, 0, UINT32_MAX));
    case LK_I64: EACH(TARGET(int64_t) = TO_INTEGER(int64_t, INT64_MIN, INT64_MAX));
    case LK_U64: EACH(TARGET(uint64_t) = TO_INTEGER(uint64_t, 0, UINT64_MAX));
    case LK_F32: EACH(TARGET(float) = (float)from[i]);
    case LK_F64: EACH(TARGET(double) = (double)from[i]);
    case LK_LONG_DOUBLE: EACH(TARGET(long double) = (long double)from[i]);
    case LK_BF16: EACH(TARGET(uint16_t) = lk_to_bf16((float)from[i]));
    case LK_F16: EACH(TARGET(uint16_t) = lk_to_f16((float)from[i]));
    }
    // clang-format on
}

#undef EACH
#undef FROM_FLOAT
#undef TO_INTEGER
#undef SOURCE
#undef TARGET
