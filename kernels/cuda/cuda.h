/* What the CUDA module's files share. A kernel runs with its device current. */
#ifndef LK_CUDA_CUDA_H
#define LK_CUDA_CUDA_H

#include "kernels/gpu/module.h"

#include <cuda_runtime_api.h>

typedef struct {
    lk_gpu gpu;
    int index;
    int capability; /* 90 for sm_90 */
    cudaStream_t streams[LK_STREAM_COUNT];
} lk_cuda;

/* NULL for cudaSuccess. */
lk_fault lk_cuda_fault(cudaError_t error, const char *call);
#define LK_CUDA_TRY(function, ...) LK_GPU_TRY(lk_cuda_fault(function(__VA_ARGS__), #function))

static inline void *lk_cuda_address(const lk_view *view) {
    return view->buffer ? (char *)view->buffer + view->offset : NULL;
}

#endif
