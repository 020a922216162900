#include "tools/lockstep/table_layout.h"

#include "tools/lockstep/cell.h"
#include "tools/lockstep/records.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { SAMPLE_ROWS = 200, SAMPLE_BYTES = 1 << 20, LEAST_SAMPLE_ROWS = 8, KEPT_COMMENTS = 4 };

typedef struct {
    int64_t line;
    size_t cells, filled, numbers, words;
    bool is_comment, begins_with_hash, begins_empty, begins_quoted, ends_empty;
    bool has_known_column, begins_with_text;
    bool is_whole;         /* nothing but digits */
    bool counts_columns;   /* 0, 1, 2..., as pandas names them; perhaps after its index */
    size_t names;          /* of a comment: its words, if none is a number */
    bool begins_with_name; /* a word or a whole number */
    int64_t first_number;
    uint64_t first_hash;
} row_summary;

typedef struct {
    size_t count;
    row_summary rows[SAMPLE_ROWS];
} sample;

static bool has_cell(const record *row, const char *text) {
    for (size_t i = 0; text && i < row->cells; i++)
        if (strcasecmp(record_cell(row, i), text) == 0)
            return true;
    return false;
}

static void summarize_comment(const record *row, const table_format *format, row_summary *summary) {
    record words = {0};
    record_split_words(row, &words);
    summary->names = words.cells;
    for (size_t i = 0; i < words.cells; i++)
        summary->names *= !cell_is_number(record_cell(&words, i));
    summary->has_known_column |= has_cell(&words, format->known_column);
    record_free(&words);
}

static row_summary summarize(const record *row, const table_format *format) {
    const char *first = row->text;
    row_summary summary = {row->line,
                           row->cells,
                           row->filled,
                           .is_comment = row->is_comment,
                           .begins_with_hash = row->is_comment || *first == '#',
                           .begins_empty = !*first,
                           .begins_quoted = row->begins_quoted,
                           .ends_empty = !*record_cell(row, row->cells - 1),
                           .begins_with_name =
                               !first[strspn(first, "0123456789")] || !cell_is_number(first),
                           .first_number = strtoll(first, NULL, 10),
                           .first_hash = XXH3_64bits(first, strlen(first))};
    summary.begins_with_text =
        !cell_is_number(first) && !cell_is_date(first) && !cell_is_missing(first);
    summary.is_whole = true;
    summary.counts_columns = row->filled > 1;
    for (size_t i = 0; i < row->cells; i++) {
        const char *text = record_cell(row, i);
        summary.is_whole &= !text[strspn(text, "0123456789")];
        if (i >= summary.begins_empty)
            summary.counts_columns &=
                summary.is_whole && *text && strtoul(text, NULL, 10) == i - summary.begins_empty;
        if (cell_is_number(text))
            summary.numbers++;
        else
            summary.words += !cell_is_missing(text);
    }
    summary.has_known_column = has_cell(row, format->known_column);
    if (row->is_comment)
        summarize_comment(row, format, &summary);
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
    int comments = 0; /* in a run; of a long one, only the end can be the header */
    for (size_t bytes = 0; out->count < (bytes < SAMPLE_BYTES ? SAMPLE_ROWS : LEAST_SAMPLE_ROWS);) {
        status = record_read(&reader, &row);
        if (status != LK_OK || row.cells == 0)
            break;
        if (row.line < format->header_line)
            continue;
        comments = row.is_comment && row.line != format->header_line ? comments + 1 : 0;
        if (comments > KEPT_COMMENTS) {
            row_summary *oldest = out->rows + out->count-- - KEPT_COMMENTS;
            memmove(oldest, oldest + 1, (KEPT_COMMENTS - 1) * sizeof *oldest);
        }
        out->rows[out->count++] = summarize(&row, format);
        bytes += row.length;
    }
    record_free(&row);
    record_reader_close(&reader);
    return status;
}

/* The most common number of cells outside comments, the larger if in doubt; `*rows` have it. */
static size_t usual_width(const sample *first, size_t *rows) {
    size_t width = 0;
    *rows = 0;
    for (size_t i = 0; i < first->count; i++) {
        size_t cells = first->rows[i].cells, same = 0;
        for (size_t j = 0; j < first->count; j++)
            same += first->rows[j].cells == cells && !first->rows[j].is_comment;
        if (same > *rows || (same == *rows && cells > width)) {
            *rows = same;
            width = cells;
        }
    }
    return width;
}

static size_t count_rows(const sample *first, bool (*test)(const row_summary *row)) {
    size_t count = 0;
    for (const row_summary *row = first->rows; row < first->rows + first->count; row++)
        count += !row->is_comment && (!test || test(row));
    return count;
}

static bool is_one_number(const row_summary *row) {
    return row->cells == 1 && row->numbers == 1;
}

