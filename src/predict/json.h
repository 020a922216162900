/* Lists of numbers in a model's description. Reading trusts nothing. */
#ifndef LK_PREDICT_JSON_H
#define LK_PREDICT_JSON_H

#include "src/core/error.h"

#include <jansson.h>

json_t *lk_json_integers(const int64_t *values, int64_t count);
/* NULL if `values` is. JSON has no NaN or infinity, so those are strings. */
json_t *lk_json_numbers(const double *values, int64_t count);

lk_status lk_json_malformed(const char *key);
/* A list that is left out is empty. */
size_t lk_json_length(const json_t *object, const char *key);
lk_status lk_json_read_integers(const json_t *object, const char *key, int64_t *values,
                                size_t room);
lk_status lk_json_read_numbers(const json_t *object, const char *key, double *values, size_t room);
lk_status lk_json_read_dtype(const json_t *object, const char *key, lk_dtype *dtype);

#endif
