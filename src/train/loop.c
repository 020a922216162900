/* The loop: after each step, evaluates, saves and ends when that is due. Every decision rests on
 * state that all ranks share. */
#include "src/train/trainer.h"

#include <inttypes.h>

static bool at_end(const lk_trainer *t) {
    return (t->state.total_steps >= 0 && t->state.step >= t->state.total_steps) ||
           lk_out_of_patience(&t->evaluator, &t->state);
}

static lk_split split_due(const lk_trainer *t) {
    return lk_split_due(&t->evaluator, &t->state, at_end(t));
}

/* Fed rows cannot be had again, so their evaluation is never cut short. Time limits also spare a
 * process's first work, or an evaluation longer than a job would never end. */
static lk_status evaluate(lk_trainer *t, const lk_rows *rows) {
    lk_run_state *state = &t->state;
    LK_TRY(lk_trainer_agree(t, LK_OK));
    bool stopped = false;
    lk_status status = lk_evaluator_run(&t->evaluator, t->runner, rows, state->step,
                                        rows->fed ? NULL : &t->loop.stop,
                                        state->step == t->loop.first_step, &stopped);
    lk_trainer_note_own(t, status);
    if (status != LK_OK)
        return lk_fail(status, "%s", t->message);
    t->loop.stop_asked |= stopped;
    double cuts = state->plateau.cuts;
    if (stopped || !lk_evaluator_enter(&t->evaluator, rows->split, state))
        return LK_OK;
    t->progress.test_loss = state->test_loss;
    t->progress.test_accuracy = state->test_accuracy;
    t->saver.unsaved = true;
    t->saver.asked |= state->best_step == state->step;
    lk_evaluation evaluation = {rows->split, state->step, &t->evaluator.latest[rows->split]};
    lk_trainer_note_own(t, lk_reporter_evaluation(&t->reporter, &evaluation));
    if (state->plateau.cuts != cuts)
        lk_console_line(&t->reporter.console, "A plateau: the learning rate is now %g.",
                        fmax(t->settings.lr * state->plateau.cuts, t->settings.min_lr));
    return LK_OK;
}

/* Unless it `waits`, the checkpoint is still being written when this returns. */
static lk_status save_if_changed(lk_trainer *t, bool waits) {
    lk_saver *saver = &t->saver;
    LK_TRY(lk_settle_steps(t));
    if (saver->unsaved && t->settings.out) {
        if (t->rank == 0)
            lk_saver_describe(saver, t->runner, lk_feeder_info(t->feeder));
        int log;
        LK_TRY(lk_trainer_agree(t, lk_metrics_flush(&t->reporter.metrics, &log)));
        LK_TRY(lk_saver_begin(saver, &t->state, t->optimizer, log, !waits));
    }
    LK_TRY(waits ? lk_saver_wait(saver) : LK_OK);
    saver->unsaved = saver->asked = false;
    saver->last_time = lk_now();
    return LK_OK;
}

lk_status lk_save_if_changed(lk_trainer *t) {
    return save_if_changed(t, true);
}

static void announce_end(lk_trainer *t) {
    if (t->rank != 0) /* the others have neither a console nor the folder */
        return;
    const lk_run_state *state = &t->state;
    bool ended_early =
        t->progress.finished && lk_out_of_patience(&t->evaluator, state) && state->best_step >= 0;
    if (ended_early)
        lk_console_line(&t->reporter.console, "The %s %s has not improved since step %" PRId64 ".",
                        lk_split_name(lk_watched_split(&t->evaluator)),
                        lk_goal_of(&t->settings).metric, state->best_step);
    if (t->progress.finished && t->settings.out && state->best_step >= 0 &&
        state->best_step != state->step)
        lk_console_line(&t->reporter.console,
                        "The last results are of step %" PRId64
                        "; lockstep evaluate gives those of %s, from step %" PRId64 ".",
                        state->step, lk_folder_file(&t->saver.folder, "best.h5").text,
                        state->best_step);
    const char *verb = t->progress.stopped ? "Stopped" : "Finished";
    if (!t->settings.out)
        lk_console_line(&t->reporter.console, "%s at step %" PRId64 ".", verb, state->step);
    else if (t->progress.stopped)
        lk_console_line(&t->reporter.console,
                        "%s at step %" PRId64 "; the same command continues from %s", verb,
                        state->step, lk_folder_file(&t->saver.folder, "latest.h5").text);
    else
        lk_console_line(
            &t->reporter.console, "%s at step %" PRId64 "; the model is %s", verb, state->step,
            lk_folder_file(&t->saver.folder, ended_early ? "best.h5" : "latest.h5").text);
}

static void end_pause(lk_trainer *t, double start) {
    t->reporter.console.paused_seconds += lk_now() - start;
    lk_pace_resume(&t->pace);
}

