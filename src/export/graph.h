/* An ONNX graph under construction, as the JSON of formats/onnx_writer.h. All of this runs inside
 * one scope, which holds the initializers' values until the file is written.
 *
 * Nodes are added by formulas, which are C's expressions with ONNX's operators as functions:
 *
 *     mean = ReduceMean(x, [-1]); out = x > 0 ? Softmax(x - mean, axis=-1) : 0
 *
 * A value is JSON: a string names a tensor, and null is an input that was left out. A real stands
 * for a constant of the graph's `type`, an integer (written #1) for an int64, and a list for a
 * vector of those. Adding or multiplying by null does nothing, and an operator of null is null. */
#ifndef LK_EXPORT_GRAPH_H
#define LK_EXPORT_GRAPH_H

#include "src/core/tensor.h"

#include <jansson.h>

enum { LK_ONNX_OPSET = 20, LK_ONNX_IR_VERSION = 9 };

typedef struct {
    json_t *nodes, *initializers;
    json_t *made; /* from a node's or a constant's text to its name, so that none is repeated */
    json_t *variables; /* of formulas */
    json_t *values;    /* owns all that the functions here return */
    lk_dtype type;
    lk_status status; /* the first failure; after it, they do nothing */
} lk_onnx_graph;

void lk_onnx_graph_init(lk_onnx_graph *graph);
void lk_onnx_graph_free(lk_onnx_graph *graph);
/* TensorProto's number for it. */
int lk_onnx_type(lk_dtype dtype);

/* These three take over `value` or `attributes`. NULL is a failure. */
json_t *lk_onnx_keep(lk_onnx_graph *graph, json_t *value);
void lk_onnx_set(lk_onnx_graph *graph, const char *variable, json_t *value);
json_t *lk_onnx_node(lk_onnx_graph *graph, const char *op, json_t *inputs, json_t *attributes);

json_t *lk_onnx_list(const int64_t *values, int count);
/* An initializer with the values of `tensor` in `dtype`. `name` may be NULL. */
json_t *lk_onnx_initializer(lk_onnx_graph *graph, const char *name, lk_tensor *tensor,
                            lk_dtype dtype);
/* The name of a tensor with that value. */
json_t *lk_onnx_tensor(lk_onnx_graph *graph, json_t *value);

/* Last of all. Runtimes warn of initializers that no node takes. */
void lk_onnx_drop_unused(lk_onnx_graph *graph);

/* formula.c. Statements between semicolons; returns the last one's value. */
json_t *lk_onnx_formula(lk_onnx_graph *graph, const char *format, ...) LK_PRINTF(2);

#endif
