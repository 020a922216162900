#include "kernels/gpu/pooling.h"
#include "kernels/calls/vision.h"
#include "kernels/gpu/gpu.h"

static lk_fault pool(const lk_call *call, const char *kernel, bool backward) {
    const lk_pool_params *params = call->params;
    const lk_view *result = &call->arg[0];
    lk_pool_args args = {result->shape[0] * result->shape[1], result->shape[2],
                         lk_gpu_number_of(params->scale), params->window, backward};
    int64_t blocks = lk_gpu_blocks(args.places * lk_gpu_ceil(args.channels, LK_PACK));
    return lk_gpu_launch(call->state, kernel, result->dtype, blocks, &args, sizeof args,
                         call->count, call->arg);
}

LK_EXPORT lk_fault lk_kernel_max_pool(const lk_call *call) {
    return pool(call, "pooling/max_pool", false);
}

LK_EXPORT lk_fault lk_kernel_max_pool_grad(const lk_call *call) {
    return pool(call, "pooling/max_pool_grad", true);
}

LK_EXPORT lk_fault lk_kernel_sum_pool(const lk_call *call) {
    return pool(call, "pooling/sum_pool", false);
}

LK_EXPORT lk_fault lk_kernel_sum_pool_grad(const lk_call *call) {
    return pool(call, "pooling/sum_pool", true);
}
