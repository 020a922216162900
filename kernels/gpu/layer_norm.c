#include "kernels/gpu/layer_norm.h"

#include "kernels/calls/transformer.h"
#include "kernels/gpu/gpu.h"

static lk_layer_norm_args args_for(const lk_view *x) {
    return (lk_layer_norm_args){
        .rows = x->shape[0], .width = x->shape[1], .team = lk_gpu_team(x->shape[1])};
}

LK_EXPORT lk_fault lk_kernel_layer_norm(const lk_call *call) {
    const lk_layer_norm_params *params = call->params;
    const lk_view *arg = call->arg;
    lk_layer_norm_args args = args_for(&arg[2]);
    args.rms = params->rms;
    args.epsilon = lk_gpu_number_of(params->epsilon);
    return LK_GPU_LAUNCH(call->state, "layer_norm/layer_norm", arg[2].dtype,
                         lk_gpu_team_blocks(args.rows, args.team), &args, arg[0], arg[1], arg[2],
                         arg[3], arg[4]);
}

LK_EXPORT lk_fault lk_kernel_layer_norm_grad(const lk_call *call) {
    enum { DX, DWEIGHT, DBIAS, NARROW, DY, X, MOMENTS, WEIGHT };
    enum { MOST_PARTS = 1024 }; /* fills any GPU, and keeps the parts' sums small beside x */
    const lk_layer_norm_grad_params *params = call->params;
    const lk_view *arg = call->arg;
    lk_layer_norm_args args = args_for(&arg[X]);
    int64_t blocks = lk_gpu_team_blocks(args.rows, args.team);
    args.parts = blocks < MOST_PARTS ? blocks : MOST_PARTS;
    args.rms = params->rms;
    for (int i = DX; i <= DBIAS; i++)
        args.accumulate[i] = params->accumulate[i];
    lk_view sums = LK_NO_VIEW;
    if (arg[DWEIGHT].buffer || arg[DBIAS].buffer)
        LK_GPU_TRY(lk_gpu_scratch(call->state, LK_GPU_SCRATCH_A, arg[MOMENTS].dtype,
                                  2 * args.parts * args.width, &sums));
    LK_GPU_TRY(LK_GPU_LAUNCH(call->state, "layer_norm/layer_norm_grad", arg[X].dtype, args.parts,
                             &args, arg[DX], arg[NARROW], sums, arg[DY], arg[X], arg[MOMENTS],
                             arg[WEIGHT]));
    if (!sums.buffer)
        return NULL;
    args.team = lk_gpu_team(args.parts);
    return LK_GPU_LAUNCH(call->state, "layer_norm/layer_norm_sums", arg[X].dtype,
                         lk_gpu_team_blocks(2 * lk_gpu_ceil(args.width, LK_PACK), args.team), &args,
                         arg[DWEIGHT], arg[DBIAS], sums);
}
