/* A graph for people to read. */
#include "src/onnx/graph.h"

#include <inttypes.h>
#include <jansson.h>

lk_text lk_onnx_shape_text(const lk_onnx_file_port *port) {
    lk_text sizes = {""}, whole = {"of any shape"};
    for (int axis = 0; axis < port->shape.ndim; axis++) {
        char size[21];
        const char *name = port->axis_names[axis];
        if (port->shape.size[axis] < 0)
            snprintf(size, sizeof size, "%s", *name ? name : "?");
        else
            snprintf(size, sizeof size, "%" PRId64, port->shape.size[axis]);
        lk_append_name(&sizes, size);
    }
    if (port->shape.ndim >= 0)
        snprintf(whole.text, sizeof whole.text, "[%.188s]", sizes.text);
    return whole;
}

static const char *type_name(int type) {
    return type == LK_ONNX_BOOL ? "bool" : lk_dtype_name((lk_dtype)lk_onnx_dtype(type));
}

static void print_ends(FILE *stream, const char *kind, const struct lk_onnx_end *ends, int count) {
    for (const struct lk_onnx_end *end = ends; end < ends + count; end++)
        fprintf(stream, "%-10s %s  %s %s\n", kind, end->name, type_name(end->value->type),
                lk_onnx_shape_text(end->declared).text);
}

static void count_one(json_t *counts, const char *name) {
    json_object_set_new(counts, name,
                        json_integer(json_integer_value(json_object_get(counts, name)) + 1));
}

static void print_counts(FILE *stream, const char *title, json_t *counts) {
    const char *name, *separator = title;
    json_t *count;
    json_object_foreach(counts, name, count) {
        fprintf(stream, "%s%s %lld", separator, name, (long long)json_integer_value(count));
        separator = ", ";
    }
    fputs(json_object_size(counts) ? "\n" : "", stream);
}

static void print_operators(const lk_onnx *graph, FILE *stream) {
    json_auto_t *plain = json_object(), *fused = json_object();
    LK_ONNX_EACH_NODE (node, graph) {
        if (node->fusion)
            count_one(fused, lk_onnx_fusion_name(node->fusion));
        else if (!node->within)
            count_one(plain, node->op->name);
    }
    print_counts(stream, "operators: ", plain);
    print_counts(stream, "recognised: ", fused);
}

void lk_onnx_print(const lk_onnx *graph, FILE *stream) {
    if (!graph || !stream)
        return;
    const lk_onnx_file *file = graph->file;
    fprintf(stream, "%s: an ONNX model of opset %" PRId64 " with %zu nodes, from %s %s\n",
            graph->path, file->opset, file->nodes,
            *file->producer ? file->producer : "an unnamed tool", file->producer_version);
    print_ends(stream, "input", graph->input, graph->info.input_count);
    print_ends(stream, "output", graph->output, graph->info.output_count);
    print_operators(graph, stream);
    static const char *const roles[] = {"unused", "constant", "statistic", "parameter"};
    int64_t counts[LK_LENGTH(roles)] = {0};
    for (const lk_onnx_value *v = graph->value; v < graph->value + graph->values; v++) {
        if (!v->array || !lk_dtype_is_float((lk_dtype)lk_onnx_dtype(v->type)))
            continue;
        bool frozen = graph->trains && v->role == LK_ONNX_PARAMETER && !v->tensor->requires_grad;
        fprintf(stream, "%-10s %s  %s %s\n", frozen ? "frozen" : roles[v->role], v->name,
                type_name(v->type), lk_shape_text(v->array->shape).text);
        counts[v->role] += lk_shape_count(v->array->shape);
    }
    fprintf(stream,
            "%" PRId64 " values are parameters, %" PRId64 " statistics and %" PRId64 " constants\n",
            counts[LK_ONNX_PARAMETER], counts[LK_ONNX_STATISTIC], counts[LK_ONNX_CONSTANT]);
}
