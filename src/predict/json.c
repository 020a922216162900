#include "src/predict/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

json_t *lk_json_integers(const int64_t *values, int64_t count) {
    json_t *list = json_array();
    for (int64_t i = 0; i < count; i++)
        json_array_append_new(list, json_integer(values[i]));
    return list;
}

json_t *lk_json_numbers(const double *values, int64_t count) {
    json_t *list = values ? json_array() : NULL;
    for (int64_t i = 0; list && i < count; i++)
        json_array_append_new(list, isfinite(values[i]) ? json_real(values[i])
                                    : isnan(values[i])  ? json_string("nan")
                                    : values[i] > 0     ? json_string("inf")
                                                        : json_string("-inf"));
    return list;
}

lk_status lk_json_malformed(const char *key) {
    return lk_fail(LK_BAD_INPUT, "'%s' is missing or malformed", key);
}

lk_status lk_json_read_integers(const json_t *object, const char *key, int64_t *values,
                                size_t room) {
    const json_t *list = json_object_get(object, key);
    if ((list && !json_is_array(list)) || json_array_size(list) > room)
        return lk_json_malformed(key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (!json_is_integer(json_array_get(list, i)))
            return lk_json_malformed(key);
        values[i] = json_integer_value(json_array_get(list, i));
    }
    return LK_OK;
}

lk_status lk_json_read_numbers(const json_t *object, const char *key, double *values, size_t room) {
    const json_t *list = json_object_get(object, key);
    if ((list && !json_is_array(list)) || json_array_size(list) > room)
        return lk_json_malformed(key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        const char *word = json_is_string(item) ? json_string_value(item) : "";
        if (json_is_number(item))
            values[i] = json_number_value(item);
        else if (!strcmp(word, "nan") || !strcmp(word, "inf") || !strcmp(word, "-inf"))
            values[i] = strtod(word, NULL);
        else
            return lk_json_malformed(key);
    }
    return LK_OK;
}

size_t lk_json_length(const json_t *object, const char *key) {
    return json_array_size(json_object_get(object, key));
}

lk_status lk_json_read_dtype(const json_t *object, const char *key, lk_dtype *dtype) {
    const char *name = json_string_value(json_object_get(object, key));
    for (*dtype = LK_I8; name && *dtype <= LK_F16; ++*dtype)
        if (strcmp(name, lk_dtype_name(*dtype)) == 0)
            return LK_OK;
    return lk_json_malformed(key);
}
