/* When a run's state is written to its folder, and with what. */
#ifndef LK_TRAIN_SAVER_H
#define LK_TRAIN_SAVER_H

#include "src/task/runner.h"
#include "src/train/frozen.h"
#include "src/train/save_job.h"
#include "src/train/settings.h"

typedef struct {
    lk_comm *comm;
    const lk_settings *settings;
    bool unsaved; /* the run has moved on since its newest checkpoint */
    bool asked;   /* a checkpoint is due, as all ranks know */
    double last_time;
    lk_save_job *job; /* the last save, until all ranks know how it ended */
    int64_t step;     /* that it is of */
    lk_snapshot snapshot;
    lk_frozen frozen;
    bool prepared;
    double longest_seconds;

    /* Rank 0 only. */
    lk_folder folder;
    char *description; /* of the model; NULL if it has none */
    bool described;
} lk_saver;

/* Whether --checkpoint-every has run out: in time, which differs between ranks, or in steps. */
bool lk_saver_time_is_up(const lk_saver *saver);
bool lk_saver_step_is_due(const lk_saver *saver, int64_t step);

/* On rank 0. Works once it is given `fields`, and warns of a model that has no description. */
void lk_saver_describe(lk_saver *saver, const lk_runner *runner, const lk_dataset_info *fields);
/* After each step. Gets ready once the first checkpoint in the background is half due. */
void lk_saver_look_ahead(lk_saver *saver, const lk_run_state *state, const lk_optimizer *optimizer);
/* Collective. Does nothing unless the checkpoints link to frozen weights. Each of them does this
 * too, but a stop has less time for it than the start of a run. */
lk_status lk_saver_store_frozen(lk_saver *saver, const lk_optimizer *optimizer);
/* Collective. Waits for the previous checkpoint and begins another. `log` is a descriptor to sync
 * before it gets its name, so that no crash can leave it ahead of the log. Unless it is to go
 * `in_background`, no snapshot is taken and the call lasts until the values are written. */
lk_status lk_saver_begin(lk_saver *saver, const lk_run_state *state, const lk_optimizer *optimizer,
                         int log, bool in_background);
/* Fails once this rank's part of a save has. Raises `*seconds` to the longest that one took. */
lk_status lk_saver_check(lk_saver *saver, double *seconds);
/* Collective, if a save was begun. Returns when that is the latest checkpoint, or has failed. */
lk_status lk_saver_wait(lk_saver *saver);
/* After lk_saver_wait. */
void lk_saver_free(lk_saver *saver);

#endif
