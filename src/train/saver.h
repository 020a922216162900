/* When a run's state is written to its folder, and with what. */
#ifndef LK_TRAIN_SAVER_H
#define LK_TRAIN_SAVER_H

#include "src/task/runner.h"
#include "src/train/checkpoint.h"
#include "src/train/folder.h"
#include "src/train/settings.h"

typedef struct {
    lk_comm *comm;
    const lk_settings *settings;
    bool unsaved; /* the run has moved on since its newest checkpoint */
    bool asked;   /* a checkpoint is due, as all ranks know */
    double last_time;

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
/* Collective. */
lk_status lk_saver_write(lk_saver *saver, const lk_run_state *state, lk_optimizer *optimizer);
void lk_saver_free(lk_saver *saver);

#endif
