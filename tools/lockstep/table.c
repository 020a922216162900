#include "tools/lockstep/table.h"

#include "tools/lockstep/cell.h"
#include "tools/lockstep/name_set.h"
#include "tools/lockstep/records.h"
#include "tools/lockstep/table_layout.h"
#include "tools/lockstep/workbook.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const words_for_totals[] = {
    "total", "totals", "grand total", "sum", "total:", "summe", "gesamt", "totale", "totaal"};

struct table_file {
    table_facts facts;
    table_format format;
    record_reader reader;
    record row, ahead;
    record header; /* empty unless a row like it is to be passed over */
    name_set names;
    size_t named_width;   /* up to the last column with a name */
    int64_t decimal_line; /* that showed the decimal mark; 0 if none did */
    date_order order;     /* if facts.date_order is set */
    int64_t order_line;   /* that showed it; 0 if none did */
    bool totals_are_data; /* a row before the last began with such a word */
};

bool table_recognize(const char *path) {
    return path_has_extension(path, "csv tsv tab txt xlsx xlsm xls ods");
}

static lk_status set_date_order(table_file *table, const char *name) {
    for (date_order order = DAY_FIRST; order < DATE_ORDERS; order++) {
        if (strcasecmp(name, date_order_names[order]) == 0) {
            table->facts.date_order = date_order_names[table->order = order];
            return LK_OK;
        }
    }
    return lk_fail(LK_BAD_INPUT, "--date-order takes dmy, mdy or ymd, not '%s'",
                   command_printable(name).text);
}

static lk_status parse_decimal(const char *text, char *mark) {
    if (!text)
        return LK_OK;
    *mark = !strcmp(text, ".") || !strcasecmp(text, "point")   ? '.'
            : !strcmp(text, ",") || !strcasecmp(text, "comma") ? ','
                                                               : 0;
    return *mark ? LK_OK
                 : lk_fail(LK_BAD_INPUT, "--decimal takes point or comma, not '%s'",
                           command_printable(text).text);
}

static void name_columns(table_file *table, const record *header) {
    table_facts *facts = &table->facts;
    facts->columns = header->cells + facts->has_row_names;
    facts->names = command_allocate(facts->columns, sizeof *facts->names);
    for (size_t i = 0; i < facts->columns; i++) {
        const char *name =
            i < facts->has_row_names ? "" : record_cell(header, i - facts->has_row_names);
        if (i == 0 && strncmp(name, "# ", 2) == 0) /* as NumPy writes a header */
            name += 1 + strspn(name + 1, " ");
        facts->names[i] =
            facts->header_line ? command_format("%s", name) : command_format("%zu", i + 1);
        name_set_add(&table->names, facts->names[i]);
        if (*facts->names[i])
            table->named_width = i + 1;
    }
}

/* Like "# 4,1.5,yes" in a table whose first column holds text. */
static bool is_like_the_rows(const table_facts *facts, const record *row) {
    if (row->text[0] != '#' || row->cells != facts->text_row_cells ||
        facts->delimiter == TABLE_BLANKS)
        return false;
    for (size_t i = 1; i < row->cells; i++)
        if (cell_is_number(record_cell(row, i)))
            return true;
    return facts->usual_numbers == 0;
}

/* Between blanks, "%CPU 1.5 2" is such a row, and so is "% 1.5 2". Prose may have as many words, so
 * it needs all the numbers of a row. */
static void restore_if_data(table_file *table) {
    const table_facts *facts = &table->facts;
    record *row = &table->ahead;
    bool apart = strchr(row->mark, ' ');
    if (!row->mark[0] || row->cells + apart != facts->text_row_cells)
        return;
    size_t numbers = 0;
    for (size_t i = !apart; i < row->cells; i++)
        numbers += cell_is_number(record_cell(row, i)) || cell_is_missing(record_cell(row, i));
    if (numbers < facts->usual_numbers || (apart && facts->usual_numbers == 0))
        return;
    record comment = *row;
    *row = (record){0};
    record_restore_mark(&comment, row);
    record_free(&comment);
}

/* Keeps the header, if no row of data could be the same. One could be "0,1,2". */
static void remember_header(table_file *table) {
    size_t numbers = 0;
    for (size_t i = 0; i < table->ahead.cells; i++)
        numbers += cell_is_number(record_cell(&table->ahead, i));
    if (table->ahead.filled - numbers < 2 && numbers >= table->facts.usual_numbers)
        return;
    table->header = table->ahead;
    table->ahead = (record){0};
}

