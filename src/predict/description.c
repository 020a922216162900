/* From the JSON of describe.c to a predictor's nodes and tensors. */
#include "src/predict/json.h"
#include "src/predict/model_file.h"
#include "src/predict/predictor.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OP_INPUTS = 1 << 16 };

typedef struct {
    lk_predictor *predictor;
    const lk_weight_file *weights;
    json_t *loaded; /* from a parameter's name to the first node that has it */
} reader;

/* Moves a tensor to `device`, into the predictor's own pool. */
static lk_status keep(lk_predictor *predictor, lk_tensor *tensor, lk_device *device,
                      lk_tensor **slot) {
    *slot = lk_pool_adopt(&predictor->pool, lk_on_device(tensor, device));
    if (*slot != tensor)
        lk_free(tensor);
    return *slot ? LK_OK : lk_null_argument();
}

static lk_status read_fields(lk_predictor *predictor, const json_t *description) {
    LK_TRY(lk_read_field_record(&predictor->record, json_object_get(description, "fields")));
    predictor->dtype = LK_F32;
    for (int i = 0; i < predictor->record.count; i++) {
        predictor->trained[i] = predictor->record.field[i].shape;
        if (predictor->record.field[i].dtype == LK_F64)
            predictor->dtype = LK_F64;
    }
    json_int_t axes = json_integer_value(json_object_get(description, "free_axes"));
    if (axes < 0 || axes > lk_min64(predictor->trained->ndim, LK_MAX_FREE_AXES))
        return lk_json_malformed("free_axes");
    predictor->info.free_axes = (int)axes;
    return LK_OK;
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
    return keep(r->predictor, lk_set_name(lk_weight_file_read(r->weights, name, LK_F64), name),
                r->predictor->device, &nodes[index].tensor);
}

static lk_status read_constant(const reader *r, lk_model_node *node, const json_t *json) {
    lk_dtype dtype;
    LK_TRY(lk_json_read_dtype(json, "constant", &dtype));
    size_t count = lk_json_length(json, "values"), ndim = lk_json_length(json, "integers");
    if (ndim > LK_MAX_AXES)
        return lk_json_malformed("integers");
    lk_shape shape = {.ndim = count == 1 ? 0 : (int)ndim};
    memcpy(shape.size, node->settings.integer, (size_t)shape.ndim * sizeof shape.size[0]);
    node->stretched_axes = count == 1 ? (int)ndim : 0;
    if (lk_shape_count(shape) != (int64_t)count || count > LK_MAX_CONSTANT_VALUES)
        return lk_json_malformed("values");
    bool real = lk_dtype_is_float(dtype);
    lk_tensor *wide = lk_new(lk_cpu(), shape, real ? LK_F64 : LK_I64);
    void *values = lk_data(wide);
    LK_TRY(!values ? lk_error_status()
           : real  ? lk_json_read_numbers(json, "values", values, count)
                   : lk_json_read_integers(json, "values", values, count));
    return keep(r->predictor, lk_packed(wide, dtype), r->predictor->device, &node->tensor);
}

static lk_status read_op(lk_predictor *predictor, int index, const json_t *json) {
    lk_model_node *node = &predictor->node[index];
    const char *name = json_string_value(json_object_get(json, "op"));
    const json_t *inputs = json_object_get(json, "inputs");
    if (!name)
        return lk_json_malformed("op");
    if (!(node->op = lk_find_op(name)))
        return lk_fail(LK_BAD_INPUT, "this version of Lockstep has no op '%.100s'", name);
    if (json_array_size(inputs) == 0 || json_array_size(inputs) > MAX_OP_INPUTS)
        return lk_json_malformed("inputs");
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
    return lk_json_read_numbers(json, "numbers", node->settings.number,
                                LK_LENGTH(node->settings.number));
}

