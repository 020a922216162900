/* What the paths of the product kernel share on CUDA. */
#ifndef LK_CUDA_MATMUL_H
#define LK_CUDA_MATMUL_H

#include "kernels/cuda/cuda.h"
#include "kernels/gpu/product.h"

#include <cublasLt.h>

/* Addresses beside the three matrices, each NULL or aligned to 16 bytes. */
typedef struct {
    const void *vector;    /* the bias, or its gradient */
    const void *auxiliary; /* GELU's input, laid out as the result */
    const void *addend;    /* laid out as the result */
} lk_cuda_extras;

/* One launch of cuBLASLt, which reads only `out`, `a`, `b`, `accumulate` and `tf32` of the call. */
lk_fault lk_cuda_multiply(const lk_call *call, cublasLtEpilogue_t epilogue,
                          const lk_cuda_extras *more, lk_fault *refusal);

/* Whether the call gains from aligned copies. */
bool lk_cuda_wants_padding(const lk_call *call);

#endif
