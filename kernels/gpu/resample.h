#ifndef LK_GPU_RESAMPLE_H
#define LK_GPU_RESAMPLE_H

#include "kernels/gpu/shared.h"
#include "kernels/math/resample.h"

typedef struct {
    int64_t lines, inner; /* of the result, as [outer * its size on the axis, inner] */
    lk_resampling axis;
} lk_resample_args;

#endif
