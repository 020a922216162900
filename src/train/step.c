/* One optimizer step, from this rank's rows to the report that all ranks act on alike. */
#include "src/parallel/parallel.h"
#include "src/train/trainer.h"

#include <inttypes.h>

static bool runs_ahead(const lk_trainer *t) {
    return !t->device->backend->host_memory;
}

lk_rows lk_next_rows(const lk_trainer *t) {
    return lk_dataset_rows(t->comm, t->dataset, LK_TRAIN, t->state.epoch, t->state.row,
                           lk_min64(t->settings.batch, t->info.rows[LK_TRAIN] - t->state.row));
}

static lk_status compute_gradients(lk_trainer *t, const lk_rows *rows, int64_t step) {
    lk_status status = lk_runner_differentiate(t->runner, rows, step);
    lk_trainer_note_own(t, status);
    /* Others may be waiting inside a collective pass, short of the exchange that would tell them.
     */
    return status != LK_OK && lk_runner_has_joint_passes(t->runner) ? lk_trainer_agree(t, LK_OK)
                                                                    : LK_OK;
}

static void set_requests(lk_trainer *t) {
    lk_trainer_note_own(t, lk_saver_check(&t->saver, &t->loop.stop.save_seconds));
    float *request = t->optimizer->control;
    request[0] = lk_stop_signalled(&t->loop.stop) || lk_stop_out_of_time(&t->loop.stop);
    request[LK_HEADER_SAVE - LK_HEADER_STOP] = lk_saver_time_is_up(&t->saver);
    request[LK_HEADER_EVALUATE - LK_HEADER_STOP] = lk_evaluator_time_is_up(&t->evaluator);
    request[LK_HEADER_COMPARE - LK_HEADER_STOP] = lk_pace_request(&t->pace);
    request[LK_HEADER_FAILED - LK_HEADER_STOP] = t->own_status != LK_OK;
}

static lk_status fetch_report(lk_trainer *t, const lk_pending_step *pending) {
    if (!runs_ahead(t))
        return LK_OK;
    lk_device *device = t->device;
    lk_span report = lk_span_of(t->optimizer->report);
    lk_fault fault =
        device->backend->copy(device->state, LK_STREAM_COMPUTE, LK_TO_HOST, report.buffer,
                              report.offset, pending->report, report.bytes);
    if (!fault)
        fault = device->backend->event_record(device->state, pending->event, LK_STREAM_COMPUTE);
    return lk_device_check(device, fault);
}

static lk_text find_bad_value(const lk_rows *rows, bool only_on_host) {
    lk_text found = {""};
    if (rows->fed && lk_check_fed_values(rows, only_on_host) != LK_OK)
        snprintf(found.text, sizeof found.text, "%s", lk_error());
    lk_error_clear();
    return found;
}

/* Collective. `rows` is NULL if they are gone. */
static lk_status blame_fed_rows(lk_trainer *t, const lk_pending_step *pending,
                                const lk_rows *rows) {
    lk_text found = rows ? find_bad_value(rows, false) : pending->bad_value;
    return lk_comm_agree(t->comm, found.text[0] ? lk_fail(LK_FAILED, "%s", found.text) : LK_OK);
}

