/* Reads a GPT-2 tokenizer: vocab.json with merges.txt, or the tokenizer.json that holds both. */
#include "src/io/plain_file.h"
#include "src/text/bpe.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_TOKENS = 1 << 22, MAX_TOKEN_BYTES = 1 << 16, MAX_MERGES_BYTES = 256 << 20 };
enum { STAND_INS = 256 + 68 };

typedef struct {
    lk_bpe *bpe;
    json_t *vocabulary;
    const char *vocabulary_path, *merges_path;
    const char *unit; /* what the merges are counted in */
    int byte_of[STAND_INS];
    bool *made; /* by token: some merge gives it */
} reader;

/* The files spell a visible Latin-1 byte as itself, and the others as U+0100 onwards. */
static void list_stand_ins(int byte_of[STAND_INS]) {
    for (int byte = 0, hidden = 0; byte < 256; byte++) {
        bool visible = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
        byte_of[byte] = visible ? byte : -1;
        if (!visible)
            byte_of[256 + hidden++] = byte;
    }
}

/* Writes the bytes that `name`, which is UTF-8, stands for. A special token may hold other
 * characters than stand-ins, and then stands for itself. */
static size_t spell(const reader *r, const char *name, char *bytes) {
    size_t length = 0;
    for (const uint8_t *at = (const uint8_t *)name; *at; at += *at < 0x80 ? 1 : 2) {
        int code = *at < 0x80 ? *at : *at < 0xe0 ? (*at & 0x1f) << 6 | (at[1] & 0x3f) : STAND_INS;
        if (code >= STAND_INS || r->byte_of[code] < 0)
            return (size_t)(stpcpy(bytes, name) - bytes);
        bytes[length++] = (char)r->byte_of[code];
    }
    return length;
}

static lk_status find_size(reader *r) {
    const char *name;
    json_t *number;
    json_object_foreach(r->vocabulary, name, number) {
        json_int_t token = json_is_integer(number) ? json_integer_value(number) : -1;
        if (token < 0 || token >= MAX_TOKENS)
            return lk_fail(LK_BAD_INPUT,
                           "%s: the number of \"%.40s\" must be an integer from 0 to %d",
                           r->vocabulary_path, name, MAX_TOKENS - 1);
        if (!*name || strlen(name) > MAX_TOKEN_BYTES)
            return lk_fail(LK_BAD_INPUT, "%s: token %d must have 1 to %d bytes", r->vocabulary_path,
                           (int)token, MAX_TOKEN_BYTES);
        r->bpe->size = (int32_t)lk_max64(r->bpe->size, token + 1);
    }
    return LK_OK;
}

static lk_status add_token(reader *r, const char *name, int32_t token) {
    lk_bpe *bpe = r->bpe;
    if (bpe->spelling[token].length)
        return lk_fail(LK_BAD_INPUT, "%s: \"%.40s\" shares the number %d with another token",
                       r->vocabulary_path, name, token);
    LK_TRY(lk_reserve(&bpe->bytes, &bpe->bytes_capacity, bpe->bytes_used + strlen(name) + 1, 1));
    char *bytes = bpe->bytes + bpe->bytes_used;
    bpe->spelling[token] = (lk_spelling){bpe->bytes_used, spell(r, name, bytes)};
    bpe->bytes_used += bpe->spelling[token].length;
    bool stands_for_itself = (uint8_t)*name <= ' ' || *name == 0x7f;
    if (bpe->spelling[token].length == 1 && !stands_for_itself)
        bpe->of_byte[(uint8_t)*bytes] = token;
    return LK_OK;
}

/* -1 if there is none. */
static int32_t token_named(const reader *r, const char *name) {
    const json_t *number = json_object_get(r->vocabulary, name);
    return number ? (int32_t)json_integer_value(number) : -1;
}

static lk_status read_vocabulary(reader *r) {
    lk_bpe *bpe = r->bpe;
    LK_TRY(find_size(r));
    bpe->spelling = lk_allocate((size_t)bpe->size, sizeof *bpe->spelling);
    r->made = lk_allocate((size_t)bpe->size, sizeof *r->made);
    if (!bpe->spelling || !r->made)
        return lk_error_status();
    list_stand_ins(r->byte_of);
    memset(bpe->of_byte, -1, sizeof bpe->of_byte);
    const char *name;
    json_t *number;
    json_object_foreach(r->vocabulary, name, number) {
        LK_TRY(add_token(r, name, (int32_t)json_integer_value(number)));
    }
    for (int byte = 0; byte < 256; byte++)
        if (bpe->of_byte[byte] < 0)
            return lk_fail(LK_BAD_INPUT,
                           "%s has no token for the byte 0x%02x, so it is not byte-level BPE",
                           r->vocabulary_path, byte);
    bpe->end_of_text = token_named(r, LK_END_OF_TEXT);
    return LK_OK;
}

/* `pair` is two tokens with one space between them, and is overwritten. */
static lk_status add_merge(reader *r, char *pair, int32_t rank) {
    char *space = strchr(pair, ' ');
    if (!space || strchr(space + 1, ' '))
        return lk_fail(LK_BAD_INPUT, "%s, %s %d: not two tokens with one space between them",
                       r->merges_path, r->unit, rank);
    *space = '\0';
    lk_merge merge = {token_named(r, pair), token_named(r, space + 1), .rank = rank};
    memmove(space, space + 1, strlen(space + 1) + 1);
    merge.merged = token_named(r, pair);
    if (merge.left < 0 || merge.right < 0 || merge.merged < 0)
        return lk_fail(LK_BAD_INPUT, "%s, %s %d: %s is not in the vocabulary", r->merges_path,
                       r->unit, rank,
                       merge.left < 0    ? "the first token"
                       : merge.right < 0 ? "the second token"
                                         : "the merged token");
    *lk_bpe_merge_slot(r->bpe, merge.left, merge.right) = merge;
    r->made[merge.merged] = true;
    return LK_OK;
}

