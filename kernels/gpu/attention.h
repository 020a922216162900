#ifndef LK_GPU_ATTENTION_H
#define LK_GPU_ATTENTION_H

#include "kernels/gpu/shared.h"
#include "kernels/math/philox.h"

/* The side of a block's tile, which is as large as 32 KiB of shared memory allow. */
enum { LK_ATTENTION_TILE_F32 = 64, LK_ATTENTION_TILE_F64 = 32 };

typedef struct {
    int64_t batch, time, heads, size;
    lk_gpu_number scale, kept_scale; /* 1 / sqrt(size) and 1 / (1 - rate) */
    uint64_t seed, step, draw, first_row;
    int64_t row_size;
    uint64_t threshold; /* a weight is dropped if its random word is less */
    int32_t causal, team;
} lk_attention_args;

#endif
