/* Pooling. Each place of the result gathers from a box of places, so no two threads write one. */
#include "kernels/calls/vision.h"
#include "kernels/cpu/cpu.h"
#include "kernels/math/window.h"

#include <math.h>

typedef struct {
    const lk_call *call;
    bool backward; /* the result has the places of the window's input */
} pool_job;

typedef struct {
    lk_interval axis[LK_SPATIAL_AXES];
    const int32_t *sizes; /* of the image that the box lies in */
    int64_t image_start;  /* places before that image */
} box;

/* `at` counts the result's places through all rows. */
static box box_for(const pool_job *job, int64_t at) {
    const lk_window *window = &((const lk_pool_params *)job->call->params)->window;
    const int32_t *own = job->backward ? window->in : window->out;
    box b = {.sizes = job->backward ? window->out : window->in};
    b.image_start = at / lk_volume(own) * lk_volume(b.sizes);
    int place = (int)(at % lk_volume(own));
    for (int a = LK_SPATIAL_AXES - 1; a >= 0; place /= own[a--])
        b.axis[a] = (job->backward ? lk_outputs_over : lk_inputs_under)(
            place % own[a], b.sizes[a], window->size[a], window->stride[a], window->padding[a]);
    return b;
}

#define FOR_EACH_PLACE(place, b)                                                                   \
    for (int d = (b).axis[0].first; d < (b).axis[0].end; d++)                                      \
        for (int h = (b).axis[1].first; h < (b).axis[1].end; h++)                                  \
            for (int line = (d * (b).sizes[1] + h) * (b).sizes[2],                                 \
                     place = line + (b).axis[2].first;                                             \
                 place < line + (b).axis[2].end; place++)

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
