#include "src/train/settings.h"

#include "src/core/error.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FLAG(flag, kind, field, text)                                                              \
    .name = flag, .type = LK_FLAG_##kind, .value = &s->field, .help = text
#define FREE .may_change = true
#define FROM(low, high) .least = (low), .most = (high)

static lk_status add_common_flags(lk_settings *s) {
    const double large = 1e30, count = 1e15;
    // clang-format off
    const lk_flag_spec specs[] = {
        {FLAG("data", TEXT, data.path, "HDF5 dataset; or a folder, a pattern or a list of them"), FREE, .choices = "FILE", .heading = "Data"},
        {FLAG("validation-data", TEXT, data.validation_path, "evaluated during the run; picks best.h5"), FREE, .choices = "FILE"},
        {FLAG("test-data", TEXT, data.test_path, "evaluated at the end, and during a run without validation rows"), FREE, .choices = "FILE"},
        {FLAG("x", TEXT, data.x, "input datasets, for a file in another layout; or the columns of fed rows"), .choices = "NAME,..."},
        {FLAG("y", TEXT, data.y, "likewise for the targets"), .choices = "NAME,..."},
        {FLAG("holdout", NUMBER, data.holdout, "share of the rows kept for testing"), FROM(0, 0.999)},
        {FLAG("holdout-by-file", SWITCH, data.holdout_by_file, "hold out whole files")},
        {FLAG("holdout-last", SWITCH, data.holdout_last, "hold out the end of each series")},
        {FLAG("sample-axis", INTEGER, sample_axis, "axis of the rows; -1 for MATLAB and Fortran"), FROM(-LK_MAX_AXES, LK_MAX_AXES - 1)},
        {FLAG("time-axis", TEXT, time_axis, "windows run along it, within each entry of the sample axis"), .choices = "N"},
        {FLAG("channel-axis", INTEGER, channel_axis, "moves to the front of a row; -1 if the channels are last"), FROM(-LK_MAX_AXES, LK_MAX_AXES - 1)},
        {FLAG("time-stride", INTEGER, data.time_stride, "keep every Nth step"), FROM(1, 1 << 20)},
        {FLAG("space-stride", INTEGER, data.space_stride, "keep every Nth point along each axis of the grid"), FROM(1, 1 << 20)},
        {FLAG("window-stride", INTEGER, data.window_stride, "begin a window at every Nth step"), FROM(1, 1 << 20)},
        {FLAG("join-files", SWITCH, data.join_files, "the files continue each other; windows run across them")},
        {FLAG("skip-gaps", SWITCH, data.skip_gaps, "leave out rows with missing inputs, no target, or a jump in time")},
        {FLAG("fill-missing", TEXT, data.fill_missing, "what stands for a missing input: a number, or mean"), .choices = "VALUE"},
        {FLAG("mark-missing", SWITCH, data.mark_missing, "add channels that are 1 where an input was filled in")},
        {FLAG("task", CHOICE, task, "integer targets are classes unless told otherwise"), .choices = "auto|classes|regression"},
        {FLAG("classes", INTEGER, data.classes, "number of classes, if not as in the data")},
        {FLAG("standardize", SWITCH, data.standardize, "scale inputs and target values by the training rows")},
        {FLAG("standardize-channels", SWITCH, data.standardize_channels, "likewise, with one mean and deviation for each variable")},
        {FLAG("augment", SWITCH, data.augment, "random crops and flips of images")},
        {FLAG("resized-crops", NUMBER, data.least_crop, "enlarge a random part of each image, of this share or more"), FROM(0.001, 1)},
        {FLAG("no-shuffle", SWITCH, data.no_shuffle, "take the rows in file order")},
        {FLAG("memory-budget", BYTES, data.memory_budget, "memory for data, per node; the rest is streamed"), FREE},

        {FLAG("out", TEXT, out, "the run's folder; a checkpoint in it is continued"), FREE, .choices = "DIR", .heading = "Training"},
        {FLAG("init", TEXT, init, "start from these weights: HDF5 or safetensors"), FREE, .choices = "FILE"},
        {FLAG("config", CONFIG, config, "flags from a file; the command line wins"), FREE, .choices = "FILE"},
        {FLAG("dry-run", SWITCH, dry_run, "print the size, memory and arithmetic of the run; write nothing"), FREE},
        {FLAG("epochs", INTEGER, epochs, "total length (1 if no length is given)"), FREE, FROM(0, 1e9)},
        {FLAG("steps", INTEGER, steps, "total length; with --epochs, the shorter counts"), FREE, FROM(0, count)},
        {FLAG("batch", INTEGER, batch, "rows per step, over all ranks"), FROM(1, 1 << 24)},
        {FLAG("exact", SWITCH, exact, "the same bits on any number of ranks and threads")},
        {FLAG("micro-batch", INTEGER, micro_batch, "most rows that a rank computes at once"), FREE, FROM(1, 1 << 24)},
        {FLAG("batch-norm", CHOICE, local_batch_norm, "statistics of all ranks' rows, or of each rank's"), FREE, .choices = "global|local"},
        {FLAG("seed", INTEGER, seed, "of the weights, the order, dropout and the holdout")},
        {FLAG("dropout", NUMBER, dropout, "probability of dropping an activation"), FROM(0, 0.999)},
        {FLAG("class-weights", TEXT, class_weights, "in the loss: one for each class, or by their rarity"), .choices = "balanced|W,..."},
        {FLAG("label-smoothing", NUMBER, label_smoothing, "share of a label that is spread over all classes"), FROM(0, 1)},
        {FLAG("skip-nonfinite", INTEGER, skip_nonfinite, "skip up to N steps in a row that give NaN or infinity"), FREE},

        {FLAG("optimizer", CHOICE, optimizer, "with PyTorch's formulas and defaults"), .choices = "sgd|adagrad|rmsprop|adam|adamw|muon|lbfgs", .heading = "Optimizer"},
        {FLAG("lr", NUMBER, lr, "learning rate; for lbfgs 1 unless given"), FROM(0, large)},
        {FLAG("lr-scale", TEXT, lr_scale, "factors on it, for the weights whose names match"), .choices = "PATTERN=X,..."},
        {FLAG("freeze", TEXT, freeze, "weights to leave as they are, by shell patterns"), .choices = "PATTERN,..."},
        {FLAG("ema", NUMBER, ema, "decay of an average of the weights, for evaluation and prediction"), FROM(0, 0.999999)},
        {FLAG("momentum", NUMBER, momentum, "for sgd and rmsprop; for muon 0.95 unless given"), FROM(0, 1)},
        {FLAG("weight-decay", NUMBER, weight_decay, "spares one-axis parameters"), FROM(0, large)},
        {FLAG("beta1", NUMBER, beta1, "for adam, adamw and the rest beside muon"), FROM(0, 0.999999999)},
        {FLAG("beta2", NUMBER, beta2, "likewise; for rmsprop 0.99 unless given"), FROM(0, 0.999999999)},
        {FLAG("epsilon", NUMBER, epsilon, "for adagrad 1e-10 unless given"), FROM(1e-30, 1)},
        {FLAG("clip-norm", NUMBER, clip_norm, "greatest norm of the whole gradient"), FROM(0, large)},
        {FLAG("clip-value", NUMBER, clip_value, "greatest magnitude of each of its elements"), FROM(0, large)},
        {FLAG("clip-range", RANGE, clip_range, "bounds for each of its elements")},
        {FLAG("muon-lr", NUMBER, muon_lr, "for the matrices, if not --lr"), FROM(1e-30, large)},
        {FLAG("muon-scale", CHOICE, muon_scale, "of a matrix's step; adamw suits a rate tuned for that"), .choices = "original|adamw"},
        {FLAG("muon-skip", TEXT, muon_skip, "matrices to leave to AdamW"), .choices = "PATTERN,..."},
        {FLAG("lbfgs-history", INTEGER, lbfgs_history, "moves that L-BFGS remembers"), FROM(1, 10000)},

        {FLAG("lora-rank", INTEGER, lora.rank, "train adapters of this rank on linear layers, and freeze the rest"), FROM(0, 1 << 16), .heading = "Adapters"},
        {FLAG("lora-alpha", NUMBER, lora.alpha, "an adapter counts alpha / rank times (the rank)"), FROM(1e-9, 1e9)},
        {FLAG("lora-dropout", NUMBER, lora.dropout, "of an adapter's input"), FROM(0, 0.999)},
        {FLAG("lora-targets", TEXT, lora.targets, "layers to adapt, such as q_proj,v_proj (all but lm_head)"), .choices = "PATTERN,..."},
        {FLAG("lora-full", TEXT, lora.full, "layers or weights to train in full, such as a new head"), .choices = "PATTERN,..."},
        {FLAG("frozen-precision", CHOICE, frozen_precision, "of frozen matrices; auto: with adapters, bf16 if --init or --precision is"), .choices = "auto|fp32|bf16"},

        {FLAG("schedule", CHOICE, schedule, "of the learning rate"), .choices = "constant|cosine|linear|step|wsd|plateau", .heading = "Schedule and evaluation"},
        {FLAG("warmup", INTEGER, warmup, "steps over which the learning rate rises")},
        {FLAG("min-lr", NUMBER, min_lr, "the floor that it falls to"), FROM(0, large)},
        {FLAG("decay-steps", INTEGER, decay_steps, "over which wsd falls (a fifth of the run)"), FROM(1, count)},
        {FLAG("plateau-patience", INTEGER, plateau_patience, "evaluations without a gain that plateau lets pass")},
        {FLAG("plateau-factor", NUMBER, plateau_factor, "what it then multiplies the rate by"), FROM(1e-9, 0.999)},
        {FLAG("eval-every", INTERVAL, eval_every, "steps, or a time such as 10m (each epoch)"), FREE},
        {FLAG("no-eval", SWITCH, no_eval, "evaluate neither during the run nor at its end"), FREE},
        {FLAG("best", TEXT, best, "the metric for best.h5, --patience and plateau (loss)"), .choices = "[min:|max:]NAME"},
        {FLAG("patience", INTEGER, patience, "end after N evaluations without a new best"), FREE},

        {FLAG("device", CHOICE, device, "auto takes CUDA if it is present"), FREE, .choices = "auto|cpu|cuda|opencl", .heading = "Hardware"},
        {FLAG("precision", CHOICE, precision, "of products; with fp64, of the weights and data too"), .choices = "fp32|tf32|bf16|fp64"},
        {FLAG("threads", INTEGER, threads, "per rank (its share of the cores)"), FREE, FROM(1, 4096)},
        {FLAG("recompute", SWITCH, recompute, "activations are computed again in backward, not kept"), FREE},
        {FLAG("shard-optimizer", SWITCH, shard_optimizer, "each rank holds its part of the optimizer's state"), FREE},
        {FLAG("shard-model", SWITCH, shard_model, "and of the weights and gradients too"), FREE},
        {FLAG("shard-within", TEXT, shard_within, "node, or N: each group of N ranks holds a whole model"), FREE},
        {FLAG("transport", CHOICE, transport, "between GPUs"), FREE, .choices = "auto|nccl|mpi"},
        {FLAG("exchange", CHOICE, bf16_exchange, "of gradients between nodes and between GPUs"), FREE, .choices = "fp32|bf16"},
        {FLAG("bucket-size", BYTES, bucket_bytes, "gradients travel in pieces of this size"), FREE},
        {FLAG("eager", SWITCH, eager, "run the model's code at each step instead of replaying it"), FREE},

        {FLAG("log-every", INTEGER, log_every, "steps between metric lines"), FREE, FROM(1, count), .heading = "Logging and survival"},
        {FLAG("quiet", SWITCH, quiet, "print only warnings and errors"), FREE},
        {FLAG("profile", SWITCH, profile, "time every kernel, and write trace.json"), FREE},
        {FLAG("compare-ranks-every", SECONDS, compare_ranks_every, "how often to look for a slow rank; 0 for never"), FREE},
        {FLAG("checkpoint-every", INTERVAL, checkpoint_every, "steps, or a time such as 10m"), FREE},
        {FLAG("blocking-checkpoints", SWITCH, blocking_checkpoints, "wait for each, and keep no copy of the state"), FREE},
        {FLAG("whole-checkpoints", SWITCH, whole_checkpoints, "each holds the frozen weights too, instead of links to one copy"), FREE},
        {FLAG("keep", INTEGER, keep, "checkpoints to keep besides the best"), FREE, FROM(1, count)},
        {FLAG("allow-changes", SWITCH, allow_changes, "continue a run although flags or data differ"), FREE},
        {FLAG("time-limit", SECONDS, time_limit, "save and exit with status 75 before this time"), FREE},
        {FLAG("timeout", SECONDS, timeout, "seconds that a rank may keep the others waiting"), FREE},
    };
    // clang-format on
    for (size_t i = 0; i < LK_LENGTH(specs); i++)
        LK_TRY(lk_flags_add(&s->table, specs[i]));
    return LK_OK;
}

