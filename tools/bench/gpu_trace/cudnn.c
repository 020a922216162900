/* cuDNN's launches: of graphs, and of the older calls that release 0.1 makes for convolutions. */
#include "tests/cuda_double/cudnn_work.h"
#include "tools/bench/gpu_trace/trace.h"

/* The workspace counts as written once and read once. */
void double_cudnn_launch(const double_cudnn_work *work, cudaStream_t stream) {
    bool bf16 = work->tensor[0].type == CUDNN_DATA_BFLOAT16;
    trace_library(stream, "cuDNN",
                  work->attention              ? "attention"
                  : work->tensor_cores && bf16 ? "bf16"
                                               : "scalar",
                  work->flops, work->bytes + 2 * (double)work->workspace_bytes);
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

/* An older descriptor of any kind. */
typedef struct {
    cudnnDataType_t type;
    double elements, outputs; /* `outputs` is a filter's first axis */
} descriptor;

#define DESCRIPTOR(kind)                                                                           \
    cudnnStatus_t cudnnCreate##kind##Descriptor(cudnn##kind##Descriptor_t *made) {                 \
        *made = double_allocate(sizeof(descriptor));                                               \
        return CUDNN_STATUS_SUCCESS;                                                               \
    }                                                                                              \
    cudnnStatus_t cudnnDestroy##kind##Descriptor(cudnn##kind##Descriptor_t made) {                 \
        free(made);                                                                                \
        return CUDNN_STATUS_SUCCESS;                                                               \
    }
DESCRIPTOR(Tensor)
DESCRIPTOR(Filter)
DESCRIPTOR(Convolution)

static cudnnStatus_t set_shape(void *object, cudnnDataType_t type, int axes, const int *sizes) {
    descriptor *d = object;
    *d = (descriptor){type, 1, sizes[0]};
    for (int axis = 0; axis < axes; axis++)
        d->elements *= sizes[axis];
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t d, cudnnDataType_t type, int axes,
                                         const int sizes[], const int strides[]) {
    return set_shape(d, type, axes, sizes);
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t d, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int axes, const int sizes[]) {
    return set_shape(d, type, axes, sizes);
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t d, int axes,
                                              const int padding[], const int stride[],
                                              const int dilation[], cudnnConvolutionMode_t mode,
                                              cudnnDataType_t type) {
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t d, int groups) {
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t d, cudnnMathType_t math) {
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t convolve(cudnnHandle_t handle, const descriptor *x, const descriptor *w,
                              const descriptor *y) {
    cudaStream_t stream;
    DEMAND(cudnnGetStream(handle, &stream) == CUDNN_STATUS_SUCCESS);
    trace_library(stream, "cuDNN", x->type == CUDNN_DATA_BFLOAT16 ? "bf16" : "scalar",
                  2 * y->elements * w->elements / w->outputs,
                  (x->elements + w->elements + y->elements) * (double)double_element_size(x->type));
    return CUDNN_STATUS_SUCCESS;
}

/* A pass takes a and b, and gives c. `roles` lists them as x, the filters and y. */
#define PASS(name, brief, A, B, C, ...)                                                            \
    cudnnStatus_t cudnnGetConvolution##name##Algorithm_v7(                                         \
        cudnnHandle_t handle, cudnn##A##Descriptor_t a, cudnn##B##Descriptor_t b,                  \
        cudnnConvolutionDescriptor_t window, cudnn##C##Descriptor_t c, int most, int *found,       \
        cudnnConvolution##brief##AlgoPerf_t *ranked) {                                             \
        *found = 1;                                                                                \
        *ranked = (cudnnConvolution##brief##AlgoPerf_t){.determinism = CUDNN_DETERMINISTIC};       \
        return CUDNN_STATUS_SUCCESS;                                                               \
    }                                                                                              \
    cudnnStatus_t cudnnGetConvolution##name##WorkspaceSize(                                        \
        cudnnHandle_t handle, cudnn##A##Descriptor_t a, cudnn##B##Descriptor_t b,                  \
        cudnnConvolutionDescriptor_t window, cudnn##C##Descriptor_t c,                             \
        cudnnConvolution##brief##Algo_t algorithm, size_t *bytes) {                                \
        *bytes = 0;                                                                                \
        return CUDNN_STATUS_SUCCESS;                                                               \
    }                                                                                              \
    cudnnStatus_t cudnnConvolution##name(                                                          \
        cudnnHandle_t handle, const void *alpha, cudnn##A##Descriptor_t a, const void *a_data,     \
        cudnn##B##Descriptor_t b, const void *b_data, cudnnConvolutionDescriptor_t window,         \
        cudnnConvolution##brief##Algo_t algorithm, void *workspace, size_t bytes,                  \
        const void *beta, cudnn##C##Descriptor_t c, void *c_data) {                                \
        const void *roles[] = {__VA_ARGS__};                                                       \
        return convolve(handle, roles[0], roles[1], roles[2]);                                     \
    }
PASS(Forward, Fwd, Tensor, Filter, Tensor, a, b, c)
PASS(BackwardData, BwdData, Filter, Tensor, Tensor, c, a, b)
PASS(BackwardFilter, BwdFilter, Tensor, Tensor, Filter, a, c, b)
// NOLINTEND(misc-unused-parameters)
