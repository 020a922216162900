/* The Llama family: rotary positions, RMS norm, heads that share keys, and an MLP with a gate. */
#include "language.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    lk_tensor *attention_norm, *mlp_norm;
    lk_tensor *q_norm, *k_norm; /* Qwen3 alone has these */
    lk_layer *q, *k, *v, *mix, *gate, *up, *down;
} block;

typedef struct {
    language_model base;
    lk_layer *tokens;
    lk_tensor *frequencies, *final_norm;
    block blocks[];
} llama;

static lk_tensor *norm(const llama *net, lk_tensor *x, lk_tensor *weight) {
    return weight ? lk_rms_norm(x, weight, net->base.config.epsilon) : x;
}

/* Turned by their positions, a query and a key meet at an angle that shows how far apart they are.
 * Only that distance counts, so packed examples need not count from 0. */
static lk_tensor *attend(const llama *net, language_input input, int64_t index, lk_tensor *x,
                         lk_tensor *positions) {
    const block *b = &net->blocks[index];
    lk_tensor *q = norm(net, split_heads(&net->base, lk_forward(b->q, x)), b->q_norm);
    lk_tensor *k = norm(net, split_heads(&net->base, lk_forward(b->k, x)), b->k_norm);
    lk_tensor *v = split_heads(&net->base, lk_forward(b->v, x));
    q = lk_rotary(q, net->frequencies, positions);
    k = lk_rotary(k, net->frequencies, positions);
    return language_attend(&net->base, input, index, q, k, v);
}

static lk_tensor *features(const language_model *base, language_input input) {
    const llama *net = (const llama *)base;
    lk_tensor *x = lk_forward(net->tokens, input.tokens), *positions = language_positions(input);
    for (int64_t i = 0; i < base->config.layers; i++) {
        const block *b = &net->blocks[i];
        lk_block_begin(); /* with --recompute, only a block's result is kept for backward */
        lk_tensor *mixed = attend(net, input, i, norm(net, x, b->attention_norm), positions);
        x = lk_forward_fused(b->mix, mixed, x, LK_IDENTITY); /* adds x as it writes its result */
        lk_tensor *normed = norm(net, x, b->mlp_norm), *gate = lk_forward(b->gate, normed);
        lk_tensor *hidden = lk_swiglu(gate, lk_forward(b->up, normed));
        x = lk_block_end(lk_forward_fused(b->down, hidden, x, LK_IDENTITY));
    }
    return norm(net, x, net->final_norm);
}

/* The angle by which each pair of a head turns from one position to the next. To reach a longer
 * context, slow pairs are slowed further. */
static lk_tensor *rotary_frequencies(const lk_language_config *config) {
    int64_t pairs = config->head_size / 2;
    lk_tensor *frequencies = lk_empty(LK_SHAPE(pairs), LK_F32);
    for (int64_t i = 0; frequencies && i < pairs; i++) {
        double frequency = pow(config->rotary.theta, (double)-i / (double)pairs), kept = 0;
        if (config->rotary.context) {
            double turns = (double)config->rotary.context * frequency / (2 * M_PI);
            kept = (turns - config->rotary.low) / (config->rotary.high - config->rotary.low);
            kept = fmin(fmax(kept, 0), 1);
        }
        lk_set(frequencies, &i, frequency * (kept + (1 - kept) / config->rotary.factor));
    }
    return frequencies;
}

static lk_layer *linear(lk_model *model, const char *name, int64_t inputs, int64_t outputs,
                        bool has_bias) {
    lk_tensor *weight = lk_model_parameter(model, lk_model_name(model, "%s.weight", name),
                                           lk_normal(LK_SHAPE(outputs, inputs), LK_F32, 0, 0.02));
    lk_tensor *bias = has_bias ? lk_model_parameter(model, lk_model_name(model, "%s.bias", name),
                                                    lk_zeros(LK_SHAPE(outputs), LK_F32))
                               : LK_NONE;
    return lk_linear_layer_of(model, weight, bias);
}

static lk_tensor *norm_weight(lk_model *model, const char *name, int64_t width) {
    return lk_model_parameter(model, name, lk_ones(LK_SHAPE(width), LK_F32));
}

static void build_block(block *b, lk_model *model, const lk_language_config *c, int index) {
#define NAME(part) lk_model_name(model, "model.layers.%d." part, index)
    int64_t queries = c->heads * c->head_size, keys = c->key_heads * c->head_size;
    bool qkv_bias = c->attention_bias || c->family == LK_QWEN2;
    b->attention_norm = norm_weight(model, NAME("input_layernorm.weight"), c->width);
    b->q = linear(model, NAME("self_attn.q_proj"), c->width, queries, qkv_bias);
    b->k = linear(model, NAME("self_attn.k_proj"), c->width, keys, qkv_bias);
    b->v = linear(model, NAME("self_attn.v_proj"), c->width, keys, qkv_bias);
    if (c->family == LK_QWEN3) {
        b->q_norm = norm_weight(model, NAME("self_attn.q_norm.weight"), c->head_size);
        b->k_norm = norm_weight(model, NAME("self_attn.k_norm.weight"), c->head_size);
    }
    b->mix = linear(model, NAME("self_attn.o_proj"), queries, c->width, c->attention_bias);
    b->mlp_norm = norm_weight(model, NAME("post_attention_layernorm.weight"), c->width);
    b->gate = linear(model, NAME("mlp.gate_proj"), c->width, c->hidden, c->mlp_bias);
    b->up = linear(model, NAME("mlp.up_proj"), c->width, c->hidden, c->mlp_bias);
    b->down = linear(model, NAME("mlp.down_proj"), c->hidden, c->width, c->mlp_bias);
}

language_model *llama_new(lk_model *model, const lk_language_config *config) {
    llama *net = calloc(1, sizeof *net + (size_t)config->layers * sizeof(block));
    if (!net)
        return NULL;
    net->base.features = features;
    net->frequencies = rotary_frequencies(config);
    net->tokens =
        lk_embedding_layer(model, "model.embed_tokens", config->vocab_size, config->width);
    net->base.table = lk_model_find(model, "model.embed_tokens.weight");
    for (int i = 0; i < config->layers; i++)
        build_block(&net->blocks[i], model, config, i);
    net->final_norm = norm_weight(model, "model.norm.weight", config->width);
    if (!config->tied) {
        net->base.head = linear(model, "lm_head", config->width, config->vocab_size, false);
        lk_model_skip_muon(model, "lm_head.weight"); /* Muon is for the blocks' matrices */
    }
    return &net->base;
}
