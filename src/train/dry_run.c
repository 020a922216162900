/* --dry-run: what a run would take. The optimizer's state is counted but never made, and a pass
 * that can be recorded is never run, so a small machine can plan for a large one. */
#include "src/core/host.h"
#include "src/train/trainer.h"

#include <inttypes.h>

#define BYTES(count) lk_amount_text(count, "B").text

static void print_length(lk_trainer *t, lk_console *out, bool resumes) {
    const lk_settings *s = &t->settings;
    char batch[96] = "";
    if (t->dataset)
        snprintf(batch, sizeof batch, " of %" PRId64 " rows, %" PRId64 " to an epoch", s->batch,
                 lk_divide_up(t->info.rows[LK_TRAIN], s->batch));
    if (t->state.total_steps >= 0)
        lk_console_line(out, "steps: %" PRId64 "%s", t->state.total_steps, batch);
    if (resumes && t->rank == 0)
        lk_console_line(out, "It would continue from %s",
                        lk_folder_checkpoint(&t->saver.folder, t->state.step).text);
}

static lk_optimizer_memory model_memory(const lk_trainer *t) {
    lk_optimizer_options options = lk_settings_optimizer(&t->settings, t->comm);
    return lk_optimizer_memory_for(t->model, &options);
}

void lk_dry_run_begin(lk_trainer *t, bool resumes) {
    lk_console out = {.on = t->rank == 0};
    int64_t all = 0, trained = 0;
    for (const lk_model_entry *e = t->model->entry; e < t->model->entry + t->model->count; e++) {
        all += e->is_statistic ? 0 : lk_count(e->tensor);
        trained += e->tensor->requires_grad ? lk_count(e->tensor) : 0;
    }
    lk_optimizer_memory memory = model_memory(t);
    lk_console_line(&out, "Dry run: nothing is trained or written.");
    print_length(t, &out, resumes);
    lk_console_line(&out, "parameters: %" PRId64 ", of which %" PRId64 " are trained", all,
                    trained);
    lk_console_line(&out, "weights: %s; gradients: %s; optimizer state: %s%s",
                    BYTES(memory.weights), BYTES(memory.gradients), BYTES(memory.state),
                    memory.is_divided ? " for each rank" : "");
    t->settings.out = NULL;
    t->settings.profile = false;
    t->loop.entered = true;
}

lk_status lk_dry_run_end(lk_trainer *t, const lk_rows *rows) {
    lk_console out = {.on = t->rank == 0};
    lk_memory_use *use = &t->device->memory;
    int64_t before = use->peak_bytes = use->bytes_in_use, step = t->state.step + 1;
    LK_TRY(lk_trainer_agree(t, lk_runner_prepare(t->runner, rows, step)));
    double eager_ranks = !t->runner->options.task.replay;
    LK_TRY(lk_comm_sum(t->comm, "the dry run", &eager_ranks, 1));
    if (eager_ranks > 0)
        LK_TRY(lk_trainer_agree(t, lk_runner_differentiate(t->runner, rows, step)));

    lk_optimizer_memory memory = model_memory(t);
    double activations = (double)(use->peak_bytes - before);
    double total = memory.weights + memory.gradients + memory.state + activations;
    double flops = t->runner->flops_per_row * (double)rows->rows;
    lk_console_line(&out, "activations: %s", BYTES(activations));
    lk_console_line(&out, "memory for each rank: %s on %s, with %d rank%s", BYTES(total),
                    t->device->kind, t->ranks, t->ranks == 1 ? "" : "s");
    lk_console_line(&out, "arithmetic for each step: %s, over all ranks",
                    lk_amount_text(flops, "FLOP").text);
    double most = lk_host_memory(lk_comm_local_size(t->comm));
    if (t->rank == 0 && t->device->backend->host_memory && total > most)
        lk_warn("that does not fit here, where each rank can have %s", BYTES(most));
    t->progress.finished = true;
    return LK_OK;
}
