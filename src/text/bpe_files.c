/* Reads a vocabulary and its merges. */
#include "src/io/plain_file.h"
#include "src/text/bpe.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_TOKEN_BYTES = 1 << 16, MAX_MERGES_MIB = 256 };
enum { STAND_INS = 256 + 68 };

typedef struct {
    lk_bpe *bpe;
    json_t *vocabulary, *merges, *added;
    const char *vocabulary_path, *merges_path;
    const char *unit; /* what the merges are counted in */
    int byte_of[STAND_INS];
    bool *made; /* by token: some merge gives it, or it is an added one */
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

/* Writes the bytes that `name`, which is UTF-8, stands for. Returns their number, or 0 if it holds
 * other characters than stand-ins. */
static size_t spell(const reader *r, const char *name, char *bytes) {
    size_t length = 0;
    for (const uint8_t *at = (const uint8_t *)name; *at; at += *at < 0x80 ? 1 : 2) {
        int code = *at < 0x80 ? *at : *at < 0xe0 ? (*at & 0x1f) << 6 | (at[1] & 0x3f) : STAND_INS;
        if (code >= STAND_INS || r->byte_of[code] < 0)
            return 0;
        bytes[length++] = (char)r->byte_of[code];
    }
    return length;
}

static lk_status count_token(reader *r, const char *name, const json_t *number) {
    json_int_t token = json_is_integer(number) ? json_integer_value(number) : -1;
    if (token < 0 || token >= LK_MAX_TOKENS)
        return lk_fail(LK_BAD_INPUT, "%s: the number of \"%.40s\" must be an integer from 0 to %d",
                       r->vocabulary_path, name, LK_MAX_TOKENS - 1);
    if (!*name || strlen(name) > MAX_TOKEN_BYTES)
        return lk_fail(LK_BAD_INPUT, "%s: token %d must have 1 to %d bytes", r->vocabulary_path,
                       (int)token, MAX_TOKEN_BYTES);
    r->bpe->size = (int32_t)lk_max64(r->bpe->size, token + 1);
    return LK_OK;
}

static const char *content_of(const json_t *added) {
    const char *content = json_string_value(json_object_get(added, "content"));
    return content ? content : "";
}

static lk_status find_size(reader *r) {
    const char *name;
    json_t *value;
    json_object_foreach(r->vocabulary, name, value) {
        LK_TRY(count_token(r, name, value));
    }
    size_t i;
    json_array_foreach(r->added, i, value) {
        LK_TRY(count_token(r, content_of(value), json_object_get(value, "id")));
    }
    return LK_OK;
}

/* An added token stands for itself, and so does any other that is not made of stand-ins. */
static lk_status add_token(reader *r, const char *name, int32_t token, bool is_added) {
    lk_bpe *bpe = r->bpe;
    if (bpe->spelling[token].length)
        return lk_fail(LK_BAD_INPUT, "%s: \"%.40s\" shares the number %d with another token",
                       r->vocabulary_path, name, token);
    LK_TRY(lk_reserve(&bpe->bytes, &bpe->bytes_capacity, bpe->bytes_used + strlen(name) + 1, 1));
    char *bytes = bpe->bytes + bpe->bytes_used;
    size_t length = is_added ? 0 : spell(r, name, bytes);
    if (length == 1)
        bpe->of_byte[(uint8_t)*bytes] = token;
    if (length > 0 && bpe->whole)
        *lk_bpe_whole_slot(bpe, bytes, length) = token;
    if (length == 0)
        length = (size_t)(stpcpy(bytes, name) - bytes);
    bpe->spelling[token] = (lk_spelling){bpe->bytes_used, length};
    bpe->bytes_used += length;
    return LK_OK;
}

static int32_t token_named(const reader *r, const char *name) {
    const json_t *number = json_object_get(r->vocabulary, name);
    return number ? (int32_t)json_integer_value(number) : LK_NO_TOKEN;
}

static lk_status read_vocabulary(reader *r, bool takes_whole_words) {
    lk_bpe *bpe = r->bpe;
    LK_TRY(find_size(r));
    bpe->spelling = lk_allocate((size_t)bpe->size, sizeof *bpe->spelling);
    r->made = lk_allocate((size_t)bpe->size, sizeof *r->made);
    if (!bpe->spelling || !r->made)
        return lk_error_status();
    if (takes_whole_words) {
        for (bpe->whole_slots = 2; bpe->whole_slots < 2 * (size_t)bpe->size;)
            bpe->whole_slots *= 2;
        if (!(bpe->whole = lk_allocate(bpe->whole_slots, sizeof *bpe->whole)))
            return lk_error_status();
        memset(bpe->whole, LK_NO_TOKEN, bpe->whole_slots * sizeof *bpe->whole);
    }
    list_stand_ins(r->byte_of);
    memset(bpe->of_byte, LK_NO_TOKEN, sizeof bpe->of_byte);
    const char *name;
    json_t *value;
    json_object_foreach(r->vocabulary, name, value) {
        LK_TRY(add_token(r, name, (int32_t)json_integer_value(value), false));
    }
    size_t i;
    json_array_foreach(r->added, i, value) {
        int32_t token = (int32_t)json_integer_value(json_object_get(value, "id"));
        r->made[token] = true;
        if (token_named(r, content_of(value)) != token)
            LK_TRY(add_token(r, content_of(value), token, true));
    }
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
        if (!r->made[token] && spelling.length > 1)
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
    if (pairs > LK_MAX_TOKENS)
        return lk_fail(LK_BAD_INPUT, "%s has more than %d merges", r->merges_path, LK_MAX_TOKENS);
    LK_TRY(lk_bpe_reserve_merges(r->bpe, pairs));
    text += strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    for (int32_t number = 1; *text; number++) {
        char *line = text + strspn(text, " \t"), *end = line + strcspn(line, "\r\n");
        text = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        while (end > line && (end[-1] == ' ' || end[-1] == '\t'))
            end--;
        *end = '\0';
        if (!*line || strncmp(line, "#version", 8) == 0)
            continue;
        json_array_append_new(r->merges, json_string(line));
        LK_TRY(add_merge(r, line, number));
    }
    return LK_OK;
}

static lk_status read_merges_text(reader *r) {
    char *text = lk_input_text(r->merges_path, MAX_MERGES_MIB);
    lk_status status = text ? add_merge_lines(r, text) : lk_error_status();
    free(text);
    return status;
}

/* Each merge is "left right" or ["left", "right"]. */
static lk_status read_merges_json(reader *r) {
    json_t *merges = r->merges;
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

/* Nothing in vocab.json says what kind of tokenizer it is, but for its tokens. */
static lk_status check_bytes(const reader *r) {
    for (int byte = 0; byte < 256; byte++)
        if (r->bpe->of_byte[byte] == LK_NO_TOKEN)
            return lk_fail(LK_BAD_INPUT,
                           "%s has no token for the byte 0x%02x; add the model's tokenizer.json",
                           r->vocabulary_path, byte);
    return LK_OK;
}

static lk_status read_model(reader *r, const json_t *model, bool separate) {
    if (!json_is_object(r->vocabulary) || !json_is_array(r->merges))
        return lk_fail(LK_BAD_INPUT, "%s: its model lacks vocab or merges", r->vocabulary_path);
    LK_TRY(read_vocabulary(r, json_is_true(json_object_get(model, "ignore_merges"))));
    const char *unknown = json_string_value(json_object_get(model, "unk_token"));
    r->bpe->unknown = unknown ? token_named(r, unknown) : LK_NO_TOKEN;
    r->bpe->fuses_unknowns = json_is_true(json_object_get(model, "fuse_unk"));
    if (!separate)
        return read_merges_json(r);
    LK_TRY(check_bytes(r));
    LK_TRY(read_merges_text(r));
    return check_complete(r);
}

lk_status lk_bpe_read(lk_bpe *bpe, json_t *definition, const char *path, const char *merges_path) {
    const json_t *model = json_object_get(definition, "model");
    reader r = {.bpe = bpe,
                .vocabulary = json_object_get(model, "vocab"),
                .merges = json_object_get(model, "merges"),
                .added = json_object_get(definition, "added_tokens"),
                .vocabulary_path = path,
                .merges_path = merges_path ? merges_path : path,
                .unit = merges_path ? "line" : "merge"};
    lk_status status = read_model(&r, model, merges_path != NULL);
    free(r.made);
    return status;
}
