/* Runs the task on one part of a batch. */
#include "lockstep/autograd.h"
#include "lockstep/random.h"
#include "src/core/generate.h"
#include "src/core/host.h"
#include "src/graph/recompute.h"
#include "src/optim/optimizer.h"
#include "src/parallel/parallel.h"
#include "src/task/hash.h"
#include "src/task/runner.h"

#include <stdlib.h>
#include <string.h>

lk_runner *lk_runner_new(const lk_runner_options *options) {
    lk_transport *transport = lk_transport_for(options->comm, options->device);
    lk_runner *runner = transport ? lk_allocate(1, sizeof *runner) : NULL;
    if (runner && options->exact && lk_fix_order(true) != LK_OK) {
        free(runner);
        return NULL;
    }
    if (runner) {
        runner->options = *options;
        runner->upload = (lk_upload){options->device, transport, .turn = 0};
        runner->warned_of_sums = runner->warned_of_change = runner->warned_of_gradient =
            lk_comm_rank(options->comm) > 0;
    }
    return runner;
}

void lk_runner_free(lk_runner *runner) {
    if (!runner)
        return;
    if (runner->options.exact)
        lk_fix_order(false);
    lk_upload_free(&runner->upload);
    lk_passes_clear(runner);
    lk_program_free(runner->company.program);
    lk_arena_free(&runner->arena);
    lk_ledger_free(&runner->step_ledger);
    lk_expression_free(&runner->training.expression);
    lk_expression_free(&runner->evaluation.expression);
    free(runner->options.loss_options.class_weights);
    free(runner);
}

bool lk_runner_is_divided(const lk_runner *runner) {
    return runner->options.optimizer && runner->options.optimizer->divides_model;
}

lk_status lk_runner_serve(lk_runner *runner) {
    return lk_runner_is_divided(runner)
               ? lk_keep_company(runner->options.optimizer, &runner->company, &runner->arena)
               : LK_OK;
}

void lk_runner_check_split(lk_runner *runner, const lk_layout *layout, bool changed) {
    const char *consequence = "so it depends on how the batch is split between ranks and "
                              "micro-batches";
    if (!runner->is_split)
        return;
    if (changed)
        lk_warn_once(
            &runner->warned_of_change,
            "the loss or a metric is not made of the same means in every call, %s. Keep a term "
            "that is not wanted, and multiply it by 0",
            consequence);
    if (layout->expression.suspect)
        lk_warn_once(
            &runner->warned_of_sums,
            "the loss or a metric has an %s of the batch that seems to be no mean, %s. See "
            "lk_mean and lk_mean_loss",
            layout->expression.suspect, consequence);
    if (layout->mixing_op)
        lk_warn_once(&runner->warned_of_sums,
                     "the task mixes the batch's rows in lk_%s, %s. Reduce each row on its own, or "
                     "go on from single numbers such as lk_mean's",
                     layout->mixing_op, consequence);
}

/* The thread's settings, which a guest must not leave changed. */
typedef struct {
    lk_device *device;
    lk_precision precision;
    lk_comm *statistics_comm;
    lk_activation_policy activations;
} outer_settings;

static lk_status enter(const lk_runner *runner, lk_pass *pass, outer_settings *outer) {
    const lk_runner_options *o = &runner->options;
    LK_TRY(lk_pool_enter(pass->program ? &pass->pool : &pass->temporaries));
    lk_activation_policy activations = o->recompute ? LK_RECOMPUTE
                                       : o->exact   ? LK_KEEP_IN_CHUNKS
                                                    : LK_KEEP_ACTIVATIONS;
    *outer = (outer_settings){lk_current_device(), lk_set_precision(o->precision),
                              lk_share_statistics(o->statistics_comm),
                              lk_use_activation_policy(activations)};
    lk_use_device(o->device);
    if (!pass->training)
        lk_eval_begin();
    return LK_OK;
}

static void leave(const lk_pass *pass, const outer_settings *outer) {
    if (!pass->training)
        lk_eval_end();
    lk_use_activation_policy(outer->activations);
    lk_share_statistics(outer->statistics_comm);
    lk_set_precision(outer->precision);
    lk_use_device(outer->device);
    lk_pool_leave();
}

