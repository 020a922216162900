/* The blocks are cut into runs, whatever the number of ranks. Ranks take a run each, and the
 * results are merged in the order of the runs. */
#include "comm/comm.h"
#include "src/data/dataset.h"
#include "src/data/decode.h"
#include "src/data/moments.h"
#include "src/data/series.h"
#include "src/data/unseen.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { MAX_RUNS = 256, LEAST_RUN_ROWS = 64, SAMPLED_BLOCKS = 8, TRACKED_CLASSES = 1 << 15 };

/* The first rows that may never have been written. */
typedef struct {
    int64_t field, first_row, rows;
} doubt;

static void keep_first(doubt *kept, doubt found) {
    if (found.rows && (!kept->rows || found.first_row < kept->first_row))
        *kept = found;
}

typedef struct {
    uint64_t hash; /* a sum over rows, so it does not depend on the blocks */
    struct {
        int64_t masked;
        struct {
            int64_t value, field, row, element;
        } largest[2]; /* index: in the training rows, and in the others */
    } of[LK_MAX_NAMES];
    uint64_t
        trained[TRACKED_CLASSES / 64]; /* the labels of the first target that occur in training */
    doubt zeros;                       /* at the end of a part */
    doubt byte_fill;                   /* a doubtful_byte */
} findings;

typedef struct {
    lk_dataset *dataset;
    findings found;
    lk_moments moments; /* of the variables' components, or of the values of the named fields */
    int64_t row;
    lk_split split;
    bool only_hash;
    int labelled;               /* the named field whose labels are tracked, or -1 */
    bool tracks[LK_MAX_FIELDS]; /* as unseen.h says, like the next */
    double *seen;
} scanner;

/* Puts the file, the dataset and the index as h5py would take it before the present error. */
static lk_status fail_at(const lk_dataset *dataset, const lk_field *field, int64_t row,
                         int64_t element) {
    lk_series_place at = lk_row_start(&dataset->catalog, row);
    int64_t values = lk_shape_count(at.part->array[field->column].step);
    if (!dataset->catalog.column[field->column].is_static)
        at = lk_series_later(&dataset->catalog, at, field->start + element / values);
    const lk_part *part = at.part;
    const lk_array *array = &part->array[field->column];
    lk_shape index = lk_array_index(array, at.entry, at.step, element % values);
    bool has_rows = array->axis != LK_NO_AXIS && !array->has_entries,
         has_place = index.ndim > has_rows;
    char row_text[32] = "";
    if (has_rows)
        snprintf(row_text, sizeof row_text, ", row %" PRId64, index.size[array->axis]);
    return lk_fail(LK_BAD_INPUT, "%s: %s%s%s%s: %s", array->file->path,
                   lk_name_in_part(&dataset->catalog, part, field->column).text, row_text,
                   has_place ? ", at " : "", has_place ? lk_shape_text(index).text : "",
                   lk_error());
}

static lk_status fail_index(const lk_dataset *dataset, double value, int64_t classes) {
    bool text = dataset->options.context > 0;
    const char *noun = text ? "token" : "label";
    if (value != floor(value))
        return lk_fail(LK_BAD_INPUT, "the %s %.15g is not a whole number", noun, value);
    if (classes == 0)
        return lk_fail(LK_BAD_INPUT, "the %s %.15g is out of the range 0 to %d%s", noun, value,
                       LK_MAX_CLASSES - 1, text ? "" : "; for quantities give --task regression");
    return lk_fail(LK_BAD_INPUT,
                   "the %s %.15g is out of range: there are %" PRId64 " %s, from 0 to %" PRId64,
                   noun, value, classes, text ? "tokens" : "classes", classes - 1);
}