static bool has_number_or_quote(const row_summary *row) {
    return row->numbers > 0 || row->begins_quoted;
}

/* Whether a comment or a row of names has `width` cells. */
static bool has_header_of(const sample *first, size_t width) {
    for (const row_summary *row = first->rows; row < first->rows + first->count; row++)
        if (row->cells == width && row->numbers == 0)
            return true;
    return false;
}

/* The last comment or row of names that has the known column and `width` names; or NULL. */
static const row_summary *known_header(const sample *first, size_t width) {
    const row_summary *found = NULL;
    for (const row_summary *row = first->rows; row < first->rows + first->count; row++) {
        if (row->has_known_column &&
            (row->names == width || (row->cells == width && row->numbers == 0)))
            found = row;
        if (!row->is_comment && row->cells == width)
            break;
    }
    return found;
}

/* Whether runs of blanks cut the rows better than `delimiter`, which cuts `best` of them alike.
 * Cells such as "12 kg" and "31 Jan 2024" hold blanks too. */
static bool has_blanks_between_cells(const char *path, const table_format *format, char delimiter,
                                     size_t best) {
    sample other, first;
    size_t rows;
    if (best > 0 && delimiter != '\t' && !(delimiter == ',' && format->known_column))
        return false;
    take_sample(path, format, delimiter, &other); /* which quotes before blanks may stop */
    lk_status status = take_sample(path, format, TABLE_BLANKS, &first);
    lk_error_clear();
    if (status != LK_OK)
        return false;
    size_t width = usual_width(&first, &rows), other_width = usual_width(&other, &(size_t){0});
    size_t all = count_rows(&first, NULL);
    if (width > 1 && 2 * rows >= all && known_header(&first, width) &&
        (best == 0 || !(known_header(&other, other_width) || has_header_of(&other, other_width))))
        return true;
    if (best > 0 && delimiter == ',')
        return false;
    if (best > 0) /* tabs, below names between spaces, or several to line the columns up */
        return width > 1 && has_header_of(&first, width) && rows >= best &&
               !has_header_of(&other, other_width);
    bool one_name = width == 2 && first.rows[0].cells == 1 && !has_header_of(&first, width);
    return width > 1 && !one_name && 2 * rows >= all &&
           2 * count_rows(&other, is_one_number) < all &&
           (2 * count_rows(&first, has_number_or_quote) >= all || rows == all);
}

static lk_status parse_delimiter(const char *text, char *delimiter) {
    bool tab = strcasecmp(text, "tab") == 0 || strcmp(text, "\\t") == 0;
    bool blanks = strcasecmp(text, "blanks") == 0;
    *delimiter = tab ? '\t' : blanks ? TABLE_BLANKS : text[0];
    if (tab || blanks ||
        (strlen(text) == 1 && !strchr("\"\r\n", text[0]) && (unsigned char)text[0] < 128))
        return LK_OK;
    return lk_fail(LK_BAD_INPUT, "--delimiter takes one character, 'tab' or 'blanks', not '%s'",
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
        if (width == 1 && rows == count_rows(&first, NULL) && (!unused || *candidate == ','))
            unused = *candidate;
        /* One name above numbers: the comma is their decimal mark. */
        bool one_name = first.count > 0 && first.rows[0].cells == 1 && width == 2 &&
                        !first.rows[0].is_comment && first.rows[first.count > 1].words == 0 &&
                        *candidate == ',';
        if (width > 1 && rows > best && !one_name) {
            best = rows;
            *delimiter = *candidate;
        }
    }
    if (best == 0 && unused)
        *delimiter = unused;
    if (has_blanks_between_cells(path, format, *delimiter, best))
        *delimiter = TABLE_BLANKS;
    return LK_OK;
}

/* A row of data without gaps, if the sample has one: the one with the most numbers. */
static const row_summary *typical_row(const sample *first) {
    size_t width = usual_width(first, &(size_t){0}), fullest = 0;
    for (const row_summary *row = first->rows; row < first->rows + first->count; row++)
        if (row->cells == width && !row->is_comment && row->filled > fullest)
            fullest = row->filled;
    const row_summary *best = NULL;
    for (const row_summary *row = first->rows; row < first->rows + first->count; row++)
        if (row->cells == width && !row->is_comment && 3 * row->filled > 2 * fullest &&
            (!best || row->numbers > best->numbers ||
             (row->numbers == best->numbers && row->filled > best->filled)))
            best = row;
    return best;
}

/* Of the rows above the data, the one with the most words. It has more than a row of data, unless
 * the data is all words. Of equals the first wins, since units stand below the names, unless it
 * is a comment or a gap follows it. */
