/* What a language model is, as a Hugging Face config.json says it. The architectures that such a
 * configuration describes are in examples/models/. None of these calls is collective. */
#ifndef LOCKSTEP_LANGUAGE_H
#define LOCKSTEP_LANGUAGE_H

#include "lockstep/nn.h"
#include "lockstep/tokenizer.h"

LK_BEGIN_API

/* All but the first are Llama's architecture. Qwen2 adds a bias to the queries, keys and values,
 * and Qwen3 normalizes each head's queries and keys. */
typedef enum { LK_GPT2, LK_LLAMA, LK_MISTRAL, LK_QWEN2, LK_QWEN3 } lk_language_family;

enum { LK_MOST_END_TOKENS = 16 };

typedef struct {
    size_t size;
    lk_language_family family;
    int64_t vocab_size, context, layers, width, heads;
    int64_t key_heads, head_size, hidden; /* `hidden` is the width inside a block's MLP */
    bool tied;                            /* the token embedding is also the output layer */
    bool attention_bias, mlp_bias;
    double epsilon;   /* of the norms */
    double deviation; /* of the first weights, in training from scratch */
    /* Rotary frequencies are powers of 1 / theta, divided by `factor`. With `context`, as in
     * Llama 3, that holds for those that turn less than `low` times in it, fading out by `high`. */
    struct {
        double theta, factor, low, high;
        int64_t context;
    } rotary;
    int64_t begin_token; /* or -1 */
    int64_t end_count, end_tokens[LK_MOST_END_TOKENS];
} lk_language_config;

#define LK_LANGUAGE_CONFIG                                                                         \
    ((lk_language_config){.size = sizeof(lk_language_config),                                      \
                          .tied = true,                                                            \
                          .epsilon = 1e-5,                                                         \
                          .deviation = 0.02,                                                       \
                          .rotary = {.theta = 10000, .factor = 1},                                 \
                          .begin_token = -1})

/* From a Hugging Face folder, a checkpoint or a run's folder; start `config` from its macro.
 * A setting that changes the maths in a way that the struct cannot say is refused by name.
 * LK_UNSUPPORTED means that `path` has no configuration. */
lk_status lk_language_read(const char *path, lk_language_config *config);
/* The tokenizer of such a folder, or the one that a checkpoint holds. Without any, bytes. */
lk_tokenizer *lk_language_tokenizer(const char *path);
/* Says what the model is, so that its checkpoints do too. Fails for sizes that do not fit. */
lk_status lk_language_declare(lk_model *model, const lk_language_config *config);
/* Writes a model with the family's own names as a folder that transformers loads. The tokenizer
 * files of `tokenizer_folder`, unless NULL, are copied too. */
lk_status lk_language_save(const lk_model *model, const lk_language_config *config,
                           const char *tokenizer_folder, const char *folder);

LK_END_API
#endif