static lk_status check_indices(scanner *s, const lk_field *field, int64_t first, int64_t count,
                               const double *values, const bool *present) {
    const lk_catalog *catalog = &s->dataset->catalog;
    const lk_named_field *named = &catalog->named[field->named];
    double limit = named->info.classes ? (double)named->info.classes : LK_MAX_CLASSES;
    bool held_apart =
        s->split == LK_VALIDATION || (s->split == LK_TEST && s->dataset->options.holdout == 0);
    bool tracked = s->split == LK_TRAIN && field->named == s->labelled;
    __auto_type largest = &s->found.of[named->range].largest[held_apart];
    for (int64_t i = 0; i < count; i++) {
        double value = values[i];
        if (tracked && value >= 0 && value < TRACKED_CLASSES && (!present || present[i]))
            s->found.trained[(int)value / 64] |= UINT64_C(1) << (int)value % 64;
        if (value == LK_IGNORED_LABEL && named->may_have_gaps) {
            s->found.of[field->named].masked = true;
        } else if (value < 0 || value >= limit || value != (double)(int64_t)value) {
            fail_index(s->dataset, value, named->info.classes);
            return fail_at(s->dataset, field, s->row, first + i);
        } else if (value > (double)largest->value) {
            largest->value = (int64_t)value;
            largest->field = field - catalog->field;
            largest->row = s->row;
            largest->element = first + i;
        }
    }
    return LK_OK;
}

static lk_status check_tile(scanner *s, const lk_field *field, int64_t first, int64_t count,
                            const double *values, const bool *present) {
    const lk_named_field *named = &s->dataset->catalog.named[field->named];
    const char *remedy = field->is_index ? "" : "; --fill-missing VALUE or mean fills such gaps";
    if (present && !named->may_have_gaps && !named->fill) {
        lk_fail(LK_BAD_INPUT,
                "an input is missing: this is a fill value, or outside the valid range%s", remedy);
        return fail_at(s->dataset, field, s->row,
                       first + ((const bool *)memchr(present, false, (size_t)count) - present));
    }
    s->found.of[field->named].masked |= present && !named->fill;
    if (lk_fit_float(values, count))
        return field->is_index ? check_indices(s, field, first, count, values, present) : LK_OK;
    int64_t i = 0;
    while (lk_fit_float(&values[i], 1))
        i++;
    if (isfinite(values[i]))
        lk_fail(LK_BAD_INPUT, "the value %g is too large for float32", values[i]);
    else
        lk_fail(LK_BAD_INPUT, "the value is %s%s", isnan(values[i]) ? "NaN" : "infinite",
                !isnan(values[i])  ? ""
                : field->is_target ? "; with --fill-missing such targets are left out"
                                   : remedy);
    return fail_at(s->dataset, field, s->row, first + i);
}

static bool measures_elements(const scanner *s) {
    return s->moments.size > 0 && !s->dataset->catalog.by_channel;
}

static void note_seen(scanner *s, const lk_field *field, int64_t first, int64_t count,
                      const bool *present) {
    if (!s->tracks[field - s->dataset->catalog.field])
        return;
    int64_t step = field->values / field->length;
    for (int64_t i = 0, at = first % step; i < count; i++, at = at + 1 < step ? at + 1 : 0)
        if (!present || present[i])
            s->seen[field->place + at] = 1;
}

/* The field's values from `first` to `end`. Those past its own are the steps ahead of it. */
static lk_status scan_field(scanner *s, const lk_field *field, const lk_encoding *encoding,
                            const char *stored, int64_t first, int64_t end) {
    size_t size = lk_dtype_size(encoding->dtype);
    if (encoding->doubtful_byte && !s->found.byte_fill.rows &&
        memchr(stored + first, encoding->doubtful_byte, (size_t)(end - first)))
        s->found.byte_fill = (doubt){field - s->dataset->catalog.field, s->row, 1};
    bool measured = measures_elements(s) && s->split == LK_TRAIN && !field->is_index;
    int64_t place = field->place + s->dataset->catalog.named[field->named].statistics_place;
    for (; first < end; first += LK_TILE) {
        double values[LK_TILE];
        bool present[LK_TILE];
        int64_t count = lk_min64(LK_TILE, end - first);
        bool masked = lk_decode(encoding, stored + (size_t)first * size, count, values, present);
        LK_TRY(check_tile(s, field, first, count, values, masked ? present : NULL));
        note_seen(s, field, first, count, masked ? present : NULL);
        if (measured && first < field->values)
            lk_moments_add(&s->moments, place + first, lk_min64(count, field->values - first),
                           values, masked ? present : NULL);
    }
    return LK_OK;
}

static bool is_zero(const char *bytes, size_t count) {
    return bytes[0] == 0 && memcmp(bytes, bytes + 1, count - 1) == 0;
}

