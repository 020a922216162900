#include "kernels/gpu/resample.h"
#include "kernels/gpu/gpu.h"

static lk_fault run(const lk_call *call, const char *kernel) {
    const lk_view *result = &call->arg[0];
    lk_resample_args args = {result->shape[0] * result->shape[1], result->shape[2],
                             *(const lk_resampling *)call->params};
    int64_t blocks = lk_gpu_blocks(args.lines * lk_gpu_ceil(args.inner, LK_PACK));
    return LK_GPU_LAUNCH(call->state, kernel, result->dtype, blocks, &args, *result, call->arg[1]);
}

LK_EXPORT lk_fault lk_kernel_resample(const lk_call *call) {
    return run(call, "resample/resample");
}

LK_EXPORT lk_fault lk_kernel_resample_grad(const lk_call *call) {
    return run(call, "resample/resample_grad");
}
