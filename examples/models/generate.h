/* Writing text with a language model, for train_gpt --prompt and for lockstep generate. */
#ifndef MODELS_GENERATE_H
#define MODELS_GENERATE_H

#include "language.h"

/* What to continue, and how. */
typedef struct {
    const char *text, *system; /* the second is for a chat, and may be NULL */
    lk_prompt_style style;
    lk_tokenizer *tokenizer;
    int64_t length;     /* most tokens to add */
    double temperature; /* 0 always takes the likeliest token */
    int64_t top_k;      /* draws among so many of the likeliest; 0 for all */
    double top_p;       /* and among the fewest of those whose chances add up to this */

    const int32_t *tokens; /* from read_prompt; the tokenizer owns them */
    size_t count;
} prompt;

#define NEW_PROMPT ((prompt){.length = 200, .temperature = 0.8, .top_p = 1})

typedef struct {
    double prompt_seconds; /* until the first new token is known */
    int64_t later_tokens;
    double later_seconds;
} generation_report;

/* Checks and encodes it. That needs no weights, so a mistake shows before training or loading. */
lk_status read_prompt(prompt *p, const lk_language_config *config);
/* Prints the prompt, unless it is a chat's, and then each token as it comes, until an end token.
 * The text depends on the weights and lk_seed alone. */
lk_status generate(const language_model *net, const prompt *p, generation_report *report);

#endif
