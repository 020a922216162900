/* Command-line flags, from a table. */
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
    const char *choices; /* between bars */
    const char *heading; /* starts a section of --help */
    bool given;
    char *text; /* the value in its standard form; NULL if it has none */
} lk_flag_spec;

typedef struct {
    lk_flag_spec *spec;
    size_t count, capacity;
} lk_flag_table;

lk_status lk_flags_add(lk_flag_table *table, lk_flag_spec spec);
void lk_flags_free(lk_flag_table *table);
lk_flag_spec *lk_flags_find(const lk_flag_table *table, const char *name);

/* Text values point into the table afterwards. */
lk_status lk_flags_parse(lk_flag_table *table, int argc, char **argv);
/* Call after changing a flag's value. */
lk_status lk_flag_refresh(lk_flag_spec *spec);
/* Before parsing, so that it shows the defaults. */
void lk_flags_print_help(const lk_flag_table *table, FILE *out);

#endif
