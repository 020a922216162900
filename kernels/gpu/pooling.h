#ifndef LK_GPU_POOLING_H
#define LK_GPU_POOLING_H

#include "kernels/gpu/shared.h"
#include "kernels/math/vision.h"

typedef struct {
    int64_t places, channels; /* of the result, whose places are counted through all rows */
    lk_gpu_number scale;
    lk_window window;
    int32_t backward; /* the result has the places of the window's input */
} lk_pool_args;

#endif
