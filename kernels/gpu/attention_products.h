#ifndef LK_GPU_ATTENTION_PRODUCTS_H
#define LK_GPU_ATTENTION_PRODUCTS_H

#include "kernels/gpu/attention.h"

/* A "unit" is one key head of one sample. Its row r is query r / group of the r % group-th head
 * that shares it. A slab's dense arrays hold, one after the other,
 *     [units, rows, size] for q, [units, keys, size] for k,
 *     [units, keys, value_size] for v and [units, rows, value_size] for out,
 * or for their gradients, with each of these sizes padded as given here. */
enum { LK_SLAB_Q, LK_SLAB_K, LK_SLAB_V, LK_SLAB_OUT, LK_SLAB_PARTS };

typedef struct {
    lk_attention_args call;
    int64_t first_unit, units, rows, keys, size, value_size;
    /* The block of scores in hand, [units, block_rows, block_keys], begins at this row and key 0.
     */
    int64_t first_row, block_rows, block_keys;
    int32_t team;
} lk_attention_slab_args;

#endif
