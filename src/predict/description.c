/* From the JSON of src/io/model_file.c to a predictor's nodes and tensors. */
#include "src/io/model_file.h"
#include "src/predict/predictor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OP_INPUTS = 1 << 16 };

typedef struct {
    lk_predictor *predictor;
    const lk_weight_file *weights;
    json_t *loaded; /* from a parameter's name to the first node that has it */
} reader;

static lk_status malformed(const char *key) {
    return lk_fail(LK_BAD_INPUT, "'%s' is missing or malformed", key);
}

/* A list that is left out is empty. */
static lk_status read_integers(const json_t *object, const char *key, int64_t *values,
                               size_t room) {
    const json_t *list = json_object_get(object, key);
    if ((list && !json_is_array(list)) || json_array_size(list) > room)
        return malformed(key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (!json_is_integer(json_array_get(list, i)))
            return malformed(key);
        values[i] = json_integer_value(json_array_get(list, i));
    }
    return LK_OK;
}

static lk_status read_numbers(const json_t *object, const char *key, double *values, size_t room) {
    const json_t *list = json_object_get(object, key);
    if ((list && !json_is_array(list)) || json_array_size(list) > room)
        return malformed(key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        const char *word = json_is_string(item) ? json_string_value(item) : "";
        if (json_is_number(item))
            values[i] = json_number_value(item);
        else if (!strcmp(word, "nan") || !strcmp(word, "inf") || !strcmp(word, "-inf"))
            values[i] = strtod(word, NULL);
        else
            return malformed(key);
    }
    return LK_OK;
}

static size_t length_of(const json_t *object, const char *key) {
    return json_array_size(json_object_get(object, key));
}

static lk_status read_dtype(const json_t *object, const char *key, lk_dtype *dtype) {
    const char *name = json_string_value(json_object_get(object, key));
    for (*dtype = LK_I8; name && *dtype <= LK_F16; ++*dtype)
        if (strcmp(name, lk_dtype_name(*dtype)) == 0)
            return LK_OK;
    return malformed(key);
}

/* Moves a tensor to `device`, into the predictor's own pool. */
static lk_status keep(lk_predictor *predictor, lk_tensor *tensor, lk_device *device,
                      lk_tensor **slot) {
    *slot = lk_pool_adopt(&predictor->pool, lk_on_device(tensor, device));
    if (*slot != tensor)
        lk_free(tensor);
    return *slot ? LK_OK : lk_null_argument();
}

static lk_status read_statistic(lk_predictor *predictor, const json_t *side, const char *key,
                                int64_t count, bool positive, lk_tensor **slot) {
    if (length_of(side, key) != (size_t)count)
        return malformed(key);
    lk_tensor *tensor = lk_new(lk_cpu(), LK_SHAPE(count), LK_F64);
    double *values = lk_data(tensor);
    LK_TRY(values ? read_numbers(side, key, values, (size_t)count) : lk_error_status());
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(values[i]) || (positive && values[i] <= 0))
            return malformed(key);
    return keep(predictor, tensor, predictor->scaling_device, slot);
}

static lk_status read_side(lk_predictor *predictor, const json_t *description, const char *key,
                           lk_shape *shape, lk_scaling *scaling) {
    const json_t *side = json_object_get(description, key);
    LK_TRY(read_integers(side, "shape", shape->size, LK_MAX_AXES - 1));
    shape->ndim = (int)length_of(side, "shape");
    int64_t count = lk_shape_count(*shape);
    if (!json_object_get(side, "shape") || count < 1 || count > INT32_MAX)
        return malformed(key);
    if (!json_object_get(side, "mean") && !json_object_get(side, "deviation"))
        return LK_OK;
    LK_TRY(read_statistic(predictor, side, "mean", count, false, &scaling->mean));
    return read_statistic(predictor, side, "deviation", count, true, &scaling->deviation);
}

static lk_status read_parameter(const reader *r, int index, const char *name) {
    lk_model_node *nodes = r->predictor->node;
    const json_t *earlier = json_object_get(r->loaded, name);
    if (earlier) {
        nodes[index].tensor = nodes[json_integer_value(earlier)].tensor;
        return LK_OK;
    }
    if (!lk_weight_file_has(r->weights, name))
        return lk_fail(LK_BAD_INPUT, "there is no /model/%.200s", name);
    json_object_set_new(r->loaded, name, json_integer(index));
    return keep(r->predictor, lk_weight_file_read(r->weights, name), r->predictor->device,
                &nodes[index].tensor);
}

