/* Fields to fields on a grid of one to three axes: a simulation's surrogate, or a forecast.
 *
 *   mpirun -np 2 train_field --data runs.h5 --time-axis 1 --x u@0:4 --y u@4 \
 *       --standardize-channels --holdout 0.1 --out run
 *   lockstep evaluate run --data new.h5 --rollout 20
 *
 * The networks are in models/. This file has the task: what a prediction is, how it is fed back,
 * and how it is judged. docs/fields.md has the flags. */
#include "models/field.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_UNROLL = 32 };

typedef struct {
    const char *model, *loss, *periodic, *latitude;
    int64_t modes, unroll;
    bool residual;
} choices;

typedef struct {
    choices chosen;
    bool is_fno;
    fno fno;
    unet unet;
    const lk_field_info *x, *y;      /* rows of [channels, grid...] */
    const char *x_name[MOST_UNROLL]; /* of the fields of each call: x, x.1, x.2... */
    const char *y_name[MOST_UNROLL];
    const lk_channel *latitude; /* among the inputs; or NULL */
    lk_feedback *feedback;      /* for each input channel */
    lk_tensor **pieces;         /* room for a tensor for each channel */
} forecaster;

static lk_tensor *channel(lk_tensor *x, int64_t index) {
    return lk_slice(x, 1, index, index + 1);
}

/* One call of the model. With --residual the network gives only the change since the last input. */
static lk_tensor *predict(const forecaster *f, lk_tensor *x) {
    lk_tensor *y = f->is_fno ? fno_forward(&f->fno, x) : unet_forward(&f->unet, x);
    if (!f->chosen.residual)
        return y;
    for (int64_t c = 0; c < f->y->channel_count; c++) {
        int64_t last = lk_find_channel(f->x, &f->y->channels[c], f->y->channels[c].step - 1);
        f->pieces[c] = last < 0 ? channel(y, c) : lk_add(channel(y, c), channel(x, last));
    }
    return lk_concat(f->pieces, (int)f->y->channel_count, 1);
}

/* The next call's input. `data` has the true one, from which come forcing, static fields, and
 * whatever fills the places where y is not `known`. */
static lk_tensor *fed_back(const forecaster *f, lk_tensor *x, lk_tensor *y, lk_tensor *known,
                           lk_tensor *data) {
    for (int64_t c = 0; c < f->x->channel_count; c++) {
        lk_feedback from = f->feedback[c];
        if (from.output < 0)
            f->pieces[c] = from.input < 0 ? channel(data, c) : channel(x, from.input);
        else if (known == LK_NONE)
            f->pieces[c] = channel(y, from.output);
        else
            f->pieces[c] =
                lk_where(channel(known, from.output), channel(y, from.output), channel(data, c));
    }
    return lk_concat(f->pieces, (int)f->x->channel_count, 1);
}

/* On a globe, a cell's area goes as the cosine of its latitude. */
static lk_tensor *with_areas(const forecaster *f, lk_tensor *x, lk_tensor *known) {
    if (!f->latitude)
        return known;
    int64_t place = f->latitude->place;
    lk_tensor *degrees = channel(x, f->latitude - f->x->channels);
    if (f->x->mean && isfinite(f->x->deviation[place]))
        degrees = lk_add_scalar(lk_mul_scalar(degrees, f->x->deviation[place]), f->x->mean[place]);
    lk_tensor *area = lk_relu(lk_cos(lk_mul_scalar(degrees, M_PI / 180)));
    return known == LK_NONE ? area : lk_mul(known, area);
}

/* [rows, channels]: the weighted sum of the squares over the grid. */
static lk_tensor *squared_norms(lk_tensor *field, lk_tensor *weights) {
    lk_tensor *squares = weights == LK_NONE ? lk_square(field) : lk_mul(lk_square(field), weights);
    while (lk_ndim(squares) > 2)
        squares = lk_sum_axis(squares, -1);
    return squares;
}

/* The mean of |error| / |truth| over rows and channels, but for those whose truth is all zero. */
static lk_tensor *relative_l2(lk_tensor *error, lk_tensor *truth, lk_tensor *weights) {
    lk_tensor *size = squared_norms(truth, weights);
    lk_tensor *counts = lk_greater(size, lk_mul_scalar(size, 0));
    lk_tensor *ratio =
        lk_div(squared_norms(error, weights), lk_where(counts, size, lk_add_scalar(size, 1)));
    return lk_mean_loss(lk_sqrt(lk_add_scalar(ratio, 1e-20)), counts); /* a finite slope at 0 */
}

