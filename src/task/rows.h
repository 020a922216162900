/* The rows of one step or one evaluation, and where they come from. */
#ifndef LK_TASK_ROWS_H
#define LK_TASK_ROWS_H

#include "lockstep/train.h"

typedef struct {
    lk_split split;
    bool trains;          /* otherwise they are evaluated */
    int64_t rows;         /* over all ranks */
    int64_t first, count; /* this rank's part */
    int64_t most;         /* the largest part of any rank */
    bool everywhere;      /* each rank can take any of them, not just its part */

    const lk_field_info *const *fields;
    int field_count;
    bool fixed_shapes; /* the fields' shapes are the same on all ranks and in all steps */

    /* Either a dataset's, from place `start` of an epoch on, */
    lk_dataset *dataset;
    int64_t epoch, start;
    /* or the program's, by field: all of them if `everywhere`, otherwise this rank's part. */
    const lk_fed_field *fed;
} lk_rows;

/* `rows` rows from place `start`, shared evenly between the ranks. */
lk_rows lk_dataset_rows(lk_comm *comm, lk_dataset *dataset, lk_split split, int64_t epoch,
                        int64_t start, int64_t rows);

#endif
