#include "kernels/gpu/group_norm.h"

#include "kernels/calls/group_norm.h"
#include "kernels/gpu/gpu.h"

static lk_group_norm_args args_for(const lk_call *call, const lk_view *x, const lk_view *moments) {
    const lk_group_norm_params *params = call->params;
    return (lk_group_norm_args){.rows = x->shape[0],
                                .places = x->shape[1],
                                .channels = x->shape[2],
                                .groups = moments->shape[1],
                                .parts = lk_gpu_ceil(x->shape[1], LK_GROUP_NORM_PART),
                                .epsilon = lk_gpu_number_of(params->epsilon),
                                .relu = params->activation == LK_RELU,
                                .gelu = params->activation == LK_GELU};
}

LK_EXPORT lk_fault lk_kernel_group_norm(const lk_call *call) {
    enum { Y, MOMENTS, X, WEIGHT, BIAS };
    const lk_view *arg = call->arg;
    lk_group_norm_args args = args_for(call, &arg[X], &arg[MOMENTS]);
    lk_dtype dtype = arg[MOMENTS].dtype;
    int64_t strips = args.rows * args.parts * args.channels;
    lk_view partial;
    args.team = lk_gpu_team(args.parts * args.channels / args.groups * LK_PACK);
    LK_GPU_TRY(lk_gpu_scratch(call->state, LK_GPU_SCRATCH_A, dtype, 2 * strips, &partial));
    LK_GPU_TRY(LK_GPU_LAUNCH(call->state, "group_norm/strip_moments", dtype, lk_gpu_blocks(strips),
                             &args, partial, arg[X]));
    LK_GPU_TRY(LK_GPU_LAUNCH(call->state, "group_norm/group_moments", dtype,
                             lk_gpu_team_blocks(args.rows * args.groups, args.team), &args,
                             arg[MOMENTS], partial));
    return LK_GPU_LAUNCH(call->state, "group_norm/group_norm", dtype, lk_gpu_blocks(strips), &args,
                         arg[Y], arg[MOMENTS], arg[X], arg[WEIGHT], arg[BIAS]);
}

LK_EXPORT lk_fault lk_kernel_group_norm_grad(const lk_call *call) {
    enum { DX, SUMS, DY, MOMENTS, X, WEIGHT, BIAS };
    const lk_view *arg = call->arg;
    lk_group_norm_args args = args_for(call, &arg[X], &arg[MOMENTS]);
    lk_dtype dtype = arg[MOMENTS].dtype;
    int64_t strips = args.rows * args.parts * args.channels, groups = args.rows * args.groups;
    lk_view partial, slopes, sums = arg[SUMS];
    LK_GPU_TRY(lk_gpu_scratch(call->state, LK_GPU_SCRATCH_A, dtype, 2 * strips, &partial));
    LK_GPU_TRY(lk_gpu_scratch(call->state, LK_GPU_SCRATCH_B, dtype, 2 * groups, &slopes));
    LK_GPU_TRY(LK_GPU_LAUNCH(call->state, "group_norm/strip_gradients", dtype,
                             lk_gpu_blocks(strips), &args, partial, arg[DY], arg[MOMENTS], arg[X],
                             arg[WEIGHT], arg[BIAS]));
    lk_reduce_params add = {.kind = LK_REDUCE_SUM, .scale = 1};
    sums = (lk_view){sums.buffer,       sums.offset, dtype, 2, {2 * args.rows, args.channels},
                     {args.channels, 1}};
    LK_GPU_TRY(LK_GPU_CALL(call->state, reduce, &add, sums,
                           lk_gpu_reshaped(partial, 0, 2 * args.rows, args.parts, args.channels)));
    LK_GPU_TRY(LK_GPU_LAUNCH(call->state, "group_norm/group_slopes", dtype, lk_gpu_blocks(groups),
                             &args, slopes, sums, arg[WEIGHT]));
    return LK_GPU_LAUNCH(call->state, "group_norm/group_norm_grad", dtype, lk_gpu_blocks(strips),
                         &args, arg[DX], slopes, arg[DY], arg[MOMENTS], arg[X], arg[WEIGHT],
                         arg[BIAS]);
}
