/* Matrix products: product.h for float32, float64 and bfloat16, and plain loops for the other
 * types. */
#include "kernels/calls/chain.h"
#include "kernels/cpu/product.h"

static void *element(const lk_view *view, int64_t batch, int64_t row, int64_t column) {
    int64_t offset = batch * view->stride[0] + row * view->stride[1] + column * view->stride[2];
    return (char *)lk_address(view) + (size_t)offset * lk_element_size(view->dtype);
}

#define LK_WITH_INTEGERS
#define LK_TEMPLATE "kernels/cpu/matmul.inc"
#include "kernels/cpu/each_type.h"

static lk_matrix matrix_of(const lk_view *view, int64_t batch, bool widened) {
    lk_matrix matrix = {element(view, batch, 0, 0), view->stride[1], view->stride[2], view->dtype,
                        widened};
    if (view->shape[2] == 1)
        matrix.column = 1;
    else if (view->shape[1] == 1 && matrix.column != 1)
        matrix.row = 1;
    return matrix;
}

static lk_product product_of(const lk_call *call, int64_t batch) {
    const lk_matmul_params *params = call->params;
    const lk_view *out = &call->arg[0], *a = &call->arg[1];
    return (lk_product){.m = out->shape[1],
                        .n = out->shape[2],
                        .k = a->shape[2],
                        .a = matrix_of(a, batch, false),
                        .b = matrix_of(&call->arg[2], batch, call->arg[2].dtype != a->dtype),
                        .c = matrix_of(out, batch, false),
                        .bias = lk_address(&call->arg[3]),
                        .addend = params->accumulate ? element(out, batch, 0, 0) : NULL,
                        .activation = params->relu ? LK_RELU : LK_IDENTITY};
}

typedef struct {
    const lk_call *call;
    _Atomic bool failed;
} batch_job;

static void multiply_batches(void *context, int64_t begin, int64_t end) {
    batch_job *job = context;
    for (int64_t batch = begin; batch < end; batch++) {
        lk_product product = product_of(job->call, batch);
        if (lk_product_in_tiles(&product))
            job->failed = true;
    }
}

static lk_fault multiply(const lk_call *call) {
    const lk_view *out = &call->arg[0], *a = &call->arg[1];
    int64_t batches = out->shape[0], m = out->shape[1], n = out->shape[2], k = a->shape[2];
    if ((a->dtype != LK_F32 && a->dtype != LK_F64) || k == 0) {
        lk_cpu_parallel(batches * m, n * k, LK_FOR_TYPE(a->dtype, multiply_rows), (void *)call);
        return NULL;
    }
    batch_job job = {.call = call};
    if (batches >= lk_cpu_threads())
        lk_cpu_parallel(batches, m * n * k / 16, multiply_batches, &job);
    else
        multiply_batches(&job, 0, batches);
    return job.failed ? LK_NO_SCRATCH : NULL;
}

LK_EXPORT lk_fault lk_kernel_matmul_chain(const lk_call *call) {
    lk_call partner = lk_chain_partner(call);
    return lk_product_and_chain(product_of(&partner, 0), call);
}

LK_EXPORT lk_fault lk_kernel_matmul(const lk_call *call) {
    const lk_view *bias = &call->arg[3];
    if (call->arg[1].dtype == LK_BF16 && call->arg[0].shape[0] == 1 && !bias->buffer) {
        lk_product product = product_of(call, 0);
        lk_fault fault;
        if (lk_product_bf16(&product, &fault))
            return fault;
    }
    return call->arg[1].dtype != call->arg[2].dtype ? multiply(call)
                                                    : lk_cpu_widened(call, multiply);
}
