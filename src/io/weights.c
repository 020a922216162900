/* Loading and saving a model's tensors. */
#include "lockstep/weights.h"

#include "lockstep/device.h"
#include "src/core/generate.h"
#include "src/core/program.h"
#include "src/io/checkpoint_file.h"
#include "src/io/gpt2.h"
#include "src/io/plain_file.h"
#include "src/io/weight_file.h"
#include "src/nn/model.h"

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
    lk_tensor *values = lk_weight_file_read(file, name);
    return transposed ? lk_gpt2_transpose(values) : lk_strided(values, target->shape, NULL, 0);
}

static lk_status load_one(lk_tensor *target, const void *path) {
    LK_H5_QUIET;
    lk_program *paused = lk_record_into(NULL);
    lk_scope scope;
    lk_scope_open(&scope);
    lk_weight_file file;
    lk_status status = lk_weight_file_open(&file, path);
    if (status == LK_OK)
        status = lk_assign(target, read_for(&file, target));
    lk_weight_file_close(&file);
    lk_scope_close(&scope, NULL);
    lk_record_into(paused);
    return status;
}

/* Reads everything before it changes anything. But of a model that no rank may hold whole, a tensor
 * that has no memory yet is read only when it gets some. */
static lk_status load(lk_model *model, const lk_weight_file *file, lk_tensor **staged) {
    for (size_t i = 0; i < model->count; i++) {
        const lk_tensor *target = model->entry[i].tensor;
        bool later = model->sharers > 1 && target->storage->deferred;
        if (!later && !(staged[i] = read_for(file, target)))
            return lk_error_status();
    }
    for (size_t i = 0; i < model->count; i++) {
        lk_tensor *target = model->entry[i].tensor;
        LK_TRY(staged[i] ? lk_assign(target, staged[i])
                         : lk_load_lazily(target, load_one, file->path, strlen(file->path) + 1));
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

lk_status lk_model_load(lk_model *model, const char *path) {
    return lk_model_load_for(model, path, NULL);
}

lk_status lk_model_load_for(lk_model *model, const char *path, lk_comm *waiting) {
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
    if (status == LK_OK)
        status = load(model, &file, staged);
    lk_weight_file_close(&file);
    lk_scope_close(&scope, NULL);
    lk_storage_trim(lk_cpu()); /* training would never reuse the staged copy's memory */
    free(staged);
    return status;
}

static lk_status add_all(lk_model *model, const lk_weight_file *file) {
    if (json_object_size(file->names) > MAX_TENSORS_FROM_FILE)
        return lk_fail(LK_BAD_INPUT, "%s has %zu tensors; the limit is %d", file->path,
                       json_object_size(file->names), MAX_TENSORS_FROM_FILE);
    lk_device *device = lk_current_device();
    const char *name;
    json_t *facts;
    json_object_foreach(file->names, name, facts) {
        if (!lk_weight_file_is_float(file, name))
            continue;
        lk_tensor *values = lk_weight_file_read(file, name);
        if (!lk_model_parameter(model, name,
                                device == lk_cpu() ? values : lk_to_device(values, device)))
            return lk_error_status();
    }
    return model->count ? LK_OK : lk_fail(LK_BAD_INPUT, "%s holds no weights", file->path);
}

lk_model *lk_model_from_file(const char *path) {
    if (!path)
        return lk_null_argument(), NULL;
    LK_H5_QUIET;
    lk_scope scope;
    lk_scope_open(&scope);
    lk_weight_file file;
    lk_model *model = open_checked(&file, path, NULL) == LK_OK ? lk_model_new() : NULL;
    if (model && add_all(model, &file) != LK_OK) {
        lk_model_free(model);
        model = NULL;
    }
    lk_weight_file_close(&file);
    lk_scope_close(&scope, NULL);
    return model;
}

static lk_status write_dataset(hid_t file, lk_tensor *tensor) {
    float *values = lk_allocate((size_t)lk_count(tensor), sizeof *values);
    lk_status status = values ? lk_read(tensor, LK_F32, values) : LK_OUT_OF_MEMORY;
    if (status == LK_OK)
        status = lk_h5_write_array(file, lk_path_in("/model", tensor->name).text, tensor->shape,
                                   LK_F32, values);
    free(values);
    return status;
}

static lk_status save_hdf5(const lk_model *model, const char *path) {
    LK_H5_QUIET;
    lk_replacement replacement;
    hid_t file = lk_h5_create(&replacement, path);
    if (file < 0)
        return lk_error_status();
    lk_status status = LK_OK;
    for (size_t i = 0; i < model->count && status == LK_OK; i++)
        status = write_dataset(file, model->entry[i].tensor);
    return lk_replacement_end(&replacement, lk_h5_finish(&replacement, file, status));
}

static lk_status save_safetensors(const lk_model *model, const char *path) {
    lk_tensor **tensors = lk_allocate(model->count, sizeof *tensors);
    if (!tensors)
        return LK_OUT_OF_MEMORY;
    for (size_t i = 0; i < model->count; i++)
        tensors[i] = model->entry[i].tensor;
    lk_status status = lk_safetensors_write(path, tensors, (int)model->count);
    free(tensors);
    return status;
}

lk_status lk_model_save(const lk_model *model, const char *path) {
    if (!model || !path || model->broken)
        return lk_null_argument();
    if (lk_ends_with(path, ".safetensors"))
        return save_safetensors(model, path);
    if (lk_ends_with(path, ".h5") || lk_ends_with(path, ".hdf5"))
        return save_hdf5(model, path);
    return lk_fail(LK_BAD_INPUT, "cannot write %s: the name must end in .safetensors, .h5 or .hdf5",
                   path);
}
