/* Reads a box of an array in tiles of whole chunks, and copies each tile to its places. */
#include "src/data/array.h"
#include "src/data/decode.h"
#include "src/data/packing.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { TILE_BYTES = 256 << 10 };

/* Its strides are in bytes. */
typedef struct {
    int64_t count, from, to;
} loop;

typedef struct {
    const lk_source *source;
    hid_t dataset;
    int ndim, repeats;
    int64_t unit;
    struct box_axis {
        int64_t start, count, stride;
        int64_t to;   /* bytes between its values, as they are read */
        int64_t tile; /* tiles end at the multiples of this */
    } axis[LK_MAX_AXES];
    loop repeat[LK_MAX_AXES];
    hsize_t start[LK_MAX_AXES], size[LK_MAX_AXES]; /* of the present tile */
    char *tile;
} box;

static box box_of(const lk_array *array, lk_array_span span) {
    box b = {.ndim = array->shape.ndim, .unit = (int64_t)lk_dtype_size(array->encoding.dtype)};
    for (int axis = 0; axis < b.ndim; axis++)
        b.axis[axis] = (struct box_axis){.count = 1, .stride = array->skipped[axis] + 1};
    int64_t bytes = b.unit;
    for (int i = array->view.ndim - 1; i >= 0; bytes *= array->view.size[i--]) {
        if (array->view_source[i] == LK_NO_AXIS) {
            b.repeat[b.repeats++] = (loop){array->view.size[i], 0, bytes};
            continue;
        }
        b.axis[array->view_source[i]].count = array->view.size[i];
        b.axis[array->view_source[i]].to = bytes;
    }
    int64_t stride = lk_array_stride(array);
    if (array->axis != LK_NO_AXIS)
        b.axis[array->axis] = (struct box_axis){array->first_kept + span.first * stride, span.count,
                                                stride, .to = bytes};
    if (array->has_entries)
        b.axis[array->entry_axis] =
            (struct box_axis){span.first_entry, span.entries, 1, .to = span.count * bytes};
    return b;
}

static bool needs_no_copy(const box *b) {
    int64_t bytes = b->unit;
    for (int axis = b->ndim - 1; axis >= 0; bytes *= b->axis[axis--].count)
        if (b->axis[axis].count > 1 && (b->axis[axis].stride > 1 || b->axis[axis].to != bytes))
            return false;
    return b->repeats == 0;
}

bool lk_array_lies_as_read(const lk_array *array) {
    int64_t entries = array->has_entries ? array->shape.size[array->entry_axis] : 1;
    box b = box_of(array, (lk_array_span){0, lk_array_steps(array), 0, entries});
    for (int axis = 0; axis < b.ndim; axis++)
        if (b.axis[axis].stride > 1)
            return false;
    return !array->code && !array->unpacked && needs_no_copy(&b);
}

static void copy(char *to, const char *from, const loop *loops, int count, size_t unit) {
    for (int64_t i = 0; i < loops->count; i++, to += loops->to, from += loops->from)
        if (count > 1)
            copy(to, from, loops + 1, count - 1, unit);
        else if (unit == 4) /* a constant size is one move */
            memcpy(to, from, 4);
        else if (unit == 8)
            memcpy(to, from, 8);
        else
            memcpy(to, from, unit);
}

static int by_target_stride(const void *a, const void *b) {
    const loop *left = a, *right = b;
    return (left->to < right->to) - (left->to > right->to);
}

static void copy_tile(const box *b, char *to) {
    loop loops[2 * LK_MAX_AXES + 1] = {{1, 0, INT64_MAX}};
    int count = 1;
    int64_t bytes = b->unit, unit = b->unit;
    for (int axis = b->ndim - 1; axis >= 0; bytes *= (int64_t)b->size[axis--]) {
        const struct box_axis *along = &b->axis[axis];
        if (b->size[axis] > 1)
            loops[count++] = (loop){lk_divide_up((int64_t)b->size[axis], along->stride),
                                    bytes * along->stride, along->to};
    }
    for (int i = 0; i < b->repeats; i++)
        loops[count++] = b->repeat[i];
    qsort(loops, (size_t)count, sizeof *loops, by_target_stride);
    while (count > 1 && loops[count - 1].from == unit && loops[count - 1].to == unit)
        unit *= loops[--count].count;
    loops->to = 0;
    copy(to, b->tile, loops, count, (size_t)unit);
}

static lk_status read_tiles(box *b, int axis, char *to) {
    if (axis == b->ndim) {
        LK_TRY(lk_source_read(b->source, b->dataset, b->ndim, b->start, b->size, b->tile));
        copy_tile(b, to);
        return LK_OK;
    }
    const struct box_axis *along = &b->axis[axis];
    for (int64_t done = 0, count; done < along->count; done += count) {
        int64_t start = along->start + done * along->stride;
        count = lk_min64(lk_divide_up(along->tile - start % along->tile, along->stride),
                         along->count - done);
        b->start[axis] = (hsize_t)start;
        b->size[axis] = (hsize_t)(count - 1) * (hsize_t)along->stride + 1;
        LK_TRY(read_tiles(b, axis + 1, to + done * along->to));
    }
    return LK_OK;
}

