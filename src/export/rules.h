/* Each op in ONNX's operators. Shapes are read in the graph, so that sizes can stay free. */
#ifndef LK_EXPORT_RULES_H
#define LK_EXPORT_RULES_H

#include "src/export/graph.h"
#include "src/predict/predictor.h"

/* A node of the description: what it gives for some rows, and its place in the graph. */
typedef struct {
    lk_shape shape;
    lk_dtype dtype;
    json_t *value;
} lk_exported;

/* The formulas' variable `first` is the model's first input. */
typedef struct {
    lk_onnx_graph graph;
    const lk_predictor *predictor;
    lk_exported *node;
    bool float64;
    bool fixed; /* something holds only for the present sizes of the free axes */
} lk_export;

/* Integers are int64 in the graph, and floats float32 unless float64 is to be kept. */
lk_dtype lk_exported_dtype(const lk_export *export, lk_dtype dtype);
/* `count` of a node's integer settings, as a list or, if they grow with the input, a tensor. */
json_t *lk_export_settings(lk_export *export, const lk_model_node *node, int first, int count);

bool lk_has_onnx_form(const char *op);
/* For a node with such an op, after its inputs. */
json_t *lk_export_op(lk_export *export, int index);

#endif
