/* Gives kernel calls to the CUDA module's cuDNN paths, and has the real library plan the graphs
 * that they make, for a device that is only described. That checks support, not results. Usage:
 * plan_for_h100 DESCRIPTION.json NAME...   plans the cases whose names begin so */
#include "kernels/cuda/cudnn_library.h"
#include "kernels/gpu/attention_tiers.h"
#include "kernels/gpu/convolution.h"

#include <math.h>
#include <stdio.h>

LK_GPU_OPTIONAL const lk_gpu_path lk_gpu_library_convolution;

enum { SLAB_BYTES = 640 << 20 }; /* the default */

static _Alignas(256) char memory[1]; /* no array is ever touched */
static char description[4096];
static lk_cuda h100 = {.capability = 90};
static int64_t executions, most_workspace;

/* In place of the rest of the module. */
lk_fault lk_cudnn_run(lk_gpu *gpu, const lk_cudnn_planner *planner, const lk_cudnn_job *job,
                      lk_fault *refusal) {
    static lk_cudnn_plan plan;
    static lk_cudnn_problem planned;
    (void)gpu;
    executions++;
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): as the module does
    if (memcmp(&planned, &job->problem, sizeof planned) == 0)
        return NULL;
    planned = job->problem;
    plan = (lk_cudnn_plan){0};
    planner->build(&(lk_cudnn_target){NULL, description, h100.capability}, &planned, &plan);
    most_workspace = plan.workspace > most_workspace ? plan.workspace : most_workspace;
    if (plan.graph)
        planner->destroy(plan.graph);
    else
        *refusal = plan.complaint;
    return NULL;
}

lk_fault lk_gpu_scratch(lk_gpu *gpu, lk_gpu_scratch_slot slot, lk_dtype dtype, int64_t count,
                        lk_view *view) {
    (void)gpu, (void)slot;
    *view = (lk_view){memory, 0, dtype, 1, {count}, {1}};
    return NULL;
}

lk_fault lk_gpu_attention_lengths(const lk_call *call, lk_gpu_scratch_slot slot, lk_view *lengths) {
    return lk_gpu_scratch(call->state, slot, LK_I32, 2 * call->arg->shape[0], lengths);
}

lk_fault lk_gpu_attention_clear_unseen(const lk_call *call) {
    return lk_kernel_map(call);
}

lk_fault lk_gpu_call(lk_gpu *gpu, lk_kernel *kernel, const void *params, int count,
                     const lk_view *views) {
    return kernel(&(lk_call){gpu, params, views, 1, count});
}

lk_fault lk_kernel_map(const lk_call *call) {
    (void)call;
    return NULL;
}

static bool plans(const char *name, const char *pass, const lk_gpu_path *path, const lk_call *call,
                  int64_t most_executions) {
    executions = most_workspace = 0;
    lk_fault refusal = path->suits && !path->suits(call) ? "the path passes it over" : NULL;
    if (!refusal)
        path->run(call, &refusal);
    if (!refusal && (executions > most_executions || most_workspace > SLAB_BYTES))
        refusal = "that is too much";
    printf("%-28s %-12s %d x %5.1f MiB: %s\n", name, pass, (int)executions,
           (double)most_workspace / 0x1p20, refusal ? refusal : "planned");
    return !refusal;
}

static lk_view packed(lk_dtype dtype, int64_t a, int64_t b, int64_t c) {
    return lk_gpu_reshaped((lk_view){memory, .dtype = dtype}, 0, a, b, c);
}

typedef struct {
    const char *name;
    lk_dtype dtype;
    int32_t rows, inputs, outputs, axes, side, size, stride, groups;
    bool tf32;
} convolution;

static const convolution convolutions[] = {
    {"convolution/first", LK_BF16, 128, 1, 16, 2, 28, 3, 1, 1, false},
    {"convolution/colour", LK_BF16, 128, 3, 16, 2, 32, 3, 1, 1, false},
    {"convolution/16", LK_BF16, 128, 16, 16, 2, 32, 3, 1, 1, false},
    {"convolution/halving", LK_BF16, 128, 16, 32, 2, 32, 3, 2, 1, false},
    {"convolution/shortcut", LK_BF16, 128, 32, 64, 2, 16, 1, 2, 1, false},
    {"convolution/proof", LK_BF16, 2, 64, 64, 2, 4, 3, 1, 1, false},
    {"convolution/float32-first", LK_F32, 128, 1, 16, 2, 28, 3, 1, 1, false},
    {"convolution/float32", LK_F32, 128, 32, 64, 2, 16, 3, 2, 1, false},
    {"convolution/tf32", LK_F32, 128, 64, 64, 2, 8, 3, 1, 1, true},
    {"convolution/float64", LK_F64, 16, 8, 8, 2, 16, 3, 1, 1, false},
    {"convolution/line", LK_F16, 16, 8, 24, 1, 100, 5, 1, 1, false},
    {"convolution/volume", LK_BF16, 4, 16, 16, 3, 16, 3, 1, 1, false},
    {"convolution/float32-volume", LK_F32, 4, 16, 16, 3, 16, 3, 1, 1, false},
    {"convolution/depthwise", LK_BF16, 32, 64, 64, 2, 28, 3, 1, 64, false},
};

