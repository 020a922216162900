#include "tools/lockstep/cell.h"

#include "tools/lockstep/cell_date.h"
#include "tools/lockstep/command.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { MAX_NUMBER_BYTES = 400 };

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define SPACES " ", "\u00a0", "\u202f", "\u2009"
static const char *const minus_signs[] = {"-", "\u2212", "\u2013", NULL};
static const char *const currencies[] = {"$", "\u20ac", "\u00a3", "\u00a5", NULL};
static const char *const spaces[] = {SPACES, NULL};

/* Copies the parts of a number that strtod understands. */
typedef struct {
    const char *next;
    char *end;
} scanner;

static bool accept(scanner *in, const char *const *words) {
    for (; *in->next && *words; words++) {
        if (**words == *in->next && strncmp(in->next, *words, strlen(*words)) == 0) {
            in->next += strlen(*words);
            return true;
        }
    }
    return false;
}

static bool accept_char(scanner *in, char c) {
    bool found = *in->next == c;
    in->next += found;
    return found;
}

static int copy_digits(scanner *in) {
    int count = 0;
    for (; isdigit((unsigned char)*in->next); count++)
        *in->end++ = *in->next++;
    return count;
}

/* Digits, perhaps in groups of three. The number of those before the first group. */
static int copy_whole_part(scanner *in, char mark) {
    bool zero = *in->next == '0';
    int count = copy_digits(in);
    while (count >= 1 && count <= 3 && !zero) {
        scanner group = *in;
        if (!accept(&group, WORDS(mark == '.' ? "," : ".", "'", "\u2019", SPACES)) ||
            copy_digits(&group) != 3)
            break;
        *in = group;
    }
    return count;
}

/* Fortran writes D for E, and neither before an exponent of three digits. */
static void copy_exponent(scanner *in, int decimals) {
    scanner exponent = *in;
    bool fortran = accept(&exponent, WORDS("D", "d"));
    bool bare = !fortran && !accept(&exponent, WORDS("E", "e"));
    bool negative = accept(&exponent, minus_signs);
    bool has_sign = negative || accept_char(&exponent, '+');
    *exponent.end++ = 'e';
    *exponent.end++ = negative ? '-' : '+';
    int digits = copy_digits(&exponent);
    if (bare ? has_sign && digits == 3 && decimals >= 3
             : digits > 0 && (has_sign || !fortran || decimals >= 0))
        *in = exponent;
}

static double read_number(const char *text, char mark) {
    char plain[MAX_NUMBER_BYTES + 8];
    scanner in = {text, plain};
    bool brackets = accept_char(&in, '(');
    int minuses = brackets + (accept_char(&in, '+') ? 0 : accept(&in, minus_signs));
    if (accept(&in, currencies)) {
        accept(&in, spaces);
        minuses += accept(&in, minus_signs);
    }
    int digits = copy_whole_part(&in, mark), decimals = -1;
    if (accept_char(&in, mark)) {
        *in.end++ = '.';
        digits += decimals = copy_digits(&in);
    }
    copy_exponent(&in, decimals);
    *in.end = '\0';
    accept(&in, spaces);
    bool percent = !accept(&in, currencies) && accept_char(&in, '%');
    minuses += accept_char(&in, '-');
    if (digits == 0 || minuses > 1 || brackets != accept_char(&in, ')') || *in.next)
        return NAN;
    double value = strtod(plain, NULL) / (percent ? 100 : 1);
    return minuses ? -value : value;
}

/* Nearly all numbers are like -12.5. With at most 15 digits, both they and a power of ten are
 * exact, so one division rounds as strtod does. False for all else, and for 1.234. */
static bool read_plain_number(const char *text, cell_readings *readings) {
    const char *first = text + (*text == '-'), *mark = NULL, *c = first;
    int64_t digits = 0, power = 1;
    for (; *c && c - first < 15; c++) {
        if (*c >= '0' && *c <= '9') {
            digits = 10 * digits + (*c - '0');
            power *= mark ? 10 : 1;
        } else if (!mark && (*c == '.' || *c == ',')) {
            mark = c;
        } else {
            return false;
        }
    }
    if (*c || c - first <= (mark != NULL) || (power == 1000 && *first != '0'))
        return false;
    double value = (*text == '-' ? -1.0 : 1.0) * (double)digits / (double)power;
    *readings =
        (cell_readings){mark && *mark == ',' ? NAN : value, mark && *mark == '.' ? NAN : value};
    return true;
}

cell_readings cell_read(const char *text) {
    cell_readings plain;
    if (read_plain_number(text, &plain))
        return plain;
    if (strnlen(text, MAX_NUMBER_BYTES) == MAX_NUMBER_BYTES)
        return (cell_readings){NAN, NAN};
    /* Full-width digits, as East Asian keyboards type them. */
    char *narrow =
        strstr(text, "\xef\xbc") ? (char *)utf8proc_NFKC((const utf8proc_uint8_t *)text) : NULL;
    text = narrow && strlen(narrow) < MAX_NUMBER_BYTES ? narrow : text;
    double by_point = read_number(text, '.');
    double by_comma = strpbrk(text, ".,") ? read_number(text, ',') : by_point;
    free(narrow);
    return (cell_readings){by_point, by_comma};
}

bool cell_is_number(const char *text) {
    cell_readings readings = cell_read(text);
    return !isnan(readings.by_point) || !isnan(readings.by_comma) || cell_is_date(text);
}

bool cell_is_date(const char *text) {
    cell_readings plain;
    return !read_plain_number(text, &plain) && cell_read_date(text, &(date_readings){0});
}

bool cell_is_missing(const char *text) {
    static const char *const words[] = {"",        "?",     "na",    "n/a",    "#n/a",
                                        "nan",     "-nan",  "null",  "<na>",   "#div/0!",
                                        "#value!", "#ref!", "#num!", "#name?", "#null!"};
    if (isdigit((unsigned char)text[*text == '-']))
        return false;
    for (size_t i = 0; i < LK_LENGTH(words); i++)
        if (strcasecmp(text, words[i]) == 0)
            return true;
    return strcmp(text, "NaT") == 0;
}

/* A column of whole numbers gets decimals as soon as pandas or NumPy has held it as floats. */
static char *key_of_whole_number(const char *text) {
    if (!strpbrk(text, ".,") || text[strspn(text, "0123456789+-.,eE")])
        return NULL;
    cell_readings readings = cell_read(text);
    double value = isnan(readings.by_point) ? readings.by_comma : readings.by_point;
    return value == floor(value) && fabs(value) < 0x1p53 ? command_format("%.0f", value + 0.0)
                                                         : NULL;
}

char *cell_key(const char *text) {
    char *whole = key_of_whole_number(text);
    if (whole)
        return whole;
    bool ascii = true;
    for (const char *c = text; *c; c++)
        ascii &= isascii((unsigned char)*c) != 0;
    char *key = ascii ? NULL : (char *)utf8proc_NFKC_Casefold((const utf8proc_uint8_t *)text);
    if (!key) /* also for a name on the command line that is not UTF-8 */
        key = strcpy(command_allocate(strlen(text) + 1, 1), text);
    char *end = key;
    for (const char *c = key; *c; c++) {
        if ((unsigned char)*c > ' ')
            *end++ = (char)tolower((unsigned char)*c);
        else if (end > key && end[-1] != ' ')
            *end++ = ' ';
    }
    end -= end > key && end[-1] == ' ';
    end -= end > key + 1 && end[-1] == '.' && isalpha((unsigned char)end[-2]);
    *end = '\0';
    return key;
}
