#include "src/io/checkpoint_file.h"

#include "src/core/error.h"
#include "src/io/plain_file.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t lk_item_seed(const char *name, lk_shape shape) {
    return XXH3_64bits_withSeed(shape.size, (size_t)shape.ndim * sizeof shape.size[0],
                                XXH3_64bits(name, strlen(name)));
}

static uint64_t hash_item(const char *name, lk_shape shape, const void *data, size_t bytes) {
    return XXH3_64bits_withSeed(data, bytes, lk_item_seed(name, shape));
}

/* Each step can be undone, so a change within one element always changes the sum. */
static inline __attribute__((always_inline)) uint64_t sum_hashes(uint64_t seed, int64_t first,
                                                                 int64_t count, size_t size,
                                                                 const char *data) {
    const uint64_t stride = 0x9e3779b97f4a7c15;
    uint64_t sum = 0, key = seed + (uint64_t)first * stride;
    for (int64_t i = 0; i < count; i++, key += stride, data += size) {
        uint64_t x = 0;
        memcpy(&x, data, size);
        x = (x ^ key) * 0xbf58476d1ce4e5b9;
        x = (x ^ x >> 32) * 0x94d049bb133111eb;
        sum += x ^ x >> 32;
    }
    return sum;
}

uint64_t lk_hash_elements(uint64_t seed, int64_t first, int64_t count, size_t size,
                          const void *data) {
    return size == sizeof(float) ? sum_hashes(seed, first, count, sizeof(float), data)
                                 : sum_hashes(seed, first, count, size, data);
}

void lk_checkpoint_begin(lk_checkpoint_writer *writer, const char *path) {
    *writer = (lk_checkpoint_writer){0};
    writer->file = lk_h5_create(&writer->replacement, path);
    writer->draft = writer->file < 0 ? -1 : lk_h5_begin_draft(&writer->replacement, writer->file);
    writer->status = writer->draft < 0 ? LK_FAILED : LK_OK;
    lk_checkpoint_integer(writer, "format_version", LK_CHECKPOINT_VERSION);
}

void lk_checkpoint_array(lk_checkpoint_writer *writer, const char *name, lk_shape shape,
                         lk_dtype dtype, const void *data) {
    if (writer->status != LK_OK)
        return;
    uint64_t seed = lk_item_seed(name, shape);
    writer->array_sum +=
        seed + lk_hash_elements(seed, 0, lk_shape_count(shape), lk_dtype_size(dtype), data);
    writer->status = lk_h5_write_array(writer->file, name, shape, dtype, data);
}

lk_reserved lk_checkpoint_reserve(lk_checkpoint_writer *writer, const char *name, lk_shape shape,
                                  lk_dtype dtype) {
    lk_reserved reserved = {.seed = lk_item_seed(name, shape)};
    writer->array_sum += reserved.seed;
    if (writer->status == LK_OK)
        writer->status = lk_h5_reserve_array(writer->file, name, shape, dtype, &reserved.place);
    return reserved;
}

static uint64_t hash_link(const char *name, const char *file, const char *target) {
    return XXH3_64bits_withSeed(target, strlen(target),
                                hash_item(name, LK_SCALAR, file, strlen(file)));
}

void lk_checkpoint_link(lk_checkpoint_writer *writer, const char *name, const char *frozen,
                        const char *target) {
    writer->array_sum += hash_link(name, frozen, target);
    LK_H5_SCOPED links = H5Pcreate(H5P_LINK_CREATE);
    H5Pset_create_intermediate_group(links, 1);
    if (writer->status == LK_OK &&
        H5Lcreate_external(frozen, target, writer->file, name, links, H5P_DEFAULT) < 0)
        writer->status = lk_h5_fail(LK_FAILED, "cannot write %s", name);
}

void lk_checkpoint_integer(lk_checkpoint_writer *writer, const char *name, int64_t value) {
    writer->attribute_sum += hash_item(name, LK_SCALAR, &value, sizeof value);
    if (writer->status == LK_OK)
        writer->status = lk_h5_set_integer(writer->file, name, value);
}

void lk_checkpoint_number(lk_checkpoint_writer *writer, const char *name, double value) {
    writer->attribute_sum += hash_item(name, LK_SCALAR, &value, sizeof value);
    if (writer->status == LK_OK)
        writer->status = lk_h5_set_number(writer->file, name, value);
}

void lk_checkpoint_text(lk_checkpoint_writer *writer, const char *name, const char *value) {
    writer->attribute_sum += hash_item(name, LK_SCALAR, value, strlen(value));
    if (writer->status == LK_OK)
        writer->status = lk_h5_set_text(writer->file, name, value);
}