static const row_summary *likely_header(const sample *first, bool blanks) {
    const row_summary *typical = typical_row(first), *best = NULL;
    for (const row_summary *row = first->rows; row < first->rows + first->count; row++) {
        bool is_prose = (row->is_comment || blanks) && row->cells != typical->cells;
        if (is_prose || (row->is_comment && row->numbers > 0 && row->words <= typical->words))
            continue;
        if (typical->numbers == 0 && row->filled + row->begins_empty >= typical->filled)
            return row;
        if (row->numbers > 0 && row->filled >= typical->filled && row->words <= typical->words)
            break;
        if (row->words <= typical->words || 2 * row->filled <= typical->filled)
            continue;
        if (!best || row->words > best->words ||
            (row->words == best->words &&
             (best->begins_with_hash || row->line > row[-1].line + 1) &&
             row->numbers <= best->numbers))
            best = row;
    }
    return best;
}

/* R gives its row names no place in the header, which thus has one cell less than every row. */
static bool heads_named_rows(const sample *first, const row_summary *header, char delimiter) {
    const row_summary *data = header + 1, *end = first->rows + first->count;
    bool counted = end - data > 2, quoted = true, ends_empty = true;
    for (const row_summary *row = data; row < end; row++) {
        if (row->cells != header->cells + 1 || row->begins_empty || !row->begins_with_name)
            return false;
        for (const row_summary *earlier = data; earlier < row; earlier++)
            if (earlier->first_hash == row->first_hash)
                return false;
        counted &= row->first_number - (row - data) == data->first_number || row->words > 0;
        quoted &= row->begins_quoted;
        ends_empty &= row->ends_empty;
    }
    /* A decimal comma, too, makes one cell more. */
    return header->numbers == 0 && !header->is_comment && !ends_empty &&
           (quoted || counted || (delimiter != ',' && end - data > 2));
}

/* A few whole numbers in a row may be a first state as well as names. */
static bool heads_numbered_columns(const sample *first, const row_summary *header) {
    enum { LEAST_NAMES = 5 };
    bool indexed = header->begins_empty, unlike = header->cells >= LEAST_NAMES;
    for (const row_summary *row = header + 1; row < first->rows + first->count; row++) {
        indexed &= !row->begins_empty;
        unlike &= !row->is_whole;
    }
    return header->counts_columns && header + 1 < first->rows + first->count && (indexed || unlike);
}

/* Where the first column holds text, that may begin like a comment. */
static void note_text_rows(const sample *first, table_facts *facts) {
    const row_summary *typical = typical_row(first);
    facts->usual_numbers = typical ? typical->numbers : 0;
    if (typical && typical->begins_with_text && typical->cells > 1)
        facts->text_row_cells = typical->cells;
}

lk_status table_find_header(const table_format *format, table_facts *facts) {
    facts->header_line = format->header_line;
    if (format->no_header && format->header_line)
        return lk_fail(LK_BAD_INPUT, "give --no-header or --header-line, not both");
    sample first;
    lk_status status = take_sample(facts->path, format, facts->delimiter, &first);
    if (status != LK_OK && !format->header_line)
        return status;
    note_text_rows(&first, facts);
    if (format->no_header)
        return LK_OK;
    const row_summary *header = first.rows, *end = first.rows + first.count;
    while (header < end && header->is_comment && !format->header_line)
        header++;
    const row_summary *first_data = header; /* unless it is the header, or a title */
    /* A title has one cell, and a header below it more. */
    bool is_title = header + 1 < end && header->cells == 1 && header[1].numbers == 0;
    facts->has_row_names =
        header < end && !is_title && heads_named_rows(&first, header, facts->delimiter);
    if (format->header_line)
        return LK_OK;
    if (header == end)
        return lk_fail(LK_BAD_INPUT, "%s is empty%s", facts->path,
                       first.count ? " but for comments" : "");
    const row_summary *typical = typical_row(&first), *known = known_header(&first, typical->cells);
    if (!facts->has_row_names)
        header = likely_header(&first, facts->delimiter == TABLE_BLANKS);
    if (known && known->is_comment &&
        (!header || (header->is_comment && !header->has_known_column)))
        header = known;
    if (!header && heads_numbered_columns(&first, first_data))
        header = first_data;
    facts->usual_cells = typical->cells;
    /* A column that is known by its number, and that no line above the data names. */
    const char *column = format->known_column;
    bool unnamed = !header || (header->is_comment && !header->has_known_column);
    bool may_be_names = first_data->counts_columns ||
                        (first_data->has_known_column && !(header && header->is_comment));
    if (unnamed && column && *column && !column[strspn(column, "0123456789")] && !may_be_names &&
        first_data->cells == typical->cells)
        return LK_OK;
    if (!header)
        return lk_fail(LK_BAD_INPUT,
                       "%s, line %" PRId64 ": the data begins, and no line above it names its %zu "
                       "columns; give --no-header, or --header-line N",
                       facts->path, typical->line, typical->cells);
    facts->header_line = header->line;
    return LK_OK;
}
