#ifndef LK_OPS_LINEAR_H
#define LK_OPS_LINEAR_H

#include "kernels/calls/linear.h"
#include "lockstep/ops.h"

lk_tensor *lk_activated(lk_tensor *y, lk_activation activation);

/* lk_linear, with `residual` added before the activation. It is LK_NONE or broadcasts to the
 * result. */
lk_tensor *lk_linear_residual(lk_tensor *x, lk_tensor *weight, lk_tensor *bias, lk_tensor *residual,
                              lk_activation activation);

/* For the backward of an op that is about to write the whole gradient of `input`. If a linear
 * layer on a GPU made that input and would next narrow the gradient to 16 bits, this is a tensor
 * that must be filled with the narrow copy. Otherwise it is LK_NONE. */
lk_tensor *lk_narrow_grad_target(lk_tensor *input);

#endif
