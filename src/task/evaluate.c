/* Goes through a split in rounds. In each, every rank takes a few parts, and the parts' sums are
 * added up: under --exact in the rows' order, so the result is the same on any number of ranks. */
#include "src/task/runner.h"

enum { PARTS_PER_ROUND = 8 }; /* per rank; a stop request is heard between rounds */

/* The places of this rank's rows in a round. */
static void own_rows(const lk_runner *runner, const lk_rows *rows, int64_t size, int64_t round,
                     int64_t *first, int64_t *end) {
    lk_comm *comm = runner->options.comm;
    int64_t most = PARTS_PER_ROUND * size;
    if (!rows->everywhere) {
        *first = rows->first + round * most;
        *end = lk_min64(*first + most, rows->first + rows->count);
        return;
    }
    int64_t start = round * most * lk_comm_size(comm), part, parts;
    int64_t left = lk_min64(rows->rows - start, most * lk_comm_size(comm));
    lk_comm_split_rows(comm, lk_divide_up(left, size), &part, &parts);
    *first = start + part * size;
    *end = lk_min64(*first + parts * size, rows->rows);
}

static lk_status run_round(lk_runner *runner, const lk_rows *rows, const lk_evaluation_job *job,
                           int64_t round, lk_ledger *ledger) {
    int64_t first, end;
    own_rows(runner, rows, job->part_rows, round, &first, &end);
    for (; first < end; first += job->part_rows) {
        lk_pass *pass =
            lk_pass_forward(runner, rows, job->step, first, lk_min64(job->part_rows, end - first));
        if (!pass)
            return lk_error_status();
        lk_pass_end(pass);
        LK_TRY(lk_ledger_add(ledger, pass->sums, pass->signature, PARTS_PER_ROUND));
    }
    /* So that the round's time is known. */
    return ledger->parts > 0 ? lk_device_wait(runner->options.device) : LK_OK;
}

static lk_status run_rounds(lk_runner *runner, const lk_rows *rows, lk_evaluation_job *job,
                            lk_ledger *ledger) {
    const lk_runner_options *o = &runner->options;
    int64_t per_round = PARTS_PER_ROUND * job->part_rows;
    int64_t rounds = rows->everywhere ? lk_divide_up(rows->rows, per_round * lk_comm_size(o->comm))
                                      : lk_divide_up(rows->most, per_round);
    lk_ledger_clear(ledger);
    for (int64_t round = 0; round < rounds && !ledger->mixed && !job->stopped; round++) {
        double start = lk_now();
        lk_status status = run_round(runner, rows, job, round, ledger);
        LK_TRY(lk_runner_serve(runner));
        bool stop = job->wants_to_stop && job->wants_to_stop(job->context, lk_now() - start);
        LK_TRY(lk_ledger_settle(ledger, o->comm, &runner->evaluation, o->exact, status, &stop));
        job->stopped = stop && round + 1 < rounds;
    }
    return LK_OK;
}

/* If the task builds its results differently from part to part, each can only be taken as a mean.
 */
static lk_status evaluate(lk_runner *runner, const lk_rows *rows, lk_evaluation_job *job,
                          lk_ledger *ledger) {
    runner->is_split |= rows->rows > lk_min64(job->part_rows, rows->most);
    LK_TRY(run_rounds(runner, rows, job, ledger));
    lk_runner_check_split(runner, &runner->evaluation, ledger->mixed);
    if (ledger->mixed && !runner->opaque_evaluation) {
        runner->opaque_evaluation = true;
        lk_passes_clear(runner);
        LK_TRY(run_rounds(runner, rows, job, ledger));
    }
    if (ledger->mixed)
        return lk_fail(LK_BAD_INPUT,
                       "the task does not give the same terms and metrics for all the %s rows",
                       lk_split_name(rows->split));
    return LK_OK;
}

lk_status lk_runner_evaluate(lk_runner *runner, const lk_rows *rows, lk_evaluation_job *job,
                             lk_results *results) {
    lk_ledger ledger = {0};
    job->stopped = false;
    lk_status status = evaluate(runner, rows, job, &ledger);
    if (status == LK_OK && !job->stopped)
        status = lk_ledger_results(&ledger, runner->options.comm, &runner->evaluation, results);
    lk_ledger_free(&ledger);
    return status;
}
