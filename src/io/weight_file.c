#include "src/io/weight_file.h"

#include "lockstep/device.h"
#include "src/core/tensor.h"
#include "src/io/checkpoint_file.h"
#include "src/io/gpt2.h"
#include "src/io/plain_file.h"
#include "src/nn/adapters.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { IS_FLOAT, SHARD, ENTRY };

static lk_status add_shard(lk_weight_file *file, const char *path) {
    size_t index = file->shard_count;
    LK_TRY(lk_reserve(&file->shard, &file->shard_capacity, index + 1, sizeof *file->shard));
    lk_safetensors *shard = &file->shard[file->shard_count++];
    LK_TRY(lk_safetensors_open(shard, path));
    for (size_t i = 0; i < shard->count; i++) {
        const lk_safetensors_entry *entry = &shard->entry[i];
        if (lk_weight_file_has(file, entry->name))
            return lk_fail(LK_BAD_INPUT, "%s: %s is also in another shard", path, entry->name);
        json_object_set_new(file->names, entry->name,
                            json_pack("[bii]", entry->is_float, (int)index, (int)i));
    }
    return LK_OK;
}

static lk_status add_indexed_shards(lk_weight_file *file, const char *index_path) {
    json_auto_t *index = lk_input_json(index_path), *opened = json_object();
    if (!index)
        return lk_error_status();
    const char *name;
    json_t *value;
    json_object_foreach(json_object_get(index, "weight_map"), name, value) {
        const char *shard = json_string_value(value);
        if (!shard || strchr(shard, '/'))
            return lk_fail(LK_BAD_INPUT, "%s: %s is not mapped to a file in the same folder",
                           index_path, name);
        if (!json_object_get(opened, shard))
            LK_TRY(add_shard(file, lk_path_in(file->path, shard).text));
        json_object_set_new(opened, shard, json_true());
    }
    return file->shard_count ? LK_OK : lk_fail(LK_BAD_INPUT, "%s has no weight_map", index_path);
}

lk_status lk_refuse_peft_adapter(const char *folder) {
    if (access(lk_path_in(folder, "adapter_config.json").text, F_OK) != 0)
        return LK_OK;
    return lk_fail(LK_BAD_INPUT,
                   "the folder %s holds a PEFT adapter, which is not read; name the run that "
                   "trained it, or merge it into its base model with PEFT's merge_and_unload() "
                   "and name the saved result",
                   folder);
}

static lk_status open_folder(lk_weight_file *file) {
    LK_TRY(lk_refuse_peft_adapter(file->path));
    LK_TRY(lk_gpt2_recognise(file->path, &file->is_gpt2));
    lk_path whole = lk_path_in(file->path, "model.safetensors");
    lk_path index = lk_path_in(file->path, "model.safetensors.index.json");
    if (access(whole.text, F_OK) == 0)
        return add_shard(file, whole.text);
    if (access(index.text, F_OK) == 0)
        return add_indexed_shards(file, index.text);
    return lk_fail(LK_BAD_INPUT,
                   "the folder %s has no model.safetensors, nor a run's latest.h5 (PyTorch's .bin "
                   "files are not read)",
                   file->path);
}

static herr_t note_link(hid_t group, const char *name, const H5L_info_t *link, void *context) {
    const lk_weight_file *file = context;
    bool is_adapter = file->lora_alpha > 0 && (lk_ends_with(name, ".lora_A.weight") ||
                                               lk_ends_with(name, ".lora_B.weight"));
    json_t *names = is_adapter ? file->merged : file->names;
    LK_H5_SCOPED dataset =
        link->type == H5L_TYPE_EXTERNAL ? H5I_INVALID_HID : H5Dopen2(group, name, H5P_DEFAULT);
    LK_H5_SCOPED type = H5Dget_type(dataset);
    /* What is not opened counts as a float, so that it is refused rather than left out. */
    bool is_float = type < 0 || H5Tget_class(type) == H5T_FLOAT;
    return json_object_set_new_nocheck(names, name, json_pack("[b]", is_float));
}

