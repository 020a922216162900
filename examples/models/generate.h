/* Writing text with a language model, for train_gpt --prompt and for lockstep generate. */
#ifndef MODELS_GENERATE_H
#define MODELS_GENERATE_H

#include "language.h"

typedef struct {
    int64_t length;     /* most tokens to add */
    double temperature; /* 0 always takes the likeliest token */
    int64_t top_k;      /* draws among so many of the likeliest; 0 for all */
    double top_p;       /* and among the fewest of those whose chances add up to this */
} sampling;

#define DEFAULT_SAMPLING ((sampling){.length = 200, .temperature = 0.8, .top_p = 1})

typedef struct {
    int64_t tokens;                 /* that were added */
    double prompt_seconds, seconds; /* until the first of them, and for the others */
} generation_report;

/* Whether `generate` can run, so that a mistake does not show only after training. */
lk_status check_generation(const lk_language_config *config, const lk_tokenizer *tokenizer,
                           size_t prompt_count, sampling how);
/* Continues the prompt on standard output, a token at a time, until an end token. The text depends
 * on the weights and lk_seed alone. `report` may be NULL. */
lk_status generate(const language_model *net, lk_tokenizer *tokenizer, const int32_t *prompt,
                   size_t prompt_count, sampling how, generation_report *report);

#endif
