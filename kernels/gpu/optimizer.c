#include "kernels/gpu/optimizer.h"
#include "kernels/calls/optimizer.h"
#include "kernels/gpu/gpu.h"

static lk_optimizer_args args_for(const lk_call *call, const lk_view *gradients) {
    const lk_update_params *params = call->params;
    const lk_view *table = &call->arg[call->count - 1];
    size_t bytes = (size_t)lk_view_count(table) * lk_element_size(table->dtype);
    return (lk_optimizer_args){.length = lk_view_count(gradients),
                               .chunks = lk_gpu_ceil(lk_view_count(gradients), LK_OPTIMIZER_CHUNK),
                               .segments = (int64_t)(bytes / sizeof(lk_segment)),
                               .begin = params->begin,
                               .end = params->end,
                               .rule = params->rule};
}

LK_EXPORT lk_fault lk_kernel_plan_update(const lk_call *call) {
    const lk_view *arg = call->arg;
    lk_optimizer_args args = args_for(call, &arg[3]);
    lk_view squares;
    LK_GPU_TRY(
        lk_gpu_scratch(call->state, LK_GPU_SCRATCH_GENERAL, LK_F32, 2 * args.chunks, &squares));
    LK_GPU_TRY(LK_GPU_LAUNCH(call->state, "optimizer/sum_squares", LK_F32, args.chunks, &args,
                             squares, arg[3], arg[4]));
    return LK_GPU_LAUNCH(call->state, "optimizer/plan_update", LK_F32, 1, &args, arg[0], arg[1],
                         arg[2], arg[3], arg[4], squares);
}

LK_EXPORT lk_fault lk_kernel_update(const lk_call *call) {
    lk_optimizer_args args = args_for(call, &call->arg[1]);
    return lk_gpu_launch(call->state, "optimizer/update", LK_F32, args.chunks, &args, sizeof args,
                         call->count, call->arg);
}
