/* Runs a problem on a device's cuDNN. */
#ifndef LK_CUDA_CUDNN_LIBRARY_H
#define LK_CUDA_CUDNN_LIBRARY_H

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/cudnn_graphs.h"

/* Zeroed at first. */
typedef struct {
    lk_cudnn_problem problem;
    void *data[LK_CUDNN_ARRAYS];
} lk_cudnn_job;

/* Plans the problem the first time that it is seen. Sets *refusal if cuDNN cannot do it. */
lk_fault lk_cudnn_run(lk_gpu *gpu, const lk_cudnn_planner *planner, const lk_cudnn_job *job,
                      lk_fault *refusal);

/* `view` has its axes in cuDNN's order. */
static inline void lk_cudnn_bind(lk_cudnn_job *job, int index, lk_view view) {
    lk_cudnn_array *array = &job->problem.array[index];
    job->data[index] = lk_cuda_address(&view);
    uintptr_t address = (uintptr_t)job->data[index] | LK_CUDNN_ALIGNMENT;
    array->alignment = (int32_t)(address & -address);
    array->type = view.dtype == LK_BF16  ? CUDNN_DATA_BFLOAT16
                  : view.dtype == LK_F16 ? CUDNN_DATA_HALF
                  : view.dtype == LK_F32 ? CUDNN_DATA_FLOAT
                  : view.dtype == LK_F64 ? CUDNN_DATA_DOUBLE
                                         : CUDNN_DATA_INT32;
    array->axes = view.ndim;
    memcpy(array->shape, view.shape, (size_t)view.ndim * sizeof *view.shape);
    memcpy(array->stride, view.stride, (size_t)view.ndim * sizeof *view.stride);
}

#endif
