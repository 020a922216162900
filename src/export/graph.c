#include "src/export/graph.h"

#include "lockstep/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void lk_onnx_graph_init(lk_onnx_graph *g) {
    *g = (lk_onnx_graph){json_array(),  json_array(), json_object(),
                         json_object(), json_array(), .type = LK_F32};
    lk_onnx_set(g, "none", json_null());
}

void lk_onnx_graph_free(lk_onnx_graph *g) {
    json_t *all[] = {g->nodes, g->initializers, g->made, g->variables, g->values};
    for (size_t i = 0; i < LK_LENGTH(all); i++)
        json_decref(all[i]);
}

int lk_onnx_type(lk_dtype dtype) {
    static const int types[] = {
        [LK_F32] = 1,  [LK_U8] = 2,   [LK_I8] = 3,   [LK_U16] = 4,  [LK_I16] = 5,
        [LK_I32] = 6,  [LK_I64] = 7,  [LK_F16] = 10, [LK_F64] = 11, [LK_LONG_DOUBLE] = 11,
        [LK_U32] = 12, [LK_U64] = 13, [LK_BF16] = 16};
    return types[dtype];
}

static void check(lk_onnx_graph *g, int json_result) {
    if (json_result != 0 && g->status == LK_OK)
        g->status = lk_fail(LK_OUT_OF_MEMORY, "out of host memory for the ONNX graph");
}

json_t *lk_onnx_keep(lk_onnx_graph *g, json_t *value) {
    check(g, json_array_append_new(g->values, value));
    return g->status == LK_OK ? value : NULL;
}

void lk_onnx_set(lk_onnx_graph *g, const char *variable, json_t *value) {
    check(g, json_object_set(g->variables, variable, lk_onnx_keep(g, value)));
}

json_t *lk_onnx_list(const int64_t *values, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(list, json_integer(values[i]));
    return list;
}

/* No field or parameter has a slash in its name. */
static json_t *new_name(lk_onnx_graph *g, const char *kind) {
    size_t number = json_array_size(g->nodes) + json_array_size(g->initializers);
    return lk_onnx_keep(g, json_sprintf("/%s_%zu", kind, number));
}

json_t *lk_onnx_initializer(lk_onnx_graph *g, const char *name, lk_tensor *tensor, lk_dtype dtype) {
    json_t *named = name ? lk_onnx_keep(g, json_string(name)) : new_name(g, "Constant");
    void *data = named && (tensor = lk_packed(tensor, dtype)) ? lk_data(tensor) : NULL;
    if (named && !data && (!tensor || lk_count(tensor) > 0))
        g->status = lk_error_status();
    if (g->status != LK_OK)
        return NULL;
    json_int_t bytes = lk_count(tensor) * (json_int_t)lk_dtype_size(dtype);
    check(g, json_array_append_new(g->initializers,
                                   json_pack("{s:O, s:i, s:o, s:[II]}", "name", named, "data_type",
                                             lk_onnx_type(dtype), "dims",
                                             lk_onnx_list(tensor->shape.size, tensor->shape.ndim),
                                             "raw_data", (json_int_t)(intptr_t)data, bytes)));
    return named;
}

/* The text under which `made` knows it, or NULL. */
static const char *key_of(lk_onnx_graph *g, json_t *description) {
    char *text = json_dumps(lk_onnx_keep(g, description), JSON_COMPACT);
    json_t *key = lk_onnx_keep(g, json_string(text));
    free(text);
    return json_string_value(key);
}

static json_t *add_constant(lk_onnx_graph *g, const json_t *value) {
    if (json_is_real(value)) {
        double number = json_real_value(value);
        return lk_onnx_initializer(g, NULL, lk_new_from_host(lk_cpu(), LK_SCALAR, LK_F64, &number),
                                   g->type);
    }
    bool is_list = json_is_array(value);
    lk_tensor *tensor =
        lk_new(lk_cpu(), is_list ? LK_SHAPE((int64_t)json_array_size(value)) : LK_SCALAR, LK_I64);
    int64_t *integers = lk_data(tensor);
    for (int64_t i = 0; integers && i < lk_count(tensor); i++)
        integers[i] = json_integer_value(is_list ? json_array_get(value, (size_t)i) : value);
    return lk_onnx_initializer(g, NULL, tensor, LK_I64);
}

