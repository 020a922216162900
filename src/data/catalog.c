#include "src/data/catalog.h"

#include "src/data/series.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

lk_wildcard lk_wildcard_in(const char *name) {
    const char *star = strchr(name, '*'), *end = star ? strchr(star, '/') : NULL;
    while (end && star > name && star[-1] != '/')
        star--;
    return end ? (lk_wildcard){(int)(star - name), (int)(end - star)} : (lk_wildcard){0};
}

lk_array_name lk_name_in_part(const lk_catalog *catalog, const lk_part *part, int column) {
    lk_array_name name;
    const char *own = catalog->column[column].name;
    const char *group = part->group[0] || own[0] == '/' ? part->group : "/";
    lk_wildcard wild = part->match ? lk_wildcard_in(own) : (lk_wildcard){0};
    snprintf(name.text, sizeof name.text, "%s%.*s%s%s", group, wild.start, own,
             wild.length ? part->match : "", own + wild.start + wild.length);
    return name;
}

const lk_part *lk_part_holding(const lk_catalog *catalog, int64_t row) {
    const lk_part *part = catalog->part;
    for (int64_t count = catalog->parts; count > 1; count -= count / 2)
        part += part[count / 2].first_row <= row ? count / 2 : 0;
    return part;
}

/* The schema's keys, beside "inputs", "targets" and "classes", which docs/data.md shows:
 *   x, sample_axis, channel_axis, time_axis, time_stride, space_stride, window_stride, join_files,
 *   skip_gaps, on_grid   as the options, where they were given
 *   matlab               the sample axis is settled
 *   axes                 for each dataset, the roles of its axes
 *   holdout              of windows or trajectories: its share, seed, by_file and last; the reach,
 *                        stride and number of the rows; for each input, hashes of some test rows
 *   split                never stored; in lk_dataset_options.schema it chooses rows as --split does
 *   fill, marked         a number, one for each value or channel of a row, or those by field;
 *                        whether marks follow
 *   coordinates          for each dataset, its units, and the name, size and two ends of its axes
 *   time                 of windows with a time coordinate: its name, and the distance between kept
 *                        steps, as seconds or else as step
 *   unseen               where a target that is no input never has a value: runs, each its first
 *                        place in a row and the one past its last; and the grid's sizes and ends
 *   absent_classes       those that no training row had
 *   date_order, background  from import
 *   tokenizer, chat      tokenizer.json as one string, with tokenizer_config.json under its key
 *                        "config"; whether the examples were chats */
lk_status lk_catalog_record(lk_catalog *catalog, const char *key, json_t *value) {
    json_auto_t *old = catalog->schema ? json_loads(catalog->schema, 0, NULL) : NULL;
    json_auto_t *schema = json_is_object(old) ? json_incref(old) : json_object();
    char *text =
        json_object_set_new(schema, key, value) == 0 ? json_dumps(schema, JSON_COMPACT) : NULL;
    if (!text)
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory");
    free(catalog->schema);
    catalog->schema = text;
    return LK_OK;
}

const json_t *lk_catalog_inherited(const lk_catalog *catalog, const char *key) {
    return json_object_get(catalog->own_schema, key) ? NULL
                                                     : json_object_get(catalog->model_schema, key);
}

/* The options that a model keeps, under their own names. */
#define KEPT_NUMBERS(X) X(time_stride) X(space_stride) X(window_stride)
#define KEPT_SWITCHES(X) X(on_grid) X(join_files)

