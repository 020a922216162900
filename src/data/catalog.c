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

/* The last rows are for testing. The windows before them that reach into their steps are dropped.
 */
static lk_status split_by_time(lk_catalog *catalog, double share) {
    lk_part *train = catalog->part, test = *train;
    test.split = LK_TEST;
    test.rows = share_of(train->rows, share);
    test.first_step = train->rows - test.rows;
    if (test.first_step < catalog->reach)
        return lk_fail(LK_BAD_INPUT,
                       "%s is too short to hold out its end: a training row and a test row need "
                       "%" PRId64 " steps each",
                       train->file->path, catalog->reach);
    size_t bytes = (size_t)catalog->columns * sizeof(lk_array);
    if (!(test.array = lk_allocate(1, bytes)))
        return lk_error_status();
    memcpy(test.array, train->array, bytes);
    train->rows = test.first_step - catalog->reach + 1;
    catalog->rows -= catalog->reach - 1;
    catalog->part[catalog->parts++] = test;
    lk_warnings_add(&catalog->warnings,
                    "the windows of %s overlap, so --holdout splits it by time: the test rows are "
                    "those from step %" PRId64 " on, and share no step with a training row",
                    train->file->path, test.first_step);
    sort_parts(catalog);
    return LK_OK;
}

static lk_status hold_out(lk_catalog *catalog, const lk_dataset_options *options) {
    int64_t parts = 0, rows = 0;
    for (; parts < catalog->parts && catalog->part[parts].split == LK_TRAIN; parts++)
        rows += catalog->part[parts].rows;
    if (options->holdout == 0 || rows == 0)
        return LK_OK;
    /* Neighbouring windows share steps, so test rows picked among them would be seen in training.
     */
    bool overlapping = options->context == 0 && catalog->reach > 1;
    if (overlapping && parts == 1 && !options->holdout_by_file)
        return split_by_time(catalog, options->holdout);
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

lk_status lk_catalog_build(lk_catalog *catalog, const lk_dataset_options *options,
                           lk_dataset_info *info) {
    LK_H5_QUIET;
    LK_TRY(lk_fields_parse(catalog, options));
    catalog->model_schema = options->schema ? json_loads(options->schema, 0, NULL) : NULL;
    LK_TRY(lk_catalog_survey(catalog, options));
    for (int64_t i = 0; i < catalog->parts; i++)
        if ((catalog->rows += catalog->part[i].rows) > LK_MAX_ROWS)
            return lk_fail(LK_BAD_INPUT, "%s has more than the limit of 2^40 rows", options->path);
    sort_parts(catalog);
    if (options->validation_path || options->test_path)
        warn_of_shared_rows(catalog);
    LK_TRY(hold_out(catalog, options));
    LK_TRY(number_rows(catalog, options, info));
    return lk_fields_describe(catalog, options, info);
}

void lk_catalog_free(lk_catalog *catalog) {
    for (int64_t i = 0; i < catalog->parts; i++) {
        free(catalog->part[i].array->packing);
        free(catalog->part[i].array);
    }
    for (int i = 0; i < catalog->columns; i++)
        free(catalog->column[i].name);
    for (int i = 0; i < catalog->names; i++) {
        free((char *)catalog->named[i].info.name);
        free((char *)catalog->named[i].info.source);
        free(catalog->named[i].statistics);
        free(catalog->named[i].fill);
    }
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
    for (lk_split split = 0; split < LK_SPLITS; split++)
        lk_data_files_free(&catalog->files[split]);
}
