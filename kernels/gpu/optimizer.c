#include "kernels/gpu/optimizer.h"
#include "kernels/calls/optimizer.h"
#include "kernels/gpu/gpu.h"

static lk_optimizer_args args_for(const lk_call *call) {
    const lk_update_params *params = call->params;
    const lk_view *table = &call->arg[call->count - 1];
    size_t bytes = (size_t)lk_view_count(table) * lk_element_size(table->dtype);
    return (lk_optimizer_args){.parameter_slots = params->parameter_slots,
                               .segments = (int64_t)(bytes / sizeof(lk_segment)),
                               .begin = params->begin,
                               .end = params->end,
                               .rule = params->rule};
}

LK_EXPORT lk_fault lk_kernel_sum_squares(const lk_call *call) {
    lk_optimizer_args unused = {0};
    int64_t pieces = call->arg[2].shape[0];
    return pieces == 0 ? NULL
                       : lk_gpu_launch(call->state, "optimizer/sum_squares", call->arg[0].dtype,
                                       pieces, &unused, sizeof unused, call->count, call->arg);
}

LK_EXPORT lk_fault lk_kernel_plan_update(const lk_call *call) {
    lk_optimizer_args args = args_for(call);
    args.slots = lk_view_count(&call->arg[4]);
    return lk_gpu_launch(call->state, "optimizer/plan_update", call->arg[0].dtype, 1, &args,
                         sizeof args, call->count, call->arg);
}

LK_EXPORT lk_fault lk_kernel_update(const lk_call *call) {
    lk_optimizer_args args = args_for(call);
    return lk_gpu_launch(call->state, "optimizer/update", call->arg[0].dtype,
                         lk_gpu_ceil(args.end - args.begin, LK_OPTIMIZER_CHUNK), &args, sizeof args,
                         call->count, call->arg);
}
