/* Checks that the flags, the data and the task make a run that does what was asked. */
#include "src/core/c_locale.h"
#include "src/core/generate.h"
#include "src/train/trainer.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>

/* Fed rows are taken as they are. The program may well read --data itself. */
static lk_status refuse_data_flags(const lk_settings *s) {
    for (size_t i = 0; i < s->table.count; i++) {
        const lk_flag_spec *spec = &s->table.spec[i];
        if (spec->given && lk_setting_needs_dataset(s, spec))
            return lk_fail(LK_BAD_INPUT,
                           "--%s is for a dataset, but this program feeds the trainer its own rows",
                           spec->name);
    }
    return LK_OK;
}

lk_status lk_check_plan(const lk_trainer *t, const lk_task *task) {
    const lk_settings *s = &t->settings;
    LK_TRY(lk_trainer_check_out(t));
    if (!task->forward && !task->batch)
        return lk_fail(LK_BAD_INPUT, "lk_trainer_start: the task has no forward function");
    if (task->batch && (task->forward || task->loss))
        return lk_fail(LK_BAD_INPUT,
                       "lk_trainer_start: the task has `batch`, so it needs no forward or loss");
    if (t->info.packed && !task->batch)
        return lk_fail(LK_BAD_INPUT, "lk_trainer_start: packed text needs a task with `batch`");
    if (s->shard_model && !task->replay)
        return lk_fail(LK_BAD_INPUT, "--shard-model needs a task that sets `replay`");
    LK_TRY(t->dataset ? LK_OK : refuse_data_flags(s));
    if (!t->dataset && s->epochs >= 0)
        return lk_fail(LK_BAD_INPUT, "--epochs needs a dataset; use --steps");
    if (!t->dataset && s->steps < 0 && lk_schedule_has_length(s->schedule))
        return lk_fail(LK_BAD_INPUT, "--schedule %s needs --steps", lk_setting(s, "schedule"));
    if (t->dataset && s->optimizer == LK_LBFGS && s->batch < t->info.rows[LK_TRAIN])
        return lk_fail(LK_BAD_INPUT,
                       "--optimizer lbfgs needs all the training rows in every step: give --batch "
                       "%" PRId64 ", and --micro-batch if they do not fit in memory",
                       t->info.rows[LK_TRAIN]);
    const char *flag = lk_flag_that_needs_evaluation(s);
    if (flag && t->dataset && t->info.rows[LK_TEST] + t->info.validation_rows == 0)
        return lk_fail(LK_BAD_INPUT, "%s needs test rows, and there are none; see --holdout", flag);
    return LK_OK;
}

/* The ranks of each node, if they are in a row and as many on all; otherwise 0. */
static int ranks_per_node(const lk_trainer *t) {
    int count = 1;
    while (count < t->ranks && lk_comm_node(t->comm, count) == 0)
        count++;
    for (int rank = 0; rank < t->ranks; rank++)
        if (lk_comm_node(t->comm, rank) != rank - rank % count)
            return 0;
    return t->ranks % count == 0 ? count : 0;
}

lk_status lk_plan_sharing(lk_trainer *t) {
    const char *within = t->settings.shard_within;
    long sharers = t->settings.shard_model ? t->ranks : 0;
    if (within && strcmp(within, "node") == 0) {
        if (!(sharers = ranks_per_node(t)))
            return lk_fail(LK_BAD_INPUT, "--shard-within node needs as many ranks on every node, "
                                         "numbered node by node");
    } else if (within) {
        char *end;
        sharers = strtol(within, &end, 10);
        if (*end || sharers < 1 || t->ranks % sharers != 0)
            return lk_fail(LK_BAD_INPUT,
                           "--shard-within is '%s', but must be node or a divisor of the %d ranks",
                           lk_flag_shown(within).text, t->ranks);
    }
    t->model->sharers = (int)sharers;
    t->model->will_narrow = lk_narrows_frozen(&t->settings, false);
    lk_set_lazy(sharers > 1 || t->model->will_narrow);
    return LK_OK;
}

static bool matches_trained(const lk_model *model, const char *pattern, int least_axes) {
    for (const lk_model_entry *e = model->entry; e < model->entry + model->count; e++)
        if (e->tensor->requires_grad && e->tensor->shape.ndim >= least_axes &&
            fnmatch(pattern, e->tensor->name, 0) == 0)
            return true;
    return false;
}

