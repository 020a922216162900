/* The keys "channels" and "grid_axes" of a field in a model's description. */
#ifndef LK_PREDICT_CHANNELS_H
#define LK_PREDICT_CHANNELS_H

#include "lockstep/data.h"

#include <jansson.h>

/* NULL if it has none. */
json_t *lk_record_channels(const lk_field_info *field);
/* The field has its shape already, and then owns them. They name no file and no component axis. */
lk_status lk_read_channels(lk_field_info *field, const json_t *json);
void lk_free_channels(lk_field_info *field);
/* After the field's shape has changed from one of `old_count` values. */
void lk_resize_channels(lk_field_info *field, int64_t old_count);

#endif
