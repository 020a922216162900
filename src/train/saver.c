#include "src/train/saver.h"

#include "comm/comm.h"
#include "src/optim/optimizer.h"
#include "src/predict/model_file.h"
#include "src/train/console.h"

#include <stdlib.h>

bool lk_saver_time_is_up(const lk_saver *saver) {
    double interval = saver->settings->checkpoint_every.seconds;
    return interval > 0 && lk_now() - saver->last_time >= interval;
}

bool lk_saver_step_is_due(const lk_saver *saver, int64_t step) {
    int64_t interval = saver->settings->checkpoint_every.steps;
    return interval > 0 && step % interval == 0;
}

void lk_saver_describe(lk_saver *saver, const lk_runner *runner, const lk_dataset_info *fields) {
    if (saver->described || !fields)
        return;
    saver->described = true;
    const lk_runner_options *o = &runner->options;
    lk_device *outer_device = lk_current_device();
    lk_use_device(o->device);
    saver->description = lk_describe_model(o->optimizer->model, &o->task, o->loss_options, fields);
    lk_use_device(outer_device);
    if (!saver->description)
        lk_warn("the checkpoints will hold the weights, but `lockstep predict` cannot run them: %s",
                lk_error());
    lk_error_clear();
}

static lk_state_part part_to_save(const lk_saver *saver, const lk_optimizer *optimizer) {
    /* A program that freezes weights itself may count on a checkpoint that stands alone. */
    const lk_settings *s = saver->settings;
    return (s->lora.rank || s->freeze) && !s->whole_checkpoints &&
                   lk_frozen_deserve_a_file(optimizer->model)
               ? LK_ALL_BUT_FROZEN
               : LK_ALL_STATE;
}

lk_status lk_saver_store_frozen(lk_saver *saver, const lk_optimizer *optimizer) {
    if (part_to_save(saver, optimizer) == LK_ALL_STATE)
        return LK_OK;
    return lk_frozen_save(&saver->frozen, optimizer, &saver->folder);
}

void lk_saver_look_ahead(lk_saver *saver, const lk_run_state *state,
                         const lk_optimizer *optimizer) {
    const lk_settings *s = saver->settings;
    if (saver->prepared || saver->snapshot.values || !s->out || s->blocking_checkpoints)
        return;
    lk_interval every = s->checkpoint_every;
    int64_t next = every.steps > 0 ? lk_round_up(state->step, every.steps) : -1;
    saver->prepared = next >= 0
                          ? next - state->step <= every.steps / 2 &&
                                (state->total_steps < 0 || next < state->total_steps)
                          : every.seconds > 0 && lk_now() - saver->last_time >= every.seconds / 2;
    if (saver->prepared)
        lk_save_job_prepare(&saver->snapshot, optimizer, part_to_save(saver, optimizer));
}

lk_status lk_saver_begin(lk_saver *saver, const lk_run_state *state, const lk_optimizer *optimizer,
                         int log, bool in_background) {
    LK_TRY(lk_saver_wait(saver));
    bool has_folder = lk_comm_rank(saver->comm) == 0;
    char *settings = has_folder ? lk_settings_text(saver->settings, false) : NULL;
    lk_status status = lk_comm_agree(saver->comm, !has_folder ? LK_OK
                                                  : settings  ? lk_folder_confirm(&saver->folder)
                                                              : LK_OUT_OF_MEMORY);
    if (status == LK_OK)
        status = lk_saver_store_frozen(saver, optimizer);
    lk_save_request request = {.contents = {state, optimizer, settings, saver->description,
                                            part_to_save(saver, optimizer),
                                            saver->frozen.name.text},
                               .folder = &saver->folder,
                               .keep = saver->settings->keep,
                               .log = log,
                               .snapshot = in_background ? &saver->snapshot : NULL};
    if (status == LK_OK)
        status = lk_save_job_begin(&request, &saver->job);
    saver->step = state->step;
    free(settings);
    return status;
}

lk_status lk_saver_check(lk_saver *saver, double *seconds) {
    lk_status status = saver->job ? lk_save_job_check(saver->job, &saver->longest_seconds) : LK_OK;
    *seconds = fmax(*seconds, saver->longest_seconds + saver->frozen.seconds);
    return status;
}

lk_status lk_saver_wait(lk_saver *saver) {
    lk_save_job *job = saver->job;
    saver->job = NULL;
    return job ? lk_save_job_end(job, &saver->longest_seconds) : LK_OK;
}

void lk_saver_free(lk_saver *saver) {
    lk_snapshot_free(&saver->snapshot);
    lk_folder_close(&saver->folder);
    free(saver->description);
}