static lk_status set_default(lk_settings *s, char *item) {
    const char *name = strsep(&item, "=");
    lk_flag_spec *spec = lk_flags_find(&s->table, name);
    if (!spec || !item)
        return lk_fail(LK_BAD_INPUT, "the program's default '%s' is not FLAG=VALUE", name);
    if (!*item && spec->type != LK_FLAG_TEXT) {
        free(spec->text);
        spec->text = NULL;
        return LK_OK;
    }
    LK_TRY(lk_flag_set(spec, item));
    spec->given = false;
    return LK_OK;
}

static lk_status set_defaults(lk_settings *s, const char *defaults) {
    char *copy = strdup(defaults), *rest;
    lk_status status = copy ? LK_OK : lk_fail(LK_OUT_OF_MEMORY, "out of host memory");
    for (char *item = copy ? strtok_r(copy, " ", &rest) : NULL; item && status == LK_OK;
         item = strtok_r(NULL, " ", &rest))
        status = set_default(s, item);
    free(copy);
    return status;
}

lk_status lk_settings_init(lk_settings *s, const lk_flag *own, const char *defaults) {
    lk_optimizer_options adam = LK_OPTIMIZER_OPTIONS(LK_ADAM);
    *s = (lk_settings){.data = LK_DATASET_OPTIONS,
                       .epochs = -1,
                       .steps = -1,
                       .batch = 128,
                       .optimizer = LK_ADAM,
                       .lr = 1e-3,
                       .beta1 = adam.beta1,
                       .beta2 = adam.beta2,
                       .epsilon = adam.epsilon,
                       .lbfgs_history = adam.lbfgs_history,
                       .clip_range = {-INFINITY, INFINITY},
                       .plateau_patience = 10,
                       .plateau_factor = 0.1,
                       .log_every = 10,
                       .keep = 3,
                       .compare_ranks_every = 60,
                       .checkpoint_every = {.seconds = 600},
                       .timeout = 300};
    /* The program's own come first, so they keep working if a later library takes their names. */
    for (const lk_flag *flag = own; flag && flag->name; flag++) {
        if (!flag->value || (unsigned)flag->type > LK_FLAG_SIZES)
            return lk_fail(LK_BAD_INPUT, "the program's flag --%s has no type or value",
                           flag->name);
        LK_TRY(lk_flags_add(&s->table, (lk_flag_spec){flag->name, flag->type, flag->value,
                                                      flag->help, flag->may_change,
                                                      .heading = flag == own ? "Model" : NULL}));
    }
    s->data.time_stride = s->data.space_stride = s->data.window_stride = 1;
    LK_TRY(add_common_flags(s));
    return defaults ? set_defaults(s, defaults) : LK_OK;
}

