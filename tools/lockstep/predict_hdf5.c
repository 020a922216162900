/* Writes /prediction, and for classes /label, as the rows come. */
#include "src/io/h5.h"
#include "tools/lockstep/predict.h"

#include <stdlib.h>

typedef struct {
    predict_output base;
    const lk_predictor_info *info;
    lk_replacement replacement;
    hid_t file, prediction, label;
    int64_t written;
} hdf5_output;

static lk_status create(hid_t file, const char *name, hid_t type, int64_t rows, lk_shape row,
                        hid_t *dataset) {
    hsize_t sizes[LK_MAX_AXES] = {(hsize_t)rows};
    for (int axis = 0; axis < row.ndim; axis++)
        sizes[axis + 1] = (hsize_t)row.size[axis];
    LK_H5_SCOPED space = H5Screate_simple(row.ndim + 1, sizes, NULL);
    LK_H5_SCOPED creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_obj_track_times(creation, false);
    *dataset = H5Dcreate2(file, name, type, space, H5P_DEFAULT, creation, H5P_DEFAULT);
    return *dataset < 0 ? lk_h5_fail(LK_FAILED, "cannot write /%s", name) : LK_OK;
}

static lk_status write_rows(hid_t dataset, hid_t type, int64_t first, int64_t rows,
                            const void *data) {
    hsize_t start[LK_MAX_AXES] = {(hsize_t)first}, sizes[LK_MAX_AXES];
    LK_H5_SCOPED in_file = H5Dget_space(dataset);
    int ndim = H5Sget_simple_extent_dims(in_file, sizes, NULL);
    sizes[0] = (hsize_t)rows;
    LK_H5_SCOPED in_memory = H5Screate_simple(ndim, sizes, NULL);
    if (H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start, NULL, sizes, NULL) < 0 ||
        H5Dwrite(dataset, type, in_memory, in_file, H5P_DEFAULT, data) < 0)
        return lk_h5_fail(LK_FAILED, "cannot write the predictions");
    return LK_OK;
}

static lk_status write_labels(const hdf5_output *out, const double *y, int64_t rows) {
    int64_t scores = predict_scores(out->info);
    int64_t count = rows * (lk_shape_count(out->info->y_shape) / scores);
    int32_t *labels = command_allocate((size_t)count, sizeof *labels);
    for (int64_t i = 0; i < count; i++)
        labels[i] = (int32_t)predict_best(y + i * scores, scores);
    lk_status status = write_rows(out->label, H5T_NATIVE_INT32, out->written, rows, labels);
    free(labels);
    return status;
}

static lk_status write_hdf5(predict_output *base, const double *y, int64_t rows) {
    LK_H5_QUIET;
    hdf5_output *out = (hdf5_output *)base;
    LK_TRY(write_rows(out->prediction, H5T_NATIVE_DOUBLE, out->written, rows, y));
    LK_TRY(out->label < 0 ? LK_OK : write_labels(out, y, rows));
    out->written += rows;
    return LK_OK;
}

static lk_status close_hdf5(predict_output *base, lk_status status) {
    LK_H5_QUIET;
    hdf5_output *out = (hdf5_output *)base;
    hid_t datasets[] = {out->prediction, out->label};
    for (size_t i = 0; i < LK_LENGTH(datasets); i++)
        if (datasets[i] >= 0 && H5Dclose(datasets[i]) < 0 && status == LK_OK)
            status = lk_h5_fail(LK_FAILED, "cannot write the predictions");
    status = lk_h5_finish(&out->replacement, out->file, status);
    status = lk_replacement_end(&out->replacement, status);
    command_remove_on_exit(NULL);
    free(out);
    return status;
}

static lk_status create_datasets(hdf5_output *out, int64_t rows) {
    const lk_predictor_info *info = out->info;
    /* Float32 could not hold a small spread around a large mean. */
    hid_t type = info->y_standardized ? H5T_NATIVE_DOUBLE : H5T_NATIVE_FLOAT;
    LK_TRY(create(out->file, "prediction", type, rows, info->y_shape, &out->prediction));
    LK_TRY(info->schema ? lk_h5_set_text(out->file, "schema", info->schema) : LK_OK);
    lk_shape labels = info->y_shape;
    labels.ndim--;
    return predict_scores(info)
               ? create(out->file, "label", H5T_NATIVE_INT32, rows, labels, &out->label)
               : LK_OK;
}

predict_output *predict_hdf5_open(const predict_job *job, int64_t rows) {
    LK_H5_QUIET;
    hdf5_output *out = command_allocate(1, sizeof *out);
    out->base = (predict_output){write_hdf5, close_hdf5};
    out->info = job->info;
    out->prediction = out->label = H5I_INVALID_HID;
    if ((out->file = lk_h5_create(&out->replacement, job->output)) < 0) {
        free(out);
        return NULL;
    }
    command_remove_on_exit(out->replacement.temporary);
    lk_status status = create_datasets(out, rows);
    if (status == LK_OK)
        return &out->base;
    close_hdf5(&out->base, status);
    return NULL;
}
