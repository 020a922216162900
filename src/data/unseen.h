/* Places of a grid at which a target never has a value, such as land in a map of the sea. Nothing
 * trains a model there, and its inputs need not show them, so the schema keeps them as "unseen". */
#ifndef LK_DATA_UNSEEN_H
#define LK_DATA_UNSEEN_H

#include "src/data/dataset.h"

/* Whether the scan is to note where the field has values. */
bool lk_unseen_tracks(const lk_catalog *catalog, const lk_field *field);
/* Collective. `seen` is by place in a row of the targets, and is 1 where this rank has found a
 * value in any step of a tracked field. Only the places of the field's first step are used. */
lk_status lk_unseen_record(lk_dataset *dataset, double *seen);

#endif
