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

/* Whether both have that many axes, and the same sizes along the last of them. */
bool lk_end_alike(lk_shape a, lk_shape b, int axes);
/* Along how many of its last axes a field's statistics stay the same. */
int lk_uniform_axes(const lk_field_info *field);
/* Gives a record's field another shape, which differs only along those. */
lk_status lk_resize_field(lk_field_info *field, lk_shape shape);

json_t *lk_record_fields(const lk_dataset_info *info);
lk_status lk_read_field_record(lk_field_record *record, const json_t *list);
void lk_field_record_free(lk_field_record *record);
/* -1 if there is none of that name. */
int lk_recorded_field(const lk_field_record *record, const char *name);

/* From now on the dataset's fields are prepared as the record's of the same name, if the two
 * differ only along uniform axes. With `only_standardized`, a field that either side does not
 * standardize stays as it is. */
lk_status lk_prepare_as_recorded(lk_dataset *dataset, lk_field_record *record,
                                 bool only_standardized);

#endif
