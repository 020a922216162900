/* All the state of a run, to and from one file; docs/checkpoints.md has the layout. Nothing in it
 * depends on the rank count, and only rank 0 calls HDF5. save_job.h fills in the large arrays. */
#ifndef LK_TRAIN_CHECKPOINT_H
#define LK_TRAIN_CHECKPOINT_H

#include "src/io/checkpoint_file.h"
#include "src/optim/schedule.h"
#include "src/train/state_arrays.h"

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
    int64_t frozen_bf16;      /* 1 if frozen matrices have been bfloat16 */
    int64_t graph_identity;   /* of a model from an ONNX file; otherwise 0 */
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

typedef struct {
    const lk_run_state *state; /* NULL for LK_ONLY_FROZEN, as are the texts */
    const lk_optimizer *optimizer;
    const char *settings, *description; /* on rank 0; the second may be NULL */
    lk_state_part part;
    const char *frozen; /* the name of their file, unless it is LK_ALL_STATE */
} lk_checkpoint_contents;

/* On rank 0. Writes all but the values of `arrays`, says where each of those belongs, and closes
 * the writer. */
lk_status lk_checkpoint_lay_out(lk_checkpoint_writer *writer, const char *path,
                                const lk_checkpoint_contents *contents,
                                const lk_state_arrays *arrays, lk_reserved *reserved);

/* For a file that has been verified. `*settings` is from malloc. */
lk_status lk_checkpoint_read_state(const char *path, lk_run_state *state, char **settings);
/* Collective; `path` matters on rank 0. Fills a new optimizer and its model. A moment that the file
 * lacks starts afresh, and an average from the weights. Links to frozen weights are followed
 * only `with_frozen`. */
lk_status lk_checkpoint_load(const char *path, lk_optimizer *optimizer, bool with_moments,
                             bool with_frozen);

#endif
