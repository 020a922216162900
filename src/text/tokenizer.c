/* Encodes a stream of text, and decodes tokens. */
#include "src/text/tokenizer.h"

#include <string.h>
#include <xxhash.h>

enum { MAX_WORD = 4 << 20, SHORT_TAIL = 1024, CACHED_WORDS = 1 << 16, MAX_CHARACTER = 4 };

typedef struct lk_cached_word {
    uint8_t length, count;
    char bytes[14];
    int32_t token[4];
} cached_word;

int64_t lk_tokenizer_size(const lk_tokenizer *tokenizer) {
    return !tokenizer ? 0 : tokenizer->definition ? tokenizer->bpe.size : 256;
}

int32_t lk_tokenizer_end_of_text(const lk_tokenizer *tokenizer) {
    return tokenizer ? tokenizer->end_of_text : LK_NO_TOKEN;
}

int32_t lk_tokenizer_begin_of_text(const lk_tokenizer *tokenizer) {
    return tokenizer ? tokenizer->begin_of_text : LK_NO_TOKEN;
}

static int64_t count_lines(const char *text, size_t length) {
    int64_t lines = 0;
    for (size_t i = 0; i < length; i++)
        lines += text[i] == '\n';
    return lines;
}

static void pass_over(lk_tokenizer *t, const char *text, size_t length) {
    t->bytes_done += (int64_t)length;
    t->lines_done += count_lines(text, length);
}

/* `place` is within the pending text. */
static lk_status fail_at(const lk_tokenizer *t, size_t place, const char *cause) {
    return lk_fail(LK_BAD_INPUT, "line %lld, byte %lld of the text: %s",
                   (long long)t->lines_done + count_lines(t->pending.bytes, place) + 1,
                   (long long)t->bytes_done + (long long)place, cause);
}

static lk_status refuse_long_word(const lk_tokenizer *t, size_t place) {
    return fail_at(t, place, "a word or a run of white space is longer than 4 MiB");
}

static lk_status encode_word(void *context, const char *word, size_t length) {
    lk_tokenizer *t = context;
    if (length > MAX_WORD)
        return refuse_long_word(t, (size_t)(word - t->pending.bytes));
    cached_word *entry = &t->cache[XXH3_64bits(word, length) % CACHED_WORDS];
    if (entry->length == length && memcmp(entry->bytes, word, length) == 0)
        return lk_append_tokens(&t->tokens, entry->token, entry->count);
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

static void drop_front(lk_text_buffer *buffer, size_t length) {
    memmove(buffer->bytes, buffer->bytes + length, buffer->length -= length);
}

/* Text without added tokens. It `ends` before one, or with the whole text. */
static lk_status encode_words(lk_tokenizer *t, const char *text, size_t length, bool ends) {
    lk_text_buffer *pending = &t->pending;
    size_t valid = lk_utf8_length(text, length);
    if ((t->normalizes ? lk_append_nfc : lk_append_text)(pending, text, valid) != LK_OK)
        return fail_at(t, pending->length, lk_error());
    if (valid < length)
        return fail_at(t, pending->length, "it is not UTF-8");
    /* A long word is scanned again only when it has doubled, however small the pieces. */
    if (!ends && t->held >= SHORT_TAIL && pending->length < 2 * t->held)
        return LK_OK;
    size_t done;
    LK_TRY(lk_split_words(&t->splitter, pending->bytes, pending->length, ends, &done));
    pass_over(t, pending->bytes, done);
    drop_front(pending, done);
    t->held = pending->length;
    /* A run of white space may yet give its last character to the next word. */
    return t->held > MAX_WORD + MAX_CHARACTER ? refuse_long_word(t, 0) : LK_OK;
}

static const lk_added_token *longest_added_at(const lk_tokenizer *t, const char *text,
                                              size_t length) {
    const lk_added_token *added = NULL;
    for (length = length < t->longest_added ? length : t->longest_added; length > 0 && !added;
         length--)
        added = lk_find_added(t, text, length);
    return added;
}

static lk_status encode_added(lk_tokenizer *t, const lk_added_token *added) {
    if (added->unimplemented) {
        lk_fail(LK_BAD_INPUT, "the added token %s has %s, which is not implemented", added->text,
                added->unimplemented);
        return fail_at(t, 0, lk_error());
    }
    pass_over(t, added->text, added->length);
    return lk_append_tokens(&t->tokens, &added->token, 1);
}

static lk_status encode_piece(lk_tokenizer *t, const char *piece, size_t length, bool last) {
    if (!t->cache && !(t->cache = lk_allocate(CACHED_WORDS, sizeof *t->cache)))
        return lk_error_status();
    t->splitter.take_word = encode_word;
    t->splitter.context = t;
    LK_TRY(lk_append_text(&t->raw, piece, length));
    const char *text = t->raw.bytes;
    /* The last bytes may begin an added token, or end inside a character. */
    size_t tail = last ? 0 : t->longest_added + MAX_CHARACTER;
    size_t settled = t->raw.length > tail ? t->raw.length - tail : 0, done = 0;
    for (size_t at = 0; at < settled; at++) {
        const lk_added_token *added = t->begins_added[(uint8_t)text[at]]
                                          ? longest_added_at(t, text + at, t->raw.length - at)
                                          : NULL;
        if (!added)
            continue;
        LK_TRY(encode_words(t, text + done, at - done, true));
        LK_TRY(encode_added(t, added));
        done = at + added->length;
        at = done - 1;
    }
    size_t rest = settled > done ? settled - done : 0;
    rest = last ? rest : lk_last_clean_cut(text + done, rest);
    LK_TRY(encode_words(t, text + done, rest, last));
    drop_front(&t->raw, done + rest);
    return LK_OK;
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
    lk_status status = t->definition ? encode_piece(t, piece ? piece : "", length, last)
                                     : encode_bytes(&t->tokens, piece, length);
    if (last || status != LK_OK) {
        t->raw.length = t->pending.length = t->held = 0;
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
    const lk_bpe *bpe = tokenizer->definition ? &tokenizer->bpe : NULL;
    lk_text_buffer *decoded = &tokenizer->decoded;
    decoded->length = 0;
    LK_TRY(lk_append_text(decoded, "", 0));
    for (size_t i = 0; i < count; i++) {
        int32_t token = tokens[i], size = (int32_t)lk_tokenizer_size(tokenizer);
        if (token < 0 || token >= size || (bpe && !bpe->spelling[token].length))
            return lk_fail(LK_BAD_INPUT,
                           "lk_tokenizer_decode: %d, at place %zu, is not among the %d tokens",
                           token, i, size);
        LK_TRY(bpe ? lk_append_text(decoded, bpe->bytes + bpe->spelling[token].start,
                                    bpe->spelling[token].length)
                   : lk_append_text(decoded, &(char){(char)token}, 1));
    }
    *text = decoded->bytes;
    *length = decoded->length;
    return LK_OK;
}
