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
    cudaStream_t stand_in; /* runs what was captured from this one as a graph's side branch */
};

/* A point in a stream, or in its branch of a graph; the stream is NULL until it is recorded. */
struct CUevent_st {
    cudaStream_t stream;
    uint64_t count;
    int capture; /* the number of the one it was recorded in, or 0 */
};
typedef struct CUevent_st point;

/* The stream that began the capture, and one that joined it by waiting for an event. */
enum { MAIN, SIDE, BRANCHES };

struct CUgraph_st {
    cudaStream_t stream[BRANCHES];
    job_list jobs[BRANCHES];
    uint64_t length[BRANCHES];
    uint64_t rejoined; /* the side's jobs that the main branch has waited for */
    long beside;       /* main work that need not wait for the side's latest */
};

static struct CUstream_st streams[MOST_STREAMS];
static int stream_count;
static cudaGraph_t captured;
static int captures, branched_graphs;

static bool is_lazy(void) {
    return double_setting("CUDA_DOUBLE_SEED", 0) == 0;
}

bool double_capturing(void) {
    return captured;
}

bool double_has_branched_graphs(void) {
    return branched_graphs > 0;
}

/* BRANCHES if the stream is not being captured. */
static int branch_of(cudaStream_t stream) {
    int branch = captured ? MAIN : BRANCHES;
    while (branch < BRANCHES && captured->stream[branch] != stream)
        branch++;
    return branch;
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

static void nudge(cudaStream_t stream) {
    job *next = stream->jobs.first;
    if (next && next->work == reached && !reached(next->arguments))
        nudge(((point *)next->arguments)->stream);
    else
        run_next(stream);
}

void double_nudge(cudaStream_t stream) {
    nudge(stream);
    if (stream->stand_in)
        nudge(stream->stand_in);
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
            nudge(target.stream);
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
    int branch = branch_of(stream);
    if (branch < BRANCHES) {
        append(&captured->jobs[branch], work, arguments, bytes);
        captured->length[branch]++;
        captured->beside +=
            branch == MAIN && work != reached && captured->rejoined < captured->length[SIDE];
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
    DEMAND(stream && !captured);
    while (!work_towards((point){stream, stream->queued, 0}))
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
    DEMAND(event && stream);
    int branch = branch_of(stream);
    *event = branch < BRANCHES ? (point){stream, captured->length[branch], captures}
                               : (point){stream, stream->queued, 0};
    return cudaSuccess;
}

/* Only a host that keeps asking gets its work done. */
cudaError_t cudaEventQuery(cudaEvent_t event) {
    DEMAND(event && !event->capture && !captured);
    bool done = reached(event) || (double_random(8) == 0 && work_towards(*event));
    return done ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    DEMAND(event && stream && flags == 0);
    if (event->capture) {
        DEMAND(captured && event->capture == captures);
        if (!captured->stream[SIDE] && branch_of(stream) != MAIN)
            captured->stream[SIDE] = stream;
        if (branch_of(stream) == MAIN && branch_of(event->stream) == SIDE)
            captured->rejoined = event->count;
    }
    DEMAND((branch_of(stream) < BRANCHES) == (event->capture != 0));
    long skipped = double_setting("CUDA_DOUBLE_SKIP_WAIT", -1);
    if (event->stream && event->stream->number * 10 + stream->number != skipped)
        double_enqueue(stream, reached, event, sizeof *event);
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    DEMAND(stream && !captured && mode == cudaStreamCaptureModeThreadLocal);
    captured = double_allocate(sizeof *captured);
    captured->stream[MAIN] = stream;
    captures++;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    DEMAND(branch_of(stream) == MAIN && captured->rejoined == captured->length[SIDE]);
    branched_graphs += captured->stream[SIDE] != NULL;
    *graph = captured;
    captured = NULL;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *launchable, cudaGraph_t graph,
                                          unsigned long long flags) {
    DEMAND(flags == 0);
    cudaGraph_t copy = double_allocate(sizeof *copy);
    *copy = *graph;
    for (int branch = MAIN; branch < BRANCHES; branch++) {
        copy->jobs[branch] = (job_list){0};
        for (const job *each = graph->jobs[branch].first; each; each = each->next)
            append(&copy->jobs[branch], each->work, each->arguments, each->bytes);
    }
    branched_graphs += copy->stream[SIDE] != NULL;
    *launchable = (cudaGraphExec_t)copy;
    return cudaSuccess;
}

/* The side branch is not ordered with the stream that it was captured from. */
cudaError_t cudaGraphLaunch(cudaGraphExec_t launchable, cudaStream_t stream) {
    cudaGraph_t graph = (cudaGraph_t)launchable;
    cudaStream_t side = graph->stream[SIDE];
    if (side && !side->stand_in)
        cudaStreamCreateWithPriority(&side->stand_in, cudaStreamNonBlocking, 0);
    cudaStream_t runner[] = {stream, side ? side->stand_in : stream};
    uint64_t before[] = {runner[MAIN]->queued, runner[SIDE]->queued};
    for (int branch = MAIN; branch < BRANCHES; branch++) {
        for (const job *each = graph->jobs[branch].first; each; each = each->next) {
            if (each->work != reached) {
                double_enqueue(runner[branch], each->work, each->arguments, each->bytes);
                continue;
            }
            const point *event = (const point *)each->arguments;
            int leader = event->stream == side ? SIDE : MAIN;
            point target = {runner[leader], before[leader] + event->count, 0};
            double_enqueue(runner[branch], reached, &target, sizeof target);
        }
    }
    double_counts.graph_launches++;
    double_counts.kernels_beside += graph->beside;
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    for (job_list *jobs = graph->jobs; jobs < graph->jobs + BRANCHES; jobs++)
        for (job *each; (each = jobs->first); free(each))
            jobs->first = each->next;
    branched_graphs -= graph->stream[SIDE] != NULL;
    free(graph);
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t launchable) {
    return cudaGraphDestroy((cudaGraph_t)launchable);
}
