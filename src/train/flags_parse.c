/* Reads flags from the command line, and from the file that --config names. */
#include "src/train/flags.h"

#include "src/core/error.h"

#include <ctype.h>
#include <errno.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_NAME = 64, MOST_CONFIG_BYTES = 1 << 20 };

static const char blanks[] = " \t";

static const char *help_of(const lk_flag_table *table) {
    return table->help ? table->help : "--help";
}

static lk_flag_spec *find_named(const lk_flag_table *table, const char *name) {
    lk_flag_spec *spec = lk_flags_find(table, name);
    int matches = spec != NULL;
    if (!spec && table->like_getopt && *name)
        for (size_t i = 0; i < table->count; i++)
            if (strncmp(table->spec[i].name, name, strlen(name)) == 0 && matches++ == 0)
                spec = &table->spec[i];
    if (matches == 1)
        return spec;
    return LK_FAIL_NULL(LK_BAD_INPUT, "%s --%s; see %s",
                        matches ? "several flags begin with" : "there is no flag",
                        lk_flag_shown(name).text, help_of(table));
}

/* For a word that begins with a dash. `*value` is the rest of it, or NULL. */
static lk_flag_spec *find_for_word(const lk_flag_table *table, const char *word,
                                   const char **value) {
    if (strncmp(word, "--", 2) == 0) {
        char name[LONGEST_NAME];
        const char *equals = strchr(word, '=');
        *value = equals ? equals + 1 : NULL;
        snprintf(name, sizeof name, "%.*s", (int)strcspn(word + 2, "="), word + 2);
        return find_named(table, name);
    }
    for (size_t i = 0; word[0] == '-' && word[1] && i < table->count; i++) {
        if (table->spec[i].letter == word[1]) {
            *value = word[2] ? word + 2 : NULL;
            return &table->spec[i];
        }
    }
    return LK_FAIL_NULL(LK_BAD_INPUT, "'%s' is not a flag; see %s", lk_flag_shown(word).text,
                        help_of(table));
}

static lk_status read_command_line(lk_flag_table *table, int argc, char **argv, int *operands) {
    bool only_operands = false;
    for (int i = 1; i < argc; i++) {
        if (operands && !only_operands && strcmp(argv[i], "--") == 0) {
            only_operands = true;
            continue;
        }
        if (operands && (only_operands || argv[i][0] != '-' || !argv[i][1])) {
            argv[++*operands] = argv[i];
            continue;
        }
        const char *value;
        lk_flag_spec *spec = find_for_word(table, argv[i], &value);
        if (!spec)
            return LK_BAD_INPUT;
        if (spec->type == LK_FLAG_SWITCH)
            value = value ? value : "on";
        else if (spec->given && table->like_getopt)
            return lk_fail(LK_BAD_INPUT, "--%s is given twice", spec->name);
        else if (!value && i + 1 < argc &&
                 (table->like_getopt || strncmp(argv[i + 1], "--", 2) != 0))
            value = argv[++i];
        if (!value)
            return lk_fail(LK_BAD_INPUT, "--%s needs a value", spec->name);
        LK_TRY(lk_flag_set(spec, value));
    }
    return LK_OK;
}

typedef enum { NOT_SET, ON_COMMAND_LINE, IN_FILE } flag_source;

typedef struct {
    lk_flag_table *table;
    flag_source *source; /* of each flag */
} config;

/* `value` is NULL if there is none. */
static lk_status configure(config *c, char *name, const char *value) {
    name += strspn(name, "-");
    if (!lk_flags_find(c->table, name))
        for (char *letter = name; *letter; letter++)
            *letter = *letter == '_' ? '-' : (char)tolower((unsigned char)*letter);
    lk_flag_spec *spec = find_named(c->table, name);
    if (!spec)
        return LK_BAD_INPUT;
    flag_source *source = &c->source[spec - c->table->spec];
    if (spec->type == LK_FLAG_CONFIG)
        return lk_fail(LK_BAD_INPUT, "one --config cannot name another");
    if (*source == IN_FILE)
        return lk_fail(LK_BAD_INPUT, "--%s is given twice", spec->name);
    if (!value && spec->type != LK_FLAG_SWITCH)
        return lk_fail(LK_BAD_INPUT, "--%s needs a value", spec->name);
    if (*source == ON_COMMAND_LINE)
        return LK_OK;
    *source = IN_FILE;
    return lk_flag_set(spec, value ? value : "on");
}

static bool ends_line(const char *text) {
    return !*text || *text == '#' || (*text == '\\' && !text[1 + strspn(text + 1, blanks)]);
}

/* Cuts a value out of `*rest`, which moves past it. Without quotes it may hold blanks, and ends at
 * a comment or at the next --flag. */
static lk_status cut_value(char **rest, char **value) {
    char *text = *rest, *end = text;
    *value = NULL;
    if (*text == '"' || *text == '\'') {
        if (!(end = strchr(text + 1, *text)))
            return lk_fail(LK_BAD_INPUT, "a quote is not closed");
        *value = text + 1;
    } else {
        for (char *word = text; !ends_line(word) && strncmp(word, "--", 2) != 0;
             word = end + strspn(end, blanks)) {
            end = word + strcspn(word, blanks);
            *value = text;
        }
    }
    if (*value) {
        *rest = end + (*end != '\0');
        *end = '\0';
    }
    return LK_OK;
}

