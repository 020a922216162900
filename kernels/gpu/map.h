#ifndef LK_GPU_MAP_H
#define LK_GPU_MAP_H

#include "kernels/gpu/shared.h"
#include "kernels/math/formula_ids.h"

enum { LK_MAP_ARRAYS = 4 };

/* An item is one pack of one row; a row runs along the last axis. */
typedef struct {
    int64_t items, row_length, row_packs;
    int64_t step[LK_MAP_ARRAYS]; /* along a row */
    struct {
        int64_t size, stride[LK_MAP_ARRAYS];
    } axis[LK_GPU_MAX_AXES - 1]; /* the other axes, fastest first */
    int32_t axes, formula;
    lk_gpu_number p, q;
} lk_map_args;

typedef struct {
    uint8_t byte[32];
    int32_t count;
} lk_store_args;

#endif
