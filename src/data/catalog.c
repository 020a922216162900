#include "src/data/catalog.h"

#include "src/data/order.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

lk_array_name lk_name_in_part(const lk_catalog *catalog, const lk_part *part, int column) {
    lk_array_name name;
    const char *own = catalog->column[column].name;
    const char *group = part->group[0] || own[0] == '/' ? part->group : "/";
    snprintf(name.text, sizeof name.text, "%s%s", group, own);
    return name;
}

/* `steps` is what the part's first array has, or -1 for that array itself. */
static lk_status choose_axis(lk_array *array, int wanted, int64_t steps) {
    int ndim = array->shape.ndim;
    array->axis = wanted < 0 ? wanted + ndim : wanted;
    bool fits = array->axis >= 0 && array->axis < ndim;
    /* Labels come as N, 1 x N or N x 1, whichever way the inputs lie. */
    if (lk_shape_count(array->shape) == steps)
        for (int axis = 0; axis < ndim; axis++)
            if (array->shape.size[axis] == steps) {
                array->axis = axis;
                fits = true;
            }
    if (ndim == 1)
        array->axis = 0;
    else if (!fits)
        return lk_fail(LK_BAD_INPUT, "has no sample axis %d", wanted);
    int64_t values = lk_shape_count(lk_array_step_shape(array));
    if (values < 1 || values > LK_MAX_ROW_VALUES)
        return lk_fail(LK_BAD_INPUT, "does not have 1 to %d values in a row", LK_MAX_ROW_VALUES);
    if (lk_array_steps(array) > LK_MAX_ROWS || lk_shape_count(array->shape) > LK_MAX_ROWS * 64)
        return lk_fail(LK_BAD_INPUT, "is past the limit of 2^40 rows or 2^46 values");
    array->step_bytes = (size_t)values * lk_dtype_size(array->encoding.dtype);
    return LK_OK;
}

static lk_status survey_column(lk_catalog *catalog, lk_part *part, int column, hid_t file,
                               int sample_axis) {
    const char *path = part->file->path;
    lk_array_name name = lk_name_in_part(catalog, part, column);
    lk_array *array = &part->array[column], *leader = part->array;
    LK_TRY(lk_array_survey(array, file, path, name.text));
    if (choose_axis(array, sample_axis, column ? lk_array_steps(leader) : -1) != LK_OK)
        return lk_fail(LK_BAD_INPUT, "%s: %s, of shape %s, %s", path, name.text,
                       lk_shape_text(array->shape).text, lk_error());
    if (lk_array_steps(array) != lk_array_steps(leader))
        return lk_fail(LK_BAD_INPUT,
                       "%s: %s has %" PRId64 " rows but %s has %" PRId64 " (shapes %s and %s; "
                       "--sample-axis says which axis holds the rows)",
                       path, lk_name_in_part(catalog, part, 0).text, lk_array_steps(leader),
                       name.text, lk_array_steps(array), lk_shape_text(leader->shape).text,
                       lk_shape_text(array->shape).text);
    lk_shape step = lk_array_step_shape(array);
    lk_shape expected = lk_array_step_shape(&catalog->part->array[column]);
    bool single = lk_shape_count(step) == 1 && lk_shape_count(expected) == 1;
    if (!single && !lk_shape_equal(step, expected))
        return lk_fail(LK_BAD_INPUT, "%s: a row of %s is %s, but a row of %s in %s is %s", path,
                       name.text, lk_shape_text(step).text,
                       lk_name_in_part(catalog, catalog->part, column).text,
                       catalog->part->file->path, lk_shape_text(expected).text);
    return LK_OK;
}

/* A part too short for one row is left out. */
static lk_status add_part(lk_catalog *catalog, lk_part draft, hid_t file, int sample_axis) {
    if (!(draft.array = lk_allocate((size_t)catalog->columns, sizeof(lk_array))))
        return lk_error_status();
    lk_part *part = &catalog->part[catalog->parts++];
    *part = draft;
    for (int column = 0; column < catalog->columns; column++)
        LK_TRY(survey_column(catalog, part, column, file, sample_axis));
    int64_t spare = lk_array_steps(part->array) - catalog->reach;
    if (spare < 0)
        free(catalog->part[--catalog->parts].array);
    else
        part->rows = spare / catalog->stride + 1;
    return LK_OK;
}

