/* Cuts a stream of text into documents and words, and hands each word to the merges. */
#include "lockstep/tokenizer.h"

#include "src/text/bpe.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { MAX_WORD = 4 << 20, SHORT_TAIL = 1024, CACHED_WORDS = 1 << 16 };
enum { MARKER_LENGTH = sizeof LK_END_OF_TEXT - 1 };

/* GPT-2's words. Unicode's white space is spelt out, because PCRE2's \s has one character more. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
static const char word_pattern[] = "'(?:[stmd]|re|ve|ll)| ?\\p{L}+| ?\\p{N}+"
                                   "| ?[^" SPACE "\\p{L}\\p{N}]+"
                                   "|[" SPACE "]+(?![^" SPACE "])|[" SPACE "]+";

typedef struct {
    uint8_t length, count;
    char bytes[14];
    int32_t token[4];
} cached_word;

struct lk_tokenizer {
    lk_bpe bpe;
    pcre2_code *pattern; /* NULL if each byte is a token */
    pcre2_match_data *match;
    cached_word *cache;

    char *pending; /* text that has no tokens yet */
    size_t pending_length, pending_capacity;
    size_t held;                    /* how much of it the last scan left */
    int64_t bytes_done, lines_done; /* before it */

    lk_token_list tokens;
    char *decoded;
    size_t decoded_capacity;
};

lk_tokenizer *lk_tokenizer_bytes(void) {
    lk_tokenizer *tokenizer = lk_allocate(1, sizeof *tokenizer);
    if (tokenizer)
        tokenizer->bpe = (lk_bpe){.size = 256, .end_of_text = -1};
    return tokenizer;
}

static lk_status prepare_matching(lk_tokenizer *t) {
    int code;
    PCRE2_SIZE offset;
    t->pattern = pcre2_compile((PCRE2_SPTR)word_pattern, PCRE2_ZERO_TERMINATED,
                               PCRE2_UTF | PCRE2_ANCHORED, &code, &offset, NULL);
    t->match = pcre2_match_data_create(1, NULL);
    if (!t->pattern || !t->match)
        return lk_fail(LK_FAILED, "lk_tokenizer_open: PCRE2 failed with error %d", code);
    pcre2_jit_compile(t->pattern, PCRE2_JIT_COMPLETE | PCRE2_JIT_PARTIAL_HARD);
    t->cache = lk_allocate(CACHED_WORDS, sizeof *t->cache);
    return t->cache ? LK_OK : lk_error_status();
}

lk_tokenizer *lk_tokenizer_open(const char *folder) {
    if (!folder)
        return lk_null_argument(), NULL;
    lk_tokenizer *tokenizer = lk_allocate(1, sizeof *tokenizer);
    if (tokenizer && lk_bpe_read(&tokenizer->bpe, folder) == LK_OK &&
        prepare_matching(tokenizer) == LK_OK)
        return tokenizer;
    lk_tokenizer_free(tokenizer);
    return NULL;
}

void lk_tokenizer_free(lk_tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    lk_bpe_free(&tokenizer->bpe);
    pcre2_code_free(tokenizer->pattern);
    pcre2_match_data_free(tokenizer->match);
    free(tokenizer->cache);
    free(tokenizer->pending);
    free(tokenizer->tokens.token);
    free(tokenizer->decoded);
    free(tokenizer);
}

int64_t lk_tokenizer_size(const lk_tokenizer *tokenizer) {
    return tokenizer ? tokenizer->bpe.size : 0;
}

int32_t lk_tokenizer_end_of_text(const lk_tokenizer *tokenizer) {
    return tokenizer ? tokenizer->bpe.end_of_text : -1;
}

static int64_t count_lines(const char *text, size_t length) {
    int64_t lines = 0;
    for (size_t i = 0; i < length; i++)
        lines += text[i] == '\n';
    return lines;
}

/* `place` is within the pending text. */
static lk_status fail_at(const lk_tokenizer *t, size_t place, const char *cause) {
    return lk_fail(LK_BAD_INPUT, "line %lld, byte %lld of the text: %s",
                   (long long)t->lines_done + count_lines(t->pending, place) + 1,
                   (long long)t->bytes_done + (long long)place, cause);
}

static lk_status append_tokens(lk_token_list *list, const int32_t *tokens, size_t count) {
    LK_TRY(lk_reserve(&list->token, &list->capacity, list->count + count, sizeof *tokens));
    memcpy(list->token + list->count, tokens, count * sizeof *tokens);
    list->count += count;
    return LK_OK;
}

static lk_status encode_word(lk_tokenizer *t, const char *word, size_t length) {
    cached_word *entry = &t->cache[XXH3_64bits(word, length) % CACHED_WORDS];
    if (entry->length == length && memcmp(entry->bytes, word, length) == 0)
        return append_tokens(&t->tokens, entry->token, entry->count);
    size_t first = t->tokens.count;
    LK_TRY(lk_bpe_encode(&t->bpe, word, length, &t->tokens));
    size_t count = t->tokens.count - first;
    if (length <= sizeof entry->bytes && count <= LK_LENGTH(entry->token)) {
        *entry = (cached_word){.length = (uint8_t)length, .count = (uint8_t)count};
        memcpy(entry->bytes, word, length);
        memcpy(entry->token, t->tokens.token + first, count * sizeof *entry->token);
    }
    return LK_OK;
}

/* Encodes the pending text from `*done` to `end`. Unless a document ends there, it stops before a
 * word that could go on. */
