#include "tools/lockstep/dataset_writer.h"

#include "kernels/math/philox.h"
#include "src/io/h5.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { X, Y, NAMES, ARRAYS };
enum { BUFFER_BYTES = 1 << 20, STREAMS = ARRAYS * DATASET_SPLITS };

const char *const dataset_split_names[] = {"train", "test", "validation"};

/* One array of one split. */
typedef struct {
    dataset_array array;
    char path[32]; /* empty if the file has no such array */
    lk_shape shape;
    bool is_text; /* of row_bytes bytes, padded with zeros */
    hid_t dataset;
    XXH3_state_t *hash;
    size_t row_bytes;
    int64_t written, buffered, capacity; /* rows */
    char *buffer;
} stream;

struct dataset_writer {
    dataset_layout layout;
    lk_replacement replacement;
    hid_t file;
    stream streams[STREAMS]; /* the ARRAYS of each split in turn */
    int64_t added[DATASET_SPLITS], all_added;
    row_chooser chooser;
    char *name;
    command_progress progress;
};

/* A share above 0 takes one row at least, and never all. */
row_chooser row_chooser_begin(const dataset_layout *layout) {
    row_chooser chooser = {layout->seed, .rows = layout->rows[LK_TRAIN]};
    chooser.left[LK_TRAIN] = chooser.rows;
    for (lk_split split = LK_TEST; split <= LK_VALIDATION; split++) {
        if (layout->held[split] == 0)
            continue;
        int64_t wanted = lk_max64(llround(layout->held[split] * (double)chooser.rows), 1);
        int64_t spared = 1 + (split == LK_TEST && layout->held[LK_VALIDATION] > 0);
        chooser.left[split] = lk_max64(lk_min64(wanted, chooser.left[LK_TRAIN] - spared), 0);
        chooser.left[LK_TRAIN] -= chooser.left[split];
    }
    return chooser;
}

/* Selection sampling: every set of the wanted size is equally likely, and none is remembered. */
lk_split row_chooser_next(row_chooser *chooser) {
    int64_t *left = chooser->left;
    if (left[LK_TEST] + left[LK_VALIDATION] == 0)
        return LK_TRAIN;
    philox4x32_ctr_t words = lk_random_block(chooser->seed, 0, 0, (uint64_t)chooser->row);
    uint64_t random = (uint64_t)words.v[0] << 32 | words.v[1];
    int64_t place = (int64_t)(random % (uint64_t)(chooser->rows - chooser->row++));
    lk_split split = place < left[LK_TEST]                         ? LK_TEST
                     : place < left[LK_TEST] + left[LK_VALIDATION] ? LK_VALIDATION
                                                                   : LK_TRAIN;
    left[split]--;
    return split;
}

/* The caller closes it. */
static hid_t stored_type(const stream *out) {
    return out->is_text ? lk_h5_new_text_type(out->row_bytes) : lk_h5_new_type(out->array.dtype);
}

static void plan_stream(stream *out, const dataset_array *array, lk_split split, int64_t rows) {
    *out = (stream){.array = *array, .dataset = H5I_INVALID_HID};
    if (!array->name || rows == 0)
        return;
    snprintf(out->path, sizeof out->path, "/%s/%s", dataset_split_names[split], array->name);
    out->shape = (lk_shape){array->row.ndim + 1, {rows}};
    memcpy(out->shape.size + 1, array->row.size, (size_t)array->row.ndim * sizeof(int64_t));
    out->row_bytes = (size_t)lk_shape_count(array->row) * lk_dtype_size(array->dtype);
    out->capacity = lk_max64(BUFFER_BYTES / (int64_t)out->row_bytes, 1);
    out->buffer = command_allocate((size_t)out->capacity, out->row_bytes);
}

static lk_status create_stream(stream *out, hid_t file) {
    out->hash = XXH3_createState();
    if (XXH3_64bits_reset(out->hash) != XXH_OK)
        return lk_fail(LK_OUT_OF_MEMORY, "out of memory");
    LK_H5_SCOPED type = stored_type(out);
    out->dataset = lk_h5_create_unfilled(file, out->path, out->shape, type);
    return out->dataset < 0 ? lk_error_status() : LK_OK;
}

