#include "lockstep/device.h"
#include "lockstep/onnx.h"
#include "src/core/program.h"
#include "src/io/checkpoint_file.h"
#include "src/io/run_folder.h"
#include "src/predict/json.h"
#include "src/predict/model_file.h"
#include "src/predict/predictor.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static json_t *read_json(hid_t file, const char *path) {
    if (!lk_h5_exists(file, LK_DESCRIPTION_DATASET))
        return LK_FAIL_NULL(LK_BAD_INPUT,
                            "%s holds weights but no description of its model, as after custom ops "
                            "or a forward pass that reads values; build the model and load them",
                            path);
    LK_H5_SCOPED dataset = H5Dopen2(file, LK_DESCRIPTION_DATASET, H5P_DEFAULT);
    lk_shape shape;
    if (lk_h5_shape(dataset, &shape) != LK_OK || lk_shape_count(shape) > LK_MAX_DESCRIPTION_BYTES)
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s: /description is no text of at most %d MiB", path,
                            LK_MAX_DESCRIPTION_BYTES >> 20);
    size_t length = (size_t)lk_shape_count(shape);
    char *text = lk_allocate(length, 1);
    json_t *description = NULL;
    json_error_t error;
    if (text && H5Dread(dataset, H5T_NATIVE_UINT8, H5S_ALL, H5S_ALL, H5P_DEFAULT, text) < 0)
        lk_h5_fail(LK_BAD_INPUT, "%s: cannot read /description", path);
    else if (text && !(description = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error)))
        lk_fail(LK_BAD_INPUT, "%s: the model's description is no JSON: %s at byte %d", path,
                error.text, error.position);
    free(text);
    return description;
}

/* Format 1 has the keys "x" and "y" for its two fields, and its last node is the output. */
static lk_status upgrade_format_1(json_t *description) {
    json_t *x = json_object_get(description, "x"), *y = json_object_get(description, "y");
    json_t *nodes = json_object_get(description, "nodes");
    const char *targets = json_string_value(json_object_get(description, "targets"));
    if (!targets || (strcmp(targets, "classes") != 0 && strcmp(targets, "values") != 0))
        return lk_json_malformed("targets");
    if (json_object_update_new(
            x, json_pack("{s:s, s:O*, s:O*}", "name", "x", "dtype",
                         json_object_get(description, "x_dtype"), "source",
                         json_object_get(json_object_get(description, "schema"), "x"))) != 0 ||
        json_object_update_new(y, json_pack("{s:s, s:s, s:b}", "name", "y", "dtype",
                                            strcmp(targets, "classes") == 0 ? "int32" : "float32",
                                            "target", true)) != 0)
        return lk_json_malformed(json_is_object(x) ? "y" : "x");
    for (size_t i = 0; i < json_array_size(nodes); i++)
        if (json_is_true(json_object_get(json_array_get(nodes, i), "input")))
            json_object_set_new(json_array_get(nodes, i), "field", json_string("x"));
    json_object_set_new(description, "fields", json_pack("[O, O]", x, y));
    json_object_set_new(
        description, "outputs",
        json_pack("[{s:s, s:i}]", "name", "y", "node", (int)json_array_size(nodes) - 1));
    return LK_OK;
}

static lk_status upgrade(json_t *description) {
    json_int_t format = json_integer_value(json_object_get(description, "format"));
    if (format > LK_DESCRIPTION_FORMAT)
        return lk_fail(LK_UNSUPPORTED, "it has format %lld, and this Lockstep reads up to %d",
                       (long long)format, LK_DESCRIPTION_FORMAT);
    return format < 1    ? lk_json_malformed("format")
           : format == 1 ? upgrade_format_1(description)
                         : LK_OK;
}

json_t *lk_parse_description(hid_t file, const char *path) {
    json_t *description = read_json(file, path);
    if (!description || upgrade(description) == LK_OK)
        return description;
    json_decref(description);
    return LK_FAIL_NULL(lk_error_status(), "%s: the model's description: %s", path, lk_error());
}

static lk_status load(lk_predictor *predictor, const char *path) {
    LK_H5_QUIET;
    LK_TRY(lk_checkpoint_verify(path));
    LK_H5_SCOPED file = lk_h5_open(path);
    json_auto_t *description = file < 0 ? NULL : lk_parse_description(file, path);
    if (!description)
        return lk_error_status();
    lk_weight_file weights;
    lk_status status = lk_weight_file_open(&weights, path);
    lk_weight_file_prefer_average(&weights);
    lk_weight_file_keep_adapters(&weights);
    if (status == LK_OK && (lk_read_description(predictor, description, &weights) ||
                            lk_rehearse(predictor) || lk_read_schema(predictor)))
        status = lk_fail(lk_error_status(), "%s: the model's description: %s", path, lk_error());
    lk_weight_file_close(&weights);
    return status;
}

lk_predictor *lk_predictor_load(const char *path) {
    lk_device *device = path ? lk_current_device() : (lk_null_argument(), NULL);
    lk_predictor *predictor = device ? lk_allocate(1, sizeof *predictor) : NULL;
    if (!predictor)
        return NULL;
    predictor->device = device;
    predictor->scaling_device = lk_device_supports(device, LK_F64) ? device : lk_cpu();
    struct stat facts;
    lk_path chosen = lk_run_model(path);
    const char *name = chosen.text;
    /* The link is followed once, since a running trainer may move it. */
    char *target = realpath(name, NULL);
    bool is_link = target && lstat(name, &facts) == 0 && S_ISLNK(facts.st_mode);
    lk_program *paused = lk_record_into(NULL);
    lk_scope scope;
    lk_scope_open(&scope);
    lk_status status = lk_ends_with(name, ".onnx") ? lk_load_onnx_predictor(predictor, name)
                                                   : load(predictor, is_link ? target : name);
    lk_scope_close(&scope, NULL);
    lk_record_into(paused);
    free(target);
    if (status == LK_OK)
        return predictor;
    lk_predictor_free(predictor);
    return NULL;
}

void lk_predictor_free(lk_predictor *predictor) {
    if (!predictor)
        return;
    lk_pool_clear(&predictor->pool);
    for (int i = 0; i < predictor->count; i++)
        free(predictor->node[i].input);
    free(predictor->node);
    lk_onnx_free(predictor->onnx);
    lk_field_record_free(&predictor->record);
    json_decref(predictor->results);
    free(predictor->schema);
    free(predictor);
}

const lk_predictor_info *lk_predictor_describe(const lk_predictor *predictor) {
    return predictor ? &predictor->info : (lk_null_argument(), NULL);
}
