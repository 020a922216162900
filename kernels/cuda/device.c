/* A CUDA GPU as a device: memory, streams, events and graphs. Any thread may call in, so each
 * entry first makes its device current. */
#include "kernels/cuda/cuda.h"

#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>

static const char *advice_for(cudaError_t error) {
    switch (error) {
    case cudaErrorMemoryAllocation:
        return "; in training, a smaller --micro-batch needs less memory";
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
        return "; add this GPU's compute capability to LOCKSTEP_CUDA_ARCHITECTURES and rebuild";
    case cudaErrorDevicesUnavailable:
        return "; another process may hold the GPU in exclusive mode";
    default:
        return "";
    }
}

lk_fault lk_cuda_fault(cudaError_t error, const char *call) {
    if (error == cudaSuccess)
        return NULL;
    cudaGetLastError(); /* or a library that checks it later would fail too */
    return lk_faultf("%s: %s%s", call, cudaGetErrorString(error), advice_for(error));
}

#define ENTER(state) LK_CUDA_TRY(cudaSetDevice, ((lk_cuda *)(state))->index)

static void *stream_of(void *state, lk_stream stream) {
    return ((lk_cuda *)state)->streams[stream];
}

static lk_fault count_devices(int *devices) {
    *devices = 0;
    cudaError_t error = cudaGetDeviceCount(devices);
    int driver = 0;
    if (error == cudaErrorInsufficientDriver || error == cudaErrorStubLibrary) {
        cudaDriverGetVersion(&driver);
        if (driver == 0 || error == cudaErrorStubLibrary)
            return "no NVIDIA driver is installed";
        return lk_faultf("the NVIDIA driver is for CUDA %d.%d, and this build needs CUDA %d",
                         driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    }
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (error == cudaErrorNoDevice && visible)
        return lk_faultf("the NVIDIA driver sees no GPU with CUDA_VISIBLE_DEVICES='%s'", visible);
    if (error == cudaErrorNoDevice)
        return "the NVIDIA driver sees no GPU";
    return lk_cuda_fault(error, "cudaGetDeviceCount");
}

static lk_fault allocate(void *state, size_t bytes, void **buffer) {
    *buffer = NULL;
    ENTER(state);
    cudaError_t error = cudaMalloc(buffer, bytes);
    lk_fault fault = lk_cuda_fault(error, "cudaMalloc");
    if (fault)
        *buffer = NULL;
    return error == cudaErrorMemoryAllocation ? NULL : fault;
}

/* Before freeing memory that queued work may use: CUDA does not promise to wait for it. */
static void drain(lk_cuda *cuda) {
    cudaSetDevice(cuda->index);
    for (int stream = 0; stream < LK_STREAM_COUNT; stream++)
        if (cuda->streams[stream])
            cudaStreamSynchronize(cuda->streams[stream]);
}

static void release(void *state, void *buffer) {
    drain(state);
    cudaFree(buffer);
}

/* With unified addressing, kernels reach this memory by the same pointer. */
static lk_fault allocate_pinned(void *state, size_t bytes, void **host) {
    ENTER(state);
    LK_CUDA_TRY(cudaHostAlloc, host, bytes, cudaHostAllocPortable | cudaHostAllocMapped);
    return NULL;
}

static void release_pinned(void *state, void *host) {
    drain(state);
    cudaFreeHost(host);
}

static void unload_programs(lk_gpu *gpu) {
    for (int i = 0; i < LK_GPU_MAX_PROGRAMS; i++) {
        void *library = gpu->programs[i];
        if (library)
            cudaLibraryUnload(library);
        for (int same = i; library && same < LK_GPU_MAX_PROGRAMS; same++)
            if (gpu->programs[same] == library)
                gpu->programs[same] = NULL;
    }
}

/* The context stays: the host program may have memory of its own in it. */
static void close_device(void *state) {
    lk_cuda *cuda = state;
    drain(cuda);
    lk_gpu_close(&cuda->gpu);
    unload_programs(&cuda->gpu);
    if (cuda->gpu.faults)
        release_pinned(cuda, cuda->gpu.faults);
    for (int stream = 0; stream < LK_STREAM_COUNT; stream++)
        if (cuda->streams[stream])
            cudaStreamDestroy(cuda->streams[stream]);
    free(cuda);
}

static lk_fault describe(lk_cuda *cuda, lk_device_facts *facts) {
    struct cudaDeviceProp properties;
    LK_CUDA_TRY(cudaGetDeviceProperties, &properties, cuda->index);
    cuda->capability = properties.major * 10 + properties.minor;
    cuda->gpu.dtypes = ~(1u << LK_LONG_DOUBLE);
    cuda->gpu.tensor_cores = cuda->capability >= 80;
    *facts = (lk_device_facts){.dtypes = cuda->gpu.dtypes};
    snprintf(facts->description, sizeof facts->description, "%.90s, sm_%d, %u MiB", properties.name,
             cuda->capability, (unsigned)(properties.totalGlobalMem >> 20));
    char *end = stpcpy(facts->identity, "GPU"); /* as nvidia-smi writes it */
    for (int i = 0; i < 16; i++)
        end += sprintf(end, "%s%02x", i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "",
                       (unsigned char)properties.uuid.bytes[i]);
    return NULL;
}

static lk_fault start(lk_cuda *cuda, lk_device_facts *facts) {
    enum { URGENT = -100 }; /* clamped to the highest priority there is */
    ENTER(cuda);
    LK_GPU_TRY(describe(cuda, facts));
    for (int stream = 0; stream < LK_STREAM_COUNT; stream++)
        LK_CUDA_TRY(cudaStreamCreateWithPriority, &cuda->streams[stream], cudaStreamNonBlocking,
                    stream == LK_STREAM_COMM ? URGENT : 0);
    LK_GPU_TRY(allocate_pinned(cuda, sizeof(lk_gpu_index_fault), &cuda->gpu.faults));
    memset(cuda->gpu.faults, 0, sizeof(lk_gpu_index_fault));
    return NULL;
}

static lk_fault open_device(int index, void **state, lk_device_facts *facts) {
    lk_cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda)
        return "out of host memory";
    cuda->index = index;
    lk_fault fault = start(cuda, facts);
    if (fault)
        close_device(cuda);
    else
        *state = cuda;
    return fault;
}

