/* Flags from a table, for the trainers and the `lockstep` command. That compiles these files too,
 * so they use only the public API. flags.c has the table and the values, and flags_parse.c reads
 * the command line and --config. */
#ifndef LK_TRAIN_FLAGS_H
#define LK_TRAIN_FLAGS_H

#include "lockstep/train.h"

#include <stdio.h>

/* Types beyond lk_flag_type. */
enum {
    LK_FLAG_CHOICE = 100, /* int: an index into `choices` */
    LK_FLAG_SECONDS,      /* double; written 90, 90s, 10m, 2h, 1d or 1:30:00 */
    LK_FLAG_INTERVAL,     /* lk_interval; a bare number counts steps */
    LK_FLAG_BYTES,        /* int64_t; written 512M or 2G */
    LK_FLAG_RANGE,        /* double[2]; written -1,1 */
    LK_FLAG_CONFIG,       /* const char *: a file with flags, which the command line overrides */
};

typedef struct {
    int64_t steps;
    double seconds;
} lk_interval;

typedef struct {
    const char *name;
    int type;
    void *value;
    const char *help;
    bool may_change;
    double least, most;  /* for numbers, unless both are 0 */
    const char *choices; /* between bars; for other types, the value's name in --help */
    const char *heading; /* starts a section of --help */
    char letter;         /* also -LETTER */
    bool given;
    bool asked; /* the program has read it, by lk_trainer_flag */
    char *text; /* the value in its standard form; NULL if it has none */
} lk_flag_spec;

typedef struct {
    lk_flag_spec *spec;
    size_t count;
    const char *help; /* what to type for help, if not --help */
    /* As getopt_long has it: a name may be cut short, and a value may begin with dashes. Unlike
     * there, a value given twice is refused. */
    bool like_getopt;
    bool hides_defaults; /* in --help */
} lk_flag_table;

lk_status lk_flags_add(lk_flag_table *table, lk_flag_spec spec);
void lk_flags_free(lk_flag_table *table);
lk_flag_spec *lk_flags_find(const lk_flag_table *table, const char *name);

/* Whether -h or --help is among the flags. */
bool lk_flags_ask_for_help(int argc, char **argv);
/* Text values point into the table afterwards. */
lk_status lk_flags_parse(lk_flag_table *table, int argc, char **argv);
/* Likewise, where some words are no flags: they move to argv[1] and on, and are counted. */
lk_status lk_flags_parse_operands(lk_flag_table *table, int argc, char **argv, int *operands);
/* A user's text, made fit for a message of one line. */
lk_text lk_flag_shown(const char *text);
/* Marks the flag as given. A switch takes on or off, and their like. */
lk_status lk_flag_set(lk_flag_spec *spec, const char *text);
/* Call after changing a flag's value. */
lk_status lk_flag_refresh(lk_flag_spec *spec);
/* Before parsing, so that it shows the defaults. */
void lk_flags_print_help(const lk_flag_table *table, FILE *out);

#endif
