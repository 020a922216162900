#include "kernels/gpu/batch_norm.h"
#include "kernels/calls/vision.h"
#include "kernels/gpu/gpu.h"

enum { WIDEST = 32, VALUES_PER_THREAD = 8, ENOUGH_BLOCKS = 1024 };

/* `params` may be NULL. */
static lk_batch_norm_args arrange(const lk_view *x, const lk_batch_norm_params *params,
                                  int64_t *blocks) {
    lk_batch_norm_args args = {.values = x->shape[0], .channels = x->shape[1], .width = 1};
    while (args.width < WIDEST && args.width * LK_PACK < args.channels)
        args.width *= 2;
    int64_t stretches = lk_gpu_ceil(args.channels, args.width * LK_PACK);
    int64_t wanted = lk_gpu_ceil(args.values, LK_BLOCK / args.width * VALUES_PER_THREAD);
    int64_t most = lk_gpu_ceil(ENOUGH_BLOCKS, stretches);
    args.slices = (int32_t)(wanted < 1 ? 1 : wanted < most ? wanted : most);
    if (params) {
        args.epsilon = lk_gpu_number_of(params->epsilon);
        args.relu = params->relu;
    }
    *blocks = stretches * args.slices;
    return args;
}

static lk_fault merge(lk_gpu *gpu, lk_view out, lk_view moments, int64_t parts) {
    lk_merge_args args = {parts, out.shape[1], lk_gpu_team(parts),
                          out.shape[0] == LK_BATCH_STATISTICS};
    return LK_GPU_LAUNCH(gpu, "batch_norm/merge", out.dtype,
                         lk_gpu_team_blocks(args.channels, args.team), &args, out, moments);
}

LK_EXPORT lk_fault lk_kernel_batch_norm_moments(const lk_call *call) {
    lk_view out = call->arg[0], x = call->arg[1], parts;
    int64_t blocks;
    lk_batch_norm_args args = arrange(&x, NULL, &blocks);
    LK_GPU_TRY(lk_gpu_scratch(call->state, LK_GPU_SCRATCH_A, out.dtype,
                              args.slices * lk_view_count(&out), &parts));
    LK_GPU_TRY(LK_GPU_LAUNCH(call->state, "batch_norm/moments", x.dtype, blocks, &args, parts, x));
    return merge(call->state, out, parts, args.slices);
}

LK_EXPORT lk_fault lk_kernel_batch_norm_merge(const lk_call *call) {
    return merge(call->state, call->arg[0], call->arg[1], call->arg[1].shape[0]);
}

static lk_fault apply(const lk_call *call, const char *kernel) {
    int64_t blocks;
    lk_batch_norm_args args = arrange(&call->arg[1], call->params, &blocks);
    return lk_gpu_launch(call->state, kernel, call->arg[1].dtype, blocks, &args, sizeof args,
                         call->count, call->arg);
}

LK_EXPORT lk_fault lk_kernel_batch_norm(const lk_call *call) {
    return apply(call, "batch_norm/normalize");
}

LK_EXPORT lk_fault lk_kernel_batch_norm_grad(const lk_call *call) {
    return apply(call, "batch_norm/gradient");
}

LK_EXPORT lk_fault lk_kernel_batch_norm_sums(const lk_call *call) {
    lk_view sums = call->arg[0], x = call->arg[2], views[LK_GPU_MAX_ARRAYS];
    int64_t blocks, count = lk_view_count(&sums);
    lk_batch_norm_args args = arrange(&x, call->params, &blocks);
    memcpy(views, call->arg, (size_t)call->count * sizeof *views);
    LK_GPU_TRY(
        lk_gpu_scratch(call->state, LK_GPU_SCRATCH_A, sums.dtype, args.slices * count, views));
    LK_GPU_TRY(lk_gpu_launch(call->state, "batch_norm/sums", x.dtype, blocks, &args, sizeof args,
                             call->count, views));
    lk_reduce_params total = {.kind = LK_REDUCE_SUM, .scale = 1};
    lk_view row = {sums.buffer, sums.offset, sums.dtype, 2, {1, count}, {count, 1}};
    return LK_GPU_CALL(call->state, reduce, &total, row,
                       lk_gpu_reshaped(views[0], 0, 1, args.slices, count));
}
