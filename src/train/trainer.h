/* Inside the trainer. trainer.c makes and ends it, plan.c checks a run, start.c begins or resumes
 * it, loop.c decides what is due and step.c takes one optimizer step. The evaluator, the saver and
 * the reporter keep their own state and know nothing of the trainer, nor does src/task, which runs
 * the task. */
#ifndef LK_TRAIN_TRAINER_H
#define LK_TRAIN_TRAINER_H

#include "src/optim/optimizer.h"
#include "src/task/fed.h"
#include "src/train/evaluator.h"
#include "src/train/pace.h"
#include "src/train/reporter.h"
#include "src/train/saver.h"

/* A step whose result the host has yet to look at. */
typedef struct {
    int64_t step, epoch, rows;
    double lr, flops;
    bool logged;
    lk_results results; /* if it is logged */
    void *event;        /* `report` has arrived */
    void *report;       /* in the optimizer's dtype */
    lk_text bad_value;  /* where this rank's fed rows hold NaN, if they were looked at in advance */
} lk_pending_step;

typedef struct {
    int64_t first_step;   /* the step count that this process started from */
    uint64_t first_draws; /* lk_random_draws() before its first pass */
    bool entered;
    lk_pending_step pending[2]; /* by the parity of the step */
    int64_t settled_step;
    lk_results logged; /* of the last step that was */
    lk_stop stop;
    bool stop_asked; /* by some rank, in a step that all have settled */
} lk_loop;

#define LK_SCALING_LAYER "input_scaling"

/* What lk_trainer_transfer has asked for: the parts of the model that --init may not give. */
typedef struct {
    const char *head; /* or NULL */
    bool has_own_scaling;
    bool has_new_head; /* on rank 0, once --init is loaded */
} lk_transfer;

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
    /* The first error that the program left between steps, which lk_trainer_finish reports. A
     * trainer call's own refusal is no such error: the program has its status. */
    lk_status program_status;
    char program_message[2048];
    lk_text refusal;

    lk_dataset *dataset;
    lk_dataset_info info; /* all zeros without one */
    lk_feeder *feeder;
    lk_model *model;
    lk_transfer transfer;
    lk_optimizer *optimizer;
    lk_runner *runner;

    lk_run_state state;
    lk_progress progress;
    lk_loop loop;
    lk_evaluator evaluator;
    lk_saver saver;
    lk_reporter reporter;
    lk_pace pace;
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
/* Begins a public call on a run that has started. False if it is to do nothing. */
bool lk_trainer_enter(lk_trainer *trainer);
/* Ends one with an error after which the trainer stays usable. */
lk_status lk_trainer_refuse(lk_trainer *trainer, lk_status status);
/* Fails if the run needs a folder and has none. */
lk_status lk_trainer_check_out(const lk_trainer *t);
/* On rank 0, for --init. */
lk_status lk_load_initial_weights(lk_trainer *trainer);
/* The name of the head's weight; empty if there is no head. */
lk_text lk_head_weight(const lk_trainer *trainer);
/* Whether both the data and --init name their classes, and differently. */
bool lk_init_has_other_classes(const lk_trainer *trainer);
/* Collective. Checks the dataset's names against those in the checkpoint, or else in --init, and
 * takes over its statistics. */
lk_status lk_bind_to_weights(lk_trainer *trainer, bool resumes);

/* --shard-model and --shard-within, before the model is built. */
lk_status lk_plan_sharing(lk_trainer *trainer);
lk_status lk_check_plan(const lk_trainer *trainer, const lk_task *task);
/* --lora-rank, --freeze, --frozen-precision, --lr-scale and --muon-skip. */
lk_status lk_apply_patterns(lk_model *model, const lk_settings *settings);
/* On rank 0, once the run's length is known. */
void lk_warn_of_plan(const lk_trainer *trainer);
/* Collective. Evaluates one row, so that a misspelt --best shows now and not an epoch later. */
lk_status lk_check_best(lk_trainer *trainer);

/* idle_flags.c, on rank 0. Once the run's length and the weights' device are known. */
void lk_warn_of_idle_flags(const lk_trainer *trainer);
/* After the first step of this process. */
void lk_warn_of_idle_dropout(const lk_trainer *trainer);
/* For a program that ends without data or training, having only written text, say. */
void lk_warn_of_unused_flags(const lk_settings *settings);

/* The first prints what the model alone tells, and the second, which is collective, what a step on
 * `rows` takes. It finishes the run. */
void lk_dry_run_begin(lk_trainer *trainer, bool resumes);
lk_status lk_dry_run_end(lk_trainer *trainer, const lk_rows *rows);

/* The dataset's rows for the next step. */
lk_rows lk_next_rows(const lk_trainer *trainer);
lk_status lk_steps_begin(lk_trainer *trainer);
void lk_steps_end(lk_trainer *trainer);
/* Collective. On a GPU it returns with this step still running and the one before it settled. */
lk_status lk_take_step(lk_trainer *trainer, const lk_rows *rows);
/* Collective. Waits for all steps taken, logs them and acts on what they report. */
lk_status lk_settle_steps(lk_trainer *trainer);

/* Collective. Returns once the folder holds the present state. */
lk_status lk_save_if_changed(lk_trainer *trainer);

#endif
