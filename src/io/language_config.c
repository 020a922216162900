#include "src/io/language_config.h"

#include "src/core/error.h"
#include "src/io/plain_file.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_SIZE = 1 << 24, GPT2_END_OF_TEXT = 50256 };

/* The numbers are transformers' defaults, which a config.json may leave out. 0 is derived. */
static const struct {
    const char *type, *class_name;
    int64_t vocab_size, context, layers, width, heads, key_heads, head_size, hidden;
} families[] = {
    [LK_GPT2] = {"gpt2", "GPT2LMHeadModel", 50257, 1024, 12, 768, 12, 0, 0, 0},
    [LK_LLAMA] = {"llama", "LlamaForCausalLM", 32000, 2048, 32, 4096, 32, 0, 0, 11008},
    [LK_MISTRAL] = {"mistral", "MistralForCausalLM", 32000, 131072, 32, 4096, 32, 8, 0, 14336},
    [LK_QWEN2] = {"qwen2", "Qwen2ForCausalLM", 151936, 32768, 32, 4096, 32, 32, 0, 22016},
    [LK_QWEN3] = {"qwen3", "Qwen3ForCausalLM", 151936, 32768, 32, 4096, 32, 32, 128, 22016},
};

typedef struct {
    const char *path;
    const json_t *json;
} settings;

/* NULL for null too. */
static const json_t *given(settings s, const char *key) {
    const json_t *value = json_object_get(s.json, key);
    return json_is_null(value) ? NULL : value;
}

