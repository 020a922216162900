/* Embeddings, norms, rotary positions, SwiGLU and attention. */
#ifndef LOCKSTEP_TRANSFORMER_H
#define LOCKSTEP_TRANSFORMER_H

#include "lockstep/nn.h"

LK_BEGIN_API

/* The rows of weight [entries, width] that the integers `ids` [...] name, as [..., width]. */
lk_tensor *lk_embedding(lk_tensor *ids, lk_tensor *weight);

/* (x - mean) / sqrt(variance + epsilon) * weight + bias, along the last axis of x [..., width].
 * `weight` and `bias` are [width] or LK_NONE. Under LK_PRECISION_BF16, float32 gives bfloat16. */
lk_tensor *lk_layer_norm(lk_tensor *x, lk_tensor *weight, lk_tensor *bias, double epsilon);
/* Likewise, x / sqrt(mean(x^2) + epsilon) * weight. */
lk_tensor *lk_rms_norm(lk_tensor *x, lk_tensor *weight, double epsilon);

/* Rotary positions: turns elements i and i + size / 2 of x [batch, time, heads, size] by the angle
 * position * frequencies[i]. `positions` are integers that broadcast to [batch, time], or LK_NONE
 * for 0, 1, 2, ... `frequencies` [size / 2] are constants. */
lk_tensor *lk_rotary(lk_tensor *x, lk_tensor *frequencies, lk_tensor *positions);

/* gate * sigmoid(gate) * up, for two of one shape and dtype. */
lk_tensor *lk_swiglu(lk_tensor *gate, lk_tensor *up);

/* Start from LK_ATTENTION_OPTIONS. The tensors are LK_NONE or on the device of the queries, where
 * a static graph reads them anew on each run. Each broadcasts to the shape given here. */
typedef struct {
    size_t size;
    bool causal;          /* no query sees a later position */
    double scale;         /* of the scores; 0 stands for 1 / sqrt(size of a head) */
    double dropout;       /* the share of attention weights dropped in training */
    lk_tensor *lengths;   /* integers [batch]: keys from here on are hidden */
    lk_tensor *documents; /* integers [batch, keys]: nothing is seen across a change of number */
    lk_tensor *offset;    /* integers [batch]: the first query's position among the keys; else 0 */
    lk_tensor *mask; /* floats [batch, heads, queries, keys] added to the scores; may be learnt */
} lk_attention_options;

#define LK_ATTENTION_OPTIONS                                                                       \
    ((lk_attention_options){.size = sizeof(lk_attention_options),                                  \
                            .lengths = LK_NONE,                                                    \
                            .documents = LK_NONE,                                                  \
                            .offset = LK_NONE,                                                     \
                            .mask = LK_NONE})

/* Scaled dot-product attention of q [batch, queries, heads, size] on k [batch, keys, key_heads,
 * size] and v [batch, keys, key_heads, value_size], giving [batch, queries, heads, value_size].
 * Each key head serves heads / key_heads neighbouring heads. A query that sees no key gives zeros.
 * `options` may be NULL. */
lk_tensor *lk_attend(lk_tensor *q, lk_tensor *k, lk_tensor *v, const lk_attention_options *options);

/* The same for self-attention, from [batch, time, 3 * width] to [batch, time, width]. The last axis
 * of `qkv` holds the queries, the keys and the values, each as `heads` equal parts. */
lk_tensor *lk_attention(lk_tensor *qkv, int64_t heads, bool causal, double dropout);

/* NAME.weight [entries, width], standard normal. */
lk_layer *lk_embedding_layer(lk_model *model, const char *name, int64_t entries, int64_t width);
/* The same from a parameter that the model already has. */
lk_layer *lk_embedding_layer_of(lk_model *model, lk_tensor *table);
/* NAME.weight, ones, and NAME.bias, zeros. Epsilon is 1e-5. */
lk_layer *lk_layer_norm_layer(lk_model *model, const char *name, int64_t width);
/* Self-attention on [batch, time, width]: the linear layer NAME.c_attn makes the queries, keys and
 * values, and the linear layer NAME.c_proj mixes the heads. */
lk_layer *lk_attention_layer(lk_model *model, const char *name, int64_t width, int64_t heads,
                             bool causal, double dropout);

LK_END_API
#endif
