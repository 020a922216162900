/* What happens to text before the merges: it is normalized, and cut into words. */
#ifndef LK_TEXT_WORDS_H
#define LK_TEXT_WORDS_H

#include "src/core/error.h"

#include <jansson.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

typedef struct {
    char *bytes;
    size_t length, capacity;
} lk_text_buffer;

/* Leaves a NUL after the text. */
lk_status lk_append_text(lk_text_buffer *buffer, const char *text, size_t length);

/* nfc.c. How many of the bytes are UTF-8. */
size_t lk_utf8_length(const char *text, size_t length);
/* The last place up to `end` where a cut changes neither a character nor its normal form. It needs
 * four bytes of text after `end`. */
size_t lk_last_clean_cut(const char *text, size_t end);
/* Appends the normal form C of valid UTF-8. On failure, that of the text before the fault. */
lk_status lk_append_nfc(lk_text_buffer *buffer, const char *text, size_t length);

/* splitter.c. Each pattern cuts the pieces that the one before it left, before and after each
 * match. */
typedef struct {
    pcre2_code *pattern[16];
    int patterns;
    pcre2_match_data *match;
    lk_status (*take_word)(void *context, const char *word, size_t length);
    void *context;
} lk_splitter;

/* Adds the patterns of tokenizer.json's pre_tokenizer. Free the splitter even if this fails. */
lk_status lk_splitter_read(lk_splitter *splitter, const json_t *pre_tokenizer);
void lk_splitter_free(lk_splitter *splitter);
/* Hands on the words of valid UTF-8, and sets `*done` to their length. Unless the text `ends`, it
 * stops before a word that more text could change. */
lk_status lk_split_words(const lk_splitter *splitter, const char *text, size_t length, bool ends,
                         size_t *done);

#endif
