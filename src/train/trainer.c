/* Makes a trainer, keeps its first failure, and ends it. */
#include "src/train/trainer.h"

#include "lockstep/random.h"
#include "src/core/generate.h"
#include "src/io/h5.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

lk_status lk_trainer_note(lk_trainer *t, lk_status status) {
    if (!t)
        return lk_null_argument();
    if (t->only_help)
        return lk_fail(LK_BAD_INPUT, "only --help was asked for");
    if (t->status == LK_OK && status != LK_OK) {
        t->status = status;
        snprintf(t->message, sizeof t->message, "%s", lk_error());
    }
    if (t->status != LK_OK)
        return lk_fail(t->status, "%s", t->message);
    lk_error_clear();
    return LK_OK;
}

void lk_trainer_note_own(lk_trainer *t, lk_status status) {
    if (status == LK_OK || t->own_status != LK_OK)
        return;
    t->own_status = status;
    bool needs_advice = status == LK_OUT_OF_MEMORY && !strstr(lk_error(), "--micro-batch");
    snprintf(t->message, sizeof t->message, "%.1900s%s", lk_error(),
             needs_advice ? "; a smaller --micro-batch needs less memory" : "");
}

lk_status lk_trainer_agree(lk_trainer *t, lk_status status) {
    if (t->own_status != LK_OK)
        status = lk_fail(t->own_status, "%s", t->message);
    return lk_comm_agree(t->comm, status);
}

lk_status lk_trainer_check_program(lk_trainer *t) {
    return lk_trainer_agree(t, lk_error_status());
}

bool lk_trainer_enter(lk_trainer *t) {
    if (!lk_trainer_usable(t))
        return false;
    if (lk_error_status() == LK_OK)
        return true;
    bool refused =
        t->refusal.text[0] && strncmp(lk_error(), t->refusal.text, sizeof t->refusal.text - 1) == 0;
    if (t->started && !refused && t->program_status == LK_OK) {
        t->program_status = lk_error_status();
        snprintf(t->program_message, sizeof t->program_message, "%s", lk_error());
        if (t->rank == 0)
            lk_warn("a call of the program failed after step %" PRId64
                    "; the run goes on, but will end with that error",
                    t->state.step);
    }
    return true;
}

lk_status lk_trainer_refuse(lk_trainer *t, lk_status status) {
    snprintf(t->refusal.text, sizeof t->refusal.text, "%s", lk_error());
    return status;
}

static bool given(const lk_trainer *t, const char *flag) {
    return lk_flags_find(&t->settings.table, flag)->given;
}

lk_status lk_trainer_check_out(const lk_trainer *t) {
    if (!t->guest && !t->settings.out && !t->settings.dry_run)
        return lk_fail(LK_BAD_INPUT, "--out must name the run's folder; see --help");
    return LK_OK;
}

static lk_status read_flags(lk_trainer *t, int argc, char **argv,
                            const lk_trainer_options *options) {
    LK_TRY(lk_settings_init(&t->settings, options->flags, options->defaults));
    t->only_help = lk_flags_ask_for_help(argc, argv);
    if (t->only_help && t->rank == 0) {
        if (options->about)
            printf("%s\n\n", options->about);
        printf("Usage: [mpirun -np N] %s --data FILE --out DIR [FLAG...]\n",
               program_invocation_short_name);
        lk_flags_print_help(&t->settings.table, stdout);
    }
    if (t->only_help)
        return LK_OK;
    LK_TRY(lk_settings_parse(&t->settings, argc, argv));
    /* Without data, the program may not mean to train; lk_trainer_start asks again. */
    return t->settings.data.path ? lk_trainer_check_out(t) : LK_OK;
}

static lk_status check_same_flags(lk_trainer *t) {
    char *text = lk_settings_text(&t->settings, true);
    lk_status status = lk_comm_same(t->comm, "their flags", text ? text : "");
    free(text);
    return status;
}

/* OMP_NUM_THREADS may lower the rank's share of the cores, but not raise it. */
static lk_status choose_threads(lk_trainer *t, int *threads) {
    char hint[256];
    LK_TRY(lk_comm_threads(t->comm, threads, hint, sizeof hint));
    const char *variable = getenv("OMP_NUM_THREADS");
    long wished = variable ? strtol(variable, NULL, 10) : 0;
    if (t->settings.threads > 0)
        *threads = (int)t->settings.threads;
    else if (wished > 0 && wished < *threads)
        *threads = (int)wished;
    if (hint[0] && t->device == lk_cpu())
        lk_console_line(&t->reporter.console, "Hint: %s", hint);
    return lk_comm_agree(t->comm, lk_set_threads(*threads));
}

