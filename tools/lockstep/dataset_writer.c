#include "tools/lockstep/dataset_writer.h"

#include "kernels/math/philox.h"
#include "src/io/h5.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { BUFFER_BYTES = 1 << 20, STREAMS = 4 };

/* One array of one split. */
typedef struct {
    dataset_array array;
    char path[32]; /* empty if the file has no such array */
    lk_shape shape;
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
    stream streams[STREAMS]; /* x and y of /train, then of /test */
    int64_t added[2];
    int64_t still_to_hold_out;
    command_progress progress;
};

int64_t dataset_held_out(int64_t rows, double share) {
    return share > 0 ? lk_min64(lk_max64(llround(share * (double)rows), 1), rows - 1) : 0;
}

/* The caller closes it. Float16 is laid out as h5py does it. */
static hid_t stored_type(lk_dtype dtype) {
    if (dtype != LK_F16)
        return H5Tcopy(lk_h5_type(dtype));
    hid_t half = H5Tcopy(H5T_NATIVE_FLOAT);
    H5Tset_fields(half, 15, 10, 5, 0, 10);
    H5Tset_size(half, 2);
    H5Tset_ebias(half, 15);
    return half;
}

static void plan_stream(stream *out, const dataset_array *array, lk_split split, int64_t rows) {
    *out = (stream){.array = *array, .dataset = H5I_INVALID_HID};
    if (!array->name || rows == 0)
        return;
    snprintf(out->path, sizeof out->path, "/%s/%s", split == LK_TRAIN ? "train" : "test",
             array->name);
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
    hsize_t sizes[LK_MAX_AXES];
    for (int axis = 0; axis < out->shape.ndim; axis++)
        sizes[axis] = (hsize_t)out->shape.size[axis];
    LK_H5_SCOPED space = H5Screate_simple(out->shape.ndim, sizes, NULL);
    LK_H5_SCOPED type = stored_type(out->array.dtype);
    LK_H5_SCOPED links = H5Pcreate(H5P_LINK_CREATE);
    LK_H5_SCOPED creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_create_intermediate_group(links, 1);
    H5Pset_obj_track_times(creation, false);
    H5Pset_alloc_time(creation, H5D_ALLOC_TIME_EARLY);
    H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER);
    out->dataset = H5Dcreate2(file, out->path, type, space, links, creation, H5P_DEFAULT);
    return out->dataset < 0 ? lk_h5_fail(LK_FAILED, "cannot write %s", out->path) : LK_OK;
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
    if (layout->holdout > 0 && layout->rows[LK_TEST] > 0)
        return lk_fail(LK_BAD_INPUT, "the input has a test set of its own; leave out --holdout");
    if (layout->holdout > 0 && layout->rows[LK_TRAIN] < 2)
        return lk_fail(LK_BAD_INPUT, "--holdout needs two rows at least");
    if (layout->rows[LK_TRAIN] > DATASET_MAX_ROWS || layout->rows[LK_TEST] > DATASET_MAX_ROWS)
        return lk_fail(LK_BAD_INPUT, "the input has more than the limit of %" PRId64 " rows",
                       DATASET_MAX_ROWS);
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

    int64_t held_out = dataset_held_out(layout->rows[LK_TRAIN], layout->holdout);
    int64_t rows[] = {layout->rows[LK_TRAIN] - held_out, layout->rows[LK_TEST] + held_out};
    for (lk_split split = LK_TRAIN; split <= LK_TEST; split++) {
        plan_stream(&writer->streams[2 * split], &layout->x, split, rows[split]);
        plan_stream(&writer->streams[2 * split + 1], &layout->y, split, rows[split]);
    }
    writer->still_to_hold_out = held_out;
    writer->progress = command_progress_begin("writing", rows[LK_TRAIN] + rows[LK_TEST]);
    lk_status status = create_file(writer);
    if (status == LK_OK)
        return writer;
    dataset_writer_close(writer, status);
    return NULL;
}

/* Selection sampling: every set of the wanted size is equally likely, and none is remembered. */
static bool hold_out(dataset_writer *writer, int64_t row) {
    philox4x32_ctr_t words = lk_random_block(writer->layout.seed, 0, 0, (uint64_t)row);
    uint64_t random = (uint64_t)words.v[0] << 32 | words.v[1];
    uint64_t rows_left = (uint64_t)(writer->layout.rows[LK_TRAIN] - row);
    bool chosen = random % rows_left < (uint64_t)writer->still_to_hold_out;
    writer->still_to_hold_out -= chosen;
    return chosen;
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
        bool choosing = writer->still_to_hold_out > 0;
        part = choosing ? 1 : rows - row;
        lk_split target = choosing && hold_out(writer, writer->added[split]) ? LK_TEST : split;
        LK_TRY(append(&writer->streams[2 * target], x, row, part));
        LK_TRY(append(&writer->streams[2 * target + 1], y, row, part));
        writer->added[split] += part;
    }
    command_progress_update(&writer->progress, writer->added[LK_TRAIN] + writer->added[LK_TEST]);
    return LK_OK;
}

static void print_summary(const dataset_writer *writer) {
    printf("wrote %s\n", writer->layout.path);
    for (const stream *out = writer->streams; out < writer->streams + STREAMS; out++) {
        if (!out->path[0])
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
    free(writer);
    return status;
}
