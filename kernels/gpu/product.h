/* Between the product kernel (calls/linear.h) and the libraries that compute it. */
#ifndef LK_GPU_PRODUCT_H
#define LK_GPU_PRODUCT_H

#include "kernels/calls/linear.h"
#include "kernels/gpu/paths.h"

/* A matrix as BLAS sees it: `leading` is the distance between rows, or if `transposed` columns. */
typedef struct {
    bool transposed;
    int64_t leading;
} lk_gpu_layout;
lk_gpu_layout lk_gpu_layout_of(const lk_view *matrices);

/* Whether the operands are floats that BLAS can describe, with k > 0. */
bool lk_gpu_suits_blas(const lk_call *call);
/* Does all but the product, once that has been written or added to `out`. */
lk_fault lk_gpu_finish_product(const lk_call *call);

/* The modules define these: everything in one launch; by way of aligned copies; and the product
 * alone, with lk_gpu_finish_product after it. */
LK_GPU_OPTIONAL const lk_gpu_path lk_gpu_fused_product, lk_gpu_padded_product;
extern const lk_gpu_path lk_gpu_library_product;

#endif