lk_flag_spec *lk_flag_of(const lk_settings *s, const void *field) {
    lk_flag_spec *spec = s->table.spec;
    while (spec->value != field)
        spec++;
    return spec;
}

/* Sets a default that depends on other flags. */
static lk_status derive(lk_settings *s, double *field, double value) {
    if (lk_flag_of(s, field)->given)
        return LK_OK;
    *field = value;
    return lk_flag_refresh(lk_flag_of(s, field));
}

const char *lk_flag_that_needs_evaluation(const lk_settings *s) {
    if (s->patience > 0)
        return "--patience";
    if (s->schedule == LK_SCHEDULE_PLATEAU)
        return "--schedule plateau";
    return s->best                                        ? "--best"
           : s->eval_every.steps || s->eval_every.seconds ? "--eval-every"
                                                          : NULL;
}

static lk_status refuse_contradictions(const lk_settings *s) {
    if (s->no_eval && lk_flag_that_needs_evaluation(s))
        return lk_fail(LK_BAD_INPUT, "%s needs the evaluation that --no-eval turns off",
                       lk_flag_that_needs_evaluation(s));
    if (s->exact && s->eval_every.seconds > 0 &&
        (s->patience > 0 || s->schedule == LK_SCHEDULE_PLATEAU))
        return lk_fail(
            LK_BAD_INPUT,
            "with %s, the clock would steer a run that is --exact; give --eval-every in steps",
            lk_flag_that_needs_evaluation(s));
    if (s->optimizer == LK_LBFGS &&
        (s->dropout > 0 || s->lora.dropout > 0 || s->data.augment || s->data.least_crop > 0))
        return lk_fail(LK_BAD_INPUT, "--optimizer lbfgs needs the same loss in every step, which "
                                     "dropout, --augment and --resized-crops change");
    const char *narrow = s->data.augment          ? "--augment"
                         : s->data.least_crop > 0 ? "--resized-crops"
                         : s->frozen_precision    ? "--frozen-precision"
                                                  : NULL;
    if (s->precision == LK_PRECISION_FP64 && narrow)
        return lk_fail(LK_BAD_INPUT, "--precision fp64 does not go with %s", narrow);
    if (s->shard_model && s->eager)
        return lk_fail(LK_BAD_INPUT, "--shard-model needs the replay that --eager turns off");
    if (s->bf16_exchange && (s->exact || s->shard_within))
        return lk_fail(LK_BAD_INPUT, "--exchange bf16 does not go with %s, whose sums are float32",
                       s->exact ? "--exact" : "--shard-within");
    if (s->min_lr > s->lr)
        return lk_fail(LK_BAD_INPUT, "--min-lr %g is above --lr %g", s->min_lr, s->lr);
    if (s->muon_lr > 0 && s->lr == 0)
        return lk_fail(
            LK_BAD_INPUT,
            "--muon-lr follows the schedule of --lr, which cannot then be 0; see --freeze");
    if (s->clip_value > 0 &&
        (s->clip_range[0] > s->clip_value || s->clip_range[1] < -s->clip_value))
        return lk_fail(LK_BAD_INPUT, "--clip-range and --clip-value leave no value between them");
    return LK_OK;
}

