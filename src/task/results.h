/* The loss, terms and metrics of a whole step or split. */
#ifndef LK_TASK_RESULTS_H
#define LK_TASK_RESULTS_H

#include "src/data/names.h"

typedef struct {
    char name[LK_NAME_BYTES];
    double value;          /* NaN without targets, and for a table */
    int64_t place, length; /* of a table, within `tables`; otherwise 0 */
} lk_result;

/* Zero it first. */
typedef struct {
    int64_t count; /* labels, if there is a metric "accuracy"; otherwise rows */
    double loss;
    int64_t known; /* 0 while there are none */
    int64_t results, table_values;
    lk_result result[LK_MAX_NAMES]; /* without a term named "loss" */
    double *tables;
} lk_results;

/* NaN if there is none of that name. "loss" is the loss. */
double lk_results_value(const lk_results *results, const char *name);
/* Leaves `from` empty. */
void lk_results_move(lk_results *to, lk_results *from);
void lk_results_free(lk_results *results);

#endif
