/* Operations on tensors. None changes its inputs. */
#ifndef LOCKSTEP_OPS_H
#define LOCKSTEP_OPS_H

#include "lockstep/base.h"

LK_BEGIN_API

/* Element by element, broadcasting as NumPy does. */
lk_tensor *lk_add(lk_tensor *a, lk_tensor *b);
lk_tensor *lk_sub(lk_tensor *a, lk_tensor *b);
lk_tensor *lk_mul(lk_tensor *a, lk_tensor *b);
lk_tensor *lk_div(lk_tensor *a, lk_tensor *b);
lk_tensor *lk_relu(lk_tensor *x);
/* The tanh form, as in GPT-2. */
lk_tensor *lk_gelu(lk_tensor *x);

/* One size may be -1. Shares memory with `x` if it is contiguous. */
lk_tensor *lk_reshape(lk_tensor *x, lk_shape shape);
/* [rows, ...] to [rows, everything else]. */
lk_tensor *lk_flatten(lk_tensor *x);

typedef enum { LK_IDENTITY, LK_RELU, LK_GELU } lk_activation;

/* activation(x [..., inputs] times the transpose of weight [outputs, inputs] + bias [outputs]).
 * `bias` may be LK_NONE. */
lk_tensor *lk_linear(lk_tensor *x, lk_tensor *weight, lk_tensor *bias, lk_activation activation);

LK_END_API
#endif
