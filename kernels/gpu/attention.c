/* Attention's choice among its tiers, and the small case on which they are proved. */
#include "kernels/gpu/attention_tiers.h"

static lk_attention_strides strides_of(const lk_view *view) {
    return (lk_attention_strides){view->stride[0], view->stride[1], view->stride[2]};
}

lk_attention_args lk_gpu_attention_args(const lk_call *call) {
    const lk_attention_params *params = call->params;
    const lk_dropout_params *dropout = &params->dropout;
    lk_attention_views x = lk_attention_views_of(call);
    return (lk_attention_args){.batch = x.q.shape[0],
                               .queries = x.q.shape[1],
                               .keys = x.k.shape[1],
                               .heads = x.q.shape[2],
                               .key_heads = x.k.shape[2],
                               .group = x.q.shape[2] / x.k.shape[2],
                               .size = x.q.shape[3],
                               .value_size = x.v.shape[3],
                               .q = strides_of(&x.q),
                               .k = strides_of(&x.k),
                               .v = strides_of(&x.v),
                               .out = strides_of(&x.out),
                               .dq = strides_of(&x.dq),
                               .dk = strides_of(&x.dk),
                               .dv = strides_of(&x.dv),
                               .dout = strides_of(&x.dout),
                               .mask = {x.mask.stride[0], x.mask.stride[2], x.mask.stride[1]},
                               .mask_step = x.mask.stride[3],
                               .scale = lk_gpu_number_of(params->scale),
                               .kept_scale = lk_gpu_number_of(1 / (1 - dropout->rate)),
                               .seed = dropout->key.seed,
                               .step = dropout->key.step,
                               .draw = dropout->key.draw,
                               .first_row = dropout->key.first_row,
                               .row_size = dropout->row_size,
                               .threshold = (uint64_t)ceil(dropout->rate * 0x1p32),
                               .causal = params->causal};
}

static lk_attention_limits_args limits_of(const lk_call *call, const lk_attention_views *x) {
    return (lk_attention_limits_args){.batch = x->q.shape[0],
                                      .queries = x->q.shape[1],
                                      .keys = x->k.shape[1],
                                      .lengths_stride = x->lengths.stride[0],
                                      .offset_stride = x->offset.stride[0],
                                      .documents_stride = x->documents.stride[0],
                                      .documents_step = x->documents.stride[1],
                                      .causal =
                                          ((const lk_attention_params *)call->params)->causal};
}

static bool has_limits(const lk_attention_views *x) {
    return x->lengths.buffer || x->documents.buffer || x->offset.buffer;
}

lk_fault lk_gpu_attention_spans(const lk_call *call, lk_gpu_scratch_slot slot, lk_view *spans) {
    lk_attention_views x = lk_attention_views_of(call);
    *spans = LK_NO_VIEW;
    if (!has_limits(&x))
        return NULL;
    lk_attention_limits_args args = limits_of(call, &x);
    int64_t queries = args.batch * args.queries;
    LK_GPU_TRY(lk_gpu_scratch(call->state, slot, LK_I32, 2 * queries, spans));
    return LK_GPU_LAUNCH(call->state, "attention/attention_spans", LK_F32, lk_gpu_blocks(queries),
                         &args, *spans, lk_gpu_faults(call->state), x.lengths, x.documents,
                         x.offset);
}

lk_fault lk_gpu_attention_lengths(const lk_call *call, lk_gpu_scratch_slot slot, lk_view *lengths) {
    lk_attention_views x = lk_attention_views_of(call);
    lk_attention_limits_args args = limits_of(call, &x);
    LK_GPU_TRY(lk_gpu_scratch(call->state, slot, LK_I32, 2 * args.batch, lengths));
    return LK_GPU_LAUNCH(call->state, "attention/attention_lengths", LK_F32,
                         lk_gpu_blocks(args.batch), &args, *lengths, lk_gpu_faults(call->state),
                         x.lengths);
}

