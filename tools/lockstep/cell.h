/* What the text of one cell of a table means. */
#ifndef LK_TOOLS_CELL_H
#define LK_TOOLS_CELL_H

#include <stdbool.h>

/* A number, by each decimal mark; NAN where it is none. "1.5" has one reading, "1.500" has two
 * different ones, and "15" two equal ones. A date is its day number in a spreadsheet. */
typedef struct {
    double by_point, by_comma;
} cell_readings;

cell_readings cell_read(const char *text);
bool cell_is_number(const char *text);
bool cell_is_date(const char *text);
/* Empty, or a word for that, such as NA. */
bool cell_is_missing(const char *text);
/* Like 01/02/2024, where the order of day and month is unknown. */
bool cell_is_unclear_date(const char *text);

/* Equal for texts that a person takes for the same: letter case, the Unicode form of a letter,
 * white space and a final period make no difference. From malloc. */
char *cell_key(const char *text);

#endif
