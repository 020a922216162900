/* Finds a table's delimiter and header from its first rows, where the user has not given them. */
#ifndef LK_TOOLS_TABLE_LAYOUT_H
#define LK_TOOLS_TABLE_LAYOUT_H

#include "tools/lockstep/table.h"

lk_status table_find_delimiter(const char *path, const table_format *format, char *delimiter);
/* Sets header_line, which is 0 for a table without one, has_row_names and usual_cells. */
lk_status table_find_header(const table_format *format, table_facts *facts);

#endif
