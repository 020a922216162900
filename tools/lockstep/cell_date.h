/* Dates and times of day, as a spreadsheet counts them: in days since 30 December 1899. */
#ifndef LK_TOOLS_CELL_DATE_H
#define LK_TOOLS_CELL_DATE_H

#include <stdbool.h>

typedef enum { DAY_FIRST, MONTH_FIRST, YEAR_FIRST, DATE_ORDERS } date_order;

/* "dmy", "mdy" and "ymd". */
extern const char *const date_order_names[DATE_ORDERS];

typedef struct {
    double by[DATE_ORDERS]; /* NAN where it is no date; all equal if the order is plain */
    bool needs_telling;     /* like 24-01-02, where the year too may be at either end */
} date_readings;

/* False if it is no date or time by any order. */
bool cell_read_date(const char *text, date_readings *readings);

#endif
