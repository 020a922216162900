/* The part of the prelude that is compiled once for each compute type, `real`. */

#if REAL_IS(f32)
typedef float real;
#elif REAL_IS(f64)
typedef double real;
#elif REAL_IS(i64)
typedef int64_t real;
#else
typedef uint64_t real;
#endif

typedef struct {
    real v[LK_PACK];
} pack;

LK_FUNCTION real real_of(lk_gpu_number number) {
#if REAL_IS(f32)
    return number.single;
#elif REAL_IS(f64)
    return LK_BITS_DOUBLE(number.bits);
#else
    return (real)number.bits;
#endif
}

#if REAL_IS_FLOAT
#define FROM_FLOAT(value) ((real)(value))
#define TO_INTEGER(type, low, high) LK_SATURATE(type, value, low, high)
#else
#if REAL_IS(i64)
#define FROM_FLOAT(value) LK_SATURATE(int64_t, value, INT64_MIN, INT64_MAX)
#else
#define FROM_FLOAT(value) LK_SATURATE(uint64_t, value, 0, UINT64_MAX)
#endif
#define TO_INTEGER(type, low, high) ((type)value)
#endif

/* These two convert from and to every dtype, which makes them slow to compile. */
// clang-format off
LK_FUNCTION real load_any(array x, int64_t i) {
    switch (x.dtype) {
    case LK_GPU_I8: return (real)AS(int8_t, x)[i];
    case LK_GPU_U8: return (real)AS(uint8_t, x)[i];
    case LK_GPU_I16: return (real)AS(int16_t, x)[i];
    case LK_GPU_U16: return (real)AS(uint16_t, x)[i];
    case LK_GPU_I32: return (real)AS(int32_t, x)[i];
    case LK_GPU_U32: return (real)AS(uint32_t, x)[i];
    case LK_GPU_I64: return (real)AS(int64_t, x)[i];
    case LK_GPU_U64: return (real)AS(uint64_t, x)[i];
    case LK_GPU_F64: return FROM_FLOAT(AS(lk_f64, x)[i]);
    }
    float value = x.dtype == LK_GPU_F32    ? AS(float, x)[i]
                  : x.dtype == LK_GPU_BF16 ? lk_from_bf16(AS(uint16_t, x)[i])
                                           : lk_from_f16(AS(uint16_t, x)[i]);
    return FROM_FLOAT(value);
}

LK_FUNCTION void store_any(array x, int64_t i, real value) {
    switch (x.dtype) {
    case LK_GPU_I8: AS(int8_t, x)[i] = TO_INTEGER(int8_t, -128, 127); break;
    case LK_GPU_U8: AS(uint8_t, x)[i] = TO_INTEGER(uint8_t, 0, 255); break;
    case LK_GPU_I16: AS(int16_t, x)[i] = TO_INTEGER(int16_t, -32768, 32767); break;
    case LK_GPU_U16: AS(uint16_t, x)[i] = TO_INTEGER(uint16_t, 0, 65535); break;
    case LK_GPU_I32: AS(int32_t, x)[i] = TO_INTEGER(int32_t, -2147483647 - 1, 2147483647); break;
    case LK_GPU_U32: AS(uint32_t, x)[i] = TO_INTEGER(uint32_t, 0, 4294967295u); break;
    case LK_GPU_I64: AS(int64_t, x)[i] = TO_INTEGER(int64_t, INT64_MIN, INT64_MAX); break;
    case LK_GPU_U64: AS(uint64_t, x)[i] = TO_INTEGER(uint64_t, 0, UINT64_MAX); break;
    case LK_GPU_F32: AS(float, x)[i] = (float)value; break;
    case LK_GPU_F64: AS(lk_f64, x)[i] = (lk_f64)value; break;
    case LK_GPU_BF16: AS(uint16_t, x)[i] = lk_to_bf16((float)value); break;
    default: AS(uint16_t, x)[i] = lk_to_f16((float)value);
    }
}
// clang-format on

#undef FROM_FLOAT
#undef TO_INTEGER

/* The rest take only the dtypes whose compute type is `real`. */
LK_FUNCTION real load(array x, int64_t i) {
#if REAL_IS(f32)
    if (x.dtype == LK_GPU_F32)
        return AS(float, x)[i];
    uint16_t bits = AS(uint16_t, x)[i];
    return x.dtype == LK_GPU_BF16 ? lk_from_bf16(bits) : lk_from_f16(bits);
#elif REAL_IS(i64)
    return load_any(x, i);
#else
    return AS(real, x)[i];
#endif
}

LK_FUNCTION void store(array x, int64_t i, real value) {
#if REAL_IS(f32)
    if (x.dtype == LK_GPU_F32)
        AS(float, x)[i] = value;
    else
        AS(uint16_t, x)[i] = x.dtype == LK_GPU_BF16 ? lk_to_bf16(value) : lk_to_f16(value);
#elif REAL_IS(i64)
    store_any(x, i, value);
#else
    AS(real, x)[i] = value;
#endif
}

/* Whether elements i to i + LK_PACK - 1 can be moved 16 bytes at a time. */
LK_FUNCTION bool is_vector(array x, int64_t i) {
#if REAL_IS(f32)
    return x.dtype == LK_GPU_F32
               ? (size_t)(AS(float, x) + i) % 16 == 0
               : x.dtype == LK_GPU_BF16 && (size_t)(AS(uint16_t, x) + i) % 16 == 0;
#else
    return false;
#endif
}

