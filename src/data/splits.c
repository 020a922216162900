/* Which rows are for training, and which are held out. */
#include "src/data/series.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* One at least, and never all. */
static int64_t share_of(int64_t count, double share) {
    return lk_min64(lk_max64(llround(share * (double)count), 1), count - 1);
}

static int by_split(const void *a, const void *b) {
    const lk_part *left = a, *right = b;
    if (left->split != right->split)
        return (int)left->split - (int)right->split;
    if (left->file != right->file)
        return left->file > right->file ? 1 : -1;
    int order = strcmp(left->group, right->group);
    return order || !left->match ? order : strverscmp(left->match, right->match);
}

void lk_splits_sort(lk_catalog *catalog) {
    if (catalog->parts > 0)
        qsort(catalog->part, (size_t)catalog->parts, sizeof(lk_part), by_split);
}

/* Of the files that were given for training. */
typedef struct {
    int64_t parts, rows, trajectories, files;
} totals;

/* The last rows of a series are for testing. The windows before them that reach into their steps
 * are left out. */
static lk_status split_by_time(lk_catalog *catalog, int64_t first, int64_t rows, double share) {
    int64_t held = share_of(rows, share);
    int64_t overlap = held > 0 && !catalog->is_text ? (catalog->reach - 1) / catalog->stride : 0;
    LK_TRY(lk_row_list_add(&catalog->holdout.list[LK_TRAIN], first,
                           lk_max64(rows - held - overlap, 0)));
    return lk_row_list_add(&catalog->holdout.list[LK_TEST], first + rows - held, held);
}

static lk_status hold_out_ends(lk_catalog *catalog, const lk_dataset_options *options, totals all) {
    const lk_row_list *list = catalog->holdout.list;
    catalog->holdout.listed = true;
    LK_TRY(options->join_files ? split_by_time(catalog, 0, all.rows, options->holdout) : LK_OK);
    for (int64_t i = 0, first = 0; i < all.parts && !options->join_files; i++)
        for (int64_t entry = 0; entry < catalog->part[i].entries; entry++) {
            LK_TRY(split_by_time(catalog, first, catalog->part[i].entry_rows, options->holdout));
            first += catalog->part[i].entry_rows;
        }
    if (list[LK_TRAIN].rows == 0 || list[LK_TEST].rows == 0)
        return lk_fail(LK_BAD_INPUT,
                       "%s is too short to hold out its end: a training row and a test row need "
                       "%" PRId64 " steps each",
                       catalog->part->file->path, catalog->reach);
    if (!options->holdout_last && !options->join_files && !options->schema)
        lk_warnings_add(&catalog->warnings,
                        "the windows of %s overlap, so --holdout splits it by time: the test rows "
                        "are those from step %" PRId64 " on, and share no step with a training row",
                        catalog->part->file->path, list[LK_TEST].run->first * catalog->stride);
    return LK_OK;
}

/* `held` is by file, or else by trajectory. */
static lk_status hold_out_whole(lk_catalog *catalog, totals all, bool by_file, const bool *held) {
    lk_holdout *holdout = &catalog->holdout;
    holdout->listed = !by_file && all.trajectories > all.parts;
    int64_t unit = 0, first = 0;
    for (lk_part *part = catalog->part; part < catalog->part + all.parts; part++) {
        if (!holdout->listed) {
            unit +=
                part > catalog->part && !(by_file && part->match && part->file == part[-1].file);
            part->split = held[unit] ? LK_TEST : LK_TRAIN;
        }
        for (int64_t i = 0; holdout->listed && i < part->entries; i++, first += part->entry_rows)
            LK_TRY(lk_row_list_add(&holdout->list[held[unit++] ? LK_TEST : LK_TRAIN], first,
                                   part->entry_rows));
    }
    lk_splits_sort(catalog);
    return LK_OK;
}

static lk_status hold_out(lk_catalog *catalog, const lk_dataset_options *options) {
    totals all = {0};
    for (const lk_part *part = catalog->part; all.parts < catalog->parts && part->split == LK_TRAIN;
         part++) {
        all.files += all.parts++ == 0 || !part->match || part->file != part[-1].file;
        all.rows += part->rows;
        all.trajectories += part->entries;
    }
    if (options->holdout == 0 || all.rows == 0)
        return LK_OK;
    /* Neighbouring windows share steps, so test rows picked among them would be seen in training.
     */
    bool overlapping = !catalog->is_text && catalog->reach > 1, by_file = options->holdout_by_file;
    if (options->holdout_last || options->join_files ||
        (overlapping && all.trajectories == 1 && !by_file))
        return hold_out_ends(catalog, options, all);
    bool whole = by_file || overlapping ||
                 (all.trajectories > 1 &&
                  (all.trajectories > all.files || options->has_time_axis || catalog->wildcard));
    int64_t count = by_file ? all.files : whole ? all.trajectories : all.rows;
    if (count < 2)
        return lk_fail(LK_BAD_INPUT, "%s: a holdout needs two %s at least", options->path,
                       by_file ? "files" : "rows");
    if (!whole) {
        catalog->holdout.scattered = true;
        catalog->holdout.test = share_of(count, options->holdout);
        return LK_OK;
    }
    bool *held = lk_allocate((size_t)count, sizeof *held);
    if (!held)
        return lk_error_status();
    for (int64_t i = 0; i < share_of(count, options->holdout); i++)
        held[lk_permuted(catalog->holdout.key, count, i)] = true;
    lk_status status = hold_out_whole(catalog, all, by_file, held);
    free(held);
    return status;
}

void lk_splits_describe(lk_catalog *catalog, lk_dataset_info *info) {
    lk_holdout *holdout = &catalog->holdout;
    if (holdout->listed) {
        holdout->train = holdout->list[LK_TRAIN].rows;
        holdout->test = holdout->list[LK_TEST].rows;
    }
    info->rows[LK_TRAIN] = holdout->train;
    info->rows[LK_TEST] = holdout->test;
    info->validation_rows = holdout->listed ? holdout->list[LK_VALIDATION].rows
                                            : catalog->rows - holdout->train - holdout->test;
}

lk_status lk_splits_choose(lk_catalog *catalog, const lk_dataset_options *options,
                           lk_dataset_info *info) {
    lk_holdout *holdout = &catalog->holdout;
    holdout->key = lk_order_key(options->seed, LK_DRAW_HOLDOUT, 0, 0);
    LK_TRY(hold_out(catalog, options));
    int64_t rows[LK_SPLITS] = {0}, all = 0;
    for (lk_part *part = catalog->part; part < catalog->part + catalog->parts; part++) {
        part->first_row = all;
        part->series_row =
            part > catalog->part && part[-1].is_continued ? part[-1].series_row : all;
        if (holdout->listed && part->split != LK_TRAIN)
            LK_TRY(lk_row_list_add(&holdout->list[part->split], all, part->rows));
        all += part->rows;
        rows[part->split] += part->rows;
    }
    holdout->train = rows[LK_TRAIN] - holdout->test;
    holdout->test += rows[LK_TEST];
    lk_splits_describe(catalog, info);
    if (info->rows[LK_TRAIN] > 0)
        return LK_OK;
    if (catalog->reach > 1)
        return lk_fail(LK_BAD_INPUT, "%s has no rows: one needs %" PRId64 " %s", options->path,
                       catalog->reach,
                       catalog->is_text      ? "tokens"
                       : options->join_files ? "steps"
                       : catalog->has_roles  ? "steps of one trajectory"
                                             : "steps of one file");
    return lk_fail(LK_BAD_INPUT, "%s has no rows%s", options->path, all ? " for training" : "");
}