static lk_status print_placement(lk_trainer *t, int threads) {
    lk_text mine = {""}, *all = lk_allocate((size_t)t->ranks, sizeof mine);
    snprintf(mine.text, sizeof mine.text, "%s (%.100s), %d thread%s", t->device->name,
             t->device->facts.description, threads, threads == 1 ? "" : "s");
    lk_status status = lk_comm_agree(t->comm, all ? LK_OK : LK_OUT_OF_MEMORY);
    if (status == LK_OK)
        status = lk_comm_gather_all(t->comm, "listing the ranks", &mine, sizeof mine, all);
    for (int rank = 0; status == LK_OK && rank < t->ranks; rank++)
        lk_console_line(&t->reporter.console, "rank %d of %d on %s: %s", rank, t->ranks,
                        lk_comm_host(t->comm, rank), all[rank].text);
    free(all);
    return status;
}

static lk_status take_over_process(lk_trainer *t) {
    int threads;
    LK_TRY(choose_threads(t, &threads));
    lk_device *cpu = lk_cpu();
    cpu->backend->flush_denormals(cpu->state);
    lk_set_precision(t->settings.precision);
    lk_stop_take_signals(&t->loop.stop); /* again: MPI and OpenCL drivers replace handlers */
    if (!t->settings.out)                /* then it cannot train; it may generate text, say */
        lk_stop_nothing_to_save(&t->loop.stop);
    return print_placement(t, threads);
}

static lk_status settle_in(lk_trainer *t) {
    const lk_settings *s = &t->settings;
    if (!t->guest || given(t, "timeout"))
        LK_TRY(lk_comm_set_timeout(t->comm, s->timeout));
    LK_TRY(check_same_flags(t));
    t->model->dtype = s->precision == LK_PRECISION_FP64 ? LK_F64 : LK_F32;
    LK_TRY(lk_plan_sharing(t));
    if (t->rank == 0 && !s->quiet)
        lk_console_open(&t->reporter.console, given(t, "log-every"),
                        lk_goal_of(&t->settings).metric);
    if (!t->guest || given(t, "transport"))
        LK_TRY(lk_comm_choose_transport(t->comm, lk_setting(s, "transport")));
    t->device = t->guest && !given(t, "device") ? lk_current_device()
                                                : lk_comm_device(t->comm, lk_setting(s, "device"));
    LK_TRY(lk_use_device(t->device));
    lk_seed((uint64_t)s->seed);
    if (!t->guest)
        return take_over_process(t);
    return s->threads > 0 ? lk_set_threads((int)s->threads) : LK_OK;
}

static lk_status set_up(lk_trainer *t, int argc, char **argv,
                        const lk_trainer_options *given_options) {
    double start = lk_now();
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    LK_TRY(lk_read_options("lk_trainer_new", &options, sizeof options, given_options));
    t->guest = options.comm != NULL;
    if (!t->guest) {
        lk_stop_take_signals(&t->loop.stop);
        H5dont_atexit(); /* after a failed write, HDF5's own clean-up would crash */
    }
    t->comm = t->saver.comm = t->guest ? options.comm : lk_comm_world();
    t->rank = lk_comm_rank(t->comm);
    t->ranks = lk_comm_size(t->comm);
    if (!t->comm)
        return lk_error_status();
    t->model = lk_model_new();
    LK_TRY(
        lk_comm_agree(t->comm, t->model ? read_flags(t, argc, argv, &options) : LK_OUT_OF_MEMORY));
    if (!t->guest || t->settings.time_limit > 0)
        lk_stop_set_deadline(&t->loop.stop, start, t->settings.time_limit);
    return t->only_help ? LK_OK : settle_in(t);
}

lk_trainer *lk_trainer_new(int argc, char **argv, const lk_trainer_options *options) {
    lk_trainer *t = lk_allocate(1, sizeof *t);
    if (!t)
        return NULL;
    t->progress = (lk_progress){.loss = NAN, .test_loss = NAN, .test_accuracy = NAN};
    t->evaluator = (lk_evaluator){.settings = &t->settings, .data = &t->info};
    t->saver.settings = &t->settings;
    lk_trainer_note(t, set_up(t, argc, argv, options));
    return t;
}

