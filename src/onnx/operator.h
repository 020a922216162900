/* What an operator's function works with. It calls ordinary ops, so the same function records a
 * step, runs eagerly, and works out shapes on the CPU.
 *
 * None of these calls needs a check. The first failure is kept in the call, and what they return
 * after one is harmless. Sizes are within lk_onnx_shape_fits, and lists may hold anything. */
#ifndef LK_ONNX_OPERATOR_H
#define LK_ONNX_OPERATOR_H

#include "src/onnx/graph.h"
#include "src/ops/common.h"

#include <math.h>

struct lk_onnx_call {
    lk_onnx *graph;
    struct lk_onnx_run *run;
    const lk_onnx_node *node;
    lk_device *device;
    /* By input, and at least 8. LK_NONE for a setting, and for one left out. */
    lk_tensor **x;
    /* By output, for those after the first. */
    lk_tensor **y;
    lk_onnx_value *result; /* what the function returns; lk_onnx_absorb moves it on */
    lk_status status;
    char message[400];
};

#define OPERATOR(name, function, ...) lk_onnx_function lk_onnx_##function;
#define UNARY(...)
#define BINARY(...)
#include "src/onnx/operators.def"
lk_onnx_function lk_onnx_unary, lk_onnx_binary;

/* Returns NULL. */
void *lk_onnx_fail(lk_onnx_call *c, const char *format, ...) LK_PRINTF(2);
/* Keeps the present error, if `tensor` is NULL. Returns the tensor. */
lk_tensor *lk_onnx_check(lk_onnx_call *c, lk_tensor *tensor);

static inline bool lk_onnx_wants(const lk_onnx_call *c, int output) {
    return output < c->node->outputs && c->node->output[output] &&
           c->node->output[output]->users > 0;
}

/* Attributes. */
int64_t lk_onnx_integer(lk_onnx_call *c, const char *name, int64_t usual);
double lk_onnx_number(lk_onnx_call *c, const char *name, double usual);
/* Its place among words between spaces, of which the first is the default. */
int lk_onnx_choice(lk_onnx_call *c, const char *name, const char *words);

/* Both pointers are NULL for a list that was left out. */
typedef struct {
    int64_t count;
    const int64_t *at;
    const double *number;
} lk_onnx_list;

/* A setting: input `index` (or -1), or else the attribute `name` (or NULL). */
lk_onnx_list lk_onnx_integers(lk_onnx_call *c, int index, const char *name);
lk_onnx_list lk_onnx_numbers(lk_onnx_call *c, int index);
/* Settings of one value. */
int64_t lk_onnx_one_integer(lk_onnx_call *c, int index, int64_t usual);
double lk_onnx_one_number(lk_onnx_call *c, int index, double usual);
lk_shape lk_onnx_as_shape(lk_onnx_call *c, lk_onnx_list list);
/* Counted from 0. */
int lk_onnx_axis(lk_onnx_call *c, int64_t axis, int ndim);
/* A bit for each. */
unsigned lk_onnx_axes(lk_onnx_call *c, lk_onnx_list list, int ndim);

/* run.c. A value that has been computed, on the call's device. LK_NONE for NULL. */
lk_tensor *lk_onnx_on_device(lk_onnx_call *c, lk_onnx_value *value);
/* Its values on the CPU, if they follow from shapes and constants; otherwise NULL. */
lk_tensor *lk_onnx_known(const lk_onnx_call *c, const lk_onnx_value *value);
/* The shape of any value that has been computed. */
lk_shape lk_onnx_shape_of(const lk_onnx_call *c, const lk_onnx_value *value);
/* What a Reshape gives on a rank without rows, where its 0 and -1 say too little; or NULL. */
const lk_shape *lk_onnx_empty_shape(const lk_onnx_call *c);
/* If an `op` node alone uses the result, and has its other input already, this is that node. */
const lk_onnx_node *lk_onnx_next(const lk_onnx_call *c, const char *op);
/* Says that the function's result includes the next node, which then does not run. */
void lk_onnx_absorb(lk_onnx_call *c);

/* Whether it is known, and one float. */
bool lk_onnx_is_number(const lk_onnx_call *c, const lk_onnx_value *value, double *number);
/* These absorb the next node if it fits, and otherwise give LK_NONE or LK_IDENTITY. */
lk_tensor *lk_onnx_take_vector(lk_onnx_call *c, const char *op, int64_t size);
lk_tensor *lk_onnx_take_residual(lk_onnx_call *c, lk_shape shape);
/* Takes those up to `last`. */
lk_activation lk_onnx_take_activation(lk_onnx_call *c, lk_activation last);

/* Constants on the call's device. */
lk_tensor *lk_onnx_scalar(lk_onnx_call *c, lk_dtype dtype, double value);
lk_tensor *lk_onnx_like(lk_onnx_call *c, const lk_tensor *model, double value);
/* `count` int64s from `start` in steps of `step`, which may all grow with the batch. */
lk_tensor *lk_onnx_count(lk_onnx_call *c, int64_t start, int64_t step, int64_t count);
/* float64 zeros on the CPU for the function to fill in, by way of `*values`; or NULL. */
lk_tensor *lk_onnx_table(lk_onnx_call *c, lk_shape shape, double **values);
lk_tensor *lk_onnx_upload(lk_onnx_call *c, lk_tensor *host, lk_dtype dtype);

/* `count` axes of size 1 behind the others, for broadcasting. */
lk_tensor *lk_onnx_trail(lk_tensor *x, int count);
lk_tensor *lk_onnx_move_axis(lk_tensor *x, int from, int to);
/* The product of the sizes of axes [first, end). */
int64_t lk_onnx_span(lk_shape shape, int first, int end);

/* Shared between the operators' files. */
lk_shape lk_onnx_reshaped(lk_onnx_call *c, lk_shape input);
/* A negative amount crops. `mode` is an lk_pad_mode. */
lk_tensor *lk_onnx_padded(lk_tensor *x, const int64_t *before, const int64_t *after, int mode,
                          double value);
lk_tensor *lk_onnx_product_along(lk_onnx_call *c, lk_tensor *x, int axis);
/* y[i] = sum over k of weights[i, k] * x[places[i, k]] along an axis, from two lk_onnx_table. */
lk_tensor *lk_onnx_resample(lk_onnx_call *c, lk_tensor *x, int axis, lk_tensor *places,
                            lk_tensor *weights);
/* The rate of the call's Dropout in this pass. */
double lk_onnx_dropout_rate(lk_onnx_call *c);

#endif
