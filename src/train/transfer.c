/* Rank 0 looks at the weights and decides; init.c then leaves out what is new. */
#include "lockstep/transfer.h"

#include "comm/comm.h"
#include "src/core/c_locale.h"
#include "src/io/weight_file.h"
#include "src/ops/common.h"
#include "src/train/trainer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_CHANNELS = 64, SAMPLED_ROWS = 64, IMAGENET_CLASSES = 1000 };

typedef struct {
    enum { UNSCALED, AS_SAVED, AS_HERE } kind;
    int64_t count; /* of means and deviations; one serves all channels */
    double mean[MOST_CHANNELS], deviation[MOST_CHANNELS];
} scaling;

/* torchvision's weights come without a word of it. */
static const scaling imagenet = {AS_HERE, 3, {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};

/* False if there are none. Whatever is wrong with them, lk_trainer_start will say. */
static bool open_saved(const lk_trainer *t, lk_weight_file *file, bool *resumes) {
    lk_folder folder = {0};
    lk_path checkpoint = {""};
    *resumes = false;
    if (t->settings.out && lk_folder_look(&folder, t->settings.out, NULL) == LK_OK)
        for (size_t i = folder.count; i-- > 0 && !*resumes;) {
            checkpoint = lk_folder_checkpoint(&folder, folder.steps[i]);
            if (!(*resumes = lk_weight_file_open(file, checkpoint.text) == LK_OK))
                lk_weight_file_close(file);
        }
    lk_folder_close(&folder);
    bool found = *resumes;
    if (!found && t->settings.init &&
        !(found = lk_weight_file_open(file, t->settings.init) == LK_OK))
        lk_weight_file_close(file);
    lk_error_clear();
    return found;
}

static lk_shape shape_in(const lk_weight_file *file, const char *name) {
    lk_shape shape = LK_SCALAR;
    if (lk_weight_file_has(file, name) && lk_weight_file_shape(file, name, &shape) != LK_OK)
        lk_error_clear();
    return shape;
}

lk_shape lk_trainer_saved_shape(lk_trainer *t, const char *name) {
    lk_shape shape = LK_SCALAR;
    if (!lk_trainer_usable(t) || lk_trainer_note(t, lk_trainer_check_program(t)) != LK_OK)
        return shape;
    LK_H5_QUIET;
    lk_weight_file file;
    if (t->rank == 0 && name && open_saved(t, &file, &(bool){0})) {
        shape = shape_in(&file, name);
        lk_weight_file_close(&file);
    }
    lk_trainer_note(t,
                    lk_comm_broadcast(t->comm, "looking at the weights", &shape, sizeof shape, 0));
    return shape;
}

static bool fits(const scaling *s, int64_t channels) {
    bool usable = s->count == 1 || s->count == channels;
    for (int64_t i = 0; usable && i < s->count; i++)
        usable =
            isfinite((float)s->mean[i]) && isnormal((float)s->deviation[i]) && s->deviation[i] > 0;
    return usable;
}

/* Returns how many there are between commas, and moves `*text` behind them. */
static int64_t read_numbers(const char **text, double *numbers) {
    LK_C_LOCALE;
    for (int64_t count = 0; count < MOST_CHANNELS; ++*text) {
        char *end;
        numbers[count++] = strtod(*text, &end);
        if (end == *text)
            return -1;
        if (*(*text = end) != ',')
            return count;
    }
    return -1;
}

static lk_status parse_scaling(const char *given, int64_t channels, scaling *s) {
    if (strcmp(given, "none") == 0)
        return LK_OK;
    const char *rest = given;
    *s = (scaling){.kind = AS_HERE};
    s->count = read_numbers(&rest, s->mean);
    if (*rest++ == '/' && read_numbers(&rest, s->deviation) == s->count && !*rest &&
        fits(s, channels))
        return LK_OK;
    return lk_fail(LK_BAD_INPUT,
                   "--input-scaling takes none, or means and positive deviations as in "
                   "0.5,0.4,0.3/0.2,0.2,0.1, one or %lld of each; not '%s'",
                   (long long)channels, lk_flag_shown(given).text);
}

/* timm's config.json, in the folder or beside its model.safetensors. */
static lk_path config_of(const lk_weight_file *file) {
    static const char usual[] = "model.safetensors";
    lk_path folder = file->chosen;
    if (strcmp(basename(folder.text), usual) == 0)
        strcpy(folder.text + strlen(folder.text) - strlen(usual), ".");
    return lk_path_in(folder.text, "config.json");
}

static lk_status read_config(const char *path, const lk_transfer_options *options, scaling *s) {
    json_auto_t *config = lk_input_json(path);
    if (!config)
        return lk_error_status();
    const char *name = json_string_value(json_object_get(config, "architecture"));
    const char *last = name && strchr(name, '_') ? strrchr(name, '_') + 1 : name; /* tv_resnet34 */
    if (name && options->architecture && strcmp(last, options->architecture) != 0)
        return lk_fail(LK_BAD_INPUT, "%s: the architecture is %s, but this model is %s", path,
                       lk_flag_shown(name).text, options->architecture);
    const json_t *inner = json_object_get(config, "pretrained_cfg");
    const json_t *mean = json_object_get(inner ? inner : config, "mean");
    const json_t *deviation = json_object_get(inner ? inner : config, "std");
    if (!mean && !deviation)
        return LK_OK;
    *s = (scaling){.kind = AS_HERE,
                   .count = lk_min64((int64_t)json_array_size(mean), MOST_CHANNELS)};
    for (size_t i = 0; i < (size_t)s->count; i++) {
        s->mean[i] = json_number_value(json_array_get(mean, i));
        s->deviation[i] = json_number_value(json_array_get(deviation, i));
    }
    return fits(s, options->channels)
               ? LK_OK
               : lk_fail(LK_BAD_INPUT,
                         "%s: mean and std must have a number for each of %lld channels", path,
                         (long long)options->channels);
}

/* Only PyTorch writes this counter. */
static bool comes_from_pytorch(const lk_weight_file *file) {
    const char *name;
    json_t *facts;
    json_object_foreach(file->names, name, facts) {
        if (lk_ends_with(name, ".num_batches_tracked"))
            return true;
    }
    return false;
}

static lk_status find_range(lk_trainer *t, float *least, float *most) {
    int64_t values = lk_shape_count(t->info.x_shape);
    void *row = lk_allocate((size_t)values, lk_dtype_size(t->info.x_dtype));
    lk_status status = row ? LK_OK : lk_error_status();
    *least = INFINITY, *most = -INFINITY;
    for (int64_t i = 0; i < lk_min64(SAMPLED_ROWS, t->info.rows[LK_TRAIN]) && status == LK_OK;
         i++) {
        status = lk_dataset_read(t->dataset, LK_TRAIN, 0, i, 1, row, NULL, NULL);
        for (int64_t k = 0; k < values; k++) {
            float value = t->info.x_dtype == LK_F64 ? (float)((double *)row)[k] : ((float *)row)[k];
            *least = fminf(*least, value);
            *most = fmaxf(*most, value);
        }
    }
    free(row);
    return status;
}

static lk_text numbers_text(const double *numbers, int64_t count) {
    lk_text list = {""};
    for (int64_t i = 0; i < count; i++) {
        char number[32];
        snprintf(number, sizeof number, "%g", numbers[i]);
        lk_append_name(&list, number);
    }
    return list;
}

/* Published scaling is for pixels from 0 to 1. Resampling may have left them a little outside. */
static lk_status fit_to_data(lk_trainer *t, const char *path, scaling *s) {
    float least, most;
    LK_TRY(find_range(t, &least, &most));
    if (least < -0.25 || most > 300) {
        lk_warn("the images run from %.3g to %.3g, so they are taken as scaled for %s already; see "
                "--input-scaling",
                least, most, path);
        s->kind = UNSCALED;
        return LK_OK;
    }
    double white = most > 1.25 ? 255 : 1;
    lk_console_line(&t->reporter.console,
                    "Scaling pixels from 0 to %g as the weights expect: mean %s and deviation %s",
                    white, numbers_text(s->mean, s->count).text,
                    numbers_text(s->deviation, s->count).text);
    for (int64_t i = 0; i < s->count; i++) {
        s->mean[i] *= white;
        s->deviation[i] *= white;
    }
    return LK_OK;
}

static lk_status scaling_of(lk_trainer *t, const lk_weight_file *file, bool resumes,
                            const lk_transfer_options *options, scaling *s) {
    lk_path config = config_of(file);
    LK_TRY(access(config.text, F_OK) == 0 ? read_config(config.text, options, s) : LK_OK);
    if (options->scaling)
        return LK_OK;
    if (lk_weight_file_has(file, LK_SCALING_LAYER ".mean")) {
        *s = (scaling){AS_SAVED, 1, {0}, {1}};
        return LK_OK;
    }
    if (s->kind == UNSCALED && !resumes && comes_from_pytorch(file)) {
        lk_shape head = shape_in(file, lk_head_weight(t).text);
        if (options->channels == imagenet.count && head.size[0] == IMAGENET_CLASSES)
            *s = imagenet;
        else
            lk_warn("%s does not say how its inputs were scaled, so they are not; see "
                    "--input-scaling",
                    file->path);
    }
    return s->kind == AS_HERE ? fit_to_data(t, file->path, s) : LK_OK;
}

static lk_status choose_scaling(lk_trainer *t, const lk_transfer_options *options, scaling *s) {
    LK_H5_QUIET;
    lk_weight_file file;
    bool resumes;
    if (open_saved(t, &file, &resumes)) {
        lk_status status = scaling_of(t, &file, resumes, options, s);
        lk_weight_file_close(&file);
        LK_TRY(status);
    }
    if (!options->scaling)
        return LK_OK;
    s->kind = UNSCALED;
    return parse_scaling(options->scaling, options->channels, s);
}

static lk_tensor *forward_images(const lk_layer *layer, lk_tensor *x, lk_tensor *residual,
                                 lk_activation activation) {
    if (layer->tensor[0]) {
        x = lk_div(lk_sub(x, layer->tensor[0]), layer->tensor[1]);
    } else if (x && x->shape.ndim > 1 && x->shape.size[1] != layer->settings.integer[0]) {
        lk_shape shape = x->shape;
        shape.size[1] = layer->settings.integer[0];
        x = lk_broadcast_to(x, shape);
    }
    return lk_finish_layer(x, residual, activation);
}

/* Statistics, since those are saved and never learnt. */
static lk_tensor *add_constant(lk_model *model, const char *name, const double *values,
                               int64_t count, int64_t channels) {
    float own[MOST_CHANNELS];
    for (int64_t i = 0; i < channels; i++)
        own[i] = (float)values[i % count];
    return lk_model_statistic(model, name, lk_from_data(LK_SHAPE(channels, 1, 1), LK_F32, own), 0);
}

static lk_status check_options(const lk_trainer *t, lk_transfer_options *options) {
    lk_shape row = t->info.x_shape;
    if (!t->dataset || t->started || row.ndim < 2 || row.ndim > 3 ||
        !lk_dtype_is_float(t->info.x_dtype))
        return lk_fail(LK_BAD_INPUT, "lk_trainer_transfer: it needs a dataset of images, and a "
                                     "trainer that has not started");
    int64_t own = row.ndim == 3 ? row.size[0] : 1;
    options->channels = options->channels ? options->channels : own;
    if (options->channels < 1 || (own != 1 && own != options->channels))
        return lk_fail(LK_BAD_INPUT, "the images have %lld channels, but the weights take %lld",
                       (long long)own, (long long)options->channels);
    return LK_OK;
}

static lk_status transfer(lk_trainer *t, const lk_transfer_options *given, lk_layer **layer) {
    lk_transfer_options options = LK_TRANSFER_OPTIONS;
    LK_TRY(lk_trainer_check_program(t));
    LK_TRY(lk_read_options("lk_trainer_transfer", &options, sizeof options, given));
    LK_TRY(check_options(t, &options));
    t->transfer.head = options.head ? lk_model_name(t->model, "%s", options.head) : NULL;
    scaling s = {.kind = UNSCALED};
    LK_TRY(lk_trainer_agree(t, t->rank == 0 ? choose_scaling(t, &options, &s) : LK_OK));
    LK_TRY(lk_comm_broadcast(t->comm, "looking at the weights", &s, sizeof s, 0));
    t->transfer.has_own_scaling = s.kind == AS_HERE;
    lk_layer made = {.forward = forward_images, .settings.integer = {options.channels}};
    if (s.kind != UNSCALED && options.channels > MOST_CHANNELS)
        return lk_fail(LK_BAD_INPUT, "at most %d channels can be scaled", MOST_CHANNELS);
    if (s.kind != UNSCALED) {
        made.tensor[0] =
            add_constant(t->model, LK_SCALING_LAYER ".mean", s.mean, s.count, options.channels);
        made.tensor[1] = add_constant(t->model, LK_SCALING_LAYER ".deviation", s.deviation, s.count,
                                      options.channels);
    }
    *layer = lk_model_add_layer(t->model, made, s.kind == UNSCALED ? 0 : 2);
    return LK_OK;
}

lk_layer *lk_trainer_transfer(lk_trainer *t, const lk_transfer_options *options) {
    lk_layer *layer = NULL;
    if (lk_trainer_usable(t))
        lk_trainer_note(t, transfer(t, options, &layer));
    return layer;
}
