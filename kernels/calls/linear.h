/* The contracts of the fused linear layer, written as in tensor.h. Only the CPU has these kernels;
 * other devices build the layer from matmul and map. Arguments are contiguous float32 or bfloat16.
 */
#ifndef LK_CALLS_LINEAR_H
#define LK_CALLS_LINEAR_H

#include "kernels/backend.h"
#include "lockstep/ops.h"

/* linear(y [rows, n], slope [rows, n]?; x [rows, k], weight [n, k], bias [n]?, residual [rows,
 * n]?): y = activation(x weight^T + bias + residual). `slope`, for LK_GELU alone, receives the
 * activation's derivative. x and weight have one dtype, and so have y, slope and residual: the
 * same one, or float32. bias is float32.
 *
 * linear_delta(delta [rows, n]?, dbias [n]?; dy [rows, n], saved [rows, n]?):
 * delta = dy times the activation's derivative, where `saved` is y for LK_RELU and slope for
 * LK_GELU. delta may be `saved` itself. dbias, which is float32, is delta's sum over the rows. */
typedef struct {
    lk_activation activation;
    bool accumulate; /* add to dbias */
} lk_linear_params;

#endif
