/* One convolution as a graph of cuDNN's backend API, and the choice of an engine for it. */
#include "kernels/cuda/cudnn_graphs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OPERANDS = 3, MOST_CANDIDATES = 64, MOST_DESCRIPTORS = 16 + 6 * MOST_CANDIDATES };
enum { MOST_WORKSPACE = 1 << 30 };

typedef cudnnBackendDescriptor_t descriptor;

/* Descriptors that end together. After the first failure, the calls below do nothing. */
typedef struct {
    cudnnStatus_t status;
    int count;
    descriptor all[MOST_DESCRIPTORS], plan;
} graph;

static descriptor create(graph *g, cudnnBackendDescriptorType_t type) {
    if (!g->status)
        g->status = cudnnBackendCreateDescriptor(type, &g->all[g->count]);
    return g->status ? NULL : g->all[g->count++];
}

static void set(graph *g, descriptor owner, cudnnBackendAttributeName_t name,
                cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    if (!g->status)
        g->status = cudnnBackendSetAttribute(owner, name, type, count, values);
}

static void attach(graph *g, descriptor owner, cudnnBackendAttributeName_t name, descriptor part) {
    set(g, owner, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &part);
}

static descriptor finish(graph *g, descriptor made) {
    if (!g->status)
        g->status = cudnnBackendFinalize(made);
    return made;
}

/* Returns how many values it wrote. */
static int64_t get(graph *g, descriptor owner, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t most, void *values) {
    int64_t count = 0;
    if (!g->status)
        g->status = cudnnBackendGetAttribute(owner, name, type, most, &count, values);
    return g->status ? 0 : count < most ? count : most;
}

static void release(graph *g) {
    while (g->count > 0)
        cudnnBackendDestroyDescriptor(g->all[--g->count]);
}

static void complain(const graph *g, lk_cudnn_plan *plan) {
    char detail[160] = "";
    cudnnGetLastErrorString(detail, sizeof detail);
    snprintf(plan->complaint, sizeof plan->complaint, "%s %s", cudnnGetErrorString(g->status),
             detail);
}

static const int64_t identifiers[OPERANDS] = {1, 2, 3};

static descriptor describe_array(graph *g, const lk_cudnn_problem *problem, int index) {
    const lk_cudnn_array *array = &problem->array[index];
    descriptor tensor = create(g, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set(g, tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &identifiers[index]);
    set(g, tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &array->type);
    set(g, tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, array->axes, array->shape);
    set(g, tensor, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, array->axes, array->stride);
    set(g, tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1,
        &(int64_t){array->alignment});
    return finish(g, tensor);
}

static bool is_double(const lk_cudnn_problem *problem) {
    return problem->array[LK_CUDNN_X].type == CUDNN_DATA_DOUBLE;
}

/* cuDNN works out the number of groups from the channels of x and of the filters. */
static descriptor describe_window(graph *g, const lk_cudnn_problem *problem) {
    int64_t axes = problem->array[LK_CUDNN_X].axes - 2;
    descriptor window = create(g, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    set(g, window, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1,
        &(cudnnDataType_t){is_double(problem) ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT});
    set(g, window, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1,
        &(cudnnConvolutionMode_t){CUDNN_CROSS_CORRELATION});
    set(g, window, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &axes);
    set(g, window, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, axes, problem->stride);
    set(g, window, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, axes, problem->padding);
    set(g, window, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, axes, problem->padding);
    set(g, window, CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, axes, problem->dilation);
    return finish(g, window);
}

#define NAME(pass, part) CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##part
#define NAMES(pass, x, filters, y)                                                                 \
    NAME(pass, ALPHA), NAME(pass, BETA), NAME(pass, CONV_DESC), {                                  \
        NAME(pass, x), NAME(pass, filters), NAME(pass, y)                                          \
    }

/* By the array that is the result. */
static const struct {
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t alpha, beta, window, array[OPERANDS];
} passes[OPERANDS] = {
    [LK_CUDNN_Y] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                    NAMES(FORWARD, X, W, Y)},
    [LK_CUDNN_X] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                    NAMES(BWD_DATA, DX, W, DY)},
    [LK_CUDNN_FILTERS] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                          NAMES(BWD_FILTER, X, DW, DY)},
};

static void set_factor(graph *g, descriptor operation, cudnnBackendAttributeName_t name, bool wide,
                       double value) {
    if (wide)
        set(g, operation, name, CUDNN_TYPE_DOUBLE, 1, &value);
    else
        set(g, operation, name, CUDNN_TYPE_FLOAT, 1, &(float){(float)value});
}

