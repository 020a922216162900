/* Stores cuDNN's descriptors, and reads a graph back out of them. */
#include "tests/cuda_double/cudnn_descriptors.h"

#include <stdalign.h>

typedef struct double_attribute {
    struct double_attribute *next;
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    alignas(8) char values[];
} attribute;

static size_t bytes_of(cudnnBackendAttributeType_t type, int64_t count) {
    bool wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE ||
                type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_VOID_PTR ||
                type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    return (size_t)count * (wide                                                    ? 8
                            : type == CUDNN_TYPE_BOOLEAN || type == CUDNN_TYPE_CHAR ? 1
                                                                                    : 4);
}

static int64_t parts_of(const attribute *a) {
    return a->type == CUDNN_TYPE_BACKEND_DESCRIPTOR ? a->count : 0;
}

static double_descriptor *part_at(const attribute *a, int64_t i) {
    return ((double_descriptor *const *)a->values)[i];
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind,
                                           cudnnBackendDescriptor_t *made) {
    double_descriptor *descriptor = *made = double_allocate(sizeof *descriptor);
    *descriptor = (double_descriptor){.kind = kind, .references = 1};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t given) {
    double_descriptor *descriptor = given;
    if (--descriptor->references > 0)
        return CUDNN_STATUS_SUCCESS;
    for (attribute *a; (a = descriptor->attributes); free(a)) {
        descriptor->attributes = a->next;
        for (int64_t i = 0; i < parts_of(a); i++)
            cudnnBackendDestroyDescriptor(part_at(a, i));
    }
    free(descriptor);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t given,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void *values) {
    double_descriptor *owner = given;
    DEMAND(owner && !owner->finished && count >= 0 && values);
    attribute *a = double_allocate(sizeof *a + bytes_of(type, count));
    *a = (attribute){owner->attributes, name, type, count};
    memcpy(a->values, values, bytes_of(type, count));
    owner->attributes = a;
    for (int64_t i = 0; i < parts_of(a); i++) {
        DEMAND(part_at(a, i) && part_at(a, i)->finished);
        part_at(a, i)->references++;
    }
    return CUDNN_STATUS_SUCCESS;
}

static const attribute *find(const double_descriptor *owner, cudnnBackendAttributeName_t name,
                             cudnnBackendAttributeType_t type) {
    static const attribute unset;
    const attribute *a = owner->attributes;
    while (a && a->name != name)
        a = a->next;
    DEMAND(!a || a->type == type);
    return a ? a : &unset;
}

int64_t double_get(const double_descriptor *owner, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t most, void *values) {
    const attribute *a = find(owner, name, type);
    if (most > 0)
        memcpy(values, a->values, bytes_of(type, a->count < most ? a->count : most));
    return a->count;
}

double_descriptor *double_part(const double_descriptor *owner, cudnnBackendAttributeName_t name) {
    const attribute *a = find(owner, name, CUDNN_TYPE_BACKEND_DESCRIPTOR);
    return a->count ? part_at(a, 0) : NULL;
}

/* Descriptors are copied into empty ones that the caller has made. */
cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t given,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t most,
                                       int64_t *count, void *values) {
    const double_descriptor *owner = given;
    DEMAND(owner && owner->finished);
    const attribute *a = find(owner, name, type);
    most = values ? most : 0;
    if (count)
        *count = most > 0 && most < a->count ? most : a->count;
    if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR)
        double_get(owner, name, type, most, values);
    for (int64_t i = 0; i < parts_of(a) && i < most; i++) {
        double_descriptor *copy = ((double_descriptor **)values)[i];
        DEMAND(copy && copy->kind == part_at(a, i)->kind && !copy->attributes);
        for (const attribute *each = part_at(a, i)->attributes; each; each = each->next)
            cudnnBackendSetAttribute(copy, each->name, each->type, each->count, each->values);
        copy->finished = true;
    }
    return CUDNN_STATUS_SUCCESS;
}

