/* Text to tokens and back. One thread uses a tokenizer at a time. */
#ifndef LOCKSTEP_TOKENIZER_H
#define LOCKSTEP_TOKENIZER_H

#include "lockstep/base.h"

LK_BEGIN_API

typedef struct lk_tokenizer lk_tokenizer;

/* GPT-2's byte-level BPE, from vocab.json and merges.txt in `folder`, or else its tokenizer.json.
 * It takes UTF-8 alone, in words of at most 4 MiB. "<|endoftext|>" in the text is one token, if the
 * vocabulary has it. */
lk_tokenizer *lk_tokenizer_open(const char *folder);
/* Each byte is its own token, and any text is accepted. */
lk_tokenizer *lk_tokenizer_bytes(void);
void lk_tokenizer_free(lk_tokenizer *tokenizer);

/* One more than the largest token. */
int64_t lk_tokenizer_size(const lk_tokenizer *tokenizer);
/* The token that parts documents, or -1 if there is none. */
int32_t lk_tokenizer_end_of_text(const lk_tokenizer *tokenizer);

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

LK_END_API
#endif
