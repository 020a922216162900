#ifndef LK_GPU_GATHER_H
#define LK_GPU_GATHER_H

#include "kernels/gpu/shared.h"

/* The indexed array is [outer, n, inner], and the other two are [outer, m, inner]. */
typedef struct {
    int64_t outer, n, m, inner;
    int64_t index_stride[3];
    int32_t unit;   /* gather: `inner` counts units of this many bytes */
    int32_t owners; /* scatter_by_owner: a power of two */
    int32_t width;  /* scatter_by_owner: columns that one block takes, all with one index */
} lk_gather_args;

#endif
