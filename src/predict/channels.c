/* A field's channels: in a model file, and from one step of a rollout to the next. */
#include "src/predict/channels.h"

#include "lockstep/predict.h"
#include "src/predict/json.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_STEPS = 1 << 30 };

json_t *lk_record_channels(const lk_field_info *field) {
    json_t *list = field->channel_count > 0 ? json_array() : NULL;
    for (int64_t i = 0; i < field->channel_count; i++) {
        const lk_channel *c = &field->channels[i];
        json_t *one = json_pack(
            "{s:s, s:o*, s:I, s:I, s:I, s:I, s:I, s:o*, s:o*}", "variable", c->variable, "units",
            c->units ? json_string(c->units) : NULL, "step", (json_int_t)c->step, "component",
            (json_int_t)c->component, "components", (json_int_t)c->components, "place",
            (json_int_t)c->place, "values", (json_int_t)c->values, "static",
            c->is_static ? json_true() : NULL, "mark", c->is_mark ? json_true() : NULL);
        if (json_array_append_new(list, one) != 0) { /* a name that is not UTF-8 */
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static int64_t integer_at(const json_t *json, const char *key) {
    return json_integer_value(json_object_get(json, key));
}

static int64_t grid_points(const lk_field_info *field) {
    int64_t points = 1;
    for (int back = 1; back <= field->grid_axes; back++)
        points *= field->shape.size[field->shape.ndim - back];
    return points;
}

static lk_status read_channel(lk_channel *c, const json_t *json, const lk_field_info *field) {
    const char *variable = json_string_value(json_object_get(json, "variable"));
    const char *units = json_string_value(json_object_get(json, "units"));
    *c = (lk_channel){.variable = variable ? strdup(variable) : NULL,
                      .units = units ? strdup(units) : NULL,
                      .step = integer_at(json, "step"),
                      .component = integer_at(json, "component"),
                      .components = integer_at(json, "components"),
                      .place = integer_at(json, "place"),
                      .values = integer_at(json, "values"),
                      .is_static = json_is_true(json_object_get(json, "static")),
                      .is_mark = json_is_true(json_object_get(json, "mark"))};
    bool fits = c->variable && c->step >= 0 && c->step < MOST_STEPS && c->component >= 0 &&
                c->component < c->components && c->components <= field->channel_count &&
                c->place >= 0 && c->values > 0 &&
                c->values <= lk_shape_count(field->shape) - c->place &&
                (field->grid_axes == 0 || c->values == grid_points(field));
    return fits ? LK_OK : lk_json_malformed("channels");
}

lk_status lk_read_channels(lk_field_info *field, const json_t *json) {
    int64_t axes = integer_at(json, "grid_axes");
    if (axes < 0 || axes > field->shape.ndim)
        return lk_json_malformed("grid_axes");
    field->grid_axes = (int)axes;
    size_t count = lk_json_length(json, "channels");
    lk_channel *channels = count ? lk_allocate(count, sizeof *channels) : NULL;
    if (!channels)
        return count ? lk_error_status() : LK_OK;
    field->channels = channels;
    field->channel_count = (int64_t)count;
    for (size_t i = 0; i < count; i++)
        LK_TRY(read_channel(&channels[i], json_array_get(json_object_get(json, "channels"), i),
                            field));
    return LK_OK;
}

void lk_free_channels(lk_field_info *field) {
    for (int64_t i = 0; i < field->channel_count; i++) {
        free((void *)field->channels[i].variable);
        free((void *)field->channels[i].units);
    }
    free((void *)field->channels);
}

void lk_resize_channels(lk_field_info *field, int64_t old_count) {
    int64_t count = lk_shape_count(field->shape);
    for (int64_t i = 0; i < field->channel_count; i++) {
        lk_channel *c = (lk_channel *)&field->channels[i];
        c->place = c->place * count / old_count;
        c->values = c->values * count / old_count;
    }
}

static bool same_component(const lk_channel *a, const lk_channel *b) {
    return a->component == b->component && a->values == b->values && a->is_mark == b->is_mark &&
           a->is_static == b->is_static &&
           strcmp(a->variable + (*a->variable == '/'), b->variable + (*b->variable == '/')) == 0;
}

int64_t lk_find_channel(const lk_field_info *field, const lk_channel *like, int64_t step) {
    int64_t found = -1;
    for (int64_t i = 0; field && like && i < field->channel_count; i++) {
        const lk_channel *c = &field->channels[i];
        if (c->step <= step && (found < 0 || c->step > field->channels[found].step) &&
            same_component(c, like))
            found = i;
    }
    return found;
}

static int64_t channel_at(const lk_field_info *field, const lk_channel *like, int64_t step) {
    int64_t found = lk_find_channel(field, like, step);
    return found >= 0 && field->channels[found].step == step ? found : -1;
}

lk_status lk_plan_feedback(const lk_field_info *x, const lk_field_info *y, int64_t advance,
                           lk_feedback *plan) {
    if (!x || !y || !plan)
        return lk_null_argument();
    for (int64_t i = 0; i < x->channel_count; i++) {
        const lk_channel *c = &x->channels[i];
        plan[i] = (lk_feedback){-1, -1};
        if (c->is_static || lk_find_channel(y, c, INT64_MAX) < 0)
            continue;
        if ((plan[i].output = channel_at(y, c, c->step + advance)) < 0 &&
            (plan[i].input = channel_at(x, c, c->step + advance)) < 0)
            return lk_fail(LK_BAD_INPUT,
                           "predictions cannot be fed back: the next call needs %.100s@%lld, which "
                           "is neither an input nor a target",
                           c->variable, (long long)c->step + advance);
    }
    return LK_OK;
}
