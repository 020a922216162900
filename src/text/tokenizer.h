/* Text passes four stages: added tokens are cut out of it, the rest is normalized and split into
 * words (words.h), and each word is merged (bpe.h). */
#ifndef LK_TEXT_TOKENIZER_H
#define LK_TEXT_TOKENIZER_H

#include "lockstep/tokenizer.h"
#include "src/text/bpe.h"
#include "src/text/words.h"

enum { LK_MAX_ADDED_BYTES = 255 };
/* Our own key in tokenizer_config.json: whether the model was last trained on chats. */
#define LK_CHAT_SETTING "trained_on_chats"

typedef struct {
    const char *text; /* the definition owns it */
    size_t length;
    int32_t token;
    const char *unimplemented; /* a setting of it; refused only where the token occurs */
} lk_added_token;

struct lk_tokenizer {
    /* tokenizer.json, with tokenizer_config.json under "config". NULL if each byte is a token. */
    json_t *definition;
    lk_bpe bpe;
    lk_splitter splitter;
    bool normalizes;
    bool is_chat;
    int32_t begin_of_text, end_of_text;
    bool ends_with_zero; /* bytes have no end token, so examples end with this byte */

    lk_added_token *added; /* sorted */
    size_t added_count, longest_added;
    bool begins_added[256], is_added_length[LK_MAX_ADDED_BYTES + 1];

    struct lk_cached_word *cache;
    lk_text_buffer raw;             /* text in which an added token may yet begin */
    lk_text_buffer pending;         /* normalized text that has no tokens yet */
    size_t held;                    /* how much of it the last split left */
    int64_t bytes_done, lines_done; /* before it */
    lk_token_list tokens;
    lk_text_buffer decoded;

    lk_token_list example;
    bool *learnt; /* of each of its tokens */
    size_t learnt_capacity;
};

/* definition.c. NULL if there is none. */
const lk_added_token *lk_find_added(const lk_tokenizer *tokenizer, const char *text, size_t length);
/* The number of an added token, or LK_NO_TOKEN. `text` may be NULL. */
int32_t lk_added_named(const lk_tokenizer *tokenizer, const char *text);
/* A text of tokenizer_config.json, or NULL. */
const char *lk_tokenizer_setting(const lk_tokenizer *tokenizer, const char *name);

/* chat.c. If the tokenizer has no template, gives `config` one that writes chats as we do. */
lk_status lk_add_chat_template(const lk_tokenizer *tokenizer, json_t *config);

#endif
