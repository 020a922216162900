/* Names of columns or of categories, numbered from 0 and found by their spelling or cell_key. */
#ifndef LK_TOOLS_NAME_SET_H
#define LK_TOOLS_NAME_SET_H

#include "tools/lockstep/command.h"

#include <jansson.h>

enum { NAME_ABSENT = -1, NAME_AMBIGUOUS = -2 };

/* A zeroed one is empty. */
typedef struct {
    json_t *names; /* an array, in the order of adding */
    json_t *by_spelling, *by_key, *by_value;
} name_set;

void name_set_free(name_set *set);
int64_t name_set_count(const name_set *set);
const char *name_set_name(const name_set *set, int64_t index);
/* `name` is UTF-8. */
void name_set_add(name_set *set, const char *name);
/* Adds the strings of a JSON array. */
void name_set_add_all(name_set *set, const json_t *names);

/* A name's number, or NAME_ABSENT. */
int64_t name_set_find_exactly(const name_set *set, const char *name);
/* Failing that, the number of the one name with the same key, or NAME_AMBIGUOUS if several have. */
int64_t name_set_find(const name_set *set, const char *name);
/* Failing that, the one name that is the same number, as 2.5 is 2.50 and 1234 is 01234. */
int64_t name_set_find_value(const name_set *set, const char *name);

/* A new array of the names in the order of their keys, where 9 comes before 10. */
json_t *name_set_sorted(const name_set *set);

/* The first strings of a JSON array, between commas, for a message. */
lk_text names_text(const json_t *names);

#endif
