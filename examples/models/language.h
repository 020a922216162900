/* Language models behind one interface: gpt2.c and llama.c are the architectures, and language.c
 * has what they share. As everywhere, a failure passes down a chain of calls, into lk_error(). */
#ifndef MODELS_LANGUAGE_H
#define MODELS_LANGUAGE_H

#include <lockstep/lockstep.h>

enum { MOST_BLOCKS = 1024 };

/* The keys and values of the tokens so far, so that the next costs no pass over them. */
typedef struct {
    int64_t length;
    lk_tensor *keys[MOST_BLOCKS], *values[MOST_BLOCKS]; /* [1, capacity, key heads, head size] */
    lk_tensor *start;                                   /* `length` on the device, as int32 [1] */
} key_cache;

typedef struct {
    lk_tensor *tokens; /* [batch, time] */
    /* LK_NONE, or for packed rows the place at which each token's example begins. */
    lk_tensor *documents;
    const key_cache *cache; /* NULL, or what the tokens follow; their own keys are written to it */
} language_input;

/* An architecture's own struct begins with this one. */
typedef struct language_model {
    lk_language_config config;
    double dropout;
    lk_tensor *table; /* the token embedding's weight, [vocabulary, width] */
    lk_layer *head;   /* NULL if the table serves as that too */
    /* Gives [batch, time, width]. */
    lk_tensor *(*features)(const struct language_model *net, language_input input);
} language_model;

/* Adds the weights to `model`, under the names that the published ones have. The result is for
 * free(), and is NULL on failure. */
language_model *language_model_new(lk_model *model, const lk_language_config *config,
                                   double dropout);
/* For training from scratch. */
void language_initialize(const language_model *net, lk_model *model);
/* From features to a score for each token that might come next. */
lk_tensor *language_scores(const language_model *net, lk_tensor *features);

bool is_bytes(const lk_tokenizer *tokenizer);
bool is_end_token(const lk_language_config *config, int32_t token);
/* Adds those at which the tokenizer ends a text or an answer, so that an export stops there too. */
void add_end_tokens(lk_language_config *config, const lk_tokenizer *tokenizer);

/* The rest is for the architectures. */
language_model *gpt2_new(lk_model *model, const lk_language_config *config);
language_model *llama_new(lk_model *model, const lk_language_config *config);

/* Each token's place in its text, or LK_NONE if that is its place in the row. */
lk_tensor *language_positions(language_input input);
/* [batch, time, heads * head size] to [batch, time, heads, head size]. */
lk_tensor *split_heads(const language_model *net, lk_tensor *x);
/* Causal attention of block `index`, from split heads to [batch, time, heads * head size]. */
lk_tensor *language_attend(const language_model *net, language_input input, int64_t index,
                           lk_tensor *q, lk_tensor *k, lk_tensor *v);

#endif
