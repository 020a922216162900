#include "src/train/evaluator.h"

#include <math.h>

lk_split lk_watched_split(const lk_evaluator *e) {
    return e->data->validation_rows == 0 && e->data->rows[LK_TEST] > 0 ? LK_TEST : LK_VALIDATION;
}

bool lk_out_of_patience(const lk_evaluator *e, const lk_run_state *state) {
    return e->settings->patience > 0 && state->evaluations_since_best >= e->settings->patience;
}

static bool is_evaluated(const lk_run_state *state, lk_split split) {
    return state->step == (split == LK_TEST ? state->evaluated_step : state->validated_step);
}

lk_split lk_split_due(const lk_evaluator *e, const lk_run_state *state, bool at_end) {
    bool epoch_ended = state->row == 0 && state->epoch > 0;
    if (e->settings->no_eval || !(epoch_ended || at_end))
        return LK_TRAIN;
    lk_split watched = lk_watched_split(e);
    if (lk_split_rows(e->data, watched) > 0 && !is_evaluated(state, watched))
        return watched;
    return at_end && e->data->rows[LK_TEST] > 0 && !is_evaluated(state, LK_TEST) ? LK_TEST
                                                                                 : LK_TRAIN;
}

typedef struct {
    lk_stop *stop;
    bool spare_time_limit;
} stop_rule;

static bool wants_to_stop(void *context, double round_seconds) {
    const stop_rule *rule = context;
    rule->stop->step_seconds = fmax(rule->stop->step_seconds, round_seconds / 2);
    return lk_stop_signalled(rule->stop) ||
           (!rule->spare_time_limit && lk_stop_out_of_time(rule->stop));
}

/* As many as a part of a step has, so that they fit. */
static int64_t part_rows(const lk_settings *s, const lk_runner *runner, const lk_rows *rows) {
    int64_t batch =
        s->exact ? s->batch : lk_divide_up(s->batch, lk_comm_size(runner->options.comm));
    if (s->micro_batch > 0)
        return rows->fed ? s->micro_batch : lk_min64(s->micro_batch, batch);
    return rows->fed ? lk_max64(rows->most, 1) : batch;
}

lk_status lk_evaluator_run(lk_evaluator *e, lk_runner *runner, const lk_rows *rows, int64_t step,
                           lk_stop *stop, bool spare_time_limit, bool *stopped) {
    stop_rule rule = {stop, spare_time_limit};
    lk_evaluation_job job = {part_rows(e->settings, runner, rows), step,
                             stop ? wants_to_stop : NULL, &rule, false};
    LK_TRY(lk_runner_evaluate(runner, rows, &job, &e->latest[rows->split]));
    *stopped = job.stopped;
    return LK_OK;
}

bool lk_evaluator_enter(const lk_evaluator *e, lk_split split, lk_run_state *state) {
    if (is_evaluated(state, split))
        return false;
    const lk_results *results = &e->latest[split];
    double accuracy = lk_results_value(results, "accuracy");
    if (split == LK_TEST) {
        state->evaluated_step = state->step;
        state->test_loss = results->loss;
        state->test_accuracy = accuracy;
    } else {
        state->validated_step = state->step;
    }
    if (split != lk_watched_split(e))
        return true;
    state->evaluations_since_best++;
    if (isless(results->loss, state->best_loss)) {
        state->best_loss = results->loss;
        state->best_step = state->step;
        state->evaluations_since_best = 0;
    }
    return true;
}

void lk_evaluator_free(lk_evaluator *e) {
    for (lk_split split = 0; split < LK_SPLITS; split++)
        lk_results_free(&e->latest[split]);
}