/* Unless a dataset is chunked, only its zeros show that its writer never got to the end. */
static void note_final_zeros(scanner *s, const lk_block *block, const char *const *steps) {
    enum { LEAST_ROWS = 2, LEAST_VALUES = 16 };
    const lk_catalog *catalog = &s->dataset->catalog;
    for (const lk_field *field = catalog->field; field < catalog->field + catalog->fields;
         field++) {
        const lk_array *array = &block->part->array[field->column];
        if (array->axis == LK_NO_AXIS || array->was_imported || field->is_index ||
            array->step.ndim + 1 + array->has_entries > array->shape.ndim /* it is spread */)
            continue;
        int64_t rows = 0;
        while (rows < block->rows &&
               is_zero(lk_block_field(catalog, block, steps, field, block->rows - 1 - rows),
                       (size_t)field->length * array->step_bytes))
            rows++;
        int64_t first = block->part->first_row + block->first + block->rows - rows;
        if (rows >= lk_min64(LEAST_ROWS, block->rows) && rows * field->values >= LEAST_VALUES)
            keep_first(&s->found.zeros, (doubt){field - catalog->field, first, rows});
    }
}

/* Looks at a field of all the block's rows at once. If that finds nothing, and nothing is to be
 * measured, its rows need not be gone through one by one. */
static bool needs_each_row(const scanner *s, const lk_block *block, const char *const *steps,
                           const lk_field *field) {
    const lk_catalog *catalog = &s->dataset->catalog;
    const lk_array *array = &block->part->array[field->column];
    if (s->only_hash)
        return false;
    if (field->is_index || array->encoding.doubtful_byte ||
        (measures_elements(s) && block->part->split == LK_TRAIN))
        return true;
    const char *first = lk_block_field(catalog, block, steps, field, 0);
    int64_t count = (lk_block_field(catalog, block, steps, field, block->rows - 1) - first) /
                        (int64_t)array->step_bytes +
                    lk_field_reach(catalog, field);
    return !lk_all_usable(lk_array_encoding(array), first, count * lk_shape_count(array->step));
}

/* How many of a row's `steps` steps of a column it shares with the row `distance` before it, or
 * with none if that is 0. */
static int64_t shared_steps(const lk_catalog *catalog, int column, int64_t steps,
                            int64_t distance) {
    if (distance == 0)
        return 0;
    return catalog->column[column].is_static ? 1 : lk_max64(steps - distance * catalog->stride, 0);
}

static uint64_t hash_row(const scanner *s, const lk_block *block, const char *const *steps,
                         int64_t index, uint64_t encodings) {
    const lk_catalog *catalog = &s->dataset->catalog;
    /* Hashes are in checkpoints, so rows that could always be read keep theirs. */
    bool once = catalog->has_roles || catalog->by_channel || catalog->skips_gaps || catalog->ahead;
    bool follows = once && (block->first + index) % block->part->entry_rows > 0;
    uint64_t hash = lk_scramble(encodings + 2 * (uint64_t)s->row + s->split);
    for (const lk_field *field = catalog->field; field < catalog->field + catalog->fields;
         field++) {
        size_t bytes = block->part->array[field->column].step_bytes;
        int64_t reach = lk_field_reach(catalog, field);
        int64_t shared = shared_steps(catalog, field->column, reach, follows);
        hash = lk_scramble(
            hash + XXH3_64bits(lk_block_field(catalog, block, steps, field, index) + shared * bytes,
                               (size_t)(reach - shared) * bytes));
    }
    return hash;
}

static void pool_steps(scanner *s, const lk_column *column, const lk_array *array,
                       const char *stored, int64_t steps) {
    const lk_encoding *encoding = lk_array_encoding(array);
    int64_t run = lk_shape_count(array->step) / column->components;
    for (int64_t i = 0; i < steps * column->components; i++)
        for (int64_t first = 0; first < run; first += LK_TILE) {
            double values[LK_TILE];
            bool present[LK_TILE];
            int64_t count = lk_min64(LK_TILE, run - first);
            bool masked = lk_decode(
                encoding, stored + (size_t)(i * run + first) * lk_dtype_size(encoding->dtype),
                count, values, present);
            if (lk_fit_float(values, count)) /* else it is refused, or lies between the fields */
                lk_moments_pool(&s->moments, column->statistics_place + i % column->components,
                                count, values, masked ? present : NULL);
        }
}

