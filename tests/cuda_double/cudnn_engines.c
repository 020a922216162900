/* cuDNN's handle, heuristics and plans. Its heuristics rank every engine that a careful caller must
 * pass over above those that will do. */
#include "tests/cuda_double/cudnn_descriptors.h"

#include <stdio.h>

struct cudnnContext {
    cudaStream_t stream;
};

enum { UNREPEATABLE, NARROWING, SLOPPY, UNPLANNABLE, GREEDY, ON_TENSOR_CORES, PLAIN, ENGINES };
enum { TRIAL_ROWS = 2 };

/* The frontend builds its graphs to suit this, whichever headers it has. */
size_t cudnnGetVersion(void) {
    return 91900;
}

const char *cudnnGetErrorString(cudnnStatus_t status) {
    return status == CUDNN_STATUS_BAD_PARAM       ? "CUDNN_STATUS_BAD_PARAM"
           : status == CUDNN_STATUS_NOT_SUPPORTED ? "CUDNN_STATUS_NOT_SUPPORTED"
                                                  : "CUDNN_STATUS_NOT_INITIALIZED";
}

void cudnnGetLastErrorString(char *message, size_t bytes) {
    snprintf(message, bytes, "as planted\nin the double");
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    DEMAND(!double_capturing());
    if (double_cudnn_trouble("closed"))
        return CUDNN_STATUS_NOT_INITIALIZED;
    *handle = double_allocate(sizeof **handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t *stream) {
    *stream = handle->stream;
    return CUDNN_STATUS_SUCCESS;
}

static double_descriptor *new_descriptor(cudnnBackendDescriptorType_t kind) {
    cudnnBackendDescriptor_t made;
    cudnnBackendCreateDescriptor(kind, &made);
    return made;
}

/* Finishes the parts and gives them to `owner`. */
static void hand_over(double_descriptor *owner, cudnnBackendAttributeName_t name, int count,
                      double_descriptor **parts) {
    for (int i = 0; i < count; i++)
        parts[i]->finished = true;
    cudnnBackendSetAttribute(owner, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, count, parts);
    for (int i = 0; i < count; i++)
        cudnnBackendDestroyDescriptor(parts[i]);
}

static double_descriptor *configure(double_descriptor *graph, int64_t index) {
    static const cudnnBackendNumericalNote_t notes[ENGINES] = {
        [UNREPEATABLE] = CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC,
        [NARROWING] = CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
        [SLOPPY] = CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
        [ON_TENSOR_CORES] = CUDNN_NUMERICAL_NOTE_TENSOR_CORE};
    double_descriptor *engine = new_descriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    cudnnBackendSetAttribute(engine, CUDNN_ATTR_ENGINE_OPERATION_GRAPH,
                             CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &graph);
    cudnnBackendSetAttribute(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &index);
    cudnnBackendSetAttribute(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                             index <= SLOPPY || index == ON_TENSOR_CORES, &notes[index]);
    double_descriptor *config = new_descriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    hand_over(config, CUDNN_ATTR_ENGINECFG_ENGINE, 1, &engine);
#if CUDNN_VERSION >= 90200
    cudnnBackendSetAttribute(config, CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED, CUDNN_TYPE_INT32, 1,
                             &(int32_t){0});
#endif
    return config;
}

static bool is_offered(const double_cudnn_work *work, cudnnBackendHeurMode_t mode, int engine) {
    if (double_cudnn_trouble("refuse") ||
        (double_cudnn_trouble("refuse-large") && work->tensor[0].shape[0] > TRIAL_ROWS))
        return engine == UNREPEATABLE;
    if (work->attention)
        return engine == UNREPEATABLE || engine == ON_TENSOR_CORES;
    return (engine == PLAIN) == (mode == CUDNN_HEUR_MODE_FALLBACK);
}

static void rank_engines(double_descriptor *heuristic) {
    double_descriptor *graph = double_part(heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
    double_descriptor *configs[ENGINES];
    cudnnBackendHeurMode_t mode;
    DEMAND(double_get(heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode));
    double_cudnn_work work;
    double_read_graph(graph, &work);
    int count = 0;
    for (int engine = 0; engine < ENGINES; engine++)
        if (is_offered(&work, mode, engine))
            configs[count++] = configure(graph, engine);
    hand_over(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, count, configs);
}

/* Attention's backward pass keeps two bytes for each score, in whole tiles. */
static int64_t workspace_of(const double_cudnn_work *work) {
    for (const double_node *node = work->node; node < work->node + work->nodes; node++) {
        const int64_t *size = work->tensor[node->port[DOUBLE_RESULT]].shape;
        if (work->backward && node->kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
            return 2 * size[0] * size[1] * ((size[2] + 63) / 64 * 64) *
                   ((size[3] + 127) / 128 * 128);
    }
    return work->attention ? 0 : 1000;
}

/* Returns the plan's engine. */
static int64_t read_plan(const double_descriptor *plan, double_cudnn_work *work) {
    const double_descriptor *config = double_part(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    const double_descriptor *engine = double_part(config, CUDNN_ATTR_ENGINECFG_ENGINE);
    int64_t index;
    DEMAND(double_get(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &index));
    double_read_graph(double_part(engine, CUDNN_ATTR_ENGINE_OPERATION_GRAPH), work);
    work->tensor_cores = index == ON_TENSOR_CORES;
    work->workspace_bytes = index == GREEDY ? (int64_t)1 << 40 : workspace_of(work);
    return index;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t given) {
    double_descriptor *descriptor = given;
    DEMAND(descriptor && !descriptor->finished);
    if (descriptor->kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR &&
        double_cudnn_trouble("invalid"))
        return CUDNN_STATUS_BAD_PARAM;
    if (descriptor->kind == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
        rank_engines(descriptor);
    if (descriptor->kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
        DEMAND(!double_capturing()); /* the library may load code here */
        double_cudnn_work work;
        if (read_plan(descriptor, &work) == UNPLANNABLE)
            return CUDNN_STATUS_NOT_SUPPORTED;
        cudnnBackendSetAttribute(descriptor, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                 CUDNN_TYPE_INT64, 1, &work.workspace_bytes);
    }
    descriptor->finished = true;
    return CUDNN_STATUS_SUCCESS;
}

static void bind(double_tensor *tensor, const double_descriptor *pack) {
    int64_t ids[DOUBLE_MOST_TENSORS], i = 0, last = 0, size = double_element_size(tensor->type);
    void *addresses[DOUBLE_MOST_TENSORS];
    int64_t count = double_get(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64,
                               DOUBLE_MOST_TENSORS, ids);
    DEMAND(count <= DOUBLE_MOST_TENSORS &&
           double_get(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count,
                      addresses) == count);
    while (i < count && ids[i] != tensor->id)
        i++;
    DEMAND(i < count && addresses[i]);
    if (tensor->by_value) {
        memcpy(&tensor->value, addresses[i], (size_t)size);
        return;
    }
    for (int axis = 0; axis < tensor->axes; axis++)
        last += (tensor->shape[axis] - 1) * tensor->stride[axis];
    tensor->data = addresses[i];
    DEMAND((uintptr_t)tensor->data % (uintptr_t)tensor->alignment == 0 &&
           double_on_device(tensor->data, (size_t)((last + 1) * size)));
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
    DEMAND(handle && ((double_descriptor *)plan)->finished &&
           ((double_descriptor *)pack)->finished);
    if (double_cudnn_trouble("fail"))
        return CUDNN_STATUS_NOT_SUPPORTED;
    double_cudnn_work work;
    DEMAND(read_plan(plan, &work) >= ON_TENSOR_CORES);
    for (int i = 0; i < work.tensors; i++)
        if (!work.tensor[i].is_virtual)
            bind(&work.tensor[i], pack);
    DEMAND(double_get(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1,
                      &work.workspace));
    DEMAND(work.workspace_bytes == 0 ||
           double_on_device(work.workspace, (size_t)work.workspace_bytes));
    double_cudnn_launch(&work, handle->stream);
    return CUDNN_STATUS_SUCCESS;
}
