/* A device's cuDNN handle, and its plans. A plan lasts until the device closes: it may own compiled
 * code that queued work or a CUDA graph still uses. */
#include "kernels/cuda/cudnn_library.h"

#include <stdlib.h>

enum { BUCKETS = 1024 };

typedef struct entry {
    struct entry *next;
    const lk_cudnn_planner *planner;
    lk_cudnn_problem problem;
    lk_cudnn_plan plan;
} entry;

typedef struct {
    bool opened;
    cudnnStatus_t status; /* of opening */
    cudnnHandle_t handle;
    entry *bucket[BUCKETS];
} library;

static void close_library(void *attachment) {
    library *dnn = attachment;
    for (int i = 0; i < BUCKETS; i++)
        for (entry *each; (each = dnn->bucket[i]); free(each)) {
            dnn->bucket[i] = each->next;
            if (each->plan.graph)
                each->planner->destroy(each->plan.graph);
        }
    if (dnn->handle)
        cudnnDestroy(dnn->handle);
}

static void open_library(library *dnn, const lk_cuda *cuda) {
    dnn->opened = true;
    dnn->status = cudnnCreate(&dnn->handle);
    if (dnn->status == CUDNN_STATUS_SUCCESS)
        dnn->status = cudnnSetStream(dnn->handle, cuda->streams[LK_STREAM_COMPUTE]);
    else
        dnn->handle = NULL;
}

static size_t bucket_of(const lk_cudnn_problem *problem) {
    size_t hash = 0;
    for (int axis = 0; axis < LK_CUDNN_AXES; axis++)
        for (int index = 0; index < 2; index++)
            hash = hash * 31 + (size_t)problem->array[index].shape[axis];
    return hash % BUCKETS;
}

/* NULL if there is no memory for it. */
static lk_cudnn_plan *find_plan(library *dnn, const lk_cuda *cuda, const lk_cudnn_planner *planner,
                                const lk_cudnn_problem *problem) {
    entry **link = &dnn->bucket[bucket_of(problem)];
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): equal bits are what is meant
    while (*link && memcmp(&(*link)->problem, problem, sizeof *problem) != 0)
        link = &(*link)->next;
    if (!*link && (*link = calloc(1, sizeof **link))) {
        (*link)->planner = planner;
        (*link)->problem = *problem;
        lk_cudnn_target target = {.handle = dnn->handle, .capability = cuda->capability};
        planner->build(&target, problem, &(*link)->plan);
    }
    return *link ? &(*link)->plan : NULL;
}

lk_fault lk_cudnn_run(lk_gpu *gpu, const lk_cudnn_planner *planner, const lk_cudnn_job *job,
                      lk_fault *refusal) {
    library *dnn = lk_gpu_attachment(gpu, sizeof *dnn, close_library);
    if (dnn && !dnn->opened)
        open_library(dnn, (lk_cuda *)gpu);
    if (dnn && dnn->status != CUDNN_STATUS_SUCCESS) {
        *refusal = lk_faultf("it cannot start: %s", cudnnGetErrorString(dnn->status));
        return NULL;
    }
    lk_cudnn_plan *plan = dnn ? find_plan(dnn, (lk_cuda *)gpu, planner, &job->problem) : NULL;
    LK_GPU_TRY(plan ? NULL : "out of host memory");

    /* A failure to run counts as a refusal: every job overwrites its results, and if the device
     * itself has failed, the next path finds that out. */
    lk_view workspace;
    LK_GPU_TRY(lk_gpu_scratch(gpu, LK_GPU_SCRATCH_LIBRARY, LK_U8, plan->workspace, &workspace));
    if (plan->graph && planner->run(dnn->handle, plan, job->data, workspace.buffer))
        return NULL;
    for (char *end = plan->complaint; (end = strchr(end, '\n'));)
        *end = ' ';
    *refusal = plan->complaint;
    return NULL;
}