static descriptor describe(graph *g, cudnnHandle_t handle, const lk_cudnn_problem *problem) {
    int64_t pass = problem->result;
    descriptor operation = create(g, passes[pass].type);
    for (int index = 0; index < OPERANDS; index++)
        attach(g, operation, passes[pass].array[index], describe_array(g, problem, index));
    attach(g, operation, passes[pass].window, describe_window(g, problem));
    set_factor(g, operation, passes[pass].alpha, is_double(problem), 1);
    set_factor(g, operation, passes[pass].beta, is_double(problem), 0);

    descriptor operations = create(g, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    attach(g, operations, CUDNN_ATTR_OPERATIONGRAPH_OPS, finish(g, operation));
    if (handle)
        set(g, operations, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle);
    return finish(g, operations);
}

/* Fills `candidates` with engine configurations, the best first, and counts them. */
static int64_t rank(graph *g, const lk_cudnn_target *target, descriptor operations,
                    cudnnBackendHeurMode_t mode, descriptor candidates[MOST_CANDIDATES]) {
    descriptor heuristic = create(g, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    attach(g, heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, operations);
    set(g, heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    if (!target->handle) {
#if CUDNN_VERSION >= 90800
        descriptor device = create(g, CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
        set(g, device, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
            (int64_t)strlen(target->description), target->description);
        attach(g, heuristic, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, finish(g, device));
#endif
    }
    for (int i = 0; i < MOST_CANDIDATES; i++)
        candidates[i] = create(g, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    return get(g, finish(g, heuristic), CUDNN_ATTR_ENGINEHEUR_RESULTS,
               CUDNN_TYPE_BACKEND_DESCRIPTOR, MOST_CANDIDATES, candidates);
}

/* The notes belong to the very configuration that is then planned, so an engine cannot run in any
 * other arithmetic than it was judged for. On tensor cores, float32 is TF32. */
static bool is_trusted(graph *g, const lk_cudnn_problem *problem, descriptor candidate) {
    descriptor engine = create(g, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    get(g, candidate, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
    cudnnBackendNumericalNote_t notes[4 * CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    int64_t count = get(g, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                        sizeof notes / sizeof *notes, notes);
    bool exact_singles = problem->array[LK_CUDNN_X].type == CUDNN_DATA_FLOAT && !problem->tf32;
    for (int64_t i = 0; i < count; i++)
        if (notes[i] == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
            notes[i] == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
            notes[i] == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
            (notes[i] == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && exact_singles))
            return false;
    return !g->status;
}

/* Sets g->plan if the candidate will do. The heuristics may offer one that cannot be planned. */
static void try_candidate(graph *g, cudnnHandle_t handle, descriptor candidate,
                          int64_t *workspace) {
    descriptor plan = create(g, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    if (handle)
        set(g, plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle);
    attach(g, plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, candidate);
    int64_t bytes = 0;
    if (!g->status && cudnnBackendFinalize(plan) == CUDNN_STATUS_SUCCESS &&
        get(g, plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes) &&
        bytes <= MOST_WORKSPACE) {
        g->plan = plan;
        *workspace = bytes;
    }
}

static void choose(graph *g, const lk_cudnn_target *target, const lk_cudnn_problem *problem,
                   lk_cudnn_plan *plan) {
    static const cudnnBackendHeurMode_t modes[] = {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
    descriptor operations = describe(g, target->handle, problem), candidates[MOST_CANDIDATES];
    for (int mode = 0; mode < 2 && !g->plan; mode++) {
        int64_t count = rank(g, target, operations, modes[mode], candidates);
        for (int64_t i = 0; i < count && !g->plan; i++)
            if (is_trusted(g, problem, candidates[i]))
                try_candidate(g, target->handle, candidates[i], &plan->workspace);
    }
    if (g->status)
        complain(g, plan);
    else if (!g->plan)
        strcpy(plan->complaint, "it has no engine that is deterministic and precise enough");
}

static void destroy(void *made) {
    release(made);
    free(made);
}

static void build(const lk_cudnn_target *target, const lk_cudnn_problem *problem,
                  lk_cudnn_plan *plan) {
    graph g = {0};
    strcpy(plan->complaint, "out of host memory");
    choose(&g, target, problem, plan);
    if (g.plan && (plan->graph = malloc(sizeof g)))
        *(graph *)plan->graph = g;
    else
        release(&g);
}

static bool run(cudnnHandle_t handle, lk_cudnn_plan *plan, void *const data[], void *workspace) {
    graph g = {0};
    descriptor pack = create(&g, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    set(&g, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, OPERANDS, identifiers);
    set(&g, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, OPERANDS, data);
    set(&g, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace);
    finish(&g, pack);
    if (!g.status)
        g.status = cudnnBackendExecute(handle, ((graph *)plan->graph)->plan, pack);
    if (g.status)
        complain(&g, plan);
    release(&g);
    return !g.status;
}

const lk_cudnn_planner lk_cudnn_convolution_planner = {build, run, destroy};
