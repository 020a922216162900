#include "lockstep/device.h"
#include "src/core/program.h"
#include "src/io/checkpoint_file.h"
#include "src/io/model_file.h"
#include "src/io/plain_file.h"
#include "src/predict/predictor.h"

#include <stdlib.h>
#include <sys/stat.h>

static json_t *parse_description(hid_t file, const char *path) {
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

static lk_status load(lk_predictor *predictor, const char *path) {
    LK_H5_QUIET;
    LK_TRY(lk_checkpoint_verify(path));
    LK_H5_SCOPED file = lk_h5_open(path);
    json_auto_t *description = file < 0 ? NULL : parse_description(file, path);
    if (!description)
        return lk_error_status();
    lk_weight_file weights;
    lk_status status = lk_weight_file_open(&weights, path);
    if (status == LK_OK &&
        (lk_read_description(predictor, description, &weights) || lk_rehearse(predictor)))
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
    lk_path latest = lk_path_in(path, "latest.h5");
    const char *name = stat(path, &facts) == 0 && S_ISDIR(facts.st_mode) ? latest.text : path;
    /* The link is followed once, since a running trainer may move it. */
    char *target = realpath(name, NULL);
    bool is_link = target && lstat(name, &facts) == 0 && S_ISLNK(facts.st_mode);
    lk_program *paused = lk_record_into(NULL);
    lk_scope scope;
    lk_scope_open(&scope);
    lk_status status = load(predictor, is_link ? target : name);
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
    free(predictor->schema);
    free(predictor);
}

const lk_predictor_info *lk_predictor_describe(const lk_predictor *predictor) {
    return predictor ? &predictor->info : (lk_null_argument(), NULL);
}
