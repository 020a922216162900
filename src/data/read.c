/* From places in an epoch to rows of the named fields. */
#include "src/data/dataset.h"
#include "src/data/decode.h"

#include <inttypes.h>
#include <string.h>

enum { ROWS_AT_ONCE = 64, ROWS_AHEAD = 4, BYTES_AHEAD = 1024, CACHE_LINE = 64 };

typedef struct {
    lk_dataset *dataset;
    bool shuffled, augmented;
    lk_split split;
    int64_t epoch;
    uint64_t key;
    int64_t ahead; /* steps */
    struct destination {
        char *values; /* the next row's; either may be NULL */
        float *mask;
        int64_t count, bytes; /* of a row */
    } * to;                   /* by named field */
} request;

typedef struct {
    const lk_block *block;
    int64_t index;
} location;

static location locate(const request *r, int64_t place) {
    lk_dataset *dataset = r->dataset;
    int64_t index = !r->shuffled ? place
                    : dataset->blocks.slots
                        ? lk_stream_shuffled(&dataset->stream, r->epoch, place)
                        : lk_permuted(r->key, dataset->info.rows[LK_TRAIN], place);
    int64_t row = lk_split_row(&dataset->catalog.holdout, r->split, index);
    const lk_block *block = lk_block_holding(&dataset->blocks, row);
    return (location){block, row - block->part->first_row - block->first};
}

LK_WIDE_LOOPS static void standardize(double *restrict values, int64_t count,
                                      const double *restrict mean,
                                      const double *restrict deviation) {
    for (int64_t i = 0; i < count; i++)
        values[i] = (values[i] - mean[i]) / deviation[i];
}

LK_WIDE_LOOPS static void store(void *row, lk_dtype dtype, int64_t place,
                                const double *restrict values, int64_t count) {
    if (dtype == LK_F64)
        memcpy((double *)row + place, values, (size_t)count * sizeof *values);
    for (int64_t i = 0; dtype == LK_F32 && i < count; i++)
        ((float *)row)[place + i] = (float)values[i];
    for (int64_t i = 0; dtype == LK_I32 && i < count; i++)
        ((int32_t *)row)[place + i] = (int32_t)values[i];
}

/* A missing value becomes 0, with a weight of 0. */
static void mask(double *values, int64_t count, const bool *present, bool labels, float *weights) {
    for (int64_t i = 0; i < count; i++) {
        bool counts = (!present || present[i]) && !(labels && values[i] == LK_IGNORED_LABEL);
        values[i] = counts ? values[i] : 0;
        if (weights)
            weights[i] = counts;
    }
}

/* Marks are not standardized, so that one that never varies, as for land, still shows. */
static void fill_gaps(const lk_named_field *named, void *row, int64_t place, double *values,
                      int64_t count, const bool *present) {
    double marks[LK_TILE];
    for (int64_t i = 0; i < count; i++) {
        marks[i] = present && !present[i];
        values[i] = marks[i] != 0 ? named->fill[place + i] : values[i];
    }
    if (named->marks_gaps)
        store(row, named->info.dtype, named->values + place, marks, count);
}

static void copy_field(const lk_named_field *named, const lk_field *field,
                       const lk_encoding *encoding, const char *stored, void *row, float *weights) {
    const lk_field_info *info = &named->info;
    lk_dtype dtype = info->dtype;
    const double *mean = info->mean, *deviation = info->deviation;
    bool weighted = info->masked;
    if (dtype == LK_F32 && !mean && !weighted && !named->fill &&
        lk_decode_floats(encoding, stored, field->values, (float *)row + field->place))
        return;
    for (int64_t first = 0; first < field->values; first += LK_TILE) {
        double values[LK_TILE];
        bool present[LK_TILE];
        int64_t count = lk_min64(LK_TILE, field->values - first), place = field->place + first;
        const char *tile = first ? stored + (size_t)first * lk_dtype_size(encoding->dtype) : stored;
        bool masked = lk_decode(encoding, tile, count, values, present);
        if (named->fill)
            fill_gaps(named, row, place, values, count, masked ? present : NULL);
        if (mean)
            standardize(values, count, mean + place, deviation + place);
        if (weighted)
            mask(values, count, masked ? present : NULL, field->is_index,
                 weights ? weights + place : NULL);
        store(row, dtype, place, values, count);
    }
}

static void copy_row(request *r, location at, const char *memory, int64_t place) {
    lk_dataset *dataset = r->dataset;
    const lk_catalog *catalog = &dataset->catalog;
    const char *steps[LK_MAX_FIELDS];
    lk_block_columns(&dataset->blocks, at.block, memory, steps);
    bool augmented = r->augmented && r->to->values; /* the first named field is the image */
    for (const lk_field *field = catalog->field; field < catalog->field + catalog->fields;
         field++) {
        const lk_array *array = &at.block->part->array[field->column];
        const char *stored = lk_block_field(catalog, at.block, steps, field, at.index);
        int64_t step_bytes = array->axis == LK_NO_AXIS ? 0 : (int64_t)array->step_bytes;
        for (int64_t k = 0; k < catalog->unroll; k++) {
            const struct destination *to = &r->to[k * catalog->names + field->named];
            if (to->values)
                copy_field(&catalog->named[field->named], field, lk_array_encoding(array),
                           stored + (r->ahead + k * catalog->advance) * step_bytes,
                           augmented && to == r->to ? (void *)dataset->image : to->values,
                           to->mask);
        }
    }
    if (augmented)
        lk_augment(dataset, (float *)r->to->values,
                   lk_order_key(dataset->options.seed, LK_DRAW_AUGMENT, r->epoch, place));
    for (struct destination *to = r->to; to < r->to + dataset->info.field_count; to++) {
        to->values = to->values ? to->values + to->bytes : NULL;
        to->mask = to->mask ? to->mask + to->count : NULL;
    }
}