static lk_status do_what_is_due(lk_trainer *t) {
    lk_loop *loop = &t->loop;
    if (!loop->stop_asked && !t->saver.asked && split_due(t) == LK_TRAIN && !at_end(t))
        return LK_OK;
    LK_TRY(lk_settle_steps(t));
    double start = lk_now();
    for (lk_split split; !loop->stop_asked && (split = split_due(t)) != LK_TRAIN;) {
        lk_rows rows =
            lk_dataset_rows(t->comm, t->dataset, split, 0, 0, lk_split_rows(&t->info, split));
        LK_TRY(evaluate(t, &rows));
    }
    bool finished = at_end(t) && split_due(t) == LK_TRAIN;
    bool ends = finished || t->loop.stop_asked;
    if (ends || t->saver.asked)
        LK_TRY(save_if_changed(t, ends || t->settings.blocking_checkpoints));
    end_pause(t, start);
    t->progress.finished = finished;
    t->progress.stopped = !finished && t->loop.stop_asked;
    if (finished)
        lk_stop_nothing_to_save(&loop->stop);
    if (t->progress.finished || t->progress.stopped)
        announce_end(t);
    return LK_OK;
}

/* A resumed run may owe an evaluation, or be at its end already. */
static lk_status enter_loop(lk_trainer *t, const char *call) {
    if (!t->started)
        return lk_fail(LK_BAD_INPUT, "%s: call lk_trainer_start first", call);
    if (t->loop.entered)
        return LK_OK;
    t->loop.entered = true;
    t->reporter.console.start_time = t->saver.last_time = t->evaluator.last_time = lk_now();
    return do_what_is_due(t);
}

static bool goes_on(const lk_trainer *t) {
    return !t->progress.finished && !t->progress.stopped;
}

static lk_status train(lk_trainer *t, const lk_rows *rows) {
    if (t->settings.dry_run)
        return lk_dry_run_end(t, rows);
    bool first = t->progress.step == t->loop.first_step;
    LK_TRY(lk_take_step(t, rows));
    if (first && t->rank == 0)
        lk_warn_of_idle_dropout(t);
    lk_saver_look_ahead(&t->saver, &t->state, t->optimizer);
    t->saver.asked |= lk_saver_step_is_due(&t->saver, t->state.step);
    return do_what_is_due(t);
}

bool lk_trainer_step(lk_trainer *t) {
    if (!lk_trainer_enter(t))
        return false;
    lk_status status =
        t->dataset ? enter_loop(t, "lk_trainer_step")
                   : lk_fail(LK_BAD_INPUT, "lk_trainer_step: call lk_trainer_data first, or give "
                                           "rows to lk_trainer_feed");
    if (lk_trainer_note(t, status) != LK_OK || !goes_on(t))
        return false;
    lk_rows rows = lk_next_rows(t);
    return lk_trainer_note(t, train(t, &rows)) == LK_OK;
}

static lk_status evaluate_fed(lk_trainer *t, const lk_rows *rows) {
    LK_TRY(lk_settle_steps(t));
    double start = lk_now();
    LK_TRY(evaluate(t, rows));
    if (!isfinite(t->evaluator.latest[rows->split].loss) &&
        lk_check_fed_values(rows, false) != LK_OK) {
        lk_warn("step %" PRId64 ": the %s loss is not finite: %s", t->state.step,
                lk_split_name(rows->split), lk_error());
        lk_error_clear();
    }
    end_pause(t, start);
    return goes_on(t) ? do_what_is_due(t) : LK_OK;
}

static lk_status feed(lk_trainer *t, lk_split split, const lk_fed_field *fields,
                      bool fixed_shapes) {
    /* The error behind a NULL tensor comes back as this call's refusal, and so is reported. */
    bool has_null = false;
    for (const lk_fed_field *field = fields; field && field->name; field++)
        has_null |= !field->values;
    if (!(has_null ? lk_trainer_usable(t) : lk_trainer_enter(t)))
        return lk_trainer_note(t, LK_OK);
    lk_rows rows = {0};
    lk_status status =
        t->started ? lk_feeder_take(t->feeder, split, fields, fixed_shapes, &rows) : LK_OK;
    if (status != LK_OK)
        return lk_trainer_refuse(t, status);
    LK_TRY(lk_trainer_note(t, enter_loop(t, "lk_trainer_feed")));
    if (split == LK_TRAIN)
        return goes_on(t) ? lk_trainer_note(t, train(t, &rows)) : LK_OK;
    return t->progress.stopped || t->settings.no_eval || t->settings.dry_run
               ? LK_OK
               : lk_trainer_note(t, evaluate_fed(t, &rows));
}

lk_status lk_trainer_feed_fields(lk_trainer *t, lk_split split, const lk_fed_field *fields) {
    return feed(t, split, fields, false);
}

lk_status lk_trainer_feed(lk_trainer *t, lk_tensor *x, lk_tensor *y) {
    return feed(t, LK_TRAIN, (lk_fed_field[]){{"x", x, NULL}, {"y", y, NULL}, {0}}, true);
}

lk_status lk_trainer_save(lk_trainer *t) {
    if (!lk_trainer_enter(t))
        return lk_trainer_note(t, LK_OK);
    if (!t->started || !(t->settings.out || t->settings.dry_run))
        return lk_trainer_refuse(
            t, lk_fail(LK_BAD_INPUT, "lk_trainer_save: %s",
                       t->started ? "there is no --out" : "call lk_trainer_start first"));
    t->saver.unsaved = true; /* the program may have changed the weights itself */
    lk_status status = lk_save_if_changed(t);
    lk_pace_resume(&t->pace);
    return lk_trainer_note(t, status);
}
