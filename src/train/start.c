/* Begins a run, or continues one. Nothing in the folder changes until every check has passed. */
#include "src/core/generate.h"
#include "src/core/random.h"
#include "src/data/files.h"
#include "src/io/weight_file.h"
#include "src/train/trainer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Rank 0 fills it in and tells the others. */
typedef struct {
    lk_run_state state;
    bool resumes, same_optimizer;
    lk_text lost_frozen; /* the name of a file of frozen weights that cannot be used */
    char fault[2048];    /* and why */
} beginning;

/* Counted from the present place, so that it also holds after a change of --batch. */
static int64_t total_steps(const lk_trainer *t, const lk_run_state *state) {
    const lk_settings *s = &t->settings;
    int64_t epochs = s->epochs < 0 && s->steps < 0 ? 1 : s->epochs, rows = t->info.rows[LK_TRAIN];
    if (!t->dataset || epochs < 0)
        return s->steps;
    double left = (double)(epochs - state->epoch - 1) * (double)lk_divide_up(rows, s->batch) +
                  (double)lk_divide_up(rows - state->row, s->batch);
    int64_t total = (int64_t)fmax(fmin((double)state->step + left, 1e15), 0);
    return s->steps < 0 ? total : lk_min64(total, s->steps);
}

/* Warm-up-stable-decay may get another length until it begins to fall. */
static bool keeps_its_rates(const lk_settings *s, const lk_run_state *saved, int64_t total) {
    if (!lk_schedule_has_length(s->schedule) || saved->total_steps == total)
        return true;
    lk_rate_plan shorter = lk_settings_rates(s, lk_min64(saved->total_steps, total)),
                 stable = shorter;
    shorter.floor = stable.floor = 0;
    stable.shape = LK_SCHEDULE_CONSTANT;
    return s->schedule == LK_SCHEDULE_WSD &&
           lk_rate_at(&shorter, saved->step, 1) == lk_rate_at(&stable, saved->step, 1);
}

static lk_status check_unchanged(const lk_trainer *t, const lk_run_state *saved,
                                 const char *flags) {
    const lk_settings *s = &t->settings;
    LK_TRY(lk_settings_check_unchanged(s, flags));
    if (saved->graph_identity && t->model->onnx.path &&
        saved->graph_identity != (int64_t)t->model->onnx.identity)
        return lk_fail(LK_BAD_INPUT,
                       "the graph in %s has changed: its operators, their attributes or its "
                       "constants are not those that were trained",
                       t->model->onnx.path);
    if (saved->data_rows != t->info.rows[LK_TRAIN])
        return lk_fail(LK_BAD_INPUT, "the data had %" PRId64 " training rows and now has %" PRId64,
                       saved->data_rows, t->info.rows[LK_TRAIN]);
    if (saved->data_identity != (int64_t)t->info.identity)
        return lk_fail(LK_BAD_INPUT, "the data in %s is not what it was trained on%s", s->data.path,
                       s->data.validation_path || s->data.test_path
                           ? ", or its --validation-data or --test-data differs"
                           : "");
    if (!keeps_its_rates(s, saved, total_steps(t, saved)))
        return lk_fail(LK_BAD_INPUT,
                       "its %s schedule was %" PRId64 " steps long and would now be %" PRId64,
                       lk_setting(s, "schedule"), saved->total_steps, total_steps(t, saved));
    return LK_OK;
}

static void adapt_to_changes(const lk_trainer *t, lk_run_state *state, const char *flags) {
    const lk_settings *s = &t->settings;
    bool scores_compare =
        state->data_identity == (int64_t)t->info.identity && lk_setting_unchanged(s, flags, "best");
    if (!scores_compare) {
        state->best_loss = state->best_score = state->plateau.best = INFINITY;
        state->evaluations_since_best = state->plateau.waited = 0;
    }
    if (s->schedule != LK_SCHEDULE_PLATEAU)
        state->plateau = LK_PLATEAU;
    if (t->dataset && state->row >= t->info.rows[LK_TRAIN]) {
        state->epoch++;
        state->row = 0;
    }
}

static bool has_statistics(const lk_model *model) {
    for (size_t i = 0; i < model->count; i++)
        if (model->entry[i].is_statistic)
            return true;
    return false;
}

