#include "tools/lockstep/records.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* 1 if a list like "2,150-152" has the line, 0 if not, and -1 if it is no such list. */
static int lists_line(const char *list, int64_t line) {
    for (char *end; isdigit((unsigned char)*list); list = end + 1) {
        int64_t first = strtoll(list, &end, 10), last = first;
        if (end[0] == '-' && isdigit((unsigned char)end[1]))
            last = strtoll(end + 1, &end, 10);
        if (last < first || (*end && *end != ','))
            break;
        if (first <= line && line <= last)
            return 1;
        if (!*end)
            return 0;
    }
    return -1;
}

lk_status record_reader_open(record_reader *reader, const char *path, const table_format *format,
                             char delimiter) {
    *reader = (record_reader){
        .ignore_lines = format->ignore_lines, .blanks = delimiter == TABLE_BLANKS, .line = 1};
    if (format->ignore_lines && lists_line(format->ignore_lines, -1) < 0)
        return lk_fail(LK_BAD_INPUT, "--ignore-lines takes a list like 2,150-152, not '%s'",
                       command_printable(format->ignore_lines).text);
    csv_init(&reader->parser, 0);
    csv_set_delim(&reader->parser, reader->blanks ? ' ' : (unsigned char)delimiter);
    csv_set_blk_size(&reader->parser, TEXT_INPUT_BLOCK);
    return text_input_open(&reader->input, path, format->encoding);
}

void record_reader_close(record_reader *reader) {
    csv_free(&reader->parser);
    text_input_close(&reader->input);
}

typedef struct {
    record *row;
    bool blanks, ended;
    bool continues; /* the cell is the rest of the one before */
    bool in_remark; /* after a # that follows cells */
} parse_state;

static void trim(const char **text, size_t *length) {
    const char *start = *text, *end = start + *length;
    for (const char *before = NULL; before != start;) {
        before = start;
        start += start < end && (unsigned char)*start <= ' ';
        start += end - start >= 2 && memcmp(start, "\u00a0", 2) == 0 ? 2 : 0;
    }
    for (const char *before = NULL; before != end;) {
        before = end;
        end -= start < end && (unsigned char)end[-1] <= ' ';
        end -= end - start >= 2 && memcmp(end - 2, "\u00a0", 2) == 0 ? 2 : 0;
    }
    *text = start;
    *length = (size_t)(end - start);
}

/* Between blanks, not all that libcsv finds is a cell of its own. False if it is none. */
static bool keep_between_blanks(parse_state *state, const char **text, size_t *length) {
    record *row = state->row;
    if (row->cells == 0 && !row->begins_quoted && *length > 0 && strchr("#%!", **text)) {
        const char *start = *text;
        for (; *length > 0 && **text == *start; --*length)
            ++*text;
        bool may_be_text = !row->is_comment && *start != '#' && *text - start < 4;
        snprintf(row->mark, sizeof row->mark, "%.*s%s", may_be_text ? (int)(*text - start) : 0,
                 start, may_be_text && *length == 0 ? " " : "");
        row->is_comment = true;
        return *length > 0;
    }
    if (row->cells == 0 && row->is_comment && *length > 0 && (*text)[*length - 1] == ':') {
        row->mark[0] = '\0'; /* as in "% columns: a b" */
        return false;
    }
    if (row->cells == 0)
        return true;
    state->in_remark |= *length == 1 && **text == '#';
    bool is_unit =
        *length > 2 && (**text == '(' || **text == '[') && !isdigit((unsigned char)(*text)[1]);
    if (is_unit && !state->in_remark) { /* "mass (kg)" is one name */
        row->text[row->length - 1] = ' ';
        state->continues = true;
    }
    return !state->in_remark;
}

static void add_cell(void *bytes, size_t length, void *context) {
    parse_state *state = context;
    record *row = state->row;
    const char *text = length ? bytes : "";
    trim(&text, &length);
    state->continues = false;
    if (state->blanks && !(bytes && keep_between_blanks(state, &text, &length)))
        return;
    if (row->cells == row->cell_capacity) {
        row->cell_capacity = 2 * row->cell_capacity + 16;
        row->starts = command_resize(row->starts, row->cell_capacity, sizeof *row->starts);
    }
    if (row->length + length + 1 > row->text_capacity) {
        row->text_capacity = 2 * (row->length + length + 1);
        row->text = command_resize(row->text, row->text_capacity, 1);
    }
    if (!state->continues) {
        row->starts[row->cells++] = row->length;
        row->filled += length > 0;
    }
    for (size_t i = 0; i < length; i++)
        row->text[row->length++] = text[i] ? text[i] : ' ';
    row->text[row->length++] = '\0';
}

static void end_record(int terminator, void *state) {
    (void)terminator;
    ((parse_state *)state)->ended = true;
}