static lk_status skip_muon(lk_model *model, const char *pattern) {
    LK_TRY(lk_model_skip_muon(model, pattern));
    return matches_trained(model, pattern, 2)
               ? LK_OK
               : lk_fail(LK_BAD_INPUT, "'%s' matches no matrix that is trained", pattern);
}

static lk_status scale_rate(lk_model *model, const char *item) {
    LK_C_LOCALE;
    char *equals = strrchr(item, '='), *end = NULL;
    double factor = equals ? strtod(equals + 1, &end) : NAN;
    if (!equals || end == equals + 1 || *end || !isfinite((float)factor) || factor < 0)
        return lk_fail(LK_BAD_INPUT, "'%s' is not PATTERN=FACTOR, with a factor of 0 or more",
                       lk_flag_shown(item).text);
    *equals = '\0';
    LK_TRY(lk_model_scale_rate(model, item, factor));
    return matches_trained(model, item, 0)
               ? LK_OK
               : lk_fail(LK_BAD_INPUT, "'%s' matches no weight that is trained", item);
}

static lk_status apply_to_each(lk_model *model, const char *flag, const char *list,
                               lk_status (*apply)(lk_model *, const char *)) {
    if (!list || !*list)
        return LK_OK;
    char *copy = strdup(list), *rest = copy;
    lk_status status = copy ? LK_OK : lk_fail(LK_OUT_OF_MEMORY, "out of host memory");
    for (char *item; status == LK_OK && (item = strsep(&rest, ","));)
        status = apply(model, item + strspn(item, " "));
    free(copy);
    return status == LK_OK ? LK_OK : lk_fail(status, "%s: %s", flag, lk_error());
}

lk_status lk_apply_patterns(lk_model *model, const lk_settings *s) {
    LK_TRY(s->lora.rank > 0 ? lk_model_adapt(model, &s->lora) : LK_OK);
    LK_TRY(apply_to_each(model, "--freeze", s->freeze, lk_model_freeze));
    LK_TRY(model->will_narrow ? lk_model_narrow_frozen(model) : LK_OK);
    if (model->will_narrow && !lk_model_is_narrow(model))
        return lk_fail(LK_BAD_INPUT, "--frozen-precision bf16: no linear or embedding layer is "
                                     "frozen; see --lora-rank and --freeze");
    LK_TRY(apply_to_each(model, "--lr-scale", s->lr_scale, scale_rate));
    return apply_to_each(model, "--muon-skip", s->muon_skip, skip_muon);
}

/* `needed` evaluations must come before the last step for the flag to have any effect. */
static void warn_of_few_evaluations(const lk_trainer *t, const char *flag, int64_t needed) {
    const lk_settings *s = &t->settings;
    int64_t interval =
        s->eval_every.steps ? s->eval_every.steps : lk_divide_up(t->info.rows[LK_TRAIN], s->batch);
    int64_t evaluations = lk_divide_up(t->state.total_steps, lk_max64(interval, 1));
    if (t->dataset && s->eval_every.seconds == 0 && evaluations <= needed)
        lk_warn("%s can have no effect: this run has %" PRId64
                " evaluation%s, with the one at its end. --eval-every gives it more",
                flag, evaluations, evaluations == 1 ? "" : "s");
}

void lk_warn_of_plan(const lk_trainer *t) {
    const lk_settings *s = &t->settings;
    if (s->patience > 0)
        warn_of_few_evaluations(t, "--patience", lk_min64(s->patience, INT32_MAX) + 1);
    if (s->schedule == LK_SCHEDULE_PLATEAU)
        warn_of_few_evaluations(t, "--schedule plateau",
                                lk_min64(s->plateau_patience, INT32_MAX) + 2);
    double untrained = t->state.total_steps > 0 ? pow(s->ema, (double)t->state.total_steps) : 0;
    if (untrained > 0.05)
        lk_warn(
            "with --ema %g, the initial weights will still be %.0f%% of the average after %" PRId64
            " steps",
            s->ema, 100 * untrained, t->state.total_steps);
}

lk_status lk_check_best(lk_trainer *t) {
    if (!t->dataset || strcmp(lk_goal_of(&t->settings).metric, "loss") == 0)
        return LK_OK;
    lk_rows row = lk_dataset_rows(t->comm, t->dataset, lk_watched_split(&t->evaluator), 0, 0, 1);
    lk_results results = {0};
    lk_status status =
        lk_runner_evaluate(t->runner, &row, &(lk_evaluation_job){.part_rows = 1}, &results);
    if (status == LK_OK)
        status = lk_check_goal(&t->settings, &results);
    lk_results_free(&results);
    return status;
}
