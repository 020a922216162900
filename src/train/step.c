/* One optimizer step, from this rank's rows to the report that all ranks act on alike. */
#include "lockstep/random.h"
#include "src/parallel/parallel.h"
#include "src/train/trainer.h"

#include <inttypes.h>

static bool runs_ahead(const lk_trainer *t) {
    return !t->device->backend->host_memory;
}

lk_batch lk_next_batch(const lk_trainer *t) {
    lk_batch batch = {.rows = lk_min64(t->settings.batch, t->info.rows[LK_TRAIN] - t->state.row)};
    lk_comm_split_rows(t->comm, batch.rows, &batch.first, &batch.count);
    batch.most = lk_divide_up(batch.rows, t->ranks);
    return batch;
}

int64_t lk_pass_rows(const lk_trainer *t) {
    const lk_settings *s = &t->settings;
    int64_t share = s->exact ? s->batch : lk_divide_up(s->batch, t->ranks);
    return s->micro_batch > 0 ? lk_min64(s->micro_batch, share) : share;
}

static lk_status copy_fed_rows(lk_tensor *input, lk_tensor *fed, int64_t first) {
    lk_tensor *rows = lk_strided(fed, input->shape, fed->stride, first * fed->stride[0]);
    lk_status status = lk_assign(input, rows);
    lk_free(rows);
    return status;
}

/* `first` is a place in the global batch. */
static lk_status train_on_rows(lk_trainer *t, const lk_batch *batch, int64_t first, int64_t count,
                               bool last) {
    lk_seed((uint64_t)t->settings.seed);
    lk_random_position(t->state.step + 1, first, count);
    lk_pass *pass = lk_passes_get(&t->passes, LK_TRAIN, count);
    if (!pass)
        return lk_error_status();
    lk_profile_phase(t->profile, LK_PHASE_DATA);
    if (batch->x) {
        LK_TRY(copy_fed_rows(pass->input[LK_INPUT_X], batch->x, first - batch->first));
        LK_TRY(copy_fed_rows(pass->input[LK_INPUT_Y], batch->y, first - batch->first));
    } else {
        LK_TRY(lk_upload_rows(&t->upload, pass, t->state.epoch, t->state.row + first));
    }
    lk_profile_phase(t->profile, LK_PHASE_MODEL);
    lk_random_position(t->state.step + 1, first, count); /* a recording may have drawn */
    lk_optimizer_begin_pass(t->optimizer, last);
    lk_comm_heartbeat(t->comm);
    /* Every rank has a full micro-batch in all passes but the last. */
    if (pass->program && !batch->x)
        lk_program_set_occasion(pass->program, last ? 2 + batch->rows : 1);
    return lk_pass_run(&t->passes, pass);
}

/* Where passes are collective, a rank that has run out of rows keeps the others company. */
static lk_status run_own_part(lk_trainer *t, const lk_batch *batch) {
    int64_t size = t->settings.micro_batch > 0 ? t->settings.micro_batch : lk_max64(batch->most, 1);
    int64_t passes = lk_divide_up(t->passes.statistics_comm ? batch->most : batch->count, size);
    for (int64_t i = 0; i < passes; i++) {
        int64_t done = lk_min64(i * size, batch->count);
        LK_TRY(train_on_rows(t, batch, batch->first + done, lk_min64(size, batch->count - done),
                             i == passes - 1));
    }
    return LK_OK;
}

/* The micro-batches are the same on any number of ranks. After a failure the rest count as zero,
 * so that the exchange still takes place. */
static lk_status run_exact_part(lk_trainer *t, const lk_batch *batch) {
    int64_t size = t->settings.micro_batch, first, count;
    lk_exact_sum_begin(t->optimizer->exact, lk_divide_up(batch->rows, size), &first, &count);
    lk_status status = LK_OK;
    for (int64_t i = first; i < first + count; i++) {
        if (status == LK_OK)
            status =
                train_on_rows(t, batch, i * size, lk_min64(size, batch->rows - i * size), false);
        LK_TRY(lk_exact_sum_take(t->optimizer->exact));
    }
    return status;
}

static lk_status compute_gradients(lk_trainer *t, const lk_batch *batch) {
    lk_status status = t->optimizer->exact ? run_exact_part(t, batch) : run_own_part(t, batch);
    lk_trainer_note_own(t, status);
    /* Others may be waiting inside a collective pass, short of the exchange that would tell them.
     */
    return status != LK_OK && t->passes.statistics_comm ? lk_trainer_agree(t, LK_OK) : LK_OK;
}

