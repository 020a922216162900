/* All the state of a run, to and from one file; docs/checkpoints.md has the layout. Rank 0 alone
 * touches the file, so nothing in it depends on the rank count. */
#ifndef LK_TRAIN_CHECKPOINT_H
#define LK_TRAIN_CHECKPOINT_H

#include "src/optim/schedule.h"

#include <math.h>

/* Each field is a root attribute of the same name. */
typedef struct {
    int64_t step;        /* steps taken */
    int64_t total_steps; /* -1 for a run with no end */
    int64_t epoch, row;  /* the next batch starts at this place of this epoch; both from 0 */
    int64_t data_identity, data_rows;
    /* The last evaluations of the test and the validation rows, and the best; -1 until then. */
    int64_t evaluated_step, validated_step, best_step;
    int64_t evaluations_since_best, skipped_in_a_row;
    double best_loss, test_loss, test_accuracy, validation_loss;
    double best_score;        /* see lk_goal */
    lk_plateau plateau;       /* plateau_cuts, and so on */
    int64_t batch_norm_ranks; /* where each rank has statistics of its own; otherwise 0 */
} lk_run_state;

#define LK_NEW_RUN                                                                                 \
    ((lk_run_state){.evaluated_step = -1,                                                          \
                    .validated_step = -1,                                                          \
                    .best_step = -1,                                                               \
                    .best_loss = INFINITY,                                                         \
                    .test_loss = NAN,                                                              \
                    .test_accuracy = NAN,                                                          \
                    .validation_loss = NAN,                                                        \
                    .best_score = INFINITY,                                                        \
                    .plateau = LK_PLATEAU})

/* Collective. `path`, `settings` and `description` (which may be NULL) matter on rank 0. Refuses
 * values that are not finite. Only rank 0 is sure to learn of a failure. */
lk_status lk_checkpoint_save(const char *path, const lk_run_state *state, const char *settings,
                             const char *description, lk_optimizer *optimizer);

/* For a file that has been verified. `*settings` is from malloc. */
lk_status lk_checkpoint_read_state(const char *path, lk_run_state *state, char **settings);
/* Collective. A tensor that the file has no state for starts afresh. */
lk_status lk_checkpoint_read_optimizer(const char *path, lk_optimizer *optimizer);
/* Collective. Where the file has no average, that starts from its weights. */
lk_status lk_checkpoint_read_average(const char *path, lk_optimizer *optimizer);

#endif
