/* Checks the rows that a program feeds the trainer, and finds their place in the global batch. */
#ifndef LK_TASK_FED_H
#define LK_TASK_FED_H

#include "src/task/rows.h"

typedef struct lk_feeder lk_feeder;

/* If there is a `dataset`, fed rows have its fields. Otherwise the first ones set them, and floats
 * become `dtype`. Under `exact`, every rank gets a copy of all rows. Without a dataset, `x` and `y`
 * may name the values in a row of those fields, between commas; they must outlast the feeder. */
lk_feeder *lk_feeder_new(lk_comm *comm, const lk_dataset_info *dataset, lk_dtype dtype, bool exact,
                         const char *x, const char *y);
void lk_feeder_free(lk_feeder *feeder);

/* Collective. `fields` ends with an entry of zeros. If `fixed_shapes`, rows must have the shapes of
 * the first. A refusal reaches all ranks, and changes nothing. `rows` lasts until the next call. */
lk_status lk_feeder_take(lk_feeder *feeder, lk_split split, const lk_fed_field *fields,
                         bool fixed_shapes, lk_rows *rows);
/* The fields of the first rows; NULL until there are some. */
const lk_dataset_info *lk_feeder_info(const lk_feeder *feeder);

/* Fails with the field and the row if this rank's hold NaN or infinity where they are not masked.
 * For explaining a loss that is not finite: it reads them all, or all that are on the host. */
lk_status lk_check_fed_values(const lk_rows *rows, bool only_on_host);

#endif
