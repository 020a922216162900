#ifndef LK_GPU_DROPOUT_H
#define LK_GPU_DROPOUT_H

#include "kernels/gpu/shared.h"
#include "kernels/math/philox.h"

typedef struct {
    int64_t count;
    uint64_t seed, step, draw, first_row, row_size;
    lk_gpu_number scale;
    uint32_t least_kept; /* random word */
} lk_dropout_args;

#endif
