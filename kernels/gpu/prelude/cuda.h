/* The prelude's CUDA half. docs/gpu-kernels.md describes the names. */
#ifndef LK_GPU_PRELUDE_CUDA_H
#define LK_GPU_PRELUDE_CUDA_H

#include <stdint.h>

#define LK_FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define UNROLL _Pragma("unroll")
#define THREAD ((int)threadIdx.x)
#define BLOCK_INDEX ((int64_t)blockIdx.x)
#define BLOCK_COUNT ((int64_t)gridDim.x)
#define BARRIER() __syncthreads()

/* The symbol is the kernel's name and its compute type, as in map_f32. */
#ifndef LK_CUDA_KERNEL
#define LK_CUDA_KERNEL(symbol, type)                                                               \
    extern "C" __global__ void __launch_bounds__(LK_BLOCK)                                         \
        symbol(const __grid_constant__ lk_gpu_arrays lk_arrays, const __grid_constant__ type p)
#endif
#define LK_KERNEL_SYMBOL(name, suffix) LK_KERNEL_SYMBOL_(name, suffix)
#define LK_KERNEL_SYMBOL_(name, suffix) name##_##suffix
#define KERNEL(name, type) LK_CUDA_KERNEL(LK_KERNEL_SYMBOL(name, LK_COMPUTE), type)
#define LK_ARRAY_DATA(index) ((char *)lk_arrays.place[index])

typedef double lk_f64;

LK_FUNCTION uint32_t lk_float_bits(float value) {
    return __float_as_uint(value);
}

LK_FUNCTION float lk_bits_float(uint32_t bits) {
    return __uint_as_float(bits);
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
LK_FUNCTION uint32_t lk_bf16_pair(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
#define LK_BF16_PAIR lk_bf16_pair
#endif

#define LK_BITS_DOUBLE(bits) __longlong_as_double((long long)(bits))
#define LK_COMPARE_AND_SWAP(place, expected, value) atomicCAS(place, expected, value)

/* Shuffles within a warp, and shared memory between warps. The barriers are there for small teams
 * too, so that a kernel with no race on OpenCL has none here. */
#define LK_TEAM_REDUCE(shared, value, team, combine)                                               \
    do {                                                                                           \
        for (int step_ = 1; step_ < 32 && step_ < (team); step_ *= 2) {                            \
            auto other_ = __shfl_xor_sync(0xffffffffu, value, step_); /* once, on every lane */    \
            value = combine(value, other_);                                                        \
        }                                                                                          \
        if (THREAD % 32 == 0)                                                                      \
            (shared)[THREAD / 32] = value;                                                         \
        BARRIER();                                                                                 \
        if ((team) > 32) {                                                                         \
            int first_ = (THREAD & -(team)) / 32;                                                  \
            value = (shared)[first_];                                                              \
            for (int warp_ = 1; warp_ < (team) / 32; warp_++)                                      \
                value = combine(value, (shared)[first_ + warp_]);                                  \
        }                                                                                          \
        BARRIER();                                                                                 \
    } while (0)

#include "kernels/gpu/prelude/common.h"

#endif
