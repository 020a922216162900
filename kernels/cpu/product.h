/* One matrix product, with what a linear layer does to its result. */
#ifndef LK_CPU_PRODUCT_H
#define LK_CPU_PRODUCT_H

#include "kernels/calls/linear.h"
#include "kernels/cpu/cpu.h"

/* Row-major or column-major: one stride is 1. */
typedef struct {
    void *data;
    int64_t row, column;
    lk_dtype dtype;
    bool widened; /* a bfloat16 b of a float32 product, converted as it is packed */
} lk_matrix;

/* c [m, n] = activation(a [m, k] b [k, n] + bias [n] + addend [m, n]). */
typedef struct {
    int64_t m, n, k;
    lk_matrix a, b, c;  /* c is row-major */
    const void *bias;   /* float32, or float64 for that; or NULL */
    const void *addend; /* laid out as c, and perhaps c itself; or NULL */
    lk_activation activation;
    void *slope;          /* laid out as c, for LK_GELU's derivative; or NULL */
    const lk_call *chain; /* for lk_product_in_tiles to run on each finished part of c; or NULL */
    const void *upcoming; /* laid out as c, and prefetched with it for the chain; or NULL */
} lk_product;

enum { LK_PRODUCT_DEPTH = 256 }; /* the most terms that are summed before they are added to c */

/* For float32 and float64. The bits of a result depend on neither the thread count nor the other
 * rows, except that their number decides on AMX. */
lk_fault lk_product_in_tiles(const lk_product *product);
/* The same, and then a matmul_chain's or linear_chain's chain. */
lk_fault lk_product_and_chain(lk_product product, const lk_call *chain);
/* Whether lk_product_in_tiles would take these bfloat16 operands too, on a CPU with the
 * instructions. */
bool lk_tiles_take_bf16(const lk_product *product);

/* product_direct.c, for that function: a part of the result, in blocks of `depth`. */
bool lk_product_is_narrow(const lk_product *product);
void lk_product_directly(const lk_product *product, lk_span rows, lk_span columns, int64_t depth);

/* a and b are bfloat16, and c is that or float32. Returns false, having done nothing, if this CPU
 * has no fast way for them: widen them then. */
bool lk_product_bf16(const lk_product *product, lk_fault *fault);

/* Applies an activation in place. `slope` may be NULL. */
void lk_activate(float *values, float *slope, int64_t count, lk_activation activation);

#endif
