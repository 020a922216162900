/* The gradients of one step, from this rank's parts of the batch.
 *
 * A loss that is not one mean needs all parts' means before any backward pass. A rank with one part
 * pauses between its forward and backward. A rank with more runs forward on all but the first
 * beforehand, and again when their turn comes, since their activations are what must not be kept.
 */
#include "comm/comm.h"
#include "src/ops/common.h"
#include "src/optim/optimizer.h"
#include "src/task/runner.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    lk_runner *runner;
    const lk_rows *rows;
    int64_t step;
    int64_t size, parts;       /* this rank's parts have `size` rows, or what is left, */
    int64_t first, end;        /* of these places in the batch */
    int64_t first_slot, slots; /* under --exact: its first part among those of all ranks */
    int64_t stride;            /* from one of its parts to the next, among those */
    lk_pass *waiting;          /* the first part's, if its forward has run */
    lk_tensor *totals;
    lk_status status; /* the first failure; after it, parts count as zero */
} job;

/* The ranks that divide a model take their parts in turn, so that each round's gradients reach
 * their owners in the order of the exact sum. */
static void take_turns(job *j, const lk_team *sharers) {
    j->stride = sharers->size;
    j->first_slot += sharers->index;
    j->parts = lk_divide_up(lk_max64(j->parts - sharers->index, 0), j->stride);
}

bool lk_runner_has_joint_passes(const lk_runner *runner) {
    return runner->options.statistics_comm && !lk_runner_is_divided(runner);
}

static job plan(lk_runner *runner, const lk_rows *rows, int64_t step) {
    const lk_runner_options *o = &runner->options;
    job j = {runner,     rows,       step, .first = rows->first, .end = rows->first + rows->count,
             .slots = 1, .stride = 1};
    j.size = o->micro_batch > 0 ? o->micro_batch : lk_max64(rows->most, 1);
    if (o->exact) { /* the parts are the same on any number of ranks */
        j.slots = lk_divide_up(rows->rows, j.size);
        lk_exact_sum_begin(o->optimizer->exact, j.slots, &j.first_slot, &j.parts);
        if (lk_runner_is_divided(runner))
            take_turns(&j, &o->optimizer->sharers);
        j.first = j.first_slot * j.size;
        j.end = rows->rows;
    } else { /* where passes are joint, a rank without rows keeps the others company */
        j.parts =
            lk_divide_up(lk_runner_has_joint_passes(runner) ? rows->most : rows->count, j.size);
    }
    runner->is_split |= rows->rows > lk_min64(j.size, o->exact ? rows->rows : rows->most);
    return j;
}

static bool note(job *j, lk_status status) {
    if (j->status == LK_OK)
        j->status = status;
    return j->status == LK_OK;
}

static lk_pass *forward(job *j, int64_t part) {
    if (j->status != LK_OK)
        return NULL;
    int64_t first = lk_min64(j->first + part * j->stride * j->size, j->end);
    lk_pass *pass =
        lk_pass_forward(j->runner, j->rows, j->step, first, lk_min64(j->size, j->end - first));
    note(j, pass ? LK_OK : lk_null_argument());
    return pass;
}

/* Other ranks may be inside a collective pass, short of any exchange. */
static bool must_leave(const job *j) {
    return j->status != LK_OK && lk_runner_has_joint_passes(j->runner);
}

static void drop_waiting(job *j) {
    lk_pass_end(j->waiting);
    j->waiting = NULL;
}

/* Parts that run forward twice must be observed once. */
static void forget_observations(job *j) {
    const lk_runner_options *o = &j->runner->options;
    if (o->has_statistics)
        note(j, lk_fill(o->optimizer->gradients, 0));
}

static lk_agreement own_proposal(const job *j) {
    lk_agreement mine = {0};
    const lk_layout *layout = &j->runner->training;
    if (!j->waiting)
        return mine;
    mine = (lk_agreement){layout->names, layout->loss_signature,
                          layout->loss_is_mean ? 0 : layout->loss_leaves,
                          lk_layout_has_more(layout), ""};
    memcpy(mine.only_term, layout->result->name, sizeof mine.only_term);
    return mine;
}