static lk_status open_hdf5(lk_weight_file *file) {
    LK_H5_SCOPED root = lk_h5_open(file->path);
    if (root < 0)
        return lk_error_status();
    if (!lk_h5_exists(root, "model"))
        return lk_fail(LK_BAD_INPUT, "%s holds no weights: it has no group /model", file->path);
    lk_h5_get_number(root, LK_ALPHA_ATTRIBUTE, &file->lora_alpha);
    file->group = H5Gopen2(root, "model", H5P_DEFAULT); /* keeps the file open */
    if (file->group < 0 ||
        H5Literate(file->group, H5_INDEX_NAME, H5_ITER_INC, NULL, note_link, file) < 0)
        return lk_h5_fail(LK_BAD_INPUT, "cannot read /model in %s", file->path);
    return LK_OK;
}

lk_status lk_weight_file_open(lk_weight_file *file, const char *path) {
    *file = (lk_weight_file){.names = json_object(),
                             .merged = json_object(),
                             .group = H5I_INVALID_HID,
                             .chosen = lk_weights_path(path)};
    path = file->path = file->chosen.text;
    struct stat facts;
    if (stat(path, &facts) == 0 && S_ISDIR(facts.st_mode))
        return open_folder(file);
    int64_t length;
    FILE *stream = lk_input_open(path, &length);
    if (!stream)
        return lk_error_status();
    char start[9] = "";
    bool has_json_header = fread(start, sizeof start, 1, stream) == 1 && start[8] == '{';
    fclose(stream);
    if (memcmp(start, "PK\3\4", 4) == 0 && !has_json_header)
        return lk_fail(LK_BAD_INPUT,
                       "%s is a zip archive, as from torch.save; save the weights as safetensors",
                       path);
    if (has_json_header || lk_ends_with(path, ".safetensors"))
        return add_shard(file, path);
    return open_hdf5(file);
}

void lk_weight_file_prefer_average(lk_weight_file *file) {
    hid_t average = file->group >= 0 && H5Lexists(file->group, "/ema", H5P_DEFAULT) > 0
                        ? H5Gopen2(file->group, "/ema", H5P_DEFAULT)
                        : H5I_INVALID_HID;
    if (average < 0)
        return;
    lk_h5_close(&file->group);
    file->group = average;
}

void lk_weight_file_keep_adapters(lk_weight_file *file) {
    json_object_update(file->names, file->merged);
    json_object_clear(file->merged);
}

void lk_weight_file_close(lk_weight_file *file) {
    for (size_t i = 0; i < file->shard_count; i++)
        lk_safetensors_close(&file->shard[i]);
    free(file->shard);
    lk_h5_close(&file->group);
    json_decref(file->names);
    json_decref(file->merged);
}

bool lk_weight_file_is_narrow(const lk_weight_file *file) {
    for (const lk_safetensors *s = file->shard; s < file->shard + file->shard_count; s++)
        for (const lk_safetensors_entry *e = s->entry; e < s->entry + s->count; e++)
            if (e->is_float && e->shape.ndim == 2 && e->dtype != LK_BF16)
                return false;
    return file->shard_count > 0;
}

bool lk_weight_file_has(const lk_weight_file *file, const char *name) {
    return json_object_get(file->names, name) != NULL;
}

static const json_t *fact(const lk_weight_file *file, const char *name, size_t which) {
    const json_t *facts = json_object_get(file->names, name);
    return json_array_get(facts ? facts : json_object_get(file->merged, name), which);
}

bool lk_weight_file_is_float(const lk_weight_file *file, const char *name) {
    return json_is_true(fact(file, name, IS_FLOAT));
}

static const lk_safetensors *shard_of(const lk_weight_file *file, const char *name) {
    return &file->shard[json_integer_value(fact(file, name, SHARD))];
}

static const lk_safetensors_entry *entry_of(const lk_weight_file *file, const char *name) {
    return &shard_of(file, name)->entry[json_integer_value(fact(file, name, ENTRY))];
}

