/* The contracts of the layer norm kernels, written as in tensor.h. All arguments are
 * contiguous floats. "The compute type" is float32 for 16-bit floats, and otherwise their own. */
#ifndef LK_CALLS_TRANSFORMER_H
#define LK_CALLS_TRANSFORMER_H

#include "kernels/calls/tensor.h"

/* layer_norm(y [rows, width], moments [rows, 2]; x [rows, width], weight [width]?, bias [width]?):
 * moments = (mean, 1 / sqrt(variance + epsilon)) of each row, and
 * y = (x - moments[0]) * moments[1] * weight + bias. y has x's dtype or is bfloat16 for float32;
 * the others have the compute type. */
typedef struct {
    double epsilon;
} lk_layer_norm_params;

/* layer_norm_grad(dx?, dweight?, dbias?, narrow?; dy, x, moments, weight?). Each gradient has the
 * shape and dtype of its tensor above. `narrow`, on GPUs only, gets a 16-bit copy of the new dx. */
typedef struct {
    bool accumulate[3]; /* add to that output */
} lk_layer_norm_grad_params;

#endif
