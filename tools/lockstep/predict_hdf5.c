/* Writes /prediction, and for classes /label, as the rows come. For a model with several
 * outputs they are groups, with a dataset for each. /file names the images. */
#include "src/io/h5.h"
#include "tools/lockstep/predict.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    predict_output base;
    const lk_predictor_info *info;
    lk_replacement replacement;
    hid_t file, prediction[PREDICT_MOST_FIELDS], label[PREDICT_MOST_FIELDS];
    int64_t calls; /* of a rollout, which has an axis for them; otherwise 0 */
} hdf5_output;

hid_t predict_create_array(hid_t file, const char *name, hid_t type, int64_t rows, lk_shape row) {
    hsize_t sizes[LK_MAX_AXES] = {(hsize_t)rows};
    for (int axis = 0; axis < row.ndim; axis++)
        sizes[axis + 1] = (hsize_t)row.size[axis];
    LK_H5_SCOPED space = H5Screate_simple(row.ndim + 1, sizes, NULL);
    LK_H5_SCOPED creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_obj_track_times(creation, false);
    LK_H5_SCOPED link = H5Pcreate(H5P_LINK_CREATE);
    H5Pset_create_intermediate_group(link, true);
    hid_t dataset = H5Dcreate2(file, name, type, space, link, creation, H5P_DEFAULT);
    if (dataset < 0)
        lk_h5_fail(LK_FAILED, "cannot write /%s", name);
    return dataset;
}

static lk_status write_span(hid_t dataset, hid_t type, predict_span span, bool has_calls,
                            const void *data) {
    hsize_t start[LK_MAX_AXES] = {(hsize_t)span.first, (hsize_t)span.call}, sizes[LK_MAX_AXES];
    LK_H5_SCOPED in_file = H5Dget_space(dataset);
    int ndim = H5Sget_simple_extent_dims(in_file, sizes, NULL);
    sizes[0] = (hsize_t)span.rows;
    if (has_calls)
        sizes[1] = 1;
    LK_H5_SCOPED in_memory = H5Screate_simple(ndim, sizes, NULL);
    if (H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start, NULL, sizes, NULL) < 0 ||
        H5Dwrite(dataset, type, in_memory, in_file, H5P_DEFAULT, data) < 0)
        return lk_h5_fail(LK_FAILED, "cannot write the predictions");
    return LK_OK;
}

lk_status predict_write_rows(hid_t dataset, hid_t type, int64_t first, int64_t rows,
                             const void *data) {
    return write_span(dataset, type, (predict_span){first, rows, 0}, false, data);
}

static lk_status write_labels(const hdf5_output *out, int output, const double *y,
                              predict_span span) {
    int64_t scores = out->info->outputs[output]->classes;
    int64_t count = span.rows * (lk_shape_count(out->info->outputs[output]->shape) / scores);
    int32_t *labels = command_allocate((size_t)count, sizeof *labels);
    for (int64_t i = 0; i < count; i++)
        labels[i] = isnan(y[i * scores]) ? -1 : (int32_t)predict_best(y + i * scores, scores);
    lk_status status = write_span(out->label[output], H5T_NATIVE_INT32, span, false, labels);
    free(labels);
    return status;
}

static lk_status write_hdf5(predict_output *base, const double *const *y, predict_span span) {
    LK_H5_QUIET;
    hdf5_output *out = (hdf5_output *)base;
    for (int i = 0; i < out->info->output_count; i++) {
        LK_TRY(write_span(out->prediction[i], H5T_NATIVE_DOUBLE, span, out->calls > 0, y[i]));
        LK_TRY(out->label[i] > 0 ? write_labels(out, i, y[i], span) : LK_OK);
    }
    return LK_OK;
}