/* Shuffled rows are far apart, so the processor cannot foresee them. */
static void warm_row(const lk_dataset *dataset, location at) {
    const lk_catalog *catalog = &dataset->catalog;
    const char *steps[LK_MAX_FIELDS];
    lk_block_columns(&dataset->blocks, at.block, dataset->cache.data + at.block->offset, steps);
    for (const lk_field *field = catalog->field; field < catalog->field + catalog->fields;
         field++) {
        const char *stored = lk_block_field(catalog, at.block, steps, field, at.index);
        int64_t bytes = field->length * (int64_t)at.block->part->array[field->column].step_bytes;
        for (int64_t offset = 0; offset < lk_min64(bytes, BYTES_AHEAD); offset += CACHE_LINE)
            __builtin_prefetch(stored + offset, 0, 2); /* into L2, which queues more */
    }
}

static void read_resident(request *r, int64_t first, int64_t count) {
    location at[ROWS_AT_ONCE];
    for (int64_t i = 0; i < count; i++)
        at[i] = locate(r, first + i);
    for (int64_t i = -ROWS_AHEAD; i < count; i++) {
        if (r->shuffled && i + ROWS_AHEAD < count)
            warm_row(r->dataset, at[i + ROWS_AHEAD]);
        if (i >= 0)
            copy_row(r, at[i], r->dataset->cache.data + at[i].block->offset, first + i);
    }
}

static lk_status read_streamed(request *r, int64_t first, int64_t count) {
    lk_dataset *dataset = r->dataset;
    const lk_block *pinned = NULL;
    const char *memory = NULL;
    for (int64_t place = first; place < first + count; place++) {
        location at = locate(r, place);
        if (at.block != pinned) {
            if (pinned)
                lk_cache_unpin(&dataset->cache, pinned);
            if (!r->shuffled)
                lk_stream_reached(&dataset->stream, at.block);
            LK_TRY(lk_cache_pin(&dataset->cache, &dataset->reader, at.block, &memory));
            pinned = at.block;
        }
        copy_row(r, at, memory, place);
    }
    lk_cache_unpin(&dataset->cache, pinned);
    return LK_OK;
}

lk_status lk_dataset_read_ahead(lk_dataset *dataset, lk_split split, int64_t epoch, int64_t first,
                                int64_t count, int64_t steps, void *const *values,
                                float *const *masks) {
    if (!dataset || !values)
        return lk_null_argument();
    const lk_dataset_info *info = &dataset->info;
    int64_t rows = lk_split_rows(info, split);
    if (epoch < 0 || first < 0 || count < 0 || count > rows - first)
        return lk_fail(LK_BAD_INPUT,
                       "lk_dataset_read: epoch %" PRId64 " has no %" PRId64 " rows from %" PRId64
                       " on; the split has %" PRId64,
                       epoch, count, first, rows);
    const lk_catalog *catalog = &dataset->catalog;
    int64_t room = catalog->ahead - (catalog->unroll - 1) * catalog->advance;
    if (steps < 0 || steps > room)
        return lk_fail(LK_BAD_INPUT,
                       "lk_dataset_read_ahead: the rows were opened with room for %" PRId64
                       " further steps, not %" PRId64,
                       room, steps);
    if (count == 0)
        return LK_OK;
    struct destination to[LK_MAX_NAMES];
    to[0] = (struct destination){0};
    for (int i = 0; i < info->field_count; i++) {
        const lk_field_info *field = info->fields[i];
        int64_t size = lk_shape_count(field->shape);
        to[i] = (struct destination){values[i], masks && field->masked ? masks[i] : NULL, size,
                                     size * (int64_t)lk_dtype_size(field->dtype)};
    }
    request r = {.dataset = dataset,
                 .shuffled = split == LK_TRAIN && !dataset->options.no_shuffle,
                 .augmented = split == LK_TRAIN && dataset->image,
                 .split = split,
                 .epoch = epoch,
                 .key = lk_order_key(dataset->options.seed, LK_DRAW_ROWS, epoch, 0),
                 .ahead = steps,
                 .to = to};
    if (dataset->blocks.slots)
        return read_streamed(&r, first, count);
    for (int64_t done = 0; done < count; done += ROWS_AT_ONCE)
        read_resident(&r, first + done, lk_min64(ROWS_AT_ONCE, count - done));
    return lk_file_maps_check(&dataset->blocks.maps);
}

lk_status lk_dataset_read_fields(lk_dataset *dataset, lk_split split, int64_t epoch, int64_t first,
                                 int64_t count, void *const *values, float *const *masks) {
    return lk_dataset_read_ahead(dataset, split, epoch, first, count, 0, values, masks);
}

lk_status lk_dataset_read(lk_dataset *dataset, lk_split split, int64_t epoch, int64_t first,
                          int64_t count, void *x, void *y, float *weights) {
    if (!dataset)
        return lk_null_argument();
    if (!x && count > 0)
        return lk_fail(LK_BAD_INPUT, "lk_dataset_read: x is NULL");
    void *values[LK_MAX_NAMES] = {x};
    float *masks[LK_MAX_NAMES] = {0};
    int target = lk_first_target(&dataset->info);
    if (target >= 0) {
        values[target] = y;
        masks[target] = weights;
    }
    return lk_dataset_read_fields(dataset, split, epoch, first, count, values, masks);
}