/* Makes `*slot` a tensor of `shape` that lasts as long as the pass, or NULL if it is not wanted. */
static lk_status provide(const lk_runner *runner, lk_pass *pass, lk_tensor **slot, bool wanted,
                         lk_shape shape) {
    if (wanted && *slot && lk_shape_equal((*slot)->shape, shape))
        return LK_OK;
    lk_free(*slot);
    *slot = NULL;
    if (wanted)
        *slot = lk_pool_adopt(&pass->pool, lk_new_lasting_zeros(runner->options.device, shape,
                                                                runner->options.dtype));
    return *slot || !wanted ? LK_OK : lk_error_status();
}

static lk_status check_training(lk_runner *runner, const lk_batch *batch, int64_t rows) {
    const lk_layout *layout = batch->layout;
    const lk_loss_options *options = &batch->loss_options;
    if (layout->terms == 0)
        return lk_fail(LK_BAD_INPUT, "the task gives no loss term; see lk_batch_loss");
    if (runner->agreed.names && layout->names != runner->agreed.names)
        return lk_fail(LK_BAD_INPUT, "the task's terms and metrics are not those of its first "
                                     "step; keep a term that is not wanted, with a weight of 0");
    if (!batch->took_loss_options && (options->class_weights || options->label_smoothing > 0))
        return lk_fail(LK_BAD_INPUT, "%s is for the default loss of labels, which is not in use",
                       options->class_weights ? "--class-weights" : "--label-smoothing");
    for (const lk_declared_result *r = layout->result; r < layout->result + layout->count; r++)
        if (r->kind == LK_TERM && layout->terms > 1 && rows > 0 && !r->tensor->requires_grad)
            lk_warn_once(&runner->warned_of_gradient,
                         "the loss term %s has no gradient, so it trains nothing", r->name);
    return LK_OK;
}

/* A loss that is not the agreed one stays within its part. */
static bool combines(const lk_runner *runner, const lk_layout *layout) {
    const lk_agreement *agreed = &runner->agreed;
    if (!agreed->names)
        return !layout->loss_is_mean;
    return agreed->loss_leaves > 0 && layout->loss_signature == agreed->loss_signature;
}

static lk_status call_task(lk_runner *runner, lk_pass *pass) {
    lk_layout *layout = pass->training ? &runner->training : &runner->evaluation;
    pass->flops = 0;
    lk_batch batch;
    batch.input = pass->input;
    batch.inputs = pass->inputs;
    batch.loss_options = runner->options.loss_options;
    batch.layout = layout;
    batch.only_outputs = false;
    uint64_t blocks_before = lk_blocks_begun();
    LK_TRY(lk_batch_run(&batch, &runner->options.task));
    if (runner->options.recompute && pass->training && pass->rows > 0 &&
        lk_blocks_begun() == blocks_before)
        return lk_fail(LK_BAD_INPUT, "--recompute would save nothing, since this model marks no "
                                     "block; see lk_block_begin");
    LK_TRY(lk_layout_finish(layout, pass->rows, pass->fixed_shapes,
                            !pass->training && runner->opaque_evaluation));
    if (pass->training)
        LK_TRY(check_training(runner, &batch, pass->rows));
    pass->signature = layout->signature;
    pass->loss_signature = layout->loss_signature;
    bool combined = pass->training && combines(runner, layout);
    bool reported = !pass->training || lk_layout_has_more(layout) || runner->agreed.has_more;
    LK_TRY(provide(runner, pass, &pass->totals, combined, LK_SHAPE(2, layout->loss_leaves)));
    LK_TRY(provide(runner, pass, &pass->sums, combined || reported, LK_SHAPE(layout->width)));
    return pass->sums ? lk_layout_write(layout, pass->sums) : LK_OK;
}

/* Where parts are combined, each weighs what its rows do. */
static lk_status differentiate(lk_runner *runner, lk_pass *pass) {
    lk_layout *layout = &runner->training;
    bool by_rows = pass->totals || runner->agreed.loss_leaves > 0;
    if (pass->totals)
        LK_TRY(lk_expression_rebuild(&layout->expression, layout->loss_nodes, pass->sums,
                                     pass->totals));
    lk_tensor *loss = lk_layout_loss(layout, pass->totals);
    LK_TRY(lk_check_values(loss));
    if (by_rows || layout->loss_is_mean)
        lk_hold(&loss->targets, by_rows ? NULL : layout->loss_count);
    return lk_optimizer_differentiate(runner->options.optimizer, loss, pass->rows);
}