/* Files that were imported apart may number their categories and classes differently. */
static lk_status take_schema(lk_catalog *catalog, const lk_data_file *source, hid_t file) {
    char *schema = lk_h5_get_text(file, "schema");
    if (source == catalog->files[LK_TRAIN].file) {
        catalog->schema = schema;
        return LK_OK;
    }
    bool same = strcmp(schema ? schema : "", catalog->schema ? catalog->schema : "") == 0;
    free(schema);
    return same ? LK_OK
                : lk_fail(LK_BAD_INPUT, "%s and %s differ in their columns, categories or classes",
                          catalog->files[LK_TRAIN].file->path, source->path);
}

static const char *const groups[LK_SPLITS] = {"/train/", "/test/", "/validation/"};

static bool has_group(hid_t file, lk_split split) {
    char name[16];
    snprintf(name, sizeof name, "/%s", lk_split_name(split));
    return lk_h5_exists(file, name);
}

static const char *path_of(const lk_dataset_options *options, lk_split split) {
    return split == LK_TRAIN  ? options->path
           : split == LK_TEST ? options->test_path
                              : options->validation_path;
}

/* Whether the columns lie in the splits' groups, and not where their names say. */
static bool uses_groups(const lk_catalog *catalog, const lk_dataset_options *options, hid_t file) {
    if (!options->input_fields)
        return !options->x;
    return !lk_h5_exists(file, catalog->column->name) &&
           (has_group(file, LK_TRAIN) || has_group(file, LK_TEST) ||
            has_group(file, LK_VALIDATION));
}

/* A file that is given for a further split has its rows in that split's group, or else in all its
 * groups. It replaces that group of the training files. */
static lk_status survey_file(lk_catalog *catalog, const lk_data_file *source, lk_split given_for,
                             const lk_dataset_options *options) {
    LK_H5_SCOPED file = lk_h5_open(source->path);
    if (file < 0)
        return LK_BAD_INPUT;
    if (!uses_groups(catalog, options, file))
        return add_part(catalog, (lk_part){source, "", given_for, .rows = 0}, file,
                        options->sample_axis);
    LK_TRY(take_schema(catalog, source, file));
    bool has[LK_SPLITS];
    for (lk_split group = 0; group < LK_SPLITS; group++)
        has[group] = has_group(file, group);
    bool has_none = !has[LK_TRAIN] && !has[LK_TEST] && !has[LK_VALIDATION];
    if (given_for == LK_TRAIN && has[LK_TEST] && options->holdout > 0)
        return lk_fail(LK_BAD_INPUT, "%s has test rows of its own; leave out --holdout",
                       source->path);
    for (lk_split group = 0; group < LK_SPLITS; group++) {
        bool wanted = given_for == LK_TRAIN ? group == LK_TRAIN || !path_of(options, group)
                                            : group == given_for || !has[given_for];
        if (!wanted || !(has[group] || (has_none && group == LK_TRAIN)))
            continue;
        lk_part part = {source, groups[group], given_for == LK_TRAIN ? group : given_for,
                        .rows = 0};
        lk_status status = add_part(catalog, part, file, options->sample_axis);
        if (status != LK_OK && has_none)
            return lk_fail(status, "%s. Name the %s", lk_error(),
                           options->context ? "tokens with --x" : "datasets with --x and --y");
        LK_TRY(status);
    }
    return LK_OK;
}

static lk_status survey_files(lk_catalog *catalog, const lk_dataset_options *options) {
    size_t files = 0;
    for (lk_split split = 0; split < LK_SPLITS; split++) {
        if (path_of(options, split))
            LK_TRY(lk_data_files_list(&catalog->files[split], path_of(options, split)));
        files += catalog->files[split].count;
    }
    if (!(catalog->part = lk_allocate(LK_SPLITS * files, sizeof(lk_part))))
        return lk_error_status();
    for (lk_split split = 0; split < LK_SPLITS; split++) {
        int64_t before = catalog->parts;
        for (size_t i = 0; i < catalog->files[split].count; i++)
            LK_TRY(survey_file(catalog, &catalog->files[split].file[i], split, options));
        if (split != LK_TRAIN && path_of(options, split) && catalog->parts == before)
            return lk_fail(LK_BAD_INPUT, "%s has no rows", path_of(options, split));
    }
    return LK_OK;
}

