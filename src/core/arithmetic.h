/* How much arithmetic a model's kernels stand for. */
#ifndef LK_CORE_ARITHMETIC_H
#define LK_CORE_ARITHMETIC_H

#include "kernels/backend.h"

/* Two for each multiplication of a matrix product, a convolution or attention, as the definition
 * has them and whichever way a device computes them; 0 for other kernels. Causal attention counts
 * half, and what backward computes again does not count. */
double lk_kernel_flops(const char *name, const lk_call *call);

#endif
