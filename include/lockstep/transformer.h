/* Embeddings, layer norm and attention. */
#ifndef LOCKSTEP_TRANSFORMER_H
#define LOCKSTEP_TRANSFORMER_H

#include "lockstep/nn.h"

LK_BEGIN_API

/* The rows of weight [entries, width] that the integers `ids` [...] name, as [..., width]. */
lk_tensor *lk_embedding(lk_tensor *ids, lk_tensor *weight);

/* (x - mean) / sqrt(variance + epsilon) * weight + bias, along the last axis of x [..., width].
 * `weight` and `bias` are [width] or LK_NONE. Under LK_PRECISION_BF16, float32 gives bfloat16. */
lk_tensor *lk_layer_norm(lk_tensor *x, lk_tensor *weight, lk_tensor *bias, double epsilon);

/* Scaled dot-product attention: [batch, time, 3 * width] to [batch, time, width]. The last axis of
 * `qkv` holds the queries, the keys and the values, each as `heads` equal parts. If `causal`, no
 * position sees a later one. `dropout` is the share of attention weights dropped in training. */
lk_tensor *lk_attention(lk_tensor *qkv, int64_t heads, bool causal, double dropout);

/* NAME.weight [entries, width], standard normal. */
lk_layer *lk_embedding_layer(lk_model *model, const char *name, int64_t entries, int64_t width);
/* NAME.weight, ones, and NAME.bias, zeros. Epsilon is 1e-5. */
lk_layer *lk_layer_norm_layer(lk_model *model, const char *name, int64_t width);
/* Self-attention on [batch, time, width]: the linear layer NAME.c_attn makes the queries, keys and
 * values, and the linear layer NAME.c_proj mixes the heads. */
lk_layer *lk_attention_layer(lk_model *model, const char *name, int64_t width, int64_t heads,
                             bool causal, double dropout);

LK_END_API
#endif
