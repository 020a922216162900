#include "src/train/flags.h"

#include "src/core/c_locale.h"
#include "src/core/error.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

lk_flag_spec *lk_flags_find(const lk_flag_table *table, const char *name) {
    for (size_t i = 0; i < table->count; i++)
        if (strcmp(table->spec[i].name, name) == 0)
            return &table->spec[i];
    return NULL;
}

lk_status lk_flags_add(lk_flag_table *table, lk_flag_spec spec) {
    lk_flag_spec *more = reallocarray(table->spec, table->count + 1, sizeof spec);
    if (!more)
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory for the flag --%s", spec.name);
    table->spec = more;
    table->spec[table->count++] = spec;
    return lk_flag_refresh(&table->spec[table->count - 1]);
}

void lk_flags_free(lk_flag_table *table) {
    for (size_t i = 0; i < table->count; i++)
        free(table->spec[i].text);
    free(table->spec);
}

/* The choice with that index, and its length; NULL past the last. */
static const char *choice_at(const char *choices, int index, int *length) {
    for (; index > 0; index--)
        if (!(choices = strchr(choices, '|')) || !*++choices)
            return NULL;
    *length = (int)strcspn(choices, "|");
    return choices;
}

static void print_number(FILE *out, double value) {
    char text[32];
    snprintf(text, sizeof text, "%.15g", value);
    fprintf(out, "%.*g", strtod(text, NULL) == value ? 15 : 17, value);
}

static void print_value(FILE *out, const lk_flag_spec *spec) {
    const void *value = spec->value;
    const lk_interval *interval = value;
    const lk_sizes *sizes = value;
    int length = 0;
    switch (spec->type) {
    case LK_FLAG_SWITCH:
        fputs(*(const bool *)value ? "on" : "off", out);
        break;
    case LK_FLAG_INTEGER:
    case LK_FLAG_BYTES:
        if (*(const int64_t *)value >= 0 || spec->least < 0)
            fprintf(out, "%" PRId64, *(const int64_t *)value);
        break;
    case LK_FLAG_NUMBER:
    case LK_FLAG_SECONDS:
        print_number(out, *(const double *)value);
        break;
    case LK_FLAG_TEXT:
    case LK_FLAG_CONFIG:
        fputs(*(char *const *)value ? *(char *const *)value : "", out);
        break;
    case LK_FLAG_SIZES:
        for (int i = 0; i < sizes->count; i++)
            fprintf(out, "%s%" PRId64, i ? "," : "", sizes->size[i]);
        break;
    case LK_FLAG_CHOICE: {
        const char *choice = choice_at(spec->choices, *(const int *)value, &length);
        fprintf(out, "%.*s", length, choice);
        break;
    }
    case LK_FLAG_INTERVAL:
        print_number(out, interval->steps ? (double)interval->steps : interval->seconds);
        fputs(interval->steps ? "" : "s", out);
        break;
    default:
        print_number(out, ((const double *)value)[0]);
        fputc(',', out);
        print_number(out, ((const double *)value)[1]);
    }
}

lk_status lk_flag_refresh(lk_flag_spec *spec) {
    LK_C_LOCALE;
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (out)
        print_value(out, spec);
    if (!out || fclose(out) != 0)
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory for the flag --%s", spec->name);
    free(spec->text);
    spec->text = text;
    if (length == 0 && !spec->given) {
        free(text);
        spec->text = NULL;
    } else if ((spec->type == LK_FLAG_TEXT || spec->type == LK_FLAG_CONFIG) && spec->given) {
        *(const char **)spec->value = text;
    }
    return LK_OK;
}

/* These move `*text` past what they read. */
static bool read_integer(const char **text, int64_t *value) {
    char *end;
    errno = 0;
    *value = strtoll(*text, &end, 10);
    bool valid = end != *text && errno == 0;
    *text = end;
    return valid;
}

static bool read_number(const char **text, double *value) {
    char *end;
    *value = strtod(*text, &end);
    bool valid = end != *text && !isnan(*value);
    *text = end;
    return valid;
}

/* A number and perhaps one of `units`, which multiplies it by the matching factor. */
static bool read_scaled(const char **text, const char *units, const double *factors,
                        double *value) {
    if (!read_number(text, value) || *value < 0 || !isfinite(*value))
        return false;
    const char *unit = **text ? strchr(units, tolower((unsigned char)**text)) : NULL;
    if (unit) {
        *value *= factors[unit - units];
        ++*text;
    }
    return true;
}

static bool parse_seconds(const char *text, double *seconds) {
    if (!strchr(text, ':'))
        return read_scaled(&text, "smhd", (double[]){1, 60, 3600, 86400}, seconds) && !*text;
    int64_t part;
    *seconds = 0;
    for (int parts = 0; parts < 3 && read_integer(&text, &part) && part >= 0; parts++) {
        *seconds = *seconds * 60 + (double)part;
        if (*text != ':')
            return !*text;
        text++;
    }
    return false;
}

static bool parse_sizes(const char *text, lk_sizes *sizes) {
    sizes->count = 0;
    if (!*text || strcmp(text, "none") == 0)
        return true;
    while (sizes->count < (int)LK_LENGTH(sizes->size)) {
        int64_t *size = &sizes->size[sizes->count++];
        if (!read_integer(&text, size) || *size < 1 || *size > INT32_MAX)
            return false;
        if (*text != ',')
            return !*text;
        text++;
    }
    return false;
}

static bool parse_choice(const char *text, const char *choices, int *index) {
    int length;
    const char *choice;
    for (*index = 0; (choice = choice_at(choices, *index, &length)); ++*index)
        if (strncasecmp(text, choice, (size_t)length) == 0 && !text[length])
            return true;
    return false;
}

