/* A file with one JSON value on each line, or with one array of them. */
#ifndef LK_TOOLS_JSON_LINES_H
#define LK_TOOLS_JSON_LINES_H

#include "tools/lockstep/text_input.h"

#include <jansson.h>

/* The file and the place are put before a visitor's error. */
typedef lk_status record_visitor(void *context, json_t *record);

/* An array on a line of its own is a list of records, unless `is_record` says otherwise. */
lk_status json_lines_read(text_input *input, bool (*is_record)(json_t *array),
                          record_visitor *visit, void *context);

#endif
