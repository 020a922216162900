/* What linear.c and linear_gpu.c share. */
#ifndef LK_OPS_LINEAR_PARTS_H
#define LK_OPS_LINEAR_PARTS_H

#include "kernels/calls/linear.h"
#include "src/graph/op.h"

enum { X, WEIGHT, BIAS, RESIDUAL };
/* x and the weight are matrices, x in the product's dtype. The third is y for LK_RELU. For LK_GELU
 * it is the activation's input, or from the CPU's fused kernel its derivative. */
enum { SAVED_X, SAVED_WEIGHT, SAVED_ACTIVATION };

/* The matmul kernel's view of a row-major [..., columns] tensor. */
static inline lk_tensor *as_matrix(lk_tensor *tensor) {
    if (tensor == LK_NONE)
        return tensor;
    lk_shape rows = lk_shape_of(tensor);
    int64_t columns = rows.ndim > 0 ? rows.size[--rows.ndim] : 0;
    return lk_packed_as(tensor, LK_SHAPE(1, lk_shape_count(rows), columns));
}

static inline lk_tensor *transposed(lk_tensor *matrix) {
    if (!matrix)
        return NULL;
    const int64_t *size = matrix->shape.size;
    return lk_strided(matrix, LK_SHAPE(1, size[2], size[1]), (int64_t[]){0, 1, size[2]}, 0);
}

/* A frozen weight of 16 bits is saved as it is, and widened anew for each product. */
static inline lk_dtype saved_weight_dtype(const lk_node *node) {
    lk_dtype own = node->input[WEIGHT]->dtype, product = node->saved[SAVED_X]->dtype;
    return lk_dtype_size(own) < lk_dtype_size(product) ? own : product;
}

/* The CPU's products widen bfloat16 themselves, as they pack it. */
static inline lk_tensor *weight_matrix(const lk_node *node) {
    lk_tensor *x = node->saved[SAVED_X], *weight = node->saved[SAVED_WEIGHT];
    bool as_it_lies = weight && weight->dtype == LK_BF16 && x->dtype == LK_F32 &&
                      x->device->backend->host_memory && lk_count(weight) > 0;
    return as_it_lies ? weight : lk_packed(weight, x->dtype);
}

static inline lk_activation activation_of(const lk_node *node) {
    return (lk_activation)node->attributes.integer[0];
}

bool lk_is_linear(const lk_node *node);
/* The gradient of the activation's input, by a pass of its own. */
lk_tensor *lk_linear_delta(const lk_node *node, lk_tensor *grad);
/* Adds the sum of delta's rows to the bias's gradient, if it wants one. */
lk_status lk_linear_add_bias_grad(const lk_node *node, lk_tensor *delta);

/* With SAVED_X set, and `residual` LK_NONE or broadcast to `shape`. */
lk_tensor *lk_linear_gpu_forward(lk_node *node, lk_shape shape, lk_dtype dtype,
                                 lk_tensor *residual);
lk_status lk_linear_gpu_backward(lk_node *node, lk_tensor *grad);

#endif
