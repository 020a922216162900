#ifndef LK_GPU_MATMUL_H
#define LK_GPU_MATMUL_H

#include "kernels/gpu/shared.h"
#include "kernels/math/formula_ids.h"

enum { LK_MATMUL_TILE = 32 };

typedef struct {
    int64_t batch, m, n, k;
    int64_t out_stride[3], a_stride[3], b_stride[3];
    int32_t relu, gelu;
} lk_matmul_args;

typedef struct {
    struct {
        int64_t lines, length, leading;
    } to, from;
    int32_t team;
} lk_repack_args;

#endif
