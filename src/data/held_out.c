/* A model's test rows, found again in its training data. The holdout is made as it was, with the
 * reach and the stride of training, and then gives the windows that begin within those rows. */
#include "src/data/series.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { SAMPLED_ROWS = 8, SAMPLED_ALONG_AXIS = 32 };

/* Hashes some of a step's values as they are stored, so that no flag for reading changes it. */
static lk_status hash_step(const lk_catalog *catalog, int column, lk_series_place at,
                           uint64_t *hash) {
    lk_array array = at.part->array[column];
    array.code = NULL;
    array.unpacked = NULL;
    array.view.ndim = 0;
    for (int axis = 0; axis < array.shape.ndim; axis++) {
        if (axis == array.axis || (array.has_entries && axis == array.entry_axis))
            continue;
        int64_t size = array.shape.size[axis], stride = lk_divide_up(size, SAMPLED_ALONG_AXIS);
        array.skipped[axis] = (int32_t)stride - 1;
        lk_array_add_to_view(&array, axis, lk_divide_up(size, stride));
    }
    lk_array_set_step(&array, array.view);
    char *step = lk_allocate(array.step_bytes, 1);
    lk_source source = {0};
    lk_status status = step ? lk_source_open(&source, array.file->path) : lk_error_status();
    if (status == LK_OK) {
        LK_H5_SCOPED dataset =
            lk_array_open(&source, lk_name_in_part(catalog, at.part, column).text, H5P_DEFAULT);
        lk_array_span span = {array.axis == LK_NO_AXIS ? 0 : at.step, 1,
                              array.has_entries ? at.entry : 0, 1};
        status = lk_array_read(&array, &source, dataset, span, step);
    }
    if (status == LK_OK)
        *hash = XXH3_64bits_withSeed(step, array.step_bytes, *hash);
    lk_source_close(&source);
    free(step);
    return status;
}

/* For each dataset of inputs, a hash of the first steps of some test rows. One that cannot be read
 * is left out: the scan names the damage. */
static json_t *hash_test_rows(const lk_catalog *catalog) {
    json_t *hashes = json_object();
    int64_t rows = catalog->is_text ? 0 : catalog->holdout.test;
    int64_t count = lk_min64(rows, SAMPLED_ROWS);
    for (const lk_field *field = catalog->field; field < catalog->field + catalog->fields;
         field++) {
        const char *name = catalog->column[field->column].name;
        name += *name == '/';
        if (field->is_target || count == 0 || json_object_get(hashes, name))
            continue;
        uint64_t hash = 0;
        lk_status status = LK_OK;
        for (int64_t i = 0; i < count && status == LK_OK; i++) {
            int64_t index = i * (rows - 1) / lk_max64(count - 1, 1);
            int64_t row = lk_split_row(&catalog->holdout, LK_TEST, index);
            status = hash_step(catalog, field->column, lk_row_start(catalog, row), &hash);
        }
        if (status == LK_OK)
            json_object_set_new(hashes, name, json_sprintf("%016" PRIx64, hash));
        else
            lk_error_clear();
    }
    return hashes;
}

lk_status lk_held_out_record(lk_catalog *catalog, const lk_dataset_options *options,
                             const lk_dataset_info *info) {
    if (options->holdout == 0 || !(catalog->has_windows || catalog->has_roles))
        return LK_OK;
    return lk_catalog_record(catalog, "holdout",
                             json_pack("{s:f, s:I, s:b, s:b, s:I, s:I, s:I, s:o}", "share",
                                       options->holdout, "seed", (json_int_t)options->seed,
                                       "by_file", options->holdout_by_file, "last",
                                       options->holdout_last, "reach", (json_int_t)catalog->reach,
                                       "stride", (json_int_t)catalog->stride, "rows",
                                       (json_int_t)(catalog->rows - info->validation_rows),
                                       "hashes", hash_test_rows(catalog)));
}

static int64_t recorded(const lk_catalog *catalog, const char *key) {
    return json_integer_value(
        json_object_get(json_object_get(catalog->model_schema, "holdout"), key));
}