static int64_t batch_norm_ranks(const lk_trainer *t) {
    return t->settings.local_batch_norm && !t->settings.exact && has_statistics(t->model) ? t->ranks
                                                                                          : 0;
}

/* These may change, but they decide which rows batch norm sees together. */
static void warn_of_other_statistics(const lk_trainer *t, const lk_run_state *saved,
                                     const char *flags, const char *path) {
    const lk_settings *s = &t->settings;
    if (!has_statistics(t->model))
        return;
    if (!lk_setting_unchanged(s, flags, "micro-batch"))
        lk_warn(
            "--micro-batch is not what it was in %s; with batch norm, that changes the training",
            path);
    if (!s->exact && lk_setting_changed_from(s, flags, "batch-norm", "global"))
        lk_warn("--batch-norm is now %s, unlike in %s; that changes the training",
                lk_setting(s, "batch-norm"), path);
    else if (saved->batch_norm_ranks && batch_norm_ranks(t) && saved->batch_norm_ranks != t->ranks)
        lk_warn("the rank count was %" PRId64
                " in %s; with --batch-norm local, that changes the training",
                saved->batch_norm_ranks, path);
}

/* Not even --allow-changes can drop what adapters have learnt, or fit them to other layers. */
static lk_status check_same_adapters(const lk_settings *s, const char *flags, const char *path) {
    if (!lk_setting_changed_from(s, flags, "lora-rank", "0") &&
        lk_setting_unchanged(s, flags, "lora-targets") &&
        lk_setting_unchanged(s, flags, "lora-full"))
        return LK_OK;
    return lk_fail(LK_BAD_INPUT,
                   "cannot continue from %s with another --lora-rank, --lora-targets or "
                   "--lora-full. Choose another --out; --init can name this run",
                   path);
}

/* Frozen weights whose file is lost may still be had as they were at the run's start. */
static lk_status find_frozen(lk_trainer *t, const char *path, beginning *b) {
    LK_H5_QUIET;
    LK_H5_SCOPED file = lk_h5_open(path);
    lk_text name = lk_checkpoint_frozen(file);
    lk_status status = lk_checkpoint_verify_frozen(path, t->comm);
    if (status == LK_OK && name.text[0])
        lk_frozen_note_whole(&t->saver.frozen, &t->saver.folder, name);
    if (status != LK_BAD_INPUT || !name.text[0])
        return status;
    b->lost_frozen = name;
    snprintf(b->fault, sizeof b->fault, "%s", lk_error());
    lk_error_clear();
    if (t->settings.init && lk_load_initial_weights(t) != LK_OK)
        return lk_fail(LK_BAD_INPUT, "%s. Nor can --init give them: %s", b->fault, lk_error());
    return LK_OK;
}

static lk_status resume_from(lk_trainer *t, int64_t step, beginning *b) {
    lk_path path = lk_folder_checkpoint(&t->saver.folder, step);
    char *flags = NULL;
    lk_status status = lk_checkpoint_read_state(path.text, &b->state, &flags);
    if (status == LK_OK && b->state.step != step)
        status = lk_fail(LK_BAD_INPUT, "%s holds step %" PRId64 "; give it that name", path.text,
                         b->state.step);
    if (status == LK_OK)
        status = check_same_adapters(&t->settings, flags, path.text);
    if (status == LK_OK && !t->settings.allow_changes && check_unchanged(t, &b->state, flags))
        status =
            lk_fail(LK_BAD_INPUT,
                    "cannot continue from %s: %s. Choose another --out, or add --allow-changes",
                    path.text, lk_error());
    b->resumes = true;
    if (status == LK_OK) {
        b->same_optimizer =
            lk_setting_unchanged(&t->settings, flags, "optimizer") &&
            lk_setting_unchanged(&t->settings, flags, "muon-skip") &&
            (t->settings.optimizer != LK_LBFGS || check_unchanged(t, &b->state, flags) == LK_OK);
        lk_error_clear();
        warn_of_other_statistics(t, &b->state, flags, path.text);
        adapt_to_changes(t, &b->state, flags);
    }
    free(flags);
    return status == LK_OK ? find_frozen(t, path.text, b) : status;
}

