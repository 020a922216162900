/* The loop: after each step, evaluates, saves and ends when that is due. Every decision rests on
 * state that all ranks share. */
#include "src/io/model_file.h"
#include "src/train/trainer.h"

#include <inttypes.h>
#include <stdlib.h>

static bool out_of_patience(const lk_trainer *t) {
    return t->settings.patience > 0 && t->state.evaluations_since_best >= t->settings.patience;
}

static bool at_end(const lk_trainer *t) {
    return (t->state.total_steps >= 0 && t->state.step >= t->state.total_steps) ||
           out_of_patience(t);
}

static bool evaluation_due(const lk_trainer *t) {
    bool epoch_ended = t->state.row == 0 && t->state.epoch > 0;
    return !t->settings.no_eval && t->info.rows[LK_TEST] > 0 &&
           t->state.evaluated_step != t->state.step && (epoch_ended || at_end(t));
}

static lk_status evaluate(lk_trainer *t) {
    lk_evaluation result;
    LK_TRY(lk_evaluate(t, &result));
    if (t->stop_asked)
        return LK_OK;
    lk_run_state *state = &t->state;
    state->evaluated_step = state->step;
    t->progress.test_loss = state->test_loss = result.loss;
    t->progress.test_accuracy = state->test_accuracy = result.accuracy;
    state->evaluations_since_best++;
    if (result.loss < state->best_loss) {
        state->best_loss = result.loss;
        state->best_step = state->step;
        state->evaluations_since_best = 0;
        t->save_asked = true;
    }
    t->unsaved = true;
    bool of_text = t->info.x_dtype == LK_I32 && t->info.targets == LK_TARGETS_CLASSES;
    lk_console_evaluation(&t->console, &result, of_text);
    lk_trainer_note_own(t, lk_metrics_evaluation(&t->metrics, &result));
    return LK_OK;
}

static void describe_model(lk_trainer *t) {
    if (t->described || !t->knows_shapes)
        return;
    t->described = true;
    const lk_task *task = &t->passes.task;
    lk_device *outer_device = lk_current_device();
    lk_use_device(t->device);
    t->description = lk_describe_model(t->model, task->forward, task->context, &t->info);
    lk_use_device(outer_device);
    if (!t->description)
        lk_warn("the checkpoints will hold the weights, but `lockstep predict` cannot run them: %s",
                lk_error());
    lk_error_clear();
}

static lk_status save(lk_trainer *t) {
    const lk_run_state *state = &t->state;
    lk_path path = {""};
    char *settings = NULL;
    lk_status status = LK_OK;
    if (t->rank == 0) {
        describe_model(t);
        path = lk_folder_checkpoint(&t->folder, state->step);
        settings = lk_settings_text(&t->settings, false);
        status = settings ? lk_metrics_sync(&t->metrics) : LK_OUT_OF_MEMORY;
    }
    status = lk_trainer_agree(t, status);
    if (status == LK_OK)
        status = lk_checkpoint_save(path.text, state, settings, t->description, t->optimizer);
    if (status == LK_OK && t->rank == 0)
        status = lk_folder_advance(&t->folder, state->step, state->best_step, t->settings.keep);
    free(settings);
    return lk_trainer_agree(t, status);
}

lk_status lk_save_if_changed(lk_trainer *t) {
    LK_TRY(lk_settle_steps(t));
    double start = lk_now();
    if (t->unsaved && t->settings.out) {
        LK_TRY(save(t));
        t->stop.save_seconds = fmax(t->stop.save_seconds, lk_now() - start);
    }
    t->unsaved = t->save_asked = false;
    t->last_save_time = lk_now();
    return LK_OK;
}

static void announce_end(lk_trainer *t) {
    if (t->rank != 0) /* the others have neither a console nor the folder */
        return;
    const lk_run_state *state = &t->state;
    if (t->progress.finished && out_of_patience(t))
        lk_console_line(&t->console, "The test loss has not improved since step %" PRId64 ".",
                        state->best_step);
    const char *verb = t->progress.stopped ? "Stopped" : "Finished";
    if (!t->settings.out)
        lk_console_line(&t->console, "%s at step %" PRId64 ".", verb, state->step);
    else if (t->progress.stopped)
        lk_console_line(&t->console, "%s at step %" PRId64 "; the same command continues from %s",
                        verb, state->step, lk_folder_file(&t->folder, "latest.h5").text);
    else
        lk_console_line(&t->console, "%s at step %" PRId64 "; the model is %s", verb, state->step,
                        lk_folder_file(&t->folder, "latest.h5").text);
}

static lk_status do_what_is_due(lk_trainer *t) {
    int64_t interval = t->settings.checkpoint_every.steps;
    t->save_asked |= interval > 0 && t->state.step > t->first_step && t->state.step % interval == 0;
    if (!t->stop_asked && !t->save_asked && !evaluation_due(t) && !at_end(t))
        return LK_OK;
    LK_TRY(lk_settle_steps(t));
    double start = lk_now();
    if (evaluation_due(t) && !t->stop_asked)
        LK_TRY(evaluate(t));
    bool finished = at_end(t) && !evaluation_due(t);
    if (finished || t->stop_asked || t->save_asked)
        LK_TRY(lk_save_if_changed(t));
    t->console.paused_seconds += lk_now() - start;
    t->progress.finished = finished;
    t->progress.stopped = !finished && t->stop_asked;
    if (t->progress.finished || t->progress.stopped)
        announce_end(t);
    return LK_OK;
}

/* A resumed run may owe an evaluation, or be at its end already. */
static lk_status enter_loop(lk_trainer *t, const char *call) {
    if (!t->started)
        return lk_fail(LK_BAD_INPUT, "%s: call lk_trainer_start first", call);
    if (t->looping)
        return LK_OK;
    t->looping = true;
    t->console.start_time = t->last_save_time = lk_now();
    return do_what_is_due(t);
}

static bool goes_on(const lk_trainer *t) {
    return !t->progress.finished && !t->progress.stopped;
}

static lk_status train(lk_trainer *t, lk_batch batch) {
    lk_status status = lk_take_step(t, batch);
    return lk_trainer_note(t, status != LK_OK ? status : do_what_is_due(t));
}

bool lk_trainer_step(lk_trainer *t) {
    if (!lk_trainer_usable(t))
        return false;
    lk_status status =
        t->dataset ? enter_loop(t, "lk_trainer_step")
                   : lk_fail(LK_BAD_INPUT, "lk_trainer_step: call lk_trainer_data first, or give "
                                           "rows to lk_trainer_feed");
    return lk_trainer_note(t, status) == LK_OK && goes_on(t) && train(t, lk_next_batch(t)) == LK_OK;
}

lk_status lk_trainer_feed(lk_trainer *t, lk_tensor *x, lk_tensor *y) {
    if (!lk_trainer_usable(t))
        return lk_trainer_note(t, LK_OK);
    lk_batch batch;
    if (t->started)
        LK_TRY(lk_fed_batch(t, x, y, &batch));
    LK_TRY(lk_trainer_note(t, enter_loop(t, "lk_trainer_feed")));
    return goes_on(t) ? train(t, batch) : LK_OK;
}

lk_status lk_trainer_save(lk_trainer *t) {
    if (!lk_trainer_usable(t))
        return lk_trainer_note(t, LK_OK);
    if (!t->started || !t->settings.out)
        return lk_fail(LK_BAD_INPUT, "lk_trainer_save: %s",
                       t->started ? "there is no --out" : "call lk_trainer_start first");
    t->unsaved = true; /* the program may have changed the weights itself */
    return lk_trainer_note(t, lk_save_if_changed(t));
}
