#ifndef LK_OPS_GRID_H
#define LK_OPS_GRID_H

#include "src/ops/common.h"

/* A constant that an op works out from its inputs' shapes. A replay finds it ready. */
lk_tensor *lk_table_on(lk_device *device, lk_shape shape, lk_dtype dtype, const double *values);

#endif
