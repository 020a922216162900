#include "kernels/gpu/dropout.h"
#include "kernels/gpu/gpu.h"

lk_fault lk_kernel_dropout(const lk_call *call) {
    const lk_dropout_params *params = call->params;
    const lk_view *arg = call->arg;
    lk_dropout_args args = {.count = lk_view_count(&arg[0]),
                            .seed = params->key.seed,
                            .step = params->key.step,
                            .draw = params->key.draw,
                            .first_row = params->key.first_row,
                            .row_size = (uint64_t)params->row_size,
                            .scale = lk_gpu_number_of(1 / (1 - params->rate)),
                            .least_kept =
                                (uint32_t)fmin(ceil(params->rate * 0x1p32), (double)UINT32_MAX)};
    return LK_GPU_LAUNCH(call->state, "dropout/dropout", arg[0].dtype,
                         lk_gpu_blocks(lk_gpu_ceil(args.count, LK_PACK)), &args, arg[0], arg[1],
                         arg[2]);
}
