/* What the layer needs of group norm. */
#ifndef LK_OPS_GROUP_NORM_H
#define LK_OPS_GROUP_NORM_H

#include "lockstep/ops.h"

/* Whether the kernels can apply this activation to x. */
bool lk_group_norm_fuses(const lk_tensor *x, int64_t activation);
lk_tensor *lk_group_norm_fused(lk_tensor *x, int64_t groups, lk_tensor *weight, lk_tensor *bias,
                               double epsilon, lk_activation activation);

#endif
