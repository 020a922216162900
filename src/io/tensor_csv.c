/* Tensors as CSV. A typed file begins with the dtype's number, the number of axes and the sizes. */
#include "src/core/error.h"
#include "src/io/number_text.h"
#include "src/io/tensor_file.h"

#include <csv.h>
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

/* The largest long double takes 4,940 characters when it is written out in full. */
enum { MAX_FIELD_BYTES = 8192, SNIFFED_BYTES = 4 * MAX_FIELD_BYTES, SHOWN_BYTES = 40 };

typedef struct {
    lk_tensor_reader *reader;
    char separator;
    char decimal_mark;              /* 0 until one is met */
    int header_read, header_length; /* fields */
    int64_t line, field;            /* the place, from 1 */
    int64_t empty_field;            /* the line's first, or 0 */
    int64_t in_line, in_first_line; /* values */
    bool in_comment, after_return;
    bool is_table; /* its lines must be equally long */
    lk_status status;
} csv_reader;

/* Adds the place to the error that has just been set. */
static void fail_at(csv_reader *in, int64_t field, lk_status status) {
    in->status = lk_fail(status, "%s, line %" PRId64 ", field %" PRId64 ": %s", in->reader->path,
                         in->line, field, lk_error());
}

/* As NumPy writes them. A spreadsheet's #N/A is no comment. */
static bool begins_comment(const char *text, size_t length) {
    return length > 0 && text[0] == '#' && (length == 1 || isspace((unsigned char)text[1]));
}

static lk_text shown(const char *text, size_t length) {
    lk_text out = {""};
    for (size_t i = 0; i < length && i < SHOWN_BYTES; i++)
        out.text[i] = isprint((unsigned char)text[i]) ? text[i] : '?';
    if (length > SHOWN_BYTES)
        memcpy(out.text + SHOWN_BYTES, "...", 3);
    return out;
}

static const char *advice(const csv_reader *in, const char *text) {
    for (const char *c = text; *c; c++)
        if (!isascii(*c))
            return "; it has characters outside ASCII";
    if (in->reader->count == 0 && isalpha((unsigned char)text[0]))
        return "; a tensor's file has no header or title, unless its line begins with '# '";
    if (strchr(text, ',') && in->separator != ';')
        return "; digit groups are not read, and a decimal comma needs semicolons as separators";
    return strpbrk(text, " \t;") ? "; use one kind of separator, and no digit groups" : "";
}

static lk_status parse_field(csv_reader *in, char *text, size_t length, lk_dtype dtype,
                             void *element) {
    char *mark = in->separator == ';' ? strpbrk(text, ".,") : NULL;
    if (mark && in->decimal_mark && *mark != in->decimal_mark)
        return lk_fail(LK_BAD_INPUT,
                       "'%s' has '%c' where earlier numbers have '%c'; is it a digit group?",
                       shown(text, length).text, *mark, in->decimal_mark);
    if (mark) {
        in->decimal_mark = *mark;
        *mark = '.';
    }
    lk_parse_result result = lk_parse_element(text, length, dtype, element);
    if (mark)
        *mark = in->decimal_mark;
    if (result == LK_NOT_A_NUMBER)
        return lk_fail(LK_BAD_INPUT, "'%s' is not a number%s", shown(text, length).text,
                       advice(in, text));
    if (result != LK_PARSED)
        return lk_fail(LK_BAD_INPUT, "'%s' is %s %s", shown(text, length).text,
                       result == LK_NOT_WHOLE ? "not whole, so cannot be" : "outside the range of",
                       lk_dtype_name(dtype));
    return LK_OK;
}

