/* Where a run's numbers go. Only rank 0 opens the console and the log. */
#ifndef LK_TRAIN_REPORTER_H
#define LK_TRAIN_REPORTER_H

#include "src/train/console.h"
#include "src/train/metrics.h"
#include "src/train/profile.h"

typedef struct {
    lk_metrics metrics;
    lk_console console;
    lk_profile *profile; /* NULL without --profile */
    int64_t row_tokens;  /* 0 unless the data is text */
} lk_reporter;

/* Every step comes here, and those that are `logged` get a line of metrics.jsonl. */
lk_status lk_reporter_step(lk_reporter *reporter, lk_step_metrics *step, lk_work work,
                           int64_t total_steps, bool logged);
lk_status lk_reporter_evaluation(lk_reporter *reporter, const lk_evaluation *evaluation);
/* Collective. Only rank 0 learns of a failed write. */
lk_status lk_reporter_conclude(lk_reporter *reporter, lk_comm *comm, const lk_folder *folder);
void lk_reporter_free(lk_reporter *reporter);

#endif
