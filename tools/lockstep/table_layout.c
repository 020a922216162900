#include "tools/lockstep/table_layout.h"

#include "tools/lockstep/cell.h"
#include "tools/lockstep/records.h"

#include <inttypes.h>
#include <string.h>

enum { SAMPLE_ROWS = 200, SAMPLE_BYTES = 1 << 20, LEAST_SAMPLE_ROWS = 8 };

typedef struct {
    int64_t line;
    size_t cells, filled, numbers, words;
    bool is_comment, begins_empty;
} row_summary;

typedef struct {
    size_t count;
    row_summary rows[SAMPLE_ROWS];
} sample;

static row_summary summarize(const record *row) {
    row_summary summary = {row->line, row->cells, row->filled, .is_comment = row->text[0] == '#',
                           .begins_empty = !row->text[0]};
    for (size_t i = 0; i < row->cells; i++) {
        const char *text = record_cell(row, i);
        if (cell_is_number(text))
            summary.numbers++;
        else
            summary.words += !cell_is_missing(text);
    }
    return summary;
}

/* After a failure, `out` has the rows before it. */
static lk_status take_sample(const char *path, const table_format *format, char delimiter,
                             sample *out) {
    out->count = 0;
    record_reader reader;
    LK_TRY(record_reader_open(&reader, path, format, delimiter));
    record row = {0};
    lk_status status = LK_OK;
    for (size_t bytes = 0; out->count < (bytes < SAMPLE_BYTES ? SAMPLE_ROWS : LEAST_SAMPLE_ROWS);) {
        status = record_read(&reader, &row);
        if (status != LK_OK || row.cells == 0)
            break;
        if (row.line < format->header_line)
            continue;
        out->rows[out->count++] = summarize(&row);
        bytes += row.length;
    }
    record_free(&row);
    record_reader_close(&reader);
    return status;
}

/* The most common number of cells, the larger if in doubt; `*rows` have it. */
static size_t usual_width(const sample *first, size_t *rows) {
    size_t width = 0;
    *rows = 0;
    for (size_t i = 0; i < first->count; i++) {
        size_t cells = first->rows[i].cells, same = 0;
        for (size_t j = 0; j < first->count; j++)
            same += first->rows[j].cells == cells;
        if (same > *rows || (same == *rows && cells > width)) {
            *rows = same;
            width = cells;
        }
    }
    return width;
}

static lk_status parse_delimiter(const char *text, char *delimiter) {
    bool tab = strcasecmp(text, "tab") == 0 || strcmp(text, "\\t") == 0;
    *delimiter = tab ? '\t' : text[0];
    if (tab || (strlen(text) == 1 && !strchr("\"\r\n", text[0]) && (unsigned char)text[0] < 128))
        return LK_OK;
    return lk_fail(LK_BAD_INPUT, "--delimiter takes one character or 'tab', not '%s'",
                   command_printable(text).text);
}

lk_status table_find_delimiter(const char *path, const table_format *format, char *delimiter) {
    if (format->delimiter)
        return parse_delimiter(format->delimiter, delimiter);
    /* One that cuts no row leaves a single column whole, decimal commas and all. */
    char unused = 0;
    size_t best = 0;
    *delimiter = ',';
    /* The comma is last because it loses a tie: cells hold commas more often than the others. */
    for (const char *candidate = "\t;|,"; *candidate; candidate++) {
        sample first;
        size_t rows;
        if (take_sample(path, format, *candidate, &first) != LK_OK)
            lk_error_clear(); /* if it is not the candidate's fault, it comes again */
        size_t width = usual_width(&first, &rows);
        if (width == 1 && rows == first.count && (!unused || *candidate == ','))
            unused = *candidate;
        /* One name above numbers: the comma is their decimal mark. */
        bool one_name = first.count > 0 && first.rows[0].cells == 1 && width == 2 &&
                        first.rows[first.count > 1].words == 0 && *candidate == ',';
        if (width > 1 && rows > best && !one_name) {
            best = rows;
            *delimiter = *candidate;
        }
    }
    if (best == 0 && unused)
        *delimiter = unused;
    return LK_OK;
}

/* A row of data without gaps, if the sample has one: the one with the most numbers. */
static const row_summary *typical_row(const sample *first) {
    size_t width = usual_width(first, &(size_t){0}), fullest = 0;
    for (const row_summary *row = first->rows; row < first->rows + first->count; row++)
        if (row->cells == width && row->filled > fullest)
            fullest = row->filled;
    const row_summary *best = NULL;
    for (const row_summary *row = first->rows; row < first->rows + first->count; row++)
        if (row->cells == width && 3 * row->filled > 2 * fullest &&
            (!best || row->numbers > best->numbers ||
             (row->numbers == best->numbers && row->filled > best->filled)))
            best = row;
    return best;
}

/* Of the rows above the data, the one with the most words. It has more than a row of data, unless
 * the data is all words. Of equals the first wins, since units stand below the names, unless it
 * is a comment or a gap follows it. */
static const row_summary *likely_header(const sample *first) {
    const row_summary *typical = typical_row(first), *best = NULL;
    for (const row_summary *row = first->rows; row < first->rows + first->count; row++) {
        if (typical->numbers == 0 && row->filled + row->begins_empty >= typical->filled)
            return row;
        if (row->numbers > 0 && row->filled >= typical->filled && row->words <= typical->words)
            break;
        if (row->words <= typical->words || 2 * row->filled <= typical->filled)
            continue;
        if (!best || row->words > best->words ||
            (row->words == best->words && (best->is_comment || row->line > row[-1].line + 1) &&
             row->numbers <= best->numbers))
            best = row;
    }
    return best;
}

lk_status table_find_header(const char *path, const table_format *format, char delimiter,
                            int64_t *line) {
    *line = format->header_line;
    if (format->no_header && format->header_line)
        return lk_fail(LK_BAD_INPUT, "give --no-header or --header-line, not both");
    if (format->no_header || format->header_line)
        return LK_OK;
    sample first;
    LK_TRY(take_sample(path, format, delimiter, &first));
    if (first.count == 0)
        return lk_fail(LK_BAD_INPUT, "%s is empty", path);
    const row_summary *header = likely_header(&first);
    if (!header)
        return lk_fail(LK_BAD_INPUT,
                       "%s, line %" PRId64 ": the data begins, and no line above it names the "
                       "columns; give --no-header, or --header-line N",
                       path, typical_row(&first)->line);
    *line = header->line;
    return LK_OK;
}
