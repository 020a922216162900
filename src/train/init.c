/* --init. Weights that fit in shape may still come from another model, which is worth a warning. */
#include "src/io/weight_file.h"
#include "src/train/trainer.h"

#include <stdlib.h>

/* A Hugging Face GPT-2 holds masks and a tied copy, and its config.json vouches for the sizes. */
static void warn_of_unused(const lk_model *model, lk_weight_file *file) {
    for (size_t i = 0; i < model->count; i++)
        json_object_del(file->names, model->entry[i].tensor->name);
    size_t unused = 0;
    const char *name, *first = NULL;
    json_t *facts;
    json_object_foreach(file->names, name, facts) {
        if (lk_weight_file_is_float(file, name) && unused++ == 0)
            first = name;
    }
    if (unused > 0 && !file->is_gpt2)
        lk_warn("the model has no place for %zu of the weights in %s, such as %s", unused,
                file->path, first);
}

static void warn_of_other_flags(const lk_settings *settings, const lk_weight_file *file) {
    LK_H5_SCOPED root = H5Iget_file_id(file->group);
    char *saved = root < 0 ? NULL : lk_h5_get_text(root, "settings");
    if (saved && lk_settings_check_same_model(settings, saved) != LK_OK)
        lk_warn("%s was trained with other flags: %s", file->path, lk_error());
    free(saved);
}

lk_status lk_load_initial_weights(lk_trainer *t) {
    LK_TRY(lk_model_load_for(t->model, t->settings.init, t->comm));
    LK_H5_QUIET;
    lk_weight_file file;
    if (lk_weight_file_open(&file, t->settings.init) == LK_OK) {
        if (strcmp(file.path, t->settings.init) != 0)
            lk_console_line(&t->reporter.console, "Starting from the weights in %s", file.path);
        if (file.lora_alpha > 0)
            lk_console_line(&t->reporter.console, "Its adapters %s",
                            lk_weight_file_fits_adapters(&file, t->model)
                                ? "go on learning"
                                : "are merged into its weights");
        warn_of_unused(t->model, &file);
        warn_of_other_flags(&t->settings, &file);
    }
    lk_weight_file_close(&file);
    lk_error_clear();
    return LK_OK;
}