/* A list of merges that was cut short would still encode, but to other tokens. It leaves a token
 * that no merge gives, although the merges get as far as its two halves. */
static lk_status check_complete(reader *r) {
    lk_bpe *bpe = r->bpe;
    lk_token_list parts = {0};
    lk_status status = LK_OK;
    for (int32_t token = 0; token < bpe->size && status == LK_OK; token++) {
        lk_spelling spelling = bpe->spelling[token];
        parts.count = 0;
        if (!r->made[token] && spelling.length > 1 && token != bpe->end_of_text)
            status = lk_bpe_encode(bpe, bpe->bytes + spelling.start, spelling.length, &parts);
        if (parts.count == 2)
            status =
                lk_fail(LK_BAD_INPUT, "%s lacks the merge that makes token %d: is it cut short?",
                        r->merges_path, token);
    }
    free(parts.token);
    return status;
}

static lk_status add_merge_lines(reader *r, char *text) {
    size_t pairs = 0;
    for (const char *at = text; (at = strchr(at, ' ')); at += strcspn(at, "\r\n"))
        pairs++;
    if (pairs > MAX_TOKENS)
        return lk_fail(LK_BAD_INPUT, "%s has more than %d merges", r->merges_path, MAX_TOKENS);
    LK_TRY(lk_bpe_reserve_merges(r->bpe, pairs));
    text += strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    for (int32_t number = 1; *text; number++) {
        char *line = text + strspn(text, " \t"), *end = line + strcspn(line, "\r\n");
        text = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        while (end > line && (end[-1] == ' ' || end[-1] == '\t'))
            end--;
        *end = '\0';
        if (*line && strncmp(line, "#version", 8) != 0)
            LK_TRY(add_merge(r, line, number));
    }
    return LK_OK;
}

static lk_status read_merges_text(reader *r) {
    const char *path = r->merges_path;
    int64_t length;
    FILE *file = lk_input_open(path, &length);
    if (!file)
        return lk_error_status();
    char *text = length > MAX_MERGES_BYTES ? LK_FAIL_NULL(LK_BAD_INPUT, "%s is larger than %d MiB",
                                                          path, MAX_MERGES_BYTES >> 20)
                                           : lk_allocate((size_t)length + 1, 1);
    lk_status status = text ? lk_input_read(file, path, text, (size_t)length) : lk_error_status();
    fclose(file);
    if (status == LK_OK && strlen(text) != (size_t)length)
        status = lk_fail(LK_BAD_INPUT, "%s has a zero byte: it must be text in UTF-8", path);
    if (status == LK_OK)
        status = add_merge_lines(r, text);
    free(text);
    return status;
}

/* Each merge is "left right" or ["left", "right"]. */
static lk_status read_merges_json(reader *r, json_t *merges) {
    LK_TRY(lk_bpe_reserve_merges(r->bpe, json_array_size(merges)));
    for (size_t i = 0; i < json_array_size(merges); i++) {
        const char *left = "", *right = NULL;
        if (json_unpack(json_array_get(merges, i), "s", &left) != 0)
            json_unpack(json_array_get(merges, i), "[ss!]", &left, &right);
        char *pair;
        if (asprintf(&pair, "%s%s%s", left, right ? " " : "", right ? right : "") < 0)
            return lk_fail(LK_OUT_OF_MEMORY, "out of memory while reading %s", r->merges_path);
        lk_status status = add_merge(r, pair, (int32_t)i + 1);
        free(pair);
        LK_TRY(status);
    }
    return LK_OK;
}

/* tokenizer.json describes many kinds of tokenizer, and only GPT-2's is taken. */
static lk_status read_combined(reader *r, json_t *root) {
    const char *splitter = "";
    int prefix_space = true, use_regex = true;
    json_t *merges = NULL;
    json_unpack(root, "{s:{s:s, s:b, s?b}, s:n, s:{s:o, s:o}}", "pre_tokenizer", "type", &splitter,
                "add_prefix_space", &prefix_space, "use_regex", &use_regex, "normalizer", "model",
                "vocab", &r->vocabulary, "merges", &merges);
    if (strcmp(splitter, "ByteLevel") != 0 || prefix_space || !use_regex || !json_is_array(merges))
        return lk_fail(LK_BAD_INPUT,
                       "%s is not GPT-2's kind of tokenizer: BPE after a ByteLevel pre-tokenizer, "
                       "with no normalizer and no prefix space",
                       r->vocabulary_path);
    LK_TRY(read_vocabulary(r));
    return read_merges_json(r, merges);
}

static lk_status read_separate(reader *r, json_t *root) {
    r->vocabulary = root;
    LK_TRY(read_vocabulary(r));
    return read_merges_text(r);
}

lk_status lk_bpe_read(lk_bpe *bpe, const char *folder) {
    lk_path vocabulary = lk_path_in(folder, "vocab.json"),
            merges = lk_path_in(folder, "merges.txt");
    lk_path both = lk_path_in(folder, "tokenizer.json");
    bool combined = access(vocabulary.text, F_OK) != 0 && access(both.text, F_OK) == 0;
    reader r = {.bpe = bpe,
                .vocabulary_path = combined ? both.text : vocabulary.text,
                .merges_path = combined ? both.text : merges.text,
                .unit = combined ? "merge" : "line"};
    json_auto_t *root = lk_input_json(r.vocabulary_path);
    if (!root)
        return lk_error_status();
    lk_status status = combined ? read_combined(&r, root) : read_separate(&r, root);
    if (status == LK_OK)
        status = check_complete(&r);
    free(r.made);
    return status;
}