/* Adds the steps that no training row before it spans, so that each counts once. */
static void pool_row(scanner *s, const lk_block *block, const char *const *steps, int64_t index) {
    const lk_catalog *catalog = &s->dataset->catalog;
    const lk_part *part = block->part;
    int64_t before = lk_train_rows_before(&catalog->holdout, s->row);
    int64_t previous = before ? lk_split_row(&catalog->holdout, LK_TRAIN, before - 1) : -1;
    int64_t series =
        part->entries > 1 ? s->row - (block->first + index) % part->entry_rows : part->series_row;
    for (int i = 0; i < catalog->columns; i++) {
        const lk_column *column = &catalog->column[i];
        int64_t span = lk_column_steps(catalog, i, 1);
        int64_t shared = shared_steps(catalog, i, span, previous < series ? 0 : s->row - previous);
        lk_field all = {.column = i, .start = column->start};
        if (column->statistics_place >= 0)
            pool_steps(s, column, &part->array[i],
                       lk_block_field(catalog, block, steps, &all, index) +
                           shared * part->array[i].step_bytes,
                       span - shared);
    }
}

static lk_status scan_rows(scanner *s, const lk_block *block, const char *memory) {
    const lk_catalog *catalog = &s->dataset->catalog;
    const lk_part *part = block->part;
    const char *steps[LK_MAX_FIELDS];
    lk_block_columns(&s->dataset->blocks, block, memory, steps);
    if (block->first + block->rows == part->rows && !part->is_continued)
        note_final_zeros(s, block, steps);
    bool checks_rows[LK_MAX_FIELDS];
    for (int i = 0; i < catalog->fields; i++) {
        const lk_field *field = &catalog->field[i];
        if (!(checks_rows[i] = needs_each_row(s, block, steps, field)))
            note_seen(s, field, 0, field->values / field->length, NULL);
    }
    uint64_t encodings = 0;
    for (int column = 0; column < catalog->columns; column++)
        encodings = XXH3_64bits_withSeed(&part->array[column].encoding, LK_ENCODING_HASHED_BYTES,
                                         encodings);
    for (int64_t index = 0, checked = -1; index < block->rows; index++) {
        s->row = part->first_row + block->first + index;
        s->split = lk_split_of_row(&catalog->holdout, s->row);
        s->found.hash += hash_row(s, block, steps, index, encodings);
        if (s->split == LK_SPLITS)
            continue;
        bool follows = checked >= 0 && checked / part->entry_rows == index / part->entry_rows &&
                       !measures_elements(s);
        for (const lk_field *field = catalog->field; field < catalog->field + catalog->fields;
             field++) {
            if (!checks_rows[field - catalog->field])
                continue;
            int64_t reach = lk_field_reach(catalog, field), values = field->values / field->length;
            int64_t shared = shared_steps(catalog, field->column, reach,
                                          follows && !field->is_index ? index - checked : 0);
            LK_TRY(scan_field(s, field, lk_array_encoding(&part->array[field->column]),
                              lk_block_field(catalog, block, steps, field, index), shared * values,
                              reach * values));
        }
        checked = index;
        if (s->moments.size > 0 && catalog->by_channel && s->split == LK_TRAIN)
            pool_row(s, block, steps, index);
    }
    return LK_OK;
}

static lk_status scan_run(scanner *s, int64_t run, int64_t runs) {
    lk_dataset *dataset = s->dataset;
    const lk_blocks *blocks = &dataset->blocks;
    for (int64_t i = run * blocks->count / runs; i < (run + 1) * blocks->count / runs; i++) {
        const char *memory;
        LK_TRY(lk_cache_pin(&dataset->cache, &dataset->reader, &blocks->block[i], &memory));
        lk_status status = scan_rows(s, &blocks->block[i], memory);
        lk_cache_unpin(&dataset->cache, &blocks->block[i]);
        lk_block_unmap_pages(blocks, &blocks->block[i]); /* so that a short run stays small */
        lk_comm_heartbeat(dataset->comm);
        LK_TRY(lk_file_maps_check(&dataset->blocks.maps));
        LK_TRY(status);
    }
    return LK_OK;
}

