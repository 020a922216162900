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
} encoded_column;

struct table_encoder {
    table_file *table;
    int64_t width;
    size_t count;
    encoded_column columns[];
};

table_encoder *table_encoder_create(table_file *table, const json_t *columns) {
    if (!table)
        return NULL;
    size_t count = json_array_size(columns);
    table_encoder *encoder = command_allocate(1, sizeof *encoder + count * sizeof(encoded_column));
    encoder->table = table;
    encoder->count = count;
    for (size_t i = 0; i < count; i++) {
        const json_t *about = json_array_get(columns, i);
        const char *name = json_string_value(json_object_get(about, "name"));
        encoded_column *column = &encoder->columns[i];
        if (table_find(table, name ? name : "", &column->source) != LK_OK) {
            table_encoder_free(encoder);
            return NULL;
        }
        name_set_add_all(&column->categories, json_object_get(about, "categories"));
        encoder->width += lk_max64(name_set_count(&column->categories), 1);
    }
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
        return table_fail(table, source,
                          cell_is_missing(table_text(table, source)) ? "is a missing value"
                                                                     : "is not a number");
    return fabs(*value) <= FLT_MAX ? LK_OK : table_fail(table, source, "is too large for float32");
}

static lk_status encode_category(const table_file *table, const encoded_column *column,
                                 double *values) {
    int64_t index = name_set_find(&column->categories, table_text(table, column->source));
    if (index < 0)
        return table_fail(table, column->source, "is not one of the categories: %s",
                          names_text(column->categories.names).text);
    memset(values, 0, (size_t)name_set_count(&column->categories) * sizeof *values);
    values[index] = 1;
    return LK_OK;
}

lk_status table_encode(const table_encoder *encoder, double *values) {
    for (size_t i = 0; i < encoder->count; i++) {
        const encoded_column *column = &encoder->columns[i];
        int64_t categories = name_set_count(&column->categories);
        LK_TRY(categories ? encode_category(encoder->table, column, values)
                          : encode_number(encoder->table, column->source, values));
        values += lk_max64(categories, 1);
    }
    return LK_OK;
}