lk_status lk_held_out_begin(lk_catalog *catalog, lk_dataset_options *options, const char *split) {
    const json_t *record = json_object_get(catalog->model_schema, "holdout");
    options->holdout = json_number_value(json_object_get(record, "share"));
    options->holdout_by_file = json_is_true(json_object_get(record, "by_file"));
    options->holdout_last = json_is_true(json_object_get(record, "last"));
    options->seed = (uint64_t)recorded(catalog, "seed");
    catalog->reach = recorded(catalog, "reach");
    catalog->stride = recorded(catalog, "stride");
    if (strcmp(split, "test") == 0 && options->holdout > 0 && options->holdout < 1 &&
        catalog->reach > 0 && catalog->stride > 0 && catalog->stride <= LK_MAX_STRIDE)
        return LK_OK;
    return lk_fail(LK_BAD_INPUT, "%s has no split %.20s%s", options->path, split,
                   record ? "; --split test gives the rows that the model's run held out"
                          : ", and the model's run had no --holdout");
}

/* Of a trajectory, the steps at which a window may begin. */
typedef struct {
    lk_series_place from;
    int64_t last;
} stretch;

typedef struct {
    stretch *item;
    size_t count, capacity;
} stretches;

static lk_status find_stretches(const lk_catalog *catalog, stretches *found) {
    for (int64_t i = 0, previous = -2; i < catalog->holdout.test; i++) {
        int64_t row = lk_split_row(&catalog->holdout, LK_TEST, i);
        lk_series_place at = lk_row_start(catalog, row);
        int64_t index = (row - at.part->first_row) % at.part->entry_rows;
        if (index == 0 || row != previous + 1) {
            LK_TRY(lk_reserve(&found->item, &found->capacity, found->count + 1, sizeof(stretch)));
            found->item[found->count++].from = at;
        }
        found->item[found->count - 1].last =
            index + 1 == at.part->entry_rows ? LK_MAX_ROWS : at.step;
        previous = row;
    }
    return LK_OK;
}

static lk_status list_windows(lk_catalog *catalog, const stretches *found) {
    lk_series_recount(catalog);
    catalog->rows = 0;
    for (lk_part *part = catalog->part; part < catalog->part + catalog->parts; part++) {
        part->first_row = catalog->rows;
        catalog->rows += part->rows;
    }
    lk_holdout_free(&catalog->holdout);
    catalog->holdout = (lk_holdout){.listed = true};
    for (size_t i = 0; i < found->count; i++) {
        const stretch *s = &found->item[i];
        const lk_part *part = s->from.part;
        int64_t first = lk_divide_up(lk_max64(s->from.step - part->first_step, 0), catalog->stride);
        int64_t end =
            lk_min64(lk_divide_up(lk_max64(s->last + 1 - part->first_step, 0), catalog->stride),
                     part->entry_rows);
        LK_TRY(lk_row_list_add(&catalog->holdout.list[LK_TRAIN],
                               part->first_row + s->from.entry * part->entry_rows + first,
                               lk_max64(end - first, 0)));
    }
    return LK_OK;
}

static lk_status check_same_data(const lk_catalog *catalog, const char *path) {
    if (catalog->rows != recorded(catalog, "rows"))
        return lk_fail(LK_BAD_INPUT,
                       "--split test needs the data of training, which had %" PRId64
                       " windows; %s has %" PRId64,
                       recorded(catalog, "rows"), path, catalog->rows);
    json_t *trained = json_object_get(json_object_get(catalog->model_schema, "holdout"), "hashes");
    json_auto_t *found = hash_test_rows(catalog);
    const char *name;
    json_t *hash;
    json_object_foreach(found, name, hash) {
        if (json_object_get(trained, name) && !json_equal(json_object_get(trained, name), hash))
            return lk_fail(LK_BAD_INPUT,
                           "--split test needs the data of training, in its order, but %s in %s "
                           "has other values in the test rows; for new data leave out --split",
                           name, path);
    }
    return LK_OK;
}

lk_status lk_held_out_keep(lk_catalog *catalog, const char *path, int64_t reach, int64_t stride,
                           lk_dataset_info *info) {
    LK_TRY(check_same_data(catalog, path));
    stretches found = {0};
    lk_status status = find_stretches(catalog, &found);
    catalog->reach = reach;
    catalog->stride = stride;
    if (status == LK_OK)
        status = list_windows(catalog, &found);
    free(found.item);
    lk_splits_describe(catalog, info);
    if (status == LK_OK && info->rows[LK_TRAIN] == 0)
        return lk_fail(LK_BAD_INPUT,
                       "what was held out of %s is too short: a row needs %" PRId64 " steps", path,
                       reach);
    return status;
}
