/* The contracts of the layer norm and attention kernels, written as in tensor.h. All arguments are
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

/* layer_norm_grad(dx?, dweight?, dbias?; dy, x, moments, weight?). Each gradient has the shape and
 * dtype of its tensor above. */
typedef struct {
    bool accumulate[3]; /* add to that output */
} lk_layer_norm_grad_params;

/* attention(out [batch, time, heads, size], log_sum [batch, heads, time];
 *           qkv [batch, time, 3, heads, size], key [4]?):
 * for each sample and head, scores = q k^T / sqrt(size), less the keys after the query if causal;
 * log_sum = log(sum(exp(scores))) over the keys; out = dropout(exp(scores - log_sum)) v.
 * `dropout` and `key` drop what the dropout kernel would of a [batch, heads, time, time] array.
 *
 * attention_grad(dqkv; qkv, key?, out, log_sum, dout) overwrites dqkv.
 * log_sum has the compute type, and the other floats one dtype. */
typedef struct {
    bool causal;
    bool tf32; /* as for matmul */
    lk_dropout_params dropout;
} lk_attention_params;

#endif
