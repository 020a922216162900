/* Imports IDX, .npy and .npz arrays: inputs and labels for each split. */
#include "src/data/gaps.h"
#include "tools/lockstep/array_file.h"
#include "tools/lockstep/array_roles.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const import_job *job;
    array_roles roles;
    array_file files[DATASET_SPLITS][ROLES];
    dataset_layout layout;
    json_t *schema;
    lk_label_survey labels;
    lk_class_code code;    /* no classes, unless the labels are */
    double *fill;          /* for each value of a row as it is read; NULL if gaps are refused */
    size_t channels, step; /* a row's axis that moves to the front, and the values below it */
} array_import;

static bool is_open(const array_file *file) {
    return file->input.stream != NULL;
}

static lk_status check_shapes(const array_import *import, lk_split split) {
    const array_file *x = &import->files[split][ROLE_X], *y = &import->files[split][ROLE_Y];
    if (is_open(y) && x->rows != y->rows)
        return lk_fail(LK_BAD_INPUT, "%s has %" PRId64 " rows, but %s has %" PRId64, x->input.path,
                       x->rows, y->input.path, y->rows);
    for (int role = 0; role < ROLES; role++) {
        const array_file *train = &import->files[LK_TRAIN][role],
                         *own = &import->files[split][role];
        if (is_open(own) && (train->dtype != own->dtype || !lk_shape_equal(train->row, own->row)))
            return lk_fail(LK_BAD_INPUT, "the rows of %s are %s %s, but those of %s are %s %s",
                           train->input.path, lk_dtype_name(train->dtype),
                           lk_shape_text(train->row).text, own->input.path,
                           lk_dtype_name(own->dtype), lk_shape_text(own->row).text);
    }
    return LK_OK;
}

static void widen_row(const array_file *file, const void *block, int64_t row, double *values) {
    for (size_t i = 0; i < file->row_values; i++)
        values[i] = array_file_value(file, block, (size_t)row * file->row_values + i);
}

typedef lk_status row_visitor(void *context, const array_file *file, int64_t row,
                              const double *values);

/* A pass of its own over the file that `like` has open. */
static lk_status visit_rows(const array_file *like, row_visitor *visit, void *context) {
    array_file file;
    LK_TRY(array_file_open(&file, like->input.path));
    file.may_have_gaps = like->may_have_gaps;
    void *block = command_allocate((size_t)array_file_block_rows(&file), file.row_bytes);
    double *values = command_allocate(file.row_values, sizeof *values);
    lk_status status = LK_OK;
    while (status == LK_OK && file.next_row < file.rows) {
        int64_t first = file.next_row;
        int64_t rows = lk_min64(array_file_block_rows(&file), file.rows - first);
        status = array_file_read(&file, rows, block);
        for (int64_t row = 0; row < rows && status == LK_OK; row++) {
            widen_row(&file, block, row, values);
            status = visit(context, &file, first + row, values);
        }
    }
    free(values);
    free(block);
    array_file_close(&file);
    return status;
}

static lk_status survey_row(void *survey, const array_file *file, int64_t row,
                            const double *values) {
    (void)row;
    lk_labels_add(survey, values, 1, (int64_t)file->row_values);
    return LK_OK;
}

static lk_status check_classes(void *context, const array_file *file, int64_t row,
                               const double *values) {
    (void)context;
    for (const double *label = values; label < values + file->row_values; label++)
        if (*label < 0 || *label >= IMPORT_MAX_CLASSES || *label != floor(*label))
            return lk_fail(LK_BAD_INPUT,
                           "%s: row %" PRId64 " (counting from 0) has the label %.15g, but classes "
                           "are whole numbers from 0 to %d, or -1 and 1",
                           file->input.path, row, *label, IMPORT_MAX_CLASSES - 1);
    return LK_OK;
}

static lk_status visit_labels(array_import *import, row_visitor *visit) {
    for (lk_split split = LK_TRAIN; split <= LK_VALIDATION; split++)
        if (is_open(&import->files[split][ROLE_Y]))
            LK_TRY(visit_rows(&import->files[split][ROLE_Y], visit, &import->labels));
    return LK_OK;
}

