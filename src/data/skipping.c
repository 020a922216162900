/* --skip-gaps: a pass over the data before the scan, in which each rank takes a run of the blocks.
 */
#include "comm/comm.h"
#include "src/data/dataset.h"
#include "src/data/decode.h"
#include "src/data/series.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Along a trajectory: the steps that have been looked at, and the last that was of note. */
typedef struct {
    int64_t seen, noted;
} cursor;

static int64_t count_missing(const lk_encoding *encoding, const char *stored, int64_t count) {
    int64_t missing = 0;
    for (int64_t first = 0; first < count; first += LK_TILE) {
        double values[LK_TILE];
        bool present[LK_TILE];
        int64_t tile = lk_min64(LK_TILE, count - first);
        bool masked = lk_decode(encoding, stored + (size_t)first * lk_dtype_size(encoding->dtype),
                                tile, values, present);
        for (int64_t i = 0; masked && i < tile; i++)
            missing += !present[i];
    }
    return missing;
}

/* Whether an input has a gap in the row that begins at step `start`, or a target has a value. */
static bool is_of_note(const lk_catalog *catalog, const lk_array *array, const lk_field *field,
                       const char *stored, int64_t start, cursor *at) {
    const lk_named_field *named = &catalog->named[field->named];
    bool is_static = catalog->column[field->column].is_static;
    if (!field->is_target && (named->may_have_gaps || (named->fill && is_static)))
        return false;
    int64_t values = lk_shape_count(array->step), first = is_static ? 0 : start;
    int64_t end = first + (field->is_target ? field->length : lk_field_reach(catalog, field));
    for (at->seen = lk_max64(at->seen, first); at->seen < end; at->seen++) {
        int64_t missing =
            count_missing(lk_array_encoding(array),
                          stored + (size_t)(at->seen - first) * array->step_bytes, values);
        if (field->is_target ? missing < values : named->fill ? missing == values : missing > 0)
            at->noted = at->seen;
    }
    return at->noted >= first;
}

static bool spans_jump(const lk_catalog *catalog, lk_series_place start, cursor *at) {
    for (at->seen = lk_max64(at->seen, start.step); at->seen < start.step + catalog->reach - 1;
         at->seen++)
        if (lk_series_jumps_after(catalog, lk_series_later(catalog, start, at->seen - start.step)))
            at->noted = at->seen;
    return at->noted >= start.step;
}

/* Sets a bit of `gaps` for each row to leave out, counted from `origin`. */
static void find_in_block(const lk_blocks *blocks, const lk_block *block, const char *memory,
                          uint8_t *gaps, int64_t origin) {
    const lk_catalog *catalog = blocks->catalog;
    const char *steps[LK_MAX_FIELDS];
    cursor at[LK_MAX_FIELDS + 1]; /* by field, and for time */
    lk_block_columns(blocks, block, memory, steps);
    for (int64_t index = 0; index < block->rows; index++) {
        int64_t row = block->part->first_row + block->first + index;
        for (int i = 0; index % block->part->entry_rows == 0 && i <= catalog->fields; i++)
            at[i] = (cursor){0, -1};
        lk_series_place start = lk_row_start(catalog, row);
        bool gap = catalog->has_jumps && spans_jump(catalog, start, &at[catalog->fields]);
        bool has_target = !catalog->field[catalog->fields - 1].is_target;
        for (int i = 0; i < catalog->fields; i++) {
            const lk_field *field = &catalog->field[i];
            *(field->is_target ? &has_target : &gap) |=
                is_of_note(catalog, &block->part->array[field->column], field,
                           lk_block_field(catalog, block, steps, field, index), start.step, &at[i]);
        }
        if (gap || !has_target)
            gaps[(row - origin) / 8] |= (uint8_t)(1 << (row - origin) % 8);
    }
}

static int64_t first_row_of(const lk_dataset *dataset, int rank) {
    const lk_blocks *blocks = &dataset->blocks;
    const lk_block *block = blocks->block + blocks->count * rank / lk_comm_size(dataset->comm);
    return block < blocks->block + blocks->count ? block->part->first_row + block->first
                                                 : dataset->catalog.rows;
}