static void inherit_options(lk_catalog *catalog, lk_dataset_options *options) {
    const json_t *schema = catalog->model_schema, *time_axis = json_object_get(schema, "time_axis");
    catalog->inherits_roles =
        schema && !options->has_time_axis && !options->channel_axis &&
        options->sample_axis == json_integer_value(json_object_get(schema, "sample_axis"));
    if (time_axis && !options->has_time_axis) {
        options->has_time_axis = true;
        options->time_axis = (int)json_integer_value(time_axis);
    }
#define INHERIT(name)                                                                              \
    options->name = options->name ? options->name                                                  \
                                  : lk_min64(json_integer_value(json_object_get(schema, #name)),   \
                                             LK_MAX_STRIDE);
    KEPT_NUMBERS(INHERIT)
#define INHERIT_SWITCH(name) options->name |= json_is_true(json_object_get(schema, #name));
    KEPT_SWITCHES(INHERIT_SWITCH)
    /* Without targets, the caller wants a result for every row. */
    if (options->targets != LK_TARGETS_NONE)
        INHERIT_SWITCH(skip_gaps)
}

static lk_status record_options(lk_catalog *catalog, const lk_dataset_options *options) {
#define RECORD(name)                                                                               \
    LK_TRY(options->name > 1 ? lk_catalog_record(catalog, #name, json_integer(options->name))      \
                             : LK_OK);
    KEPT_NUMBERS(RECORD)
#define RECORD_SWITCH(name)                                                                        \
    LK_TRY(options->name ? lk_catalog_record(catalog, #name, json_true()) : LK_OK);
    KEPT_SWITCHES(RECORD_SWITCH)
    RECORD_SWITCH(skip_gaps)
    if (options->has_time_axis)
        LK_TRY(lk_catalog_record(catalog, "time_axis", json_integer(options->time_axis)));
    if (!catalog->has_roles)
        return LK_OK;
    json_t *roles = json_object();
    for (const lk_column *column = catalog->column; column < catalog->column + catalog->columns;
         column++)
        json_object_set_new(roles, column->name + (*column->name == '/'),
                            json_string(column->roles));
    return lk_catalog_record(catalog, "axes", roles);
}

/* The Well's layout. A model reads one folder: that of `wanted`, or the first there is for testing.
 */
static lk_status find_split_folders(lk_catalog *catalog, lk_dataset_options *options,
                                    const char *wanted) {
    char **found = catalog->folders;
    if (!(found[LK_TRAIN] = lk_split_folder(options->path, "train")))
        return LK_OK;
    found[LK_TEST] = lk_split_folder(options->path, "test");
    if (!(found[LK_VALIDATION] = lk_split_folder(options->path, "valid")))
        found[LK_VALIDATION] = lk_split_folder(options->path, "validation");
    if (options->schema) {
        static const lk_split order[] = {LK_TEST, LK_VALIDATION, LK_TRAIN};
        for (const lk_split *split = order; split < order + LK_SPLITS; split++)
            if (found[*split] && (!wanted || !strcmp(wanted, lk_split_name(*split)))) {
                options->path = found[*split];
                return LK_OK;
            }
        return lk_fail(LK_BAD_INPUT, "%s has no folder for the split %.20s", options->path, wanted);
    }
    if (found[LK_TEST] && options->holdout > 0)
        return lk_fail(LK_BAD_INPUT, "%s has test rows of its own; leave out --holdout",
                       options->path);
    options->path = found[LK_TRAIN];
    options->test_path = options->test_path ? options->test_path : found[LK_TEST];
    if (!options->validation_path)
        options->validation_path = found[LK_VALIDATION];
    return LK_OK;
}

/* A file may well give its own /test beside its /train, so the groups count too. */
static void warn_of_shared_rows(lk_catalog *catalog) {
    json_auto_t *trained = json_object();
    for (const lk_part *part = catalog->part; part < catalog->part + catalog->parts; part++) {
        char key[64];
        snprintf(key, sizeof key, "%jx %jx %s", (uintmax_t)part->file->facts.st_dev,
                 (uintmax_t)part->file->facts.st_ino, part->group);
        if (part->split == LK_TRAIN)
            json_object_set_new(trained, key, json_true());
        else if (json_object_get(trained, key))
            lk_warnings_add(&catalog->warnings,
                            "--%s-data names %.900s, whose rows are trained on too, so its results "
                            "will be too good",
                            lk_split_name(part->split), part->file->path);
    }
}

lk_status lk_catalog_build(lk_catalog *catalog, lk_dataset_options *options,
                           lk_dataset_info *info) {
    LK_H5_QUIET;
    catalog->model_schema = options->schema ? json_loads(options->schema, 0, NULL) : NULL;
    inherit_options(catalog, options);
    const char *split = json_string_value(json_object_get(catalog->model_schema, "split"));
    LK_TRY(find_split_folders(catalog, options, split));
    LK_TRY(lk_fields_parse(catalog, options));
    int64_t reach = catalog->reach, stride = catalog->stride;
    bool only_held = split && !catalog->folders[LK_TRAIN];
    LK_TRY(only_held ? lk_held_out_begin(catalog, options, split) : LK_OK);
    LK_TRY(lk_catalog_survey(catalog, options));
    lk_splits_sort(catalog);
    lk_series_link(catalog, options->join_files);
    for (int64_t i = 0; i < catalog->parts; i++)
        if ((catalog->rows += catalog->part[i].rows) > LK_MAX_ROWS)
            return lk_fail(LK_BAD_INPUT, "%s has more than the limit of 2^40 rows", options->path);
    if (options->validation_path || options->test_path)
        warn_of_shared_rows(catalog);
    LK_TRY(lk_splits_choose(catalog, options, info));
    LK_TRY(only_held ? lk_held_out_keep(catalog, options->path, reach, stride, info) : LK_OK);
    LK_TRY(lk_fields_describe(catalog, options, info));
    LK_TRY(lk_series_note_time(catalog));
    LK_TRY(lk_held_out_record(catalog, options, info));
    return record_options(catalog, options);
}

void lk_part_free(lk_part *part) {
    free(part->array->packing);
    free(part->array);
    free(part->match);
    free(part->times);
}

void lk_catalog_free(lk_catalog *catalog) {
    for (int64_t i = 0; i < catalog->parts; i++)
        lk_part_free(&catalog->part[i]);
    for (int i = 0; i < catalog->columns; i++) {
        free(catalog->column[i].name);
        free(catalog->column[i].component_axis.values);
    }
    for (int i = 0; i < catalog->names; i++) {
        free((char *)catalog->named[i].info.name);
        free((char *)catalog->named[i].info.source);
        free((void *)catalog->named[i].info.channels);
        free(catalog->named[i].statistics);
        free(catalog->named[i].fill);
    }
    for (size_t i = 0; i < LK_LENGTH(catalog->grid_axis); i++)
        free(catalog->grid_axis[i].values);
    lk_holdout_free(&catalog->holdout);
    free(catalog->unrolled);
    free(catalog->named);
    free(catalog->named_info);
    free(catalog->part);
    free(catalog->column);
    free(catalog->field);
    free(catalog->schema);
    free(catalog->former_schema);
    json_decref(catalog->own_schema);
    json_decref(catalog->coordinates);
    json_decref(catalog->model_schema);
    for (lk_split split = 0; split < LK_SPLITS; split++) {
        lk_data_files_free(&catalog->files[split]);
        free(catalog->folders[split]);
    }
}