static lk_status take_header_field(csv_reader *in, int64_t value) {
    lk_shape *shape = &in->reader->shape;
    int index = in->header_read++;
    if (index == 0 && (value < 0 || value > LK_F16))
        return lk_fail(LK_BAD_INPUT, "the dtype is %" PRId64 ", not 0 to %d", value, LK_F16);
    if (index == 1 && (value < 0 || value > LK_MAX_AXES))
        return lk_fail(LK_BAD_INPUT, "there are %" PRId64 " axes, not 0 to %d", value, LK_MAX_AXES);
    if (index == 0)
        in->reader->dtype = (lk_dtype)value;
    else if (index == 1)
        in->header_length += (int)value;
    else
        shape->size[shape->ndim++] = value;
    if (lk_shape_count(*shape) < 0)
        return lk_fail(LK_BAD_INPUT, "the sizes %s are impossible", lk_shape_text(*shape).text);
    return LK_OK;
}

static lk_status take_field(csv_reader *in, char *text, size_t length) {
    if (length > MAX_FIELD_BYTES)
        return lk_fail(LK_BAD_INPUT, "it is longer than %d characters", MAX_FIELD_BYTES);
    if (in->header_read < in->header_length) {
        int64_t value;
        if (parse_field(in, text, length, LK_I64, &value) != LK_OK)
            return lk_fail(LK_BAD_INPUT, "expected the dtype, axis count and sizes, but %s",
                           lk_error());
        return take_header_field(in, value);
    }
    long double element;
    LK_TRY(parse_field(in, text, length, in->reader->dtype, &element));
    in->in_line++;
    return lk_reader_append(in->reader, &element);
}

/* Spreadsheets pad lines with empty fields, so one is a fault only if a value follows it. */
static void on_field(void *field, size_t length, void *context) {
    csv_reader *in = context;
    char *text = field;
    in->after_return = false;
    if (in->status != LK_OK || in->in_comment || (length == 0 && in->separator == ' '))
        return;
    in->field++;
    if (length == 0 && in->empty_field == 0)
        in->empty_field = in->field;
    in->in_comment = in->field == 1 && begins_comment(text, length);
    if (length == 0 || in->in_comment)
        return;
    if (in->empty_field > 0)
        fail_at(in, in->empty_field, lk_fail(LK_BAD_INPUT, "it is empty"));
    else if (take_field(in, text, length) != LK_OK)
        fail_at(in, in->field, lk_error_status());
}

static void on_line_end(int character, void *context) {
    csv_reader *in = context;
    if (in->status != LK_OK)
        return;
    if (in->in_first_line == 0)
        in->in_first_line = in->in_line;
    if (in->is_table && in->in_line > 0 && in->in_line != in->in_first_line)
        in->status = lk_fail(LK_BAD_INPUT,
                             "%s, line %" PRId64 ": it has %" PRId64
                             " values, and earlier lines have %" PRId64,
                             in->reader->path, in->line, in->in_line, in->in_first_line);
    in->line += !(character == '\n' && in->after_return);
    in->after_return = character == '\r';
    in->field = in->empty_field = in->in_line = 0;
    in->in_comment = false;
}

/* The first of these that the start of the file has outside its comments. */
static char sniff_separator(const char *start, size_t length) {
    static const char separators[] = ";,\t ";
    const char *best = strchr(separators, ' ');
    bool in_comment = false, in_quotes = false;
    for (size_t i = 0; i < length; i++) {
        if (i == 0 || start[i - 1] == '\n' || start[i - 1] == '\r')
            in_comment = begins_comment(start + i, length - i);
        in_quotes ^= start[i] == '"' && !in_comment;
        const char *found = in_comment || in_quotes ? NULL : strchr(separators, start[i]);
        if (found && found < best)
            best = found;
    }
    return *best;
}

static lk_status read_fields(csv_reader *in) {
    lk_tensor_reader *reader = in->reader;
    LK_TRY(lk_reader_begin_text(reader));
    char block[SNIFFED_BYTES];
    size_t length = fread(block, 1, sizeof block, reader->stream);
    in->separator = sniff_separator(block, length);
    struct csv_parser parser;
    csv_init(&parser, CSV_REPALL_NL | CSV_APPEND_NULL);
    csv_set_delim(&parser, (unsigned char)in->separator);
    for (; length > 0 && in->status == LK_OK;
         length = fread(block, 1, sizeof block, reader->stream)) {
        if (csv_parse(&parser, block, length, on_field, on_line_end, in) != length)
            in->status = lk_fail(LK_OUT_OF_MEMORY, "out of host memory for %s", reader->path);
        if (in->status == LK_OK && csv_get_buffer_size(&parser) > 2 * MAX_FIELD_BYTES)
            fail_at(in, in->field + 1,
                    lk_fail(LK_BAD_INPUT, "it is longer than %d characters", MAX_FIELD_BYTES));
    }
    csv_fini(&parser, on_field, on_line_end, in);
    csv_free(&parser);
    return in->status;
}

