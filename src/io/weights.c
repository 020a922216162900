/* Loading and saving a model's tensors. */
#include "lockstep/weights.h"

#include "lockstep/device.h"
#include "src/core/generate.h"
#include "src/core/program.h"
#include "src/io/checkpoint_file.h"
#include "src/io/gpt2.h"
#include "src/io/plain_file.h"
#include "src/io/weight_file.h"
#include "src/nn/adapters.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_TENSORS_FROM_FILE = 20000 };

/* The file's name for a tensor of the model, which may be built in `buffer`. */
static const char *stored_name(const lk_weight_file *file, const char *name, lk_text *buffer) {
    if (lk_weight_file_has(file, name))
        return name;
    snprintf(buffer->text, sizeof buffer->text, LK_GPT2_PREFIX "%s", name);
    bool prefixed = lk_weight_file_has(file, buffer->text);
    if (file->is_gpt2 && prefixed)
        return buffer->text;
    /* Of two tied tensors, either may be the one that was saved. */
    if (file->is_gpt2 && strcmp(name, "wte.weight") == 0 &&
        lk_weight_file_has(file, "lm_head.weight"))
        return "lm_head.weight";
    return LK_FAIL_NULL(LK_BAD_INPUT, "%s has no weight named %s%s", file->path, name,
                        prefixed ? "; for GPT-2, name the folder that has its config.json" : "");
}

/* The values for `target`, on the CPU. */
static lk_tensor *read_for(const lk_weight_file *file, const lk_tensor *target) {
    lk_text buffer;
    const char *name = stored_name(file, target->name, &buffer);
    lk_shape found, wanted = target->shape;
    if (!name || lk_weight_file_shape(file, name, &found) != LK_OK)
        return NULL;
    bool gpt2_matrix = lk_gpt2_is_transposed(target->name, wanted);
    bool transposed = file->is_gpt2 && gpt2_matrix;
    if (transposed)
        wanted = LK_SHAPE(wanted.size[1], wanted.size[0]);
    if (file->is_gpt2 && strcmp(target->name, "wpe.weight") == 0)
        wanted.size[0] = lk_max64(wanted.size[0], found.size[0]); /* the first rows are used */
    if (!lk_shape_equal(found, wanted)) {
        bool needs_config = gpt2_matrix && !transposed && found.size[0] == wanted.size[1];
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s: %s has shape %s, but the model needs %s%s",
                            file->path, name, lk_shape_text(found).text, lk_shape_text(wanted).text,
                            needs_config ? "; for GPT-2, name the folder that has its config.json"
                                         : "");
    }
    lk_tensor *values = lk_weight_file_read(file, name, target->dtype);
    return transposed ? lk_gpt2_transpose(values) : lk_strided(values, target->shape, NULL, 0);
}

bool lk_weight_file_fits_adapters(const lk_weight_file *file, const lk_model *model) {
    size_t count = 0;
    for (const lk_model_entry *e = model->entry; e < model->entry + model->count; e++) {
        lk_shape shape;
        if (e->is_adapter && (!json_object_get(file->merged, e->tensor->name) ||
                              lk_weight_file_shape(file, e->tensor->name, &shape) != LK_OK ||
                              !lk_shape_equal(shape, e->tensor->shape)))
            return false;
        count += e->is_adapter;
    }
    return count == json_object_size(file->merged) && file->lora_alpha == model->lora_alpha;
}

typedef struct {
    bool keeps_adapters;
    lk_path path; /* only its text is kept */
} lazy_source;

static lk_status load_one(lk_tensor *target, const void *context) {
    const lazy_source *source = context;
    LK_H5_QUIET;
    lk_program *paused = lk_record_into(NULL);
    lk_scope scope;
    lk_scope_open(&scope);
    lk_weight_file file;
    lk_status status = lk_weight_file_open(&file, source->path.text);
    if (source->keeps_adapters)
        lk_weight_file_keep_adapters(&file);
    if (status == LK_OK)
        status = lk_assign(target, read_for(&file, target));
    lk_weight_file_close(&file);
    lk_scope_close(&scope, NULL);
    lk_record_into(paused);
    return status;
}

