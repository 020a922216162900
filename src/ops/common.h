/* What several families of ops share. */
#ifndef LK_OPS_COMMON_H
#define LK_OPS_COMMON_H

#include "lockstep/ops.h"
#include "src/graph/op.h"

/* float32 for an integer dtype. */
static inline lk_dtype lk_float_dtype(lk_dtype dtype) {
    return lk_dtype_is_float(dtype) ? dtype : LK_F32;
}

/* [the axes before `axis`, `axis`, those after it], as most kernels see a tensor. */
static inline lk_shape lk_around_axis(lk_shape shape, int axis) {
    lk_shape three = LK_SHAPE(1, 1, 1);
    for (int i = 0; i < shape.ndim; i++)
        three.size[1 + (i > axis) - (i < axis)] *= shape.size[i];
    return three;
}

static inline lk_shape lk_without_axis(lk_shape shape, int axis) {
    for (shape.ndim--; axis < shape.ndim; axis++)
        shape.size[axis] = shape.size[axis + 1];
    return shape;
}

/* Attributes whose integers are the number of axes, then their sizes; and back. */
lk_attributes lk_shape_attributes(lk_shape shape);
lk_shape lk_shape_attribute(const lk_node *node);
/* The dtype that an attribute names. */
lk_status lk_dtype_attribute(const lk_node *node, int index, lk_dtype *dtype);
/* The axis of `x` that integer[0] names, or -1 with an error. */
int lk_axis_attribute(const lk_node *node, const lk_tensor *x);

/* Row-major int32 or int64, as kernels want indices. Refuses floats, calling them `what`. */
lk_tensor *lk_as_indices(const lk_node *node, const char *what, lk_tensor *tensor);
/* A new tensor of `dtype` with formula(x, y), computed in that dtype; `y` broadcasts to x's shape.
 */
lk_tensor *lk_mapped(lk_formula formula, lk_dtype dtype, lk_tensor *x, lk_tensor *y, double p);
/* The gradient of `input` as a row-major tensor to add to. */
lk_tensor *lk_grad_to_add_to(lk_tensor *input);
/* "lk_NAME", for messages. */
lk_text lk_call_name(const lk_node *node);

#endif