/* The flag is a text, since every integer is an axis and it may be left out. */
static lk_status parse_time_axis(const char *text, lk_dataset_options *data) {
    char *end = NULL;
    long axis = text ? strtol(text, &end, 10) : 0;
    if (text && (end == text || *end || axis < -LK_MAX_AXES || axis >= LK_MAX_AXES))
        return lk_fail(LK_BAD_INPUT, "--time-axis takes a whole number from %d to %d, not '%s'",
                       -LK_MAX_AXES, LK_MAX_AXES - 1, lk_flag_shown(text).text);
    data->has_time_axis = text != NULL;
    data->time_axis = (int)axis;
    return LK_OK;
}

lk_status lk_settings_parse(lk_settings *s, int argc, char **argv) {
    enum { EXACT_MICRO_BATCHES = 8 };
    LK_TRY(lk_flags_parse(&s->table, argc, argv));
    LK_TRY(derive(s, &s->lr, s->optimizer == LK_LBFGS ? 1 : s->lr));
    LK_TRY(lk_refuse_idle_flags(s));
    LK_TRY(refuse_contradictions(s));
    s->data.sample_axis = (int)s->sample_axis;
    s->data.channel_axis = (int)s->channel_axis;
    LK_TRY(parse_time_axis(s->time_axis, &s->data));
    s->data.targets = s->task;
    s->data.double_values = s->precision == LK_PRECISION_FP64;
    s->data.seed = (uint64_t)s->seed;
    lk_optimizer_options defaults = LK_OPTIMIZER_OPTIONS(s->optimizer);
    LK_TRY(derive(s, &s->momentum, defaults.momentum));
    LK_TRY(derive(s, &s->beta2, defaults.beta2));
    LK_TRY(derive(s, &s->epsilon, defaults.epsilon));
    LK_TRY(derive(s, &s->lora.alpha, (double)s->lora.rank));
    if (!s->exact)
        return LK_OK;
    lk_flag_spec *micro_batch = lk_flags_find(&s->table, "micro-batch");
    micro_batch->may_change = false;
    if (s->micro_batch == 0)
        s->micro_batch = lk_divide_up(s->batch, EXACT_MICRO_BATCHES);
    return lk_flag_refresh(micro_batch);
}

