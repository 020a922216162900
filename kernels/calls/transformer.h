/* The contracts of a transformer's own kernels, written as in tensor.h. All arguments are
 * contiguous floats. "The compute type" is float32 for 16-bit floats, and otherwise their own. */
#ifndef LK_CALLS_TRANSFORMER_H
#define LK_CALLS_TRANSFORMER_H

#include "kernels/calls/tensor.h"

/* layer_norm(y [rows, width], moments [rows, 2]; x [rows, width], weight [width]?, bias [width]?):
 * moments = (mean, 1 / sqrt(variance + epsilon)) of each row, and
 * y = (x - moments[0]) * moments[1] * weight + bias. y has x's dtype or is bfloat16 for float32;
 * the others have the compute type. With `rms`, the mean is taken to be 0. */
typedef struct {
    double epsilon;
    bool rms;
} lk_layer_norm_params;

/* layer_norm_grad(dx?, dweight?, dbias?, narrow?; dy, x, moments, weight?). Each gradient has the
 * shape and dtype of its tensor above. `narrow`, on GPUs only, gets a 16-bit copy of the new dx. */
typedef struct {
    bool accumulate[3]; /* add to that output */
    bool rms;
} lk_layer_norm_grad_params;

/* rotary(y [batch, time, heads, size]; x, frequencies [size / 2], positions [batch, time]?) turns
 * elements i and i + size / 2 of each head by the angle position * frequencies[i], or with `back`
 * by its negative. y has x's dtype, and frequencies the compute type. positions are int32 or int64
 * with any strides; without them, a token's position is its index along `time`. */
typedef struct {
    bool back;
} lk_rotary_params;

/* swiglu(y [n]; gate [n], up [n]): y = gate * sigmoid(gate) * up.
 * swiglu_grad(dgate, dup; dy, gate, up). All have one dtype. No params. */

#endif
