/* Turns a table's rows into numbers, as a schema says. */
#include "tools/lockstep/table.h"

#include "tools/lockstep/cell.h"
#include "tools/lockstep/name_set.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    size_t source;
    name_set categories; /* empty for numbers */
    double fill;         /* NAN if a gap is refused; a gap among categories is none of them */
    bool is_mark;        /* 1 where the source has a gap, otherwise 0 */
} encoded_column;

struct table_encoder {
    table_file *table;
    int64_t width;
    size_t count;
    encoded_column columns[];
};

/* A name that is not in the table is found by its likeness, but t must not get the column of T.
 * `taken` has the name that each of the table's columns is read for. */
static lk_status find_column(const table_file *table, const char *name, const char **taken,
                             size_t *source) {
    LK_TRY(table_find(table, name, source));
    const table_facts *facts = table_describe(table);
    if (taken[*source] && strcmp(taken[*source], name) != 0)
        return lk_fail(LK_BAD_INPUT, "%s has one column '%s', but both '%s' and '%s' are needed",
                       facts->path, command_printable(facts->names[*source]).text,
                       command_printable(taken[*source]).text, command_printable(name).text);
    taken[*source] = name;
    return LK_OK;
}

table_encoder *table_encoder_create(table_file *table, const json_t *columns) {
    if (!table)
        return NULL;
    size_t count = json_array_size(columns);
    table_encoder *encoder = command_allocate(1, sizeof *encoder + count * sizeof(encoded_column));
    encoder->table = table;
    encoder->count = count;
    const char **taken = command_allocate(table_describe(table)->columns, sizeof *taken);
    for (size_t i = 0; i < count; i++) {
        const json_t *about = json_array_get(columns, i);
        const char *name = json_string_value(json_object_get(about, "name"));
        const char *marked = json_string_value(json_object_get(about, "marks"));
        const json_t *fill = json_object_get(about, "fill");
        encoded_column *column = &encoder->columns[i];
        column->fill = fill ? json_number_value(fill) : NAN;
        column->is_mark = marked != NULL;
        name = marked ? marked : name;
        if (find_column(table, name ? name : "", taken, &column->source) != LK_OK) {
            free(taken);
            table_encoder_free(encoder);
            return NULL;
        }
        name_set_add_all(&column->categories, json_object_get(about, "categories"));
        encoder->width += lk_max64(name_set_count(&column->categories), 1);
    }
    free(taken);
    return encoder;
}

void table_encoder_free(table_encoder *encoder) {
    for (size_t i = 0; encoder && i < encoder->count; i++)
        name_set_free(&encoder->columns[i].categories);
    free(encoder);
}

int64_t table_encoder_width(const table_encoder *encoder) {
    return encoder->width;
}

static lk_status encode_number(table_file *table, size_t source, double *value) {
    LK_TRY(table_number(table, source, value));
    if (isnan(*value))
        return table_fail(table, source, "is not a number");
    return fabs(*value) <= FLT_MAX ? LK_OK : table_fail(table, source, "is too large for float32");
}

static lk_status encode_cell(table_file *table, const encoded_column *column, double *values,
                             bool keep_gaps) {
    const char *text = table_text(table, column->source);
    int64_t count = name_set_count(&column->categories);
    int64_t index = count ? name_set_find_value(&column->categories, text) : NAME_ABSENT;
    bool missing = index < 0 && cell_is_missing(text);
    memset(values, 0, (size_t)lk_max64(count, 1) * sizeof *values);
    if (column->is_mark)
        *values = missing;
    else if (index >= 0)
        values[index] = 1;
    else if (!missing && count)
        return table_fail(table, column->source, "is not one of the categories: %s",
                          names_text(column->categories.names).text);
    else if (!missing)
        return encode_number(table, column->source, values);
    else if (!isnan(column->fill))
        *values = count ? 0 : column->fill;
    else if (keep_gaps)
        *values = NAN;
    else
        return table_fail(table, column->source,
                          "is a missing value; fill it in, or give --fill-missing, or predict's "
                          "--skip-incomplete to leave its row blank");
    return LK_OK;
}

lk_status table_encode(const table_encoder *encoder, double *values, bool keep_gaps) {
    for (size_t i = 0; i < encoder->count; i++) {
        LK_TRY(encode_cell(encoder->table, &encoder->columns[i], values, keep_gaps));
        values += lk_max64(name_set_count(&encoder->columns[i].categories), 1);
    }
    return LK_OK;
}
