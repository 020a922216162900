/* A long axis is reduced in passes. No thread adds more than a few dozen values in a row, which
 * keeps the GPU full and sums about as accurate as pairwise ones. */
#include "kernels/gpu/reduce.h"
#include "kernels/calls/chain.h"
#include "kernels/gpu/gpu.h"

enum { STEPS = 32, WARP = 32 };

static int power_of_two(int64_t at_least, int most) {
    int power = 1;
    while (power < most && power < at_least)
        power *= 2;
    return power;
}

static lk_reduce_args pass_over(const lk_view *x, int64_t n, lk_reduction kind) {
    lk_reduce_args args = {.outer = x->shape[0], .n = n, .inner = x->shape[2], .team = 1};
    args.least = kind == LK_REDUCE_MIN || kind == LK_REDUCE_ARGMIN;
    args.scale = lk_gpu_number_of(1);
    if (args.inner == 1) {
        args.team = lk_gpu_team(n);
    } else if (kind == LK_REDUCE_SUM) {
        int across = power_of_two(lk_gpu_ceil(args.inner, LK_PACK), WARP);
        args.team = power_of_two(n / 4, LK_BLOCK / across < STEPS ? LK_BLOCK / across : STEPS);
    }
    args.chunk = args.team * STEPS;
    args.parts = n > 0 ? lk_gpu_ceil(n, args.chunk) : 1;
    return args;
}

/* Values, and for the extremes their places. */
typedef struct {
    lk_view values, places;
    const lk_call *chain; /* that has yet to make the values, or NULL */
} stage;

static lk_fault run_pass(lk_gpu *gpu, lk_reduction kind, lk_dtype compute,
                         const lk_reduce_args *args, stage to, stage from) {
    int64_t columns = kind == LK_REDUCE_SUM ? lk_gpu_ceil(args->inner, LK_PACK) : args->inner;
    int64_t blocks = lk_gpu_team_blocks(args->outer * args->parts * columns, args->team);
    if (from.chain)
        return lk_gpu_chain_and_sum(from.chain, args, blocks, to.values);
    if (kind != LK_REDUCE_SUM)
        return LK_GPU_LAUNCH(gpu, "reduce/extreme", compute, blocks, args, to.values, to.places,
                             from.values, from.places);
    return LK_GPU_LAUNCH(gpu, args->inner == 1 ? "reduce/sum_rows" : "reduce/sum_columns", compute,
                         blocks, args, to.values, from.values);
}

/* Two stages of `count` elements, which the passes write in turn. */
static lk_fault make_stages(lk_gpu *gpu, lk_dtype compute, bool with_places, int64_t count,
                            stage stages[2]) {
    lk_view space;
    count = lk_gpu_ceil(count, LK_PACK) * LK_PACK;
    LK_GPU_TRY(
        lk_gpu_scratch(gpu, LK_GPU_SCRATCH_GENERAL, LK_I64, count * (with_places ? 4 : 2), &space));
    for (int i = 0; i < 2; i++) {
        stages[i].values = lk_gpu_reshaped(space, i * count, 1, 1, count);
        stages[i].values.dtype = compute;
        stages[i].places =
            with_places ? lk_gpu_reshaped(space, (2 + i) * count, 1, 1, count) : LK_NO_VIEW;
    }
    return NULL;
}

static lk_fault reduce(const lk_call *call, const lk_call *chain) {
    const lk_reduce_params *params = call->params;
    const lk_view *out = &call->arg[0], *x = &call->arg[1];
    bool wants_places = params->kind >= LK_REDUCE_ARGMAX;
    lk_dtype compute = lk_gpu_compute_dtype(x->dtype);
    lk_reduce_args args = pass_over(x, x->shape[1], params->kind);
    stage from = {.values = *x, .chain = chain}, stages[2] = {0};
    if (args.parts > 1)
        LK_GPU_TRY(make_stages(call->state, compute, wants_places,
                               args.outer * args.parts * args.inner, stages));
    for (int turn = 0; args.parts > 1; turn = !turn) {
        LK_GPU_TRY(run_pass(call->state, params->kind, compute, &args, stages[turn], from));
        from = stages[turn];
        args = pass_over(x, args.parts, params->kind);
    }
    args.accumulate = params->accumulate;
    args.scale = lk_gpu_number_of(params->scale);
    stage result = wants_places ? (stage){.places = *out} : (stage){.values = *out};
    return run_pass(call->state, params->kind, compute, &args, result, from);
}

lk_fault lk_kernel_reduce(const lk_call *call) {
    return reduce(call, NULL);
}

/* The two share a launch unless one of the sum's packs would span two of the chain's rows. */
LK_EXPORT lk_fault lk_kernel_chain_reduce(const lk_call *call) {
    lk_call sum = lk_chain_partner(call);
    const lk_view *x = &sum.arg[1];
    int64_t line = x->shape[x->shape[2] == 1 ? 1 : 2], row = call->arg->shape[call->arg->ndim - 1];
    if (lk_gpu_compute_dtype(x->dtype) == ((const lk_chain_params *)call->params)->compute &&
        (row % line == 0 || (row % LK_PACK == 0 && line % LK_PACK == 0)))
        return reduce(&sum, call);
    LK_GPU_TRY(lk_kernel_chain(call));
    return reduce(&sum, NULL);
}