/* Where the values leave it open, integers are classes and floats are not. */
static bool looks_like_classes(const lk_label_survey *labels, bool integers) {
    lk_label_kind kind = lk_labels_judge(labels);
    if (lk_labels_are_coded(labels))
        return true;
    return integers && kind >= LK_LABELS_UNCLEAR && labels->lowest >= 0 &&
           labels->highest < LK_LIKELY_CLASSES;
}

/* Classes are stored as integers and values as floats: that is how a trainer tells them apart. */
static lk_status plan_labels(array_import *import) {
    const array_file *file = &import->files[LK_TRAIN][ROLE_Y];
    lk_label_survey *labels = &import->labels;
    lk_targets task = import->job->task;
    bool integers = !lk_dtype_is_float(file->dtype);
    if (integers || task == LK_TARGETS_CLASSES || (task == LK_TARGETS_AUTO && file->row.ndim < 2))
        LK_TRY(visit_labels(import, survey_row));
    if (file->row.ndim > 1) /* a map of classes, whatever it sums to */
        labels->has_uneven_rows = true;
    bool classes = task == LK_TARGETS_CLASSES ||
                   (task == LK_TARGETS_AUTO && looks_like_classes(labels, integers));
    if (task == LK_TARGETS_AUTO && labels->rows && !labels->has_fractions)
        printf("the labels are %s, and are taken for %s; --task overrides that\n",
               lk_labels_text(labels).text, classes ? "classes" : "regression targets");
    dataset_array *y = &import->layout.y;
    *y = (dataset_array){.name = "y", .dtype = file->dtype, .row = file->row};
    if (!classes) {
        if (integers)
            y->dtype = fmax(-labels->lowest, labels->highest) <= 0x1p24 ? LK_F32 : LK_F64;
        return LK_OK;
    }
    lk_class_code code = import->code = lk_labels_as_classes(labels);
    if (code.count == 0 || code.count > IMPORT_MAX_CLASSES)
        LK_TRY(visit_labels(import, check_classes));
    y->classes = code.count;
    y->dtype = integers && !code.one_hot && code.first == 0 ? file->dtype : LK_I32;
    y->row = file->row_values == 1 || code.one_hot ? LK_SCALAR : file->row;
    if (code.first != 0)
        json_object_set_new(import->schema, "classes", lk_class_names(&code));
    return LK_OK;
}

/* Where value `index` of a row as it is read lies in the dataset's row. */
static size_t moved_index(const array_import *import, size_t index, size_t count) {
    size_t channel = index / import->step % import->channels;
    size_t outer = index / import->step / import->channels;
    return channel * (count / import->channels) + outer * import->step + index % import->step;
}

static lk_status plan_channels(array_import *import) {
    const array_file *x = &import->files[LK_TRAIN][ROLE_X];
    lk_shape *row = &import->layout.x.row;
    int64_t given = import->job->channel_axis, axis = given < 0 ? given + row->ndim : given - 1;
    import->channels = import->step = 1;
    if (given == 0 && row->ndim == 3 && row->size[2] <= 4 && row->size[0] > 4)
        printf("rows of %s look like images with their channels last; for a convolution, give "
               "--channel-axis -1\n",
               lk_shape_text(*row).text);
    if (given == 0)
        return LK_OK;
    if (axis < 0 || axis >= row->ndim)
        return lk_fail(LK_BAD_INPUT, "--channel-axis %" PRId64 " is no axis of the rows of %s, %s",
                       given, x->input.path, lk_shape_text(*row).text);
    import->channels = (size_t)row->size[axis];
    for (int64_t below = axis + 1; below < row->ndim; below++)
        import->step *= (size_t)row->size[below];
    memmove(row->size + 1, row->size, (size_t)axis * sizeof *row->size);
    row->size[0] = (int64_t)import->channels;
    json_object_set_new(import->schema, "channel_axis", json_integer(given));
    return LK_OK;
}

typedef struct {
    row_chooser chooser;
    double *mean, *count;
} training_means;