lk_status lk_settings_refresh(lk_settings *settings) {
    for (size_t i = 0; i < settings->table.count; i++) {
        lk_flag_spec *spec = &settings->table.spec[i];
        const char *text = spec->type == LK_FLAG_TEXT ? *(const char **)spec->value : NULL;
        if (text && spec->text && !spec->given && strcmp(text, spec->text) != 0)
            LK_TRY(lk_flag_refresh(spec));
        if (spec->type != LK_FLAG_INTEGER || !spec->text)
            continue;
        long long now = *(int64_t *)spec->value, before = strtoll(spec->text, NULL, 10);
        if (now != before && spec->given)
            return lk_fail(LK_BAD_INPUT, "--%s is %lld, but this run needs %lld; leave it out",
                           spec->name, before, now);
        if (now != before)
            LK_TRY(lk_flag_refresh(spec));
    }
    return LK_OK;
}

const char *lk_setting(const lk_settings *settings, const char *name) {
    const lk_flag_spec *spec = lk_flags_find(&settings->table, name);
    return spec ? spec->text : NULL;
}

bool lk_setting_needs_dataset(const lk_settings *s, const lk_flag_spec *spec) {
    bool of_dataset = (uintptr_t)spec->value - (uintptr_t)&s->data < sizeof s->data;
    bool names_columns = spec->value == &s->data.x || spec->value == &s->data.y;
    return (of_dataset && !names_columns && spec->value != &s->data.path) ||
           spec->value == &s->sample_axis || spec->value == &s->channel_axis ||
           spec->value == &s->time_axis || spec->value == &s->task || spec->value == &s->eval_every;
}

