#ifndef LK_GPU_REDUCE_H
#define LK_GPU_REDUCE_H

#include "kernels/gpu/shared.h"

/* One pass: x [outer, n, inner] becomes [outer, parts, inner], each from `chunk` of the n. */
typedef struct lk_reduce_args {
    int64_t outer, n, inner, parts, chunk;
    int32_t team; /* threads that share a chunk */
    int32_t accumulate, least;
    lk_gpu_number scale;
} lk_reduce_args;

#endif
