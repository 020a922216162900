#include "tools/lockstep/name_set.h"

#include "tools/lockstep/cell.h"
#include "tools/lockstep/cell_date.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void name_set_free(name_set *set) {
    json_decref(set->names);
    json_decref(set->by_spelling);
    json_decref(set->by_key);
    json_decref(set->by_value);
    *set = (name_set){0};
}

int64_t name_set_count(const name_set *set) {
    return (int64_t)json_array_size(set->names);
}

const char *name_set_name(const name_set *set, int64_t index) {
    return json_string_value(json_array_get(set->names, (size_t)index));
}

static void enter(json_t *map, const char *text, int64_t index) {
    json_object_set_new_nocheck(map, text,
                                json_integer(json_object_get(map, text) ? NAME_AMBIGUOUS : index));
}

static int64_t look_up(const json_t *map, const char *text) {
    const json_t *index = json_object_get(map, text);
    return index ? json_integer_value(index) : NAME_ABSENT;
}

/* Empty unless it is a number that a double holds. */
static lk_text value_key(const char *name) {
    lk_text key = {""};
    cell_readings readings = cell_read(name);
    double value = isnan(readings.by_point) ? readings.by_comma : readings.by_point;
    if (fabs(value) < 0x1p53)
        snprintf(key.text, sizeof key.text, "%a", value);
    return key;
}

void name_set_add(name_set *set, const char *name) {
    if (!set->names)
        *set = (name_set){json_array(), json_object(), json_object(), json_object()};
    char *key = cell_key(name);
    enter(set->by_spelling, name, name_set_count(set));
    enter(set->by_key, key, name_set_count(set));
    lk_text value = value_key(name);
    if (*value.text)
        enter(set->by_value, value.text, name_set_count(set));
    json_array_append_new(set->names, json_string_nocheck(name));
    free(key);
}

void name_set_add_all(name_set *set, const json_t *names) {
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        name_set_add(set, name ? name : "");
    }
}

int64_t name_set_find_exactly(const name_set *set, const char *name) {
    return look_up(set->by_spelling, name);
}

int64_t name_set_find(const name_set *set, const char *name) {
    int64_t index = name_set_find_exactly(set, name);
    if (index != NAME_ABSENT)
        return index;
    char *key = cell_key(name);
    index = look_up(set->by_key, key);
    free(key);
    return index;
}

int64_t name_set_find_value(const name_set *set, const char *name) {
    int64_t index = name_set_find(set, name);
    return index == NAME_ABSENT ? look_up(set->by_value, value_key(name).text) : index;
}

typedef struct {
    const char *name;
    char *key;
    double number; /* infinite for a word */
} sort_entry;

static int by_key(const void *first, const void *second) {
    const sort_entry *a = first, *b = second;
    if (a->number != b->number)
        return a->number < b->number ? -1 : 1;
    int order = strverscmp(a->key, b->key);
    return order ? order : strcmp(a->name, b->name);
}

json_t *name_set_sorted(const name_set *set) {
    size_t count = json_array_size(set->names);
    sort_entry *entries = command_allocate(count, sizeof *entries);
    for (size_t i = 0; i < count; i++) {
        const char *name = name_set_name(set, (int64_t)i);
        date_readings date;
        bool is_day = cell_read_date(name, &date) && date.by[DAY_FIRST] == date.by[YEAR_FIRST] &&
                      date.by[DAY_FIRST] == date.by[MONTH_FIRST];
        double number = is_day ? date.by[DAY_FIRST] : cell_read(name).by_point;
        entries[i] = (sort_entry){name, cell_key(name), fmin(number, INFINITY)};
    }
    qsort(entries, count, sizeof *entries, by_key);
    json_t *sorted = json_array();
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(sorted, json_string_nocheck(entries[i].name));
        free(entries[i].key);
    }
    free(entries);
    return sorted;
}

lk_text names_text(const json_t *names) {
    lk_text list = {""};
    size_t length = 0;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        bool full = length > 70;
        length += (size_t)snprintf(list.text + length, sizeof list.text - length, "%s%.110s",
                                   i ? ", " : "",
                                   full ? "..." : command_printable(name ? name : "?").text);
        if (full)
            break;
    }
    return list;
}
