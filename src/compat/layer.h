/* Inside the cTensor layer. Programs read and write a Tensor's floats whenever they like, so those
 * floats are the only state: each call wraps them, runs Lockstep's ops and copies the result out.
 * No lk_tensor outlives a call. To differentiate an op, backward runs it again. */
#ifndef LK_COMPAT_LAYER_H
#define LK_COMPAT_LAYER_H

#include "lockstep/compat/cten.h"
#include "lockstep/lockstep.h"

#include <stdlib.h>
#include <string.h>

enum { CTEN_AXES = 4 };

/* One of the functions is set. */
typedef struct cten_op {
    const char *name; /* of the public call */
    lk_tensor *(*unary)(lk_tensor *x);
    lk_tensor *(*with_number)(lk_tensor *x, double number);
    lk_tensor *(*with_axis)(lk_tensor *x, int axis);
    lk_tensor *(*binary)(lk_tensor *a, lk_tensor *b);
    lk_tensor *(*general)(const struct cten_op *op, lk_tensor *const *inputs);
    double number;
    int axis;
    TensorShape shape; /* for `general` */
    bool to_one;       /* the result has the shape {1} */
} cten_op;

/* What every GradNode is the start of. */
typedef struct {
    GradNode shown;
    Tensor owner;   /* an unsqueezed tensor shares the node, under another shape */
    cten_op op;     /* has no name unless one of our ops made the tensor */
    uint64_t visit; /* the last backward pass to come by, which the rest is for */
    int users_left;
    Tensor flow;
} cten_node;

/* Zeroed, in the current pool. */
void *cten_allocate(size_t bytes);
/* realloc that aborts. */
void *cten_resize(void *memory, size_t count, size_t size);

/* Lockstep's tensors are made between these two, which do not nest. Failures name `call`. */
void cten_enter(const char *call);
void cten_leave(void);
void cten_check(lk_status status);
/* Shares the floats. */
lk_tensor *cten_wrap(Tensor tensor);
/* A copy in the current pool, with no node. */
Tensor cten_unwrap(lk_tensor *tensor);

lk_shape cten_shape(const int *shape);
/* The same floats and node, under a shape with as many elements. */
Tensor cten_reshaped(Tensor tensor, const int *shape);
void cten_add_node(Tensor *tensor);

Tensor cten_apply(cten_op op, int count, const Tensor *inputs);
/* The gradient that the op sends to input `index` when its result's is `upstream`. */
Tensor cten_input_gradient(const cten_op *op, int count, const Tensor *inputs, int index,
                           Tensor upstream);

#endif