static int read_tensor(const double_descriptor *from, double_cudnn_work *work) {
    double_tensor t = {0};
    DEMAND(from->kind == CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    DEMAND(double_get(from, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &t.id) == 1);
    for (int i = 0; i < work->tensors; i++)
        if (work->tensor[i].id == t.id)
            return i;
    t.axes = double_get(from, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, DOUBLE_AXES, t.shape);
    DEMAND(t.axes >= 1 && t.axes <= DOUBLE_AXES && work->tensors < DOUBLE_MOST_TENSORS);
    DEMAND(double_get(from, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, t.axes, t.stride) ==
           t.axes);
    DEMAND(double_get(from, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &t.type));
    DEMAND(double_get(from, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &t.alignment));
    double_get(from, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &t.is_virtual);
    double_get(from, CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1, &t.by_value);
    for (int axis = 0; axis < t.axes; axis++)
        DEMAND(t.shape[axis] > 0 && t.stride[axis] > 0);
    if (!t.is_virtual && !t.by_value)
        work->bytes += (double)(double_count(&t) * double_element_size(t.type));
    work->tensor[work->tensors] = t;
    return work->tensors++;
}

#define KIND(name) CUDNN_BACKEND_OPERATION_##name##_DESCRIPTOR
#define PORT(port, name) [DOUBLE_##port] = CUDNN_ATTR_OPERATION_##name
#define SETTINGS(name) .settings = CUDNN_ATTR_OPERATION_##name
#define CONVOLUTION(name)                                                                          \
    SETTINGS(CONVOLUTION_##name##_CONV_DESC),                                                      \
        .factors = {CUDNN_ATTR_OPERATION_CONVOLUTION_##name##_ALPHA,                               \
                    CUDNN_ATTR_OPERATION_CONVOLUTION_##name##_BETA}

static const struct form {
    cudnnBackendDescriptorType_t kind;
    cudnnBackendAttributeName_t port[DOUBLE_PORTS], settings, factors[2];
} forms[] = {
    {KIND(CONVOLUTION_FORWARD),
     {PORT(A, CONVOLUTION_FORWARD_X), PORT(B, CONVOLUTION_FORWARD_W),
      PORT(RESULT, CONVOLUTION_FORWARD_Y)},
     CONVOLUTION(FORWARD)},
    {KIND(CONVOLUTION_BACKWARD_DATA),
     {PORT(B, CONVOLUTION_BWD_DATA_W), PORT(C, CONVOLUTION_BWD_DATA_DY),
      PORT(RESULT, CONVOLUTION_BWD_DATA_DX)},
     CONVOLUTION(BWD_DATA)},
    {KIND(CONVOLUTION_BACKWARD_FILTER),
     {PORT(A, CONVOLUTION_BWD_FILTER_X), PORT(C, CONVOLUTION_BWD_FILTER_DY),
      PORT(RESULT, CONVOLUTION_BWD_FILTER_DW)},
     CONVOLUTION(BWD_FILTER)},
    {KIND(MATMUL),
     {PORT(A, MATMUL_ADESC), PORT(B, MATMUL_BDESC), PORT(M, MATMUL_GEMM_M_OVERRIDE_DESC),
      PORT(N, MATMUL_GEMM_N_OVERRIDE_DESC), PORT(K, MATMUL_GEMM_K_OVERRIDE_DESC),
      PORT(RESULT, MATMUL_CDESC)},
     SETTINGS(MATMUL_DESC)},
    {KIND(POINTWISE),
     {PORT(A, POINTWISE_XDESC), PORT(B, POINTWISE_BDESC), PORT(C, POINTWISE_TDESC),
      PORT(RESULT, POINTWISE_YDESC)},
     SETTINGS(POINTWISE_PW_DESCRIPTOR)},
    {KIND(REDUCTION),
     {PORT(A, REDUCTION_XDESC), PORT(RESULT, REDUCTION_YDESC)},
     SETTINGS(REDUCTION_DESC)},
    {KIND(RESHAPE), .port = {PORT(A, RESHAPE_XDESC), PORT(RESULT, RESHAPE_YDESC)}},
#if CUDNN_VERSION >= 91500
    {KIND(SDPA_FWD), .port = {PORT(A, SDPA_FWD_QDESC), PORT(B, SDPA_FWD_KDESC),
                              PORT(C, SDPA_FWD_VDESC), PORT(SCALE, SDPA_FWD_SCALEDESC),
                              PORT(M, SDPA_FWD_SEQ_LEN_QDESC), PORT(N, SDPA_FWD_SEQ_LEN_KVDESC),
                              PORT(RESULT, SDPA_FWD_ODESC), PORT(STATS, SDPA_FWD_STATSDESC)}},
#endif
};

static void read_convolution(const double_descriptor *operation, const struct form *form,
                             double_node *node, double_cudnn_work *work) {
    const double_descriptor *window = double_part(operation, form->settings);
    int roles[3];
    double_convolution_roles(node, roles);
    const double_tensor *x = &work->tensor[roles[0]], *filters = &work->tensor[roles[1]];
    const double_tensor *y = &work->tensor[roles[2]];
    int64_t axes = x->axes - 2, after[3], stated = 0;
    DEMAND((axes == 2 || axes == 3) && filters->axes == x->axes && y->axes == x->axes);
    DEMAND(x->type == filters->type && x->type == y->type);
    DEMAND(x->stride[1] == 1 && filters->stride[1] == 1 && y->stride[1] == 1);
#define GET(name, values)                                                                          \
    double_get(window, CUDNN_ATTR_CONVOLUTION_##name, CUDNN_TYPE_INT64, axes, values)
    DEMAND(GET(SPATIAL_DIMS, &stated) == 1 && stated == axes);
    DEMAND(GET(FILTER_STRIDES, node->stride) == axes && GET(DILATIONS, node->dilation) == axes);
    DEMAND(GET(PRE_PADDINGS, node->padding) == axes && GET(POST_PADDINGS, after) == axes);
    for (int axis = 0; axis < axes; axis++) {
        int64_t span = (filters->shape[2 + axis] - 1) * node->dilation[axis] + 1;
        int64_t padded = node->padding[axis] + x->shape[2 + axis] + after[axis];
        DEMAND(padded >= span && y->shape[2 + axis] == (padded - span) / node->stride[axis] + 1);
    }
    DEMAND(x->shape[0] == y->shape[0] && filters->shape[0] == y->shape[1] &&
           x->shape[1] % filters->shape[1] == 0);

    cudnnDataType_t compute = CUDNN_DATA_HALF;
    double_get(window, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &compute);
    double_get(window, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1,
               &node->mode);
    bool wide = x->type == CUDNN_DATA_DOUBLE;
    DEMAND(node->mode == CUDNN_CROSS_CORRELATION &&
           compute == (wide ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT));
    for (int i = 0; i < 2; i++) {
        union {
            float single;
            double wide;
        } factor;
        DEMAND(double_get(operation, form->factors[i], wide ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT,
                          1, &factor));
        DEMAND((wide ? factor.wide : factor.single) == 1 - i);
    }
    work->backward = node->kind != KIND(CONVOLUTION_FORWARD);
    work->flops = 2 * (double)double_count(y) * (double)double_count(filters) / (double)y->shape[1];
}

static double_node read_node(const double_descriptor *operation, double_cudnn_work *work) {
    const struct form *form = forms;
    while (form->kind != operation->kind) {
        form++;
        DEMAND(form < forms + sizeof forms / sizeof *forms);
    }
    double_node node = {.kind = form->kind};
    for (int i = 0; i < DOUBLE_PORTS; i++) {
        const double_descriptor *tensor =
            form->port[i] ? double_part(operation, form->port[i]) : NULL;
        node.port[i] = tensor ? read_tensor(tensor, work) : -1;
    }
    DEMAND(node.port[DOUBLE_RESULT] >= 0);
    const double_descriptor *settings = double_part(operation, form->settings);
    work->attention = !form->factors[0];
    if (!work->attention) {
        read_convolution(operation, form, &node, work);
    } else if (node.kind == KIND(POINTWISE)) {
        double_get(settings, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &node.mode);
        double_get(settings, CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, 1, &node.axis);
    } else if (node.kind == KIND(REDUCTION)) {
        double_get(settings, CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1,
                   &node.mode);
    }
    return node;
}

static void count_attention(double_cudnn_work *work) {
    bool causal = false;
    for (const double_node *node = work->node; node < work->node + work->nodes; node++) {
        const double_tensor *a = &work->tensor[node->port[DOUBLE_A]];
        double results = (double)double_count(&work->tensor[node->port[DOUBLE_RESULT]]);
        if (node->kind == KIND(MATMUL))
            work->flops += 2 * results * (double)a->shape[3];
        if (node->port[DOUBLE_STATS] >= 0)
            work->flops += 2 * (results + (double)double_count(a)) *
                           (double)work->tensor[node->port[DOUBLE_C]].shape[2];
        causal |= node->kind == KIND(POINTWISE) && node->mode == CUDNN_POINTWISE_CMP_GE;
        work->backward |= node->kind == KIND(RESHAPE);
    }
    work->flops /= causal ? 2 : 1;
}

void double_read_graph(const double_descriptor *graph, double_cudnn_work *work) {
    const attribute *operations =
        find(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR);
    DEMAND(operations->count > 0 && operations->count <= DOUBLE_MOST_NODES);
    *work = (double_cudnn_work){.nodes = (int)operations->count};
    for (int i = 0; i < work->nodes; i++)
        work->node[i] = read_node(part_at(operations, i), work);
    if (work->attention)
        count_attention(work);
    else
        DEMAND(work->nodes == 1);
}
