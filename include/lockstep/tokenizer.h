/* Text to tokens and back. One thread uses a tokenizer at a time. */
#ifndef LOCKSTEP_TOKENIZER_H
#define LOCKSTEP_TOKENIZER_H

#include "lockstep/base.h"

LK_BEGIN_API

typedef struct lk_tokenizer lk_tokenizer;

/* Byte-level BPE, from a Hugging Face folder's tokenizer.json, or else its vocab.json and
 * merges.txt. It takes UTF-8 alone, in words of at most 4 MiB. An added token in the text, such as
 * "<|endoftext|>", is one token. */
lk_tokenizer *lk_tokenizer_open(const char *folder);
/* Each byte is its own token, and any text is accepted. */
lk_tokenizer *lk_tokenizer_bytes(void);
/* The tokenizer in a dataset's or a model's schema; or else that of `folder`; or else bytes. Either
 * may be NULL. */
lk_tokenizer *lk_tokenizer_load(const char *schema, const char *folder);
/* A schema that holds the whole tokenizer, and whether prompts are chats. It is for free(). */
char *lk_tokenizer_schema(const lk_tokenizer *tokenizer, bool chat);
/* Writes tokenizer.json and tokenizer_config.json into a folder that exists, with a chat template
 * if prompts are chats. Bytes need no files. */
lk_status lk_tokenizer_save(const lk_tokenizer *tokenizer, const char *folder);
void lk_tokenizer_free(lk_tokenizer *tokenizer);

/* One more than the largest token. */
int64_t lk_tokenizer_size(const lk_tokenizer *tokenizer);
/* The token that parts documents, or -1 if there is none. */
int32_t lk_tokenizer_end_of_text(const lk_tokenizer *tokenizer);
/* The token that the model expects before a text, or -1. lk_tokenizer_encode does not add it. */
int32_t lk_tokenizer_begin_of_text(const lk_tokenizer *tokenizer);
/* Whether a model that writes this token has finished its text or its answer. */
bool lk_tokenizer_is_end(const lk_tokenizer *tokenizer, int32_t token);

/* Encodes a text that comes in pieces, cut anywhere, with `last` set on the final one. The tokens
 * are those of the whole text: what the next piece could change is held back until then. After
 * the last piece or a failure, a new text begins. An error gives the line and byte in the text.
 * The tokenizer owns `*tokens`, until it next encodes. */
lk_status lk_tokenizer_encode(lk_tokenizer *tokenizer, const char *piece, size_t length, bool last,
                              const int32_t **tokens, size_t *count);
/* The bytes that the tokens stand for, which may begin or end inside a character. The tokenizer
 * owns `*text`, until it next decodes; a NUL follows its `*length` bytes. */
lk_status lk_tokenizer_decode(lk_tokenizer *tokenizer, const int32_t *tokens, size_t count,
                              const char **text, size_t *length);

typedef enum {
    LK_PROMPT_AS_TRAINED, /* a chat if lk_tokenizer_is_chat */
    LK_PROMPT_PLAIN,
    LK_PROMPT_CHAT, /* in the model's format: ChatML or Llama 3's */
} lk_prompt_style;

/* Whether the schema's examples were chats or, from a folder, whether it has a chat template. */
bool lk_tokenizer_is_chat(const lk_tokenizer *tokenizer);

/* All that comes before the model's own words. `system` is for a chat, and may be NULL. */
lk_status lk_tokenizer_encode_prompt(lk_tokenizer *tokenizer, const char *system,
                                     const char *prompt, lk_prompt_style style,
                                     const int32_t **tokens, size_t *count);

typedef struct {
    const char *role; /* in a chat: "system", "user" or "assistant" */
    const char *text;
    size_t length;
    bool learnt;
} lk_message;

/* A whole example, with its begin and end tokens. In the plain style the texts just follow each
 * other. `*learnt` says of each token whether it belongs to a learnt text or ends one; the
 * tokenizer owns it, like `*tokens`. */
lk_status lk_tokenizer_encode_example(lk_tokenizer *tokenizer, const lk_message *messages,
                                      size_t message_count, lk_prompt_style style,
                                      const int32_t **tokens, const bool **learnt, size_t *count);

LK_END_API
#endif