lk_status lk_weight_file_shape(const lk_weight_file *file, const char *name, lk_shape *shape) {
    if (file->group < 0) {
        *shape = entry_of(file, name)->shape;
        return LK_OK;
    }
    LK_H5_SCOPED dataset = H5Dopen2(file->group, name, H5P_DEFAULT);
    if (dataset < 0)
        return lk_h5_fail(LK_BAD_INPUT, "%s: cannot read /model/%s", file->path, name);
    if (lk_h5_shape(dataset, shape) != LK_OK)
        return lk_fail(LK_BAD_INPUT, "%s: /model/%s: %s", file->path, name, lk_error());
    return LK_OK;
}

static lk_tensor *read_hdf5(const lk_weight_file *file, const char *name) {
    if (!lk_weight_file_is_float(file, name))
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s: /model/%s does not hold floats", file->path, name);
    lk_shape shape;
    if (lk_weight_file_shape(file, name, &shape) != LK_OK)
        return NULL;
    LK_H5_SCOPED dataset = H5Dopen2(file->group, name, H5P_DEFAULT);
    LK_H5_SCOPED type = H5Dget_type(dataset);
    lk_dtype dtype = H5Tget_size(type) > sizeof(float) ? LK_F64 : LK_F32;
    lk_tensor *tensor = lk_new(lk_cpu(), shape, dtype);
    void *data = lk_data(tensor);
    if (!data)
        return LK_FAIL_NULL(lk_error_status(), "%s: /model/%s: %s", file->path, name, lk_error());
    if (H5Dread(dataset, lk_h5_type(dtype), H5S_ALL, H5S_ALL, H5P_DEFAULT, data) < 0)
        return lk_h5_fail(LK_BAD_INPUT, "%s: cannot read /model/%s", file->path, name), NULL;
    return tensor;
}

static lk_tensor *read_merged(const lk_weight_file *file, const char *name) {
    lk_tensor *weight = read_hdf5(file, name);
    lk_adapter_name first = lk_adapter_name_for(name, 'A');
    if (!weight || !json_object_get(file->merged, first.text))
        return weight;
    lk_tensor *a = read_hdf5(file, first.text);
    lk_tensor *b = a ? read_hdf5(file, lk_adapter_name_for(name, 'B').text) : NULL;
    if (b && (lk_ndim(weight) != 2 || lk_ndim(a) != 2 || lk_size(a, 1) != lk_size(weight, 1) ||
              !lk_shape_equal(b->shape, LK_SHAPE(lk_size(weight, 0), lk_size(a, 0)))))
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s: the adapter of %s does not fit it", file->path,
                            name);
    return b ? lk_merge_adapter(weight, a, b, file->lora_alpha) : NULL;
}

/* Of contiguous floats of `size` bytes, little-endian. Infinity and NaN have an exponent of all
 * ones. The loop has no early exit, so that it is vectorised. */
static inline bool all_finite(const void *values, int64_t count, size_t size) {
    uint16_t exponent = size == sizeof(double) ? 0x7ff0 : 0x7f80, bad = 0, top;
    for (int64_t i = 1; i <= count; i++) {
        memcpy(&top, (const char *)values + (size_t)i * size - sizeof top, sizeof top);
        bad |= (top & exponent) == exponent;
    }
    return !bad;
}

lk_tensor *lk_weight_file_read(const lk_weight_file *file, const char *name, lk_dtype kept) {
    lk_scope scope;
    lk_scope_open(&scope);
    lk_tensor *stored = file->group >= 0
                            ? read_merged(file, name)
                            : lk_safetensors_read(shard_of(file, name), entry_of(file, name));
    lk_dtype dtype = lk_dtype_of(stored) == kept ? kept : LK_F32;
    lk_tensor *tensor = lk_scope_close(&scope, lk_packed(stored, dtype));
    const char *values = lk_data(tensor);
    size_t size = lk_dtype_size(dtype);
    if (!values || all_finite(values, lk_count(tensor), size))
        return values ? tensor : NULL;
    int64_t i = 0;
    while (all_finite(values + (size_t)i * size, 1, size))
        i++;
    return LK_FAIL_NULL(LK_BAD_INPUT, "%s: element %" PRId64 " of %s is not finite in %s (%g)",
                        file->path, i, name, lk_dtype_name(dtype),
                        lk_item(lk_strided(tensor, LK_SCALAR, NULL, i)));
}