/* A step with no targets is skipped too, but that is no fault. */
static lk_status check_finite(lk_trainer *t, const lk_pending_step *pending, const lk_rows *rows,
                              lk_step_result result) {
    int64_t step = pending->step;
    bool not_finite = result.skipped && (result.targets != 0 || !isfinite(result.grad_norm));
    t->state.skipped_in_a_row = not_finite ? t->state.skipped_in_a_row + 1 : 0;
    if (!not_finite)
        return LK_OK;
    const char *what = isfinite(result.loss) ? "a gradient or a statistic" : "the loss";
    /* A GPU turns a label that is out of range into NaN, and names it only when waited for. */
    if (runs_ahead(t))
        LK_TRY(lk_trainer_agree(t, lk_device_wait(t->device)));
    bool gives_up = t->state.skipped_in_a_row > t->settings.skip_nonfinite;
    if (gives_up && blame_fed_rows(t, pending, rows) != LK_OK)
        return lk_fail(LK_FAILED,
                       "step %" PRId64 ": %s is NaN or infinite, so all ranks stopped before the "
                       "update: %s. Mend or mask it, or see --skip-nonfinite",
                       step, what, lk_error());
    if (gives_up)
        return lk_fail(LK_FAILED,
                       "step %" PRId64 ": %s is NaN or infinite, so all ranks stopped before the "
                       "update. Lower --lr, or see --clip-norm and --skip-nonfinite",
                       step, what);
    if (t->rank == 0)
        lk_warn("step %" PRId64 ": %s is NaN or infinite, so all ranks skip the update", step,
                what);
    return LK_OK;
}

static bool may_run_out_of_patience(const lk_trainer *t) {
    return t->state.evaluations_since_best + 1 == t->settings.patience &&
           (!t->dataset || lk_evaluation_falls_due(&t->evaluator, &t->state));
}

/* `rows` are those of the newest step, or NULL. */
static lk_status settle_next(lk_trainer *t, const lk_rows *rows) {
    lk_pending_step *pending = &t->loop.pending[++t->loop.settled_step % 2];
    LK_TRY(lk_transport_await(t->optimizer->transport, "the gradient all-reduce", pending->event));
    double report[LK_REPORT_SLOTS];
    for (int i = 0; i < LK_REPORT_SLOTS; i++)
        report[i] = t->optimizer->dtype == LK_F64 ? ((double *)pending->report)[i]
                                                  : ((float *)pending->report)[i];
    if (report[LK_HEADER_FAILED] > 0)
        return lk_trainer_agree(t, LK_OK);
    t->loop.stop_asked |= report[LK_HEADER_STOP] > 0;
    t->saver.asked |= report[LK_HEADER_SAVE] > 0;
    t->evaluator.asked |= report[LK_HEADER_EVALUATE] > 0;
    t->pace.asked |= report[LK_HEADER_COMPARE] > 0;
    lk_step_result result = lk_step_result_of(report);
    LK_TRY(check_finite(t, pending, pending->step == t->state.step ? rows : NULL, result));
    t->progress.loss = result.loss;
    if (pending->logged) {
        lk_runner_name_loss(t->runner, result.loss, &pending->results);
        lk_results_move(&t->loop.logged, &pending->results);
    }
    lk_step_metrics metrics = {.step = pending->step,
                               .epoch = pending->epoch + 1,
                               .loss = result.loss,
                               .lr = pending->lr,
                               .grad_norm = result.grad_norm,
                               .skipped = result.skipped,
                               .results = pending->logged ? &t->loop.logged : NULL};
    bool logged =
        pending->logged || result.skipped || (t->evaluator.asked && may_run_out_of_patience(t));
    lk_work work = {(double)pending->rows, (double)pending->rows * (double)t->reporter.row_tokens,
                    pending->flops};
    lk_trainer_note_own(
        t, lk_reporter_step(&t->reporter, &metrics, work, t->state.total_steps, logged));
    return LK_OK;
}

lk_status lk_settle_steps(lk_trainer *t) {
    while (t->loop.settled_step < t->state.step)
        LK_TRY(settle_next(t, NULL));
    return LK_OK;
}

static void move_on(lk_trainer *t, const lk_rows *rows) {
    t->progress.step = ++t->state.step;
    t->saver.unsaved = true;
    if (!rows->fed && (t->state.row += rows->rows) == t->info.rows[LK_TRAIN]) {
        t->state.epoch++;
        t->state.row = 0;
    }
}

