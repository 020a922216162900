/* Matrix products: oneDNN for float32, and plain loops for the other types. */
#include "kernels/cpu/cpu.h"

#include <oneapi/dnnl/dnnl.h>

static void *element(const lk_view *view, int64_t batch, int64_t row, int64_t column) {
    int64_t offset = batch * view->stride[0] + row * view->stride[1] + column * view->stride[2];
    return (char *)lk_address(view) + (size_t)offset * lk_element_size(view->dtype);
}

#define LK_WITH_INTEGERS
#define LK_TEMPLATE "kernels/cpu/matmul.inc"
#include "kernels/cpu/each_type.h"

typedef struct {
    char transposed;
    int64_t leading;
} layout;

static layout layout_of(const lk_view *matrix) {
    int64_t rows = matrix->shape[1], columns = matrix->shape[2];
    if (columns == 1 || matrix->stride[2] == 1)
        return (layout){'N', rows == 1 ? columns : matrix->stride[1]};
    return (layout){'T', matrix->stride[2] > rows ? matrix->stride[2] : rows};
}

typedef struct {
    const lk_call *call;
    int64_t batch;
} epilogue;

static void finish_rows(void *context, int64_t begin, int64_t end) {
    const epilogue *e = context;
    const lk_matmul_params *params = e->call->params;
    const float *bias = lk_address(&e->call->arg[3]);
    int64_t n = e->call->arg[0].shape[2];
    for (int64_t row = begin; row < end; row++) {
        float *out = element(&e->call->arg[0], e->batch, row, 0);
#pragma omp simd
        for (int64_t i = 0; i < n; i++) {
            float value = bias ? out[i] + bias[i] : out[i];
            out[i] = params->relu && value < 0 ? 0 : value;
        }
    }
}

typedef struct {
    const lk_call *call;
    _Atomic bool failed;
} batch_job;

static void multiply_batches(void *context, int64_t begin, int64_t end) {
    batch_job *job = context;
    const lk_matmul_params *params = job->call->params;
    const lk_view *out = &job->call->arg[0], *a = &job->call->arg[1], *b = &job->call->arg[2];
    int64_t m = out->shape[1], n = out->shape[2];
    for (int64_t batch = begin; batch < end; batch++) {
        if (dnnl_sgemm(layout_of(a).transposed, layout_of(b).transposed, m, n, a->shape[2], 1,
                       element(a, batch, 0, 0), layout_of(a).leading, element(b, batch, 0, 0),
                       layout_of(b).leading, params->accumulate, element(out, batch, 0, 0),
                       layout_of(out).leading) != dnnl_success)
            job->failed = true;
        if (params->relu || job->call->arg[3].buffer)
            lk_cpu_parallel(m, n, finish_rows, &(epilogue){job->call, batch});
    }
}

static lk_fault multiply(const lk_call *call) {
    const lk_view *out = &call->arg[0], *a = &call->arg[1];
    int64_t batches = out->shape[0], m = out->shape[1], n = out->shape[2], k = a->shape[2];
    if (a->dtype != LK_F32 || k == 0) {
        lk_cpu_parallel(batches * m, n * k, LK_FOR_TYPE(a->dtype, multiply_rows), (void *)call);
        return NULL;
    }
    batch_job job = {.call = call};
    if (batches >= lk_cpu_threads())
        lk_cpu_parallel(batches, m * n * k / 16, multiply_batches, &job);
    else
        multiply_batches(&job, 0, batches);
    return job.failed ? "oneDNN could not multiply the matrices" : NULL;
}

LK_EXPORT lk_fault lk_kernel_matmul(const lk_call *call) {
    return lk_cpu_widened(call, multiply);
}
