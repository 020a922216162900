/* Imports IDX and .npy files: inputs, labels, and perhaps a test set of both. */
#include "tools/lockstep/array_file.h"
#include "tools/lockstep/import.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TRAIN_X, TRAIN_Y, TEST_X, TEST_Y, SLOTS };
enum { BLOCK_BYTES = 1 << 20, TRANSPOSED_BLOCK_BYTES = 16 << 20 };

static const char *const slot_names[] = {"inputs", "labels", "test inputs", "test labels"};

/* -1 if the name does not tell. */
static int slot_by_name(const char *path) {
    int test = import_names_test_data(path) ? TEST_X : 0;
    if (path_has_word(path, "y label labels target targets"))
        return TRAIN_Y + test;
    if (path_has_word(path, "x images inputs features data"))
        return TRAIN_X + test;
    return -1;
}

static bool is_gzipped_twin(const char *path, const char *plain) {
    size_t length = strlen(plain);
    return strncmp(path, plain, length) == 0 && strcmp(path + length, ".gz") == 0;
}

static lk_status assign_by_name(const path_list *inputs, const char *paths[SLOTS]) {
    for (size_t i = 0; i < inputs->count; i++) {
        const char *path = inputs->items[i];
        int slot = slot_by_name(path);
        if (slot < 0)
            return lk_fail(LK_BAD_INPUT, "the name of %s does not tell what it holds", path);
        if (paths[slot] && !is_gzipped_twin(path, paths[slot]))
            return lk_fail(LK_BAD_INPUT, "both %s and %s seem to hold the %s", paths[slot], path,
                           slot_names[slot]);
        if (!paths[slot])
            paths[slot] = path;
    }
    if (!paths[TRAIN_X] && !paths[TRAIN_Y]) {
        memcpy(paths, paths + TEST_X, 2 * sizeof *paths);
        paths[TEST_X] = paths[TEST_Y] = NULL;
    }
    return LK_OK;
}

static lk_status assign_slots(const import_job *job, const char *paths[SLOTS]) {
    size_t count = job->inputs.count;
    if (count == 1 || assign_by_name(&job->inputs, paths) != LK_OK) {
        if (count > 1 && (job->from_folder || (count != 2 && count != SLOTS)))
            return lk_fail(LK_BAD_INPUT, "%s; give the files in the order X Y [TEST_X TEST_Y]",
                           lk_error());
        for (size_t slot = 0; slot < SLOTS; slot++)
            paths[slot] = slot < count ? job->inputs.items[slot] : NULL;
    }
    bool labels = paths[TRAIN_Y] || paths[TEST_Y], test = paths[TEST_X] || paths[TEST_Y];
    const bool needed[SLOTS] = {true, labels, test, labels && test};
    for (int slot = 0; slot < SLOTS; slot++)
        if (needed[slot] && !paths[slot])
            return lk_fail(LK_BAD_INPUT, "no file holds the %s", slot_names[slot]);
    return LK_OK;
}

static bool is_open(const array_file *file) {
    return file->input.stream != NULL;
}

static lk_status check_shapes(const array_file files[SLOTS]) {
    for (const array_file *x = files; x < files + SLOTS; x += 2)
        if (is_open(x + 1) && x[0].rows != x[1].rows)
            return lk_fail(LK_BAD_INPUT, "%s has %" PRId64 " rows, but %s has %" PRId64,
                           x[0].input.path, x[0].rows, x[1].input.path, x[1].rows);
    for (const array_file *train = files; train < files + TEST_X; train++) {
        const array_file *test = train + TEST_X;
        if (is_open(test) &&
            (train->dtype != test->dtype || !lk_shape_equal(train->row, test->row)))
            return lk_fail(LK_BAD_INPUT, "the rows of %s are %s %s, but those of %s are %s %s",
                           train->input.path, lk_dtype_name(train->dtype),
                           lk_shape_text(train->row).text, test->input.path,
                           lk_dtype_name(test->dtype), lk_shape_text(test->row).text);
    }
    return LK_OK;
}

static int64_t block_rows(const array_file *file) {
    size_t bytes = file->column_major ? TRANSPOSED_BLOCK_BYTES : BLOCK_BYTES;
    return lk_max64((int64_t)(bytes / file->row_bytes), 1);
}

typedef struct {
    double lowest, highest;
} value_range;

/* Widens `range` to the file's values. With `classes`, each must be a class number. */
static lk_status survey_labels(const char *path, bool classes, value_range *range) {
    array_file file;
    LK_TRY(array_file_open(&file, path));
    void *block = command_allocate((size_t)block_rows(&file), file.row_bytes);
    lk_status status = LK_OK;
    while (status == LK_OK && file.next_row < file.rows) {
        int64_t first = file.next_row, rows = lk_min64(block_rows(&file), file.rows - first);
        status = array_file_read(&file, rows, block);
        for (size_t i = 0; i < (size_t)rows * file.row_values && status == LK_OK; i++) {
            double value = array_file_value(&file, block, i);
            *range = (value_range){fmin(range->lowest, value), fmax(range->highest, value)};
            if (classes && (value < 0 || value >= IMPORT_MAX_CLASSES || value != floor(value)))
                status = lk_fail(LK_BAD_INPUT,
                                 "%s: row %zu (counting from 0) has the label %.15g, but classes "
                                 "are whole numbers from 0 to %d",
                                 path, (size_t)first + i / file.row_values, value,
                                 IMPORT_MAX_CLASSES - 1);
        }
    }
    free(block);
    array_file_close(&file);
    return status;
}