static lk_tensor *stage(const lk_weight_file *file, const lk_tensor *target) {
    lk_scope scope;
    lk_scope_open(&scope);
    return lk_scope_close(&scope, lk_packed(read_for(file, target), target->dtype));
}

/* Reads everything before it changes anything. But of a model that no rank may hold whole, a tensor
 * that has no memory yet is read only when it gets some. Adapters that the file lacks are set to
 * add nothing. */
static lk_status load(lk_model *model, lk_weight_file *file, lk_tensor **staged) {
    lazy_source source = {lk_weight_file_fits_adapters(file, model), file->chosen};
    if (source.keeps_adapters)
        lk_weight_file_keep_adapters(file);
    for (size_t i = 0; i < model->count; i++) {
        const lk_model_entry *e = &model->entry[i];
        bool later = model->sharers > 1 && e->tensor->storage->deferred;
        bool absent = e->is_new || (e->is_adapter && !source.keeps_adapters);
        if (!later && !absent && !(staged[i] = stage(file, e->tensor)))
            return lk_error_status();
    }
    for (size_t i = 0; i < model->count; i++) {
        const lk_model_entry *e = &model->entry[i];
        if (e->is_new)
            continue;
        if (staged[i]) {
            LK_TRY(lk_assign(e->tensor, staged[i]));
            lk_free(staged[i]); /* a tensor that has no memory yet can take this */
        } else if (!e->is_adapter || source.keeps_adapters) {
            LK_TRY(lk_load_lazily(e->tensor, load_one, &source,
                                  offsetof(lazy_source, path) + strlen(file->path) + 1));
        } else if (lk_ends_with(e->tensor->name, ".lora_B.weight")) {
            LK_TRY(lk_assign(e->tensor, lk_zeros(e->tensor->shape, LK_F32)));
        }
    }
    return LK_OK;
}

/* HDF5 itself guards the weights of format version 1, but not those of later ones. */
static lk_status open_checked(lk_weight_file *file, const char *path, lk_comm *waiting) {
    LK_TRY(lk_weight_file_open(file, path));
    if (file->group >= 0 && lk_h5_exists(file->group, "/" LK_CHECKSUM_DATASET))
        return lk_checkpoint_verify_weights(file->group, file->path, waiting);
    return LK_OK;
}

static lk_status prepare_for_inference(lk_model *model, lk_weight_file *file) {
    lk_weight_file_prefer_average(file);
    LK_TRY(lk_model_freeze(model, "*"));
    return lk_weight_file_is_narrow(file) ? lk_model_narrow_frozen(model) : LK_OK;
}

static lk_status load_path(lk_model *model, const char *path, lk_comm *waiting, bool frozen) {
    if (!model || !path || model->broken)
        return lk_null_argument();
    lk_tensor **staged = lk_allocate(model->count, sizeof *staged);
    if (!staged)
        return LK_OUT_OF_MEMORY;
    LK_H5_QUIET;
    lk_scope scope;
    lk_scope_open(&scope);
    lk_weight_file file;
    lk_status status = open_checked(&file, path, waiting);
    if (status == LK_OK && frozen)
        status = prepare_for_inference(model, &file);
    if (status == LK_OK)
        status = load(model, &file, staged);
    lk_weight_file_close(&file);
    lk_scope_close(&scope, NULL);
    lk_storage_trim(lk_cpu()); /* training would never reuse the staged copy's memory */
    free(staged);
    return status;
}

lk_status lk_model_load(lk_model *model, const char *path) {
    return load_path(model, path, NULL, false);
}

lk_status lk_model_load_frozen(lk_model *model, const char *path) {
    return load_path(model, path, NULL, true);
}

lk_status lk_model_load_for(lk_model *model, const char *path, lk_comm *waiting) {
    return load_path(model, path, waiting, false);
}

