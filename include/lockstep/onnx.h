/* Models from ONNX files. None of these calls is collective. */
#ifndef LOCKSTEP_ONNX_H
#define LOCKSTEP_ONNX_H

#include "lockstep/nn.h"

#include <stdio.h>

LK_BEGIN_API

typedef struct lk_onnx lk_onnx;

/* An input or an output. Later versions may add fields at the end. */
typedef struct {
    const char *name; /* with '_' for what the name of a field cannot hold */
    lk_dtype dtype;   /* a bool is a uint8 */
    lk_shape shape;   /* -1 for a size, or a number of axes, that the file leaves open */
    uint64_t needs;   /* of an output: bit i is set if it depends on input i */
    const char *op;   /* of an output: the operator that gives it; otherwise "" */
} lk_onnx_port;

/* Owned by the graph. Later versions may add fields at the end. */
typedef struct {
    int input_count, output_count;
    const lk_onnx_port *const *inputs, *const *outputs;
    const char *warning; /* why the export may not train as the model that it came from; or NULL */
} lk_onnx_info;

/* Reads a graph onto the current device, and adds its weights to `model` under their names. Batch
 * norm and dropout then follow lk_is_eval. With a NULL model the weights are constants, and the
 * graph does what the file says. Free the graph after its last use, and that of the model. */
lk_onnx *lk_onnx_load(const char *path, lk_model *model);
void lk_onnx_free(lk_onnx *graph);
const lk_onnx_info *lk_onnx_describe(const lk_onnx *graph);
/* Lists the inputs, the outputs, the operators, and which initializers are trained. */
void lk_onnx_print(const lk_onnx *graph, FILE *stream);
/* Replaces the rate of every Dropout. Fails if there is none, unless the rate is 0. */
lk_status lk_onnx_set_dropout(lk_onnx *graph, double rate);

/* Both lists are in the order of lk_onnx_info. An input may have any dtype; its rows may be flat,
 * or lack axes of size 1. After a failure the outputs are NULL. */
lk_status lk_onnx_forward(lk_onnx *graph, lk_tensor *const *inputs, lk_tensor **outputs);

LK_END_API
#endif