/* Classes are stored as integers and values as floats: that is how a trainer tells them apart. */
static lk_status plan_labels(const import_job *job, const array_file files[SLOTS],
                             dataset_array *y) {
    const array_file *file = &files[TRAIN_Y];
    bool classes = job->task == LK_TARGETS_CLASSES, integers = !lk_dtype_is_float(file->dtype);
    value_range range = {INFINITY, -INFINITY};
    for (int slot = TRAIN_Y; slot < SLOTS && (classes || integers); slot += 2)
        if (is_open(&files[slot]))
            LK_TRY(survey_labels(files[slot].input.path, classes, &range));
    if (job->task == LK_TARGETS_AUTO && integers) {
        classes =
            file->row_values == 1 && range.lowest >= 0 && range.highest < IMPORT_LIKELY_CLASSES;
        printf("the labels run from %.15g to %.15g and are taken for %s; --task overrides that\n",
               range.lowest, range.highest, classes ? "classes" : "regression targets");
    }
    *y = (dataset_array){.name = "y", .dtype = file->dtype, .row = file->row};
    if (classes) {
        y->classes = (int64_t)range.highest + 1;
        y->dtype = integers ? file->dtype : LK_I32;
        y->row = file->row_values == 1 ? LK_SCALAR : file->row;
    } else if (integers) {
        y->dtype = fmax(-range.lowest, range.highest) <= 0x1p24 ? LK_F32 : LK_F64;
    }
    return LK_OK;
}

static void convert_labels(const array_file *file, const void *labels, size_t count, lk_dtype dtype,
                           void *converted) {
    for (size_t i = 0; i < count; i++) {
        double value = array_file_value(file, labels, i);
        if (dtype == LK_I32)
            ((int32_t *)converted)[i] = (int32_t)value;
        else if (dtype == LK_F32)
            ((float *)converted)[i] = (float)value;
        else
            ((double *)converted)[i] = value;
    }
}

static lk_status copy_split(dataset_writer *writer, lk_split split, array_file *x, array_file *y,
                            lk_dtype y_dtype) {
    int64_t block = is_open(y) && y->row_bytes > x->row_bytes ? block_rows(y) : block_rows(x);
    void *inputs = command_allocate((size_t)block, x->row_bytes);
    void *labels = command_allocate((size_t)block, y->row_bytes);
    void *converted = command_allocate((size_t)block * y->row_values, lk_dtype_size(y_dtype));
    bool convert = y_dtype != y->dtype;
    lk_status status = LK_OK;
    while (status == LK_OK && x->next_row < x->rows) {
        int64_t rows = lk_min64(block, x->rows - x->next_row);
        status = array_file_read(x, rows, inputs);
        if (status == LK_OK && is_open(y))
            status = array_file_read(y, rows, labels);
        if (status == LK_OK && convert)
            convert_labels(y, labels, (size_t)rows * y->row_values, y_dtype, converted);
        if (status == LK_OK)
            status = dataset_writer_add(writer, split, rows, inputs, convert ? converted : labels);
    }
    free(inputs);
    free(labels);
    free(converted);
    return status;
}

static lk_status import_files(const import_job *job, array_file files[SLOTS]) {
    const char *paths[SLOTS] = {0};
    LK_TRY(assign_slots(job, paths));
    for (int slot = 0; slot < SLOTS; slot++) {
        if (!paths[slot])
            continue;
        LK_TRY(array_file_open(&files[slot], paths[slot]));
        printf("%s: %s\n", slot_names[slot], paths[slot]);
    }
    LK_TRY(check_shapes(files));

    const array_file *x = &files[TRAIN_X];
    bool images = x->is_idx && x->dtype == LK_U8;
    dataset_layout layout = import_layout(job);
    layout.x = (dataset_array){.name = "x", .dtype = x->dtype, .row = x->row};
    layout.x.scale_factor = job->scale == 0 && images ? 1.0 / 255 : job->scale;
    layout.rows[LK_TRAIN] = x->rows;
    layout.rows[LK_TEST] = files[TEST_X].rows;
    if (paths[TRAIN_Y])
        LK_TRY(plan_labels(job, files, &layout.y));

    dataset_writer *writer = dataset_writer_open(&layout);
    if (!writer)
        return lk_error_status();
    lk_status status = LK_OK;
    for (lk_split split = LK_TRAIN; split <= LK_TEST && status == LK_OK; split++)
        if (paths[2 * split])
            status =
                copy_split(writer, split, &files[2 * split], &files[2 * split + 1], layout.y.dtype);
    return dataset_writer_close(writer, status);
}

lk_status import_arrays(const import_job *job) {
    array_file files[SLOTS] = {0};
    lk_status status = import_files(job, files);
    for (int slot = 0; slot < SLOTS; slot++)
        array_file_close(&files[slot]);
    return status;
}
