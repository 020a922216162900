#ifndef LK_OPS_COUNT_H
#define LK_OPS_COUNT_H

#include "lockstep/base.h"

/* lk_range of int64 as an op, on the device of `any`. A model file can say how an op's integers
 * grow with the batch, but not how a constant's values do. */
lk_tensor *lk_count_from(lk_tensor *any, int64_t start, int64_t step, int64_t count);

#endif