/* NAME VALUE, NAME = VALUE or NAME: VALUE; or flags as on the command line. */
static lk_status read_line(config *c, char *rest) {
    for (char *letter = rest; *letter && *letter != '"' && *letter != '\''; letter++)
        if (strncmp(letter, "\u00a0", 2) == 0) /* a no-break space, as pasted from a web page */
            letter[0] = letter[1] = ' ';
    for (rest += strspn(rest, blanks); !ends_line(rest); rest += strspn(rest, blanks)) {
        char name[LONGEST_NAME], *value;
        size_t length = strcspn(rest, " \t=:");
        snprintf(name, sizeof name, "%.*s", (int)length, rest);
        rest += length + strspn(rest + length, blanks);
        if (*rest == '=' || *rest == ':')
            rest += 1 + strspn(rest + 1, blanks);
        LK_TRY(cut_value(&rest, &value));
        LK_TRY(configure(c, name, value));
    }
    return LK_OK;
}

static lk_status read_lines(config *c, const char *path, char *text) {
    for (int line = 1; *text; line++) {
        char *end = text + strcspn(text, "\r\n");
        char *next = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        lk_status status = read_line(c, text);
        if (status != LK_OK)
            return lk_fail(status, "%s, line %d: %s", path, line, lk_error());
        text = next;
    }
    return LK_OK;
}

/* A list becomes its items between commas. */
static bool print_json(FILE *out, const json_t *value, bool may_be_list) {
    bool plain = !json_is_object(value) && !json_is_array(value) && !json_is_null(value);
    double number = json_number_value(value);
    if (json_is_string(value))
        fputs(json_string_value(value), out);
    else if (json_is_real(value) && fabs(number) < 0x1p53 && number == floor(number))
        fprintf(out, "%lld", (long long)number);
    else if (plain)
        json_dumpf(value, out, JSON_ENCODE_ANY);
    bool printed = plain || (json_is_array(value) && may_be_list);
    for (size_t i = 0; printed && i < json_array_size(value); i++) {
        fputs(i ? "," : "", out);
        printed = print_json(out, json_array_get(value, i), false);
    }
    return printed;
}

static lk_status read_member(config *c, const char *key, const json_t *value) {
    char name[LONGEST_NAME], *text = NULL;
    size_t length;
    snprintf(name, sizeof name, "%s", key);
    FILE *out = open_memstream(&text, &length);
    bool printed = out && print_json(out, value, true);
    lk_status status =
        !out || fclose(out) != 0 ? lk_fail(LK_OUT_OF_MEMORY, "out of host memory")
        : printed                ? configure(c, name, text)
                  : lk_fail(LK_BAD_INPUT, "'%s' is no text, number, switch or list of them",
                            lk_flag_shown(key).text);
    free(text);
    return status;
}

static lk_status read_json(config *c, const char *path, const char *text) {
    json_error_t error;
    json_auto_t *object = json_loads(text, JSON_REJECT_DUPLICATES, &error);
    if (!object)
        return lk_fail(LK_BAD_INPUT, "%s, line %d: not JSON in UTF-8: %s", path, error.line,
                       error.text);
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        lk_status status = read_member(c, key, value);
        if (status != LK_OK)
            return lk_fail(status, "%s: %s", path, lk_error());
    }
    return LK_OK;
}

/* `text` has room for the longest file and two more bytes. */
static lk_status read_config(config *c, const char *path, char *text) {
    FILE *file = fopen(path, "rbe");
    size_t length = file ? fread(text, 1, MOST_CONFIG_BYTES + 1, file) : 0;
    int error = !file || ferror(file) ? errno : 0;
    if (file)
        fclose(file);
    if (error)
        return lk_fail(LK_BAD_INPUT, "cannot read --config %s: %s", path, strerror(error));
    if (length == 0 && strcmp(path, "/dev/null") != 0)
        return lk_fail(LK_BAD_INPUT, "--config %s is empty", path);
    if (length > MOST_CONFIG_BYTES)
        return lk_fail(LK_BAD_INPUT, "--config %s is longer than the limit of 1 MiB", path);
    if (strlen(text) < length)
        return lk_fail(LK_BAD_INPUT,
                       "--config %s is not text in UTF-8; if it is UTF-16, save it again", path);
    text += strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    return text[strspn(text, " \t\r\n")] == '{' ? read_json(c, path, text)
                                                : read_lines(c, path, text);
}

lk_status lk_flags_parse_operands(lk_flag_table *table, int argc, char **argv, int *operands) {
    if (operands)
        *operands = 0;
    LK_TRY(read_command_line(table, argc, argv, operands));
    const lk_flag_spec *file = NULL;
    for (size_t i = 0; i < table->count; i++)
        if (table->spec[i].type == LK_FLAG_CONFIG && table->spec[i].given)
            file = &table->spec[i];
    if (!file)
        return LK_OK;
    config c = {table, calloc(table->count, sizeof *c.source)};
    char *text = calloc(MOST_CONFIG_BYTES + 2, 1);
    for (size_t i = 0; c.source && i < table->count; i++)
        c.source[i] = table->spec[i].given ? ON_COMMAND_LINE : NOT_SET;
    lk_status status = c.source && text ? read_config(&c, file->text, text)
                                        : lk_fail(LK_OUT_OF_MEMORY, "out of host memory");
    free(c.source);
    free(text);
    return status;
}

lk_status lk_flags_parse(lk_flag_table *table, int argc, char **argv) {
    return lk_flags_parse_operands(table, argc, argv, NULL);
}

bool lk_flags_ask_for_help(int argc, char **argv) {
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++)
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0)
            return true;
    return false;
}
