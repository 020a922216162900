/* The contracts of the attention kernels, written as in tensor.h. */
#ifndef LK_CALLS_ATTENTION_H
#define LK_CALLS_ATTENTION_H

#include "kernels/calls/tensor.h"

/* attention(out [batch, queries, heads, value_size], log_sum [batch, heads, queries];
 *           q [batch, queries, heads, size], k [batch, keys, key_heads, size],
 *           v [batch, keys, key_heads, value_size], lengths [batch]?, documents [batch, keys]?,
 *           offset [batch]?, mask [batch, heads, queries, keys]?, key [4]?)
 *
 * Head h uses key head h / (heads / key_heads). Query i is at position offset + i, and sees key j
 * unless: j is later and `causal`; j >= lengths; `documents` changes anywhere between the two, or
 * has no such position; or the mask is -infinity there. Over the keys that it sees,
 *     scores = scale q k^T + mask, log_sum = log(sum(exp(scores))),
 *     out = dropout(exp(scores - log_sum)) v.
 * A query that sees none gets zeros, and a log_sum of -infinity. `dropout` and `key` drop what the
 * dropout kernel would of a [batch, heads, queries, keys] array.
 *
 * attention_grad(dq, dk, dv, dmask?; q, k, v, lengths?, documents?, offset?, mask?, key?, out,
 *                log_sum, dout) overwrites dq, dk and dv, and adds to dmask.
 *
 * q, k, v, out and their gradients have one float dtype, a last stride of 1, and otherwise any
 * strides, which may be 0 in an input. dq, dk and dv may interleave in one buffer. log_sum and
 * dmask are contiguous and have the compute type: float32 for 16-bit floats. The mask has any
 * strides, and q's dtype or the compute type. lengths, documents and offset are int32 or int64
 * with any strides; a length or offset outside [0, keys] is a fault, as for gather. No axis is
 * empty, and queries and keys are at most LK_ATTENTION_MOST_POSITIONS. */
typedef struct {
    double scale;
    lk_dropout_params dropout;
    int64_t slab_bytes; /* a GPU takes rows and heads in slabs that need about this much scratch */
    bool causal;
    bool tf32; /* as for matmul */
} lk_attention_params;

enum { LK_ATTENTION_MOST_POSITIONS = 1 << 30 };

/* The arguments of either kernel by name. Those that the call lacks have no buffer. */
typedef struct {
    lk_view q, k, v, lengths, documents, offset, mask, key, out, log_sum;
    lk_view dq, dk, dv, dmask, dout;
} lk_attention_views;

enum { LK_ATTENTION_OUTPUTS = 2, LK_ATTENTION_GRAD_OUTPUTS = 4 };

static inline lk_attention_views lk_attention_views_of(const lk_call *call) {
    const lk_view *output = call->arg, *input = call->arg + call->outputs;
    lk_attention_views views = {input[0], input[1], input[2], input[3],
                                input[4], input[5], input[6], .key = input[7]};
    if (call->outputs == LK_ATTENTION_OUTPUTS) {
        views.out = output[0], views.log_sum = output[1];
        return views;
    }
    views.dq = output[0], views.dk = output[1], views.dv = output[2], views.dmask = output[3];
    views.out = input[8], views.log_sum = input[9], views.dout = input[10];
    return views;
}

#endif