static lk_status under_settings(lk_runner *runner, lk_pass *pass,
                                lk_status (*work)(lk_runner *, lk_pass *)) {
    outer_settings outer;
    LK_TRY(enter(runner, pass, &outer));
    lk_hooks()->flops = &pass->flops;
    lk_status status = work(runner, pass);
    lk_hooks()->flops = NULL;
    leave(pass, &outer);
    return status;
}

static void note_flops(lk_runner *runner, const lk_pass *pass) {
    if (pass->training && pass->rows > 0)
        runner->flops_per_row = pass->flops / (double)pass->rows;
}

static lk_status record_once(lk_runner *runner, lk_pass *pass, lk_fresh_values *fresh) {
    lk_program_free(pass->program);
    if (!(pass->program = lk_program_new()))
        return lk_error_status();
    *fresh = (lk_fresh_values){0};
    lk_watch_fresh_values(fresh);
    lk_record_into(pass->program);
    lk_status status = under_settings(runner, pass, call_task);
    pass->task_length = lk_program_length(pass->program);
    /* Unless something comes between the two, backward replays all, as one CUDA graph. */
    pass->forward_length = pass->totals || !pass->training ? pass->task_length : 0;
    if (status == LK_OK && pass->training)
        status = under_settings(runner, pass, differentiate);
    lk_record_into(NULL);
    int64_t unfused = lk_program_length(pass->program);
    lk_program_fuse(pass->program, pass->forward_length);
    pass->task_length -= unfused - lk_program_length(pass->program);
    lk_watch_fresh_values(NULL);
    note_flops(runner, pass);
    LK_TRY(status);
    /* Chains depend on the number of rows, so they come after the weave, which must not. */
    if (lk_runner_is_divided(runner))
        LK_TRY(lk_weave(runner->options.optimizer, pass->program, &pass->forward_length,
                        pass->script));
    if (!pass->forward_length)
        return lk_program_chain(pass->program, &pass->task_length, runner->options.exact);
    LK_TRY(lk_program_chain(pass->program, &pass->forward_length, runner->options.exact));
    pass->task_length = pass->forward_length;
    return LK_OK;
}

/* A task may make a table in its first call and keep it. Only a second call tells that from values
 * that are new each time. */
static lk_status record(lk_runner *runner, lk_pass *pass) {
    lk_fresh_values fresh = {0};
    lk_status status = record_once(runner, pass, &fresh);
    if (status == LK_OK && (fresh.drew || fresh.copied_data) &&
        !lk_program_touched_host(pass->program)) {
        /* Once it is planned, a result that the task has kept from it is refused. */
        LK_TRY(lk_program_plan(pass->program, &runner->arena));
        status = record_once(runner, pass, &fresh);
    }
    if (!pass->program || !(lk_program_touched_host(pass->program) || fresh.copied_data))
        return status != LK_OK ? status : lk_program_plan(pass->program, &runner->arena);
    const char *cause = fresh.copied_data
                            ? "calls lk_from_data"
                            : "reads or writes a tensor's values, or draws a permutation";
    if (lk_runner_is_divided(runner))
        return lk_fail(LK_BAD_INPUT,
                       "--shard-model needs a task that can be replayed, but the "
                       "model's code %s",
                       cause);
    bool quiet = lk_comm_rank(runner->options.comm) != 0;
    lk_warn_once(&quiet,
                 "the model's code %s, so it is called at every step instead of being "
                 "replayed, which is slower",
                 cause);
    lk_program_free(pass->program);
    pass->program = NULL;
    runner->options.task.replay = false;
    lk_error_clear();
    return LK_OK;
}

static lk_status make_pass(lk_runner *runner, lk_pass *pass, const lk_rows *rows) {
    if (!(pass->input = lk_allocate((size_t)rows->field_count, sizeof *pass->input)))
        return lk_error_status();
    pass->inputs = rows->field_count;
    LK_TRY(lk_pool_enter(&pass->pool));
    lk_status status = LK_OK;
    for (int i = 0; status == LK_OK && i < pass->inputs; i++)
        status = lk_batch_input_new(&pass->input[i], rows->fields[i], runner->options.device,
                                    pass->rows);
    lk_pool_leave();
    LK_TRY(status);
    return runner->options.task.replay ? record(runner, pass) : LK_OK;
}

