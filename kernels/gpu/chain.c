#include "kernels/calls/chain.h"
#include "kernels/gpu/chain.h"
#include "kernels/gpu/gpu.h"

_Static_assert(LK_FORMULA_COUNT <= 256 && (int)LK_CHAIN_ARRAYS == LK_GPU_MAX_ARRAYS,
               "lk_chain_args and the kernel rely on these");

static uint64_t bits_in(lk_dtype compute, double value) {
    return compute == LK_F32 ? lk_float_bits((float)value) : lk_gpu_number_of(value).bits;
}

LK_EXPORT lk_fault lk_kernel_chain(const lk_call *call) {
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
    int64_t packs = lk_view_count(space) / args.size[0] * lk_gpu_ceil(args.size[0], LK_PACK);
    return lk_gpu_launch(call->state, "chain/chain", params->compute, lk_gpu_blocks(packs), &args,
                         sizeof args, call->count, call->arg);
}
