#include "src/train/evaluator.h"

#include <inttypes.h>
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

bool lk_evaluator_time_is_up(const lk_evaluator *e) {
    double interval = e->settings->eval_every.seconds;
    return interval > 0 && lk_now() - e->last_time >= interval;
}

bool lk_evaluation_falls_due(const lk_evaluator *e, const lk_run_state *state) {
    lk_interval interval = e->settings->eval_every;
    if (interval.steps > 0)
        return state->step > 0 && state->step % interval.steps == 0;
    return interval.seconds > 0 ? e->asked : state->row == 0 && state->epoch > 0;
}

lk_split lk_split_due(const lk_evaluator *e, const lk_run_state *state, bool at_end) {
    if (e->settings->no_eval || !(at_end || lk_evaluation_falls_due(e, state)))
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
    bool averaged = e->settings->ema > 0;
    LK_TRY(averaged ? lk_optimizer_swap_average(runner->options.optimizer) : LK_OK);
    lk_status status = lk_runner_evaluate(runner, rows, &job, &e->latest[rows->split]);
    LK_TRY(averaged ? lk_optimizer_swap_average(runner->options.optimizer) : LK_OK);
    LK_TRY(status);
    *stopped = job.stopped;
    e->asked = false;
    e->last_time = lk_now();
    bool counts = !job.stopped && rows->split == lk_watched_split(e) && rows->rows > 0;
    return counts ? lk_check_goal(e->settings, &e->latest[rows->split]) : LK_OK;
}

lk_status lk_check_goal(const lk_settings *settings, const lk_results *results) {
    const char *metric = lk_goal_of(settings).metric;
    bool found = strcmp(metric, "loss") == 0;
    lk_text names = {"loss"};
    for (const lk_result *r = results->result; r < results->result + results->results; r++) {
        found |= r->length == 0 && strcmp(r->name, metric) == 0;
        if (r->length == 0)
            lk_append_name(&names, r->name);
    }
    return found ? LK_OK
                 : lk_fail(LK_BAD_INPUT, "--best: there is no metric '%s'; an evaluation gives %s",
                           lk_flag_shown(metric).text, names.text);
}

lk_status lk_check_last_evaluation(const lk_evaluator *e, const lk_run_state *state) {
    int64_t step = lk_max64(state->evaluated_step, state->validated_step);
    bool bad_test = state->evaluated_step == step && !isfinite(state->test_loss);
    bool bad_validation = state->validated_step == step && !isfinite(state->validation_loss);
    if (e->settings->no_eval || step < 0 || !(bad_test || bad_validation))
        return LK_OK;
    return lk_fail(LK_FAILED,
                   "the %s loss of the last evaluation, at step %" PRId64
                   ", is NaN or infinite, so the model is not fit for use. Look for extreme values "
                   "in those rows, or lower --lr",
                   lk_split_name(bad_test ? LK_TEST : LK_VALIDATION), step);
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
        state->validation_loss = results->loss;
    }
    if (split != lk_watched_split(e))
        return true;
    const lk_settings *s = e->settings;
    lk_goal goal = lk_goal_of(s);
    double score =
        isfinite(results->loss) ? goal.sign * lk_results_value(results, goal.metric) : NAN;
    if (s->schedule == LK_SCHEDULE_PLATEAU)
        lk_plateau_observe(&state->plateau, score, s->plateau_patience, s->plateau_factor);
    state->evaluations_since_best++;
    if (isless(score, state->best_score)) {
        state->best_score = score;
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
