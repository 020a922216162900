/* Hugging Face's config.json, to and from lk_language_config. */
#ifndef LK_IO_LANGUAGE_CONFIG_H
#define LK_IO_LANGUAGE_CONFIG_H

#include "lockstep/language.h"

#include <jansson.h>

/* `path` is for messages. Fills all of `config`. */
lk_status lk_language_from_json(const char *path, const json_t *json, lk_language_config *config);
/* Adds those of "eos_token_id" that `config` lacks. */
lk_status lk_language_add_end_tokens(const char *path, const json_t *json,
                                     lk_language_config *config);
/* From a caller's struct. NULL for one that lk_language_from_json would not give back. */
json_t *lk_language_to_json(const lk_language_config *given);
/* The sizes that the others imply for GPT-2. */
lk_language_config lk_gpt2_config(int64_t vocab_size, int64_t context, int64_t layers,
                                  int64_t width, int64_t heads);

#endif
