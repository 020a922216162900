#ifndef LK_GPU_BATCH_NORM_H
#define LK_GPU_BATCH_NORM_H

#include "kernels/gpu/shared.h"
#include "kernels/math/vision.h"

/* A block is a grid of threads, `width` packs of channels wide and LK_BLOCK / width values deep.
 * There are `slices` blocks for each stretch of channels, which take turns at the values. */
typedef struct {
    int64_t values, channels;
    lk_gpu_number epsilon;
    int32_t width, slices, relu;
} lk_batch_norm_args;

typedef struct {
    int64_t parts, channels;
    int32_t team;
    int32_t statistics; /* the result's rows: LK_BATCH_STATISTICS if set, or else LK_MOMENTS */
} lk_merge_args;

#endif