static lk_status read_stored(const lk_array *array, const lk_source *source, hid_t dataset,
                             lk_array_span span, char *steps) {
    box b = box_of(array, span);
    int64_t bytes = b.unit;
    for (int axis = 0; axis < b.ndim; axis++) {
        b.start[axis] = (hsize_t)b.axis[axis].start;
        b.size[axis] = (hsize_t)(b.axis[axis].count - 1) * (hsize_t)b.axis[axis].stride + 1;
        bytes *= (int64_t)b.size[axis];
    }
    if (needs_no_copy(&b))
        return lk_source_read(source, dataset, b.ndim, b.start, b.size, steps);
    for (int axis = 0; axis < b.ndim; axis++) {
        int64_t size = (int64_t)b.size[axis], inner = bytes / size;
        b.axis[axis].tile = bytes <= TILE_BYTES
                                ? array->shape.size[axis]
                                : lk_round_up(lk_max64(TILE_BYTES / inner, 1), array->chunk[axis]);
        bytes = inner * lk_min64(b.axis[axis].tile, size);
    }
    b.source = source;
    b.dataset = dataset;
    if (!(b.tile = lk_allocate(1, (size_t)bytes)))
        return lk_error_status();
    lk_status status = read_tiles(&b, 0, steps);
    free(b.tile);
    return status;
}

/* `label` is that of row `row`; a missing one is ignored in training. */
static lk_status recode(const lk_array *array, const char *stored, int64_t row, int32_t *label) {
    const lk_class_code *code = array->code;
    int64_t width = code->one_hot ? code->count : 1, ones = 0;
    size_t size = lk_dtype_size(array->encoding.dtype);
    for (int64_t i = 0; i < width; i++) {
        double value;
        bool present;
        if (lk_decode(&array->encoding, stored + (size_t)i * size, 1, &value, &present) ||
            value == LK_IGNORED_LABEL) {
            *label = (int32_t)LK_IGNORED_LABEL;
            return LK_OK;
        }
        double number = code->one_hot ? value : (value - code->first) / code->step;
        if (number != floor(number) || number < 0 ||
            number >= (code->one_hot ? 2 : (double)code->count))
            return lk_fail(LK_BAD_INPUT,
                           "row %" PRId64 " has the label %.15g, unlike the other rows; see --task",
                           row, value);
        *label = !code->one_hot ? (int32_t)number : value == 1 ? (int32_t)i : *label;
        ones += value == 1;
    }
    if (code->one_hot && ones != 1)
        return lk_fail(
            LK_BAD_INPUT,
            "row %" PRId64
            " is not one-hot, as most are; for a yes or no in each column, give --classes 2",
            row);
    return LK_OK;
}

const lk_encoding *lk_unpacked_encoding(bool as_doubles) {
    static const lk_encoding encodings[] = {{LK_F32, 1, {-FLT_MAX}, .scale = 1},
                                            {LK_F64, 1, {-FLT_MAX}, .scale = 1}};
    return &encodings[as_doubles];
}

static void unpack(const lk_array *array, const char *stored, int64_t count, char *to) {
    size_t size = lk_dtype_size(array->encoding.dtype);
    for (int64_t first = 0; first < count; first += LK_TILE) {
        double values[LK_TILE];
        bool present[LK_TILE];
        int64_t tile = lk_min64(LK_TILE, count - first);
        bool masked =
            lk_decode(&array->encoding, stored + (size_t)first * size, tile, values, present);
        for (int64_t i = 0; i < tile; i++) {
            double value = masked && !present[i] ? array->unpacked->fill[0] : values[i];
            float narrow = (float)value;
            if (array->unpacked->dtype == LK_F64)
                memcpy(to + (size_t)(first + i) * sizeof value, &value, sizeof value);
            else
                memcpy(to + (size_t)(first + i) * sizeof narrow, &narrow, sizeof narrow);
        }
    }
}

/* `stored` has the span's steps of one trajectory. */
static lk_status convert(const lk_array *array, const char *stored, lk_array_span span, char *to) {
    int64_t values = lk_shape_count(array->view);
    if (!array->code)
        unpack(array, stored, span.count * values, to);
    for (int64_t i = 0; array->code && i < span.count; i++) {
        int32_t label = 0;
        LK_TRY(recode(array, stored + (size_t)(i * values) * lk_dtype_size(array->encoding.dtype),
                      span.first + i, &label));
        memcpy(to + (size_t)i * sizeof label, &label, sizeof label);
    }
    return LK_OK;
}

lk_status lk_array_read(const lk_array *array, const lk_source *source, hid_t dataset,
                        lk_array_span span, char *steps) {
    if (array->packing)
        return lk_packing_read(array, source, dataset, span.first, span.count, steps);
    if (!array->code && !array->unpacked)
        return read_stored(array, source, dataset, span, steps);
    size_t bytes = (size_t)lk_shape_count(array->view) * lk_dtype_size(array->encoding.dtype);
    int64_t chunk = array->axis == LK_NO_AXIS ? 1 : array->chunk[array->axis];
    int64_t slice =
        lk_min64(lk_round_up(lk_divide_up(TILE_BYTES, (int64_t)bytes), chunk), span.count);
    char *stored = lk_allocate((size_t)slice, bytes);
    lk_status status = stored ? LK_OK : lk_error_status();
    for (int64_t entry = 0; entry < (array->has_entries ? span.entries : 1); entry++)
        for (int64_t done = 0; done < span.count && status == LK_OK; done += slice) {
            lk_array_span some = {span.first + done, lk_min64(slice, span.count - done),
                                  span.first_entry + entry, 1};
            if ((status = read_stored(array, source, dataset, some, stored)) == LK_OK)
                status = convert(array, stored, some, steps);
            steps += (size_t)some.count * array->step_bytes;
        }
    free(stored);
    return status;
}

lk_shape lk_array_index(const lk_array *array, int64_t entry, int64_t step, int64_t element) {
    box b = box_of(array, (lk_array_span){step, 1, entry, 1});
    lk_shape index = {b.ndim, {0}};
    for (int axis = 0; axis < b.ndim; axis++) {
        const struct box_axis *along = &b.axis[axis];
        int64_t kept = along->count > 1 ? element * b.unit / along->to % along->count : 0;
        index.size[axis] = along->start + kept * along->stride;
    }
    return index;
}
