/* Layer norm and RMS norm, a row at a time, so that only the first pass over a row comes from
 * memory. */
#include "kernels/calls/transformer.h"
#include "kernels/cpu/cpu.h"

enum { Y, MOMENTS, X, WEIGHT, BIAS };
enum { GRAD_DX, GRAD_DWEIGHT, GRAD_DBIAS, GRAD_NARROW, GRAD_DY, GRAD_X, GRAD_MOMENTS, GRAD_WEIGHT };

/* Backward cuts the rows into parts by their number alone. Each part sums its share of the weight
 * and bias gradients, and the parts are then added in order, whatever the thread count. */
enum { LEAST_PART_ROWS = 32, MOST_PARTS = 256 };

typedef struct {
    const lk_call *call;
    int64_t rows, width, parts;
    void *weight, *bias; /* ones and zeros if left out */
    void *sums;          /* [parts, 2, width] */
    _Atomic bool failed;
} norm_job;

static void *row_address(const lk_view *matrix, int64_t row) {
    return (char *)lk_address(matrix) + row * matrix->shape[1] * lk_element_size(matrix->dtype);
}

#define LK_TEMPLATE "kernels/cpu/layer_norm.inc"
#include "kernels/cpu/each_type.h"

LK_EXPORT lk_fault lk_kernel_layer_norm(const lk_call *call) {
    const lk_view *x = &call->arg[X];
    norm_job job = {.call = call, .rows = x->shape[0], .width = x->shape[1]};
    return LK_FOR_FLOAT(x->dtype, forward)(&job) ? NULL : LK_NO_SCRATCH;
}

LK_EXPORT lk_fault lk_kernel_layer_norm_grad(const lk_call *call) {
    const lk_view *x = &call->arg[GRAD_X];
    norm_job job = {.call = call, .rows = x->shape[0], .width = x->shape[1]};
    job.parts = lk_least((job.rows + LEAST_PART_ROWS - 1) / LEAST_PART_ROWS, MOST_PARTS);
    return LK_FOR_FLOAT(x->dtype, backward)(&job) ? NULL : LK_NO_SCRATCH;
}
