/* A hash of what a graph computes, which checkpoints keep. Each value's comes from its producer and
 * that one's inputs, so the names and the order of nodes do not count, nor do the first weights. */
#include "src/onnx/graph.h"

#include <xxhash.h>

static uint64_t with_number(uint64_t hash, uint64_t number) {
    return XXH3_64bits_withSeed(&number, sizeof number, hash);
}

static uint64_t with_text(uint64_t hash, const char *text) {
    return XXH3_64bits_withSeed(text, strlen(text) + 1, hash);
}

uint64_t lk_onnx_hash_constant(lk_tensor *host) {
    const void *values = lk_data(host);
    if (!values)
        return 0;
    uint64_t hash = XXH3_64bits_withSeed(
        host->shape.size, (size_t)host->shape.ndim * sizeof *host->shape.size, host->dtype);
    return XXH3_64bits_withSeed(values, (size_t)lk_count(host) * lk_dtype_size(host->dtype), hash);
}

static uint64_t hash_attribute(const lk_onnx *graph, const lk_onnx_attribute *a) {
    uint64_t hash = with_text(0, a->name);
    if (a->integers)
        return XXH3_64bits_withSeed(a->integers, a->count * sizeof *a->integers, hash);
    if (a->numbers)
        return XXH3_64bits_withSeed(a->numbers, a->count * sizeof *a->numbers, hash);
    if (!a->array || lk_onnx_dtype(a->array->type) < 0)
        return with_text(hash, a->text ? a->text : "");
    lk_tensor *host = lk_onnx_read_array(graph, a->array);
    hash = with_number(hash, lk_onnx_hash_constant(host));
    lk_free(host);
    return hash;
}

static uint64_t hash_node(const lk_onnx *graph, const lk_onnx_node *node) {
    uint64_t attributes = 0; /* a sum, since they have no order */
    for (size_t i = 0; i < node->source->attributes; i++)
        attributes += hash_attribute(graph, &node->source->attribute[i]);
    uint64_t hash = with_text(attributes, node->op->name);
    for (int i = 0; i < node->inputs; i++)
        hash = with_number(hash, node->input[i] ? node->input[i]->hash : 0);
    return hash;
}

uint64_t lk_onnx_hash_graph(lk_onnx *graph) {
    for (lk_onnx_value *v = graph->value; v < graph->value + graph->values; v++)
        if (v->role == LK_ONNX_PARAMETER || v->role == LK_ONNX_STATISTIC)
            v->hash = with_text(0, v->name);
    for (int i = 0; i < graph->info.input_count; i++)
        graph->input[i].value->hash =
            with_text(1, graph->info.input_count > 1 ? graph->input[i].name : "");
    LK_ONNX_EACH_NODE (node, graph) {
        uint64_t hash = hash_node(graph, node);
        for (int i = 0; i < node->outputs; i++)
            if (node->output[i])
                node->output[i]->hash = with_number(hash, (uint64_t)i);
    }
    uint64_t whole = graph->file->opset < 13; /* which has another Softmax */
    for (int i = 0; i < graph->info.output_count; i++)
        whole += with_text(graph->output[i].value->hash,
                           graph->info.output_count > 1 ? graph->output[i].name : "");
    return whole;
}
