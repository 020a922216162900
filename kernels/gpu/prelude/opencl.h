/* The prelude's OpenCL half. docs/gpu-kernels.md describes the names. The build runs the
 * preprocessor, and the module defines lk_f64 before it compiles what came out. */
#ifndef LK_GPU_PRELUDE_OPENCL_H
#define LK_GPU_PRELUDE_OPENCL_H

#define int8_t char
#define int16_t short
#define uint16_t ushort
#define int32_t int
#define int64_t long
typedef uchar uint8_t; /* Random123 repeats these three */
typedef uint uint32_t;
typedef ulong uint64_t;
#define INT64_MIN LONG_MIN
#define INT64_MAX LONG_MAX
#define UINT64_MAX ULONG_MAX

/* PoCL crashes on functions that are not inlined. */
#define LK_FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define UNROLL
#define THREAD ((int)get_local_id(0))
#define BLOCK_INDEX ((int64_t)get_group_id(0))
#define BLOCK_COUNT ((int64_t)get_num_groups(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

#define LK_BUFFERS(a, b, c, d)                                                                     \
    GLOBAL char *lk_buffer##a, GLOBAL char *lk_buffer##b, GLOBAL char *lk_buffer##c,               \
        GLOBAL char *lk_buffer##d
#define KERNEL(name, type)                                                                         \
    __kernel __attribute__((reqd_work_group_size(LK_BLOCK, 1, 1))) void lk_entry_##name(           \
        const lk_gpu_arrays lk_arrays, const type p, LK_BUFFERS(0, 1, 2, 3),                       \
        LK_BUFFERS(4, 5, 6, 7), LK_BUFFERS(8, 9, 10, 11))
#define LK_ARRAY_DATA(index) (lk_buffer##index + lk_arrays.place[index])

LK_FUNCTION uint32_t lk_float_bits(float value) {
    return as_uint(value);
}

LK_FUNCTION float lk_bits_float(uint32_t bits) {
    return as_float(bits);
}

#define LK_BITS_DOUBLE(bits) as_double(bits)
#define LK_COMPARE_AND_SWAP(place, expected, value) atomic_cmpxchg(place, expected, value)

/* Two levels of at most 16 values each: a barrier inside a loop is slow to compile. */
#define LK_TEAM_REDUCE(shared, value, team, combine)                                               \
    do {                                                                                           \
        int run_ = (team) < 16 ? (team) : 16, first_ = THREAD & -(team);                           \
        (shared)[THREAD] = value;                                                                  \
        BARRIER();                                                                                 \
        if ((THREAD & (run_ - 1)) == 0) {                                                          \
            for (int other_ = 1; other_ < run_; other_++)                                          \
                value = combine(value, (shared)[THREAD + other_]);                                 \
            (shared)[THREAD] = value;                                                              \
        }                                                                                          \
        BARRIER();                                                                                 \
        value = (shared)[first_];                                                                  \
        for (int other_ = run_; other_ < (team); other_ += run_)                                   \
            value = combine(value, (shared)[first_ + other_]);                                     \
        BARRIER();                                                                                 \
    } while (0)

#include "kernels/gpu/prelude/common.h"

#endif
