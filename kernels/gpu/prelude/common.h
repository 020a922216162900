/* The part of the prelude that depends neither on the device nor on the compute type. */
#ifndef LK_GPU_PRELUDE_COMMON_H
#define LK_GPU_PRELUDE_COMMON_H

#include "kernels/gpu/shared.h"
#include "kernels/math/convert.h"

/* For `#if`, in a file that is compiled with LK_COMPUTE as f32, f64, i64 or u64. */
#define LK_GLUE(a, b) LK_GLUE_(a, b)
#define LK_GLUE_(a, b) a##b
#define LK_TYPE_f32 1
#define LK_TYPE_f64 2
#define LK_TYPE_i64 3
#define LK_TYPE_u64 4
#define REAL_IS(suffix) (LK_GLUE(LK_TYPE_, LK_COMPUTE) == LK_TYPE_##suffix)
#define REAL_IS_FLOAT (REAL_IS(f32) || REAL_IS(f64))

typedef struct {
    GLOBAL char *data;
    int32_t dtype;
} array;

/* Names the launch's views, in order. */
#define ARRAYS(...)                                                                                \
    const array LK_GLUE(LK_ARRAYS_, LK_THIRTEENTH(__VA_ARGS__, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, \
                                                  1, 0))(__VA_ARGS__)
#define LK_THIRTEENTH(a, b, c, d, e, f, g, h, i, j, k, l, count, ...) count
#define LK_ARRAY(name, index) name = {LK_ARRAY_DATA(index), lk_arrays.dtype[index]}
#define LK_ARRAYS_1(a) LK_ARRAY(a, 0)
#define LK_ARRAYS_2(a, b) LK_ARRAYS_1(a), LK_ARRAY(b, 1)
#define LK_ARRAYS_3(a, b, c) LK_ARRAYS_2(a, b), LK_ARRAY(c, 2)
#define LK_ARRAYS_4(a, b, c, d) LK_ARRAYS_3(a, b, c), LK_ARRAY(d, 3)
#define LK_ARRAYS_5(a, b, c, d, e) LK_ARRAYS_4(a, b, c, d), LK_ARRAY(e, 4)
#define LK_ARRAYS_6(a, b, c, d, e, f) LK_ARRAYS_5(a, b, c, d, e), LK_ARRAY(f, 5)
#define LK_ARRAYS_7(a, b, c, d, e, f, g) LK_ARRAYS_6(a, b, c, d, e, f), LK_ARRAY(g, 6)
#define LK_ARRAYS_8(a, b, c, d, e, f, g, h) LK_ARRAYS_7(a, b, c, d, e, f, g), LK_ARRAY(h, 7)
#define LK_ARRAYS_9(a, b, c, d, e, f, g, h, i) LK_ARRAYS_8(a, b, c, d, e, f, g, h), LK_ARRAY(i, 8)
#define LK_ARRAYS_10(a, b, c, d, e, f, g, h, i, j)                                                 \
    LK_ARRAYS_9(a, b, c, d, e, f, g, h, i), LK_ARRAY(j, 9)
#define LK_ARRAYS_11(a, b, c, d, e, f, g, h, i, j, k)                                              \
    LK_ARRAYS_10(a, b, c, d, e, f, g, h, i, j), LK_ARRAY(k, 10)
#define LK_ARRAYS_12(a, b, c, d, e, f, g, h, i, j, k, l)                                           \
    LK_ARRAYS_11(a, b, c, d, e, f, g, h, i, j, k), LK_ARRAY(l, 11)

#define NO_UNROLL _Pragma("unroll 1")
#define AS(type, x) ((GLOBAL type *)(x).data)

/* Shares [0, count) among all threads of the grid; neighbours get neighbouring numbers. */
#define FOR_EACH(i, count)                                                                         \
    for (int64_t i = BLOCK_INDEX * LK_BLOCK + THREAD; i < (count); i += BLOCK_COUNT * LK_BLOCK)
#define FOR_LANES(lane) UNROLL for (int lane = 0; lane < LK_PACK; lane++)

/* A block is cut into teams of `team` threads, a power of two, with one row of work each. */
#define TEAM_INDEX(team) (BLOCK_INDEX * (LK_BLOCK / (team)) + THREAD / (team))
#define TEAM_MEMBER(team) (THREAD & ((team)-1))
/* Shares the packs of [0, count) among a team; `i` is a pack's first element. */
#define FOR_TEAM_PACKS(i, count, team)                                                             \
    for (int64_t i = TEAM_MEMBER(team) * LK_PACK; i < (count); i += (team)*LK_PACK)

/* Two floats as the bfloat16 halves of one word. Newer GPUs have an instruction for it. */
#ifndef LK_BF16_PAIR
#define LK_BF16_PAIR(low, high) (lk_to_bf16(low) | (uint32_t)lk_to_bf16(high) << 16)
#endif

#define LK_ADD(a, b) ((a) + (b))
#define LK_LEAST(a, b) ((a) < (b) ? (a) : (b))

LK_FUNCTION bool given(array x) {
    return x.dtype != LK_GPU_ABSENT;
}

/* From int32 or int64. */
LK_FUNCTION int64_t load_index(array x, int64_t i) {
    return x.dtype == LK_GPU_I32 ? AS(int32_t, x)[i] : AS(int64_t, x)[i];
}

/* `faults` is lk_gpu_faults' view. The first report is kept until the host waits. */
LK_FUNCTION void report_index(array faults, int32_t kind, int64_t value, int64_t limit) {
    GLOBAL lk_gpu_index_fault *fault = AS(lk_gpu_index_fault, faults);
    if (LK_COMPARE_AND_SWAP(&fault->kind, LK_GPU_NO_FAULT, kind) == LK_GPU_NO_FAULT) {
        fault->value = value;
        fault->limit = limit;
    }
}

#endif
