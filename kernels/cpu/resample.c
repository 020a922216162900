/* Resizing. A work item is up to BLOCK columns of one outer index, so no two threads add to the
 * same place. */
#include "kernels/calls/resample.h"
#include "kernels/cpu/cpu.h"

enum { BLOCK = 1024 };

typedef struct {
    const lk_view *x, *y; /* or their gradients */
    const lk_resampling *resampling;
    const lk_blend *blends; /* of each output */
    int64_t blocks;         /* in a row */
    bool backward;
} resample_job;

#define LK_TEMPLATE "kernels/cpu/resample.inc"
#include "kernels/cpu/each_type.h"

static lk_fault run(const lk_call *call, bool backward) {
    const lk_resampling *resampling = call->params;
    const lk_view *x = &call->arg[!backward], *y = &call->arg[backward];
    lk_blend *blends = lk_cpu_scratch(LK_SCRATCH_SHARED, (size_t)y->shape[1] * sizeof *blends);
    if (!blends)
        return LK_NO_SCRATCH;
    for (int64_t output = 0; output < y->shape[1]; output++)
        blends[output] = lk_blend_of(*resampling, output);
    resample_job job = {x, y, resampling, blends, (x->shape[2] + BLOCK - 1) / BLOCK, backward};
    lk_cpu_parallel(x->shape[0] * job.blocks, 2 * y->shape[1] * lk_least(x->shape[2], BLOCK),
                    LK_FOR_FLOAT(x->dtype, resample_columns), &job);
    return NULL;
}

static lk_fault forward(const lk_call *call) {
    return run(call, false);
}

static lk_fault backward(const lk_call *call) {
    return run(call, true);
}

LK_EXPORT lk_fault lk_kernel_resample(const lk_call *call) {
    return lk_cpu_widened(call, forward);
}

LK_EXPORT lk_fault lk_kernel_resample_grad(const lk_call *call) {
    return lk_cpu_widened(call, backward);
}
