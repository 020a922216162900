/* Pooling. Each place of the result gathers from a box of places, so no two threads write one. */
#include "kernels/calls/vision.h"
#include "kernels/cpu/cpu.h"

typedef struct {
    const lk_call *call;
    bool backward; /* the result has the places of the window's input */
} pool_job;

static lk_box box_for(const pool_job *job, int64_t at) {
    return lk_box_for(((const lk_pool_params *)job->call->params)->window, job->backward, at);
}

#define LK_TEMPLATE "kernels/cpu/pooling.inc"
#include "kernels/cpu/each_type.h"

static lk_fault run(const lk_call *call, bool backward, lk_cpu_body *body) {
    const lk_window *window = &((const lk_pool_params *)call->params)->window;
    const int64_t *shape = call->arg[0].shape;
    int64_t work = shape[2] * (backward ? 2 : lk_volume(window->size));
    lk_cpu_parallel(shape[0] * shape[1], work, body, &(pool_job){call, backward});
    return NULL;
}

static lk_fault max_pool(const lk_call *call) {
    return run(call, false, LK_FOR_FLOAT(call->arg[0].dtype, gather_maxima));
}

static lk_fault max_pool_grad(const lk_call *call) {
    return run(call, true, LK_FOR_FLOAT(call->arg[0].dtype, gather_chosen));
}

static lk_fault sum_pool(const lk_call *call) {
    return run(call, false, LK_FOR_FLOAT(call->arg[0].dtype, gather_sums));
}

static lk_fault sum_pool_grad(const lk_call *call) {
    return run(call, true, LK_FOR_FLOAT(call->arg[0].dtype, gather_sums));
}

LK_EXPORT lk_fault lk_kernel_max_pool(const lk_call *call) {
    return lk_cpu_widened(call, max_pool);
}

LK_EXPORT lk_fault lk_kernel_max_pool_grad(const lk_call *call) {
    return lk_cpu_widened(call, max_pool_grad);
}

LK_EXPORT lk_fault lk_kernel_sum_pool(const lk_call *call) {
    return lk_cpu_widened(call, sum_pool);
}

LK_EXPORT lk_fault lk_kernel_sum_pool_grad(const lk_call *call) {
    return lk_cpu_widened(call, sum_pool_grad);
}
