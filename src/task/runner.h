/* Runs a task on all ranks, so that what it computes is that of the whole batch or split.
 *
 * passes.c runs it on one part, gradients.c on the parts of a step, and evaluate.c on those of a
 * split. A loss that is one mean needs no exchange of its own: each part differentiates its sum,
 * and the optimizer divides by the count that travels with the gradients. For any other loss, the
 * parts' means are combined between forward and backward (expression.h). */
#ifndef LK_TASK_RUNNER_H
#define LK_TASK_RUNNER_H

#include "lockstep/device.h"
#include "lockstep/optim.h"
#include "src/core/program.h"
#include "src/optim/gathering.h"
#include "src/task/ledger.h"
#include "src/task/upload.h"

typedef struct {
    lk_task task;
    lk_comm *comm;
    lk_device *device;
    lk_optimizer *optimizer; /* NULL if it only evaluates */
    lk_precision precision;
    lk_dtype dtype; /* of the model, and so of the sums of its results */
    uint64_t seed;
    int64_t micro_batch; /* most rows of a part; 0: no limit */
    bool exact, recompute;
    bool has_statistics;          /* forward passes leave observations among the gradients */
    lk_comm *statistics_comm;     /* if set, training passes are collective */
    lk_loss_options loss_options; /* the runner frees its class weights */
    /* Told when the loading of a training part's rows begins and ends; may be NULL. */
    void (*loading)(void *context, bool begins);
    void *loading_context;
} lk_runner_options;

/* The task on parts of one form. It is made once and then reused: as a replay of its recording, or
 * if that would not be the same, by calling the task again. */
typedef struct {
    bool training, fixed_shapes;
    int64_t rows;
    uint64_t form; /* of the fields */
    lk_batch_input *input;
    int inputs;

    /* What the task last declared; see lk_layout. */
    uint64_t signature, loss_signature;
    lk_tensor *sums;   /* [width], after forward; NULL if nothing needs them */
    lk_tensor *totals; /* [2, loss leaves], to be filled before backward; NULL for one mean */

    lk_program *program;    /* NULL if it is eager */
    int64_t forward_length; /* the commands that must run before `totals` is filled */
    int64_t task_length;    /* these include all of forward's collectives, and none of backward's */
    int64_t done;           /* by the latest forward */
    lk_script script[2];    /* of those and the rest, if the model is divided */
    double flops;           /* of its forward and backward */
    lk_pool pool, temporaries;
    uint64_t last_use; /* 0: the place is free */
} lk_pass;

/* What the ranks settle on in the first step that has rows. It has no padding. */
typedef struct {
    uint64_t names, loss_signature; /* 0 until then */
    int64_t loss_leaves;            /* to exchange; 0 if the loss is one mean */
    int64_t has_more;               /* to report than the loss */
    char only_term[LK_NAME_BYTES];
} lk_agreement;

typedef struct {
    lk_runner_options options;
    lk_upload upload;
    lk_pass pass[8];
    uint64_t uses;
    lk_arena arena;
    lk_company company;
    lk_layout training, evaluation; /* as the newest call of each kind declared */
    lk_agreement agreed;
    lk_ledger step_ledger;
    double flops_per_row;   /* in the newest training pass that had rows */
    bool opaque_evaluation; /* see lk_expression */
    bool is_split;          /* some batch has had more than one part */
    bool warned_of_sums, warned_of_change, warned_of_gradient; /* set at once on all ranks but 0 */
} lk_runner;

/* Collective the first time for a device. `options` has been checked. */
lk_runner *lk_runner_new(const lk_runner_options *options);
void lk_runner_free(lk_runner *runner);

/* Makes the pass for this rank's first part now, so that a wrong shape or too little memory shows
 * before anything is written. */
lk_status lk_runner_prepare(lk_runner *runner, const lk_rows *rows, int64_t step);
/* Collective. Leaves the gradients of step `step` (from 1) with the optimizer. A rank that fails
 * still takes part in every exchange, unless its passes are joint, and it alone knows. */
lk_status lk_runner_differentiate(lk_runner *runner, const lk_rows *rows, int64_t step);
/* Whether a rank that fails in lk_runner_differentiate leaves the others waiting in a pass. */
bool lk_runner_has_joint_passes(const lk_runner *runner);
/* Collective if the task has several terms, a weight or a metric. Those of the last step, whose
 * `loss` is left as NaN unless it is one of those cases; see lk_runner_name_loss. */
lk_status lk_runner_step_results(lk_runner *runner, lk_results *results);
/* Sets the step's loss, as the optimizer reports it, and with it a term that is the only one. */
void lk_runner_name_loss(const lk_runner *runner, double loss, lk_results *results);

typedef struct {
    int64_t part_rows;
    int64_t step; /* for random numbers */
    /* Asked after each round of a few parts; may be NULL. */
    bool (*wants_to_stop)(void *context, double round_seconds);
    void *context;
    bool stopped; /* set if any rank wanted to before the last round; then there are no results */
} lk_evaluation_job;

/* Collective. A failure is returned on all ranks. */
lk_status lk_runner_evaluate(lk_runner *runner, const lk_rows *rows, lk_evaluation_job *job,
                             lk_results *results);

/* Within src/task. */

/* A part is `count` rows from place `first` of `rows` on. The pass is valid until the next call. */
lk_pass *lk_pass_for(lk_runner *runner, const lk_rows *rows, int64_t step, int64_t first,
                     int64_t count);
/* Likewise, and also loads the rows and runs the task on them. */
lk_pass *lk_pass_forward(lk_runner *runner, const lk_rows *rows, int64_t step, int64_t first,
                         int64_t count);
/* Adds to the gradients. No other pass may have run since this one's forward. */
lk_status lk_pass_backward(lk_runner *runner, lk_pass *pass);
/* Frees what an eager forward has left. */
void lk_pass_end(lk_pass *pass);
void lk_passes_clear(lk_runner *runner);

/* Whether the ranks divide the model. Forward and backward are then collective: a rank that has no
 * more to run serves the others, before any other collective, and never between its own two. */
bool lk_runner_is_divided(const lk_runner *runner);
lk_status lk_runner_serve(lk_runner *runner);

/* Warns, if need be, of results that depend on how the batch is split. */
void lk_runner_check_split(lk_runner *runner, const lk_layout *layout, bool changed);

#endif
