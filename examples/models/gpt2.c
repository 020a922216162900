/* GPT-2: learnt positions, layer norm, and an MLP with a GELU. */
#include "language.h"

#include <stdlib.h>

typedef struct {
    lk_layer *attention_norm, *qkv, *mix, *mlp_norm, *expand, *contract;
} block;

typedef struct {
    language_model base;
    lk_tensor *positions; /* their embedding, [context, width] */
    lk_tensor *places;    /* 0, 1, 2, ... */
    lk_layer *tokens, *final_norm;
    block blocks[];
} gpt2;

static lk_tensor *embed(const gpt2 *net, language_input input) {
    int64_t time = lk_size(input.tokens, 1);
    lk_tensor *at = language_positions(input);
    if (input.documents != LK_NONE) /* each packed example counts from 0 */
        at = lk_sub(lk_slice(net->places, 0, 0, time), input.documents);
    lk_tensor *position =
        at == LK_NONE ? lk_slice(net->positions, 0, 0, time) : lk_embedding(at, net->positions);
    return lk_add(lk_forward(net->tokens, input.tokens), position);
}

/* `qkv` has the queries, keys and values side by side, and plain rows can leave them so. */
static lk_tensor *attend(const language_model *net, language_input input, int64_t index,
                         lk_tensor *qkv) {
    int64_t heads = net->config.heads;
    if (!input.cache && input.documents == LK_NONE)
        return lk_attention(qkv, heads, true, net->dropout);
    qkv = split_heads(net, qkv);
    return language_attend(net, input, index, lk_slice(qkv, 2, 0, heads),
                           lk_slice(qkv, 2, heads, 2 * heads),
                           lk_slice(qkv, 2, 2 * heads, 3 * heads));
}

/* x + dropout(layer(input)). Without dropout, the layer adds x as it writes its result. */
static lk_tensor *add_branch(const language_model *net, lk_tensor *x, const lk_layer *layer,
                             lk_tensor *input) {
    if (net->dropout == 0)
        return lk_forward_fused(layer, input, x, LK_IDENTITY);
    return lk_add(x, lk_dropout(lk_forward(layer, input), net->dropout));
}

static lk_tensor *features(const language_model *base, language_input input) {
    const gpt2 *net = (const gpt2 *)base;
    lk_tensor *x = lk_dropout(embed(net, input), base->dropout);
    for (int64_t i = 0; i < base->config.layers; i++) {
        const block *b = &net->blocks[i];
        lk_block_begin(); /* with --recompute, only a block's result is kept for backward */
        lk_tensor *qkv = lk_forward(b->qkv, lk_forward(b->attention_norm, x));
        x = add_branch(base, x, b->mix, attend(base, input, i, qkv));
        lk_tensor *hidden =
            lk_forward_fused(b->expand, lk_forward(b->mlp_norm, x), LK_NONE, LK_GELU);
        x = lk_block_end(add_branch(base, x, b->contract, hidden));
    }
    return lk_forward(net->final_norm, x);
}

language_model *gpt2_new(lk_model *model, const lk_language_config *config) {
    gpt2 *net = calloc(1, sizeof *net + (size_t)config->layers * sizeof(block));
    if (!net)
        return NULL;
    int64_t width = config->width;
    net->base.features = features;
    net->base.table = lk_model_parameter(model, "wte.weight",
                                         lk_zeros(LK_SHAPE(config->vocab_size, width), LK_F32));
    net->tokens = lk_embedding_layer_of(model, net->base.table);
    net->positions =
        lk_model_parameter(model, "wpe.weight", lk_zeros(LK_SHAPE(config->context, width), LK_F32));
    net->places = lk_range(0, (double)config->context, 1, LK_I32);
    lk_model_skip_muon(model, "wpe.weight"); /* Muon is for the blocks' matrices */
    for (int i = 0; i < config->layers; i++) {
#define NAME(part) lk_model_name(model, "h.%d." part, i)
        block *b = &net->blocks[i];
        b->attention_norm = lk_layer_norm_layer(model, NAME("ln_1"), width);
        b->qkv = lk_linear_layer(model, NAME("attn.c_attn"), width, 3 * width);
        b->mix = lk_linear_layer(model, NAME("attn.c_proj"), width, width);
        b->mlp_norm = lk_layer_norm_layer(model, NAME("ln_2"), width);
        b->expand = lk_linear_layer(model, NAME("mlp.c_fc"), width, config->hidden);
        b->contract = lk_linear_layer(model, NAME("mlp.c_proj"), config->hidden, width);
    }
    net->final_norm = lk_layer_norm_layer(model, "ln_f", width);
    return &net->base;
}
