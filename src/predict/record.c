#include "src/predict/record.h"

#include "src/data/dataset.h"
#include "src/predict/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* In a user's own datasets, a scale_factor is packing, and says nothing about other files. */
static json_t *describe_field(const lk_field_info *f) {
    int64_t count = lk_shape_count(f->shape);
    return json_pack(
        "{s:s, s:s, s:o, s:o*, s:o*, s:o*, s:o*, s:o*, s:o*, s:o*}", "name", f->name, "dtype",
        lk_dtype_name(f->dtype), "shape", lk_json_integers(f->shape.size, f->shape.ndim), "target",
        f->is_target ? json_true() : NULL, "masked", f->masked ? json_true() : NULL, "source",
        f->source ? json_string(f->source) : NULL, "classes",
        f->classes ? json_integer(f->classes) : NULL, "scale",
        f->scale != 0 && !f->source ? json_real(f->scale) : NULL, "mean",
        lk_json_numbers(f->mean, count), "deviation", lk_json_numbers(f->deviation, count));
}

json_t *lk_record_fields(const lk_dataset_info *info) {
    json_t *list = json_array();
    for (int i = 0; i < info->field_count; i++)
        if (json_array_append_new(list, describe_field(info->fields[i])) != 0) {
            json_decref(list);
            return NULL;
        }
    return list;
}

/* A number for each element of a row. */
static lk_status read_row(const json_t *json, const char *key, int64_t count, const double **row) {
    if (lk_json_length(json, key) != (size_t)count)
        return lk_json_malformed(key);
    double *values = lk_allocate((size_t)count, sizeof *values);
    *row = values;
    return values ? lk_json_read_numbers(json, key, values, (size_t)count) : lk_error_status();
}

static lk_status read_statistics(lk_field_info *field, const json_t *json) {
    if (!json_object_get(json, "mean") && !json_object_get(json, "deviation"))
        return LK_OK;
    int64_t count = lk_shape_count(field->shape);
    LK_TRY(read_row(json, "mean", count, &field->mean));
    LK_TRY(read_row(json, "deviation", count, &field->deviation));
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(field->mean[i]))
            return lk_json_malformed("mean");
        if (!isgreater(field->deviation[i], 0) || (field->is_target && isinf(field->deviation[i])))
            return lk_json_malformed("deviation");
    }
    return LK_OK;
}

static lk_status read_field(lk_field_info *field, const json_t *json) {
    const char *name = json_string_value(json_object_get(json, "name"));
    const char *source = json_string_value(json_object_get(json, "source"));
    LK_TRY(lk_check_name("a field", name));
    *field = (lk_field_info){.name = strdup(name),
                             .source = source ? strdup(source) : NULL,
                             .is_target = json_is_true(json_object_get(json, "target")),
                             .masked = json_is_true(json_object_get(json, "masked")),
                             .classes = json_integer_value(json_object_get(json, "classes")),
                             .scale = json_number_value(json_object_get(json, "scale"))};
    if (!field->name || (source && !field->source))
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory");
    LK_TRY(lk_json_read_dtype(json, "dtype", &field->dtype));
    LK_TRY(lk_json_read_integers(json, "shape", field->shape.size, LK_MAX_AXES - 1));
    field->shape.ndim = (int)lk_json_length(json, "shape");
    int64_t count = lk_shape_count(field->shape);
    if (!json_object_get(json, "shape") || count < 1 || count > INT32_MAX)
        return lk_json_malformed("shape");
    return field->classes < 0 ? lk_json_malformed("classes") : read_statistics(field, json);
}

lk_status lk_read_field_record(lk_field_record *record, const json_t *list) {
    if (json_array_size(list) < 1 || json_array_size(list) > LK_MAX_NAMES)
        return lk_json_malformed("fields");
    for (size_t i = 0; i < json_array_size(list); i++) {
        lk_field_info *field = &record->field[record->count++];
        if (read_field(field, json_array_get(list, i)) != LK_OK)
            return lk_fail(lk_error_status(), "field %zu: %s", i, lk_error());
        if (lk_recorded_field(record, field->name) != (int)i)
            return lk_fail(LK_BAD_INPUT, "two fields have the name %s", field->name);
    }
    return LK_OK;
}

void lk_field_record_free(lk_field_record *record) {
    for (lk_field_info *field = record->field; field < record->field + record->count; field++) {
        free((void *)field->name);
        free((void *)field->source);
        free((void *)field->mean);
        free((void *)field->deviation);
    }
}

int lk_recorded_field(const lk_field_record *record, const char *name) {
    for (int i = 0; name && i < record->count; i++)
        if (strcmp(record->field[i].name, name) == 0)
            return i;
    return -1;
}

lk_status lk_prepare_as_recorded(lk_dataset *dataset, const lk_field_record *record,
                                 bool only_standardized) {
    const lk_dataset_info *info = lk_dataset_describe(dataset);
    for (int i = 0; i < info->field_count; i++) {
        const lk_field_info *own = info->fields[i];
        int index = lk_recorded_field(record, own->name);
        const lk_field_info *recorded = index < 0 ? NULL : &record->field[index];
        if (!recorded || lk_shape_count(recorded->shape) != lk_shape_count(own->shape) ||
            (only_standardized && !(own->mean && recorded->mean)))
            continue;
        LK_TRY(lk_dataset_set_statistics(dataset, i, recorded->mean, recorded->deviation));
    }
    return LK_OK;
}
