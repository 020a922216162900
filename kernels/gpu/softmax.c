#include "kernels/gpu/softmax.h"
#include "kernels/gpu/gpu.h"

/* Where lines are strided, neighbouring threads take neighbouring lines, if there are enough. */
static lk_fault launch_lines(const lk_call *call, const char *kernel) {
    const int64_t *shape = call->arg[0].shape;
    lk_softmax_args args = {.lines = shape[0] * shape[2],
                            .n = shape[1],
                            .inner = shape[2],
                            .team = shape[2] < 32 ? lk_gpu_team(shape[1]) : 1,
                            .log = ((const lk_softmax_params *)call->params)->log};
    return lk_gpu_launch(call->state, kernel, call->arg[0].dtype,
                         lk_gpu_team_blocks(args.lines, args.team), &args, sizeof args, call->count,
                         call->arg);
}

lk_fault lk_kernel_softmax(const lk_call *call) {
    return launch_lines(call, "softmax/softmax");
}

lk_fault lk_kernel_softmax_grad(const lk_call *call) {
    return launch_lines(call, "softmax/softmax_grad");
}

/* The forward half runs if there is a `loss`, and the backward half if there are `dlogits`. */
static lk_fault launch_cross_entropy(lk_gpu *gpu, lk_view loss, lk_view moments, lk_view dlogits,
                                     lk_view logits, lk_view labels, lk_view scales) {
    lk_cross_entropy_args args = {.rows = logits.shape[0],
                                  .classes = logits.shape[1],
                                  .pitch = logits.stride[0],
                                  .masked_label = LK_MASKED_LABEL,
                                  .scale_stride = scales.stride[0],
                                  .team = lk_gpu_team(logits.shape[1])};
    return LK_GPU_LAUNCH(gpu, "softmax/cross_entropy", logits.dtype,
                         lk_gpu_team_blocks(args.rows, args.team), &args, loss, moments, dlogits,
                         logits, labels, scales, lk_gpu_faults(gpu));
}

LK_EXPORT lk_fault lk_kernel_cross_entropy(const lk_call *call) {
    const lk_view *arg = call->arg;
    return launch_cross_entropy(call->state, arg[0], arg[1], LK_NO_VIEW, arg[2], arg[3],
                                LK_NO_VIEW);
}

LK_EXPORT lk_fault lk_kernel_cross_entropy_grad(const lk_call *call) {
    const lk_view *arg = call->arg;
    return launch_cross_entropy(call->state, arg[1], arg[2], arg[0], arg[3], arg[4], arg[5]);
}
