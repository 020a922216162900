/* A language model's configuration and tokenizer, in a checkpoint's description or a folder. */
#include "src/io/language_config.h"
#include "src/io/weight_file.h"
#include "src/nn/model.h"
#include "src/predict/model_file.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

lk_status lk_language_declare(lk_model *model, const lk_language_config *config) {
    json_auto_t *json = model ? lk_language_to_json(config) : NULL;
    char *text = json ? json_dumps(json, JSON_COMPACT) : NULL;
    if (!text)
        return lk_null_argument();
    model->language = lk_model_name(model, "%s", text);
    free(text);
    return model->language ? LK_OK : lk_error_status();
}

static bool holds(const char *folder, const char *name) {
    return access(lk_path_in(folder, name).text, F_OK) == 0;
}

static lk_status read_folder(const char *folder, lk_language_config *config) {
    lk_path path = lk_path_in(folder, "config.json");
    json_auto_t *json = lk_input_json(path.text);
    LK_TRY(json ? lk_language_from_json(path.text, json, config) : lk_error_status());
    path = lk_path_in(folder, "generation_config.json");
    if (access(path.text, F_OK) != 0)
        return LK_OK;
    json_auto_t *generation = lk_input_json(path.text);
    return generation ? lk_language_add_end_tokens(path.text, generation, config)
                      : lk_error_status();
}

static int64_t integer_setting(hid_t file, const char *line_start) {
    char *settings = lk_h5_get_text(file, "settings");
    const char *line = settings ? strstr(settings, line_start) : NULL;
    int64_t value = line ? strtoll(line + strlen(line_start), NULL, 10) : 0;
    free(settings);
    return value;
}

static lk_shape weight_shape(hid_t file, const char *name) {
    LK_H5_SCOPED dataset = H5Dopen2(file, name, H5P_DEFAULT);
    lk_shape shape;
    return dataset >= 0 && lk_h5_shape(dataset, &shape) == LK_OK ? shape : LK_SCALAR;
}

/* The first release stored no configuration, but its GPT-2 shows in the flags and the weights. */
static json_t *infer_gpt2(hid_t file) {
    lk_shape tokens = weight_shape(file, "model/wte.weight");
    lk_language_config config = lk_gpt2_config(
        tokens.size[0], weight_shape(file, "model/wpe.weight").size[0],
        integer_setting(file, "\nlayers="), tokens.size[1], integer_setting(file, "\nheads="));
    return lk_language_to_json(&config);
}

static lk_status read_checkpoint(const char *path, lk_language_config *config) {
    LK_H5_QUIET;
    LK_H5_SCOPED file = lk_h5_open(path);
    if (file < 0)
        return lk_fail(LK_UNSUPPORTED, "%s", lk_error());
    bool described = lk_h5_exists(file, LK_DESCRIPTION_DATASET);
    json_auto_t *description = described ? lk_parse_description(file, path) : NULL;
    if (described && !description)
        return lk_fail(LK_UNSUPPORTED, "%s", lk_error());
    json_auto_t *json = json_incref(json_object_get(description, "language"));
    if (!json && !(json = infer_gpt2(file)))
        return lk_fail(LK_UNSUPPORTED, "%s is not the checkpoint of a language model", path);
    return lk_language_from_json(path, json, config);
}

lk_status lk_language_read(const char *path, lk_language_config *config) {
    lk_language_config found = LK_LANGUAGE_CONFIG;
    if (!path || !config || lk_read_options("lk_language_read", &found, sizeof found, config))
        return lk_null_argument();
    lk_path file = lk_weights_path(path);
    LK_TRY(lk_refuse_peft_adapter(file.text));
    if (holds(file.text, "config.json"))
        LK_TRY(read_folder(file.text, &found));
    else if (holds(file.text, "."))
        return lk_fail(LK_UNSUPPORTED, "the folder %s has no config.json, nor a run's latest.h5",
                       path);
    else
        LK_TRY(read_checkpoint(file.text, &found));
    found.size = config->size;
    memcpy(config, &found, found.size);
    return LK_OK;
}

lk_tokenizer *lk_language_tokenizer(const char *path) {
    if (!path)
        return lk_null_argument(), NULL;
    lk_path chosen = lk_weights_path(path);
    if (holds(chosen.text, ".")) {
        bool has_one = holds(path, "tokenizer.json") || holds(path, "vocab.json") ||
                       holds(path, "tokenizer.model");
        return lk_tokenizer_load(NULL, has_one ? path : NULL);
    }
    LK_H5_QUIET;
    LK_H5_SCOPED file = lk_h5_open(chosen.text);
    if (file < 0)
        return NULL;
    if (!lk_h5_exists(file, LK_DESCRIPTION_DATASET))
        return lk_tokenizer_bytes();
    json_auto_t *description = lk_parse_description(file, chosen.text);
    char *schema = json_dumps(json_object_get(description, "schema"), JSON_COMPACT);
    lk_tokenizer *tokenizer = description ? lk_tokenizer_load(schema, NULL) : NULL;
    free(schema);
    return tokenizer;
}
