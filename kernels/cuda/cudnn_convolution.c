/* Convolution by cuDNN, with images and filters channels-last, as its tensor-core kernels want.
 * Only deterministic algorithms are used, picked by heuristic rather than by timing, so that every
 * run and every rank picks the same. What cuDNN declines is done by patches. */
#include "kernels/cuda/cuda.h"
#include "kernels/gpu/convolution.h"

#include <cudnn.h>

enum {
    MOST_PLANS = 512,
    MOST_WORKSPACE = 1 << 30,
    MOST_CANDIDATES = 32,
    AXES = 2 + LK_SPATIAL_AXES
};

typedef struct {
    lk_convolution_key key;
    bool usable;
    cudnnTensorDescriptor_t x, y;
    cudnnFilterDescriptor_t filters;
    cudnnConvolutionDescriptor_t window;
    int algorithm;
    size_t workspace;
} plan;

typedef struct {
    cudnnHandle_t handle;
    uint64_t made;
    plan plan[MOST_PLANS]; /* the oldest is replaced */
} library;

#define TRY(call)                                                                                  \
    do {                                                                                           \
        cudnnStatus_t try_status = (call);                                                         \
        if (try_status != CUDNN_STATUS_SUCCESS)                                                    \
            return try_status;                                                                     \
    } while (0)

/* Whether the fault lies with this problem's shape or type, and not with the device. */
static bool is_refusal(cudnnStatus_t status) {
#if CUDNN_MAJOR >= 9
    if (status == CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE)
        return false;
    status = (cudnnStatus_t)CUDNN_STATUS_CATEGORY(status);
#endif
    return status == CUDNN_STATUS_NOT_SUPPORTED || status == CUDNN_STATUS_BAD_PARAM;
}

static lk_fault fault_of(cudnnStatus_t status) {
    return status == CUDNN_STATUS_SUCCESS ? NULL
                                          : lk_faultf("cuDNN: %s", cudnnGetErrorString(status));
}

static void clear_plan(plan *p) {
    if (p->x)
        cudnnDestroyTensorDescriptor(p->x);
    if (p->y)
        cudnnDestroyTensorDescriptor(p->y);
    if (p->filters)
        cudnnDestroyFilterDescriptor(p->filters);
    if (p->window)
        cudnnDestroyConvolutionDescriptor(p->window);
    *p = (plan){0};
}

static void close_library(void *attachment) {
    library *dnn = attachment;
    for (int i = 0; i < MOST_PLANS; i++)
        clear_plan(&dnn->plan[i]);
    if (dnn->handle)
        cudnnDestroy(dnn->handle);
}

static cudnnDataType_t type_of(lk_dtype dtype) {
    return dtype == LK_F32    ? CUDNN_DATA_FLOAT
           : dtype == LK_F64  ? CUDNN_DATA_DOUBLE
           : dtype == LK_BF16 ? CUDNN_DATA_BFLOAT16
                              : CUDNN_DATA_HALF;
}

/* cuDNN's default would round float32 to TF32 unasked. */
static cudnnMathType_t math_of(const lk_convolution_task *task) {
    if (task->x->dtype == LK_F32)
        return task->params->tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
    return task->x->dtype == LK_F64 ? CUDNN_DEFAULT_MATH : CUDNN_TENSOR_OP_MATH;
}

static cudnnStatus_t describe_images(const lk_view *images, int axes, const int32_t *sizes,
                                     cudnnTensorDescriptor_t *descriptor) {
    int shape[AXES] = {(int)images->shape[0], (int)images->shape[2]}, strides[AXES] = {[1] = 1};
    int stride = shape[1];
    for (int axis = axes - 1; axis >= 0; axis--) {
        shape[2 + axis] = sizes[axis];
        strides[2 + axis] = stride;
        stride *= sizes[axis];
    }
    strides[0] = stride;
    TRY(cudnnCreateTensorDescriptor(descriptor));
    return cudnnSetTensorNdDescriptor(*descriptor, type_of(images->dtype), 2 + axes, shape,
                                      strides);
}

static cudnnStatus_t describe(const lk_convolution_task *task, plan *p) {
    const lk_window *w = &task->params->window;
    int skipped = w->in[0] == 1 && w->padding[0] == 0, axes = LK_SPATIAL_AXES - skipped;
    int filters[AXES] = {(int)task->outputs, (int)task->weight->shape[1]};
    memcpy(filters + 2, w->size + skipped, (size_t)axes * sizeof *filters);
    TRY(describe_images(task->x, axes, w->in + skipped, &p->x));
    TRY(describe_images(task->y, axes, w->out + skipped, &p->y));
    TRY(cudnnCreateFilterDescriptor(&p->filters));
    TRY(cudnnSetFilterNdDescriptor(p->filters, type_of(task->x->dtype), CUDNN_TENSOR_NHWC, 2 + axes,
                                   filters));
    TRY(cudnnCreateConvolutionDescriptor(&p->window));
    TRY(cudnnSetConvolutionNdDescriptor(p->window, axes, w->padding + skipped, w->stride + skipped,
                                        w->dilation + skipped, CUDNN_CROSS_CORRELATION,
                                        type_of(lk_gpu_compute_dtype(task->x->dtype))));
    TRY(cudnnSetConvolutionGroupCount(p->window, task->params->groups));
    return cudnnSetConvolutionMathType(p->window, math_of(task));
}

