/* --init. Weights that fit in shape may still come from another model, which is worth a warning. */
#include "src/io/run_folder.h"
#include "src/io/weight_file.h"
#include "src/train/trainer.h"

#include <stdlib.h>
#include <string.h>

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

lk_text lk_head_weight(const lk_trainer *t) {
    lk_text name = {""};
    if (t->transfer.head)
        snprintf(name.text, sizeof name.text, "%s.weight", t->transfer.head);
    return name;
}

/* `layer` may be NULL. */
static bool is_part_of(const lk_tensor *tensor, const char *layer) {
    return layer && strncmp(tensor->name, layer, strlen(layer)) == 0 &&
           tensor->name[strlen(layer)] == '.';
}

/* The classes of the head in --init, or 0 if it has none. */
static int64_t saved_classes(const lk_trainer *t) {
    LK_H5_QUIET;
    lk_weight_file file;
    lk_shape shape = LK_SCALAR;
    lk_text name = lk_head_weight(t);
    if (lk_weight_file_open(&file, t->settings.init) == LK_OK &&
        lk_weight_file_has(&file, name.text))
        lk_weight_file_shape(&file, name.text, &shape);
    lk_weight_file_close(&file);
    lk_error_clear();
    return shape.ndim > 0 ? shape.size[0] : 0;
}

static lk_status load_all_but_new(lk_trainer *t) {
    lk_transfer *transfer = &t->transfer;
    const lk_tensor *head = transfer->head ? lk_model_find(t->model, lk_head_weight(t).text) : NULL;
    if (transfer->head && !head)
        return lk_null_argument();
    int64_t classes = head ? head->shape.size[0] : 0, saved = head ? saved_classes(t) : 0;
    transfer->has_new_head = head && (saved != classes || lk_init_has_other_classes(t));
    lk_model_entry *entries = t->model->entry, *end = entries + t->model->count;
    for (lk_model_entry *e = entries; e < end; e++)
        e->is_new = (transfer->has_new_head && is_part_of(e->tensor, transfer->head)) ||
                    (transfer->has_own_scaling && is_part_of(e->tensor, LK_SCALING_LAYER));
    lk_status status = lk_model_load_for(t->model, t->settings.init, t->comm);
    for (lk_model_entry *e = entries; e < end; e++)
        e->is_new = false;
    if (status != LK_OK || !head || !transfer->has_new_head)
        return status;
    lk_console_line(&t->reporter.console,
                    "The head %s is new: %s has %lld %sclasses, and the data %lld", transfer->head,
                    t->settings.init, (long long)saved, saved == classes ? "other " : "",
                    (long long)classes);
    if (!head->requires_grad)
        lk_warn("the new head %s is frozen at its random values; see --freeze and --lora-full",
                transfer->head);
    return LK_OK;
}

lk_status lk_load_initial_weights(lk_trainer *t) {
    LK_TRY(load_all_but_new(t));
    LK_H5_QUIET;
    lk_weight_file file;
    if (lk_weight_file_open(&file, t->settings.init) == LK_OK) {
        if (strcmp(file.path, t->settings.init) != 0)
            lk_console_line(&t->reporter.console, "Starting from the weights in %s", file.path);
        else if (strcmp(lk_results_path(file.path).text, file.path) != 0)
            lk_warn("%s holds both safetensors and a run; starting from the safetensors, not "
                    "from %s",
                    file.path, lk_run_model(file.path).text);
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
