#ifndef LK_OPS_LINEAR_H
#define LK_OPS_LINEAR_H

#include "lockstep/ops.h"

/* lk_linear, with `residual` added before the activation. It is LK_NONE or broadcasts to the
 * result. */
lk_tensor *lk_linear_residual(lk_tensor *x, lk_tensor *weight, lk_tensor *bias, lk_tensor *residual,
                              lk_activation activation);

#endif
