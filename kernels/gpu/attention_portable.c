/* Attention's last tier, which needs no library and next to no scratch memory. */
#include "kernels/gpu/attention_portable.h"

#include "kernels/gpu/attention_tiers.h"

static int64_t tiles_of(lk_dtype dtype, int64_t heads, int64_t positions, int64_t features) {
    int64_t tile = dtype == LK_F64 ? LK_ATTENTION_TILE_F64 : LK_ATTENTION_TILE_F32;
    return heads * lk_gpu_ceil(positions, tile) * lk_gpu_ceil(features, tile);
}

static lk_fault run(const lk_call *call, lk_fault *refusal) {
    (void)refusal;
    lk_gpu *gpu = call->state;
    lk_attention_views x = lk_attention_views_of(call);
    lk_attention_args args = lk_gpu_attention_args(call);
    lk_dtype dtype = x.q.dtype;
    int64_t heads = args.batch * args.heads;
    lk_view spans, means;
    LK_GPU_TRY(lk_gpu_attention_spans(call, LK_GPU_SCRATCH_A, &spans));
    if (call->outputs == LK_ATTENTION_OUTPUTS)
        return LK_GPU_LAUNCH(gpu, "attention_portable/attention_forward", dtype,
                             tiles_of(dtype, heads, args.queries, args.value_size), &args, x.out,
                             x.log_sum, x.q, x.k, x.v, spans, x.mask, x.key);

    args.team = lk_gpu_team(args.value_size);
    LK_GPU_TRY(
        lk_gpu_scratch(gpu, LK_GPU_SCRATCH_B, x.log_sum.dtype, heads * args.queries, &means));
    LK_GPU_TRY(LK_GPU_LAUNCH(gpu, "attention_portable/attention_means", dtype,
                             lk_gpu_team_blocks(heads * args.queries, args.team), &args, means,
                             x.out, x.dout));
    LK_GPU_TRY(LK_GPU_LAUNCH(gpu, "attention_portable/attention_query_grad", dtype,
                             tiles_of(dtype, heads, args.queries, args.size), &args, x.dq, x.dmask,
                             x.q, x.k, x.v, spans, x.mask, x.key, x.log_sum, means, x.dout));
    int64_t widest = args.size > args.value_size ? args.size : args.value_size;
    return LK_GPU_LAUNCH(gpu, "attention_portable/attention_key_grad", dtype,
                         tiles_of(dtype, args.batch * args.key_heads, args.keys, widest), &args,
                         x.dk, x.dv, x.q, x.k, x.v, spans, x.mask, x.key, x.log_sum, means, x.dout);
}

const lk_gpu_path lk_gpu_portable_attention = {.name = "portable", .run = run};
