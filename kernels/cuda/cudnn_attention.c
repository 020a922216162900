/* Attention's first tier: which calls cuDNN's fused kernels take, and in what slabs. */
#include "kernels/cuda/cudnn_library.h"
#include "kernels/gpu/attention_tiers.h"

enum {
    TILE = 128,
    MOST_SLAB_SAMPLES = 65535, /* a grid's last axis */
    HEADED_ARRAYS = LK_CUDNN_DV + 1
};

/* A call's arrays [batch, positions, heads, size], in the order of cuDNN's. */
typedef struct {
    lk_view array[HEADED_ARRAYS];
} headed;

static headed headed_of(const lk_attention_views *x) {
    return (headed){{x->q, x->k, x->v, x->out, x->dout, x->dq, x->dk, x->dv}};
}

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* The kernels move 16 bytes at a time, and are not known to count past 32 bits. */
static bool is_addressable(const lk_view *view) {
    int64_t unit = LK_CUDNN_ALIGNMENT / (int64_t)lk_element_size(view->dtype);
    for (int axis = 0; axis < 3; axis++)
        if (view->shape[axis] > 1 && (view->stride[axis] <= 0 || view->stride[axis] % unit != 0))
            return false;
    return view->offset % LK_CUDNN_ALIGNMENT == 0 && view->shape[3] % unit == 0 &&
           view->shape[1] * view->stride[1] + view->shape[2] * view->stride[2] <= INT32_MAX;
}

/* Bounds the workspace for one key head of one sample. To be deterministic, the backward pass
 * stores the gradient of every score; with shared keys, it also stores each head's dk and dv. */
static double unit_bytes(const lk_attention_views *x) {
    if (!x->dout.buffer)
        return 1;
    int64_t queries = lk_gpu_ceil(x->q.shape[1], TILE) * TILE;
    int64_t keys = lk_gpu_ceil(x->k.shape[1], TILE) * TILE, group = x->q.shape[2] / x->k.shape[2];
    int64_t unshared = group > 1 ? keys * (x->k.shape[3] + x->v.shape[3]) : 0;
    return (double)group * (double)(2 * queries * (keys + 4) + 4 * unshared);
}

/* cuDNN's dropout is not keyed by global row, and it promises nothing for a query that a mask
 * leaves no key. */
static bool suits(const lk_call *call) {
    const lk_attention_params *params = call->params;
    lk_attention_views x = lk_attention_views_of(call);
    int capability = ((const lk_cuda *)call->state)->capability;
    int64_t widest = capability / 10 == 9 ? 256 : 128;
    if ((x.q.dtype != LK_BF16 && x.q.dtype != LK_F16) || capability < 80 ||
        params->dropout.rate > 0 || x.documents.buffer || x.offset.buffer || x.mask.buffer ||
        params->scale <= 0 || x.k.shape[1] == 1 || unit_bytes(&x) > (double)params->slab_bytes)
        return false;
    headed all = headed_of(&x);
    for (const lk_view *view = all.array; view < all.array + HEADED_ARRAYS; view++)
        if (view->buffer && (!is_addressable(view) || view->shape[3] > widest))
            return false;
    return true;
}

/* Whole samples, or some key heads of one. */
typedef struct {
    int64_t first_sample, samples, first_key_head, key_heads;
} slab;

static int64_t even_share(int64_t count, int64_t most) {
    return lk_gpu_ceil(count, lk_gpu_ceil(count, most));
}

static slab largest_slab(const lk_attention_views *x, int64_t slab_bytes) {
    int64_t units = (int64_t)((double)slab_bytes / unit_bytes(x)), key_heads = x->k.shape[2];
    if (units < key_heads)
        return (slab){.samples = 1, .key_heads = even_share(key_heads, units)};
    int64_t samples = least(units / key_heads, MOST_SLAB_SAMPLES);
    headed all = headed_of(x);
    for (const lk_view *view = all.array; view < all.array + HEADED_ARRAYS; view++)
        if (view->stride[0] > 0)
            samples = least(samples, INT32_MAX / view->stride[0]);
    return (slab){.samples = even_share(x->q.shape[0], samples > 0 ? samples : 1),
                  .key_heads = key_heads};
}

