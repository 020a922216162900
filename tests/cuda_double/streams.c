/* Streams, events and graphs, and the choice of what runs when. */
#include "tests/cuda_double/double.h"

#include <stdalign.h>
#include <unistd.h>

enum { MOST_STREAMS = 32 };

typedef struct job {
    struct job *next;
    double_work *work;
    size_t bytes;
    alignas(16) char arguments[];
} job;

typedef struct {
    job *first, *last;
} job_list;

struct CUstream_st {
    int number, device;
    job_list jobs;
    uint64_t queued, finished;
};

/* A point in a stream; the stream is NULL until the event is recorded. */
struct CUevent_st {
    cudaStream_t stream;
    uint64_t count;
};
typedef struct CUevent_st point;

struct CUgraph_st {
    job_list jobs;
};

static struct CUstream_st streams[MOST_STREAMS];
static int stream_count;
static cudaStream_t captured_stream;
static cudaGraph_t captured_graph;

static bool is_lazy(void) {
    return double_setting("CUDA_DOUBLE_SEED", 0) == 0;
}

bool double_capturing(void) {
    return captured_stream;
}

static bool reached(void *argument) {
    const point *target = argument;
    return !target->stream || target->stream->finished >= target->count;
}

static void run_next(cudaStream_t stream) {
    job *next = stream->jobs.first;
    if (!next || !next->work(next->arguments))
        return;
    stream->jobs.first = next->next;
    stream->finished++;
    free(next);
}

void double_nudge(cudaStream_t stream) {
    job *next = stream->jobs.first;
    if (next && next->work == reached && !reached(next->arguments))
        double_nudge(((point *)next->arguments)->stream);
    else
        run_next(stream);
}

/* In bursts, so that one stream can get far ahead of another. */
static void run_at_random(void) {
    if (is_lazy() || double_random(4) > 0)
        return;
    cudaStream_t stream = &streams[double_random((unsigned)stream_count)];
    for (unsigned burst = double_random(8); burst > 0; burst--)
        run_next(stream);
}

static uint64_t all_finished(void) {
    uint64_t count = 0;
    for (int i = 0; i < stream_count; i++)
        count += streams[i].finished;
    return count;
}

/* Stops early at a collective that waits for another rank. */
static bool work_towards(point target) {
    while (!reached(&target)) {
        uint64_t before = all_finished();
        run_at_random();
        if (!reached(&target))
            double_nudge(target.stream);
        if (all_finished() == before)
            return false;
    }
    return true;
}

static void append(job_list *list, double_work *work, const void *arguments, size_t bytes) {
    job *added = double_allocate(sizeof *added + bytes);
    added->work = work;
    added->bytes = bytes;
    memcpy(added->arguments, arguments, bytes);
    *(list->first ? &list->last->next : &list->first) = added;
    list->last = added;
}

void double_enqueue(cudaStream_t stream, double_work *work, const void *arguments, size_t bytes) {
    DEMAND(stream && stream->device == double_current_device());
    if (stream == captured_stream) {
        append(&captured_graph->jobs, work, arguments, bytes);
        return;
    }
    append(&stream->jobs, work, arguments, bytes);
    stream->queued++;
    run_at_random();
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    (void)priority;
    DEMAND(flags == cudaStreamNonBlocking && stream_count < MOST_STREAMS);
    *stream = &streams[stream_count];
    **stream = (struct CUstream_st){.number = stream_count++, .device = double_current_device()};
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    stream->device = -1;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    DEMAND(stream && !captured_stream);
    while (!work_towards((point){stream, stream->queued}))
        usleep(50);
    return cudaSuccess;
}

void double_finish_all(void) {
    for (int i = 0; i < stream_count; i++)
        cudaStreamSynchronize(&streams[i]);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    (void)flags;
    *event = double_allocate(sizeof **event);
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    DEMAND(event && stream && stream != captured_stream);
    *event = (point){stream, stream->queued};
    return cudaSuccess;
}

/* Only a host that keeps asking gets its work done. */
cudaError_t cudaEventQuery(cudaEvent_t event) {
    DEMAND(event && !captured_stream);
    bool done = reached(event) || (double_random(8) == 0 && work_towards(*event));
    return done ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    DEMAND(event && stream && stream != captured_stream && flags == 0);
    long skipped = double_setting("CUDA_DOUBLE_SKIP_WAIT", -1);
    if (event->stream && event->stream->number * 10 + stream->number != skipped)
        double_enqueue(stream, reached, event, sizeof *event);
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    DEMAND(stream && !captured_stream && mode == cudaStreamCaptureModeThreadLocal);
    captured_stream = stream;
    captured_graph = double_allocate(sizeof *captured_graph);
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    DEMAND(stream && stream == captured_stream);
    captured_stream = NULL;
    *graph = captured_graph;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *launchable, cudaGraph_t graph,
                                          unsigned long long flags) {
    DEMAND(flags == 0);
    cudaGraph_t copy = double_allocate(sizeof *copy);
    for (const job *each = graph->jobs.first; each; each = each->next)
        append(&copy->jobs, each->work, each->arguments, each->bytes);
    *launchable = (cudaGraphExec_t)copy;
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t launchable, cudaStream_t stream) {
    for (const job *each = ((cudaGraph_t)launchable)->jobs.first; each; each = each->next)
        double_enqueue(stream, each->work, each->arguments, each->bytes);
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    for (job *each; (each = graph->jobs.first); free(each))
        graph->jobs.first = each->next;
    free(graph);
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t launchable) {
    return cudaGraphDestroy((cudaGraph_t)launchable);
}