/* Each of the files that were joined may have begun with a byte-order mark. */
static bool repeats_header(const record *header, const record *row) {
    for (size_t i = 0; i < row->cells && row->cells == header->cells; i++) {
        const char *text = record_cell(row, i), *name = record_cell(header, i);
        size_t length = strlen(name);
        bool marked = i == 0 && strncmp(text, "\ufeff", 3) == 0;
        text += marked ? 3 : 0;
        bool quoted = marked && *text == '"';
        if (strncmp(text + quoted, name, length) != 0 ||
            strcmp(text + quoted + length, quoted ? "\"" : "") != 0)
            return false;
    }
    return row->cells == header->cells;
}

/* A row that begins with # may be data, as a colour is, if it has the table's width. */
static lk_status read_ahead(table_file *table) {
    for (const record *row = &table->ahead;;) {
        LK_TRY(record_read(&table->reader, &table->ahead));
        if (row->cells == 0)
            return LK_OK;
        if (repeats_header(&table->header, row)) {
            table->facts.repeated_headers++;
            continue;
        }
        restore_if_data(table);
        bool misfit = row->cells < table->named_width && row->text[0] == '#' &&
                      !row->begins_quoted && !cell_is_missing(row->text);
        if (!(row->is_comment || misfit) || is_like_the_rows(&table->facts, row))
            return LK_OK;
        table->facts.comments++;
    }
}

static lk_status find_layout(table_file *table) {
    table_facts *facts = &table->facts;
    bool is_sheet;
    LK_TRY(workbook_prepare(facts->path, &table->format, &is_sheet));
    if (is_sheet)
        facts->delimiter = ',';
    else
        LK_TRY(table_find_delimiter(facts->path, &table->format, &facts->delimiter));
    return table_find_header(&table->format, facts);
}

static lk_status read_header(table_file *table) {
    table_facts *facts = &table->facts;
    const table_format *format = &table->format;
    LK_TRY(parse_decimal(format->decimal, &facts->decimal));
    LK_TRY(format->date_order ? set_date_order(table, format->date_order) : LK_OK);
    LK_TRY(find_layout(table));
    LK_TRY(record_reader_open(&table->reader, facts->path, format, facts->delimiter));
    do
        LK_TRY(facts->header_line ? record_read(&table->reader, &table->ahead) : read_ahead(table));
    while (table->ahead.cells > 0 && table->ahead.line < facts->header_line);
    if (table->ahead.cells == 0 && !facts->header_line)
        return lk_fail(LK_BAD_INPUT, "%s is empty", facts->path);
    if (table->ahead.cells == 0 || (facts->header_line && table->ahead.line > facts->header_line))
        return lk_fail(LK_BAD_INPUT, "%s has no header on line %" PRId64, facts->path,
                       facts->header_line);
    /* A comment may have other marks between its names than the rows have between cells. */
    if (table->ahead.is_comment)
        record_split_words(&table->ahead, &table->row);
    bool by_words = facts->header_line && table->ahead.is_comment &&
                    table->row.cells == facts->usual_cells &&
                    (facts->delimiter == TABLE_BLANKS || table->ahead.cells != facts->usual_cells);
    name_columns(table, by_words ? &table->row : &table->ahead);
    if (facts->header_line) {
        remember_header(table);
        LK_TRY(read_ahead(table));
    }
    if (table->ahead.cells == 0)
        return lk_fail(LK_BAD_INPUT, "%s has no rows below its header on line %" PRId64,
                       facts->path, facts->header_line);
    return LK_OK;
}

table_file *table_open(const char *path, const table_format *format) {
    table_file *table = command_allocate(1, sizeof *table);
    table->facts.path = path;
    table->format = *format;
    if (read_header(table) == LK_OK)
        return table;
    table_close(table);
    return NULL;
}

void table_close(table_file *table) {
    if (!table)
        return;
    for (size_t i = 0; i < table->facts.columns; i++)
        free(table->facts.names[i]);
    free(table->facts.names);
    name_set_free(&table->names);
    record_free(&table->row);
    record_free(&table->ahead);
    record_free(&table->header);
    record_reader_close(&table->reader);
    free(table);
}