static lk_status encode_words(lk_tokenizer *t, size_t *done, size_t end, bool document_ends) {
    uint32_t options = document_ends ? 0 : PCRE2_PARTIAL_HARD;
    for (; *done < end; options |= PCRE2_NO_UTF_CHECK) { /* the first match checks it all */
        const char *word = t->pending + *done;
        int result =
            pcre2_match(t->pattern, (PCRE2_SPTR)word, end - *done, 0, options, t->match, NULL);
        if (result <= PCRE2_ERROR_UTF8_ERR1 && result >= PCRE2_ERROR_UTF8_ERR21)
            return fail_at(t, *done + pcre2_get_startchar(t->match), "it is not UTF-8");
        if (result < 0 && result != PCRE2_ERROR_PARTIAL)
            return lk_fail(LK_FAILED, "lk_tokenizer_encode: PCRE2 failed with error %d", result);
        size_t length = pcre2_get_ovector_pointer(t->match)[1];
        /* A run of white space may yet give its last character to the next word. */
        if (length > (size_t)MAX_WORD + (result < 0 ? 3 : 0))
            return fail_at(t, *done, "a word or a run of white space is longer than 4 MiB");
        if (result < 0)
            break;
        LK_TRY(encode_word(t, word, length));
        *done += length;
    }
    return LK_OK;
}

/* Leaves out the last bytes, which may begin a marker or end inside a character. */
static size_t settled_length(const lk_tokenizer *t) {
    size_t end = t->pending_length > MARKER_LENGTH ? t->pending_length - MARKER_LENGTH : 0;
    for (int i = 0; i < 3 && end > 0 && (t->pending[end] & 0xc0) == 0x80; i++)
        end--;
    return end;
}

static lk_status encode_pending(lk_tokenizer *t, bool last) {
    size_t done = 0;
    for (const char *marker;
         t->bpe.end_of_text >= 0 && (marker = memmem(t->pending + done, t->pending_length - done,
                                                     LK_END_OF_TEXT, MARKER_LENGTH));
         done += MARKER_LENGTH) {
        LK_TRY(encode_words(t, &done, (size_t)(marker - t->pending), true));
        LK_TRY(append_tokens(&t->tokens, &t->bpe.end_of_text, 1));
    }
    LK_TRY(encode_words(t, &done, last ? t->pending_length : settled_length(t), last));
    t->bytes_done += (int64_t)done;
    t->lines_done += count_lines(t->pending, done);
    t->held = t->pending_length -= done;
    memmove(t->pending, t->pending + done, t->held);
    return LK_OK;
}

static lk_status encode_piece(lk_tokenizer *t, const char *piece, size_t length, bool last) {
    LK_TRY(lk_reserve(&t->pending, &t->pending_capacity, t->pending_length + length + 1, 1));
    memcpy(t->pending + t->pending_length, piece, length);
    t->pending_length += length;
    /* A long word is scanned again only when it has doubled, however small the pieces. */
    bool due = last || t->held < SHORT_TAIL || t->pending_length >= 2 * t->held;
    return due ? encode_pending(t, last) : LK_OK;
}

static lk_status encode_bytes(lk_token_list *list, const char *piece, size_t length) {
    LK_TRY(lk_reserve(&list->token, &list->capacity, length, sizeof *list->token));
    for (; list->count < length; list->count++)
        list->token[list->count] = (uint8_t)piece[list->count];
    return LK_OK;
}

lk_status lk_tokenizer_encode(lk_tokenizer *tokenizer, const char *piece, size_t length, bool last,
                              const int32_t **tokens, size_t *count) {
    static const int32_t no_tokens[1];
    if (!tokenizer || (!piece && length > 0) || !tokens || !count)
        return lk_null_argument();
    lk_tokenizer *t = tokenizer;
    t->tokens.count = 0;
    lk_status status = t->pattern ? encode_piece(t, piece ? piece : "", length, last)
                                  : encode_bytes(&t->tokens, piece, length);
    if (last || status != LK_OK) {
        t->pending_length = t->held = 0;
        t->bytes_done = t->lines_done = 0;
    }
    *count = status == LK_OK ? t->tokens.count : 0;
    *tokens = *count ? t->tokens.token : no_tokens;
    return status;
}

lk_status lk_tokenizer_decode(lk_tokenizer *tokenizer, const int32_t *tokens, size_t count,
                              const char **text, size_t *length) {
    if (!tokenizer || (!tokens && count > 0) || !text || !length)
        return lk_null_argument();
    lk_tokenizer *t = tokenizer;
    size_t used = 0;
    LK_TRY(lk_reserve(&t->decoded, &t->decoded_capacity, 1, 1));
    for (size_t i = 0; i < count; i++) {
        int32_t token = tokens[i];
        if (token < 0 || token >= t->bpe.size || (t->pattern && !t->bpe.spelling[token].length))
            return lk_fail(LK_BAD_INPUT,
                           "lk_tokenizer_decode: %d, at place %zu, is not among the %d tokens",
                           token, i, t->bpe.size);
        char byte = (char)token;
        size_t bytes = t->pattern ? t->bpe.spelling[token].length : 1;
        LK_TRY(lk_reserve(&t->decoded, &t->decoded_capacity, used + bytes + 1, 1));
        memcpy(t->decoded + used, t->pattern ? t->bpe.bytes + t->bpe.spelling[token].start : &byte,
               bytes);
        used += bytes;
    }
    t->decoded[used] = '\0';
    *text = t->decoded;
    *length = used;
    return LK_OK;
}