static lk_status close_hdf5(predict_output *base, lk_status status) {
    LK_H5_QUIET;
    hdf5_output *out = (hdf5_output *)base;
    for (int i = 0; i < 2 * out->info->output_count; i++) {
        hid_t dataset = (i % 2 ? out->label : out->prediction)[i / 2];
        if (dataset > 0 && H5Dclose(dataset) < 0 && status == LK_OK)
            status = lk_h5_fail(LK_FAILED, "cannot write the predictions");
    }
    status = lk_h5_finish(&out->replacement, out->file, status);
    status = lk_replacement_end(&out->replacement, status);
    command_remove_on_exit(NULL);
    free(out);
    return status;
}

static lk_text path_of(const lk_predictor_info *info, const char *kind, int output) {
    lk_text path;
    bool alone = info->output_count == 1;
    snprintf(path.text, sizeof path.text, "%s%s%s", kind, alone ? "" : "/",
             alone ? "" : info->outputs[output]->name);
    return path;
}

static lk_status create_datasets(hdf5_output *out, int64_t rows) {
    const lk_predictor_info *info = out->info;
    for (int i = 0; i < info->output_count; i++) {
        lk_shape row = info->outputs[i]->shape;
        if (out->calls > 0) {
            if (row.ndim + 2 > LK_MAX_AXES)
                return lk_fail(LK_BAD_INPUT, "a rollout of %s has too many axes",
                               lk_shape_text(row).text);
            memmove(row.size + 1, row.size, (size_t)row.ndim++ * sizeof row.size[0]);
            row.size[0] = out->calls;
        }
        /* Float32 could not hold a small spread around a large mean. */
        bool doubles = info->outputs[i]->mean || info->outputs[i]->dtype == LK_F64;
        hid_t type = doubles ? H5T_NATIVE_DOUBLE : H5T_NATIVE_FLOAT;
        out->prediction[i] =
            predict_create_array(out->file, path_of(info, "prediction", i).text, type, rows, row);
        row.ndim--;
        if (info->outputs[i]->classes)
            out->label[i] = predict_create_array(out->file, path_of(info, "label", i).text,
                                                 H5T_NATIVE_INT32, rows, row);
        if (out->prediction[i] < 0 || out->label[i] < 0)
            return LK_FAILED;
    }
    return info->schema ? lk_h5_set_text(out->file, "schema", info->schema) : LK_OK;
}

static lk_status write_names(hid_t file, const path_list *names) {
    size_t size = 1;
    for (size_t i = 0; i < names->count; i++)
        size = (size_t)lk_max64((int64_t)size, (int64_t)strlen(names->items[i]));
    char *all = command_allocate(names->count, size);
    for (size_t i = 0; i < names->count; i++)
        memcpy(all + i * size, names->items[i], strnlen(names->items[i], size));
    LK_H5_SCOPED type = lk_h5_new_text_type(size);
    hid_t dataset = predict_create_array(file, "file", type, (int64_t)names->count, LK_SCALAR);
    lk_status status =
        dataset < 0 ? LK_FAILED : predict_write_rows(dataset, type, 0, (int64_t)names->count, all);
    if (dataset >= 0 && H5Dclose(dataset) < 0 && status == LK_OK)
        status = lk_h5_fail(LK_FAILED, "cannot write /file");
    free(all);
    return status;
}

predict_output *predict_hdf5_open(const predict_job *job, const predict_input *input) {
    LK_H5_QUIET;
    hdf5_output *out = command_allocate(1, sizeof *out);
    out->base = (predict_output){write_hdf5, close_hdf5};
    out->info = job->info;
    out->calls = job->rollout;
    if ((out->file = lk_h5_create(&out->replacement, job->output)) < 0) {
        free(out);
        return NULL;
    }
    command_remove_on_exit(out->replacement.temporary);
    lk_status status = create_datasets(out, input->rows);
    if (status == LK_OK && input->names.count)
        status = write_names(out->file, &input->names);
    if (status == LK_OK)
        return &out->base;
    close_hdf5(&out->base, status);
    return NULL;
}