const table_facts *table_describe(const table_file *table) {
    return &table->facts;
}

lk_status table_count_rows(const char *path, const table_format *format, int64_t *rows) {
    table_file *table = table_open(path, format);
    if (!table)
        return lk_error_status();
    lk_status status;
    *rows = 0;
    for (bool found; (status = table_next(table, &found)) == LK_OK && found;)
        ++*rows;
    table_close(table);
    return status;
}

lk_status table_find(const table_file *table, const char *name, size_t *column) {
    const table_facts *facts = &table->facts;
    int64_t index = *name ? name_set_find(&table->names, name) : NAME_ABSENT;
    if (index == NAME_ABSENT && *name && facts->names[0][0] == '#' &&
        strcasecmp(facts->names[0] + 1, name) == 0)
        index = 0;
    *column = (size_t)index;
    if (index >= 0)
        return LK_OK;
    return lk_fail(LK_BAD_INPUT,
                   "%s, line %" PRId64 ": %s '%s'; the columns are: %s (if not, see --%s)",
                   facts->path, lk_max64(facts->header_line, 1),
                   index == NAME_ABSENT ? "there is no column" : "several columns are called",
                   command_printable(name).text, names_text(table->names.names).text,
                   facts->columns == 1 ? "delimiter" : "header-line");
}

static bool begins_like_totals(const record *row) {
    const char *first = row->text;
    while (!*first)
        first++;
    for (size_t i = 0; *first >= 'A' && i < LK_LENGTH(words_for_totals); i++)
        if (strcasecmp(first, words_for_totals[i]) == 0)
            return true;
    return false;
}

static lk_status check_width(const table_file *table) {
    const record *row = &table->row;
    size_t used = row->cells;
    while (used > table->facts.columns && !*record_cell(row, used - 1))
        used--;
    if (used >= table->named_width && used <= table->facts.columns)
        return LK_OK;
    return lk_fail(LK_BAD_INPUT,
                   "%s, line %" PRId64 ": the row that begins '%s' has %zu cell%s, but the table "
                   "has %zu columns; %s",
                   table->facts.path, row->line, command_printable(row->text).text, used,
                   used == 1 ? "" : "s", table->named_width,
                   used > table->named_width ? "a cell that holds the delimiter needs quotes"
                   : table->facts.delimiter == TABLE_BLANKS
                       ? "if two blanks stand for an empty cell, give --delimiter ' '"
                       : "if it holds no data, give --ignore-lines");
}

lk_status table_next(table_file *table, bool *found) {
    record spare = table->row;
    table->row = table->ahead;
    table->ahead = spare;
    table->ahead.cells = 0;
    *found = table->row.cells > 0;
    if (!*found)
        return LK_OK;
    bool is_first = table->facts.line == 0;
    LK_TRY(read_ahead(table));
    table->facts.line = table->row.line;
    table->facts.position = table->reader.input.file.position;
    if (!table->totals_are_data && begins_like_totals(&table->row)) {
        table->totals_are_data = is_first || table->ahead.cells > 0;
        if (!table->totals_are_data) {
            table->facts.totals_line = table->row.line;
            *found = false;
            return LK_OK;
        }
    }
    return check_width(table);
}

const char *table_text(const table_file *table, size_t column) {
    return record_cell(&table->row, column);
}

lk_status table_fail(const table_file *table, size_t column, const char *format, ...) {
    char cause[1000];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    const char *text = table_text(table, column);
    return lk_fail(LK_BAD_INPUT, "%s, line %" PRId64 ", column '%s': %s%s%s %s", table->facts.path,
                   table->facts.line, command_printable(table->facts.names[column]).text,
                   *text ? "'" : "an empty cell", command_printable(text).text, *text ? "'" : "",
                   cause);
}

/* The mark without which the cell is no number, or 0. */
static int mark_shown_by(cell_readings readings) {
    if (isnan(readings.by_point) == isnan(readings.by_comma))
        return 0;
    return isnan(readings.by_comma) ? '.' : ',';
}

static int mark_in(const char *text) {
    return mark_shown_by(cell_read(text));
}