/* One at least, and never all. */
static int64_t share_of(int64_t count, double share) {
    return lk_min64(lk_max64(llround(share * (double)count), 1), count - 1);
}

static int by_split(const void *a, const void *b) {
    const lk_part *left = a, *right = b;
    if (left->split != right->split)
        return (int)left->split - (int)right->split;
    if (left->file == right->file)
        return strcmp(left->group, right->group);
    return left->file > right->file ? 1 : -1;
}

static void sort_parts(lk_catalog *catalog) {
    qsort(catalog->part, (size_t)catalog->parts, sizeof(lk_part), by_split);
}

static lk_status hold_out(lk_catalog *catalog, const lk_dataset_options *options) {
    int64_t parts = 0, rows = 0;
    for (; parts < catalog->parts && catalog->part[parts].split == LK_TRAIN; parts++)
        rows += catalog->part[parts].rows;
    if (options->holdout == 0 || rows == 0)
        return LK_OK;
    /* Neighbouring windows share steps, so test rows picked among them would be seen in training.
     */
    bool overlapping = options->context == 0 && catalog->reach > 1 && parts > 1;
    bool by_file = options->holdout_by_file || overlapping;
    if ((by_file ? parts : rows) < 2)
        return lk_fail(LK_BAD_INPUT, "%s: a holdout needs two %s at least", options->path,
                       by_file ? "files" : "rows");
    if (!by_file) {
        catalog->held_rows = share_of(rows, options->holdout);
        return LK_OK;
    }
    uint64_t key = lk_order_key(options->seed, LK_DRAW_HOLDOUT, 0, 0);
    for (int64_t i = 0; i < share_of(parts, options->holdout); i++)
        catalog->part[lk_permuted(key, parts, i)].split = LK_TEST;
    sort_parts(catalog);
    return LK_OK;
}

static lk_status number_rows(lk_catalog *catalog, const lk_dataset_options *options,
                             lk_dataset_info *info) {
    int64_t rows[LK_SPLITS] = {0}, all = 0;
    for (lk_part *part = catalog->part; part < catalog->part + catalog->parts; part++) {
        part->first_row = all;
        all += part->rows;
        rows[part->split] += part->rows;
    }
    info->rows[LK_TRAIN] = rows[LK_TRAIN] - catalog->held_rows;
    info->rows[LK_TEST] = rows[LK_TEST] + catalog->held_rows;
    info->validation_rows = rows[LK_VALIDATION];
    if (info->rows[LK_TRAIN] > 0)
        return LK_OK;
    if (catalog->reach > 1)
        return lk_fail(LK_BAD_INPUT, "%s has no rows: one needs %" PRId64 " %s", options->path,
                       catalog->reach, options->context ? "tokens" : "steps of one file");
    return lk_fail(LK_BAD_INPUT, "%s has no rows%s", options->path, all ? " for training" : "");
}

lk_status lk_catalog_build(lk_catalog *catalog, const lk_dataset_options *options,
                           lk_dataset_info *info) {
    LK_H5_QUIET;
    LK_TRY(lk_fields_parse(catalog, options));
    LK_TRY(survey_files(catalog, options));
    for (int64_t i = 0; i < catalog->parts; i++)
        if ((catalog->rows += catalog->part[i].rows) > LK_MAX_ROWS)
            return lk_fail(LK_BAD_INPUT, "%s has more than the limit of 2^40 rows", options->path);
    sort_parts(catalog);
    LK_TRY(hold_out(catalog, options));
    LK_TRY(number_rows(catalog, options, info));
    return lk_fields_describe(catalog, options, info);
}

void lk_catalog_free(lk_catalog *catalog) {
    for (int64_t i = 0; i < catalog->parts; i++)
        free(catalog->part[i].array);
    for (int i = 0; i < catalog->columns; i++)
        free(catalog->column[i].name);
    for (int i = 0; i < catalog->names; i++) {
        free((char *)catalog->named[i].info.name);
        free((char *)catalog->named[i].info.source);
        free(catalog->named[i].statistics);
    }
    free(catalog->named);
    free(catalog->named_info);
    free(catalog->part);
    free(catalog->column);
    free(catalog->field);
    free(catalog->schema);
    for (lk_split split = 0; split < LK_SPLITS; split++)
        lk_data_files_free(&catalog->files[split]);
}