LK_FUNCTION pack load_vector(array x, int64_t i) {
    uint4 low, high;
    if (x.dtype == LK_GPU_F32) {
        low = *(GLOBAL uint4 *)(AS(float, x) + i);
        high = *(GLOBAL uint4 *)(AS(float, x) + i + 4);
    } else {
        uint4 pairs = *(GLOBAL uint4 *)(AS(uint16_t, x) + i);
        low.x = pairs.x << 16, low.y = pairs.x & 0xffff0000u;
        low.z = pairs.y << 16, low.w = pairs.y & 0xffff0000u;
        high.x = pairs.z << 16, high.y = pairs.z & 0xffff0000u;
        high.z = pairs.w << 16, high.w = pairs.w & 0xffff0000u;
    }
    pack values = {{(real)lk_bits_float(low.x), (real)lk_bits_float(low.y),
                    (real)lk_bits_float(low.z), (real)lk_bits_float(low.w),
                    (real)lk_bits_float(high.x), (real)lk_bits_float(high.y),
                    (real)lk_bits_float(high.z), (real)lk_bits_float(high.w)}};
    return values;
}

LK_FUNCTION void store_vector(array x, int64_t i, pack values) {
    if (x.dtype == LK_GPU_F32) {
        float4 low, high;
        low.x = (float)values.v[0], low.y = (float)values.v[1];
        low.z = (float)values.v[2], low.w = (float)values.v[3];
        high.x = (float)values.v[4], high.y = (float)values.v[5];
        high.z = (float)values.v[6], high.w = (float)values.v[7];
        *(GLOBAL float4 *)(AS(float, x) + i) = low;
        *(GLOBAL float4 *)(AS(float, x) + i + 4) = high;
    } else {
        uint4 pairs;
        pairs.x = LK_BF16_PAIR((float)values.v[0], (float)values.v[1]);
        pairs.y = LK_BF16_PAIR((float)values.v[2], (float)values.v[3]);
        pairs.z = LK_BF16_PAIR((float)values.v[4], (float)values.v[5]);
        pairs.w = LK_BF16_PAIR((float)values.v[6], (float)values.v[7]);
        *(GLOBAL uint4 *)(AS(uint16_t, x) + i) = pairs;
    }
}

LK_FUNCTION pack pack_of(real value) {
    pack values;
    FOR_LANES (lane)
        values.v[lane] = value;
    return values;
}

/* Every lane moves down one place, and the last stays as it is. */
LK_FUNCTION pack shifted_down(pack values) {
    FOR_LANES (lane)
        values.v[lane] = values.v[lane + 1 < LK_PACK ? lane + 1 : lane];
    return values;
}

/* The elements from i on, at any alignment. Only the first `left` exist; the others read as 0. */
LK_FUNCTION pack load_pack(array x, int64_t i, int64_t left) {
    if (left >= LK_PACK && is_vector(x, i))
        return load_vector(x, i);
    pack values;
    FOR_LANES (lane)
        values.v[lane] = lane < left ? load(x, i + lane) : 0;
    return values;
}

LK_FUNCTION void store_pack(array x, int64_t i, int64_t left, pack values) {
    if (left >= LK_PACK && is_vector(x, i)) {
        store_vector(x, i, values);
        return;
    }
    FOR_LANES (lane)
        if (lane < left)
            store(x, i + lane, values.v[lane]);
}

/* The same for any dtype, with elements `step` apart. An array that is left out reads as 0. */
LK_FUNCTION pack load_any_pack(array x, int64_t at, int64_t step, int64_t left) {
    pack values = pack_of(0);
    if (!given(x))
        return values;
    if (step == 1 && left >= LK_PACK && is_vector(x, at))
        return load_vector(x, at);
    /* Shifting the lanes along keeps them in registers with one copy of load_any. */
    NO_UNROLL for (int lane = 0; lane < LK_PACK; lane++) {
        values = shifted_down(values);
        if (lane >= left)
            values.v[LK_PACK - 1] = 0;
        else if (lane == 0 || step != 0)
            values.v[LK_PACK - 1] = load_any(x, at + lane * step);
    }
    return values;
}

LK_FUNCTION void store_any_pack(array x, int64_t at, int64_t step, int64_t left, pack values) {
    if (step == 1 && left >= LK_PACK && is_vector(x, at)) {
        store_vector(x, at, values);
        return;
    }
    NO_UNROLL for (int lane = 0; lane < LK_PACK && lane < left; lane++) {
        store_any(x, at + lane * step, values.v[0]);
        values = shifted_down(values);
    }
}

/* A NaN wins. */
LK_FUNCTION real greater_of(real a, real b) {
    return a > b || a != a ? a : b;
}

/* Every thread of the block must make these calls, which are barriers, and every member of a team
 * gets its team's result. `shared` is `SHARED real shared[LK_BLOCK]`, and is free again after. */
LK_FUNCTION real team_sum(LOCAL real *shared, real value, int team) {
    LK_TEAM_REDUCE(shared, value, team, LK_ADD);
    return value;
}

LK_FUNCTION real team_max(LOCAL real *shared, real value, int team) {
    LK_TEAM_REDUCE(shared, value, team, greater_of);
    return value;
}