static lk_status add_to_means(void *context, const array_file *file, int64_t row,
                              const double *values) {
    (void)row;
    training_means *means = context;
    if (row_chooser_next(&means->chooser) != LK_TRAIN)
        return LK_OK;
    for (size_t i = 0; i < file->row_values; i++)
        if (!isnan(values[i]))
            means->mean[i] += (values[i] - means->mean[i]) / ++means->count[i];
    return LK_OK;
}

/* The schema has the values as a model sees them: moved, and scaled. */
static lk_status plan_fill(array_import *import) {
    const import_job *job = import->job;
    const array_file *x = &import->files[LK_TRAIN][ROLE_X];
    dataset_array *stored = &import->layout.x;
    size_t count = x->row_values;
    double scale = stored->scale_factor != 0 ? stored->scale_factor : 1;
    import->fill = command_allocate(count, sizeof(double));
    lk_status status = LK_OK;
    if (isnan(job->fill)) {
        training_means means = {row_chooser_begin(&import->layout), import->fill,
                                command_allocate(count, sizeof(double))};
        status = visit_rows(x, add_to_means, &means);
        lk_fill_unseen(means.mean, means.count, (int64_t)count,
                       (lk_channel_layout){(int64_t)import->channels, (int64_t)import->step});
        free(means.count);
        json_t *list = json_array();
        for (size_t i = 0; i < count; i++)
            json_array_append_new(list, json_null());
        for (size_t i = 0; i < count; i++)
            json_array_set_new(list, moved_index(import, i, count),
                               json_real(import->fill[i] * scale));
        json_object_set_new(import->schema, "fill", list);
    } else {
        for (size_t i = 0; i < count; i++)
            import->fill[i] = job->fill;
        json_object_set_new(import->schema, "fill", json_real(job->fill * scale));
    }
    if (stored->dtype != LK_F64 && (job->mark_missing || lk_dtype_is_float(stored->dtype)))
        stored->dtype =
            lk_dtype_size(stored->dtype) > 2 && stored->dtype != LK_F32 ? LK_F64 : LK_F32;
    if (job->mark_missing) {
        stored->row = lk_marked_shape(stored->row, job->channel_axis != 0);
        json_object_set_new(import->schema, "marked", json_true());
    }
    return status;
}

static void store(lk_dtype dtype, void *values, size_t index, double value) {
    if (dtype == LK_I32)
        ((int32_t *)values)[index] = (int32_t)value;
    else if (dtype == LK_F32)
        ((float *)values)[index] = (float)value;
    else
        ((double *)values)[index] = value;
}

static void convert_inputs(const array_import *import, const array_file *file, const char *from,
                           char *to) {
    const dataset_array *x = &import->layout.x;
    size_t count = file->row_values, size = lk_dtype_size(x->dtype);
    double mark = x->scale_factor != 0 ? 1 / x->scale_factor : 1;
    for (size_t i = 0; i < count; i++) {
        size_t place = moved_index(import, i, count);
        if (!import->fill || !lk_dtype_is_float(x->dtype)) {
            memcpy(to + place * size, from + i * size, size);
            continue;
        }
        double value = array_file_value(file, from, i);
        store(x->dtype, to, place, isnan(value) ? import->fill[i] : value);
        if (import->job->mark_missing)
            store(x->dtype, to, count + place, isnan(value) ? mark : 0);
    }
}

static void convert_labels(const array_import *import, const double *values, void *to) {
    const dataset_array *y = &import->layout.y;
    for (int64_t i = 0, count = lk_shape_count(y->row); i < count; i++)
        store(y->dtype, to, (size_t)i,
              y->classes ? lk_class_of(&import->code, values + i) : values[i]);
}

static size_t stored_bytes(const dataset_array *array) {
    return (size_t)lk_shape_count(array->row) * lk_dtype_size(array->dtype);
}