static void bind_heads(lk_cudnn_job *job, int index, lk_view all, const slab *part,
                       int64_t key_heads) {
    int64_t group = all.shape[2] / key_heads;
    int64_t first =
        part->first_sample * all.stride[0] + part->first_key_head * group * all.stride[2];
    lk_view view = {all.buffer,
                    all.offset + (size_t)first * lk_element_size(all.dtype),
                    all.dtype,
                    4,
                    {part->samples, part->key_heads * group, all.shape[1], all.shape[3]},
                    {all.stride[0], all.stride[2], all.stride[1], 1}};
    /* cuDNN also checks the stride of an axis of size 1, which can be anything in a view. */
    int64_t extent = view.shape[3];
    for (int axis = 0; axis < 3; axis++)
        if (view.shape[axis] > 1 && view.shape[axis] * view.stride[axis] > extent)
            extent = view.shape[axis] * view.stride[axis];
    for (int axis = 0; axis < 3; axis++)
        view.stride[axis] = view.shape[axis] > 1 ? view.stride[axis] : extent;
    lk_cudnn_bind(job, index, view);
}

/* [samples, heads, positions, 1], from element `first` on. Its stated alignment is the same for
 * every slab, so that they share a plan. */
static void bind_column(lk_cudnn_job *job, int index, lk_view all, int64_t first, int64_t samples,
                        int64_t heads, int64_t positions) {
    lk_view view = lk_gpu_reshaped(all, first, samples, heads, positions);
    view.ndim = 4, view.shape[3] = view.stride[3] = 1;
    lk_cudnn_bind(job, index, view);
    job->problem.array[index].alignment = (int32_t)lk_element_size(all.dtype);
}

static void describe(const lk_call *call, lk_view counts, const slab *part, lk_cudnn_job *job) {
    const lk_attention_params *params = call->params;
    lk_attention_views x = lk_attention_views_of(call);
    headed all = headed_of(&x);
    int64_t batch = x.q.shape[0], queries = x.q.shape[1], heads = x.q.shape[2];
    int64_t key_heads = x.k.shape[2], group = heads / key_heads;
    for (int index = 0; index < HEADED_ARRAYS; index++)
        if (all.array[index].buffer)
            bind_heads(job, index, all.array[index], part, key_heads);
    bind_column(job, LK_CUDNN_LOG_SUM, x.log_sum,
                (part->first_sample * heads + part->first_key_head * group) * queries,
                part->samples, part->key_heads * group, queries);
    for (int i = 0; counts.buffer && i < 2; i++)
        bind_column(job, LK_CUDNN_QUERY_COUNTS + i, counts, i * batch + part->first_sample,
                    part->samples, 1, 1);
    job->problem.causal = params->causal;
    job->problem.scale = params->scale;
}

static lk_fault run(const lk_call *call, lk_fault *refusal) {
    lk_attention_views x = lk_attention_views_of(call);
    lk_view counts = LK_NO_VIEW;
    if (x.lengths.buffer)
        LK_GPU_TRY(lk_gpu_attention_lengths(call, LK_GPU_SCRATCH_A, &counts));
    slab most = largest_slab(&x, ((const lk_attention_params *)call->params)->slab_bytes);
    int64_t batch = x.q.shape[0], key_heads = x.k.shape[2];
    for (int64_t sample = 0; sample < batch; sample += most.samples)
        for (int64_t head = 0; head < key_heads && !*refusal; head += most.key_heads) {
            slab part = {sample, least(most.samples, batch - sample), head,
                         least(most.key_heads, key_heads - head)};
            lk_cudnn_job job = {0};
            describe(call, counts, &part, &job);
            LK_GPU_TRY(lk_cudnn_run(call->state, &lk_cudnn_attention_planner, &job, refusal));
        }
    return x.lengths.buffer && !*refusal ? lk_gpu_attention_clear_unseen(call) : NULL;
}

const lk_gpu_path lk_gpu_fused_attention = {"cuDNN", suits, run};
const lk_gpu_path lk_gpu_fused_attention_grad = {"cuDNN", suits, run};