/* The first launch would work, and the one that continues it would not. */
static lk_status keep_out_of_data(const lk_trainer *t) {
    static const char *const names[] = {"checkpoint-1.h5", "latest.h5", "best.h5"};
    const lk_settings *s = &t->settings;
    static const char *const flags[] = {"data", "validation-data", "test-data"};
    const char *paths[] = {s->data.path, s->data.validation_path, s->data.test_path};
    for (size_t k = 0; t->dataset && k < LK_LENGTH(paths); k++)
        for (size_t i = 0; paths[k] && i < LK_LENGTH(names); i++)
            if (lk_data_files_would_list(paths[k], s->out, names[i]))
                return lk_fail(LK_BAD_INPUT,
                               "--%s %s would take in the checkpoints in %s; choose another --out",
                               flags[k], paths[k], s->out);
    return LK_OK;
}

static bool has_narrow_weights(const char *path) {
    LK_H5_QUIET;
    lk_weight_file file;
    bool narrow = lk_weight_file_open(&file, path) == LK_OK && lk_weight_file_is_narrow(&file);
    lk_weight_file_close(&file);
    return narrow;
}

/* On rank 0. The optimizer then gives the weights of --init to the others. */
static lk_status find_beginning(lk_trainer *t, beginning *b) {
    const lk_settings *s = &t->settings;
    int64_t step = -1;
    if (s->out)
        LK_TRY((s->dry_run ? lk_folder_look : lk_folder_open)(&t->saver.folder, s->out, t->comm));
    if (t->saver.folder.path) {
        LK_TRY(keep_out_of_data(t));
        LK_TRY(lk_folder_find_checkpoint(&t->saver.folder, &step));
        LK_TRY(step < 0 ? lk_metrics_check_own(&t->saver.folder) : LK_OK);
    }
    LK_TRY(step >= 0 ? resume_from(t, step, b) : LK_OK);
    bool loads = step < 0 && s->init;
    b->state.frozen_bf16 =
        lk_narrows_frozen(s, loads ? has_narrow_weights(s->init) : b->state.frozen_bf16);
    LK_TRY(b->state.frozen_bf16 ? lk_model_narrow_frozen(t->model) : LK_OK);
    LK_TRY(loads ? lk_load_initial_weights(t) : LK_OK);
    b->state.total_steps = total_steps(t, &b->state);
    b->state.data_identity = (int64_t)t->info.identity;
    b->state.graph_identity = (int64_t)t->model->onnx.identity;
    b->state.data_rows = t->info.rows[LK_TRAIN];
    b->state.batch_norm_ranks = batch_norm_ranks(t);
    return LK_OK;
}

static lk_status make_optimizer(lk_trainer *t) {
    lk_optimizer_options options = lk_settings_optimizer(&t->settings, t->comm);
    if (t->settings.dry_run) { /* one without any state */
        options = LK_OPTIMIZER_OPTIONS(LK_SGD);
        options.comm = t->comm;
    }
    lk_precision outer_precision = lk_set_precision(t->settings.precision); /* for Muon */
    lk_optimizer *optimizer = t->optimizer = lk_optimizer_new(t->model, &options);
    lk_set_precision(outer_precision);
    if (!optimizer)
        return lk_error_status();
    t->device = optimizer->device;
    if (t->settings.bf16_exchange && t->rank == 0 && !lk_transport_narrows(optimizer->transport))
        lk_warn("--exchange bf16 changes nothing here: no gradient leaves this node's memory");
    return lk_trainer_agree(t, t->settings.exact ? lk_optimizer_make_exact(optimizer) : LK_OK);
}

static void note_loading(void *profile, bool begins) {
    lk_profile_phase(profile, begins ? LK_PHASE_DATA : LK_PHASE_MODEL);
}

