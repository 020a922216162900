/* --fill-missing. The schema records what was filled in as "fill": a number, a list with one for
 * each value or channel of a row, or for named fields an object of those. "marked" says that marks
 * follow. */
#include "src/data/catalog.h"
#include "src/data/gaps.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool can_be_filled(const lk_named_field *named) {
    return !named->info.is_target && named->info.dtype != LK_I32 && !named->may_have_gaps;
}

/* A list has a number for each value of a row, or one for each channel. */
static bool fits(const lk_catalog *catalog, const lk_named_field *named, size_t length) {
    return (int64_t)length == named->values ||
           (named->info.grid_axes > 0 &&
            (int64_t)length == named->values / lk_shape_count(catalog->grid));
}

static lk_status take_fill(const lk_catalog *catalog, lk_named_field *named,
                           const json_t *recorded) {
    if (json_is_array(recorded) && !fits(catalog, named, json_array_size(recorded)))
        return lk_fail(LK_BAD_INPUT, "a row of %s is %s, but the model takes %zu values",
                       named->info.name, lk_shape_text(named->info.shape).text,
                       json_array_size(recorded));
    int64_t run = named->values / lk_max64((int64_t)json_array_size(recorded), 1);
    for (int64_t i = 0; i < named->values; i++)
        named->fill[i] = json_number_value(
            json_is_array(recorded) ? json_array_get(recorded, (size_t)(i / run)) : recorded);
    return LK_OK;
}

static lk_status check_flags(const lk_catalog *catalog, const lk_dataset_options *options) {
    bool imported = catalog->part->array->was_imported;
    if (options->mark_missing && !options->fill_missing)
        return lk_fail(LK_BAD_INPUT, "--mark-missing needs --fill-missing");
    if (options->fill_missing && options->context > 0)
        return lk_fail(LK_BAD_INPUT, "--fill-missing has no meaning for text; leave it out");
    if (options->mark_missing && imported)
        return lk_fail(LK_BAD_INPUT,
                       "%s has no gaps left to mark; give --mark-missing to lockstep import",
                       options->path);
    return LK_OK;
}

static bool was_filled_by_import(const lk_catalog *catalog) {
    const json_t *first_column = json_array_get(json_object_get(catalog->own_schema, "inputs"), 0);
    return catalog->part->array->was_imported &&
           (json_object_get(catalog->own_schema, "fill") || json_object_get(first_column, "fill"));
}

lk_status lk_filling_plan(lk_catalog *catalog, const lk_dataset_options *options) {
    LK_TRY(check_flags(catalog, options));
    double given = NAN;
    LK_TRY(options->fill_missing ? lk_parse_fill(options->fill_missing, &given) : LK_OK);
    if (options->fill_missing && was_filled_by_import(catalog)) {
        lk_warnings_add(&catalog->warnings,
                        "import has filled the gaps of %s, so --fill-missing changes nothing",
                        options->path);
        return LK_OK;
    }
    const json_t *inherited = options->fill_missing ? NULL : lk_catalog_inherited(catalog, "fill");
    bool fills = options->fill_missing || inherited;
    if (!fills && !options->keep_missing && !options->skip_gaps)
        return LK_OK;
    for (lk_part *part = catalog->part; part < catalog->part + catalog->parts; part++)
        for (lk_array *array = part->array; array < part->array + catalog->columns; array++)
            array->encoding.nan_is_missing = lk_dtype_is_float(array->encoding.dtype);
    for (lk_named_field *named = catalog->named; named < catalog->named + catalog->names; named++) {
        if (!can_be_filled(named) || (!fills && !options->keep_missing))
            continue;
        if (!(named->fill = lk_allocate((size_t)named->values, sizeof(double))))
            return lk_error_status();
        for (int64_t i = 0; i < named->values; i++)
            named->fill[i] = given;
        if (inherited)
            LK_TRY(take_fill(catalog, named,
                             json_is_object(inherited)
                                 ? json_object_get(inherited, named->info.name)
                                 : inherited));
        named->fills_with_mean = options->fill_missing && isnan(given);
        named->marks_gaps = fills && (options->mark_missing ||
                                      json_is_true(lk_catalog_inherited(catalog, "marked")));
        if (named->marks_gaps)
            named->info.shape = lk_marked_shape(named->info.shape, named->has_channels);
    }
    return LK_OK;
}

static json_t *describe_fill(const lk_catalog *catalog, const lk_named_field *named) {
    int64_t same = 1;
    while (same < named->values && named->fill[same] == named->fill[0])
        same++;
    if (same == named->values)
        return json_real(named->fill[0]);
    json_t *list = json_array();
    int64_t run = catalog->by_channel && named->fills_with_mean && named->info.grid_axes > 0
                      ? lk_shape_count(catalog->grid)
                      : 1;
    for (int64_t i = 0; i < named->values; i += run)
        json_array_append_new(list, json_real(named->fill[i]));
    return list;
}

/* Each dataset of a joined field has means of its own, and so has each of its channels. */
static void take_means(const lk_catalog *catalog, const lk_field *field, const double *mean,
                       const double *count) {
    const lk_named_field *named = &catalog->named[field->named];
    lk_shape step = catalog->part->array[field->column].step;
    int64_t channels =
        step.ndim > 2 || (step.ndim == 2 && catalog->channel_axis) ? step.size[0] : 1;
    int64_t place = named->statistics_place + field->place;
    memcpy(named->fill + field->place, mean + place, (size_t)field->values * sizeof *mean);
    lk_fill_unseen(named->fill + field->place, count + place, field->values,
                   (lk_channel_layout){channels, lk_shape_count(step) / channels});
}

static lk_status record_fills(lk_catalog *catalog) {
    json_auto_t *fills = json_object();
    bool marked = false;
    for (const lk_named_field *named = catalog->named; named < catalog->named + catalog->names;
         named++) {
        if (named->fill && !isnan(named->fill[0]))
            json_object_set_new(fills, named->info.name, describe_fill(catalog, named));
        marked |= named->marks_gaps;
    }
    json_t *joined = json_object_size(fills) == 1 ? json_object_get(fills, "x") : NULL;
    if (json_object_size(fills) > 0)
        LK_TRY(lk_catalog_record(catalog, "fill", json_incref(joined ? joined : fills)));
    return marked ? lk_catalog_record(catalog, "marked", json_true()) : LK_OK;
}

lk_status lk_filling_finish(lk_catalog *catalog, const double *mean, const double *count) {
    for (const lk_field *field = catalog->field; field < catalog->field + catalog->fields; field++)
        if (catalog->named[field->named].fills_with_mean)
            take_means(catalog, field, mean, count);
    return record_fills(catalog);
}

lk_status lk_filling_adopt(lk_catalog *catalog, const json_t *means, bool *adopted) {
    for (lk_named_field *named = catalog->named; named < catalog->named + catalog->names; named++) {
        const json_t *recorded = json_object_get(means, named->info.name);
        if (named->fills_with_mean &&
            (json_is_number(recorded) || fits(catalog, named, json_array_size(recorded)))) {
            LK_TRY(take_fill(catalog, named, recorded));
            *adopted = true;
        }
    }
    if (!*adopted)
        return LK_OK;
    free(catalog->former_schema);
    catalog->former_schema = catalog->schema;
    if (!(catalog->schema = strdup(catalog->former_schema)))
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory");
    return record_fills(catalog);
}
