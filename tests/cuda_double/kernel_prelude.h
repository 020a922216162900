/* Lets g++ compile the CUDA kernels as they are, for kernels.c to run. */
#ifndef LK_TESTS_CUDA_DOUBLE_KERNEL_PRELUDE_H
#define LK_TESTS_CUDA_DOUBLE_KERNEL_PRELUDE_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    unsigned x;
} double_index;
extern double_index threadIdx, blockIdx, gridDim;

/* Runs one thread of a kernel. */
typedef void double_kernel(const void *arrays, const void *params);
int double_register(const char *program, const char *symbol, double_kernel *kernel,
                    size_t params_size);
void __syncthreads(void);
/* Gives the bits of the thread whose number is this one's ^ `distance`. */
uint64_t double_shuffle(uint64_t bits, int distance);

#ifdef __cplusplus
}

#define __device__
#define __forceinline__ inline
#define __shared__ static

struct alignas(8) uint2 {
    uint32_t x, y;
};
struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};
struct alignas(16) float4 {
    float x, y, z, w;
};

#define DOUBLE_TEXT(symbol) #symbol
#define LK_CUDA_KERNEL(symbol, type)                                                               \
    static void symbol(const lk_gpu_arrays &, const type &);                                       \
    static const int LK_GLUE(symbol, _registered) = double_register(                               \
        DOUBLE_PROGRAM, DOUBLE_TEXT(symbol),                                                       \
        [](const void *arrays, const void *params) {                                               \
            symbol(*(const lk_gpu_arrays *)arrays, *(const type *)params);                         \
        },                                                                                         \
        sizeof(type));                                                                             \
    static void symbol(const lk_gpu_arrays &lk_arrays, const type &p)

template <typename To, typename From> static inline To double_bits(From value) {
    To bits = 0;
    memcpy(&bits, &value, sizeof value < sizeof bits ? sizeof value : sizeof bits);
    return bits;
}
#define __float_as_uint double_bits<uint32_t, float>
#define __uint_as_float double_bits<float, uint32_t>
#define __longlong_as_double double_bits<double, long long>
#define atomicCAS __sync_val_compare_and_swap

template <typename Type> static inline Type __shfl_xor_sync(unsigned, Type value, int distance) {
    return double_bits<Type>(double_shuffle(double_bits<uint64_t>(value), distance));
}
#endif

#endif