static lk_status make_runner(lk_trainer *t, lk_task task) {
    const lk_settings *s = &t->settings;
    task.replay &= !s->eager;
    bool statistics = has_statistics(t->model);
    lk_runner_options options = {
        .task = task,
        .comm = t->comm,
        .device = t->device,
        .optimizer = t->optimizer,
        .precision = s->precision,
        .dtype = t->model->dtype,
        .seed = (uint64_t)s->seed,
        .micro_batch = s->micro_batch,
        .exact = s->exact,
        .recompute = s->recompute,
        .has_statistics = statistics,
        .statistics_comm =
            t->ranks > 1 && !s->exact && !s->local_batch_norm && statistics ? t->comm : NULL,
        .loss_options = {.label_smoothing = s->label_smoothing},
        .loading = t->reporter.profile ? note_loading : NULL,
        .loading_context = t->reporter.profile};
    t->runner = lk_runner_new(&options);
    if (!s->class_weights)
        return t->runner ? LK_OK : lk_error_status();
    LK_TRY(lk_trainer_agree(t, t->runner ? LK_OK : lk_error_status()));
    return lk_choose_class_weights(&t->runner->options.loss_options, s->class_weights, t->comm,
                                   t->dataset);
}

/* Makes the first pass now, so that a wrong shape or too little memory shows before any write. */
static lk_status prepare_steps(lk_trainer *t, const lk_task *task) {
    const double slow_disk_bytes_per_second = 100e6;
    t->loop.stop.save_seconds = 3.0 * (double)t->optimizer->element *
                                (double)lk_count(t->optimizer->weights) /
                                slow_disk_bytes_per_second;
    if (t->settings.profile && !(t->reporter.profile = lk_profile_new(t->device)))
        return lk_error_status();
    LK_TRY(make_runner(t, *task));
    if (!(t->feeder = lk_feeder_new(t->comm, t->dataset ? &t->info : NULL, t->model->dtype,
                                    t->settings.exact, t->settings.data.x, t->settings.data.y)))
        return lk_error_status();
    LK_TRY(lk_steps_begin(t));
    if (!t->dataset || t->state.step >= t->state.total_steps || t->settings.dry_run)
        return LK_OK;
    lk_rows rows = lk_next_rows(t);
    lk_trainer_note_own(t, lk_runner_prepare(t->runner, &rows, t->state.step + 1));
    return LK_OK;
}

static lk_status open_logs(lk_trainer *t, bool resumes) {
    const lk_run_state *state = &t->state;
    if (!t->settings.out)
        return LK_OK;
    if (resumes)
        LK_TRY(
            lk_folder_advance(&t->saver.folder, state->step, state->best_step, t->settings.keep));
    LK_TRY(lk_metrics_open(
        &t->reporter.metrics, &t->saver.folder,
        (int64_t[LK_SPLITS]){state->step, state->evaluated_step, state->validated_step}));
    char *flags = lk_settings_text(&t->settings, false);
    lk_status status = flags
                           ? lk_tensorboard_settings(t->reporter.metrics.board, state->step, flags)
                           : LK_OUT_OF_MEMORY;
    free(flags);
    return status;
}

static void announce(lk_trainer *t, bool resumes) {
    const lk_optimizer *optimizer = t->optimizer;
    int64_t parameters = 0;
    for (int64_t i = 0; i < optimizer->segment_count; i++)
        parameters += optimizer->segment[i].is_statistic ? 0 : lk_count(optimizer->tensor[i]);
    int moments = (optimizer->first != LK_NONE) + (optimizer->second != LK_NONE) +
                  (optimizer->average != LK_NONE);
    double bytes = optimizer->lbfgs
                       ? lk_optimizer_memory_for(t->model, &optimizer->options).state
                       : moments * (double)optimizer->element * (double)optimizer->state_length;
    lk_console_line(&t->reporter.console,
                    "%" PRId64 " parameters; %.3g MB of optimizer state on rank 0", parameters,
                    1e-6 * bytes);
    int matrices = 0;
    for (size_t i = 0; i < t->model->count; i++)
        matrices += t->model->entry[i].is_adapter;
    if (matrices > 0)
        lk_console_line(&t->reporter.console, "Adapters of rank %" PRId64 " on %d layer%s%s",
                        t->settings.lora.rank, matrices / 2, matrices == 2 ? "" : "s",
                        t->state.frozen_bf16 ? ", whose weights are bfloat16" : "");
    if (resumes)
        lk_console_line(&t->reporter.console, "Continuing from %s",
                        lk_folder_checkpoint(&t->saver.folder, t->state.step).text);
}