bool lk_narrows_frozen(const lk_settings *s, bool lossless) {
    enum { AUTO, FP32, BF16 };
    return s->frozen_precision == BF16 || (s->frozen_precision == AUTO && s->lora.rank > 0 &&
                                           (lossless || s->precision == LK_PRECISION_BF16));
}

lk_goal lk_goal_of(const lk_settings *s) {
    return lk_goal_from(s->best ? s->best : "loss");
}

lk_rate_plan lk_settings_rates(const lk_settings *s, int64_t total_steps) {
    return (lk_rate_plan){s->schedule, s->lr, s->min_lr, s->warmup, total_steps, s->decay_steps};
}

lk_optimizer_options lk_settings_optimizer(const lk_settings *s, lk_comm *comm) {
    lk_optimizer_options options = LK_OPTIMIZER_OPTIONS(s->optimizer);
    double bound = s->clip_value > 0 ? s->clip_value : INFINITY;
    options.momentum = s->momentum;
    options.beta1 = s->beta1;
    options.beta2 = s->beta2;
    options.epsilon = s->epsilon;
    options.weight_decay = s->weight_decay;
    options.clip_norm = s->clip_norm;
    options.clip_min = fmax(s->clip_range[0], -bound);
    options.clip_max = fmin(s->clip_range[1], bound);
    options.ema_decay = s->ema;
    options.muon_lr_factor = s->muon_lr > 0 ? s->muon_lr / s->lr : 1;
    options.muon_matches_adamw = s->muon_scale;
    options.lbfgs_history = s->lbfgs_history;
    options.comm = comm;
    options.bucket_bytes = s->bucket_bytes;
    options.bf16_exchange = s->bf16_exchange;
    options.shard = s->shard_optimizer || s->shard_model;
    return options;
}

