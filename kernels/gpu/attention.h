/* What all of attention's device code is told about a call. */
#ifndef LK_GPU_ATTENTION_H
#define LK_GPU_ATTENTION_H

#include "kernels/gpu/shared.h"
#include "kernels/math/philox.h"

/* Of an array [batch, positions, heads, size]. */
typedef struct {
    int64_t sample, position, head;
} lk_attention_strides;

typedef struct {
    int64_t batch, queries, keys, heads, key_heads, group, size, value_size;
    lk_attention_strides q, k, v, out, dq, dk, dv, dout;
    lk_attention_strides mask;       /* the positions are the queries */
    int64_t mask_step;               /* from key to key */
    lk_gpu_number scale, kept_scale; /* the second is 1 / (1 - rate) */
    uint64_t seed, step, draw, first_row;
    int64_t row_size;
    uint64_t threshold; /* a weight is dropped if its random word is less */
    int32_t causal, team;
} lk_attention_args;

/* For the kernels that read lengths, documents and offset. */
typedef struct {
    int64_t batch, queries, keys;
    int64_t lengths_stride, offset_stride, documents_stride, documents_step;
    int32_t causal;
} lk_attention_limits_args;

typedef struct {
    lk_attention_args call;
    int64_t positions, lengths_stride; /* the first is the greater of queries and keys */
} lk_attention_unseen_args;

#endif