typedef struct {
    int algorithm;
    cudnnMathType_t math;
} candidate;

/* Lists the deterministic algorithms, best first. The three passes differ only in their types. */
#define LIST(perf_type, function, ...)                                                             \
    do {                                                                                           \
        perf_type ranked[MOST_CANDIDATES];                                                         \
        int found = 0;                                                                             \
        TRY(function(handle, __VA_ARGS__, MOST_CANDIDATES, &found, ranked));                       \
        for (int i = 0; i < found; i++)                                                            \
            if (ranked[i].status == CUDNN_STATUS_SUCCESS &&                                        \
                ranked[i].determinism == CUDNN_DETERMINISTIC)                                      \
                candidates[(*count)++] = (candidate){(int)ranked[i].algo, ranked[i].mathType};     \
    } while (0)

static cudnnStatus_t list_candidates(cudnnHandle_t handle, const plan *p, candidate *candidates,
                                     int *count) {
    if (p->key.pass == LK_CONVOLVE_FORWARD)
        LIST(cudnnConvolutionFwdAlgoPerf_t, cudnnGetConvolutionForwardAlgorithm_v7, p->x,
             p->filters, p->window, p->y);
    else if (p->key.pass == LK_CONVOLVE_INPUT_GRAD)
        LIST(cudnnConvolutionBwdDataAlgoPerf_t, cudnnGetConvolutionBackwardDataAlgorithm_v7,
             p->filters, p->y, p->window, p->x);
    else
        LIST(cudnnConvolutionBwdFilterAlgoPerf_t, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
             p->x, p->y, p->window, p->filters);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t measure_workspace(cudnnHandle_t handle, plan *p) {
    if (p->key.pass == LK_CONVOLVE_FORWARD)
        return cudnnGetConvolutionForwardWorkspaceSize(handle, p->x, p->filters, p->window, p->y,
                                                       p->algorithm, &p->workspace);
    if (p->key.pass == LK_CONVOLVE_INPUT_GRAD)
        return cudnnGetConvolutionBackwardDataWorkspaceSize(handle, p->filters, p->y, p->window,
                                                            p->x, p->algorithm, &p->workspace);
    return cudnnGetConvolutionBackwardFilterWorkspaceSize(handle, p->x, p->y, p->window, p->filters,
                                                          p->algorithm, &p->workspace);
}

static cudnnStatus_t make_plan(cudnnHandle_t handle, const lk_convolution_task *task, plan *p) {
    candidate candidates[MOST_CANDIDATES];
    int count = 0;
    TRY(describe(task, p));
    TRY(list_candidates(handle, p, candidates, &count));
    for (int i = 0; i < count && !p->usable; i++) {
        /* For float32, a candidate's own math type could narrow the operands. */
        if (task->x->dtype != LK_F32)
            TRY(cudnnSetConvolutionMathType(p->window, candidates[i].math));
        p->algorithm = candidates[i].algorithm;
        p->usable =
            measure_workspace(handle, p) == CUDNN_STATUS_SUCCESS && p->workspace <= MOST_WORKSPACE;
    }
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t find_plan(lk_cuda *cuda, library *dnn, const lk_convolution_task *task,
                               plan **found) {
    lk_convolution_key key = lk_convolution_key_of(task, task->params->tf32);
    for (uint64_t i = 0; i < dnn->made && i < MOST_PLANS; i++)
        if (memcmp(&(*found = &dnn->plan[i])->key, &key, sizeof key) == 0)
            return CUDNN_STATUS_SUCCESS;
    if (!dnn->handle)
        TRY(cudnnCreate(&dnn->handle));
    TRY(cudnnSetStream(dnn->handle, cuda->streams[LK_STREAM_COMPUTE]));
    plan *p = *found = &dnn->plan[dnn->made++ % MOST_PLANS];
    clear_plan(p);
    p->key = key;
    cudnnStatus_t status = make_plan(dnn->handle, task, p);
    if (status == CUDNN_STATUS_SUCCESS || is_refusal(status))
        return CUDNN_STATUS_SUCCESS;
    clear_plan(p);
    return status;
}

static cudnnStatus_t execute(cudnnHandle_t handle, const plan *p, const lk_convolution_task *task,
                             void *filters, void *workspace) {
    static const float singles[] = {0, 1};
    static const double doubles[] = {0, 1};
    bool wide = task->x->dtype == LK_F64;
    const void *zero = wide ? (const void *)&doubles[0] : &singles[0];
    const void *one = wide ? (const void *)&doubles[1] : &singles[1];
    void *x = lk_cuda_address(task->x), *y = lk_cuda_address(task->y);
    if (task->pass == LK_CONVOLVE_FORWARD)
        return cudnnConvolutionForward(handle, one, p->x, x, p->filters, filters, p->window,
                                       p->algorithm, workspace, p->workspace, zero, p->y, y);
    if (task->pass == LK_CONVOLVE_INPUT_GRAD)
        return cudnnConvolutionBackwardData(handle, one, p->filters, filters, p->y, y, p->window,
                                            p->algorithm, workspace, p->workspace, zero, p->x, x);
    return cudnnConvolutionBackwardFilter(handle, one, p->x, x, p->y, y, p->window, p->algorithm,
                                          workspace, p->workspace, zero, p->filters, filters);
}

/* Clears p->usable if cuDNN turns out to refuse, before any output has changed. */
static lk_fault run_plan(lk_gpu *gpu, cudnnHandle_t handle, plan *p,
                         const lk_convolution_task *task) {
    const int64_t *size = task->weight->shape;
    lk_view weight = lk_gpu_reshaped(*task->weight, 0, size[0], size[1], size[2]), filters,
            workspace;
    LK_GPU_TRY(
        lk_gpu_scratch(gpu, LK_GPU_SCRATCH_B, task->x->dtype, lk_view_count(&weight), &filters));
    LK_GPU_TRY(
        lk_gpu_scratch(gpu, LK_GPU_SCRATCH_LIBRARY, LK_U8, (int64_t)p->workspace, &workspace));
    filters = lk_gpu_reshaped(filters, 0, size[0], size[2], size[1]);
    lk_map_params copy = {.formula = LK_FORMULA_copy,
                          .compute = lk_gpu_compute_dtype(weight.dtype)};
    lk_map_params add = {.formula = LK_FORMULA_add, .compute = copy.compute};

    if (task->pass != LK_CONVOLVE_WEIGHT_GRAD)
        LK_GPU_TRY(LK_GPU_CALL(gpu, map, &copy, filters, lk_gpu_transposed(weight), LK_NO_VIEW,
                               LK_NO_VIEW));
    cudnnStatus_t status = execute(handle, p, task, filters.buffer, workspace.buffer);
    if (!(p->usable = !is_refusal(status)))
        return NULL;
    LK_GPU_TRY(fault_of(status));
    if (task->pass == LK_CONVOLVE_WEIGHT_GRAD)
        return LK_GPU_CALL(gpu, map, &add, weight, weight, lk_gpu_transposed(filters), LK_NO_VIEW);
    return lk_gpu_add_convolution_bias(gpu, task);
}

/* cuDNN counts with 32 bits, and its heuristics assume aligned images. */
static bool fits_library(const lk_convolution_task *task) {
    uintptr_t addresses = (uintptr_t)lk_cuda_address(task->x) | (uintptr_t)lk_cuda_address(task->y);
    return addresses % 16 == 0 && task->x->dtype != LK_LONG_DOUBLE &&
           lk_view_count(task->x) <= INT32_MAX && lk_view_count(task->y) <= INT32_MAX &&
           lk_view_count(task->weight) <= INT32_MAX;
}

static lk_fault convolve(const lk_call *call, lk_convolve pass) {
    lk_convolution_task task = lk_convolution_task_of(call, pass);
    if (!fits_library(&task))
        return lk_gpu_convolve_by_patches(call->state, &task);
    library *dnn = lk_gpu_attachment(call->state, sizeof *dnn, close_library);
    if (!dnn)
        return "out of host memory";
    plan *p = NULL;
    LK_GPU_TRY(fault_of(find_plan(call->state, dnn, &task, &p)));
    if (p->usable)
        LK_GPU_TRY(run_plan(call->state, dnn->handle, p, &task));
    return p->usable ? NULL : lk_gpu_convolve_by_patches(call->state, &task);
}

LK_EXPORT lk_fault lk_kernel_convolution(const lk_call *call) {
    return convolve(call, LK_CONVOLVE_FORWARD);
}

LK_EXPORT lk_fault lk_kernel_convolution_input_grad(const lk_call *call) {
    return convolve(call, LK_CONVOLVE_INPUT_GRAD);
}

LK_EXPORT lk_fault lk_kernel_convolution_weight_grad(const lk_call *call) {
    return convolve(call, LK_CONVOLVE_WEIGHT_GRAD);
}
