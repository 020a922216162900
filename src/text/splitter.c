/* The pre-tokenizers Split, Digits and ByteLevel, each as one pattern. */
#include "src/text/words.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* Unicode's white space. PCRE2's \s has one character more. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
static const char gpt2_words[] =
    "'(?:[stmd]|re|ve|ll)| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

/* What means something else in PCRE2 than in Oniguruma, for which the files are written, or needs
 * the text before a word. */
static bool is_foreign(const char *at, const char *pattern, bool in_class) {
    if (*at == '\\')
        return at[1] && strchr(in_class ? "ShHv" : "AbBGhHvzZ", at[1]);
    if (in_class)
        return *at == '[' || strncmp(at, "&&", 2) == 0;
    return *at == '^' || *at == '$' || strncmp(at, "(?<=", 4) == 0 || strncmp(at, "(?<!", 4) == 0 ||
           (strncmp(at, "}+", 2) == 0 && at > pattern && isdigit((uint8_t)at[-1]));
}

static lk_status translate(const char *pattern, lk_text_buffer *out) {
    bool in_class = false;
    for (const char *at = pattern, *next; *at; at = next) {
        if (is_foreign(at, pattern, in_class))
            return lk_fail(LK_BAD_INPUT, "'%.4s' in a Split pattern is not implemented", at);
        next = at + (*at == '\\' && at[1] ? 2 : 1);
        const char *spelt = *at != '\\'    ? NULL
                            : at[1] == 's' ? (in_class ? SPACE : "[" SPACE "]")
                            : at[1] == 'S' ? "[^" SPACE "]"
                                           : NULL;
        LK_TRY(spelt ? lk_append_text(out, spelt, strlen(spelt))
                     : lk_append_text(out, at, (size_t)(next - at)));
        in_class = *at == '[' || (in_class && *at != ']');
    }
    return LK_OK;
}

static lk_status compile(lk_splitter *splitter, const char *pattern, uint32_t options) {
    if (splitter->patterns == LK_LENGTH(splitter->pattern))
        return lk_fail(LK_BAD_INPUT, "it has more than %d pre-tokenizers", splitter->patterns);
    int error;
    PCRE2_SIZE offset;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                     PCRE2_UTF | options, &error, &offset, NULL);
    if (!code) {
        PCRE2_UCHAR cause[128];
        pcre2_get_error_message(error, cause, sizeof cause);
        return lk_fail(LK_BAD_INPUT, "a Split pattern cannot be used: %s", (char *)cause);
    }
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE | PCRE2_JIT_PARTIAL_HARD);
    splitter->pattern[splitter->patterns++] = code;
    return LK_OK;
}

static lk_status add_regex(lk_splitter *splitter, const char *pattern) {
    lk_text_buffer own = {0};
    lk_status status = translate(pattern, &own);
    if (status == LK_OK)
        status = compile(splitter, own.bytes ? own.bytes : "", PCRE2_UCP);
    free(own.bytes);
    return status;
}

static lk_status add_split(lk_splitter *splitter, const json_t *step) {
    const char *behavior = json_string_value(json_object_get(step, "behavior"));
    if (!behavior || strcmp(behavior, "Isolated") != 0)
        return lk_fail(LK_BAD_INPUT, "Split with the behavior %.40s is not implemented",
                       behavior ? behavior : "null");
    /* "invert" swaps matches and gaps, which are both kept. */
    const json_t *pattern = json_object_get(step, "pattern");
    const char *regex = json_string_value(json_object_get(pattern, "Regex"));
    const char *string = json_string_value(json_object_get(pattern, "String"));
    return regex    ? add_regex(splitter, regex)
           : string ? compile(splitter, string, PCRE2_LITERAL)
                    : lk_fail(LK_BAD_INPUT, "Split has no pattern");
}

static lk_status add_step(lk_splitter *splitter, const json_t *step, bool *has_bytes) {
    const char *type = json_string_value(json_object_get(step, "type"));
    if (!type)
        return LK_OK;
    if (*has_bytes)
        return lk_fail(LK_BAD_INPUT, "the pre-tokenizer %.40s after ByteLevel is not implemented",
                       type);
    if (strcmp(type, "Sequence") == 0) {
        const json_t *steps = json_object_get(step, "pretokenizers");
        for (size_t i = 0; i < json_array_size(steps); i++)
            LK_TRY(add_step(splitter, json_array_get(steps, i), has_bytes));
        return LK_OK;
    }
    if (strcmp(type, "Split") == 0)
        return add_split(splitter, step);
    if (strcmp(type, "Digits") == 0)
        return add_regex(splitter, json_is_true(json_object_get(step, "individual_digits"))
                                       ? "\\p{N}"
                                       : "\\p{N}+");
    if (strcmp(type, "ByteLevel") != 0)
        return lk_fail(LK_BAD_INPUT, "the pre-tokenizer %.40s is not implemented", type);
    if (!json_is_false(json_object_get(step, "add_prefix_space")))
        return lk_fail(LK_BAD_INPUT, "add_prefix_space is not implemented");
    *has_bytes = true;
    return json_is_false(json_object_get(step, "use_regex")) ? LK_OK
                                                             : add_regex(splitter, gpt2_words);
}

lk_status lk_splitter_read(lk_splitter *splitter, const json_t *pre_tokenizer) {
    if (!(splitter->match = pcre2_match_data_create(1, NULL)))
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory");
    bool has_bytes = false;
    LK_TRY(add_step(splitter, pre_tokenizer, &has_bytes));
    return has_bytes ? LK_OK : lk_fail(LK_BAD_INPUT, "BPE without ByteLevel is not implemented");
}

void lk_splitter_free(lk_splitter *splitter) {
    for (int i = 0; i < splitter->patterns; i++)
        pcre2_code_free(splitter->pattern[i]);
    pcre2_match_data_free(splitter->match);
}

/* Adds what it has finished to `*done`. */
static lk_status split(const lk_splitter *s, int step, const char *text, size_t length, bool ends,
                       size_t *done) {
    if (step == s->patterns) {
        *done += ends ? length : 0;
        return ends && length > 0 ? s->take_word(s->context, text, length) : LK_OK;
    }
    uint32_t options = PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY | (ends ? 0 : PCRE2_PARTIAL_HARD);
    for (size_t end; length > 0; text += end, length -= end) {
        int result =
            pcre2_match(s->pattern[step], (PCRE2_SPTR)text, length, 0, options, s->match, NULL);
        if (result < 0 && result != PCRE2_ERROR_NOMATCH && result != PCRE2_ERROR_PARTIAL)
            return lk_fail(LK_BAD_INPUT, "the tokenizer's pattern fails with PCRE2's error %d",
                           result);
        const PCRE2_SIZE *found = pcre2_get_ovector_pointer(s->match);
        size_t gap = result == PCRE2_ERROR_NOMATCH ? length : found[0];
        end = result < 0 ? length : found[1];
        LK_TRY(split(s, step + 1, text, gap, ends || result >= 0, done));
        LK_TRY(result < 0 ? LK_OK : split(s, step + 1, text + gap, end - gap, true, done));
    }
    return LK_OK;
}

lk_status lk_split_words(const lk_splitter *splitter, const char *text, size_t length, bool ends,
                         size_t *done) {
    *done = 0;
    return split(splitter, 0, text, length, ends, done);
}