lk_status lk_checkpoint_close(lk_checkpoint_writer *writer) {
    lk_status status = writer->status;
    if (writer->file < 0)
        return status;
    if (status == LK_OK)
        status = lk_h5_set_integer(writer->file, "checksum", (int64_t)writer->attribute_sum);
    if (status == LK_OK)
        status = lk_h5_reserve_array(writer->file, LK_CHECKSUM_DATASET, LK_SCALAR, LK_I64,
                                     &writer->checksum_place);
    status = lk_h5_finish(&writer->replacement, writer->file, status);
    status = lk_h5_end_draft(&writer->replacement, writer->draft, status);
    return status == LK_OK ? LK_OK : lk_replacement_end(&writer->replacement, status);
}

typedef struct {
    int64_t version;
    uint64_t attribute_sum, array_sum; /* the second is less what /checksum holds */
    hsize_t file_bytes;
    lk_comm *waiting;
    bool explained; /* the visitor has set the error */
} verifier;

static lk_status hash_whole(verifier *v, hid_t dataset, hid_t type, const char *name,
                            lk_shape shape) {
    size_t bytes = (size_t)lk_shape_count(shape) * H5Tget_size(type);
    void *data = malloc(bytes + 1);
    if (!data)
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory for /%s", name);
    lk_status status = LK_OK;
    if (H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data) < 0)
        status = lk_h5_fail(LK_BAD_INPUT, "/%s cannot be read", name);
    else
        v->attribute_sum += hash_item(name, shape, data, bytes);
    free(data);
    return status;
}

static lk_status hash_blocks(verifier *v, hid_t dataset, hid_t type, const char *name,
                             lk_shape shape) {
    int64_t count = lk_shape_count(shape);
    uint64_t *block = calloc(count < LK_H5_BLOCK ? (size_t)count + 1 : LK_H5_BLOCK, sizeof *block);
    if (!block)
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory for /%s", name);
    uint64_t seed = lk_item_seed(name, shape), sum = seed;
    lk_status status = LK_OK;
    for (int64_t first = 0, length; status == LK_OK && first < count; first += length) {
        lk_comm_heartbeat(v->waiting);
        length = lk_h5_block_length(shape, first);
        if (lk_h5_read_block(dataset, shape, first, type, block) < 0)
            status = lk_h5_fail(LK_BAD_INPUT, "/%s cannot be read", name);
        sum += lk_hash_elements(seed, first, length, H5Tget_size(type), block);
    }
    v->array_sum += strcmp(name, LK_CHECKSUM_DATASET) == 0 ? -block[0] : sum;
    free(block);
    return status;
}

static lk_status hash_dataset(verifier *v, hid_t dataset, const char *name) {
    LK_H5_SCOPED type = H5Dget_type(dataset);
    lk_shape shape;
    if (lk_h5_shape(dataset, &shape) != LK_OK)
        return lk_fail(LK_BAD_INPUT, "/%s: %s", name, lk_error());
    size_t count = (size_t)lk_shape_count(shape), size = H5Tget_size(type);
    bool numeric = H5Tget_class(type) == H5T_FLOAT || H5Tget_class(type) == H5T_INTEGER;
    if (!numeric || size > sizeof(uint64_t) ||
        count / 1024 > v->file_bytes / size) /* leaves room for a repacked file */
        return lk_fail(LK_BAD_INPUT, "/%s is not an array that a checkpoint could hold", name);
    return (v->version < 2 ? hash_whole : hash_blocks)(v, dataset, type, name, shape);
}

/* It is not followed. */
static lk_status hash_external_link(verifier *v, hid_t group, const char *name, size_t bytes) {
    char value[2048] = "";
    const char *file, *target;
    if (bytes >= sizeof value || H5Lget_val(group, name, value, bytes, H5P_DEFAULT) < 0 ||
        H5Lunpack_elink_val(value, bytes, &(unsigned){0}, &file, &target) < 0 ||
        !lk_is_frozen_name(file))
        return lk_fail(LK_BAD_INPUT, "/%s is not a link that a checkpoint could hold", name);
    v->array_sum += hash_link(name, file, target);
    return LK_OK;
}

static herr_t visit_link(hid_t group, const char *name, const H5L_info_t *link, void *context) {
    verifier *v = context;
    lk_comm_heartbeat(v->waiting);
    LK_H5_SCOPED object = link->type == H5L_TYPE_HARD ? H5Oopen(group, name, H5P_DEFAULT) : -1;
    if (link->type == H5L_TYPE_EXTERNAL)
        v->explained = hash_external_link(v, group, name, link->u.val_size);
    else if (object < 0)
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
        v->attribute_sum += hash_item(name, LK_SCALAR, text, strlen(text));
    else if (H5Tget_class(type) == H5T_INTEGER && lk_h5_get_integer(file, name, &integer))
        v->attribute_sum += hash_item(name, LK_SCALAR, &integer, sizeof integer);
    else if (lk_h5_get_number(file, name, &number))
        v->attribute_sum += hash_item(name, LK_SCALAR, &number, sizeof number);
    free(text);
    return 0;
}

