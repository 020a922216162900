#ifndef LK_GPU_BATCH_NORM_H
#define LK_GPU_BATCH_NORM_H

#include "kernels/gpu/shared.h"
#include "kernels/math/vision.h"

/* A block works on a stretch of `span` channels, a power of two, as a grid of threads that is
 * span / LK_PACK packs wide. The `slices` blocks of each stretch take turns at the values: every
 * thread gets `turns` of them, and the first `extra` rows of threads one more. */
typedef struct {
    int64_t values, channels, turns;
    lk_gpu_number epsilon, rows;
    int32_t span, stretches, slices, extra;
    int32_t parts; /* of the table that the kernel sums up */
    int32_t part;  /* the slot that `gather` fills; there is a slice for each slot */
    int32_t relu;
} lk_batch_norm_args;

#endif
