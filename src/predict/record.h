/* How a model's fields were named and prepared: the "fields" of its description. */
#ifndef LK_PREDICT_RECORD_H
#define LK_PREDICT_RECORD_H

#include "src/data/names.h"

#include <jansson.h>

/* Zero it first. It owns what its fields point to. */
typedef struct {
    int count;
    lk_field_info field[LK_MAX_NAMES];
} lk_field_record;

json_t *lk_record_fields(const lk_dataset_info *info);
lk_status lk_read_field_record(lk_field_record *record, const json_t *list);
void lk_field_record_free(lk_field_record *record);
/* -1 if there is none of that name. */
int lk_recorded_field(const lk_field_record *record, const char *name);

/* From now on the dataset's fields are prepared as the record's of the same name and size. With
 * `only_standardized`, a field that either side does not standardize stays as it is. */
lk_status lk_prepare_as_recorded(lk_dataset *dataset, const lk_field_record *record,
                                 bool only_standardized);

#endif