static lk_status flush_stream(stream *out) {
    hsize_t start[LK_MAX_AXES] = {(hsize_t)out->written};
    hsize_t count[LK_MAX_AXES] = {(hsize_t)out->buffered};
    for (int axis = 1; axis < out->shape.ndim; axis++)
        count[axis] = (hsize_t)out->shape.size[axis];
    LK_H5_SCOPED type = H5Dget_type(out->dataset);
    LK_H5_SCOPED in_memory = H5Screate_simple(out->shape.ndim, count, NULL);
    LK_H5_SCOPED in_file = H5Dget_space(out->dataset);
    if (H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start, NULL, count, NULL) < 0 ||
        H5Dwrite(out->dataset, type, in_memory, in_file, H5P_DEFAULT, out->buffer) < 0)
        return lk_h5_fail(LK_FAILED, "cannot write %s", out->path);
    XXH3_64bits_update(out->hash, out->buffer, (size_t)out->buffered * out->row_bytes);
    out->written += out->buffered;
    out->buffered = 0;
    return LK_OK;
}

/* Appends rows `first` to `first + rows - 1` of `data`. */
static lk_status append(stream *out, const char *data, int64_t first, int64_t rows) {
    while (out->path[0] && rows > 0) {
        if (out->buffered == out->capacity)
            LK_TRY(flush_stream(out));
        int64_t part = lk_min64(rows, out->capacity - out->buffered);
        memcpy(out->buffer + (size_t)out->buffered * out->row_bytes,
               data + (size_t)first * out->row_bytes, (size_t)part * out->row_bytes);
        out->buffered += part;
        first += part;
        rows -= part;
    }
    return LK_OK;
}

static lk_status finish_stream(stream *out) {
    LK_TRY(flush_stream(out));
    char checksum[17];
    snprintf(checksum, sizeof checksum, "%016" PRIx64, XXH3_64bits_digest(out->hash));
    LK_TRY(lk_h5_set_text(out->dataset, DATASET_CHECKSUM, checksum));
    if (out->array.scale_factor != 0)
        LK_TRY(lk_h5_set_number(out->dataset, "scale_factor", out->array.scale_factor));
    if (out->array.classes)
        LK_TRY(lk_h5_set_integer(out->dataset, "classes", out->array.classes));
    if (out->array.vocab_size)
        LK_TRY(lk_h5_set_integer(out->dataset, "vocab_size", out->array.vocab_size));
    return LK_OK;
}

static lk_status check_row(const dataset_array *array) {
    int64_t values = lk_shape_count(array->row);
    if (values < 1 || values > DATASET_MAX_ROW_VALUES)
        return lk_fail(LK_BAD_INPUT,
                       "a row of %s would have the shape %s; it must hold 1 to %" PRId64 " values",
                       array->name, lk_shape_text(array->row).text, DATASET_MAX_ROW_VALUES);
    return LK_OK;
}

static lk_status check_layout(const dataset_layout *layout) {
    int64_t needed = 1;
    for (lk_split split = LK_TRAIN; split <= LK_VALIDATION; split++) {
        const char *flag = split == LK_TEST ? "--holdout" : "--validation";
        if (layout->rows[split] > DATASET_MAX_ROWS)
            return lk_fail(LK_BAD_INPUT, "the input has more than the limit of %" PRId64 " rows",
                           DATASET_MAX_ROWS);
        if (layout->held[split] > 0 && layout->rows[split] > 0)
            return lk_fail(LK_BAD_INPUT, "the input has a %s set of its own; leave out %s",
                           dataset_split_names[split], flag);
        if (layout->held[split] > 0 && layout->rows[LK_TRAIN] < ++needed)
            return lk_fail(LK_BAD_INPUT, "%s needs %s rows at least", flag,
                           needed == 2 ? "two" : "three");
    }
    LK_TRY(check_row(&layout->x));
    return layout->y.name ? check_row(&layout->y) : LK_OK;
}

static lk_status create_file(dataset_writer *writer) {
    /* Wider types first, so that each array's offset in the file is a multiple of its type's. */
    for (size_t size = sizeof(long double); size > 0; size--)
        for (stream *out = writer->streams; out < writer->streams + STREAMS; out++)
            if (out->path[0] && lk_dtype_size(out->array.dtype) == size)
                LK_TRY(create_stream(out, writer->file));
    if (!writer->layout.schema)
        return LK_OK;
    char *schema = json_dumps(writer->layout.schema, JSON_COMPACT);
    lk_status status = schema ? lk_h5_set_text(writer->file, "schema", schema)
                              : lk_fail(LK_OUT_OF_MEMORY, "out of memory");
    free(schema);
    return status;
}

