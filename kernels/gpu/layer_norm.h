#ifndef LK_GPU_LAYER_NORM_H
#define LK_GPU_LAYER_NORM_H

#include "kernels/gpu/shared.h"

typedef struct {
    int64_t rows, width;
    int64_t parts; /* backward's blocks, each with its own sums for the weight and the bias */
    lk_gpu_number epsilon;
    int32_t team, accumulate[3], rms;
} lk_layer_norm_args;

#endif
