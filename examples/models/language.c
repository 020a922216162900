/* What the language models share: the output layer, end tokens, and attention with a cache. */
#include "language.h"

language_model *language_model_new(lk_model *model, const lk_language_config *config,
                                   double dropout) {
    if (config->layers > MOST_BLOCKS)
        return lk_fail(LK_BAD_INPUT, "a model can have at most %d layers", MOST_BLOCKS), NULL;
    if (lk_language_declare(model, config) != LK_OK)
        return NULL;
    language_model *net = (config->family == LK_GPT2 ? gpt2_new : llama_new)(model, config);
    if (!net)
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory for the model"), NULL;
    net->config = *config;
    net->dropout = dropout;
    return net;
}

/* Every matrix starts from small normal values. */
void language_initialize(const language_model *net, lk_model *model) {
    for (int i = 0; i < lk_model_tensor_count(model); i++) {
        lk_tensor *weight = lk_model_tensor(model, i);
        if (lk_ndim(weight) != 2)
            continue;
        lk_tensor *values = lk_normal(lk_shape_of(weight), LK_F32, 0, net->config.deviation);
        lk_assign(weight, values);
        lk_free(values);
    }
}

/* Using the token embedding again is what ties the two. */
lk_tensor *language_scores(const language_model *net, lk_tensor *features) {
    return net->head ? lk_forward(net->head, features)
                     : lk_linear(features, net->table, LK_NONE, LK_IDENTITY);
}

bool is_bytes(const lk_tokenizer *tokenizer) {
    return lk_tokenizer_size(tokenizer) == 256 && lk_tokenizer_end_of_text(tokenizer) < 0;
}

bool is_end_token(const lk_language_config *config, int32_t token) {
    for (int64_t i = 0; i < config->end_count; i++)
        if (token == config->end_tokens[i])
            return true;
    return false;
}

void add_end_tokens(lk_language_config *config, const lk_tokenizer *tokenizer) {
    for (int32_t token = 0; token < lk_tokenizer_size(tokenizer); token++)
        if (lk_tokenizer_is_end(tokenizer, token) && !is_end_token(config, token) &&
            config->end_count < LK_MOST_END_TOKENS)
            config->end_tokens[config->end_count++] = token;
}

lk_tensor *language_positions(language_input input) {
    if (!input.cache)
        return LK_NONE;
    double start = (double)input.cache->length;
    return lk_range(start, start + (double)lk_size(input.tokens, 1), 1, LK_I32);
}

lk_tensor *split_heads(const language_model *net, lk_tensor *x) {
    return lk_reshape(x, LK_SHAPE(lk_size(x, 0), -1, lk_size(x, 2) / net->config.head_size,
                                  net->config.head_size));
}

/* Writes `news` behind what the cache holds. Attention then gets the whole of it, so its shapes are
 * the same for every token, and being causal it passes over the empty end. */
static lk_tensor *remember(const key_cache *cache, lk_tensor *store, lk_tensor *news) {
    lk_tensor *place = lk_slice(store, 1, cache->length, cache->length + lk_size(news, 1));
    return lk_assign(place, news) == LK_OK ? store : NULL;
}

lk_tensor *language_attend(const language_model *net, language_input input, int64_t index,
                           lk_tensor *q, lk_tensor *k, lk_tensor *v) {
    lk_attention_options options = LK_ATTENTION_OPTIONS;
    options.causal = true;
    options.dropout = net->dropout;
    options.documents = input.documents;
    if (input.cache) {
        k = remember(input.cache, input.cache->keys[index], k);
        v = remember(input.cache, input.cache->values[index], v);
        options.offset = input.cache->start;
    }
    return lk_reshape(lk_attend(q, k, v, &options),
                      LK_SHAPE(lk_size(q, 0), -1, net->config.heads * net->config.head_size));
}