static lk_fault run(lk_kernel *kernel, const lk_call *call) {
    ENTER(call->state);
    return kernel(call);
}

static lk_fault wait_for(void *state, lk_stream stream) {
    ENTER(state);
    LK_CUDA_TRY(cudaStreamSynchronize, stream_of(state, stream));
    if (stream != LK_STREAM_COMPUTE)
        return NULL;
    lk_gpu_index_fault *reported = ((lk_gpu *)state)->faults, fault = *reported;
    reported->kind = LK_GPU_NO_FAULT;
    return lk_gpu_describe_fault(fault);
}

static lk_fault copy(void *state, lk_stream stream, lk_direction direction, void *buffer,
                     size_t offset, void *host, size_t bytes) {
    ENTER(state);
    void *device = (char *)buffer + offset;
    bool inward = direction == LK_TO_DEVICE;
    LK_CUDA_TRY(cudaMemcpyAsync, inward ? device : host, inward ? host : device, bytes,
                inward ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost, stream_of(state, stream));
    return NULL;
}

static lk_fault event_new(void *state, void **event) {
    ENTER(state);
    cudaEvent_t created;
    LK_CUDA_TRY(cudaEventCreateWithFlags, &created, cudaEventDisableTiming);
    *event = created;
    return NULL;
}

static void event_free(void *state, void *event) {
    cudaSetDevice(((lk_cuda *)state)->index);
    if (event)
        cudaEventDestroy(event);
}

static lk_fault event_record(void *state, void *event, lk_stream stream) {
    ENTER(state);
    LK_CUDA_TRY(cudaEventRecord, event, stream_of(state, stream));
    return NULL;
}

static lk_fault event_query(void *state, void *event, bool *done) {
    ENTER(state);
    cudaError_t error = cudaEventQuery(event);
    *done = error == cudaSuccess;
    return error == cudaErrorNotReady ? NULL : lk_cuda_fault(error, "cudaEventQuery");
}

static lk_fault event_await(void *state, void *event, lk_stream stream) {
    ENTER(state);
    LK_CUDA_TRY(cudaStreamWaitEvent, stream_of(state, stream), event, 0);
    return NULL;
}

/* Thread-local mode leaves the loader's and NCCL's threads free to call CUDA meanwhile. */
static lk_fault capture_begin(void *state) {
    ENTER(state);
    LK_CUDA_TRY(cudaStreamBeginCapture, stream_of(state, LK_STREAM_COMPUTE),
                cudaStreamCaptureModeThreadLocal);
    return NULL;
}

static lk_fault capture_end(void *state, void **graph) {
    cudaGraph_t captured;
    cudaGraphExec_t launchable;
    LK_CUDA_TRY(cudaStreamEndCapture, stream_of(state, LK_STREAM_COMPUTE), &captured);
    cudaError_t error = cudaGraphInstantiateWithFlags(&launchable, captured, 0);
    cudaGraphDestroy(captured);
    LK_GPU_TRY(lk_cuda_fault(error, "cudaGraphInstantiateWithFlags"));
    ((lk_gpu *)state)->graphs++;
    *graph = launchable;
    return NULL;
}

static lk_fault graph_launch(void *state, void *graph) {
    ENTER(state);
    LK_CUDA_TRY(cudaGraphLaunch, graph, stream_of(state, LK_STREAM_COMPUTE));
    return NULL;
}

/* A graph that is still running is freed when it ends. */
static void graph_free(void *state, void *graph) {
    cudaSetDevice(((lk_cuda *)state)->index);
    cudaGraphExecDestroy(graph);
    ((lk_gpu *)state)->graphs--;
}

static void mark(void *state, const char *name) {
    (void)state;
    if (name)
        nvtxRangePushA(name);
    else
        nvtxRangePop();
}

const lk_backend lk_backend_table = {
    .addressable = true,
    .count = count_devices,
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .release = release,
    .run = run,
    .paths = lk_gpu_paths,
    .stream = stream_of,
    .wait = wait_for,
    .copy = copy,
    .allocate_pinned = allocate_pinned,
    .release_pinned = release_pinned,
    .event_new = event_new,
    .event_free = event_free,
    .event_record = event_record,
    .event_query = event_query,
    .event_await = event_await,
    .capture_begin = capture_begin,
    .capture_end = capture_end,
    .graph_launch = graph_launch,
    .graph_free = graph_free,
    .mark = mark,
};
