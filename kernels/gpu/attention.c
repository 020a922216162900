#include "kernels/gpu/attention.h"

#include "kernels/calls/transformer.h"
#include "kernels/gpu/gpu.h"

static lk_attention_args args_for(const lk_call *call, const lk_view *qkv) {
    const lk_attention_params *params = call->params;
    const lk_dropout_params *dropout = &params->dropout;
    return (lk_attention_args){.batch = qkv->shape[0],
                               .time = qkv->shape[1],
                               .heads = qkv->shape[3],
                               .size = qkv->shape[4],
                               .scale = lk_gpu_number_of(1 / sqrt((double)qkv->shape[4])),
                               .kept_scale = lk_gpu_number_of(1 / (1 - dropout->rate)),
                               .seed = dropout->key.seed,
                               .step = dropout->key.step,
                               .draw = dropout->key.draw,
                               .first_row = dropout->key.first_row,
                               .row_size = dropout->row_size,
                               .threshold = (uint64_t)ceil(dropout->rate * 0x1p32),
                               .causal = params->causal,
                               .team = lk_gpu_team(qkv->shape[4])};
}

static int64_t tiles_of(const lk_attention_args *args, lk_dtype dtype) {
    int64_t tile = dtype == LK_F64 ? LK_ATTENTION_TILE_F64 : LK_ATTENTION_TILE_F32;
    return args->batch * args->heads * lk_gpu_ceil(args->time, tile) *
           lk_gpu_ceil(args->size, tile);
}

LK_GPU_OVERRIDABLE lk_fault lk_kernel_attention(const lk_call *call) {
    lk_view out = call->arg[0], log_sum = call->arg[1], qkv = call->arg[2], key = call->arg[3];
    lk_attention_args args = args_for(call, &qkv);
    return LK_GPU_LAUNCH(call->state, "attention/attention_forward", qkv.dtype,
                         tiles_of(&args, qkv.dtype), &args, out, log_sum, qkv, key);
}

LK_GPU_OVERRIDABLE lk_fault lk_kernel_attention_grad(const lk_call *call) {
    lk_view dqkv = call->arg[0], qkv = call->arg[1], key = call->arg[2], out = call->arg[3];
    lk_view log_sum = call->arg[4], dout = call->arg[5], means;
    lk_attention_args args = args_for(call, &qkv);
    int64_t queries = lk_view_count(&log_sum), tiles = tiles_of(&args, qkv.dtype);
    LK_GPU_TRY(lk_gpu_scratch(call->state, LK_GPU_SCRATCH_A, log_sum.dtype, queries, &means));
    LK_GPU_TRY(LK_GPU_LAUNCH(call->state, "attention/attention_means", qkv.dtype,
                             lk_gpu_team_blocks(queries, args.team), &args, means, out, dout));
    LK_GPU_TRY(LK_GPU_LAUNCH(call->state, "attention/attention_query_grad", qkv.dtype, tiles, &args,
                             dqkv, qkv, key, log_sum, means, dout));
    return LK_GPU_LAUNCH(call->state, "attention/attention_key_grad", qkv.dtype, tiles, &args, dqkv,
                         qkv, key, log_sum, means, dout);
}