static lk_text summarize_fields(const lk_dataset_info *info, bool targets) {
    lk_text list = {""};
    for (int i = 0; i < info->field_count; i++) {
        const lk_field_info *field = info->fields[i];
        char item[LK_NAME_BYTES + sizeof(lk_text)];
        snprintf(item, sizeof item, "%s %s", field->name, lk_shape_text(field->shape).text);
        if (field->is_target == targets)
            lk_append_name(&list, item);
    }
    return list;
}

static void announce_data(lk_trainer *t) {
    const lk_dataset_info *info = &t->info;
    const lk_dataset_options *options = &t->settings.data;
    lk_text inputs = lk_shape_text(info->x_shape), targets, validation = {""};
    if (options->input_fields) {
        inputs = summarize_fields(info, false);
        targets = summarize_fields(info, true);
    } else if (info->targets == LK_TARGETS_CLASSES) {
        snprintf(targets.text, sizeof targets.text, "%" PRId64 " classes", info->classes);
    } else {
        snprintf(targets.text, sizeof targets.text, "values %.180s",
                 lk_shape_text(info->y_shape).text);
    }
    if (info->validation_rows > 0)
        snprintf(validation.text, sizeof validation.text, ", %" PRId64 " validation",
                 info->validation_rows);
    lk_console_line(&t->reporter.console,
                    "%s: %" PRId64 " training%s and %" PRId64 " test rows of %s%s%s", options->path,
                    info->rows[LK_TRAIN], validation.text, info->rows[LK_TEST], inputs.text,
                    targets.text[0] ? ", to " : "", targets.text);
}

static lk_status open_data(lk_trainer *t, int64_t context, const char *inputs,
                           const char *targets) {
    if (t->dataset || t->started)
        return lk_fail(LK_BAD_INPUT, "lk_trainer_data: call it once, before lk_trainer_start");
    LK_TRY(lk_trainer_check_program(t));
    lk_dataset_options *options = &t->settings.data;
    LK_TRY(lk_comm_agree(t->comm, options->path ? LK_OK
                                                : lk_fail(LK_BAD_INPUT, "--data must name a "
                                                                        "dataset; see --help")));
    options->context = context;
    options->input_fields = inputs;
    options->target_fields = targets;
    if (!(t->dataset = lk_dataset_open(t->comm, options)))
        return lk_error_status();
    const lk_dataset_info *info = lk_dataset_describe(t->dataset);
    t->info = *info;
    t->reporter.row_tokens = context;
    for (const char *line = info->warning, *end; line && t->rank == 0;
         line = *end ? end + 1 : NULL) {
        end = strchrnul(line, '\n');
        lk_warn("%.*s", (int)(end - line), line);
    }
    if (info->targets == LK_TARGETS_CLASSES && info->classes == 1 && t->rank == 0)
        lk_warn("every target in %s is 0: with one class there is nothing to learn", options->path);
    announce_data(t);
    return LK_OK;
}

const lk_dataset_info *lk_trainer_data(lk_trainer *t, int64_t context) {
    lk_status status = lk_trainer_usable(t) ? open_data(t, context, NULL, NULL) : LK_OK;
    return lk_trainer_note(t, status) == LK_OK ? &t->info : NULL;
}

const lk_dataset_info *lk_trainer_packed_text(lk_trainer *t, int64_t context) {
    if (t)
        t->settings.data.pack = true;
    return lk_trainer_data(t, context);
}

const lk_dataset_info *lk_trainer_fields(lk_trainer *t, const char *inputs, const char *targets) {
    lk_status status =
        lk_trainer_usable(t) ? open_data(t, 0, inputs ? inputs : "", targets) : LK_OK;
    return lk_trainer_note(t, status) == LK_OK ? &t->info : NULL;
}

static lk_status open_grid(lk_trainer *t, int64_t unroll) {
    lk_dataset_options *options = &t->settings.data;
    if (options->classes || options->targets == LK_TARGETS_CLASSES)
        return lk_fail(LK_BAD_INPUT, "%s does not work with fields on a grid",
                       options->classes ? "--classes" : "--task classes");
    if (options->standardize && !options->standardize_channels) {
        lk_console_line(&t->reporter.console, "On a grid, --standardize is --standardize-channels");
        options->standardize = false;
        options->standardize_channels = true;
    }
    options->on_grid = true;
    options->targets = LK_TARGETS_VALUES;
    options->unroll = unroll;
    return open_data(t, 0, NULL, NULL);
}