/* Ranks may differ in a loss that is one mean. If they differ in another, each keeps to its own. */
static lk_status choose(const lk_agreement *all, int ranks, lk_agreement *chosen, bool *differ) {
    bool combined = false;
    *chosen = (lk_agreement){0};
    *differ = false;
    for (int rank = 0; rank < ranks; rank++) {
        if (!all[rank].names)
            continue;
        if (!chosen->names)
            *chosen = all[rank];
        if (all[rank].names != chosen->names)
            return lk_fail(LK_BAD_INPUT,
                           "the task's terms and metrics on rank %d are not those "
                           "on the ranks before it",
                           rank);
        chosen->has_more |= all[rank].has_more;
        combined |= all[rank].loss_leaves > 0;
        *differ |= all[rank].loss_signature != chosen->loss_signature ||
                   all[rank].loss_leaves != chosen->loss_leaves;
    }
    *differ &= combined;
    chosen->loss_leaves = *differ ? 0 : chosen->loss_leaves;
    return LK_OK;
}

static lk_status agree(job *j) {
    lk_runner *runner = j->runner;
    lk_comm *comm = runner->options.comm;
    int ranks = lk_comm_size(comm);
    lk_agreement mine = own_proposal(j), chosen, *all = lk_allocate((size_t)ranks, sizeof mine);
    bool differ = false;
    lk_status status =
        all ? lk_comm_gather_all(comm, "comparing the tasks", &mine, sizeof mine, all)
            : lk_error_status();
    if (status == LK_OK)
        status = choose(all, ranks, &chosen, &differ);
    free(all);
    LK_TRY(status);
    runner->agreed = chosen;
    if (!differ)
        return LK_OK;
    lk_runner_check_split(runner, &runner->training, true);
    drop_waiting(j);
    lk_passes_clear(runner);
    forget_observations(j);
    return LK_OK;
}

/* `table` is [slots, 2, leaves], as for lk_expression_rebuild. */
static lk_status add_means(const job *j, lk_tensor *table, const lk_pass *pass, int64_t part) {
    if (!pass || !pass->totals)
        return LK_OK;
    lk_shape shape = LK_SHAPE(lk_size(table, 2));
    int64_t place =
        (j->runner->options.exact ? j->first_slot + part * j->stride : 0) * 2 * shape.size[0];
    lk_scope scope;
    lk_scope_open(&scope);
    lk_tensor *values = lk_strided(pass->sums, shape, (int64_t[]){2}, 0);
    lk_tensor *counts = lk_strided(pass->sums, shape, (int64_t[]){2}, 1);
    lk_status status =
        lk_accumulate(lk_strided(table, shape, NULL, place),
                      lk_mapped(LK_FORMULA_weigh, table->dtype, values, counts, 0), 1);
    if (status == LK_OK)
        status = lk_accumulate(lk_strided(table, shape, NULL, place + shape.size[0]), counts, 1);
    lk_scope_close(&scope, NULL);
    return status;
}

/* Under --exact each part has a slot of its own among zeros, so the all-reduce only moves them. */
static lk_status combine_means(job *j, lk_tensor *table) {
    LK_TRY(lk_check_values(table));
    if (j->parts > 1 || lk_runner_is_divided(j->runner)) {
        drop_waiting(j);
        for (int64_t part = 1; part < j->parts; part++) {
            lk_pass *pass = forward(j, part);
            note(j, add_means(j, table, pass, part));
            lk_pass_end(pass);
        }
        forget_observations(j);
        LK_TRY(lk_runner_serve(j->runner));
    }
    if (j->parts > 0 && !j->waiting)
        j->waiting = forward(j, 0);
    note(j, add_means(j, table, j->waiting, 0));
    if (must_leave(j))
        return j->status;
    LK_TRY(lk_runner_serve(j->runner));
    LK_TRY(lk_all_reduce(j->runner->options.comm, table));
    j->totals = lk_sum_axis(table, 0);
    note(j, lk_check_values(j->totals));
    return LK_OK;
}

