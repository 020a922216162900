/* Each direction is two launches. The first leaves every block's sums in a table, and each block
 * of the second adds up its own channels of that table before it applies them. */
#include "kernels/gpu/batch_norm.h"
#include "kernels/calls/vision.h"
#include "kernels/gpu/gpu.h"

#include <math.h>

/* Narrow stretches keep short what a block reads of the table; 16 channels of bfloat16 are still a
 * whole sector of memory. */
static int span_for(int64_t channels) {
    int span = LK_PACK, widest = channels > 64 ? 32 : 16;
    while (span < widest && span < channels)
        span *= 2;
    return span;
}

/* Reading the table costs the square of the slices, which must not outgrow reading the values. */
static int64_t slices_for(int64_t values, int64_t depth, int64_t stretches) {
    enum { ENOUGH_BLOCKS = 4 * 132 };
    double most = fmin(sqrt((double)values) / 2, (double)lk_gpu_ceil(ENOUGH_BLOCKS, stretches));
    return (int64_t)fmax(1, fmin(most, (double)lk_gpu_ceil(values, depth)));
}

static lk_batch_norm_args arrange(const lk_call *call) {
    const lk_batch_norm_params *params = call->params;
    const lk_view *x = &call->arg[call->outputs];
    lk_batch_norm_args args = {.values = x->shape[0],
                               .channels = x->shape[1],
                               .epsilon = lk_gpu_number_of(params->epsilon),
                               .rows = lk_gpu_number_of(params->rows),
                               .span = span_for(x->shape[1]),
                               .part = params->part,
                               .relu = params->relu};
    int64_t depth = LK_BLOCK * LK_PACK / args.span;
    args.stretches = (int32_t)lk_gpu_ceil(args.channels, args.span);
    args.parts = args.slices = (int32_t)slices_for(args.values, depth, args.stretches);
    args.turns = args.values / (args.slices * depth);
    args.extra = (int32_t)(args.values % (args.slices * depth));
    return args;
}

static int64_t blocks_of(const lk_batch_norm_args *args) {
    return (int64_t)args->stretches * args->slices;
}

/* [slices, rows, channels] */
static lk_fault new_table(const lk_call *call, const lk_batch_norm_args *args, int rows,
                          lk_view *table) {
    lk_dtype dtype = lk_gpu_compute_dtype(call->arg[call->outputs].dtype);
    return lk_gpu_scratch(call->state, LK_GPU_SCRATCH_A, dtype,
                          (int64_t)args->slices * rows * args->channels, table);
}

static lk_fault measure(const lk_call *call, const lk_batch_norm_args *args, lk_view *table) {
    lk_view x = call->arg[call->outputs];
    LK_GPU_TRY(new_table(call, args, LK_MOMENTS, table));
    return LK_GPU_LAUNCH(call->state, "batch_norm/moments", x.dtype, blocks_of(args), args, *table,
                         x);
}

LK_EXPORT lk_fault lk_kernel_batch_norm_moments(const lk_call *call) {
    lk_view out = call->arg[0], table;
    lk_batch_norm_args args = arrange(call);
    LK_GPU_TRY(measure(call, &args, &table));
    args.slices = (int32_t)out.shape[0];
    return LK_GPU_LAUNCH(call->state, "batch_norm/gather_moments", out.dtype, blocks_of(&args),
                         &args, out, table);
}

LK_EXPORT lk_fault lk_kernel_batch_norm(const lk_call *call) {
    lk_batch_norm_args args = arrange(call);
    return lk_gpu_launch(call->state, "batch_norm/normalize", call->arg[0].dtype, blocks_of(&args),
                         &args, sizeof args, call->count, call->arg);
}

LK_EXPORT lk_fault lk_kernel_batch_norm_train(const lk_call *call) {
    enum { MOMENTS = 8, VIEWS };
    lk_batch_norm_args args = arrange(call);
    lk_view views[VIEWS];
    memcpy(views, call->arg, sizeof views);
    if (views[MOMENTS].buffer)
        args.parts = (int32_t)views[MOMENTS].shape[0];
    else
        LK_GPU_TRY(measure(call, &args, &views[MOMENTS]));
    return lk_gpu_launch(call->state, "batch_norm/normalize_batch", views[0].dtype,
                         blocks_of(&args), &args, sizeof args, VIEWS, views);
}

LK_EXPORT lk_fault lk_kernel_batch_norm_grad(const lk_call *call) {
    enum { DX, SUMS, PASSED, DWEIGHT, DBIAS, X, WEIGHT, BIAS, DY, Y, STATISTICS, MORE_DY };
    const lk_view *arg = call->arg;
    lk_batch_norm_args args = arrange(call);
    lk_view table = arg[SUMS], sums = LK_NO_VIEW, dy = arg[DY];
    if (((const lk_batch_norm_params *)call->params)->summed) {
        args.parts = 1;
    } else {
        sums = arg[SUMS];
        LK_GPU_TRY(new_table(call, &args, 2, &table));
        LK_GPU_TRY(LK_GPU_LAUNCH(call->state, "batch_norm/sums", dy.dtype, blocks_of(&args), &args,
                                 table, arg[PASSED], arg[X], arg[WEIGHT], arg[BIAS], dy, arg[Y],
                                 arg[STATISTICS], arg[MORE_DY]));
    }
    if (arg[PASSED].buffer) {
        dy = arg[PASSED];
        args.relu = false;
    }
    if (!arg[DX].buffer) {
        args.slices = 1;
        args.values = 0;
    }
    return LK_GPU_LAUNCH(call->state, "batch_norm/gradient", dy.dtype, blocks_of(&args), &args,
                         arg[DX], sums, arg[DWEIGHT], arg[DBIAS], arg[X], arg[WEIGHT], arg[BIAS],
                         dy, arg[STATISTICS], table);
}