static lk_status blame_model_size(const lk_trainer *t, lk_status status) {
    if (status != LK_OUT_OF_MEMORY)
        return status;
    lk_fail(status, "the model is too large: %s", lk_error());
    return lk_model_too_large(t->model);
}

static lk_status load_checkpoint(lk_trainer *t, const beginning *b) {
    lk_path path =
        t->rank == 0 ? lk_folder_checkpoint(&t->saver.folder, b->state.step) : (lk_path){""};
    bool lost = b->lost_frozen.text[0];
    LK_TRY(lk_checkpoint_load(path.text, t->optimizer, b->same_optimizer, !lost));
    if (!lost)
        return LK_OK;
    const char *source = t->settings.init ? t->settings.init : "the program";
    LK_TRY(lk_frozen_hash(&t->saver.frozen, t->optimizer));
    if (strcmp(t->saver.frozen.name.text, b->lost_frozen.text) != 0)
        return lk_fail(LK_BAD_INPUT, "%s. The weights of %s are not the same ones", b->fault,
                       source);
    if (t->rank == 0)
        lk_warn("%s. The run takes the same weights from %s", b->fault, source);
    return LK_OK;
}

static lk_status start(lk_trainer *t, const lk_task *task) {
    lk_task own = LK_TASK;
    lk_set_lazy(false);
    LK_TRY(blame_model_size(t, lk_trainer_check_program(t)));
    lk_status status = lk_read_options("lk_trainer_start", &own, sizeof own, task);
    if (status == LK_OK)
        status = lk_settings_refresh(&t->settings);
    if (status == LK_OK)
        status = lk_check_plan(t, &own);
    LK_TRY(
        lk_trainer_agree(t, status != LK_OK ? status : lk_apply_patterns(t->model, &t->settings)));

    beginning b = {.state = LK_NEW_RUN};
    LK_TRY(lk_trainer_agree(t, t->rank == 0 ? find_beginning(t, &b) : LK_OK));
    LK_TRY(lk_comm_broadcast(t->comm, "finding the checkpoint", &b, sizeof b, 0));
    LK_TRY(lk_trainer_agree(t, b.state.frozen_bf16 ? lk_model_narrow_frozen(t->model) : LK_OK));
    t->state = b.state;
    t->loop.first_step = t->progress.step = b.state.step;
    t->progress.test_loss = b.state.test_loss;
    t->progress.test_accuracy = b.state.test_accuracy;
    t->saver.unsaved = !b.resumes;
    LK_TRY(lk_bind_to_weights(t, b.resumes));

    bool dry = t->settings.dry_run;
    if (t->rank == 0)
        lk_warn_of_plan(t);
    if (t->rank == 0 && t->settings.local_batch_norm && !has_statistics(t->model))
        lk_warn("--batch-norm local has no effect: the model has no batch norm layer");
    if (dry)
        lk_dry_run_begin(t, b.resumes);

    LK_TRY(blame_model_size(t, make_optimizer(t)));
    if (t->rank == 0)
        lk_warn_of_idle_flags(t);
    LK_TRY(b.resumes ? load_checkpoint(t, &b) : LK_OK);
    t->loop.first_draws = lk_random_draws();
    LK_TRY(lk_trainer_agree(t, prepare_steps(t, &own)));
    if (dry && t->dataset) {
        lk_rows rows = lk_dataset_rows(t->comm, t->dataset, LK_TRAIN, 0, 0,
                                       lk_min64(t->settings.batch, t->info.rows[LK_TRAIN]));
        LK_TRY(lk_dry_run_end(t, &rows));
    }
    LK_TRY(lk_check_best(t));
    LK_TRY(lk_trainer_agree(t, t->rank == 0 ? open_logs(t, b.resumes) : LK_OK));
    LK_TRY(t->settings.out ? lk_saver_store_frozen(&t->saver, t->optimizer) : LK_OK);
    if (t->rank == 0 && !dry)
        announce(t, b.resumes);
    t->started = true;
    return LK_OK;
}

lk_status lk_trainer_start(lk_trainer *t, const lk_task *task) {
    if (!lk_trainer_usable(t))
        return lk_trainer_note(t, LK_OK);
    if (t->started)
        return lk_fail(LK_BAD_INPUT, "lk_trainer_start: the trainer has already started");
    return lk_trainer_note(t, start(t, task));
}
