#include "tools/lockstep/json_lines.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_VALUE_BYTES = 1 << 28 };

typedef struct {
    const char *path;
    int64_t line, first_line; /* the present one, and that on which the value began */
    char *text;
    size_t length, capacity;
    int64_t depth; /* of brackets, so that a value may span lines */
    bool in_string, escaped, in_comment, after_return;
    bool (*is_record)(json_t *array);
    record_visitor *visit;
    void *context;
} line_reader;

static lk_status visit_records(line_reader *in, json_t *value) {
    if (!json_is_array(value) || in->is_record(value))
        return in->visit(in->context, value) == LK_OK
                   ? LK_OK
                   : lk_fail(lk_error_status(), "%s, line %" PRId64 ": %s", in->path,
                             in->first_line, lk_error());
    for (size_t i = 0; i < json_array_size(value); i++)
        if (in->visit(in->context, json_array_get(value, i)) != LK_OK)
            return lk_fail(lk_error_status(), "%s, record %zu of the list on line %" PRId64 ": %s",
                           in->path, i + 1, in->first_line, lk_error());
    return LK_OK;
}

static lk_status take_value(line_reader *in) {
    json_error_t error;
    json_auto_t *value = json_loadb(
        in->text, in->length, JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
    bool too_long =
        in->length > MAX_VALUE_BYTES && (value || (size_t)error.position + 16 > in->length);
    in->length = 0;
    if (too_long)
        return lk_fail(LK_BAD_INPUT,
                       "%s, line %" PRId64 ": the value is longer than the limit of "
                       "256 MiB",
                       in->path, in->first_line);
    if (value)
        return visit_records(in, value);
    char began[64] = "";
    if (error.line > 1)
        snprintf(began, sizeof began, ", in the value that begins on line %" PRId64,
                 in->first_line);
    return lk_fail(LK_BAD_INPUT, "%s, line %" PRId64 ", column %d: not JSON: %s%s", in->path,
                   in->first_line + lk_max64(error.line, 1) - 1, error.column,
                   command_printable(error.text).text, began);
}

static void follow_brackets(line_reader *in, char c) {
    if (!in->in_string)
        in->depth += (c == '{' || c == '[') - (c == '}' || c == ']');
    in->in_string ^= c == '"' && !in->escaped;
    in->escaped = in->in_string && c == '\\' && !in->escaped;
}

/* Lines that begin with / or ` are comments, or the fences of a block copied from Markdown. */
static lk_status take_character(line_reader *in, char c) {
    bool is_repeat = c == '\n' && in->after_return, ends_line = c == '\n' || c == '\r';
    in->after_return = c == '\r';
    if (is_repeat)
        return LK_OK;
    in->line += ends_line;
    if (in->length == 0) {
        in->in_comment = !ends_line && (in->in_comment || c == '/' || c == '`');
        in->first_line = in->line;
        if (in->in_comment || ends_line || c == ' ' || c == '\t')
            return LK_OK;
    }
    if (in->length > MAX_VALUE_BYTES || (ends_line && (in->depth <= 0 || in->in_string)))
        return take_value(in);
    if (in->length == in->capacity)
        in->text = command_resize(in->text, in->capacity = 2 * in->length + 1024, 1);
    in->text[in->length++] = ends_line ? '\n' : c;
    follow_brackets(in, c);
    return LK_OK;
}

static lk_status take_lines(line_reader *in, text_input *input) {
    for (size_t length = 1; length > 0;) {
        const char *piece;
        LK_TRY(text_input_read(input, in->line, &piece, &length));
        for (size_t i = 0; i < length; i++)
            LK_TRY(take_character(in, piece[i]));
    }
    return in->length > 0 ? take_value(in) : LK_OK;
}

lk_status json_lines_read(text_input *input, bool (*is_record)(json_t *array),
                          record_visitor *visit, void *context) {
    line_reader in = {input->file.path, 1, .is_record = is_record, .visit = visit,
                      .context = context};
    lk_status status = take_lines(&in, input);
    free(in.text);
    return status;
}