/* The text up to and with the next line end, or less; empty at the end of the file. */
static lk_status next_piece(record_reader *reader, const char **piece, size_t *length) {
    for (;;) {
        if (reader->next == reader->end) {
            LK_TRY(text_input_read(&reader->input, reader->line, &reader->next, length));
            reader->end = reader->next + *length;
            for (char *c = reader->input.text; reader->blanks && c < reader->end; c++)
                *c = *c == '\t' ? ' ' : *c;
            if (*length == 0)
                return LK_OK;
        }
        bool second_half = reader->after_return && *reader->next == '\n';
        reader->after_return = false;
        if (!second_half)
            break;
        reader->next++;
    }
    const char *last = *piece = reader->next;
    while (last + 1 < reader->end && *last != '\n' && *last != '\r')
        last++;
    reader->after_return = *last == '\r';
    reader->line += *last == '\n' || *last == '\r';
    reader->next = last + 1;
    *length = (size_t)(reader->next - *piece);
    return LK_OK;
}

static lk_status refuse(const record_reader *reader, const record *row, const char *cause) {
    return lk_fail(LK_BAD_INPUT, "%s, line %" PRId64 ": %s", reader->input.file.path, row->line,
                   cause);
}

static lk_status read_any_record(record_reader *reader, record *row) {
    static const char open_quote[] = "a quote opens a cell but does not close it";
    row->line = reader->line;
    row->cells = row->filled = row->length = 0;
    row->is_comment = row->begins_quoted = false;
    row->mark[0] = '\0';
    parse_state state = {.row = row, .blanks = reader->blanks};
    unsigned char options = reader->blanks ? CSV_EMPTY_IS_NULL : 0; /* unless it is in quotes */
    for (size_t bytes = 0, length = 0; !state.ended; bytes += length) {
        /* A stray quote, as in 5" disk, is harmless within a line, but must not join lines. */
        bool spans_lines = reader->line > row->line;
        csv_set_opts(&reader->parser,
                     options | CSV_REPALL_NL | (spans_lines ? CSV_STRICT | CSV_STRICT_FINI : 0));
        const char *piece = NULL;
        LK_TRY(next_piece(reader, &piece, &length));
        if (length == 0) {
            csv_set_opts(&reader->parser, options | CSV_STRICT | CSV_STRICT_FINI);
            bool closed = csv_fini(&reader->parser, add_cell, end_record, &state) == 0;
            return closed ? LK_OK : refuse(reader, row, open_quote);
        }
        row->begins_quoted |= bytes == 0 && *piece == '"';
        if (bytes + length > RECORD_MAX_BYTES)
            return refuse(reader, row,
                          spans_lines ? open_quote : "the row is longer than the limit of 16 MiB");
        if (csv_parse(&reader->parser, piece, length, add_cell, end_record, &state) != length)
            return refuse(reader, row, open_quote);
        if (row->cells > RECORD_MAX_CELLS)
            return refuse(reader, row, "the row has more than the limit of 131072 cells");
    }
    return LK_OK;
}

/* Like "---- ----" below the names. */
static bool is_rule(const record *row) {
    for (size_t i = 0; i < row->length; i++)
        if (!strchr("-=_+: ", row->text[i]))
            return false;
    return memmem(row->text, row->length, "---", 3) || memmem(row->text, row->length, "===", 3);
}

lk_status record_read(record_reader *reader, record *out) {
    for (;;) {
        LK_TRY(read_any_record(reader, out));
        bool ignored = reader->ignore_lines && lists_line(reader->ignore_lines, out->line) > 0;
        const char *first = record_cell(out, 0);
        out->is_comment |= !out->begins_quoted && first[0] == '#' &&
                           (first[1] == ' ' || first[1] == '#') && first[strspn(first, "#")];
        out->is_comment |= out->cells == 1 && strncmp(first, "```", 3) == 0; /* pasted Markdown */
        out->is_comment |= out->filled > 0 && is_rule(out);
        if (out->filled > 0 && !ignored)
            return LK_OK;
        out->cells = 0;
        if (reader->line == out->line) /* no line end followed */
            return LK_OK;
    }
}

const char *record_cell(const record *row, size_t index) {
    return index < row->cells ? row->text + row->starts[index] : "";
}

void record_split_words(const record *comment, record *words) {
    static const char separators[] = "# \t,;";
    words->line = comment->line;
    words->cells = words->filled = words->length = 0;
    for (size_t i = 0; i < comment->cells; i++) {
        const char *next = record_cell(comment, i);
        for (size_t length; (length = strcspn(next += strspn(next, separators), separators));
             next += length)
            add_cell((void *)next, length, &(parse_state){.row = words});
    }
}

void record_restore_mark(const record *comment, record *row) {
    bool apart = strchr(comment->mark, ' ');
    char *first = command_format("%s%s", comment->mark, apart ? "" : comment->text);
    parse_state state = {.row = row};
    row->line = comment->line;
    row->cells = row->filled = row->length = 0;
    row->is_comment = false;
    add_cell(first, strlen(first), &state);
    for (size_t i = !apart; i < comment->cells; i++)
        add_cell((void *)record_cell(comment, i), strlen(record_cell(comment, i)), &state);
    free(first);
}

void record_free(record *row) {
    free(row->starts);
    free(row->text);
    *row = (record){0};
}
