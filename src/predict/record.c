#include "src/predict/record.h"

#include "src/data/dataset.h"
#include "src/predict/channels.h"
#include "src/predict/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool lk_end_alike(lk_shape a, lk_shape b, int axes) {
    return a.ndim >= axes && b.ndim >= axes &&
           memcmp(a.size + a.ndim - axes, b.size + b.ndim - axes, (size_t)axes * sizeof *a.size) ==
               0;
}

int lk_uniform_axes(const lk_field_info *field) {
    int64_t count = field->mean ? lk_shape_count(field->shape) : 0, run = 1;
    for (int axes = 0; axes < field->shape.ndim; axes++) {
        int64_t last_run = run;
        run *= field->shape.size[field->shape.ndim - 1 - axes];
        for (int64_t i = 0; i < count; i += last_run)
            if (field->mean[i] != field->mean[i / run * run] ||
                field->deviation[i] != field->deviation[i / run * run])
                return axes;
    }
    return field->shape.ndim;
}

/* The shape without its uniform axes. */
static lk_shape varying_shape(const lk_field_info *field) {
    lk_shape shape = field->shape;
    shape.ndim -= lk_uniform_axes(field);
    return shape;
}

/* Both lists are `runs` runs of equal values. From malloc. */
static double *respread(const double *values, int64_t count, int64_t runs, int64_t new_count) {
    double *spread = lk_allocate((size_t)new_count, sizeof *spread);
    for (int64_t i = 0; spread && i < new_count; i++)
        spread[i] = values[i / (new_count / runs) * (count / runs)];
    return spread;
}

/* Replaces statistics of `count` values by some for the field's shape. */
static lk_status spread_statistics(lk_field_info *field, int64_t count, int64_t runs) {
    const double **lists[] = {&field->mean, &field->deviation};
    for (size_t i = 0; field->mean && i < LK_LENGTH(lists); i++) {
        double *spread = respread(*lists[i], count, runs, lk_shape_count(field->shape));
        if (!spread)
            return lk_error_status();
        free((void *)*lists[i]);
        *lists[i] = spread;
    }
    return LK_OK;
}

static bool can_resize(const lk_field_info *field, lk_shape shape) {
    lk_shape kept = varying_shape(field), start = shape;
    start.ndim = kept.ndim;
    return shape.ndim == field->shape.ndim && lk_shape_equal(start, kept) &&
           lk_shape_count(shape) > 0 && lk_shape_count(shape) <= INT32_MAX;
}

lk_status lk_resize_field(lk_field_info *field, lk_shape shape) {
    if (!can_resize(field, shape))
        return lk_fail(LK_BAD_INPUT, "%s cannot have rows of %s in place of %s", field->name,
                       lk_shape_text(shape).text, lk_shape_text(field->shape).text);
    int64_t count = lk_shape_count(field->shape), runs = lk_shape_count(varying_shape(field));
    field->shape = shape;
    lk_resize_channels(field, count);
    return spread_statistics(field, count, runs);
}

/* One number for each run of equal ones. */
static json_t *describe_statistic(const lk_field_info *field, const double *values) {
    int64_t runs = lk_shape_count(varying_shape(field));
    double *few = values ? respread(values, lk_shape_count(field->shape), runs, runs) : NULL;
    json_t *list = lk_json_numbers(few, runs);
    free(few);
    return list;
}

/* In a user's own datasets, a scale_factor is packing, and says nothing about other files. */
static json_t *describe_field(const lk_field_info *f) {
    return json_pack(
        "{s:s, s:s, s:o, s:o*, s:o*, s:o*, s:o*, s:o*, s:o*, s:o*, s:o*, s:o*}", "name", f->name,
        "dtype", lk_dtype_name(f->dtype), "shape", lk_json_integers(f->shape.size, f->shape.ndim),
        "target", f->is_target ? json_true() : NULL, "masked", f->masked ? json_true() : NULL,
        "source", f->source ? json_string(f->source) : NULL, "classes",
        f->classes ? json_integer(f->classes) : NULL, "scale",
        f->scale != 0 && !f->source ? json_real(f->scale) : NULL, "mean",
        describe_statistic(f, f->mean), "deviation", describe_statistic(f, f->deviation),
        "grid_axes", f->grid_axes ? json_integer(f->grid_axes) : NULL, "channels",
        lk_record_channels(f));
}

json_t *lk_record_fields(const lk_dataset_info *info) {
    json_t *list = json_array();
    for (int i = 0; i < info->field_count; i++)
        if (!info->fields[i]->ahead &&
            json_array_append_new(list, describe_field(info->fields[i])) != 0) {
            json_decref(list);
            return NULL;
        }
    return list;
}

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
    int64_t count = (int64_t)lk_json_length(json, "mean");
    lk_shape varying = field->shape;
    while (varying.ndim > 0 && lk_shape_count(varying) > count)
        varying.ndim--;
    if (lk_shape_count(varying) != count)
        return lk_json_malformed("mean");
    LK_TRY(read_row(json, "mean", count, &field->mean));
    LK_TRY(read_row(json, "deviation", count, &field->deviation));
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(field->mean[i]))
            return lk_json_malformed("mean");
        if (!isgreater(field->deviation[i], 0) || (field->is_target && isinf(field->deviation[i])))
            return lk_json_malformed("deviation");
    }
    return spread_statistics(field, count, count);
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
    LK_TRY(lk_read_channels(field, json));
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
        lk_free_channels(field);
    }
}

int lk_recorded_field(const lk_field_record *record, const char *name) {
    for (int i = 0; name && i < record->count; i++)
        if (strcmp(record->field[i].name, name) == 0)
            return i;
    return -1;
}

lk_status lk_prepare_as_recorded(lk_dataset *dataset, lk_field_record *record,
                                 bool only_standardized) {
    const lk_dataset_info *info = lk_dataset_describe(dataset);
    for (int i = 0; i < info->field_count; i++) {
        const lk_field_info *own = info->fields[i];
        int index = lk_recorded_field(record, own->name);
        lk_field_info *recorded = index < 0 ? NULL : &record->field[index];
        if (recorded && own->grid_axes > 0 && can_resize(recorded, own->shape))
            LK_TRY(lk_resize_field(recorded, own->shape));
        if (!recorded || lk_shape_count(recorded->shape) != lk_shape_count(own->shape) ||
            (only_standardized && !(own->mean && recorded->mean)))
            continue;
        LK_TRY(lk_dataset_set_statistics(dataset, i, recorded->mean, recorded->deviation));
    }
    return LK_OK;
}