static lk_status read_node(const reader *r, int index, const json_t *json) {
    lk_model_node *node = &r->predictor->node[index];
    LK_TRY(
        lk_json_read_integers(json, "integers", node->settings.integer, LK_LENGTH(node->per_row)));
    LK_TRY(
        lk_json_read_integers(json, "integers_per_row", node->per_row, LK_LENGTH(node->per_row)));
    for (int axis = 0; axis < r->predictor->info.free_axes; axis++) {
        json_auto_t *one =
            json_pack("{s:O*}", "integers_per_size",
                      json_array_get(json_object_get(json, "integers_per_size"), (size_t)axis));
        LK_TRY(lk_json_read_integers(one, "integers_per_size", node->per_size[axis],
                                     LK_LENGTH(node->per_row)));
    }
    const char *parameter = json_string_value(json_object_get(json, "parameter"));
    if (parameter)
        return read_parameter(r, index, parameter);
    if (json_object_get(json, "constant"))
        return read_constant(r, node, json);
    node->is_mask = json_object_get(json, "mask");
    const char *key = node->is_mask ? "mask" : "field";
    if (!json_object_get(json, key))
        return read_op(r->predictor, index, json);
    node->field =
        lk_recorded_field(&r->predictor->record, json_string_value(json_object_get(json, key)));
    return node->field < 0 ? lk_json_malformed(key) : LK_OK;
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

/* A node that is wanted at the end, and so never freed. NULL if `index` names none. */
static lk_model_node *wanted_node(lk_predictor *predictor, const json_t *index) {
    json_int_t i = json_is_integer(index) ? json_integer_value(index) : -1;
    if (i < 0 || i >= predictor->count)
        return NULL;
    predictor->node[i].last_user = INT_MAX;
    return &predictor->node[i];
}

static lk_status read_outputs(lk_predictor *predictor, const json_t *list) {
    if (json_array_size(list) < 1 || json_array_size(list) > LK_MAX_NAMES)
        return lk_json_malformed("outputs");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *json = json_array_get(list, i);
        const char *name = json_string_value(json_object_get(json, "name"));
        lk_model_node *node = wanted_node(predictor, json_object_get(json, "node"));
        LK_TRY(node ? lk_check_name("an output", name) : lk_json_malformed("outputs"));
        lk_model_output *output = &predictor->output[i];
        memcpy(output->name, name, strlen(name) + 1);
        output->node = (int)(node - predictor->node);
        int field = lk_recorded_field(&predictor->record, name);
        output->target = field >= 0 && predictor->record.field[field].is_target ? field : -1;
        node->predicts = true;
        predictor->outputs[predictor->info.output_count++] = &output->info;
    }
    return LK_OK;
}

static lk_status read_results(lk_predictor *predictor, json_t *list) {
    predictor->results = json_incref(list);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *nodes = json_object_get(json_array_get(list, i), "nodes");
        for (size_t k = 0; k < json_array_size(nodes); k++)
            if (!wanted_node(predictor, json_array_get(nodes, k)))
                return lk_json_malformed("results");
    }
    return LK_OK;
}

static lk_status sort_fields(lk_predictor *predictor) {
    for (lk_model_node *node = predictor->node + predictor->count; node-- > predictor->node;) {
        for (int k = 0; node->predicts && k < node->input_count; k++)
            if (node->input[k] >= 0)
                predictor->node[node->input[k]].predicts = true;
        if (node->predicts && !node->op && !node->tensor)
            predictor->record.field[node->field].is_target = false;
    }
    lk_predictor_info *info = &predictor->info;
    for (int i = 0; i < predictor->record.count; i++) {
        const lk_field_info *field = &predictor->record.field[i];
        if (field->is_target)
            predictor->targets[info->target_count++] = field;
        else
            predictor->inputs[info->input_count++] = field;
    }
    info->inputs = predictor->inputs;
    info->target_fields = predictor->targets;
    info->outputs = predictor->outputs;
    return info->input_count > 0 ? LK_OK : lk_fail(LK_BAD_INPUT, "it has no input");
}

lk_status lk_read_description(lk_predictor *predictor, const json_t *description,
                              const lk_weight_file *weights) {
    LK_TRY(read_fields(predictor, description));
    predictor->info.schema = predictor->schema =
        json_dumps(json_object_get(description, "schema"), JSON_COMPACT);
    json_auto_t *loaded = json_object();
    LK_TRY(
        read_nodes(&(reader){predictor, weights, loaded}, json_object_get(description, "nodes")));
    LK_TRY(read_outputs(predictor, json_object_get(description, "outputs")));
    LK_TRY(read_results(predictor, json_object_get(description, "results")));
    return sort_fields(predictor);
}