static lk_status find_own(lk_dataset *dataset, uint8_t *gaps) {
    const lk_blocks *blocks = &dataset->blocks;
    int rank = lk_comm_rank(dataset->comm), ranks = lk_comm_size(dataset->comm);
    for (int64_t i = blocks->count * rank / ranks; i < blocks->count * (rank + 1) / ranks; i++) {
        const char *memory;
        LK_TRY(lk_cache_pin(&dataset->cache, &dataset->reader, &blocks->block[i], &memory));
        find_in_block(blocks, &blocks->block[i], memory, gaps, first_row_of(dataset, rank));
        lk_cache_unpin(&dataset->cache, &blocks->block[i]);
        lk_block_unmap_pages(blocks, &blocks->block[i]);
        lk_comm_heartbeat(dataset->comm);
    }
    return LK_OK;
}

static lk_status keep_rows(const lk_holdout *all, lk_holdout *kept, const uint8_t *gaps,
                           int64_t first, int64_t end) {
    for (int64_t i = 0; i < end - first; i++) {
        lk_split split = lk_split_of_row(all, first + i);
        if (split < LK_SPLITS && !(gaps[i / 8] >> i % 8 & 1))
            LK_TRY(lk_row_list_add(&kept->list[split], first + i, 1));
    }
    return LK_OK;
}

static lk_status list_whole_rows(lk_dataset *dataset, lk_holdout *kept) {
    lk_comm *comm = dataset->comm;
    size_t bytes = 1;
    for (int rank = 0; rank < lk_comm_size(comm); rank++)
        bytes = (size_t)lk_max64(
            (int64_t)bytes,
            (first_row_of(dataset, rank + 1) - first_row_of(dataset, rank)) / 8 + 1);
    uint8_t *own = lk_allocate(2, bytes);
    lk_status status = lk_comm_agree(comm, own ? find_own(dataset, own) : LK_OUT_OF_MEMORY);
    for (int rank = 0; status == LK_OK && rank < lk_comm_size(comm); rank++) {
        uint8_t *gaps = rank == lk_comm_rank(comm) ? own : own + bytes;
        if ((status = lk_comm_broadcast(comm, "finding gaps in the data", gaps, bytes, rank)) ==
            LK_OK)
            status = lk_comm_agree(comm, keep_rows(&dataset->catalog.holdout, kept, gaps,
                                                   first_row_of(dataset, rank),
                                                   first_row_of(dataset, rank + 1)));
    }
    free(own);
    return status;
}

static int64_t all_rows(const lk_dataset_info *info) {
    return info->rows[LK_TRAIN] + info->rows[LK_TEST] + info->validation_rows;
}

lk_status lk_dataset_skip_gaps(lk_dataset *dataset) {
    lk_catalog *catalog = &dataset->catalog;
    lk_dataset_info before = dataset->info, *info = &dataset->info;
    lk_holdout kept = {.listed = true};
    lk_status status = list_whole_rows(dataset, &kept);
    lk_holdout_free(&catalog->holdout);
    catalog->holdout = kept;
    LK_TRY(status);
    lk_splits_describe(catalog, info);
    for (lk_split split = 0; split < LK_SPLITS; split++)
        if (lk_split_rows(&before, split) > 0 && lk_split_rows(info, split) == 0)
            return lk_fail(
                LK_BAD_INPUT,
                "%s: --skip-gaps leaves none of the %" PRId64 " %s rows; for values that "
                "are always missing, such as land, add --fill-missing",
                dataset->options.path, lk_split_rows(&before, split), lk_split_name(split));
    if (all_rows(info) < all_rows(&before))
        lk_warnings_add(&catalog->warnings,
                        "%" PRId64 " of the %" PRId64 " rows have gaps, and are left out",
                        all_rows(&before) - all_rows(info), all_rows(&before));
    return LK_OK;
}