/* Standardizing moved each channel's zero. Its scale cancels in a relative error. */
static lk_tensor *from_its_own_zero(const forecaster *f, lk_tensor *y) {
    if (!f->y->mean)
        return y;
    for (int64_t c = 0; c < f->y->channel_count; c++) {
        int64_t place = f->y->channels[c].place;
        f->pieces[c] = lk_add_scalar(channel(y, c), f->y->mean[place] / f->y->deviation[place]);
    }
    return lk_concat(f->pieces, (int)f->y->channel_count, 1);
}

static lk_tensor *joined(lk_tensor *const *steps, int count) {
    return count == 1 || steps[0] == LK_NONE ? steps[0] : lk_concat(steps, count, 1);
}

/* Training runs the model --unroll times on its own predictions, so that it learns to live with its
 * errors. Evaluation, and so the model file, is one call. */
static void pass(void *context, lk_batch *batch) {
    const forecaster *f = context;
    int calls = lk_is_eval() ? 1 : (int)f->chosen.unroll;
    lk_tensor *y[MOST_UNROLL] = {0}, *truths[MOST_UNROLL] = {0}, *masks[MOST_UNROLL] = {0};
    lk_tensor *x = lk_batch_field(batch, "x");
    for (int k = 0; k < calls; k++) {
        if (k > 0)
            x = fed_back(f, x, y[k - 1], masks[k - 1], lk_batch_field(batch, f->x_name[k]));
        y[k] = predict(f, x);
        truths[k] = lk_batch_field(batch, f->y_name[k]);
        masks[k] = lk_batch_mask(batch, f->y_name[k]);
    }
    lk_batch_output(batch, "y", y[0]);

    lk_tensor *truth = joined(truths, calls), *error = lk_sub(joined(y, calls), truth);
    lk_tensor *weights = with_areas(f, lk_batch_field(batch, "x"), joined(masks, calls));
    bool squared = strcmp(f->chosen.loss, "mse") == 0;
    lk_batch_loss(
        batch, "loss",
        squared ? lk_mean_loss(lk_square(error), weights) : relative_l2(error, truth, weights), 1);
    if (lk_is_eval())
        lk_batch_metric(batch, "relative_l2",
                        relative_l2(error, from_its_own_zero(f, truth), weights));
}

static lk_status check_choices(const choices *c, const field_config *config) {
    bool is_fno = strcmp(c->model, "fno") == 0;
    int most_layers = is_fno ? MOST_FIELD_LAYERS : MOST_UNET_LEVELS;
    if (!is_fno && strcmp(c->model, "unet") != 0)
        return lk_fail(LK_BAD_INPUT, "--model is fno or unet, not '%s'", c->model);
    if (strcmp(c->loss, "relative-l2") != 0 && strcmp(c->loss, "mse") != 0)
        return lk_fail(LK_BAD_INPUT, "--loss is relative-l2 or mse, not '%s'", c->loss);
    if (config->layers < 1 || config->layers > most_layers || config->width < 1 ||
        config->width > 1 << 16)
        return lk_fail(LK_BAD_INPUT, "--layers is 1 to %d, and --width 1 to 65536", most_layers);
    if (c->unroll < 1 || c->unroll > MOST_UNROLL)
        return lk_fail(LK_BAD_INPUT, "--unroll is 1 to %d", MOST_UNROLL);
    if (!is_fno && (c->modes != 0 || config->padding != 0))
        return lk_fail(LK_BAD_INPUT, "--modes and --padding are for --model fno");
    if (!(config->padding >= 0 && config->padding <= 1))
        return lk_fail(LK_BAD_INPUT, "--padding is a share of an axis, from 0 to 1");
    return LK_OK;
}

/* "all", or axes between commas, each by its name or its number. */
static lk_status read_periodic(const char *list, const lk_dataset_info *data,
                               field_config *config) {
    for (const char *item = list; item && *item; item += *item == ',') {
        size_t length = strcspn(item, ",");
        bool found = false;
        for (int axis = 0; axis < config->axes; axis++) {
            const char *names[] = {"all", data->grid[axis].name, (char[]){(char)('0' + axis), 0}};
            for (int i = 0; i < 3; i++)
                if (strlen(names[i]) == length && strncmp(item, names[i], length) == 0)
                    found = config->periodic[axis] = true;
        }
        if (!found)
            return lk_fail(LK_BAD_INPUT,
                           "--periodic: the grid has no axis '%.*s'; its last is %s, or %d",
                           (int)length, item, data->grid[config->axes - 1].name, config->axes - 1);
        item += length;
    }
    return LK_OK;
}

