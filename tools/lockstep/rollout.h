/* Runs a model on its own predictions, in the data's units, for predict, evaluate and plot. Missing
 * values are NAN throughout. */
#ifndef LK_TOOLS_ROLLOUT_H
#define LK_TOOLS_ROLLOUT_H

#include "tools/lockstep/predict.h"

typedef struct {
    const predict_job *job;
    predict_input *input;
    const lk_field_info *y; /* the model's output */
    int64_t calls, advance;
    int64_t origin; /* the step of the last input, from which leads count */
    bool is_forced; /* an input changes with time, and is not predicted */
    lk_feedback *plan[PREDICT_MOST_FIELDS];
    /* Of the present batch. All but x are [rows, y's row]. */
    double *x[PREDICT_MOST_FIELDS];
    double *prediction, *truth; /* the second only for a job with targets */
    double *persistence;        /* each variable's last input; NAN if it is none */
    bool *hidden;               /* the inputs have no value there, as on land in a map of the sea */
    bool *unseen; /* of one row: the target never had a value there in training; or NULL */
} rollout;

/* For predict: also without --rollout, to write NetCDF or to show the inputs' gaps. */
bool rollout_is_needed(const predict_job *job);
/* Collective. Opens `input`, with the windows that have all the data that job->rollout needs. */
lk_status rollout_open(rollout *r, predict_job *job, predict_input *input);
/* Calls are counted from 0. Any other than that follows the one before it, for the same rows. */
lk_status rollout_call(rollout *r, int64_t first, int64_t rows, int64_t call);
void rollout_close(rollout *r);

static inline int64_t rollout_lead(const rollout *r, const lk_channel *channel, int64_t call) {
    return channel->step + call * r->advance - r->origin;
}

/* The output's channels that have one variable and component, by rising step. `channels` has room
 * for all. Returns their number if `first` is the earliest, and otherwise 0. */
int64_t rollout_series(const rollout *r, int64_t first, int64_t *channels);
/* Such as "t" or "t[850]". */
lk_text rollout_series_name(const rollout *r, const lk_channel *channel);
/* The data's own channel for the latest input that is `like` an output's; or NULL. */
const lk_channel *rollout_source(const predict_job *job, const predict_input *input,
                                 const lk_channel *like);

/* predict_netcdf.c */
predict_output *predict_netcdf_open(const rollout *run);

/* evaluate_rollout.c. Collective. The errors by field and lead, on all ranks; NULL on failure. */
json_t *evaluate_rollout(predict_job *job, const char *latitude);
void print_rollout(const json_t *errors);

#endif