json_t *lk_onnx_tensor(lk_onnx_graph *g, json_t *value) {
    if (!value || json_is_string(value))
        return value;
    if (json_is_null(value))
        return lk_onnx_keep(g, json_string(""));
    const char *key = key_of(g, json_pack("[Oi]", value, json_is_real(value) ? (int)g->type : 0));
    if (key && !json_object_get(g->made, key))
        check(g, json_object_set(g->made, key, add_constant(g, value)));
    return key ? json_object_get(g->made, key) : NULL;
}

static json_t *describe_attribute(const char *name, json_t *value) {
    enum { FLOAT = 1, INT = 2, STRING = 3, INTS = 7 };
    const char *format = "{s:s, s:i, s:O}";
    if (json_is_array(value))
        return json_pack(format, "name", name, "type", INTS, "ints", value);
    if (json_is_string(value))
        return json_pack(format, "name", name, "type", STRING, "s", value);
    if (strcmp(name, "epsilon") == 0 || strcmp(name, "alpha") == 0)
        return json_pack(format, "name", name, "type", FLOAT, "f", value);
    return json_pack("{s:s, s:i, s:I}", "name", name, "type", INT, "i",
                     (json_int_t)json_number_value(value));
}

json_t *lk_onnx_node(lk_onnx_graph *g, const char *op, json_t *inputs, json_t *attributes) {
    lk_onnx_keep(g, inputs);
    lk_onnx_keep(g, attributes);
    if (g->status != LK_OK || json_is_null(json_array_get(inputs, 0)))
        return g->status == LK_OK ? json_null() : NULL;
    while (json_is_null(json_array_get(inputs, json_array_size(inputs) - 1)))
        json_array_remove(inputs, json_array_size(inputs) - 1);
    json_t *names = json_array(), *list = json_array(), *value;
    for (size_t i = 0; i < json_array_size(inputs); i++)
        check(g, json_array_append(names, lk_onnx_tensor(g, json_array_get(inputs, i))));
    const char *name;
    json_object_foreach(attributes, name, value) {
        check(g, json_array_append_new(list, describe_attribute(name, value)));
    }
    json_t *node = json_pack("{s:s, s:o, s:o}", "op_type", op, "input", names, "attribute", list);
    const char *key = key_of(g, node);
    if (!key || json_object_get(g->made, key))
        return key ? json_object_get(g->made, key) : NULL;
    json_t *output = new_name(g, op);
    check(g, json_object_update_new(node,
                                    json_pack("{s:O, s:[O]}", "name", output, "output", output)));
    check(g, json_array_append(g->nodes, node));
    check(g, json_object_set(g->made, key, output));
    return output;
}

void lk_onnx_drop_unused(lk_onnx_graph *g) {
    json_t *taken = lk_onnx_keep(g, json_object()), *used = lk_onnx_keep(g, json_array());
    for (size_t i = 0; i < json_array_size(g->nodes); i++) {
        const json_t *inputs = json_object_get(json_array_get(g->nodes, i), "input");
        for (size_t k = 0; k < json_array_size(inputs); k++)
            check(g, json_object_set(taken, json_string_value(json_array_get(inputs, k)),
                                     json_true()));
    }
    for (size_t i = 0; i < json_array_size(g->initializers); i++) {
        json_t *tensor = json_array_get(g->initializers, i);
        if (json_object_get(taken, json_string_value(json_object_get(tensor, "name"))))
            check(g, json_array_append(used, tensor));
    }
    json_array_clear(g->initializers);
    check(g, json_array_extend(g->initializers, used));
}