lk_status lk_checkpoint_verify(const char *path) {
    return lk_checkpoint_verify_for(path, NULL);
}

lk_status lk_checkpoint_verify_for(const char *path, lk_comm *waiting) {
    LK_TRY(lk_checkpoint_verify_alone(path, waiting));
    return lk_checkpoint_verify_frozen(path, waiting);
}

lk_status lk_checkpoint_verify_alone(const char *path, lk_comm *waiting) {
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
    verifier v = {.version = version, .waiting = waiting};
    H5Fget_filesize(file, &v.file_bytes);
    if (H5Aiterate2(file, H5_INDEX_NAME, H5_ITER_NATIVE, NULL, visit_attribute, &v) < 0 ||
        H5Lvisit(file, H5_INDEX_NAME, H5_ITER_NATIVE, visit_link, &v) < 0) {
        if (!v.explained)
            return lk_h5_fail(LK_BAD_INPUT, "%s is damaged", path);
        if (lk_error_status() != LK_BAD_INPUT)
            return lk_fail(lk_error_status(), "%s: %s", path, lk_error());
        return lk_fail(LK_BAD_INPUT, "%s is damaged: %s", path, lk_error());
    }
    if (v.attribute_sum != (uint64_t)checksum || v.array_sum != 0)
        return lk_fail(LK_BAD_INPUT, "%s is damaged or was edited: it does not match its checksum",
                       path);
    return LK_OK;
}

lk_text lk_frozen_name(uint64_t checksum) {
    lk_text name;
    snprintf(name.text, sizeof name.text, "frozen-%016" PRIx64 ".h5", checksum);
    return name;
}

bool lk_is_frozen_name(const char *name) {
    const char *dash = strchr(name, '-');
    return dash && strcmp(name, lk_frozen_name(strtoull(dash + 1, NULL, 16)).text) == 0;
}

lk_text lk_checkpoint_frozen(hid_t file) {
    lk_text name = {""};
    char *text = lk_h5_get_text(file, LK_FROZEN_ATTRIBUTE);
    if (text && lk_is_frozen_name(text))
        snprintf(name.text, sizeof name.text, "%s", text);
    free(text);
    return name;
}

/* Where HDF5 looks: beside the checkpoint, and then beside what that is a symbolic link to. */
static lk_path find_beside(const char *path, const char *name) {
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    lk_path near = lk_path_in(dirname(copy), name);
    if (access(near.text, F_OK) == 0 || !realpath(path, copy))
        return near;
    lk_path far = lk_path_in(dirname(copy), name);
    return access(far.text, F_OK) == 0 ? far : near;
}

static lk_status check_frozen_file(const char *path, const char *name, lk_comm *waiting) {
    if (access(path, F_OK) != 0 && errno == ENOENT)
        return lk_fail(LK_BAD_INPUT, "%s is missing; keep the two files together", path);
    LK_TRY(lk_checkpoint_verify_alone(path, waiting));
    LK_H5_SCOPED file = lk_h5_open(path);
    LK_H5_SCOPED dataset = H5Dopen2(file, LK_CHECKSUM_DATASET, H5P_DEFAULT);
    LK_H5_SCOPED one = H5Screate(H5S_SCALAR);
    int64_t checksum;
    if (H5Dread(dataset, H5T_NATIVE_INT64, one, H5S_ALL, H5P_DEFAULT, &checksum) < 0 ||
        strcmp(lk_frozen_name((uint64_t)checksum).text, name) != 0)
        return lk_fail(LK_BAD_INPUT, "%s has been replaced by other weights", path);
    return LK_OK;
}

lk_status lk_checkpoint_verify_frozen(const char *path, lk_comm *waiting) {
    LK_H5_QUIET;
    LK_H5_SCOPED file = lk_h5_open(path);
    if (file < 0)
        return LK_BAD_INPUT;
    lk_text name = lk_checkpoint_frozen(file);
    if (!name.text[0] || !check_frozen_file(find_beside(path, name.text).text, name.text, waiting))
        return LK_OK;
    return lk_fail(lk_error_status(), "%s has its frozen weights in another file, but %s", path,
                   lk_error());
}

lk_status lk_checkpoint_verify_weights(hid_t file, const char *path, lk_comm *waiting) {
    bool edited = H5Aexists_by_name(file, "/", "checksum", H5P_DEFAULT) == 0;
    lk_status status = edited ? LK_OK : lk_checkpoint_verify_alone(path, waiting);
    if (status != LK_BAD_INPUT)
        return status == LK_OK ? lk_checkpoint_verify_frozen(path, waiting) : status;
    return lk_fail(status,
                   "%s. If it was edited on purpose, delete its root attribute checksum (in h5py: "
                   "del file.attrs['checksum']), and its weights are taken as they are",
                   lk_error());
}