static lk_status backward(job *j, lk_pass *pass, bool last) {
    lk_runner *runner = j->runner;
    const lk_agreement *agreed = &runner->agreed;
    bool as_agreed = agreed->loss_leaves > 0 ? pass->totals != NULL
                                             : pass->loss_signature == agreed->loss_signature ||
                                                   runner->training.loss_is_mean;
    lk_runner_check_split(runner, &runner->training, !as_agreed);
    if (pass->totals)
        LK_TRY(lk_copy(pass->totals, j->totals));
    lk_optimizer_begin_pass(runner->options.optimizer, last);
    /* Of a dataset, every rank has a full micro-batch in all parts but the last. */
    if (pass->program && !j->rows->fed && !pass->totals)
        lk_program_set_occasion(pass->program, last ? 2 + j->rows->rows : 1);
    LK_TRY(lk_pass_backward(runner, pass));
    if (!agreed->has_more || !pass->sums)
        return LK_OK;
    return lk_ledger_add(&runner->step_ledger, pass->sums, pass->signature, j->parts);
}

static lk_status run_parts(job *j) {
    const lk_runner_options *o = &j->runner->options;
    for (int64_t part = 0; part < j->parts; part++) {
        if (!j->waiting)
            j->waiting = forward(j, part);
        if (j->waiting && j->status == LK_OK)
            note(j, backward(j, j->waiting, !o->exact && part == j->parts - 1));
        drop_waiting(j);
        if (o->exact && !lk_runner_is_divided(j->runner))
            LK_TRY(lk_exact_sum_take(o->optimizer->exact));
    }
    return lk_runner_serve(j->runner);
}

static lk_status run(job *j) {
    lk_runner *runner = j->runner;
    if (!runner->agreed.names) {
        j->waiting = j->parts > 0 ? forward(j, 0) : NULL;
        if (must_leave(j))
            return j->status;
        LK_TRY(lk_runner_serve(runner));
        note(j, agree(j));
    }
    int64_t leaves = runner->agreed.loss_leaves;
    if (leaves > 0 && j->rows->rows > 0) {
        lk_tensor *table = lk_full_on(runner->options.device, LK_SHAPE(j->slots, 2, leaves),
                                      runner->options.dtype, 0);
        note(j, combine_means(j, table));
        lk_free(table);
    }
    return run_parts(j);
}

lk_status lk_runner_differentiate(lk_runner *runner, const lk_rows *rows, int64_t step) {
    job j = plan(runner, rows, step);
    lk_ledger_clear(&runner->step_ledger);
    runner->step_ledger.first_place = j.first_slot;
    runner->step_ledger.stride = j.stride > 1 ? j.stride : 0;
    note(&j, run(&j));
    lk_free(j.totals);
    return j.status;
}

lk_status lk_runner_prepare(lk_runner *runner, const lk_rows *rows, int64_t step) {
    job j = plan(runner, rows, step);
    int64_t count = lk_min64(j.size, j.end - j.first);
    if (j.parts == 0 || count <= 0)
        return LK_OK;
    return lk_pass_for(runner, rows, step, j.first, count) ? LK_OK : lk_error_status();
}

lk_status lk_runner_step_results(lk_runner *runner, lk_results *results) {
    const lk_runner_options *o = &runner->options;
    lk_results_free(results);
    if (!runner->agreed.has_more)
        return LK_OK;
    LK_TRY(
        lk_ledger_settle(&runner->step_ledger, o->comm, &runner->training, o->exact, LK_OK, NULL));
    return lk_ledger_results(&runner->step_ledger, o->comm, &runner->training, results);
}

void lk_runner_name_loss(const lk_runner *runner, double loss, lk_results *results) {
    const lk_agreement *agreed = &runner->agreed;
    results->loss = loss;
    results->known = true;
    if (!agreed->names || agreed->has_more || strcmp(agreed->only_term, "loss") == 0)
        return;
    results->results = 1;
    results->result[0] = (lk_result){.value = loss};
    memcpy(results->result[0].name, agreed->only_term, sizeof agreed->only_term);
}