static void free_pass(lk_pass *pass) {
    lk_program_free(pass->program);
    lk_pool_clear(&pass->temporaries);
    lk_pool_clear(&pass->pool);
    free(pass->input);
    free(pass->script[0].cue);
    free(pass->script[1].cue);
    *pass = (lk_pass){0};
}

void lk_passes_clear(lk_runner *runner) {
    for (size_t i = 0; i < LK_LENGTH(runner->pass); i++)
        free_pass(&runner->pass[i]);
}

/* The fields' names and types never change within a run. */
static uint64_t form_of(const lk_rows *rows) {
    uint64_t form = rows->fixed_shapes;
    for (int i = 0; i < rows->field_count; i++)
        form = lk_hash_shape(2 * form + rows->fields[i]->masked, rows->fields[i]->shape);
    return form;
}

/* An evaluation draws from steps that training never reaches. */
static void set_random_position(const lk_runner *runner, const lk_rows *rows, int64_t step,
                                int64_t first, int64_t count) {
    lk_seed(runner->options.seed);
    lk_random_position(rows->trains ? step : ~step, first, count);
}

lk_pass *lk_pass_for(lk_runner *runner, const lk_rows *rows, int64_t step, int64_t first,
                     int64_t count) {
    bool training = rows->trains;
    uint64_t form = form_of(rows);
    lk_pass *oldest = runner->pass;
    for (lk_pass *pass = runner->pass; pass < runner->pass + LK_LENGTH(runner->pass); pass++) {
        if (pass->last_use && pass->training == training && pass->rows == count &&
            pass->form == form) {
            pass->last_use = ++runner->uses;
            return pass;
        }
        if (pass->last_use < oldest->last_use)
            oldest = pass;
    }
    free_pass(oldest);
    *oldest = (lk_pass){training, rows->fixed_shapes, count, form, .last_use = ++runner->uses};
    set_random_position(runner, rows, step, first, count);
    if (make_pass(runner, oldest, rows) == LK_OK)
        return oldest;
    free_pass(oldest);
    return NULL;
}

static lk_status replay(lk_runner *runner, lk_pass *pass, bool backward) {
    int64_t first = backward ? pass->done : 0;
    int64_t end = backward ? lk_program_length(pass->program) : pass->done;
    if (!lk_runner_is_divided(runner))
        return lk_program_run(pass->program, first, end);
    return lk_run_woven(runner->options.optimizer, &pass->script[backward], pass->program, first,
                        end);
}

static lk_status forward(lk_runner *runner, lk_pass *pass, const lk_rows *rows, int64_t step,
                         int64_t first) {
    const lk_runner_options *o = &runner->options;
    bool tells = o->loading && pass->training;
    if (tells)
        o->loading(o->loading_context, true);
    LK_TRY(lk_upload_rows(&runner->upload, rows, first, pass->input));
    if (tells)
        o->loading(o->loading_context, false);
    set_random_position(runner, rows, step, first, pass->rows);
    lk_comm_heartbeat(o->comm);
    if (!pass->program)
        return under_settings(runner, pass, call_task);
    pass->done = pass->forward_length;
    /* The ranks compare their tasks next. One that cannot replay gets there only through forward's
     * collectives. */
    if (lk_runner_has_joint_passes(runner) && !runner->agreed.names)
        pass->done = lk_max64(pass->done, pass->task_length);
    return pass->done ? replay(runner, pass, false) : LK_OK;
}

lk_pass *lk_pass_forward(lk_runner *runner, const lk_rows *rows, int64_t step, int64_t first,
                         int64_t count) {
    lk_pass *pass = lk_pass_for(runner, rows, step, first, count);
    if (!pass || forward(runner, pass, rows, step, first) == LK_OK)
        return pass;
    lk_pass_end(pass);
    return NULL;
}

lk_status lk_pass_backward(lk_runner *runner, lk_pass *pass) {
    lk_status status =
        pass->program ? replay(runner, pass, true) : under_settings(runner, pass, differentiate);
    lk_pass_end(pass);
    note_flops(runner, pass);
    return status;
}

void lk_pass_end(lk_pass *pass) {
    if (pass)
        lk_pool_clear(&pass->temporaries);
}
