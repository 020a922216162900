/* Cuts a file of delimited text into records of cells, and knows the line of each. */
#ifndef LK_TOOLS_RECORDS_H
#define LK_TOOLS_RECORDS_H

#include "tools/lockstep/table.h"
#include "tools/lockstep/text_input.h"

#include <csv.h>

enum { RECORD_MAX_CELLS = 1 << 17, RECORD_MAX_BYTES = 16 << 20 };

/* A zeroed one is ready to be read into. */
typedef struct {
    int64_t line;
    size_t cells, filled; /* all, and those that are not empty */
    bool begins_quoted;
    bool is_comment; /* between blanks, its # is no part of the cells */
    char mark[8];    /* the % or ! that made it one there, and a blank if one follows; or empty */
    size_t *starts;
    char *text;
    size_t length, text_capacity, cell_capacity;
} record;

typedef struct {
    text_input input;
    struct csv_parser parser;
    const char *ignore_lines;
    const char *next, *end; /* text not yet parsed */
    bool blanks;
    int64_t line;
    bool after_return; /* so a line feed belongs to the same line end */
} record_reader;

lk_status record_reader_open(record_reader *reader, const char *path, const table_format *format,
                             char delimiter);
/* Accepts a zeroed or closed reader. */
void record_reader_close(record_reader *reader);
/* Passes over empty records and ignored lines. At the end, `out` has no cells. */
lk_status record_read(record_reader *reader, record *out);
/* Trimmed; empty past the last cell. */
const char *record_cell(const record *row, size_t index);
/* The words of a comment as cells, whether blanks or commas stand between them. */
void record_split_words(const record *comment, record *words);
/* The cells of a comment that has a `mark`, as they are if that is no more than text. */
void record_restore_mark(const record *comment, record *row);
void record_free(record *row);

#endif
