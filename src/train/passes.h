/* Runs the task on one micro-batch. A pass is made for a number of rows and then reused: as a
 * replay of its recording, or if that would not be the same, by calling the task again. */
#ifndef LK_TRAIN_PASSES_H
#define LK_TRAIN_PASSES_H

#include "lockstep/optim.h"
#include "lockstep/train.h"
#include "src/core/program.h"

enum { LK_INPUT_X, LK_INPUT_Y, LK_INPUT_WEIGHTS, LK_INPUTS };
/* What a test pass measures. */
enum { LK_SUM_LOSS, LK_SUM_TARGETS, LK_SUM_CORRECT, LK_SUM_LABELS, LK_SUMS };

typedef struct {
    lk_split split;
    int64_t rows;
    lk_tensor *input[LK_INPUTS]; /* fill these before each run; weights may be LK_NONE */
    lk_tensor *sums;             /* [LK_SUMS], for LK_TEST */
    lk_program *program;         /* NULL if it is eager */
    lk_pool pool;
    uint64_t last_use; /* 0: the place is free */
} lk_pass;

typedef struct {
    lk_task task;
    const lk_dataset_info *info;
    lk_optimizer *optimizer;
    lk_precision precision;
    lk_comm *statistics_comm; /* if set, training passes are collective */

    lk_pass pass[8];
    uint64_t uses;
    lk_arena arena;
} lk_passes;

/* Valid until the next call. */
lk_pass *lk_passes_get(lk_passes *passes, lk_split split, int64_t rows);
/* A training pass adds to the gradients; a test pass sets its `sums`. */
lk_status lk_pass_run(lk_passes *passes, lk_pass *pass);
void lk_passes_free(lk_passes *passes);

#endif