static void set_requests(lk_trainer *t) {
    double interval = t->settings.checkpoint_every.seconds;
    float *request = t->optimizer->control;
    request[0] = lk_stop_signalled(&t->stop) || lk_stop_out_of_time(&t->stop);
    request[LK_HEADER_SAVE - LK_HEADER_STOP] =
        interval > 0 && lk_now() - t->last_save_time >= interval;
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

/* A step with no targets is skipped too, but that is no fault. */
static lk_status check_finite(lk_trainer *t, int64_t step, lk_step_result result) {
    bool not_finite = result.skipped && (result.targets != 0 || !isfinite(result.grad_norm));
    t->state.skipped_in_a_row = not_finite ? t->state.skipped_in_a_row + 1 : 0;
    if (!not_finite)
        return LK_OK;
    const char *what = isfinite(result.loss) ? "a gradient or a statistic" : "the loss";
    /* A GPU turns a label that is out of range into NaN, and names it only when waited for. */
    if (runs_ahead(t))
        LK_TRY(lk_trainer_agree(t, lk_device_wait(t->device)));
    if (t->state.skipped_in_a_row > t->settings.skip_nonfinite)
        return lk_fail(LK_FAILED,
                       "step %" PRId64 ": %s is NaN or infinite, so all ranks stopped before the "
                       "update. Lower --lr, or see --clip-norm and --skip-nonfinite",
                       step, what);
    if (t->rank == 0)
        lk_warn("step %" PRId64 ": %s is NaN or infinite, so all ranks skip the update", step,
                what);
    return LK_OK;
}

/* With --patience, that depends on an evaluation which is yet to come. */
static bool may_be_last(const lk_trainer *t, int64_t step) {
    bool ends_epoch = step == t->state.step && t->state.row == 0;
    return step == t->state.total_steps ||
           (ends_epoch && t->state.evaluations_since_best + 1 == t->settings.patience);
}

static lk_status settle_next(lk_trainer *t) {
    const lk_pending_step *pending = &t->pending[++t->settled_step % 2];
    LK_TRY(lk_transport_await(t->optimizer->transport, "the gradient all-reduce", pending->event));
    if (pending->report[LK_HEADER_FAILED] > 0)
        return lk_trainer_agree(t, LK_OK);
    t->stop_asked |= pending->report[LK_HEADER_STOP] > 0;
    t->save_asked |= pending->report[LK_HEADER_SAVE] > 0;
    lk_step_result result = lk_step_result_of(pending->report);
    LK_TRY(check_finite(t, pending->step, result));
    t->progress.loss = result.loss;

    lk_step_metrics metrics = {.step = pending->step,
                               .epoch = pending->epoch + 1,
                               .loss = result.loss,
                               .lr = pending->lr,
                               .grad_norm = result.grad_norm,
                               .skipped = result.skipped};
    bool logged = pending->step % t->settings.log_every == 0 || result.skipped ||
                  may_be_last(t, pending->step);
    lk_console_step(&t->console, &metrics, pending->rows, t->state.total_steps, logged);
    if (logged)
        lk_trainer_note_own(t, lk_metrics_step(&t->metrics, &metrics));
    return LK_OK;
}

lk_status lk_settle_steps(lk_trainer *t) {
    while (t->settled_step < t->state.step)
        LK_TRY(settle_next(t));
    return LK_OK;
}

static void move_on(lk_trainer *t, const lk_batch *batch) {
    t->progress.step = ++t->state.step;
    t->unsaved = true;
    if (!batch->x && (t->state.row += batch->rows) == t->info.rows[LK_TRAIN]) {
        t->state.epoch++;
        t->state.row = 0;
    }
}

lk_status lk_take_step(lk_trainer *t, lk_batch batch) {
    const lk_settings *s = &t->settings;
    double start = lk_now();
    int64_t step = t->state.step + 1;
    lk_pending_step *pending = &t->pending[step % 2];
    pending->step = step;
    pending->epoch = t->state.epoch;
    pending->rows = batch.rows;
    pending->lr = s->lr * lk_schedule_factor(s->schedule, step, s->warmup, t->state.total_steps);

    lk_profile_phase(t->profile, LK_PHASE_MODEL);
    lk_status status = compute_gradients(t, &batch);
    set_requests(t);
    lk_profile_phase(t->profile, LK_PHASE_COMMUNICATION);
    if (status == LK_OK)
        status = lk_optimizer_reduce(t->optimizer);
    lk_profile_phase(t->profile, LK_PHASE_OPTIMIZER);
    if (status == LK_OK)
        status = lk_optimizer_update(t->optimizer, pending->lr);
    lk_profile_end_step(t->profile);
    LK_TRY(status);
    LK_TRY(fetch_report(t, pending));
    move_on(t, &batch);
    while (t->settled_step < step - runs_ahead(t))
        LK_TRY(settle_next(t));
    t->stop.step_seconds = fmax(lk_now() - start, 0.9 * t->stop.step_seconds);
    return LK_OK;
}

lk_status lk_steps_begin(lk_trainer *t) {
    lk_device *device = t->device;
    t->settled_step = t->state.step;
    for (lk_pending_step *pending = t->pending; pending < t->pending + 2; pending++) {
        void *report = NULL;
        if (runs_ahead(t)) {
            LK_TRY(lk_device_check(device,
                                   device->backend->event_new(device->state, &pending->event)));
            LK_TRY(lk_device_check(device,
                                   device->backend->allocate_pinned(
                                       device->state, LK_REPORT_SLOTS * sizeof(float), &report)));
        }
        if (!(pending->report = runs_ahead(t) ? report : lk_data(t->optimizer->report)))
            return lk_fail(LK_OUT_OF_MEMORY, "out of pinned host memory");
    }
    return LK_OK;
}

void lk_steps_end(lk_trainer *t) {
    for (lk_pending_step *pending = t->pending; pending < t->pending + 2; pending++) {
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