dataset_writer *dataset_writer_open(const dataset_layout *layout) {
    LK_H5_QUIET;
    if (check_layout(layout) != LK_OK)
        return NULL;
    dataset_writer *writer = command_allocate(1, sizeof *writer);
    writer->layout = *layout;
    writer->file = lk_h5_create(&writer->replacement, layout->path);
    if (writer->file < 0) {
        free(writer);
        return NULL;
    }
    command_remove_on_exit(writer->replacement.temporary);

    writer->chooser = row_chooser_begin(layout);
    writer->name = command_allocate(layout->name_bytes + 1, 1);
    dataset_array names = {layout->name_bytes ? "file" : NULL, LK_U8,
                           .row = LK_SHAPE((int64_t)layout->name_bytes)};
    int64_t all = 0;
    for (lk_split split = LK_TRAIN; split <= LK_VALIDATION; split++) {
        int64_t rows = writer->chooser.left[split] + (split == LK_TRAIN ? 0 : layout->rows[split]);
        stream *streams = &writer->streams[ARRAYS * split];
        plan_stream(&streams[X], &layout->x, split, rows);
        plan_stream(&streams[Y], &layout->y, split, rows);
        plan_stream(&streams[NAMES], &names, split, rows);
        streams[NAMES].is_text = true;
        streams[NAMES].shape.ndim = 1;
        all += rows;
    }
    writer->progress = command_progress_begin("writing", all);
    lk_status status = create_file(writer);
    if (status == LK_OK)
        return writer;
    dataset_writer_close(writer, status);
    return NULL;
}

void dataset_writer_name(dataset_writer *writer, const char *name) {
    strncpy(writer->name, name, writer->layout.name_bytes);
}

static lk_status changed_input(void) {
    return lk_fail(LK_BAD_INPUT, "the input changed while it was being read");
}

lk_status dataset_writer_add(dataset_writer *writer, lk_split split, int64_t rows, const void *x,
                             const void *y) {
    LK_H5_QUIET;
    if (rows > writer->layout.rows[split] - writer->added[split])
        return changed_input();
    for (int64_t row = 0, part; row < rows; row += part) {
        const int64_t *left = writer->chooser.left;
        bool choosing = split == LK_TRAIN && left[LK_TEST] + left[LK_VALIDATION] > 0;
        part = choosing ? 1 : rows - row;
        lk_split target = choosing ? row_chooser_next(&writer->chooser) : split;
        stream *streams = &writer->streams[ARRAYS * target];
        LK_TRY(append(&streams[X], x, row, part));
        LK_TRY(append(&streams[Y], y, row, part));
        LK_TRY(append(&streams[NAMES], writer->name, 0, 1));
    }
    writer->added[split] += rows;
    command_progress_update(&writer->progress, writer->all_added += rows);
    return LK_OK;
}

static void print_summary(const dataset_writer *writer) {
    printf("wrote %s\n", writer->layout.path);
    for (const stream *out = writer->streams; out < writer->streams + STREAMS; out++) {
        if (!out->path[0] || out->is_text)
            continue;
        printf("  %-14s %s %s", out->path, lk_dtype_name(out->array.dtype),
               lk_shape_text(out->shape).text);
        if (out->array.scale_factor != 0)
            printf(", scale_factor %g", out->array.scale_factor);
        if (out->array.classes)
            printf(", %" PRId64 " classes", out->array.classes);
        if (out->array.vocab_size)
            printf(", vocabulary of %" PRId64, out->array.vocab_size);
        putchar('\n');
    }
}

lk_status dataset_writer_close(dataset_writer *writer, lk_status status) {
    LK_H5_QUIET;
    command_progress_end(&writer->progress);
    if (status == LK_OK && memcmp(writer->added, writer->layout.rows, sizeof writer->added) != 0)
        status = changed_input();
    for (stream *out = writer->streams; out < writer->streams + STREAMS; out++) {
        if (out->dataset >= 0 && status == LK_OK)
            status = finish_stream(out);
        if (out->dataset >= 0 && H5Dclose(out->dataset) < 0 && status == LK_OK)
            status = lk_h5_fail(LK_FAILED, "cannot write %s", out->path);
        XXH3_freeState(out->hash);
        free(out->buffer);
    }
    status = lk_h5_finish(&writer->replacement, writer->file, status);
    status = lk_replacement_end(&writer->replacement, status);
    command_remove_on_exit(NULL);
    if (status == LK_OK)
        print_summary(writer);
    free(writer->name);
    free(writer);
    return status;
}
