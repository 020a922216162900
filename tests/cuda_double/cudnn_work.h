/* What one execution of cuDNN is asked to do, as read from the descriptors that it was given.
 * cudnn_descriptors.c stores and reads those, cudnn_engines.c plans them, and cudnn_interpreter.c
 * computes. A stand-in that does not compute replaces the last alone. */
#ifndef LK_TESTS_CUDNN_WORK_H
#define LK_TESTS_CUDNN_WORK_H

#include "tests/cuda_double/double.h"

#pragma GCC visibility push(default)
#include <cudnn.h>
#pragma GCC visibility pop

enum { DOUBLE_AXES = 5, DOUBLE_MOST_TENSORS = 80, DOUBLE_MOST_NODES = 56 };

typedef struct {
    int64_t id, axes, shape[DOUBLE_AXES], stride[DOUBLE_AXES], alignment;
    cudnnDataType_t type;
    bool is_virtual, by_value;
    void *data;     /* on the device, if it is neither of those */
    uint64_t value; /* the bits of one that is passed by value */
} double_tensor;

/* The limits are lengths for each sample: of a product's M, N and K, or of queries and keys. */
enum { DOUBLE_A, DOUBLE_B, DOUBLE_C, DOUBLE_SCALE, DOUBLE_M, DOUBLE_N, DOUBLE_K, DOUBLE_INPUTS };
enum { DOUBLE_RESULT = DOUBLE_INPUTS, DOUBLE_STATS, DOUBLE_PORTS };

typedef struct {
    cudnnBackendDescriptorType_t kind;
    int port[DOUBLE_PORTS]; /* indices of tensors, or -1 */
    int mode;               /* of a pointwise operation or a reduction */
    int64_t axis, stride[3], padding[3], dilation[3];
} double_node;

typedef struct {
    int tensors, nodes;
    double_tensor tensor[DOUBLE_MOST_TENSORS];
    double_node node[DOUBLE_MOST_NODES];
    bool attention; /* otherwise one convolution */
    bool backward, tensor_cores;
    double flops; /* of the products; half of them under a causal mask */
    double bytes; /* of the arrays on the device */
    void *workspace;
    int64_t workspace_bytes;
} double_cudnn_work;

void double_cudnn_launch(const double_cudnn_work *work, cudaStream_t stream);

/* Whether CUDA_DOUBLE_CUDNN names this trouble. */
static inline bool double_cudnn_trouble(const char *name) {
    const char *chosen = getenv("CUDA_DOUBLE_CUDNN");
    return chosen && strcmp(chosen, name) == 0;
}

static inline int64_t double_element_size(cudnnDataType_t type) {
    return type == CUDNN_DATA_DOUBLE || type == CUDNN_DATA_INT64    ? 8
           : type == CUDNN_DATA_HALF || type == CUDNN_DATA_BFLOAT16 ? 2
                                                                    : 4;
}

static inline int64_t double_count(const double_tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->axes; axis++)
        count *= tensor->shape[axis];
    return count;
}

/* A convolution's x, filters and y, whichever of them is its result. */
static inline void double_convolution_roles(const double_node *node, int roles[3]) {
    int result = node->port[DOUBLE_RESULT];
    for (int i = 0; i < 3; i++)
        roles[i] = node->port[i] < 0 ? result : node->port[i];
}

#endif