static lk_status copy_split(array_import *import, dataset_writer *writer, lk_split split) {
    array_file *x = &import->files[split][ROLE_X], *y = &import->files[split][ROLE_Y];
    const dataset_layout *layout = &import->layout;
    size_t block = (size_t)array_file_block_rows(is_open(y) && y->row_bytes > x->row_bytes ? y : x);
    bool convert_x = import->fill || import->channels > 1;
    bool convert_y = is_open(y) && (layout->y.dtype != y->dtype || import->code.one_hot ||
                                    import->code.first != 0);
    size_t x_bytes = stored_bytes(&layout->x), y_bytes = stored_bytes(&layout->y);
    char *read_x = command_allocate(block, x->row_bytes);
    char *read_y = command_allocate(block, y->row_bytes);
    char *new_x = command_allocate(convert_x ? block : 0, x_bytes);
    char *new_y = command_allocate(convert_y ? block : 0, y_bytes);
    double *labels = command_allocate(y->row_values, sizeof *labels);
    lk_status status = LK_OK;
    while (status == LK_OK && x->next_row < x->rows) {
        int64_t rows = lk_min64((int64_t)block, x->rows - x->next_row);
        status = array_file_read(x, rows, read_x);
        if (status == LK_OK && is_open(y))
            status = array_file_read(y, rows, read_y);
        for (size_t row = 0; status == LK_OK && convert_x && row < (size_t)rows; row++)
            convert_inputs(import, x, read_x + row * x->row_bytes, new_x + row * x_bytes);
        for (int64_t row = 0; status == LK_OK && convert_y && row < rows; row++) {
            widen_row(y, read_y, row, labels);
            convert_labels(import, labels, new_y + (size_t)row * y_bytes);
        }
        if (status == LK_OK)
            status = dataset_writer_add(writer, split, rows, convert_x ? new_x : read_x,
                                        convert_y ? new_y : read_y);
    }
    free(read_x);
    free(read_y);
    free(new_x);
    free(new_y);
    free(labels);
    return status;
}

static lk_status open_files(array_import *import) {
    LK_TRY(array_roles_assign(&import->roles, import->job));
    for (lk_split split = LK_TRAIN; split <= LK_VALIDATION; split++) {
        array_file *files = import->files[split];
        for (int role = 0; role < ROLES && import->roles.path[split][role]; role++)
            LK_TRY(array_file_open(&files[role], import->roles.path[split][role]));
        LK_TRY(check_shapes(import, split));
        files[ROLE_X].may_have_gaps = import->job->fill_missing != NULL;
        import->layout.rows[split] = files[ROLE_X].rows;
    }
    return LK_OK;
}

static lk_status import_files(array_import *import) {
    const import_job *job = import->job;
    LK_TRY(open_files(import));
    const array_file *x = &import->files[LK_TRAIN][ROLE_X];
    bool images = x->is_idx && x->dtype == LK_U8;
    dataset_layout *layout = &import->layout;
    layout->x = (dataset_array){.name = "x", .dtype = x->dtype, .row = x->row};
    layout->x.scale_factor = job->scale == 0 && images ? 1.0 / 255 : job->scale;
    LK_TRY(plan_channels(import));
    LK_TRY(job->fill_missing ? plan_fill(import) : LK_OK);
    LK_TRY(is_open(&import->files[LK_TRAIN][ROLE_Y]) ? plan_labels(import) : LK_OK);
    layout->schema = json_object_size(import->schema) ? import->schema : NULL;

    dataset_writer *writer = dataset_writer_open(layout);
    if (!writer)
        return lk_error_status();
    lk_status status = LK_OK;
    for (lk_split split = LK_TRAIN; split <= LK_VALIDATION && status == LK_OK; split++)
        if (layout->rows[split])
            status = copy_split(import, writer, split);
    return dataset_writer_close(writer, status);
}

lk_status import_arrays(const import_job *job) {
    array_import import = {job, .layout = import_layout(job), .schema = json_object()};
    lk_status status = import_files(&import);
    for (int slot = 0; slot < DATASET_SPLITS * ROLES; slot++)
        array_file_close(&import.files[slot / ROLES][slot % ROLES]);
    array_roles_free(&import.roles);
    json_decref(import.schema);
    free(import.fill);
    return status;
}