static lk_status bind_channels(forecaster *f, const lk_dataset_info *data) {
    f->pieces = calloc((size_t)(f->x->channel_count + f->y->channel_count), sizeof *f->pieces);
    f->feedback = calloc((size_t)f->x->channel_count, sizeof *f->feedback);
    if (!f->pieces || !f->feedback)
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory");
    if (f->chosen.residual && data->advance < 1)
        return lk_fail(LK_BAD_INPUT, "--residual needs a target that follows an input, as in "
                                     "--x u@0 --y u@1");
    const char *name = f->chosen.latitude;
    for (int64_t c = 0; name && !f->latitude && c < f->x->channel_count; c++)
        if (strcmp(f->x->channels[c].variable, name) == 0)
            f->latitude = &f->x->channels[c];
    if (name && !f->latitude)
        return lk_fail(LK_BAD_INPUT, "--latitude names an input; add %s to --x", name);
    return f->chosen.unroll > 1 ? lk_plan_feedback(f->x, f->y, data->advance, f->feedback) : LK_OK;
}

static lk_status build(forecaster *f, lk_trainer *trainer, field_config config) {
    const lk_dataset_info *data =
        check_choices(&f->chosen, &config) ? NULL : lk_trainer_grid(trainer, f->chosen.unroll);
    if (!data)
        return LK_BAD_INPUT;
    f->x = lk_dataset_field(data, "x");
    f->y = lk_dataset_field(data, "y");
    config.inputs = f->x->channel_count;
    config.outputs = f->y->channel_count;
    config.axes = config.modes.ndim = f->x->grid_axes;
    config.dropout = lk_trainer_dropout(trainer);
    if (read_periodic(f->chosen.periodic, data, &config) || bind_channels(f, data))
        return LK_BAD_INPUT;

    lk_model *model = lk_trainer_model(trainer);
    for (int k = 0; k < f->chosen.unroll; k++) {
        f->x_name[k] = k ? lk_model_name(model, "x.%d", k) : "x";
        f->y_name[k] = k ? lk_model_name(model, "y.%d", k) : "y";
    }
    f->is_fno = strcmp(f->chosen.model, "fno") == 0;
    if (!f->is_fno) {
        f->unet = unet_new(model, config);
        return LK_OK;
    }
    if (f->chosen.modes == 0)
        f->chosen.modes = 20 - 4 * config.axes;
    /* A mode that this grid lacks would never be trained, and would spoil a finer one. */
    for (int axis = 0; axis < config.axes; axis++) {
        int64_t most = (f->x->shape.size[1 + axis] + 1) / 2;
        config.modes.size[axis] = f->chosen.modes < most ? f->chosen.modes : most;
    }
    f->fno = fno_new(model, config);
    return LK_OK;
}

int main(int argc, char **argv) {
    forecaster f = {.chosen = {.model = "fno", .loss = "relative-l2", .unroll = 1}};
    field_config config = {.width = 32, .layers = 4};
    choices *c = &f.chosen;
    // clang-format off
    const lk_flag flags[] = {
        {"model", LK_FLAG_TEXT, &c->model, .help = "fno or unet"},
        {"width", LK_FLAG_INTEGER, &config.width, .help = "channels; a U-Net's double with each level"},
        {"layers", LK_FLAG_INTEGER, &config.layers, .help = "an FNO's layers, or a U-Net's levels"},
        {"modes", LK_FLAG_INTEGER, &c->modes, .help = "an FNO's modes along each axis; 0 for 16, 12 or 8 on 1, 2 or 3 axes"},
        {"padding", LK_FLAG_NUMBER, &config.padding, .help = "the share of zeros that an FNO adds to an axis that is not periodic"},
        {"periodic", LK_FLAG_TEXT, &c->periodic, .help = "the axes that wrap around: all, or their names or numbers"},
        {"residual", LK_FLAG_SWITCH, &c->residual, .help = "learn each variable's change since its last input"},
        {"unroll", LK_FLAG_INTEGER, &c->unroll, .help = "calls to train through, each fed the last one's prediction"},
        {"loss", LK_FLAG_TEXT, &c->loss, .help = "relative-l2 or mse"},
        {"latitude", LK_FLAG_TEXT, &c->latitude, .help = "an input in degrees, whose cosine weighs the errors"},
        {0},
    };
    // clang-format on
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    options.about = "Trains a Fourier neural operator or a U-Net, from fields to fields on a grid.";
    options.flags = flags;
    lk_trainer *trainer = lk_trainer_new(argc, argv, &options);

    if (build(&f, trainer, config) == LK_OK) {
        lk_task task = LK_TASK;
        task.batch = pass;
        task.context = &f;
        task.replay = true;
        task.free_axes = f.x->grid_axes; /* the model file runs at any resolution */
        lk_trainer_start(trainer, &task);
        while (lk_trainer_step(trainer)) {
        }
    }
    int status = lk_trainer_finish(trainer);
    free(f.pieces);
    free(f.feedback);
    return status;
}