lk_fault lk_gpu_attention_clear_unseen(const lk_call *call) {
    lk_attention_views x = lk_attention_views_of(call);
    lk_attention_unseen_args args = {lk_gpu_attention_args(call),
                                     x.q.shape[1] > x.k.shape[1] ? x.q.shape[1] : x.k.shape[1],
                                     x.lengths.stride[0]};
    if (call->outputs == LK_ATTENTION_GRAD_OUTPUTS)
        x.out = x.log_sum = LK_NO_VIEW;
    return LK_GPU_LAUNCH(call->state, "attention/attention_clear_unseen", LK_F32,
                         lk_gpu_blocks(args.call.batch * args.positions * args.call.heads), &args,
                         x.out, x.log_sum, x.dq, x.dk, x.dv, x.lengths);
}

enum { TRIAL_BATCH = 2, TRIAL_MOST_GROUP = 4, ALIGNMENT = 16 };

/* Each leaves room among the keys for an offset. The long one has more than one tile of queries,
 * and the short one keeps a short call from costing far less than its proof. */
typedef struct {
    int64_t queries, keys;
} trial_extent;
static const trial_extent long_trial = {72, 88}, short_trial = {12, 16};

/* If `like` is given, makes `small` a contiguous array of its dtype. Returns whether it is. */
static bool shrink_plain(lk_view *small, const lk_view *like, int ndim, const int64_t *shape) {
    if (!like->buffer)
        return false;
    small->buffer = like->buffer, small->dtype = like->dtype, small->ndim = ndim;
    int64_t stride = 1;
    for (int axis = ndim - 1; axis >= 0; stride *= shape[axis--])
        small->shape[axis] = shape[axis], small->stride[axis] = stride;
    return true;
}

/* Keeps the head size, the order of the axes, the alignment, and whether there are gaps. */
static void shrink_heads(lk_view *small, const lk_view *like, int64_t positions, int64_t heads) {
    int64_t size = like->shape[3], element = (int64_t)lk_element_size(like->dtype);
    if (!shrink_plain(small, like, 4, (int64_t[]){TRIAL_BATCH, positions, heads, size}))
        return;
    int64_t bits = (int64_t)like->offset;
    for (int axis = 0; axis < 3; axis++)
        bits |= like->shape[axis] > 1 ? like->stride[axis] * element : 0;
    int64_t unit = bits % ALIGNMENT == 0 ? ALIGNMENT / element : 1;
    int inner =
        like->shape[1] > 1 && like->shape[2] > 1 && like->stride[1] < like->stride[2] ? 1 : 2;
    int outer = 3 - inner;
    bool gaps = like->shape[outer] > 1 && like->stride[outer] > like->shape[inner] * size;
    small->offset = bits % ALIGNMENT == 0 ? 0 : (size_t)element;
    small->stride[inner] = lk_gpu_ceil(size, unit) * unit;
    small->stride[outer] = small->stride[inner] * (small->shape[inner] + gaps);
    small->stride[0] = small->stride[outer] * small->shape[outer];
}

static void shrink_mask(lk_view *small, const lk_view *like, const int64_t *scores) {
    if (!shrink_plain(small, like, 4, scores))
        return;
    int64_t stride = 1;
    for (int axis = 3; axis >= 0; axis--) {
        small->stride[axis] = like->stride[axis] ? stride : 0;
        stride *= like->stride[axis] ? scores[axis] : 1;
    }
}

static void shrink_params(const lk_call *call, int64_t size, int64_t row_size,
                          lk_gpu_trial *trial) {
    const lk_attention_params *given = call->params;
    lk_attention_params params;
    _Static_assert(sizeof params <= sizeof trial->params, "too large");
    memset(&params, 0, sizeof params);
    params.scale = 4 / sqrt((double)size); /* the noise then gives scores of about 1 */
    if (given->dropout.rate > 0)
        params.dropout = (lk_dropout_params){{1, 2, 3, 4}, row_size, 0.25};
    params.slab_bytes = given->slab_bytes;
    params.causal = given->causal;
    params.tf32 = given->tf32;
    memcpy(trial->params, &params, sizeof params);
}