const lk_dataset_info *lk_trainer_grid(lk_trainer *t, int64_t unroll) {
    lk_status status = lk_trainer_usable(t) ? open_grid(t, unroll) : LK_OK;
    return lk_trainer_note(t, status) == LK_OK ? &t->info : NULL;
}

lk_model *lk_trainer_model(lk_trainer *t) {
    return lk_trainer_usable(t) ? t->model : NULL;
}

lk_comm *lk_trainer_comm(lk_trainer *t) {
    return t ? t->comm : NULL;
}

const char *lk_trainer_flag(lk_trainer *t, const char *name) {
    lk_flag_spec *spec = t && name ? lk_flags_find(&t->settings.table, name) : NULL;
    if (spec)
        spec->asked = true;
    return spec ? spec->text : NULL;
}

double lk_trainer_dropout(const lk_trainer *t) {
    lk_flag_spec *spec = t ? lk_flags_find(&t->settings.table, "dropout") : NULL;
    if (spec)
        spec->asked = true;
    return t ? t->settings.dropout : 0;
}

const lk_progress *lk_trainer_progress(lk_trainer *t) {
    static const lk_progress none = {.loss = NAN, .test_loss = NAN, .test_accuracy = NAN};
    return t ? &t->progress : &none;
}

double lk_trainer_metric(const lk_trainer *t, lk_split split, const char *name) {
    if (!t || !name || (unsigned)split >= LK_SPLITS)
        return NAN;
    return lk_results_value(split == LK_TRAIN ? &t->loop.logged : &t->evaluator.latest[split],
                            name);
}

/* The program's own failure does not cost it the steps it has taken. */
static lk_status conclude(lk_trainer *t) {
    if (t->program_status != LK_OK)
        lk_fail(t->program_status, "%s", t->program_message);
    lk_status program_status = lk_trainer_check_program(t);
    char message[sizeof t->message];
    snprintf(message, sizeof message, "%s", lk_error());
    lk_status status = t->started ? lk_save_if_changed(t) : LK_OK;
    if (program_status != LK_OK)
        return lk_fail(program_status, "%s", message);
    LK_TRY(status);
    if (!t->started && !t->dataset && t->rank == 0)
        lk_warn_of_unused_flags(&t->settings);
    LK_TRY(lk_pace_conclude(&t->pace, t->state.step));
    LK_TRY(lk_trainer_agree(t, lk_reporter_conclude(&t->reporter, t->comm, &t->saver.folder)));
    bool ended = t->started && !t->progress.stopped && !t->settings.dry_run;
    return ended ? lk_check_last_evaluation(&t->evaluator, &t->state) : LK_OK;
}

static void free_trainer(lk_trainer *t) {
    lk_saver_wait(&t->saver); /* a run that has failed keeps the checkpoint from before that */
    lk_set_lazy(false);
    lk_reporter_free(&t->reporter);
    lk_steps_end(t);
    lk_runner_free(t->runner);
    lk_feeder_free(t->feeder);
    lk_evaluator_free(&t->evaluator);
    lk_optimizer_free(t->optimizer);
    lk_model_free(t->model);
    lk_saver_free(&t->saver);
    if (t->dataset)
        lk_dataset_close(t->dataset);
    if (!t->guest)
        lk_comm_free(t->comm);
    lk_stop_return_signals(&t->loop.stop, t->progress.stopped);
    lk_flags_free(&t->settings.table);
    free(t);
}

int lk_trainer_finish(lk_trainer *t) {
    enum { EXIT_BAD_INPUT = 2, EXIT_STOPPED = 75 };
    if (!t) {
        lk_print_error(lk_error());
        return EXIT_FAILURE;
    }
    if (lk_trainer_usable(t))
        lk_trainer_note(t, conclude(t));
    lk_status status = t->status;
    char message[sizeof t->message];
    memcpy(message, t->message, sizeof message);
    if (status != LK_OK && t->rank == 0)
        lk_print_error(message);
    int exit_status = t->progress.stopped ? EXIT_STOPPED : EXIT_SUCCESS;
    free_trainer(t);
    lk_error_clear();
    if (status == LK_OK)
        return exit_status;
    lk_fail(status, "%s", message);
    return status == LK_BAD_INPUT || status == LK_UNSUPPORTED ? EXIT_BAD_INPUT : EXIT_FAILURE;
}
