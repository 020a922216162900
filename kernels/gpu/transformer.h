#ifndef LK_GPU_TRANSFORMER_H
#define LK_GPU_TRANSFORMER_H

#include "kernels/gpu/shared.h"

typedef struct {
    int64_t tokens, time, heads, pairs; /* a head has 2 * pairs elements */
    int64_t position_stride[2];
    int64_t sign;
} lk_rotary_args;

typedef struct {
    int64_t count;
} lk_swiglu_args;

typedef struct {
    int64_t outputs, inputs;
    int32_t team;
} lk_linear_vector_args;

#endif
