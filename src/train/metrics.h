/* metrics.jsonl, and the same numbers for TensorBoard. */
#ifndef LK_TRAIN_METRICS_H
#define LK_TRAIN_METRICS_H

#include "src/io/tensorboard.h"
#include "src/task/results.h"
#include "src/train/folder.h"

#include <stdio.h>

/* Over all ranks. Only text has tokens. */
typedef struct {
    double rows, tokens, flops;
} lk_work;

typedef struct {
    int64_t step, epoch; /* both from 1 */
    double loss, lr, grad_norm, seconds;
    lk_work per_second;
    bool skipped;
    const lk_results *results; /* its terms and metrics; may be NULL */
} lk_step_metrics;

typedef struct {
    lk_split split;
    int64_t step;
    const lk_results *results;
} lk_evaluation;

/* Until it is opened, the calls below do nothing. */
typedef struct {
    FILE *file;
    lk_path path;
    lk_tensorboard *board;
    double flush_time;
} lk_metrics;

/* Drops each split's lines after its `last_step`: a resumed run writes them again. */
lk_status lk_metrics_open(lk_metrics *metrics, const lk_folder *folder,
                          const int64_t last_step[LK_SPLITS]);
/* Refuses a log that is not from a run of ours, which lk_metrics_open would empty. */
lk_status lk_metrics_check_own(const lk_folder *folder);
void lk_metrics_close(lk_metrics *metrics);

lk_status lk_metrics_step(lk_metrics *metrics, const lk_step_metrics *step);
lk_status lk_metrics_evaluation(lk_metrics *metrics, const lk_evaluation *evaluation);
/* `*descriptor` is then the log's, for another thread to sync; -1 if it is not open. */
lk_status lk_metrics_flush(lk_metrics *metrics, int *descriptor);
lk_status lk_metrics_sync(lk_metrics *metrics);

#endif
