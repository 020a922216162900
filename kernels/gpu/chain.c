#include "kernels/calls/chain.h"
#include "kernels/gpu/chain.h"
#include "kernels/gpu/gpu.h"

_Static_assert(LK_FORMULA_COUNT <= 256 && (int)LK_CHAIN_ARRAYS == LK_GPU_MAX_ARRAYS,
               "lk_chain_args and the kernel rely on these");
_Static_assert(sizeof(lk_chain_args) + sizeof(lk_gpu_arrays) + LK_CHAIN_ARRAYS * 8 <= 1024,
               "OpenCL promises no more for a kernel's arguments");

static uint64_t bits_in(lk_dtype compute, double value) {
    return compute == LK_F32 ? lk_float_bits((float)value) : lk_gpu_number_of(value).bits;
}

static lk_chain_args args_for(const lk_call *call) {
    const lk_chain_params *params = call->params;
    const lk_view *space = &call->arg[0];
    lk_chain_args args = {.axes = space->ndim, .steps = params->steps};
    for (int axis = 0; axis < LK_CHAIN_AXES; axis++) {
        int given = space->ndim - 1 - axis;
        args.size[axis] = given >= 0 ? space->shape[given] : 1;
        for (int i = 0; given >= 0 && i < call->count; i++)
            args.stride[i][axis] = call->arg[i].stride[given];
    }
    for (int i = 0; i < params->steps; i++) {
        const lk_chain_step *step = &params->step[i];
        args.scalar[i][0] = bits_in(params->compute, step->p);
        args.scalar[i][1] = bits_in(params->compute, step->q);
        args.step[i].formula = (uint8_t)step->formula;
        args.step[i].dtype = (uint8_t)step->dtype;
        memcpy(args.step[i].place, step->place, sizeof step->place);
    }
    return args;
}

lk_fault lk_gpu_chain_and_sum(const lk_call *call, const lk_reduce_args *pass, int64_t blocks,
                              lk_view sums) {
    lk_chain_args args = args_for(call);
    args.sum = *pass, args.sums = call->outputs - 1;
    lk_view views[LK_CHAIN_ARRAYS];
    memcpy(views, call->arg, (size_t)call->count * sizeof *views);
    views[args.sums] = sums;
    return lk_gpu_launch(call->state, "chain/chain",
                         ((const lk_chain_params *)call->params)->compute, blocks, &args,
                         sizeof args, call->count, views);
}

lk_fault lk_kernel_chain(const lk_call *call) {
    const lk_chain_params *params = call->params;
    lk_chain_args args = args_for(call);
    int64_t packs = lk_view_count(call->arg) / args.size[0] * lk_gpu_ceil(args.size[0], LK_PACK);
    return lk_gpu_launch(call->state, "chain/chain", params->compute, lk_gpu_blocks(packs), &args,
                         sizeof args, call->count, call->arg);
}
