#include "tools/lockstep/output.h"

#include "src/io/h5.h"
#include "src/io/plain_file.h"
#include "tools/lockstep/dataset_writer.h"
#include "tools/lockstep/records.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool same_file(const char *first, const char *second) {
    struct stat a, b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

lk_status command_spare_input(const char *output, const char *input) {
    if (same_file(output, input))
        return lk_fail(LK_BAD_INPUT, "the output %s is also an input; choose another name", output);
    return LK_OK;
}

typedef struct {
    bool (*fits)(hid_t file, const char *name);
} link_test;

static herr_t stop_at_misfit(hid_t file, const char *name, const H5L_info_t *link, void *test) {
    return link->type != H5L_TYPE_HARD || !((link_test *)test)->fits(file, name);
}

/* Whether `fits` holds for every link in a file. */
static bool all_links(hid_t file, bool (*fits)(hid_t file, const char *name)) {
    return H5Lvisit(file, H5_INDEX_NAME, H5_ITER_NATIVE, stop_at_misfit, &(link_test){fits}) == 0;
}

/* Users lay out their own files as import does, but only its arrays have the checksum. */
static bool is_imported(hid_t file, const char *name) {
    return !strcmp(name, "train") || !strcmp(name, "test") || !strcmp(name, "validation") ||
           H5Aexists_by_name(file, name, DATASET_CHECKSUM, H5P_DEFAULT) > 0;
}

static bool is_predicted(hid_t file, const char *name) {
    (void)file;
    return !strcmp(name, "prediction") || !strcmp(name, "label") || !strcmp(name, "file") ||
           !strncmp(name, "prediction/", 11) || !strncmp(name, "label/", 6);
}

static bool is_weight(hid_t file, const char *name) {
    (void)file;
    return !strcmp(name, "model") || !strncmp(name, "model/", 6);
}

static bool begins_with_text(const char *path, const char *text) {
    char start[256];
    size_t length;
    return input_peek(path, start, sizeof start, &length) == LK_OK &&
           memmem(start, length, text, strlen(text));
}

/* The predicted columns come last. */
static bool is_prediction_table(const char *path) {
    record_reader reader;
    record header = {0};
    bool found = false;
    char delimiter = lk_ends_with(path, ".tsv") ? '\t' : ',';
    if (record_reader_open(&reader, path, &(table_format){0}, delimiter) == LK_OK &&
        record_read(&reader, &header) == LK_OK && header.cells > 0) {
        const char *last = record_cell(&header, header.cells - 1);
        found = !strcmp(last, "prediction") || !strncmp(last, "prediction_", 11) ||
                !strncmp(last, "predicted_", 10) || !strncmp(last, "probability_", 12);
    }
    record_free(&header);
    record_reader_close(&reader);
    return found;
}

/* A user's copy that has passed through netCDF-C is the user's. */
static bool is_predicted_netcdf(hid_t file) {
    char *source = lk_h5_get_text(file, "source");
    bool ours = source && strcmp(source, OUTPUT_NETCDF_SOURCE) == 0 &&
                H5Aexists(file, "_NCProperties") == 0;
    free(source);
    return ours;
}

/* `file` is the same, opened as HDF5; or negative. */
static bool is_of_kind(const char *path, hid_t file, output_kind kind) {
    switch (kind) {
    case OUTPUT_DATASET:
        return file >= 0 && lk_h5_exists(file, "train") && all_links(file, is_imported);
    case OUTPUT_PREDICTIONS:
        return file >= 0 && (is_predicted_netcdf(file) ||
                             (lk_h5_exists(file, "prediction") && all_links(file, is_predicted)));
    case OUTPUT_WEIGHTS:
        return file >= 0 && lk_h5_exists(file, "model") && H5Aexists(file, "checksum") == 0 &&
               all_links(file, is_weight);
    case OUTPUT_PREDICTION_TABLE:
        return is_prediction_table(path);
    case OUTPUT_SAFETENSORS:
        return begins_with_text(path, "\"producer\":\"lockstep\"");
    case OUTPUT_ONNX: /* the producer's name, as protobuf has it */
        return begins_with_text(path, "\022\010lockstep");
    default:
        return begins_with_text(path, "font-family=\"sans-serif\" font-size=\"12\" fill=\"#222\">");
    }
}

static const char *contents_of(hid_t file) {
    if (lk_h5_exists(file, "model"))
        return H5Aexists(file, "checksum") > 0 ? "holds a checkpoint" : "holds a model";
    return lk_h5_exists(file, "train") ? "holds a dataset" : "holds other data";
}

static lk_status check_hdf5_name(const char *output) {
    static const char *const others[] = {".csv", ".tsv",  ".txt", ".xlsx",    ".npy",
                                         ".npz", ".json", ".gz",  ".parquet", ".safetensors"};
    for (size_t i = 0; i < LK_LENGTH(others); i++)
        if (lk_ends_with(output, others[i]))
            return lk_fail(LK_BAD_INPUT, "the output would be HDF5, so %s is the wrong name for it",
                           output);
    return LK_OK;
}

lk_status command_check_output(const char *path, output_kind kind, bool force) {
    LK_H5_QUIET;
    if (kind == OUTPUT_PICTURE && path_has_extension(path, "png pdf jpg jpeg h5 nc jsonl"))
        return lk_fail(LK_BAD_INPUT, "the picture is SVG, so %s is the wrong name for it", path);
    lk_replacement trial;
    LK_TRY(lk_replacement_begin(&trial, path));
    lk_replacement_end(&trial, LK_FAILED);
    bool hdf5 = kind == OUTPUT_DATASET || kind == OUTPUT_PREDICTIONS || kind == OUTPUT_WEIGHTS;
    if (!force && input_size(path) > 0) {
        LK_H5_SCOPED old = lk_h5_open(path);
        bool replaceable = is_of_kind(path, old, kind);
        lk_error_clear();
        if (!replaceable)
            return lk_fail(LK_BAD_INPUT,
                           "the output %s %s, which this command did not write; choose another "
                           "name, or give --force to replace it",
                           path,
                           old >= 0                        ? contents_of(old)
                           : hdf5 && H5Fis_hdf5(path) == 0 ? "exists and is no HDF5 file"
                                                           : "is a file");
    }
    return hdf5 ? check_hdf5_name(path) : LK_OK;
}

static bool takes_in(const char *pattern, const char *output) {
    glob_t found;
    bool taken = false;
    if (glob(pattern, GLOB_NOCHECK, NULL, &found) != 0)
        return false;
    for (size_t i = 0; i < found.gl_pathc && !taken; i++)
        taken = same_file(output, found.gl_pathv[i]) ||
                (same_file(output, lk_path_in(found.gl_pathv[i], path_name(output)).text) &&
                 path_has_extension(output, DATA_EXTENSIONS));
    globfree(&found);
    return taken;
}

lk_status command_spare_inputs(const char *output, const char *list) {
    LK_TRY(command_spare_input(output, list));
    char *items = command_format("%s", list), *rest = NULL;
    bool taken = takes_in(list, output);
    for (char *item = strtok_r(items, ",", &rest); item; item = strtok_r(NULL, ",", &rest))
        taken |= takes_in(item, output);
    free(items);
    if (taken)
        return lk_fail(LK_BAD_INPUT, "the output %s is one of the inputs; choose another name",
                       output);
    return LK_OK;
}