static lk_status add_all(lk_model *model, const lk_weight_file *file) {
    if (json_object_size(file->names) > MAX_TENSORS_FROM_FILE)
        return lk_fail(LK_BAD_INPUT, "%s has %zu tensors; the limit is %d", file->path,
                       json_object_size(file->names), MAX_TENSORS_FROM_FILE);
    lk_device *device = lk_current_device();
    bool is_run = file->group >= 0 && lk_h5_exists(file->group, "/" LK_CHECKSUM_DATASET);
    const char *name;
    json_t *facts;
    json_object_foreach(file->names, name, facts) {
        if (!lk_weight_file_is_float(file, name))
            continue;
        lk_tensor *values =
            lk_weight_file_read(file, name, is_run || model->dtype == LK_F64 ? LK_F64 : LK_F32);
        if (model->count == 0 && lk_dtype_of(values) == LK_F64)
            model->dtype = LK_F64;
        if (!lk_model_parameter(model, name,
                                device == lk_cpu() ? values : lk_to_device(values, device)))
            return lk_error_status();
    }
    return model->count ? LK_OK : lk_fail(LK_BAD_INPUT, "%s holds no weights", file->path);
}

lk_model *lk_model_from_file(const char *path) {
    return lk_model_read(path, 0);
}

lk_model *lk_model_read(const char *path, unsigned choices) {
    if (!path)
        return lk_null_argument(), NULL;
    LK_H5_QUIET;
    lk_scope scope;
    lk_scope_open(&scope);
    lk_weight_file file;
    lk_model *model = open_checked(&file, path, NULL) == LK_OK ? lk_model_new() : NULL;
    if (choices & LK_READ_AVERAGE)
        lk_weight_file_prefer_average(&file);
    if (choices & LK_READ_ADAPTERS)
        lk_weight_file_keep_adapters(&file);
    if (model && add_all(model, &file) != LK_OK) {
        lk_model_free(model);
        model = NULL;
    }
    lk_weight_file_close(&file);
    lk_scope_close(&scope, NULL);
    return model;
}

static lk_status write_dataset(hid_t file, lk_tensor *tensor) {
    lk_dtype dtype = lk_stored_dtype(tensor);
    void *values = lk_allocate((size_t)lk_count(tensor), lk_dtype_size(dtype));
    lk_status status = values ? lk_read(tensor, dtype, values) : LK_OUT_OF_MEMORY;
    if (status == LK_OK)
        status = lk_h5_write_array(file, lk_path_in("/model", tensor->name).text, tensor->shape,
                                   dtype, values);
    free(values);
    return status;
}

static lk_status save_hdf5(const char *path, lk_tensor *const *tensors, int count) {
    LK_H5_QUIET;
    lk_replacement replacement;
    hid_t file = lk_h5_create(&replacement, path);
    if (file < 0)
        return lk_error_status();
    lk_status status = LK_OK;
    for (int i = 0; i < count && status == LK_OK; i++)
        status = write_dataset(file, tensors[i]);
    return lk_replacement_end(&replacement, lk_h5_finish(&replacement, file, status));
}

static lk_tensor *merged(const lk_model *model, const lk_model_entry *e) {
    if (!e->linear || !e->linear->tensor[LK_LINEAR_A])
        return e->tensor;
    return lk_set_name(lk_merge_adapter(e->tensor, e->linear->tensor[LK_LINEAR_A],
                                        e->linear->tensor[LK_LINEAR_B], model->lora_alpha),
                       e->tensor->name);
}

lk_status lk_model_save(const lk_model *model, const char *path) {
    if (!model || !path || model->broken)
        return lk_null_argument();
    bool hdf5 = lk_ends_with(path, ".h5") || lk_ends_with(path, ".hdf5");
    if (!hdf5 && !lk_ends_with(path, ".safetensors"))
        return lk_fail(LK_BAD_INPUT,
                       "cannot write %s: the name must end in .safetensors, .h5 or .hdf5", path);
    lk_tensor **tensors = lk_allocate(model->count, sizeof *tensors);
    lk_status status = tensors ? LK_OK : LK_OUT_OF_MEMORY;
    lk_scope scope;
    lk_scope_open(&scope);
    int count = 0;
    for (size_t i = 0; status == LK_OK && i < model->count; i++)
        if (!model->entry[i].is_adapter && !(tensors[count++] = merged(model, &model->entry[i])))
            status = lk_error_status();
    if (status == LK_OK)
        status = (hdf5 ? save_hdf5 : lk_safetensors_write)(path, tensors, count);
    lk_scope_close(&scope, NULL);
    free(tensors);
    return status;
}
