/* The contracts of the fused linear layer, written as in tensor.h. */
#ifndef LK_CALLS_LINEAR_H
#define LK_CALLS_LINEAR_H

#include "kernels/backend.h"
#include "lockstep/ops.h"

/* lk_gelu_erf, for the CPU's linear layers alone. What is said of LK_GELU below holds for it too.
 */
#define LK_GELU_ERF ((lk_activation)(LK_GELU + 1))

/* Only the CPU has these two, for contiguous float32 or bfloat16.
 *
 * linear(y [rows, n], slope [rows, n]?; x [rows, k], weight [n, k], bias [n]?,
 *        residual [rows, n]?): y = activation(x weight^T + bias + residual). `slope`, for LK_GELU
 * alone, receives the activation's derivative. x and weight have one dtype, and so have y, slope
 * and residual: the same one, or float32. bias is float32. Here and as the b of the CPU's matmul, a
 * bfloat16 weight may also meet float32 alone.
 *
 * linear_delta(delta [rows, n]?, dbias [n]?; dy [rows, n], saved [rows, n]?):
 * delta = dy times the activation's derivative, where `saved` is y for LK_RELU and slope for
 * LK_GELU. delta may be `saved` itself. dbias, which is float32, is delta's sum over the rows. */
typedef struct {
    lk_activation activation;
    bool accumulate; /* add to dbias */
} lk_linear_params;

/* linear_vector(y [n]; x [k], weight [n, k], bias [n]?, residual [n]?):
 * y = weight x + bias + residual, reading each weight once, where it lies. All are contiguous
 * float32, but the weight may be bfloat16. No params. */

/* Only GPUs have this one, which is matmul with more around it.
 *
 * product(out, before?, row_sums [m]?; a, b, bias?, addend?, gate?):
 * before = a b + bias + (accumulate ? out : addend), and out = activation(before); or with a gate,
 * out = before * gelu'(gate). before, addend and gate have out's shape, strides and dtype.
 * row_sums, in the compute type, is the sum of each row of `a`, which is then one column-major
 * matrix with no padding. Integers take only what matmul does. */
enum {
    LK_PRODUCT_OUT,
    LK_PRODUCT_BEFORE,
    LK_PRODUCT_ROW_SUMS,
    LK_PRODUCT_A,
    LK_PRODUCT_B,
    LK_PRODUCT_BIAS,
    LK_PRODUCT_ADDEND,
    LK_PRODUCT_GATE,
    LK_PRODUCT_ARGS
};
typedef struct {
    lk_activation activation;
    bool accumulate, add_to_row_sums, tf32;
} lk_product_params;

/* Tensor cores are at their best when every line of a matrix is whole units of 16 bytes. Below
 * this size along any axis, padding for that costs more than it gains. */
enum { LK_LEAST_PADDED_SIZE = 128 };

#endif
