#include "kernels/gpu/layer_norm.h"

#include "kernels/calls/transformer.h"
#include "kernels/gpu/gpu.h"

enum { LEAST_PART_ROWS = 16, MOST_PARTS = 1024 };

static lk_layer_norm_args args_for(const lk_view *x) {
    int64_t parts = lk_gpu_ceil(x->shape[0], LEAST_PART_ROWS);
    return (lk_layer_norm_args){.rows = x->shape[0],
                                .width = x->shape[1],
                                .parts = parts < MOST_PARTS ? parts : MOST_PARTS,
                                .team = lk_gpu_team(x->shape[1])};
}

LK_EXPORT lk_fault lk_kernel_layer_norm(const lk_call *call) {
    const lk_layer_norm_params *params = call->params;
    const lk_view *arg = call->arg;
    lk_layer_norm_args args = args_for(&arg[2]);
    args.epsilon = lk_gpu_number_of(params->epsilon);
    return LK_GPU_LAUNCH(call->state, "layer_norm/layer_norm", arg[2].dtype,
                         lk_gpu_team_blocks(args.rows, args.team), &args, arg[0], arg[1], arg[2],
                         arg[3], arg[4]);
}

/* Adds up the parts of output 1 (the weight's gradient) or 2 (the bias's). */
static lk_fault add_parts(const lk_call *call, const lk_layer_norm_args *args, lk_view sums,
                          int output) {
    const lk_layer_norm_grad_params *params = call->params;
    lk_view total = call->arg[output];
    if (!total.buffer)
        return NULL;
    total =
        (lk_view){total.buffer, total.offset, total.dtype, 2, {1, args->width}, {args->width, 1}};
    lk_reduce_params sum = {LK_REDUCE_SUM, params->accumulate[output], 1};
    int64_t first = (output - 1) * args->parts * args->width;
    return LK_GPU_CALL(call->state, reduce, &sum, total,
                       lk_gpu_reshaped(sums, first, 1, args->parts, args->width));
}

LK_EXPORT lk_fault lk_kernel_layer_norm_grad(const lk_call *call) {
    const lk_layer_norm_grad_params *params = call->params;
    lk_view dx = call->arg[0], dy = call->arg[3], x = call->arg[4], moments = call->arg[5], sums;
    lk_layer_norm_args args = args_for(&x);
    args.accumulate = params->accumulate[0];
    if (dx.buffer)
        LK_GPU_TRY(LK_GPU_LAUNCH(call->state, "layer_norm/layer_norm_input_grad", x.dtype,
                                 lk_gpu_team_blocks(args.rows, args.team), &args, dx, dy, x,
                                 moments, call->arg[6]));
    if (!call->arg[1].buffer && !call->arg[2].buffer)
        return NULL;
    LK_GPU_TRY(lk_gpu_scratch(call->state, LK_GPU_SCRATCH_A, moments.dtype,
                              2 * args.parts * args.width, &sums));
    LK_GPU_TRY(LK_GPU_LAUNCH(call->state, "layer_norm/layer_norm_parts", x.dtype,
                             lk_gpu_blocks(args.parts * lk_gpu_ceil(args.width, LK_PACK)), &args,
                             sums, dy, x, moments));
    LK_GPU_TRY(add_parts(call, &args, sums, 1));
    return add_parts(call, &args, sums, 2);
}