/* `received` and `total` have the size of the scanner's moments. */
static lk_status scan_all(scanner *s, lk_moments *received, lk_moments *total) {
    lk_comm *comm = s->dataset->comm;
    int rank = lk_comm_rank(comm), ranks = lk_comm_size(comm);
    int64_t runs = lk_min64(lk_divide_up(s->dataset->catalog.rows, LEAST_RUN_ROWS),
                            lk_min64(s->dataset->blocks.count, MAX_RUNS));
    for (int64_t first = 0; first < runs; first += ranks) {
        memset(s->moments.count, 0, lk_moments_bytes(total));
        LK_TRY(lk_comm_agree(comm, first + rank < runs ? scan_run(s, first + rank, runs) : LK_OK));
        for (int owner = 0; total->size > 0 && owner < ranks && first + owner < runs; owner++) {
            lk_moments *part = owner == rank ? &s->moments : received;
            LK_TRY(lk_comm_broadcast(comm, "standardizing the data", part->count,
                                     lk_moments_bytes(total), owner));
            lk_moments_merge(total, part);
        }
    }
    return LK_OK;
}

static void warn_of_zeros(lk_dataset *dataset, const findings *total) {
    lk_catalog *catalog = &dataset->catalog;
    const lk_field *field = &catalog->field[total->zeros.field];
    const lk_block *block = lk_block_holding(&dataset->blocks, total->zeros.first_row);
    const lk_part *part = block->part;
    const lk_array *array = &part->array[field->column];
    lk_series_place from = lk_row_start(catalog, total->zeros.first_row);
    lk_series_place to = lk_row_start(catalog, total->zeros.first_row + total->zeros.rows - 1);
    int axis = array->has_entries ? array->entry_axis : array->axis;
    lk_warnings_add(
        &catalog->warnings,
        "%s: %s: its last rows, %" PRId64 " to %" PRId64
        "%s, hold only zeros, as they do if they were never written",
        array->file->path, lk_name_in_part(catalog, part, field->column).text,
        lk_array_index(array, from.entry, from.step + field->start, 0).size[axis],
        lk_array_index(array, to.entry, to.step + field->start + field->length - 1, 0).size[axis],
        total->zeros.rows == block->rows && block->first > 0 ? " at least" : "");
}

static void warn_of_byte_fill(lk_dataset *dataset, doubt found) {
    lk_catalog *catalog = &dataset->catalog;
    int column = catalog->field[found.field].column;
    const lk_part *part = lk_block_holding(&dataset->blocks, found.first_row)->part;
    lk_warnings_add(&catalog->warnings,
                    "%s: %s holds %s, NetCDF's default fill value. Among bytes it counts as a "
                    "value, unless _FillValue says that it is missing",
                    part->array[column].file->path, lk_name_in_part(catalog, part, column).text,
                    part->array[column].encoding.doubtful_byte == UINT8_MAX ? "255" : "-127");
}

/* So that predictions never give them. */
static lk_status record_absent_classes(lk_catalog *catalog, const findings *total,
                                       int64_t classes) {
    json_auto_t *absent = json_array();
    for (int64_t i = 0; i < classes && classes <= TRACKED_CLASSES; i++)
        if (!(total->trained[i / 64] >> i % 64 & 1))
            json_array_append_new(absent, json_integer(i));
    size_t count = json_array_size(absent);
    return count > 0 && count < (size_t)classes
               ? lk_catalog_record(catalog, "absent_classes", json_incref(absent))
               : LK_OK;
}

static lk_status merge_findings(lk_dataset *dataset, const findings *all, int count, int labelled) {
    lk_catalog *catalog = &dataset->catalog;
    findings total = {0};
    for (const findings *found = all; found < all + count; found++) {
        total.hash += found->hash;
        for (size_t i = 0; i < LK_LENGTH(total.trained); i++)
            total.trained[i] |= found->trained[i];
        keep_first(&total.zeros, found->zeros);
        keep_first(&total.byte_fill, found->byte_fill);
        for (int i = 0; i < catalog->names; i++) {
            catalog->named[i].info.masked |= found->of[i].masked;
            for (int apart = 0; apart < 2; apart++)
                if (found->of[i].largest[apart].value > total.of[i].largest[apart].value)
                    total.of[i].largest[apart] = found->of[i].largest[apart];
        }
    }
    dataset->info.identity = total.hash;
    for (lk_named_field *named = catalog->named; named < catalog->named + catalog->names; named++) {
        if (named->info.dtype != LK_I32 || named->info.classes)
            continue;
        __auto_type largest = total.of[named->range].largest;
        named->info.classes = largest[0].value + 1;
        if (largest[1].value < named->info.classes)
            continue;
        fail_index(dataset, (double)largest[1].value, named->info.classes);
        return fail_at(dataset, &catalog->field[largest[1].field], largest[1].row,
                       largest[1].element);
    }
    if (total.byte_fill.rows)
        warn_of_byte_fill(dataset, total.byte_fill);
    if (total.zeros.rows)
        warn_of_zeros(dataset, &total);
    return labelled < 0
               ? LK_OK
               : record_absent_classes(catalog, &total, catalog->named[labelled].info.classes);
}