static void shrink(const lk_call *call, lk_gpu_trial *trial) {
    const lk_attention_params *params = call->params;
    lk_attention_views x = lk_attention_views_of(call);
    /* One query that saw one key would have a gradient of rounding errors alone. */
    bool single = x.q.shape[1] == 1 && (x.offset.buffer || !params->causal);
    bool square = x.q.shape[1] == x.k.shape[1] && !single && !x.offset.buffer;
    bool is_short = x.q.shape[1] <= short_trial.keys && x.k.shape[1] <= short_trial.keys;
    trial_extent extent = is_short ? short_trial : long_trial;
    int64_t queries = single ? 1 : extent.queries, keys = square ? extent.queries : extent.keys;
    int64_t key_heads = x.k.shape[2] > 1 ? 2 : 1, group = x.q.shape[2] / x.k.shape[2];
    int64_t heads = key_heads * (group < TRIAL_MOST_GROUP ? group : TRIAL_MOST_GROUP);
    const int64_t scores[] = {TRIAL_BATCH, heads, queries, keys};

    lk_view *output = trial->arg, *input = trial->arg + call->outputs;
    lk_view *result = call->outputs == LK_ATTENTION_OUTPUTS ? output : input + 8;
    shrink_heads(&input[0], &x.q, queries, heads);
    shrink_heads(&input[1], &x.k, keys, key_heads);
    shrink_heads(&input[2], &x.v, keys, key_heads);
    shrink_plain(&input[3], &x.lengths, 1, scores);
    shrink_plain(&input[4], &x.documents, 2, (int64_t[]){TRIAL_BATCH, keys});
    shrink_plain(&input[5], &x.offset, 1, scores);
    shrink_mask(&input[6], &x.mask, scores);
    shrink_plain(&input[7], &x.key, 1, x.key.shape);
    shrink_heads(&result[0], &x.out, queries, heads);
    shrink_plain(&result[1], &x.log_sum, 3, scores);
    if (call->outputs == LK_ATTENTION_GRAD_OUTPUTS) {
        shrink_heads(&result[2], &x.dout, queries, heads);
        shrink_heads(&output[0], &x.dq, queries, heads);
        shrink_heads(&output[1], &x.dk, keys, key_heads);
        shrink_heads(&output[2], &x.dv, keys, key_heads);
        shrink_plain(&output[3], &x.dmask, 4, scores);
    }
    shrink_params(call, x.q.shape[3], heads * queries * keys, trial);
    trial->tolerance = lk_gpu_tolerance(x.q.dtype, params->tf32);
}

static lk_fault prepare(const lk_call *small) {
    lk_attention_views x = lk_attention_views_of(small);
    lk_attention_limits_args args = limits_of(small, &x);
    int64_t blocks = has_limits(&x) ? lk_gpu_blocks(args.batch * args.keys) : 0;
    return LK_GPU_LAUNCH(small->state, "attention/attention_trial", LK_F32, blocks, &args,
                         x.lengths, x.documents, x.offset);
}

/* Backward also needs a true result of forward. */
static lk_fault prepare_grad(const lk_call *small) {
    LK_GPU_TRY(prepare(small));
    lk_attention_views x = lk_attention_views_of(small);
    lk_view views[] = {x.out,     x.log_sum,   x.q,      x.k,    x.v,
                       x.lengths, x.documents, x.offset, x.mask, x.key};
    lk_call forward = {small->state, small->params, views, LK_ATTENTION_OUTPUTS,
                       sizeof views / sizeof *views};
    return lk_gpu_portable_attention.run(&forward, &(lk_fault){NULL});
}

LK_EXPORT lk_fault lk_kernel_attention(const lk_call *call) {
    static const lk_gpu_op op = {.name = "attention",
                                 .outputs = LK_ATTENTION_OUTPUTS,
                                 .shrink = shrink,
                                 .prepare = prepare,
                                 .path = {&lk_gpu_fused_attention, &lk_gpu_attention_by_products,
                                          &lk_gpu_portable_attention}};
    return lk_gpu_run_best(&op, call);
}

LK_EXPORT lk_fault lk_kernel_attention_grad(const lk_call *call) {
    static const lk_gpu_op op = {.name = "attention_grad",
                                 .outputs = LK_ATTENTION_GRAD_OUTPUTS,
                                 .shrink = shrink,
                                 .prepare = prepare_grad,
                                 .path = {&lk_gpu_fused_attention_grad,
                                          &lk_gpu_attention_by_products,
                                          &lk_gpu_portable_attention}};
    return lk_gpu_run_best(&op, call);
}