/* A value's newlines become spaces, so that it stays on its line. */
static char on_one_line(char c) {
    return c == '\n' ? ' ' : c;
}

char *lk_settings_text(const lk_settings *s, bool for_ranks_to_compare) {
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    for (size_t i = 0; out && i < s->table.count; i++) {
        const lk_flag_spec *spec = &s->table.spec[i];
        bool is_path = spec->value == &s->data.path || spec->value == &s->data.validation_path ||
                       spec->value == &s->data.test_path;
        if (for_ranks_to_compare &&
            (is_path || spec->value == &s->threads || spec->value == &s->config))
            continue;
        fprintf(out, "%s=", spec->name);
        for (const char *c = spec->text; c && *c; c++)
            fputc(on_one_line(*c), out);
        fputc('\n', out);
    }
    if (!out || fclose(out) != 0)
        return LK_FAIL_NULL(LK_OUT_OF_MEMORY, "out of host memory for the settings");
    return text;
}

/* The value runs to the end of its line. NULL if there is no such line. */
static const char *saved_value(const char *saved, const char *name) {
    size_t length = strlen(name);
    for (const char *line = saved; *line; line += *line == '\n') {
        if (strncmp(line, name, length) == 0 && line[length] == '=')
            return line + length + 1;
        line = strchrnul(line, '\n');
    }
    return NULL;
}

bool lk_setting_unchanged(const lk_settings *settings, const char *saved, const char *name) {
    const lk_flag_spec *spec = lk_flags_find(&settings->table, name);
    const char *before = saved_value(saved, name), *now = spec->text ? spec->text : "";
    if (!before)
        return !spec->given;
    for (; *now; now++, before++)
        if (on_one_line(*now) != *before)
            return false;
    return *before == '\n' || !*before;
}

bool lk_setting_changed_from(const lk_settings *settings, const char *saved, const char *name,
                             const char *formerly) {
    return saved_value(saved, name) ? !lk_setting_unchanged(settings, saved, name)
                                    : strcmp(lk_setting(settings, name), formerly) != 0;
}

static lk_status check_flag(const lk_settings *settings, const char *saved,
                            const lk_flag_spec *spec) {
    if (spec->may_change || lk_setting_unchanged(settings, saved, spec->name))
        return LK_OK;
    const char *before = saved_value(saved, spec->name);
    before = before ? before : "";
    return lk_fail(LK_BAD_INPUT, "--%s was '%.*s' and is now '%s'", spec->name,
                   (int)strcspn(before, "\n"), before, spec->text ? spec->text : "");
}

lk_status lk_settings_check_unchanged(const lk_settings *settings, const char *saved) {
    for (size_t i = 0; i < settings->table.count; i++)
        LK_TRY(check_flag(settings, saved, &settings->table.spec[i]));
    return LK_OK;
}

lk_status lk_settings_check_same_model(const lk_settings *settings, const char *saved) {
    /* The program's own flags come before --data. */
    for (const lk_flag_spec *own = settings->table.spec; own->value != &settings->data.path; own++)
        LK_TRY(check_flag(settings, saved, own));
    LK_TRY(check_flag(settings, saved, lk_flags_find(&settings->table, "standardize-channels")));
    return check_flag(settings, saved, lk_flags_find(&settings->table, "standardize"));
}