static bool in_range(const lk_flag_spec *spec, double value) {
    if (spec->least == 0 && spec->most == 0)
        return isfinite(value) && (spec->type == LK_FLAG_NUMBER || value >= 0);
    return isfinite(value) && value >= spec->least && value <= spec->most;
}

/* NULL on success, otherwise what was expected. */
static const char *parse_value(lk_flag_spec *spec, const char *text) {
    int64_t *integer = spec->value;
    double *number = spec->value, scaled;
    lk_interval *interval = spec->value;
    int word;
    switch (spec->type) {
    case LK_FLAG_SWITCH:
        if (!parse_choice(text, "off|on|false|true|no|yes|0|1", &word))
            return "on, off or no value";
        *(bool *)spec->value = word % 2;
        return NULL;
    case LK_FLAG_INTEGER:
        if (read_integer(&text, integer) && !*text && in_range(spec, (double)*integer))
            return NULL;
        return spec->least || spec->most ? "a whole number" : "a whole number that is not negative";
    case LK_FLAG_NUMBER:
        return read_number(&text, number) && !*text && in_range(spec, *number) ? NULL : "a number";
    case LK_FLAG_TEXT:
    case LK_FLAG_CONFIG:
        *(const char **)spec->value = text;
        return NULL;
    case LK_FLAG_SIZES:
        return parse_sizes(text, spec->value) ? NULL : "up to 64 positive sizes, such as 512,512";
    case LK_FLAG_CHOICE:
        return parse_choice(text, spec->choices, spec->value) ? NULL : spec->choices;
    case LK_FLAG_SECONDS:
        return parse_seconds(text, number) ? NULL : "a time such as 90, 10m, 2h or 1:30:00";
    case LK_FLAG_INTERVAL:
        *interval = (lk_interval){0};
        if (*text && !text[strspn(text, "0123456789")] ? read_integer(&text, &interval->steps)
                                                       : parse_seconds(text, &interval->seconds))
            return NULL;
        return "a number of steps, or a time such as 10m";
    case LK_FLAG_BYTES:
        if (!read_scaled(&text, "kmgt", (double[]){0x1p10, 0x1p20, 0x1p30, 0x1p40}, &scaled) ||
            (*text && strcasecmp(text, "b") != 0 && strcasecmp(text, "ib") != 0) || scaled > 0x1p62)
            return "a size such as 512M or 2G";
        *integer = (int64_t)scaled;
        return NULL;
    default:
        if (read_number(&text, &number[0]) && *text++ == ',' && read_number(&text, &number[1]) &&
            !*text && number[0] <= number[1])
            return NULL;
        return "two rising numbers, such as -1,1";
    }
}

lk_text lk_flag_shown(const char *text) {
    enum { LONGEST = 100 };
    lk_text shown = {""};
    size_t length = strnlen(text, LONGEST + 1);
    bool cut = length > LONGEST;
    while (cut && length > 0 && (text[length] & 0xC0) == 0x80) /* within a UTF-8 character */
        length--;
    for (size_t i = 0; i < length; i++)
        shown.text[i] = (unsigned char)text[i] < ' ' || text[i] == 127 ? '?' : text[i];
    if (cut && text[length])
        memcpy(shown.text + length, "...", 4);
    return shown;
}

lk_status lk_flag_set(lk_flag_spec *spec, const char *text) {
    LK_C_LOCALE;
    const char *expected = parse_value(spec, text);
    if (expected && (spec->least || spec->most) && isfinite(spec->most))
        return lk_fail(LK_BAD_INPUT, "--%s needs %s from %.15g to %.15g, not '%s'", spec->name,
                       expected, spec->least, spec->most, lk_flag_shown(text).text);
    if (expected)
        return lk_fail(LK_BAD_INPUT, "--%s needs %s, not '%s'", spec->name, expected,
                       lk_flag_shown(text).text);
    spec->given = true;
    return lk_flag_refresh(spec);
}

static const char *placeholder(const lk_flag_spec *spec) {
    if (spec->choices)
        return spec->choices;
    switch (spec->type) {
    case LK_FLAG_SWITCH:
        return "";
    case LK_FLAG_INTEGER:
        return "N";
    case LK_FLAG_NUMBER:
        return "X";
    case LK_FLAG_SIZES:
        return "N,N,...";
    case LK_FLAG_SECONDS:
        return "TIME";
    case LK_FLAG_INTERVAL:
        return "N|TIME";
    case LK_FLAG_BYTES:
        return "SIZE";
    case LK_FLAG_RANGE:
        return "LOW,HIGH";
    default:
        return "TEXT";
    }
}

void lk_flags_print_help(const lk_flag_table *table, FILE *out) {
    enum { HELP_COLUMN = 28 };
    for (size_t i = 0; i < table->count; i++) {
        const lk_flag_spec *spec = &table->spec[i];
        if (spec->heading)
            fprintf(out, "\n%s:\n", spec->heading);
        int width = spec->letter ? fprintf(out, "  -%c, ", spec->letter) : fprintf(out, "  ");
        width += fprintf(out, "--%s %s", spec->name, placeholder(spec));
        if (width >= HELP_COLUMN) {
            fputc('\n', out);
            width = 0;
        }
        fprintf(out, "%*s", HELP_COLUMN - width, "");
        for (const char *c = spec->help; c && *c; c++)
            fprintf(out, "%c%*s", *c, *c == '\n' ? HELP_COLUMN : 0, "");
        bool has_default = !table->hides_defaults && spec->text && spec->type != LK_FLAG_SWITCH &&
                           spec->type != LK_FLAG_RANGE && strcmp(spec->text, "0") != 0 &&
                           strcmp(spec->text, "0s") != 0;
        if (has_default)
            fprintf(out, " (%s)", spec->text);
        fputc('\n', out);
    }
}
