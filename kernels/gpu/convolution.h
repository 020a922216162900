/* What the paths of the three convolution kernels share. */
#ifndef LK_GPU_CONVOLUTION_H
#define LK_GPU_CONVOLUTION_H

#include "kernels/calls/vision.h"
#include "kernels/gpu/paths.h"

/* The params that a path gets. */
typedef struct {
    lk_convolution_params given;
    lk_convolve pass;
} lk_gpu_convolution_params;

static inline lk_convolution_task lk_gpu_convolution_task(const lk_call *call) {
    return lk_convolution_task_of(call, ((const lk_gpu_convolution_params *)call->params)->pass);
}

extern const lk_gpu_path lk_gpu_convolution_by_patches;

/* Adds the task's bias, if it has one, to y. */
static inline lk_fault lk_gpu_add_convolution_bias(lk_gpu *gpu, const lk_convolution_task *task) {
    if (!task->bias)
        return NULL;
    lk_view y = *task->y;
    lk_view bias = lk_gpu_reshaped(*task->bias, 0, y.shape[0], y.shape[1], y.shape[2]);
    bias.stride[0] = bias.stride[1] = 0;
    y = lk_gpu_reshaped(y, 0, y.shape[0], y.shape[1], y.shape[2]);
    lk_map_params add = {.formula = LK_FORMULA_add, .compute = lk_gpu_compute_dtype(y.dtype)};
    return LK_GPU_CALL(gpu, map, &add, y, y, bias, LK_NO_VIEW);
}

#endif
