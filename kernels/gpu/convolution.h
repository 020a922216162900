/* For a vendor's convolution: the way that always works, and what it may leave to do. */
#ifndef LK_GPU_CONVOLUTION_H
#define LK_GPU_CONVOLUTION_H

#include "kernels/calls/vision.h"
#include "kernels/gpu/gpu.h"

lk_fault lk_gpu_convolve_by_patches(lk_gpu *gpu, const lk_convolution_task *task);
/* Adds the task's bias, if it has one, to y. */
lk_fault lk_gpu_add_convolution_bias(lk_gpu *gpu, const lk_convolution_task *task);

#endif
