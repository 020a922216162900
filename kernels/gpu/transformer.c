#include "kernels/gpu/transformer.h"

#include "kernels/calls/transformer.h"
#include "kernels/gpu/gpu.h"

LK_EXPORT lk_fault lk_kernel_rotary(const lk_call *call) {
    const lk_view *arg = call->arg;
    const int64_t *shape = arg[0].shape;
    lk_rotary_args args = {.tokens = shape[0] * shape[1],
                           .time = shape[1],
                           .heads = shape[2],
                           .pairs = shape[3] / 2,
                           .position_stride = {arg[3].stride[0], arg[3].stride[1]},
                           .sign = ((const lk_rotary_params *)call->params)->back ? -1 : 1};
    return LK_GPU_LAUNCH(call->state, "transformer/rotary", arg[0].dtype,
                         lk_gpu_blocks(args.tokens * lk_gpu_ceil(args.pairs, LK_PACK)), &args,
                         arg[0], arg[1], arg[2], arg[3]);
}

LK_EXPORT lk_fault lk_kernel_swiglu(const lk_call *call) {
    const lk_view *arg = call->arg;
    lk_swiglu_args args = {arg[0].shape[0]};
    return LK_GPU_LAUNCH(call->state, "transformer/swiglu", arg[0].dtype,
                         lk_gpu_blocks(lk_gpu_ceil(args.count, LK_PACK)), &args, arg[0], arg[1],
                         arg[2]);
}

LK_EXPORT lk_fault lk_kernel_swiglu_grad(const lk_call *call) {
    const lk_view *arg = call->arg;
    lk_swiglu_args args = {arg[0].shape[0]};
    return LK_GPU_LAUNCH(call->state, "transformer/swiglu_grad", arg[0].dtype,
                         lk_gpu_blocks(lk_gpu_ceil(args.count, LK_PACK)), &args, arg[0], arg[1],
                         arg[2], arg[3], arg[4]);
}

LK_EXPORT lk_fault lk_kernel_linear_vector(const lk_call *call) {
    const lk_view *arg = call->arg;
    lk_linear_vector_args args = {arg[2].shape[0], arg[2].shape[1], lk_gpu_team(arg[2].shape[1])};
    return LK_GPU_LAUNCH(call->state, "transformer/linear_vector", LK_F32,
                         lk_gpu_team_blocks(args.outputs, args.team), &args, arg[0], arg[1], arg[2],
                         arg[3], arg[4]);
}
