#include "src/io/checkpoint_file.h"

#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static uint64_t hash_item(const char *name, lk_shape shape, const void *data, size_t bytes) {
    uint64_t seed = XXH3_64bits(name, strlen(name));
    seed = XXH3_64bits_withSeed(shape.size, (size_t)shape.ndim * sizeof shape.size[0], seed);
    return XXH3_64bits_withSeed(data, bytes, seed);
}

void lk_checkpoint_begin(lk_checkpoint_writer *writer, const char *path) {
    *writer = (lk_checkpoint_writer){0};
    writer->file = lk_h5_create(&writer->replacement, path);
    writer->status = writer->file < 0 ? LK_FAILED : LK_OK;
    lk_checkpoint_integer(writer, "format_version", LK_CHECKPOINT_VERSION);
}

void lk_checkpoint_array(lk_checkpoint_writer *writer, const char *name, lk_shape shape,
                         lk_dtype dtype, const void *data) {
    if (writer->status != LK_OK)
        return;
    size_t bytes = (size_t)lk_shape_count(shape) * lk_dtype_size(dtype);
    writer->checksum += hash_item(name, shape, data, bytes);
    writer->status = lk_h5_write_array(writer->file, name, shape, dtype, data);
}

void lk_checkpoint_integer(lk_checkpoint_writer *writer, const char *name, int64_t value) {
    writer->checksum += hash_item(name, LK_SCALAR, &value, sizeof value);
    if (writer->status == LK_OK)
        writer->status = lk_h5_set_integer(writer->file, name, value);
}

void lk_checkpoint_number(lk_checkpoint_writer *writer, const char *name, double value) {
    writer->checksum += hash_item(name, LK_SCALAR, &value, sizeof value);
    if (writer->status == LK_OK)
        writer->status = lk_h5_set_number(writer->file, name, value);
}

void lk_checkpoint_text(lk_checkpoint_writer *writer, const char *name, const char *value) {
    writer->checksum += hash_item(name, LK_SCALAR, value, strlen(value));
    if (writer->status == LK_OK)
        writer->status = lk_h5_set_text(writer->file, name, value);
}

static lk_status read_back(const lk_checkpoint_writer *writer) {
    lk_status status = lk_checkpoint_verify_for(writer->replacement.temporary, writer->waiting);
    if (status == LK_OK || status == LK_OUT_OF_MEMORY)
        return status;
    return lk_fail(LK_FAILED, "%s does not read back as written; is the disk full? (%s)",
                   writer->replacement.path, lk_error());
}

lk_status lk_checkpoint_end(lk_checkpoint_writer *writer) {
    lk_status status = writer->status;
    if (writer->file < 0)
        return status;
    if (status == LK_OK)
        status = lk_h5_set_integer(writer->file, "checksum", (int64_t)writer->checksum);
    status = lk_h5_finish(&writer->replacement, writer->file, status);
    return lk_replacement_end(&writer->replacement, status == LK_OK ? read_back(writer) : status);
}

typedef struct {
    uint64_t checksum;
    hsize_t file_bytes;
    lk_comm *waiting;
    bool explained; /* the visitor has set the error */
} verifier;

static lk_status hash_dataset(verifier *v, hid_t dataset, const char *name) {
    LK_H5_SCOPED type = H5Dget_type(dataset);
    lk_shape shape;
    if (lk_h5_shape(dataset, &shape) != LK_OK)
        return lk_fail(LK_BAD_INPUT, "/%s: %s", name, lk_error());
    size_t count = (size_t)lk_shape_count(shape), size = H5Tget_size(type);
    bool numeric = H5Tget_class(type) == H5T_FLOAT || H5Tget_class(type) == H5T_INTEGER;
    if (!numeric || count / 1024 > v->file_bytes / size) /* leaves room for a repacked file */
        return lk_fail(LK_BAD_INPUT, "/%s is not an array that a checkpoint could hold", name);
    void *data = malloc(count * size + 1);
    if (!data)
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory for /%s", name);
    lk_status status = LK_OK;
    if (H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data) < 0)
        status = lk_h5_fail(LK_BAD_INPUT, "/%s cannot be read", name);
    else
        v->checksum += hash_item(name, shape, data, count * size);
    free(data);
    return status;
}

static herr_t visit_link(hid_t group, const char *name, const H5L_info_t *link, void *context) {
    verifier *v = context;
    lk_comm_heartbeat(v->waiting);
    LK_H5_SCOPED object = link->type == H5L_TYPE_HARD ? H5Oopen(group, name, H5P_DEFAULT) : -1;
    if (object < 0)
        v->explained = lk_h5_fail(LK_BAD_INPUT, "/%s cannot be opened", name);
    else if (H5Iget_type(object) == H5I_DATASET)
        v->explained = hash_dataset(v, object, name);
    return v->explained ? -1 : 0;
}

static herr_t visit_attribute(hid_t file, const char *name, const H5A_info_t *info, void *context) {
    (void)info;
    verifier *v = context;
    if (strcmp(name, "checksum") == 0)
        return 0;
    LK_H5_SCOPED attribute = H5Aopen(file, name, H5P_DEFAULT);
    LK_H5_SCOPED type = H5Aget_type(attribute);
    int64_t integer;
    double number;
    char *text = lk_h5_get_text(file, name);
    if (text)
        v->checksum += hash_item(name, LK_SCALAR, text, strlen(text));
    else if (H5Tget_class(type) == H5T_INTEGER && lk_h5_get_integer(file, name, &integer))
        v->checksum += hash_item(name, LK_SCALAR, &integer, sizeof integer);
    else if (lk_h5_get_number(file, name, &number))
        v->checksum += hash_item(name, LK_SCALAR, &number, sizeof number);
    free(text);
    return 0;
}

lk_status lk_checkpoint_verify(const char *path) {
    return lk_checkpoint_verify_for(path, NULL);
}

lk_status lk_checkpoint_verify_for(const char *path, lk_comm *waiting) {
    LK_H5_QUIET;
    LK_H5_SCOPED file = lk_h5_open(path);
    if (file < 0)
        return LK_BAD_INPUT;
    int64_t version, checksum;
    if (!lk_h5_get_integer(file, "format_version", &version) ||
        !lk_h5_get_integer(file, "checksum", &checksum))
        return lk_fail(LK_BAD_INPUT,
                       "%s is damaged or is no checkpoint: it lacks format_version or checksum",
                       path);
    if (version > LK_CHECKPOINT_VERSION)
        return lk_fail(LK_UNSUPPORTED,
                       "%s has format version %lld, and this Lockstep reads up to %d", path,
                       (long long)version, LK_CHECKPOINT_VERSION);
    verifier v = {.waiting = waiting};
    H5Fget_filesize(file, &v.file_bytes);
    if (H5Aiterate2(file, H5_INDEX_NAME, H5_ITER_NATIVE, NULL, visit_attribute, &v) < 0 ||
        H5Lvisit(file, H5_INDEX_NAME, H5_ITER_NATIVE, visit_link, &v) < 0) {
        if (!v.explained)
            return lk_h5_fail(LK_BAD_INPUT, "%s is damaged", path);
        if (lk_error_status() != LK_BAD_INPUT)
            return lk_fail(lk_error_status(), "%s: %s", path, lk_error());
        return lk_fail(LK_BAD_INPUT, "%s is damaged: %s", path, lk_error());
    }
    if (v.checksum != (uint64_t)checksum)
        return lk_fail(LK_BAD_INPUT, "%s is damaged or was edited: it does not match its checksum",
                       path);
    return LK_OK;
}
