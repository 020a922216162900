#include "tools/lockstep/workbook.h"

#include "tools/lockstep/cell.h"
#include "tools/lockstep/name_set.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
/* For .xls alone: FreeXL reads newer workbooks only from version 2 on, which Debian 12 lacks. */
#if LK_HAS_FREEXL
#include <freexl.h>
#endif

enum { SAMPLE_ROWS = 200, MAX_SHEETS = 4096 };

/* From its first rows. */
typedef struct {
    int64_t width, wide_rows; /* those with two cells or more */
    bool hidden, has_number, has_column;
} sheet_summary;

struct sheet_sink {
    const char *path;
    char *column_key; /* of the known column, or NULL */
    name_set names;
    sheet_summary sheets[MAX_SHEETS + 1];
    int64_t current, chosen; /* -1 in the first pass */
    FILE *out;
    int64_t row, column, rows_seen, cells_in_row; /* of the last cell */
};

bool sheet_begin(sheet_sink *sink, const char *name, bool hidden) {
    sink->current = lk_min64(sink->current + 1, MAX_SHEETS);
    if (sink->out && sink->current != sink->chosen)
        return false;
    sink->row = sink->column = sink->rows_seen = sink->cells_in_row = 0;
    if (!sink->out && sink->current < MAX_SHEETS) {
        name_set_add(&sink->names, name);
        sink->sheets[sink->current].hidden = hidden;
    }
    return true;
}

static void note_cell(sheet_sink *sink, int64_t column, const char *text) {
    sheet_summary *sheet = &sink->sheets[sink->current];
    if (sink->rows_seen > SAMPLE_ROWS)
        return;
    sheet->width = lk_max64(sheet->width, column + 1);
    sheet->wide_rows += sink->cells_in_row == 2;
    sheet->has_number |= cell_is_number(text);
    char *key = cell_key(text);
    sheet->has_column |= sink->column_key && strcmp(key, sink->column_key) == 0;
    free(key);
}

static void move_to_column(sheet_sink *sink, int64_t column) {
    for (; sink->column < column; sink->column++)
        fputc(',', sink->out);
}

/* Line breaks in a cell become spaces, so that lines stay rows. */
static void write_cell(sheet_sink *sink, int64_t row, int64_t column, const char *text) {
    if (row > sink->row && sink->rows_seen > 1)
        move_to_column(sink, sink->sheets[sink->current].width - 1);
    for (; sink->row < row; sink->row++, sink->column = 0)
        fputc('\n', sink->out);
    move_to_column(sink, column);
    bool quoted = strpbrk(text, ",\"") != NULL;
    fputs(quoted ? "\"" : "", sink->out);
    for (; *text; text++) {
        fputc(*text == '\n' || *text == '\r' ? ' ' : *text, sink->out);
        fputs(*text == '"' ? "\"" : "", sink->out);
    }
    fputs(quoted ? "\"" : "", sink->out);
}

lk_status sheet_text(sheet_sink *sink, int64_t row, int64_t column, const char *text) {
    if (!*text || (sink->out && sink->current != sink->chosen))
        return LK_OK;
    bool new_row = sink->rows_seen == 0 || row > sink->row;
    if (row < sink->row || row >= SHEET_MAX_ROWS || column < 0 || column >= SHEET_MAX_COLUMNS ||
        (!new_row && column <= sink->column))
        return lk_fail(LK_BAD_INPUT,
                       "%s, row %" PRId64 ": a cell is out of order, or past the limit of %d rows "
                       "and %d columns",
                       sink->path, row + 1, SHEET_MAX_ROWS, SHEET_MAX_COLUMNS);
    sink->rows_seen += new_row;
    sink->cells_in_row = new_row ? 1 : sink->cells_in_row + 1;
    if (sink->out)
        write_cell(sink, row, column, text);
    else
        note_cell(sink, column, text);
    sink->row = row;
    sink->column = column;
    return LK_OK;
}

lk_status sheet_number(sheet_sink *sink, int64_t row, int64_t column, double value) {
    char text[40];
    snprintf(text, sizeof text, "%.15g", value);
    if (strtod(text, NULL) != value)
        snprintf(text, sizeof text, "%.17g", value);
    cell_readings readings = cell_read(text);
    if (readings.by_point < readings.by_comma || readings.by_point > readings.by_comma)
        snprintf(text, sizeof text, "%.4f", value); /* 1.234 could pass for thousands */
    return sheet_text(sink, row, column, text);
}

#if LK_HAS_FREEXL
static lk_status read_xls_sheet(const void *book, sheet_sink *sink) {
    unsigned rows = 0;
    unsigned short columns = 0;
    freexl_worksheet_dimensions(book, &rows, &columns);
    for (unsigned row = 0; row < rows; row++) {
        for (unsigned short column = 0; column < columns; column++) {
            FreeXL_CellValue cell;
            if (freexl_get_cell_value(book, row, column, &cell) != FREEXL_OK ||
                cell.type == FREEXL_CELL_NULL)
                continue;
            LK_TRY(cell.type == FREEXL_CELL_INT
                       ? sheet_number(sink, row, column, cell.value.int_value)
                   : cell.type == FREEXL_CELL_DOUBLE
                       ? sheet_number(sink, row, column, cell.value.double_value)
                       : sheet_text(sink, row, column, cell.value.text_value));
        }
    }
    return LK_OK;
}

