#include "tools/lockstep/json_lines.h"

#include "tools/lockstep/name_set.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LINE_BYTES = 1 << 28 };

typedef struct {
    char *bytes;
    size_t length, capacity;
} buffer;

typedef struct {
    const char *path;
    int64_t line, without_text;
    json_t *keys;      /* NULL until the first record has shown them */
    bool is_one_array; /* over many lines, so the file is parsed as a whole */
    buffer record, document;
    document_visitor *visit;
    void *context;
} line_reader;

static void append(buffer *to, const char *bytes, size_t length) {
    if (to->length + length >= to->capacity)
        to->bytes = command_resize(to->bytes, to->capacity = 2 * (to->length + length) + 1, 1);
    memcpy(to->bytes + to->length, bytes, length);
    to->bytes[to->length += length] = '\0';
}

static bool is_metadata(const char *key) {
    return path_has_word(key, "id url source meta metadata timestamp date lang language role from "
                              "label category");
}

/* The keys that hold prose: "text" or its like if there is one, and otherwise all with strings or
 * with lists, such as a chat's messages, in the record's order. */
static json_t *keys_of_text(json_t *record) {
    static const char *const usual[] = {"text", "content"};
    for (size_t i = 0; i < LK_LENGTH(usual); i++)
        if (json_object_get(record, usual[i]))
            return json_pack("[s]", usual[i]);
    json_t *keys = json_array(), *value;
    const char *key;
    json_object_foreach(record, key, value) {
        if ((json_is_string(value) || json_is_array(value)) && !is_metadata(key))
            json_array_append_new(keys, json_string(key));
    }
    return keys;
}

static void add_strings(buffer *document, json_t *value) {
    if (json_string_length(value) > 0) {
        append(document, "\n", document->length > 0);
        append(document, json_string_value(value), json_string_length(value));
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        add_strings(document, json_array_get(value, i));
    json_auto_t *keys = json_is_object(value) ? keys_of_text(value) : NULL;
    for (size_t i = 0; i < json_array_size(keys); i++)
        add_strings(document, json_object_get(value, json_string_value(json_array_get(keys, i))));
}

static lk_status take_record(line_reader *in, json_t *record) {
    if (!in->keys && json_is_object(record))
        in->keys = keys_of_text(record);
    in->document.length = 0;
    bool has_key = json_is_string(record);
    add_strings(&in->document, has_key ? record : NULL);
    for (size_t i = 0; i < json_array_size(in->keys); i++) {
        json_t *value = json_object_get(record, json_string_value(json_array_get(in->keys, i)));
        has_key |= value != NULL;
        add_strings(&in->document, value);
    }
    if (!has_key)
        return lk_fail(LK_BAD_INPUT,
                       "%s, line %" PRId64 ": the record has no text%s%s; name its key with "
                       "--text-field",
                       in->path, in->line, json_array_size(in->keys) ? " under " : "",
                       names_text(in->keys).text);
    in->without_text += in->document.length == 0;
    return in->document.length ? in->visit(in->context, in->document.bytes, in->document.length)
                               : LK_OK;
}

static lk_status take_line(line_reader *in, bool is_last) {
    static const char blanks[] = " \t\r\n";
    size_t length = in->record.length;
    const char *start = length ? in->record.bytes + strspn(in->record.bytes, blanks) : "";
    if (!is_last &&
        (in->is_one_array || (*start == '[' && !start[1 + strspn(start + 1, blanks)]))) {
        in->is_one_array = true;
        return LK_OK;
    }
    in->record.length = 0;
    if (!*start || !strncmp(start, "//", 2) || !strncmp(start, "```", 3))
        return LK_OK;
    json_error_t error;
    json_auto_t *record =
        json_loadb(in->record.bytes, length,
                   JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
    if (!record)
        return lk_fail(LK_BAD_INPUT,
                       "%s, line %" PRId64 ", column %d: %s; each line must hold one "
                       "JSON object",
                       in->path, in->is_one_array ? error.line : in->line, error.column,
                       command_printable(error.text).text);
    if (!json_is_array(record))
        return take_record(in, record);
    for (size_t i = 0; i < json_array_size(record); i++)
        LK_TRY(take_record(in, json_array_get(record, i)));
    return LK_OK;
}

static lk_status take_lines(line_reader *in, text_input *input) {
    for (size_t length = 1; length > 0;) {
        const char *piece;
        LK_TRY(text_input_read(input, in->line, &piece, &length));
        for (const char *end = piece + length, *last; piece < end; piece = last + 1) {
            for (last = piece; last + 1 < end && *last != '\n' && *last != '\r';)
                last++;
            append(&in->record, piece, (size_t)(last + 1 - piece));
            if (in->record.length > MAX_LINE_BYTES)
                return lk_fail(LK_BAD_INPUT,
                               "%s, line %" PRId64 " is longer than the limit of "
                               "256 MiB",
                               in->path, in->line);
            LK_TRY(*last == '\n' || *last == '\r' ? take_line(in, false) : LK_OK);
            in->line += *last == '\n';
        }
    }
    return take_line(in, true);
}

lk_status json_lines_read(text_input *input, const char *keys, bool report, document_visitor *visit,
                          void *context) {
    line_reader in = {input->file.path, 1, .keys = keys ? json_array() : NULL, .visit = visit,
                      .context = context};
    for (const char *key = keys, *end; key; key = *end ? end + 1 : NULL) {
        end = strchrnul(key, ',');
        json_array_append_new(in.keys, json_stringn_nocheck(key, (size_t)(end - key)));
    }
    lk_status status = take_lines(&in, input);
    if (status == LK_OK && report && in.keys)
        printf("%s: the text under %s (see --text-field)\n", in.path, names_text(in.keys).text);
    if (status == LK_OK && report && in.without_text)
        printf("  %" PRId64 " records have none, and are left out\n", in.without_text);
    json_decref(in.keys);
    free(in.record.bytes);
    free(in.document.bytes);
    return status;
}
