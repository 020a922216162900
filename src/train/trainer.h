/* Inside the trainer. trainer.c makes and ends it, start.c begins or resumes a run, loop.c decides
 * what is due, step.c takes one optimizer step and evaluate.c goes through the test rows. */
#ifndef LK_TRAIN_TRAINER_H
#define LK_TRAIN_TRAINER_H

#include "src/optim/optimizer.h"
#include "src/train/checkpoint.h"
#include "src/train/console.h"
#include "src/train/folder.h"
#include "src/train/metrics.h"
#include "src/train/passes.h"
#include "src/train/profile.h"
#include "src/train/settings.h"
#include "src/train/stop.h"
#include "src/train/upload.h"

/* A step whose result the host has yet to look at. */
typedef struct {
    int64_t step, epoch, rows;
    double lr;
    void *event; /* `report` has arrived */
    float *report;
} lk_pending_step;

struct lk_trainer {
    lk_settings settings;
    lk_comm *comm;
    int rank, ranks;
    bool guest, only_help, started;
    lk_device *device;

    /* The first failure. One that the other ranks cannot know of waits in `own_status` until the
     * next exchange tells them. */
    lk_status status, own_status;
    char message[2048];

    lk_dataset *dataset;
    lk_dataset_info info; /* without a dataset, the first fed rows set its shapes */
    bool knows_shapes;
    void *offers; /* fed_batch.c's, one per rank */
    lk_model *model;
    lk_optimizer *optimizer;
    lk_passes passes;
    lk_upload upload;
    char *description; /* of the model, for checkpoints; rank 0 only */
    bool described;

    lk_run_state state;
    int64_t first_step; /* the step count that this process started from */
    bool looping, unsaved;
    lk_progress progress;
    lk_pending_step pending[2]; /* by the parity of the step */
    int64_t settled_step;
    bool stop_asked, save_asked; /* by some rank, in a step that all have settled */
    double last_save_time;
    lk_stop stop;

    /* Rank 0 only. */
    lk_folder folder;
    lk_metrics metrics;
    lk_console console;

    lk_profile *profile;
};

/* After a failure or --help, the public calls do nothing. */
static inline bool lk_trainer_usable(const lk_trainer *trainer) {
    return trainer && trainer->status == LK_OK && !trainer->only_help;
}

/* Ends a public call: keeps the first failure, and leaves it as the thread's error. */
lk_status lk_trainer_note(lk_trainer *trainer, lk_status status);
/* Keeps a failure of this rank alone. */
void lk_trainer_note_own(lk_trainer *trainer, lk_status status);
/* Collective. lk_comm_agree, which also spreads a failure that was kept as a rank's own. */
lk_status lk_trainer_agree(lk_trainer *trainer, lk_status status);
/* Collective. Fails if the program has left an error on some rank since the last trainer call. */
lk_status lk_trainer_check_program(lk_trainer *trainer);
/* Fails if the run needs a folder and has none. */
lk_status lk_trainer_check_out(const lk_trainer *t);
/* On rank 0, for --init. */
lk_status lk_load_initial_weights(lk_trainer *trainer);

/* The rows of one step. With `x` they are the caller's; otherwise the dataset's next. */
typedef struct {
    int64_t rows;         /* over all ranks */
    int64_t first, count; /* this rank's part */
    int64_t most;         /* the largest part of any rank */
    lk_tensor *x, *y;
} lk_batch;

lk_batch lk_next_batch(const lk_trainer *trainer);
/* Collective. */
lk_status lk_fed_batch(lk_trainer *trainer, lk_tensor *x, lk_tensor *y, lk_batch *batch);
/* The most rows that one pass takes of the dataset. */
int64_t lk_pass_rows(const lk_trainer *trainer);
lk_status lk_steps_begin(lk_trainer *trainer);
void lk_steps_end(lk_trainer *trainer);
/* Collective. On a GPU it returns with this step still running and the one before it settled. */
lk_status lk_take_step(lk_trainer *trainer, lk_batch batch);
/* Collective. Waits for all steps taken, logs them and acts on what they report. */
lk_status lk_settle_steps(lk_trainer *trainer);

/* Collective. Leaves `result` alone and sets stop_asked if a rank is told to stop meanwhile. */
lk_status lk_evaluate(lk_trainer *trainer, lk_evaluation *result);
/* Collective. Saves, unless the folder already holds the present state. */
lk_status lk_save_if_changed(lk_trainer *trainer);

#endif