/* A file of one line or of one column fits any shape. Otherwise a line is whole rows, which
 * catches a table that is the other way round. */
static lk_status parse_bare(lk_tensor_reader *reader) {
    csv_reader in = {reader, .line = 1, .is_table = reader->shape.ndim > 1};
    bool as_laid_out = lk_shape_equal(reader->shape, LK_SHAPE(-1, -1));
    LK_TRY(read_fields(&in));
    int64_t columns = in.in_first_line, lines = columns ? (int64_t)reader->count / columns : 0;
    if (as_laid_out)
        reader->shape = LK_SHAPE(-1, lk_max64(columns, 1));
    LK_TRY(lk_reader_settle_shape(reader));
    if (in.is_table && lines > 1 && columns > 1 &&
        columns % reader->shape.size[reader->shape.ndim - 1] != 0)
        return lk_fail(LK_BAD_INPUT,
                       "%s has %" PRId64 " lines of %" PRId64 " values, which are not the rows of "
                       "shape %s",
                       reader->path, lines, columns, lk_shape_text(reader->shape).text);
    return LK_OK;
}

lk_tensor *lk_load_csv(const char *path, lk_shape shape, lk_dtype dtype) {
    lk_shape checked = lk_shape_equal(shape, LK_SHAPE(-1, -1)) ? LK_SHAPE(-1) : shape;
    if (lk_reader_check_request("lk_load_csv", checked, dtype) != LK_OK)
        return NULL;
    return lk_reader_run((lk_tensor_reader){path, .shape = shape, .dtype = dtype}, parse_bare);
}

static lk_status parse_typed(lk_tensor_reader *reader) {
    csv_reader in = {reader, .line = 1, .header_length = 2};
    LK_TRY(read_fields(&in));
    if (in.header_read < in.header_length)
        return lk_fail(LK_BAD_INPUT,
                       "%s ends after %d fields, before its dtype, axis count and sizes are whole",
                       reader->path, in.header_read);
    return LK_OK;
}

lk_tensor *lk_load_typed_csv(const char *path) {
    return lk_reader_run((lk_tensor_reader){.path = path}, parse_typed);
}

static void write_lines(FILE *stream, int64_t count, int64_t per_line, lk_dtype dtype,
                        const char *values) {
    for (int64_t i = 1; i <= count && !ferror(stream); i++, values += lk_dtype_size(dtype)) {
        fputs(lk_format_element(dtype, values).text, stream);
        fputc(i % per_line == 0 ? '\n' : ',', stream);
    }
}

static void write_bare(FILE *stream, lk_shape shape, lk_dtype dtype, const char *values) {
    int64_t per_line = shape.ndim > 0 ? shape.size[shape.ndim - 1] : 1;
    write_lines(stream, lk_shape_count(shape), per_line, dtype, values);
}

lk_status lk_save_csv(lk_tensor *tensor, const char *path) {
    return lk_writer_run(tensor, path, write_bare);
}

static void write_typed(FILE *stream, lk_shape shape, lk_dtype dtype, const char *values) {
    int64_t count = lk_shape_count(shape);
    fprintf(stream, "%d,%d", (int)dtype, shape.ndim);
    for (int axis = 0; axis < shape.ndim; axis++)
        fprintf(stream, ",%" PRId64, shape.size[axis]);
    fputc(count > 0 ? ',' : '\n', stream);
    write_lines(stream, count, count, dtype, values);
}

lk_status lk_save_typed_csv(lk_tensor *tensor, const char *path) {
    return lk_writer_run(tensor, path, write_typed);
}