static lk_status xls_read(const char *path, sheet_sink *sink) {
    const void *book = NULL;
    unsigned sheets = 0, secrecy = 0;
    lk_status status = LK_OK;
    if (freexl_open(path, &book) != FREEXL_OK ||
        freexl_get_info(book, FREEXL_BIFF_SHEET_COUNT, &sheets) != FREEXL_OK ||
        freexl_get_info(book, FREEXL_BIFF_PASSWORD, &secrecy) != FREEXL_OK ||
        secrecy == FREEXL_BIFF_OBFUSCATED)
        status = lk_fail(LK_BAD_INPUT,
                         "cannot read %s: it is damaged, has a password, or is no "
                         "workbook; save the sheet as CSV",
                         path);
    for (unsigned short i = 0; i < sheets && status == LK_OK; i++) {
        const char *name = NULL;
        freexl_get_worksheet_name(book, i, &name);
        if (sheet_begin(sink, name ? name : "", false) &&
            freexl_select_active_worksheet(book, i) == FREEXL_OK)
            status = read_xls_sheet(book, sink);
    }
    if (book)
        freexl_close(book);
    return status;
}
#else
static lk_status xls_read(const char *path, sheet_sink *sink) {
    (void)sink;
    return lk_fail(LK_BAD_INPUT,
                   "%s is an old workbook, and this build has no FreeXL; install it "
                   "and build again, or save the sheet as CSV",
                   path);
}
#endif

static lk_status read_sheets(sheet_sink *sink, bool is_zip) {
    sink->current = -1;
    if (!is_zip)
        return xls_read(sink->path, sink);
    archive *zip = archive_open(sink->path);
    if (!zip)
        return lk_error_status();
    lk_status status =
        archive_has(zip, "xl/workbook.xml") ? xlsx_read(zip, sink->path, sink)
        : archive_has(zip, "content.xml")
            ? ods_read(zip, sink->path, sink)
            : lk_fail(LK_BAD_INPUT,
                      "%s is an archive, but no .xlsx or .ods workbook; unzip it, or "
                      "save the sheet as CSV",
                      sink->path);
    archive_close(zip);
    return status;
}

/* Notes and covers rank below a table. */
static int rank_of(const sheet_summary *sheet) {
    return sheet->width == 0
               ? 0
               : 1 + 8 * !sheet->hidden + 4 * (sheet->has_column && sheet->wide_rows > 0) +
                     2 * (sheet->wide_rows > 1) + sheet->has_number;
}

static lk_status choose_sheet(sheet_sink *sink, const char *wanted) {
    int64_t count = name_set_count(&sink->names);
    lk_text names = names_text(sink->names.names);
    if (wanted) {
        char *end;
        int64_t number = strtoll(wanted, &end, 10), named = name_set_find(&sink->names, wanted);
        sink->chosen = named >= 0                               ? named
                       : !*end && number > 0 && number <= count ? number - 1
                                                                : -1;
        return sink->chosen >= 0 ? LK_OK
                                 : lk_fail(LK_BAD_INPUT, "%s has no sheet '%s', only: %s",
                                           sink->path, command_printable(wanted).text, names.text);
    }
    int best = 0, equals = 0;
    for (int64_t i = 0; i < count; i++) {
        int rank = rank_of(&sink->sheets[i]);
        equals = rank > best ? 1 : equals + (rank == best);
        sink->chosen = rank > best ? i : sink->chosen;
        best = rank > best ? rank : best;
    }
    if (best == 0)
        return lk_fail(LK_BAD_INPUT, "%s is empty", sink->path);
    if (equals > 1)
        return lk_fail(LK_BAD_INPUT,
                       "%s has several sheets that may be the table; give --sheet "
                       "one of: %s",
                       sink->path, names.text);
    return LK_OK;
}

static lk_status write_sheet(sheet_sink *sink, bool is_zip, const char *wanted) {
    LK_TRY(read_sheets(sink, is_zip));
    LK_TRY(choose_sheet(sink, wanted));
    if (name_set_count(&sink->names) > 1 && command_is_first_rank())
        printf("%s: the sheet '%s' (see --sheet)\n", sink->path,
               command_printable(name_set_name(&sink->names, sink->chosen)).text);
    if (!(sink->out = input_stand_in(sink->path, NULL)))
        return lk_error_status();
    LK_TRY(read_sheets(sink, is_zip));
    move_to_column(sink, sink->sheets[sink->chosen].width - 1);
    if (fflush(sink->out) != 0 || ferror(sink->out))
        return lk_fail(LK_FAILED, "cannot unpack %s into TMPDIR: %s", sink->path, strerror(errno));
    return LK_OK;
}

lk_status workbook_prepare(const char *path, const table_format *format, bool *is_sheet) {
    if ((*is_sheet = input_has_stand_in(path)))
        return LK_OK;
    char start[4] = "";
    LK_TRY(input_peek(path, start, sizeof start, &(size_t){0}));
    bool is_zip = archive_recognize(start, sizeof start);
    *is_sheet = is_zip || memcmp(start, "\xd0\xcf\x11\xe0", sizeof start) == 0;
    const char *misfit = !*is_sheet          ? (format->sheet ? "sheet" : NULL)
                         : format->delimiter ? "delimiter"
                         : format->encoding  ? "encoding"
                                             : NULL;
    if (misfit)
        return lk_fail(LK_BAD_INPUT, "--%s does not apply to %s, which is %s workbook", misfit,
                       path, *is_sheet ? "a" : "no");
    if (!*is_sheet)
        return LK_OK;
    sheet_sink *sink = command_allocate(1, sizeof *sink);
    sink->path = path;
    sink->column_key = format->known_column ? cell_key(format->known_column) : NULL;
    lk_status status = write_sheet(sink, is_zip, format->sheet);
    name_set_free(&sink->names);
    free(sink->column_key);
    free(sink);
    return status;
}