static lk_text shown(const json_t *value) {
    lk_text out = {""};
    json_dumpb(value, out.text, sizeof out.text - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    return out;
}

/* These three leave `*value` as it is if the key is absent. */
static lk_status read_size(settings s, const char *key, int64_t *value) {
    if (given(s, key))
        *value = json_integer_value(given(s, key));
    if (*value < 1 || *value > MAX_SIZE)
        return lk_fail(LK_BAD_INPUT, "%s: %s must be an integer from 1 to %d", s.path, key,
                       MAX_SIZE);
    return LK_OK;
}

static lk_status read_positive(settings s, const char *key, double *value) {
    if (given(s, key))
        *value = json_number_value(given(s, key));
    return *value > 0 ? LK_OK
                      : lk_fail(LK_BAD_INPUT, "%s: %s must be a positive number", s.path, key);
}

static lk_status read_switch(settings s, const char *key, bool *value) {
    if (given(s, key) && !json_is_boolean(given(s, key)))
        return lk_fail(LK_BAD_INPUT, "%s: %s must be true or false", s.path, key);
    *value = given(s, key) ? json_is_true(given(s, key)) : *value;
    return LK_OK;
}

static bool same_setting(const json_t *a, const json_t *b) {
    return json_is_number(a) && json_is_number(b) ? json_number_value(a) == json_number_value(b)
                                                  : json_equal(a, b);
}

/* Takes over `implemented`: settings that change the maths, each with the values that give ours.
 * The first of those is transformers' default. */
static lk_status check_settings(settings s, json_t *implemented) {
    json_auto_t *owned = implemented;
    const char *key;
    json_t *allowed;
    json_object_foreach(owned, key, allowed) {
        const json_t *value = json_object_get(s.json, key);
        bool known = !value;
        for (size_t i = 0; !known && i < json_array_size(allowed); i++)
            known = same_setting(value, json_array_get(allowed, i));
        if (!known)
            return lk_fail(LK_BAD_INPUT, "%s: %s is %s, but Lockstep implements only %s", s.path,
                           key, *shown(value).text ? shown(value).text : "set",
                           shown(allowed).text);
    }
    return LK_OK;
}

static lk_status read_main_sizes(settings s, lk_language_config *c) {
    const struct {
        const char *key, *gpt2_key;
        int64_t fallback, *value;
    } sizes[] = {
        {"vocab_size", "vocab_size", families[c->family].vocab_size, &c->vocab_size},
        {"max_position_embeddings", "n_positions", families[c->family].context, &c->context},
        {"num_hidden_layers", "n_layer", families[c->family].layers, &c->layers},
        {"hidden_size", "n_embd", families[c->family].width, &c->width},
        {"num_attention_heads", "n_head", families[c->family].heads, &c->heads}};
    for (size_t i = 0; i < LK_LENGTH(sizes); i++) {
        bool own_spelling = c->family == LK_GPT2 && !given(s, sizes[i].key);
        *sizes[i].value = sizes[i].fallback;
        LK_TRY(read_size(s, own_spelling ? sizes[i].gpt2_key : sizes[i].key, sizes[i].value));
    }
    return LK_OK;
}

lk_language_config lk_gpt2_config(int64_t vocab_size, int64_t context, int64_t layers,
                                  int64_t width, int64_t heads) {
    lk_language_config c = LK_LANGUAGE_CONFIG;
    c.vocab_size = vocab_size, c.context = context, c.layers = layers, c.width = width;
    c.heads = c.key_heads = heads, c.head_size = heads > 0 ? width / heads : 0;
    c.hidden = 4 * width;
    return c;
}

static lk_status read_gpt2(settings s, lk_language_config *c) {
    if (c->width % c->heads != 0)
        return lk_fail(LK_BAD_INPUT, "%s: %" PRId64 " heads do not divide the width %" PRId64,
                       s.path, c->heads, c->width);
    *c = lk_gpt2_config(c->vocab_size, c->context, c->layers, c->width, c->heads);
    return check_settings(
        s, json_pack("{s:[sss], s:[f], s:[nI], s:[b], s:[b], s:[b], s:[b], s:[{}]}",
                     "activation_function", "gelu_new", "gelu_pytorch_tanh", "gelu_fast", //
                     "layer_norm_epsilon", 1e-5,                                          //
                     "n_inner", (json_int_t)c->hidden,                                    //
                     "scale_attn_weights", true,                                          //
                     "scale_attn_by_inverse_layer_idx", false,                            //
                     "add_cross_attention", false,                                        //
                     "tie_word_embeddings", true,                                         //
                     "pruned_heads"));
}

/* transformers 5 moved rope_theta and rope_scaling into one rope_parameters. */
static lk_status read_rotary(settings s, lk_language_config *c) {
    const char *key = given(s, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    lk_path place;
    snprintf(place.text, sizeof place.text, "%s: %s", s.path, key);
    settings inner = {place.text, given(s, key)};
    if (inner.json && !json_is_object(inner.json))
        return lk_fail(LK_BAD_INPUT, "%s must be an object", inner.path);
    LK_TRY(read_positive(given(inner, "rope_theta") ? inner : s, "rope_theta", &c->rotary.theta));
    const char *type_key = given(inner, "rope_type") ? "rope_type" : "type";
    LK_TRY(check_settings(inner, json_pack("{s:[sss], s:[fn]}", type_key, "default", "linear",
                                           "llama3", "partial_rotary_factor", 1.0)));
    const char *type = json_string_value(given(inner, type_key));
    if (!type || strcmp(type, "default") == 0)
        return LK_OK;
    c->rotary.factor = 0;
    LK_TRY(read_positive(inner, "factor", &c->rotary.factor));
    if (strcmp(type, "linear") == 0)
        return LK_OK;
    LK_TRY(read_positive(inner, "low_freq_factor", &c->rotary.low));
    LK_TRY(read_positive(inner, "high_freq_factor", &c->rotary.high));
    if (c->rotary.high <= c->rotary.low)
        return lk_fail(LK_BAD_INPUT, "%s: high_freq_factor must exceed low_freq_factor",
                       inner.path);
    return read_size(inner, "original_max_position_embeddings", &c->rotary.context);
}

/* A window that no row outgrows hides nothing. Mistral has one unless it says null. */
static lk_status check_window(settings s, const lk_language_config *c) {
    bool slides = c->family == LK_MISTRAL;
    if (c->family == LK_QWEN2 || c->family == LK_QWEN3)
        LK_TRY(read_switch(s, "use_sliding_window", &slides));
    if (!slides || json_is_null(json_object_get(s.json, "sliding_window")))
        return LK_OK;
    int64_t window = 4096;
    LK_TRY(read_size(s, "sliding_window", &window));
    if (window >= c->context)
        return LK_OK;
    return lk_fail(LK_BAD_INPUT,
                   "%s: sliding_window is %" PRId64 ", but Lockstep implements no window; lower "
                   "max_position_embeddings to that",
                   s.path, window);
}

static lk_status read_heads(settings s, lk_language_config *c) {
    c->key_heads = families[c->family].key_heads;
    if (c->key_heads == 0 || json_is_null(json_object_get(s.json, "num_key_value_heads")))
        c->key_heads = c->heads;
    c->head_size =
        families[c->family].head_size ? families[c->family].head_size : c->width / c->heads;
    LK_TRY(read_size(s, "num_key_value_heads", &c->key_heads));
    LK_TRY(read_size(s, "head_dim", &c->head_size));
    if (c->heads % c->key_heads != 0)
        return lk_fail(LK_BAD_INPUT,
                       "%s: %" PRId64 " heads cannot share %" PRId64 " key heads evenly", s.path,
                       c->heads, c->key_heads);
    if (c->head_size % 2 != 0)
        return lk_fail(LK_BAD_INPUT, "%s: rotary positions need heads of even size, not %" PRId64,
                       s.path, c->head_size);
    return LK_OK;
}

static lk_status read_llama(settings s, lk_language_config *c) {
    c->hidden = families[c->family].hidden, c->epsilon = 1e-6, c->tied = false;
    LK_TRY(read_heads(s, c));
    LK_TRY(read_size(s, "intermediate_size", &c->hidden));
    LK_TRY(read_positive(s, "rms_norm_eps", &c->epsilon));
    LK_TRY(read_positive(s, "initializer_range", &c->deviation));
    LK_TRY(read_switch(s, "tie_word_embeddings", &c->tied));
    /* The other families' code in transformers does not look at these two. */
    if (c->family == LK_LLAMA || c->family == LK_QWEN3)
        LK_TRY(read_switch(s, "attention_bias", &c->attention_bias));
    if (c->family == LK_LLAMA)
        LK_TRY(read_switch(s, "mlp_bias", &c->mlp_bias));
    LK_TRY(read_rotary(s, c));
    LK_TRY(check_window(s, c));
    return check_settings(s, json_pack("{s:[ss], s:[b], s:[fn], s:[n], s:[n]}", //
                                       "hidden_act", "silu", "swish",           //
                                       "rope_interleaved", false,               //
                                       "partial_rotary_factor", 1.0,            //
                                       "quantization_config", "auto_map"));
}

lk_status lk_language_add_end_tokens(const char *path, const json_t *json, lk_language_config *c) {
    const json_t *list = given((settings){path, json}, "eos_token_id");
    size_t count = json_is_array(list) ? json_array_size(list) : list != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *token = json_is_array(list) ? json_array_get(list, i) : list;
        int64_t place = 0;
        while (place < c->end_count && c->end_tokens[place] != json_integer_value(token))
            place++;
        if (!json_is_integer(token) || place == LK_MOST_END_TOKENS)
            return lk_fail(LK_BAD_INPUT, "%s: eos_token_id must be at most %d integers", path,
                           LK_MOST_END_TOKENS);
        c->end_tokens[place] = json_integer_value(token);
        c->end_count += place == c->end_count;
    }
    return LK_OK;
}

lk_status lk_language_from_json(const char *path, const json_t *json, lk_language_config *c) {
    settings s = {path, json};
    const char *type = json_string_value(given(s, "model_type"));
    size_t family = 0;
    while (family < LK_LENGTH(families) && !(type && strcmp(type, families[family].type) == 0))
        family++;
    if (family == LK_LENGTH(families))
        return lk_fail(LK_BAD_INPUT,
                       "%s: model_type is %s, but Lockstep implements only gpt2, llama, mistral, "
                       "qwen2 and qwen3",
                       path, type ? shown(given(s, "model_type")).text : "missing");
    *c = LK_LANGUAGE_CONFIG;
    c->family = (lk_language_family)family;
    LK_TRY(read_main_sizes(s, c));
    LK_TRY(family == LK_GPT2 ? read_gpt2(s, c) : read_llama(s, c));
    if (json_is_integer(given(s, "bos_token_id")))
        c->begin_token = json_integer_value(given(s, "bos_token_id"));
    return lk_language_add_end_tokens(path, json, c);
}

static json_t *gpt2_json(const lk_language_config *c) {
    return json_pack("{s:I, s:I, s:I, s:I, s:I, s:s, s:f}", //
                     "n_positions", (json_int_t)c->context, //
                     "n_layer", (json_int_t)c->layers,      //
                     "n_embd", (json_int_t)c->width,        //
                     "n_head", (json_int_t)c->heads,        //
                     "n_inner", (json_int_t)c->hidden,      //
                     "activation_function", "gelu_new",     //
                     "layer_norm_epsilon", c->epsilon);
}

static json_t *scaling_json(const lk_language_config *c) {
    if (c->rotary.context)
        return json_pack("{s:s, s:f, s:f, s:f, s:I}", "rope_type", "llama3", //
                         "factor", c->rotary.factor,                         //
                         "low_freq_factor", c->rotary.low,                   //
                         "high_freq_factor", c->rotary.high,                 //
                         "original_max_position_embeddings", (json_int_t)c->rotary.context);
    return c->rotary.factor == 1
               ? json_null()
               : json_pack("{s:s, s:f}", "rope_type", "linear", "factor", c->rotary.factor);
}

static json_t *llama_json(const lk_language_config *c) {
    return json_pack("{s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:s, s:f, s:f, s:b, s:b, s:f, s:o, s:n}",
                     "max_position_embeddings", (json_int_t)c->context, //
                     "num_hidden_layers", (json_int_t)c->layers,        //
                     "hidden_size", (json_int_t)c->width,               //
                     "num_attention_heads", (json_int_t)c->heads,       //
                     "num_key_value_heads", (json_int_t)c->key_heads,   //
                     "head_dim", (json_int_t)c->head_size,              //
                     "intermediate_size", (json_int_t)c->hidden,        //
                     "hidden_act", "silu",                              //
                     "rms_norm_eps", c->epsilon,                        //
                     "initializer_range", c->deviation,                 //
                     "attention_bias", c->attention_bias,               //
                     "mlp_bias", c->mlp_bias,                           //
                     "rope_theta", c->rotary.theta,                     //
                     "rope_scaling", scaling_json(c),                   //
                     "sliding_window");
}

static json_t *end_tokens_json(const lk_language_config *c) {
    if (c->end_count < 2)
        return c->end_count == 1 ? json_integer(c->end_tokens[0]) : json_null();
    json_t *list = json_array();
    for (int64_t i = 0; i < c->end_count; i++)
        json_array_append_new(list, json_integer(c->end_tokens[i]));
    return list;
}

json_t *lk_language_to_json(const lk_language_config *given_config) {
    static const char what[] = "the model's configuration";
    lk_language_config c = LK_LANGUAGE_CONFIG;
    if (!given_config || lk_read_options(what, &c, sizeof c, given_config) != LK_OK)
        return lk_null_argument(), NULL;
    if ((size_t)c.family >= LK_LENGTH(families) || c.end_count > LK_MOST_END_TOKENS)
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s has no known family, or too many end tokens", what);
    json_auto_t *json = json_pack("{s:s, s:[s], s:I, s:b}", "model_type", families[c.family].type,
                                  "architectures", families[c.family].class_name, //
                                  "vocab_size", (json_int_t)c.vocab_size,         //
                                  "tie_word_embeddings", c.tied);
    if (c.family == LK_GPT2 && c.end_count == 0 && c.vocab_size > GPT2_END_OF_TEXT)
        c.begin_token = c.end_tokens[c.end_count++] = GPT2_END_OF_TEXT;
    json_object_set_new(json, "bos_token_id",
                        c.begin_token < 0 ? json_null() : json_integer(c.begin_token));
    json_object_set_new(json, "eos_token_id", end_tokens_json(&c));
    if (json_object_update_new(json, c.family == LK_GPT2 ? gpt2_json(&c) : llama_json(&c)) != 0)
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s has a number that is not finite", what);
    lk_language_config back;
    if (lk_language_from_json(what, json, &back) != LK_OK)
        return NULL;
    if (back.attention_bias != c.attention_bias || back.mlp_bias != c.mlp_bias ||
        back.key_heads != c.key_heads || back.head_size != c.head_size)
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s has biases or heads that %s cannot have", what,
                            families[c.family].type);
    return json_incref(json);
}