static lk_status read_constant(const reader *r, lk_model_node *node, const json_t *json) {
    lk_dtype dtype;
    LK_TRY(read_dtype(json, "constant", &dtype));
    size_t count = length_of(json, "values"), ndim = length_of(json, "integers");
    if (ndim > LK_MAX_AXES)
        return malformed("integers");
    lk_shape shape = {.ndim = count == 1 ? 0 : (int)ndim};
    memcpy(shape.size, node->settings.integer, (size_t)shape.ndim * sizeof shape.size[0]);
    node->stretched_axes = count == 1 ? (int)ndim : 0;
    if (lk_shape_count(shape) != (int64_t)count || count > LK_MAX_CONSTANT_VALUES)
        return malformed("values");
    bool real = lk_dtype_is_float(dtype);
    lk_tensor *wide = lk_new(lk_cpu(), shape, real ? LK_F64 : LK_I64);
    void *values = lk_data(wide);
    LK_TRY(!values ? lk_error_status()
           : real  ? read_numbers(json, "values", values, count)
                   : read_integers(json, "values", values, count));
    return keep(r->predictor, lk_packed(wide, dtype), r->predictor->device, &node->tensor);
}

static lk_status read_op(lk_predictor *predictor, int index, const json_t *json) {
    lk_model_node *node = &predictor->node[index];
    const char *name = json_string_value(json_object_get(json, "op"));
    const json_t *inputs = json_object_get(json, "inputs");
    if (!name)
        return malformed("op");
    if (!(node->op = lk_find_op(name)))
        return lk_fail(LK_BAD_INPUT, "this version of Lockstep has no op '%.100s'", name);
    if (json_array_size(inputs) == 0 || json_array_size(inputs) > MAX_OP_INPUTS)
        return malformed("inputs");
    node->input_count = (int)json_array_size(inputs);
    predictor->most_inputs = (int)lk_max64(predictor->most_inputs, node->input_count);
    if (!(node->input = lk_allocate((size_t)node->input_count, sizeof *node->input)))
        return lk_error_status();
    for (int i = 0; i < node->input_count; i++) {
        const json_t *item = json_array_get(inputs, (size_t)i);
        json_int_t from = json_is_integer(item) ? json_integer_value(item) : -1;
        if (!json_is_null(item) && (from < 0 || from >= index))
            return lk_fail(LK_BAD_INPUT, "input %d is not an earlier node", i);
        node->input[i] = (int)from;
        if (from >= 0)
            predictor->node[from].last_user = index;
    }
    return read_numbers(json, "numbers", node->settings.number, LK_LENGTH(node->settings.number));
}

static lk_status read_node(const reader *r, int index, const json_t *json) {
    lk_model_node *node = &r->predictor->node[index];
    LK_TRY(read_integers(json, "integers", node->settings.integer, LK_LENGTH(node->per_row)));
    LK_TRY(read_integers(json, "integers_per_row", node->per_row, LK_LENGTH(node->per_row)));
    const char *parameter = json_string_value(json_object_get(json, "parameter"));
    if (parameter)
        return read_parameter(r, index, parameter);
    if (json_object_get(json, "constant"))
        return read_constant(r, node, json);
    return json_is_true(json_object_get(json, "input")) ? LK_OK
                                                        : read_op(r->predictor, index, json);
}

static lk_status read_nodes(const reader *r, const json_t *nodes) {
    lk_predictor *predictor = r->predictor;
    size_t count = json_array_size(nodes);
    if (count == 0 || count > LK_MAX_DESCRIBED_NODES)
        return lk_fail(LK_BAD_INPUT, "it must have 1 to %d nodes", LK_MAX_DESCRIBED_NODES);
    if (!(predictor->node = lk_allocate(count, sizeof *predictor->node)))
        return lk_error_status();
    predictor->count = (int)count;
    for (int i = 0; i < predictor->count; i++)
        if (read_node(r, i, json_array_get(nodes, (size_t)i)) != LK_OK)
            return lk_fail(lk_error_status(), "node %d: %s", i, lk_error());
    return LK_OK;
}

lk_status lk_read_description(lk_predictor *predictor, const json_t *description,
                              const lk_weight_file *weights) {
    lk_predictor_info *info = &predictor->info;
    json_int_t format = json_integer_value(json_object_get(description, "format"));
    if (format > LK_DESCRIPTION_FORMAT)
        return lk_fail(LK_UNSUPPORTED, "it has format %lld, and this Lockstep reads up to %d",
                       (long long)format, LK_DESCRIPTION_FORMAT);
    if (format < 1)
        return malformed("format");
    const char *targets = json_string_value(json_object_get(description, "targets"));
    if (!targets || (strcmp(targets, "classes") != 0 && strcmp(targets, "values") != 0))
        return malformed("targets");
    info->targets = strcmp(targets, "classes") == 0 ? LK_TARGETS_CLASSES : LK_TARGETS_VALUES;
    LK_TRY(read_dtype(description, "x_dtype", &info->x_dtype));
    LK_TRY(read_side(predictor, description, "x", &info->x_shape, &predictor->x_scaling));
    LK_TRY(read_side(predictor, description, "y", &info->y_shape, &predictor->y_scaling));
    info->x_standardized = predictor->x_scaling.mean;
    info->y_standardized = predictor->y_scaling.mean;
    info->schema = predictor->schema =
        json_dumps(json_object_get(description, "schema"), JSON_COMPACT);
    json_auto_t *loaded = json_object();
    return read_nodes(&(reader){predictor, weights, loaded}, json_object_get(description, "nodes"));
}