/* One more than the order without which the cell is no date, or 0. */
static int order_in(const char *text) {
    date_readings date;
    if (!cell_read_date(text, &date) || date.needs_telling ||
        isnan(date.by[DAY_FIRST]) == isnan(date.by[MONTH_FIRST]))
        return 0;
    return 1 + (isnan(date.by[DAY_FIRST]) ? MONTH_FIRST : DAY_FIRST);
}

/* Searches the whole file for a cell that `shows` something other than 0. */
static lk_status search(const table_file *table, int (*shows)(const char *text), int *shown,
                        int64_t *line) {
    table_file *scout = table_open(table->facts.path, &table->format);
    if (!scout)
        return lk_error_status();
    lk_status status = LK_OK;
    *shown = 0;
    for (bool found; !*shown && (status = table_next(scout, &found)) == LK_OK && found;)
        for (size_t i = 0; i < scout->named_width && !*shown; i++)
            *shown = shows(table_text(scout, i));
    *line = *shown ? scout->facts.line : 0;
    table_close(scout);
    return status;
}

static lk_status settle_order(table_file *table, size_t column, const date_readings *date) {
    int shown = 0;
    LK_TRY(date->needs_telling ? LK_OK : search(table, order_in, &shown, &table->order_line));
    const char *order = shown ? date_order_names[shown - 1] : table->format.usual_date_order;
    static const char *told; /* a table is read several times */
    if (order && !shown && told != table->facts.path && command_is_first_rank())
        fprintf(stderr,
                "lockstep: warning: no date in %s shows its order, so that of the training "
                "table is taken, %s; see --date-order\n",
                told = table->facts.path, order);
    if (order)
        return set_date_order(table, order);
    return table_fail(table, column,
                      "is a date, and none in the file shows the order of day, month and year; "
                      "give --date-order dmy, mdy or ymd");
}

static lk_status read_date(table_file *table, size_t column, double *value) {
    date_readings date;
    bool is_date = cell_read_date(table_text(table, column), &date);
    *value = date.by[DAY_FIRST];
    if (!is_date ||
        (!table->facts.date_order && !date.needs_telling && *value == date.by[MONTH_FIRST]))
        return LK_OK;
    LK_TRY(table->facts.date_order ? LK_OK : settle_order(table, column, &date));
    if (!isnan(*value = date.by[table->order]))
        return LK_OK;
    if (!table->order_line)
        return table_fail(table, column, "is no date with --date-order %s",
                          table->facts.date_order);
    return table_fail(table, column, "does not fit the order %s of the date on line %" PRId64,
                      table->facts.date_order, table->order_line);
}

/* For a cell like 1.234 or 1,234, before any has shown the mark. */
static lk_status settle_mark(table_file *table, size_t column) {
    table_facts *facts = &table->facts;
    bool has_point = strchr(table_text(table, column), '.');
    int shown = 0;
    if (!has_point || facts->delimiter != ',')
        LK_TRY(search(table, mark_in, &shown, &table->decimal_line));
    if ((facts->decimal = (char)shown))
        return LK_OK;
    if (facts->delimiter == ';' || (facts->delimiter != ',' && !has_point))
        return table_fail(table, column,
                          "has decimals or thousands, and no other number tells which; give "
                          "--decimal point or --decimal comma");
    facts->decimal = '.';
    table->decimal_line = facts->line;
    return LK_OK;
}

lk_status table_number(table_file *table, size_t column, double *value) {
    table_facts *facts = &table->facts;
    cell_readings readings = cell_read(table_text(table, column));
    if (isnan(readings.by_point) && isnan(readings.by_comma))
        return read_date(table, column, value);
    char shown = (char)mark_shown_by(readings);
    if (!facts->decimal && shown) {
        facts->decimal = shown;
        table->decimal_line = facts->line;
    }
    if (!facts->decimal && islessgreater(readings.by_point, readings.by_comma))
        LK_TRY(settle_mark(table, column));
    *value = facts->decimal == ',' ? readings.by_comma : readings.by_point;
    if (!shown || shown == facts->decimal)
        return LK_OK;
    const char *mark = facts->decimal == ',' ? "comma" : "point";
    if (!table->decimal_line)
        return table_fail(table, column, "is no number with --decimal %s", mark);
    return table_fail(table, column,
                      "does not fit the decimal %s of line %" PRId64 "; use one mark throughout",
                      mark, table->decimal_line);
}
