/* Reads tables as spreadsheets and programs save them, a row at a time, and turns rows into numbers
 * as a dataset's schema says. docs/import.md has the rules.
 *
 *     table_file *table = table_open(path, &format);
 *     table_encoder *encoder = table_encoder_create(table, json_object_get(schema, "inputs"));
 *     for (bool found; (status = table_next(table, &found)) == LK_OK && found;)
 *         status = table_encode(encoder, values);
 */
#ifndef LK_TOOLS_TABLE_H
#define LK_TOOLS_TABLE_H

#include "tools/lockstep/cell_date.h"
#include "tools/lockstep/command.h"

#include <jansson.h>

/* What the user says about a file. Zero is the default of every field. */
typedef struct {
    const char *delimiter, *decimal, *encoding, *date_order, *sheet;
    const char *ignore_lines; /* like "2,150-152" */
    int64_t header_line;
    bool no_header; /* the columns are then named 1, 2, 3... */

    /* What is known from elsewhere, for a file that leaves it open. */
    const char *usual_date_order;
    const char *known_column; /* helps to find the sheet and the header */
} table_format;

/* The delimiter that stands for any run of spaces and tabs. */
#define TABLE_BLANKS '\v'

/* The flags that fill a table_format, for a list of command_option. */
// clang-format off
#define TABLE_FORMAT_OPTIONS(format)                                                               \
    {"delimiter", "C", "a table's delimiter: one character, tab or blanks (found out)",                 \
     .text = &(format).delimiter},                                                                 \
    {"decimal", "MARK", "its decimal mark: point or comma (found out)", .text = &(format).decimal},\
    {"date-order", "ORDER", "of dates like 01/02/24: dmy, mdy or ymd (found out)",                 \
     .text = &(format).date_order},                                                                \
    {"sheet", "NAME", "a workbook's sheet, by name or number (found out)", .text = &(format).sheet},\
    {"encoding", "NAME", "its encoding, such as windows-1252 (UTF-8)", .text = &(format).encoding},\
    {"header-line", "N", "the line that names its columns (found out)",                            \
     .integer = &(format).header_line, .low = 1, .high = 1e15},                                    \
    {"no-header", NULL, "no line does; they are called 1, 2, 3...", .on = &(format).no_header},    \
    {"ignore-lines", "LIST", "lines that hold no data, like 2,150-152",                            \
     .text = &(format).ignore_lines}
// clang-format on

/* Owned by the table, and kept up to date. */
typedef struct {
    const char *path;
    size_t columns, usual_cells;
    char **names; /* empty for a column without one */
    char delimiter;
    char decimal;                     /* 0 until a number has shown it */
    int64_t line;                     /* on which the current row begins */
    int64_t header_line, totals_line; /* 0 for none; a last row of totals is passed over */
    const char *date_order;           /* NULL until a date has needed one */
    bool has_row_names;               /* a first column for which the header has no cell */
    size_t text_row_cells;            /* of a row, if its first is text; otherwise 0 */
    size_t usual_numbers;             /* the cells of a row that hold one */
    int64_t repeated_headers;         /* passed over, as in files that were joined */
    int64_t comments;                 /* lines among the rows that were passed over */
    int64_t position;                 /* bytes read from the disk, for progress */
} table_facts;

typedef struct table_file table_file;

/* Whether the name is that of a table. */
bool table_recognize(const char *path);
/* Reads up to the header. `path` and the texts of `format` must outlive the table. */
table_file *table_open(const char *path, const table_format *format);
void table_close(table_file *table);
const table_facts *table_describe(const table_file *table);
/* Reads the whole file. */
lk_status table_count_rows(const char *path, const table_format *format, int64_t *rows);

/* The column of that name, or else the one that differs only as cell_key allows. */
lk_status table_find(const table_file *table, const char *name, size_t *column);

/* Moves to the next row that is not empty. */
lk_status table_next(table_file *table, bool *found);
/* A cell of the current row: UTF-8, trimmed. */
const char *table_text(const table_file *table, size_t column);
/* NAN if the cell is no number or date. Fails if it is one that can be read in two ways. */
lk_status table_number(table_file *table, size_t column, double *value);
/* LK_BAD_INPUT, with the file, the line, the column and the cell before the message. */
lk_status table_fail(const table_file *table, size_t column, const char *format, ...) LK_PRINTF(3);

typedef struct table_encoder table_encoder;

/* `columns` is a schema's "inputs" or "targets". They are found in the table by name; it may have
 * others too. The table must outlive the encoder. A NULL table flows through. */
table_encoder *table_encoder_create(table_file *table, const json_t *columns);
void table_encoder_free(table_encoder *encoder);
/* Values to a row: one for a number, one for each category, and one for each mark. */
int64_t table_encoder_width(const table_encoder *encoder);
/* The table's current row. Refuses unknown categories, and missing values unless their column has
 * a "fill". With `keep_gaps`, such a value gives NAN instead. */
lk_status table_encode(const table_encoder *encoder, double *values, bool keep_gaps);

#endif