lk_status lk_take_step(lk_trainer *t, const lk_rows *rows) {
    const lk_settings *s = &t->settings;
    lk_profile *profile = t->reporter.profile;
    double start = lk_now();
    int64_t step = t->state.step + 1;
    lk_pending_step *pending = &t->loop.pending[step % 2];
    pending->step = step;
    pending->epoch = t->state.epoch;
    pending->rows = rows->rows;
    lk_rate_plan rates = lk_settings_rates(s, t->state.total_steps);
    pending->lr = lk_rate_at(&rates, step, t->state.plateau.cuts);

    lk_pace_time_kernels(&t->pace, true);
    lk_profile_phase(profile, LK_PHASE_MODEL);
    if (t->optimizer->lbfgs) /* between steps, the weights are the best so far */
        lk_trainer_note_own(t, lk_lbfgs_try(t->optimizer->lbfgs, pending->lr));
    lk_status status = compute_gradients(t, rows, step);
    pending->flops = t->runner->flops_per_row * (double)rows->rows;
    set_requests(t);
    lk_profile_phase(profile, LK_PHASE_COMMUNICATION);
    if (status == LK_OK)
        status = lk_optimizer_reduce(t->optimizer);
    lk_profile_phase(profile, LK_PHASE_OPTIMIZER);
    if (status == LK_OK)
        status = lk_optimizer_update(t->optimizer, pending->lr);
    lk_profile_end_step(profile);
    lk_pace_time_kernels(&t->pace, false);
    LK_TRY(status);
    LK_TRY(fetch_report(t, pending));
    move_on(t, rows);
    if (runs_ahead(t)) /* the rows will be gone when this step's loss is known */
        pending->bad_value = find_bad_value(rows, true);
    if ((pending->logged = step % s->log_every == 0 || step == t->state.total_steps ||
                           may_run_out_of_patience(t)))
        LK_TRY(lk_runner_step_results(t->runner, &pending->results));
    while (t->loop.settled_step < step - runs_ahead(t))
        LK_TRY(settle_next(t, rows));
    t->loop.stop.step_seconds = fmax(lk_now() - start, 0.9 * t->loop.stop.step_seconds);
    return lk_pace_count_step(&t->pace, step);
}

lk_status lk_steps_begin(lk_trainer *t) {
    lk_device *device = t->device;
    t->loop.settled_step = t->state.step;
    t->pace = (lk_pace){.comm = t->comm,
                        .console = &t->reporter.console,
                        .interval = t->ranks > 1 ? t->settings.compare_ranks_every : 0,
                        .times_kernels = runs_ahead(t) && !t->reporter.profile};
    for (lk_pending_step *pending = t->loop.pending; pending < t->loop.pending + 2; pending++) {
        void *report = NULL;
        if (runs_ahead(t)) {
            LK_TRY(lk_device_check(device,
                                   device->backend->event_new(device->state, &pending->event)));
            LK_TRY(lk_device_check(device,
                                   device->backend->allocate_pinned(
                                       device->state, LK_REPORT_SLOTS * sizeof(double), &report)));
        }
        if (!(pending->report = runs_ahead(t) ? report : lk_data(t->optimizer->report)))
            return lk_fail(LK_OUT_OF_MEMORY, "out of pinned host memory");
    }
    return LK_OK;
}

void lk_steps_end(lk_trainer *t) {
    lk_results_free(&t->loop.logged);
    lk_results_free(&t->loop.pending[0].results);
    lk_results_free(&t->loop.pending[1].results);
    for (lk_pending_step *pending = t->loop.pending; pending < t->loop.pending + 2; pending++) {
        if (!pending->event)
            continue;
        const lk_backend *backend = t->device->backend;
        /* Memory that a copy may still reach is left; it can only follow a failure. */
        if (lk_transport_await(t->optimizer->transport, "the last step", pending->event) != LK_OK)
            return;
        backend->event_free(t->device->state, pending->event);
        if (pending->report)
            backend->release_pinned(t->device->state, pending->report);
    }
}
