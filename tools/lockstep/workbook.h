/* Workbooks: .xlsx, .ods and .xls. One sheet is written out as CSV, with a line for each of its
 * rows, and is then read like any table. */
#ifndef LK_TOOLS_WORKBOOK_H
#define LK_TOOLS_WORKBOOK_H

#include "tools/lockstep/archive.h"
#include "tools/lockstep/table.h"

/* If `path` is a workbook, its sheet stands in for it from now on. */
lk_status workbook_prepare(const char *path, const table_format *format, bool *is_sheet);

/* For the readers of each format, which hand over every sheet, and its cells in order. */
typedef struct sheet_sink sheet_sink;
enum { SHEET_MAX_ROWS = 1 << 24, SHEET_MAX_COLUMNS = 1 << 14, SHEET_MAX_TEXT = 1 << 20 };

/* The text of a cell whose formula was saved without a value. */
#define SHEET_UNCALCULATED "a formula that was never calculated"

/* False if its cells are not wanted. */
bool sheet_begin(sheet_sink *sink, const char *name, bool hidden);
/* Rows and columns count from 0. */
lk_status sheet_text(sheet_sink *sink, int64_t row, int64_t column, const char *text);
lk_status sheet_number(sheet_sink *sink, int64_t row, int64_t column, double value);

lk_status xlsx_read(archive *zip, const char *path, sheet_sink *sink);
lk_status ods_read(archive *zip, const char *path, sheet_sink *sink);

#endif
