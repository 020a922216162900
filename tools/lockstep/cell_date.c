#include "tools/lockstep/cell_date.h"

#include "tools/lockstep/command.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SPREADSHEET_DAY_OF_1970 = 25569, SECONDS_PER_DAY = 86400 };

const char *const date_order_names[] = {"dmy", "mdy", "ymd"};

static const char digits[] = "0123456789";

/* Seconds of H:MM, H:MM:SS.S or H AM, less those of a zone; NAN if `text` is anything else. */
static double read_time(const char *text, int most_hours) {
    size_t length = strspn(text, digits);
    if (length < 1 || length > 3)
        return NAN;
    long hours = strtol(text, (char **)&text, 10);
    double seconds = 0;
    int parts = 1;
    for (; parts < 3 && *text == ':'; parts++) {
        length = strspn(text + 1, digits);
        long part = strtol(text + 1, (char **)&text, 10);
        if (length < 1 || length > 2 || part > 58 + parts || (length == 1 && most_hours > 24))
            return NAN;
        seconds += (double)part * (parts == 1 ? 60 : 1);
    }
    if (parts == 3 && (*text == '.' || *text == ','))
        for (double unit = 0.1; isdigit((unsigned char)*++text); unit /= 10)
            seconds += unit * (*text - '0');
    text += strncmp(text, "\u202f", 3) == 0 ? 3 : strspn(text, " ");
    size_t half = !strncasecmp(text, "am", 2) || !strncasecmp(text, "pm", 2)       ? 2
                  : !strncasecmp(text, "a.m.", 4) || !strncasecmp(text, "p.m.", 4) ? 4
                                                                                   : 0;
    if (half ? hours > 12 : parts == 1 || hours > most_hours)
        return NAN;
    if (half)
        hours = hours % 12 + (tolower((unsigned char)*text) == 'p' ? 12 : 0);
    text += half + strspn(text + half, " ");
    text += !strncmp(text, "UTC", 3) || !strncmp(text, "GMT", 3) ? 3 : 0;
    struct tm zone = {0};
    text = *text ? strptime(text, " %z", &zone) : text;
    return text && !*text ? (double)(hours * 3600 - zone.tm_gmtoff) + seconds : NAN;
}

/* `rest` is what follows the date: nothing, or a time. */
static double day_number(struct tm date, const char *rest) {
    double seconds = 0;
    if (*rest) {
        size_t gap = *rest == 'T' || *rest == '_' ? 1 : strspn(rest, ", ");
        seconds = gap ? read_time(rest + gap, 24) : NAN;
    }
    struct tm given = date;
    seconds += (double)timegm(&date);
    bool exists =
        date.tm_mday == given.tm_mday && date.tm_mon == given.tm_mon; /* not February 30 */
    return exists && date.tm_year + 1900 >= 1000
               ? SPREADSHEET_DAY_OF_1970 + seconds / SECONDS_PER_DAY
               : NAN;
}

/* Two digits are a year from 1969 to 2068, as POSIX has it. */
static double numeric_day(long year, long month, long day, const char *rest) {
    year += year >= 100 ? -1900 : year < 69 ? 100 : 0;
    return day_number(
        (struct tm){.tm_year = (int)year, .tm_mon = (int)month - 1, .tm_mday = (int)day}, rest);
}

static void set_all(date_readings *readings, double day) {
    *readings = (date_readings){{day, day, day}, false};
}

/* Three numbers, between dashes, slashes or points. */
static bool read_numeric(const char *text, date_readings *readings) {
    size_t length[3];
    long part[3];
    char mark = text[strspn(text, digits)];
    for (int i = 0; i < 3; i++) {
        length[i] = strspn(text, digits);
        if (length[i] < 1 || length[i] > 4 || length[i] == 3 || !mark || !strchr("-/.", mark))
            return false;
        part[i] = strtol(text, (char **)&text, 10);
        if (i < 2 && *text++ != mark)
            return false;
    }
    bool long_year = length[2] == 4 && part[2] >= 1000;
    if (length[0] == 4 && part[0] >= 1000) {
        set_all(readings, numeric_day(part[0], part[1], part[2], text));
    } else if (mark == '.' && (long_year || length[0] + length[1] + length[2] == 6)) {
        set_all(readings, numeric_day(part[2], part[1], part[0], text));
    } else if (long_year || length[2] == 2) {
        *readings = (date_readings){
            {numeric_day(part[2], part[1], part[0], text),
             numeric_day(part[2], part[0], part[1], text),
             long_year || length[0] != 2 ? NAN : numeric_day(part[0], part[1], part[2], text)},
            !long_year && mark != '/'};
    }
    return true;
}

static double read_with_month_name(const char *text) {
    static const char *const formats[] = {"%d %b %Y", "%d-%b-%Y",  "%b %d, %Y",
                                          "%b %d %Y", "%d. %b %Y", "%d/%b/%Y",
                                          "%Y-%b-%d", "%d-%b-%y",  "%d %b %y"};
    struct tm date = {0};
    const char *rest = isalpha((unsigned char)*text) ? strptime(text, "%a", &date) : NULL;
    text = rest ? rest + strspn(rest, ", ") : text;
    double day = NAN;
    for (size_t i = 0; i < LK_LENGTH(formats) && isnan(day); i++) {
        date = (struct tm){0};
        rest = strptime(text, formats[i], &date);
        day = rest ? day_number(date, rest) : NAN;
    }
    return day;
}

bool cell_read_date(const char *text, date_readings *readings) {
    set_all(readings, NAN);
    if (!strpbrk(text, digits) ||
        (!text[strspn(text, "0123456789-+.,eE")] && !strchr(text + 1, '-') &&
         strchr(text, '.') == strrchr(text, '.'))) /* a plain number */
        return false;
    if (!read_numeric(text, readings)) {
        double day = strchr(text, ':') ? read_time(text, 999) / SECONDS_PER_DAY : NAN;
        set_all(readings, isnan(day) && strnlen(text, 8) == 8 ? read_with_month_name(text) : day);
    }
    return !isnan(
        fmax(fmax(readings->by[DAY_FIRST], readings->by[MONTH_FIRST]), readings->by[YEAR_FIRST]));
}