static bool plans_convolution(const convolution *c) {
    lk_gpu_convolution_params params = {.given = {.groups = c->groups, .tf32 = c->tf32}};
    lk_window *w = &params.given.window;
    for (int axis = 0; axis < LK_SPATIAL_AXES; axis++) {
        bool used = axis >= LK_SPATIAL_AXES - c->axes;
        w->in[axis] = used ? c->side : 1, w->size[axis] = used ? c->size : 1;
        w->stride[axis] = used ? c->stride : 1, w->dilation[axis] = 1;
        w->padding[axis] = w->size[axis] / 2;
        w->out[axis] = (w->in[axis] - 1) / w->stride[axis] + 1;
    }
    lk_view x = packed(c->dtype, c->rows, lk_volume(w->in), c->inputs);
    lk_view y = packed(c->dtype, c->rows, lk_volume(w->out), c->outputs);
    lk_view weight = packed(c->dtype, c->outputs, c->inputs / c->groups, lk_volume(w->size));
    const lk_view views[][4] = {{y, x, weight}, {x, y, weight}, {weight, y, x}};
    const char *const passes[] = {"forward", "input grad", "weight grad"};
    bool good = true;
    for (params.pass = 0; params.pass < 3; params.pass++)
        good &= plans(c->name, passes[params.pass], &lk_gpu_library_convolution,
                      &(lk_call){&h100, &params, views[params.pass], 1, 4}, 1);
    return good;
}

typedef struct {
    const char *name;
    lk_dtype dtype;
    int64_t batch, queries, keys, heads, key_heads, size, most_slabs;
    bool causal, lengths;
} attention;

static const attention attentions[] = {
    {"attention/gpt2", LK_BF16, 64, 1024, 1024, 12, 12, 64, 3, true, false},
    {"attention/mixed", LK_F16, 3, 25, 77, 9, 3, 40, 1, false, true},
    {"more/proof", LK_BF16, 2, 72, 72, 2, 2, 64, 1, true, false},
    {"more/short-proof", LK_BF16, 2, 12, 16, 2, 2, 8, 1, true, false},
    {"more/long", LK_BF16, 1, 8191, 8191, 32, 8, 128, 8, true, false},
    {"more/encoder", LK_BF16, 32, 512, 512, 12, 12, 64, 1, false, false},
    {"more/causal-lengths", LK_BF16, 5, 1000, 1000, 4, 1, 16, 1, true, true},
    {"more/causal-cross", LK_BF16, 2, 300, 100, 4, 4, 8, 1, true, false},
    {"more/one-query", LK_BF16, 4, 1, 88, 4, 2, 64, 1, false, false},
    {"more/wide", LK_BF16, 2, 256, 256, 1, 1, 256, 1, true, false},
};

/* Heads `first` on, of a row-major [batch, positions, all, size]. */
static lk_view heads_of(const attention *a, int64_t positions, int64_t first, int64_t heads,
                        int64_t all) {
    return (lk_view){memory,
                     (size_t)(first * a->size) * lk_element_size(a->dtype),
                     a->dtype,
                     4,
                     {a->batch, positions, heads, a->size},
                     {positions * all * a->size, all * a->size, a->size, 1}};
}

static bool plans_attention(const attention *a) {
    lk_attention_params params = {1 / sqrt((double)a->size), .slab_bytes = SLAB_BYTES, a->causal};
    int64_t all = a->heads + 2 * a->key_heads;
    lk_view q = heads_of(a, a->queries, 0, a->heads, all);
    lk_view k = heads_of(a, a->keys, a->heads, a->key_heads, all);
    lk_view v = heads_of(a, a->keys, a->heads + a->key_heads, a->key_heads, all);
    lk_view out = heads_of(a, a->queries, 0, a->heads, a->heads), none = LK_NO_VIEW;
    lk_view log_sum = packed(LK_F32, a->batch, a->heads, a->queries);
    lk_view lengths = a->lengths ? (lk_view){memory, 0, LK_I32, 1, {a->batch}, {1}} : none;
    lk_view forward[LK_MAX_KERNEL_ARGS] = {out, log_sum, q, k, v, lengths};
    lk_view backward[LK_MAX_KERNEL_ARGS] = {q, k,       v,          none,    q,  k,
                                            v, lengths, [12] = out, log_sum, out};
    lk_call call = {&h100, &params, forward, LK_ATTENTION_OUTPUTS, LK_MAX_KERNEL_ARGS};
    bool good = plans(a->name, "forward", &lk_gpu_fused_attention, &call, 1);
    call.arg = backward, call.outputs = LK_ATTENTION_GRAD_OUTPUTS;
    return plans(a->name, "backward", &lk_gpu_fused_attention_grad, &call, a->most_slabs) && good;
}

int main(int argc, char **argv) {
    FILE *file = argc == 3 ? fopen(argv[1], "r") : NULL;
    if (!file || !fgets(description, sizeof description, file) || fclose(file))
        return 2;
    if (CUDNN_VERSION < 90800) /* it cannot plan without a device */
        return 77;
    int tried = 0, failed = 0;
    for (size_t i = 0; i < sizeof convolutions / sizeof *convolutions; i++)
        if (strncmp(convolutions[i].name, argv[2], strlen(argv[2])) == 0)
            tried++, failed += !plans_convolution(&convolutions[i]);
    for (size_t i = 0; &lk_gpu_fused_attention && i < sizeof attentions / sizeof *attentions; i++)
        if (strncmp(attentions[i].name, argv[2], strlen(argv[2])) == 0)
            tried++, failed += !plans_attention(&attentions[i]);
    return tried == 0 ? 77 : failed > 0;
}
