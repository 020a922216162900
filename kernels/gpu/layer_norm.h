#ifndef LK_GPU_LAYER_NORM_H
#define LK_GPU_LAYER_NORM_H

#include "kernels/gpu/shared.h"

typedef struct {
    int64_t rows, width;
    int64_t parts; /* of the rows, each with its own sums for the weight's and bias's gradients */
    lk_gpu_number epsilon;
    int32_t team, accumulate;
} lk_layer_norm_args;

#endif
