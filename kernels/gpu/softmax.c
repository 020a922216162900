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

static lk_cross_entropy_args rows_of(const lk_view *logits) {
    return (lk_cross_entropy_args){.rows = logits->shape[0],
                                   .classes = logits->shape[1],
                                   .masked_label = LK_MASKED_LABEL,
                                   .team = lk_gpu_team(logits->shape[1])};
}

LK_EXPORT lk_fault lk_kernel_cross_entropy(const lk_call *call) {
    const lk_view *arg = call->arg;
    lk_cross_entropy_args args = rows_of(&arg[2]);
    return LK_GPU_LAUNCH(call->state, "softmax/cross_entropy", arg[2].dtype,
                         lk_gpu_team_blocks(args.rows, args.team), &args, arg[0], arg[1], arg[2],
                         arg[3], lk_gpu_faults(call->state));
}

LK_EXPORT lk_fault lk_kernel_cross_entropy_grad(const lk_call *call) {
    const lk_view *arg = call->arg;
    lk_cross_entropy_args args = rows_of(&arg[1]);
    args.scale_stride = arg[4].stride[0];
    return LK_GPU_LAUNCH(call->state, "softmax/cross_entropy_grad", arg[1].dtype,
                         lk_gpu_team_blocks(args.rows, args.team), &args, arg[0], arg[1], arg[2],
                         arg[3], arg[4], lk_gpu_faults(call->state));
}
