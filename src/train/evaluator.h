/* Which split is evaluated when, and what its results mean for the run. One split is watched: it is
 * evaluated during the run, picks the best checkpoint and counts for --patience. That is the
 * validation split, or in a dataset without one the test split. */
#ifndef LK_TRAIN_EVALUATOR_H
#define LK_TRAIN_EVALUATOR_H

#include "src/task/runner.h"
#include "src/train/checkpoint.h"
#include "src/train/settings.h"
#include "src/train/stop.h"

typedef struct {
    const lk_settings *settings;
    const lk_dataset_info *data;  /* all zeros without a dataset */
    lk_results latest[LK_SPLITS]; /* in this process; those of LK_TRAIN are not kept here */
    double last_time;             /* of an evaluation, or of the loop's start */
    bool asked;                   /* the time of --eval-every is up, as all ranks know */
} lk_evaluator;

lk_split lk_watched_split(const lk_evaluator *evaluator);
bool lk_out_of_patience(const lk_evaluator *evaluator, const lk_run_state *state);
/* Whether --eval-every has run out by this rank's clock. */
bool lk_evaluator_time_is_up(const lk_evaluator *evaluator);
/* Whether the step just taken is one after which the watched split is evaluated. */
bool lk_evaluation_falls_due(const lk_evaluator *evaluator, const lk_run_state *state);
/* The dataset's split that is owed an evaluation, or LK_TRAIN if none is. */
lk_split lk_split_due(const lk_evaluator *evaluator, const lk_run_state *state, bool at_end);

/* Collective. Sets `latest`, from the moving average if there is one, unless some rank is told to
 * stop meanwhile, which sets `*stopped`. With `spare_time_limit`, only a signal does that. `stop`
 * may be NULL. */
lk_status lk_evaluator_run(lk_evaluator *evaluator, lk_runner *runner, const lk_rows *rows,
                           int64_t step, lk_stop *stop, bool spare_time_limit, bool *stopped);
/* Enters the split's latest results in the run's state. False if this step has them already. */
bool lk_evaluator_enter(const lk_evaluator *evaluator, lk_split split, lk_run_state *state);
/* Fails unless the results have the metric of --best. */
lk_status lk_check_goal(const lk_settings *settings, const lk_results *results);
/* Fails if the loss of the run's last evaluation is not finite. */
lk_status lk_check_last_evaluation(const lk_evaluator *evaluator, const lk_run_state *state);
void lk_evaluator_free(lk_evaluator *evaluator);

#endif
