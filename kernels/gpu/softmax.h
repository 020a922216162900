#ifndef LK_GPU_SOFTMAX_H
#define LK_GPU_SOFTMAX_H

#include "kernels/gpu/shared.h"

/* A team takes one line: n elements, `inner` apart. */
typedef struct {
    int64_t lines, n, inner;
    int32_t team, log;
} lk_softmax_args;

typedef struct {
    int64_t rows, classes, pitch, masked_label, scale_stride;
    int32_t team;
} lk_cross_entropy_args;

#endif
