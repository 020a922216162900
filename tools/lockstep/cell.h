/* What the text of one cell of a table means. */
#ifndef LK_TOOLS_CELL_H
#define LK_TOOLS_CELL_H

#include <stdbool.h>

/* A number, by each decimal mark; NAN where it is none. "1.5" has one reading, "1.500" has two
 * different ones, and "15" two equal ones. */
typedef struct {
    double by_point, by_comma;
} cell_readings;

cell_readings cell_read(const char *text);
/* Dates and times count too. */
bool cell_is_number(const char *text);
bool cell_is_date(const char *text);
/* Empty, or a word for that, such as NA. */
bool cell_is_missing(const char *text);

/* Equal for texts that a person takes for the same: letter case, the Unicode form of a letter,
 * white space, a final period and the decimals of 3.0 make no difference. From malloc. */
char *cell_key(const char *text);

#endif
