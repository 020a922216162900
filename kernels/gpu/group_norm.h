#ifndef LK_GPU_GROUP_NORM_H
#define LK_GPU_GROUP_NORM_H

#include "kernels/gpu/shared.h"
#include "kernels/math/formula_ids.h"

enum { LK_GROUP_NORM_PART = 32 }; /* places */

typedef struct {
    int64_t rows, places, channels, groups, parts;
    lk_gpu_number epsilon;
    int32_t team, relu, gelu;
} lk_group_norm_args;

#endif
