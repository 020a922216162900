/* The blocks are cut into runs, whatever the number of ranks. Ranks take a run each, and the
 * results are merged in the order of the runs. */
#include "comm/comm.h"
#include "src/data/dataset.h"
#include "src/data/decode.h"
#include "src/data/moments.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { MAX_RUNS = 256, LEAST_RUN_ROWS = 64, SAMPLED_BLOCKS = 8 };

typedef struct {
    uint64_t hash; /* a sum over rows, so it does not depend on the blocks */
    struct {
        int64_t masked;
        struct {
            int64_t value, field, row, element;
        } largest[2]; /* index: in the training rows, and in the others */
    } of[LK_MAX_NAMES];
} findings;

typedef struct {
    lk_dataset *dataset;
    findings found;
    lk_moments moments; /* of the named fields that hold values, one after the other */
    int64_t row;
    lk_split split;
    bool only_hash;
} scanner;

/* Puts the file, the dataset and the index as h5py would take it before the present error. */
static lk_status fail_at(const lk_dataset *dataset, const lk_field *field, int64_t row,
                         int64_t element) {
    const lk_part *part = lk_block_holding(&dataset->blocks, row)->part;
    const lk_array *array = &part->array[field->column];
    lk_shape index = array->shape;
    for (int axis = index.ndim - 1; axis >= 0; axis--)
        if (axis != array->axis) {
            index.size[axis] = element % array->shape.size[axis];
            element /= array->shape.size[axis];
        }
    int64_t step = (row - part->first_row) * dataset->catalog.stride + field->start + element;
    index.size[array->axis] = step;
    return lk_fail(LK_BAD_INPUT, "%s: %s, row %" PRId64 "%s%s: %s", part->file->path,
                   lk_name_in_part(&dataset->catalog, part, field->column).text, step,
                   index.ndim > 1 ? ", at " : "", index.ndim > 1 ? lk_shape_text(index).text : "",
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
                               const double *values) {
    const lk_catalog *catalog = &s->dataset->catalog;
    const lk_named_field *named = &catalog->named[field->named];
    double limit = named->info.classes ? (double)named->info.classes : LK_MAX_CLASSES;
    bool held_apart =
        s->split == LK_VALIDATION || (s->split == LK_TEST && s->dataset->options.holdout == 0);
    __auto_type largest = &s->found.of[named->range].largest[held_apart];
    for (int64_t i = 0; i < count; i++) {
        double value = values[i];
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
    if (present && !s->dataset->catalog.named[field->named].may_have_gaps) {
        lk_fail(LK_BAD_INPUT, "an input is missing: this is the dataset's fill value");
        return fail_at(s->dataset, field, s->row,
                       first + ((const bool *)memchr(present, false, (size_t)count) - present));
    }
    s->found.of[field->named].masked |= present != NULL;
    if (lk_fit_float(values, count))
        return field->is_index ? check_indices(s, field, first, count, values) : LK_OK;
    int64_t i = 0;
    while (lk_fit_float(&values[i], 1))
        i++;
    if (isfinite(values[i]))
        lk_fail(LK_BAD_INPUT, "the value %g is too large for float32", values[i]);
    else
        lk_fail(LK_BAD_INPUT, "the value is %s", isnan(values[i]) ? "NaN" : "infinite");
    return fail_at(s->dataset, field, s->row, first + i);
}

static lk_status scan_field(scanner *s, const lk_field *field, const lk_encoding *encoding,
                            const char *stored) {
    size_t size = lk_dtype_size(encoding->dtype);
    bool measured = s->moments.size > 0 && s->split == LK_TRAIN && !field->is_index;
    bool always_fit = encoding->dtype < LK_F32 && encoding->fills == 0 && !field->is_index &&
                      fabs(encoding->scale) + fabs(encoding->offset) < 1e18;
    if (always_fit && !measured)
        return LK_OK;
    int64_t place = field->place + s->dataset->catalog.named[field->named].statistics_place;
    for (int64_t first = 0; first < field->values; first += LK_TILE) {
        double values[LK_TILE];
        bool present[LK_TILE];
        int64_t count = lk_min64(LK_TILE, field->values - first);
        bool masked = lk_decode(encoding, stored + (size_t)first * size, count, values, present);
        LK_TRY(check_tile(s, field, first, count, values, masked ? present : NULL));
        if (measured)
            lk_moments_add(&s->moments, place + first, count, values, masked ? present : NULL);
    }
    return LK_OK;
}

static lk_status scan_rows(scanner *s, const lk_block *block, const char *memory) {
    const lk_catalog *catalog = &s->dataset->catalog;
    const char *steps[LK_MAX_FIELDS];
    lk_block_columns(&s->dataset->blocks, block, memory, steps);
    uint64_t encodings = 0;
    for (int column = 0; column < catalog->columns; column++)
        encodings = XXH3_64bits_withSeed(&block->part->array[column].encoding, sizeof(lk_encoding),
                                         encodings);
    for (int64_t index = 0; index < block->rows; index++) {
        s->row = block->part->first_row + block->first + index;
        s->split = block->part->split;
        if (s->split == LK_TRAIN && lk_is_test_row(&s->dataset->holdout, s->row))
            s->split = LK_TEST;
        uint64_t hash = lk_scramble(encodings + 2 * (uint64_t)s->row + s->split);
        for (const lk_field *field = catalog->field; field < catalog->field + catalog->fields;
             field++) {
            const lk_array *array = &block->part->array[field->column];
            const char *stored = lk_block_field(catalog, block, steps, field, index);
            hash =
                lk_scramble(hash + XXH3_64bits(stored, (size_t)field->length * array->step_bytes));
            if (!s->only_hash)
                LK_TRY(scan_field(s, field, &array->encoding, stored));
        }
        s->found.hash += hash;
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

static lk_status merge_findings(lk_dataset *dataset, const findings *all, int count) {
    lk_catalog *catalog = &dataset->catalog;
    findings total = {0};
    for (const findings *found = all; found < all + count; found++) {
        total.hash += found->hash;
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
    return LK_OK;
}

/* Returns how many values of a row can be standardized. */
static int64_t place_statistics(lk_catalog *catalog) {
    int64_t size = 0;
    for (lk_named_field *named = catalog->named; named < catalog->named + catalog->names; named++) {
        named->statistics_place = size;
        size += named->info.dtype == LK_I32 ? 0 : lk_shape_count(named->info.shape);
    }
    return size;
}

static lk_status publish_statistics(lk_dataset *dataset, const lk_moments *total) {
    const lk_catalog *catalog = &dataset->catalog;
    double *mean = lk_allocate(2 * (size_t)total->size, sizeof *mean);
    if (!mean)
        return lk_error_status();
    lk_moments_result(total, mean, mean + total->size);
    lk_status status = LK_OK;
    for (int i = 0; status == LK_OK && i < catalog->names; i++) {
        const double *own = mean + catalog->named[i].statistics_place;
        if (catalog->named[i].info.dtype != LK_I32)
            status = lk_dataset_set_statistics(dataset, i, own, own + total->size);
    }
    free(mean);
    return status;
}

lk_status lk_dataset_scan(lk_dataset *dataset) {
    int64_t size = dataset->options.standardize ? place_statistics(&dataset->catalog) : 0;
    int ranks = lk_comm_size(dataset->comm);
    scanner s = {.dataset = dataset};
    lk_moments received = {0}, total = {0};
    findings *all = lk_allocate((size_t)ranks, sizeof *all);
    bool failed = !all || lk_moments_new(&s.moments, size) || lk_moments_new(&received, size) ||
                  lk_moments_new(&total, size);
    lk_status status = lk_comm_agree(dataset->comm, failed ? LK_OUT_OF_MEMORY : LK_OK);
    if (status == LK_OK)
        status = scan_all(&s, &received, &total);
    if (status == LK_OK)
        status = lk_comm_gather_all(dataset->comm, "checking the data", &s.found, sizeof *all, all);
    if (status == LK_OK)
        status = merge_findings(dataset, all, ranks);
    lk_set_fields(&dataset->info, dataset->catalog.named_info, dataset->catalog.names);
    if (status == LK_OK && size > 0)
        status = lk_comm_agree(dataset->comm, publish_statistics(dataset, &total));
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