static lk_status track_targets(scanner *s) {
    const lk_catalog *catalog = &s->dataset->catalog;
    bool any = false;
    for (int i = 0; i < catalog->fields; i++)
        any |= s->tracks[i] = lk_unseen_tracks(catalog, &catalog->field[i]);
    size_t count = (size_t)catalog->named[catalog->names - 1].values;
    return !any || (s->seen = lk_allocate(count, sizeof *s->seen)) ? LK_OK : lk_error_status();
}

lk_status lk_dataset_scan(lk_dataset *dataset) {
    bool measures = dataset->options.standardize || dataset->options.standardize_channels;
    for (int i = 0; i < dataset->catalog.names; i++)
        measures |= dataset->catalog.named[i].fills_with_mean;
    int64_t size = measures ? lk_statistics_place(&dataset->catalog) : 0;
    int ranks = lk_comm_size(dataset->comm);
    scanner s = {.dataset = dataset,
                 .labelled = dataset->options.context ? -1 : lk_first_target(&dataset->info)};
    lk_moments received = {0}, total = {0};
    findings *all = lk_allocate((size_t)ranks, sizeof *all);
    bool failed = !all || lk_moments_new(&s.moments, size) || lk_moments_new(&received, size) ||
                  lk_moments_new(&total, size) || track_targets(&s);
    lk_status status = lk_comm_agree(dataset->comm, failed ? LK_OUT_OF_MEMORY : LK_OK);
    if (status == LK_OK)
        status = scan_all(&s, &received, &total);
    if (status == LK_OK)
        status = lk_comm_gather_all(dataset->comm, "checking the data", &s.found, sizeof *all, all);
    if (status == LK_OK)
        status = merge_findings(dataset, all, ranks, s.labelled);
    lk_fields_publish(&dataset->catalog, &dataset->info);
    if (status == LK_OK)
        status = lk_comm_agree(dataset->comm, lk_statistics_publish(dataset, &total));
    if (status == LK_OK && s.seen)
        status = lk_comm_agree(dataset->comm, lk_unseen_record(dataset, s.seen));
    free(s.seen);
    lk_moments_free(&s.moments);
    lk_moments_free(&received);
    lk_moments_free(&total);
    free(all);
    return status;
}

/* This rank's part of its node's hash. */
static lk_status hash_share(lk_dataset *dataset, uint64_t *hash) {
    scanner s = {.dataset = dataset, .only_hash = true};
    int64_t blocks = dataset->blocks.count;
    int64_t count = dataset->blocks.slots ? lk_min64(blocks, SAMPLED_BLOCKS) : blocks;
    for (int64_t i = lk_comm_local_rank(dataset->comm); i < count;
         i += lk_comm_local_size(dataset->comm))
        LK_TRY(scan_run(&s, i * blocks / count, blocks));
    *hash = s.found.hash;
    return LK_OK;
}

/* In the scan each block is read by one rank, so a node's stale copy of a file would pass. */
lk_status lk_dataset_compare_nodes(lk_dataset *dataset) {
    lk_comm *comm = dataset->comm;
    int ranks = lk_comm_size(comm), node = lk_comm_node(comm, lk_comm_rank(comm));
    if (lk_comm_local_size(comm) == ranks)
        return LK_OK;
    uint64_t own = 0, total = 0, *all = lk_allocate((size_t)ranks, sizeof own);
    lk_status status = lk_comm_agree(comm, all ? hash_share(dataset, &own) : LK_OUT_OF_MEMORY);
    if (status == LK_OK)
        status = lk_comm_gather_all(comm, "comparing the data", &own, sizeof own, all);
    for (int rank = 0; status == LK_OK && rank < ranks; rank++)
        total += lk_comm_node(comm, rank) == node ? all[rank] : 0;
    free(all);
    LK_TRY(status);
    char text[64];
    snprintf(text, sizeof text, "values with the hash %016" PRIx64, total);
    return lk_comm_same(comm, "the dataset", text);
}
