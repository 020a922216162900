/* An OpenCL device: memory, queues and events. */
#include "kernels/opencl/opencl.h"

#include <stdlib.h>

enum { PINNED_HEADER = 256 }; /* holds the cl_mem that the memory behind it is mapped from */

static bool is_out_of_memory(cl_int error) {
    return error == CL_MEM_OBJECT_ALLOCATION_FAILURE || error == CL_INVALID_BUFFER_SIZE ||
           error == CL_OUT_OF_HOST_MEMORY;
}

lk_fault lk_opencl_fault(cl_int error, const char *call) {
    if (error == CL_SUCCESS)
        return NULL;
    if (is_out_of_memory(error))
        return lk_faultf("%s: out of memory; in training, a smaller --micro-batch needs less",
                         call);
    return lk_faultf("%s: OpenCL error %d", call, error);
}

static void *queue_of(void *state, lk_stream stream) {
    return ((lk_opencl *)state)->queues[stream];
}

static lk_fault count_devices(int *devices) {
    return lk_opencl_find(-1, NULL, devices);
}

static lk_fault allocate(void *state, size_t bytes, void **buffer) {
    cl_int error;
    *buffer = clCreateBuffer(((lk_opencl *)state)->context, CL_MEM_READ_WRITE, bytes, NULL, &error);
    return is_out_of_memory(error) ? NULL : lk_opencl_fault(error, "clCreateBuffer");
}

static void release(void *state, void *buffer) {
    (void)state;
    clReleaseMemObject(buffer);
}

static void close_device(void *state) {
    lk_opencl *cl = state;
    for (int stream = 0; stream < LK_STREAM_COUNT; stream++)
        if (cl->queues[stream]) {
            clFinish(cl->queues[stream]);
            clReleaseCommandQueue(cl->queues[stream]);
        }
    lk_gpu_close(&cl->gpu);
    for (int i = 0; i < LK_GPU_KERNEL_SLOTS; i++)
        if (cl->gpu.kernels[i].name)
            clReleaseKernel(cl->gpu.kernels[i].handle);
    for (int i = 0; i < LK_GPU_MAX_PROGRAMS; i++)
        if (cl->gpu.programs[i])
            clReleaseProgram(cl->gpu.programs[i]);
    if (cl->gpu.faults)
        release(cl, cl->gpu.faults);
    if (cl->context)
        clReleaseContext(cl->context);
    free(cl);
}

static lk_fault start(lk_opencl *cl, int index, lk_device_facts *facts) {
    int count;
    LK_GPU_TRY(lk_opencl_find(index, &cl->device, &count));
    LK_GPU_TRY(lk_opencl_describe(cl->device, index, facts));
    cl->gpu.dtypes = facts->dtypes;
    cl_int error;
    cl->context = clCreateContext(NULL, 1, &cl->device, NULL, NULL, &error);
    LK_GPU_TRY(lk_opencl_fault(error, "clCreateContext"));
    for (int stream = 0; stream < LK_STREAM_COUNT; stream++) {
        cl->queues[stream] = clCreateCommandQueue(cl->context, cl->device, 0, &error);
        LK_GPU_TRY(lk_opencl_fault(error, "clCreateCommandQueue"));
    }
    lk_gpu_index_fault none = {0};
    cl->gpu.faults = clCreateBuffer(cl->context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR,
                                    sizeof none, &none, &error);
    return lk_opencl_fault(error, "clCreateBuffer");
}

static lk_fault open_device(int index, void **state, lk_device_facts *facts) {
    lk_opencl *cl = calloc(1, sizeof *cl);
    if (!cl)
        return "out of host memory";
    lk_fault fault = start(cl, index, facts);
    if (fault)
        close_device(cl);
    else
        *state = cl;
    return fault;
}

static lk_fault run(lk_kernel *kernel, const lk_call *call) {
    return kernel(call);
}

static lk_fault wait_for(void *state, lk_stream stream) {
    lk_gpu *gpu = state;
    cl_command_queue queue = queue_of(state, stream);
    LK_OPENCL_TRY(clFinish, queue);
    if (stream != LK_STREAM_COMPUTE || !gpu->may_have_faulted)
        return NULL;
    gpu->may_have_faulted = false;
    lk_gpu_index_fault fault, none = {0};
    LK_OPENCL_TRY(clEnqueueReadBuffer, queue, gpu->faults, CL_TRUE, 0, sizeof fault, &fault, 0,
                  NULL, NULL);
    if (fault.kind != LK_GPU_NO_FAULT)
        LK_OPENCL_TRY(clEnqueueWriteBuffer, queue, gpu->faults, CL_TRUE, 0, sizeof none, &none, 0,
                      NULL, NULL);
    return lk_gpu_describe_fault(fault);
}

static lk_fault copy(void *state, lk_stream stream, lk_direction direction, void *buffer,
                     size_t offset, void *host, size_t bytes) {
    cl_command_queue queue = queue_of(state, stream);
    if (bytes == 0)
        return NULL;
    if (direction == LK_TO_DEVICE)
        LK_OPENCL_TRY(clEnqueueWriteBuffer, queue, buffer, CL_FALSE, offset, bytes, host, 0, NULL,
                      NULL);
    else
        LK_OPENCL_TRY(clEnqueueReadBuffer, queue, buffer, CL_FALSE, offset, bytes, host, 0, NULL,
                      NULL);
    return NULL;
}

/* Drivers pin the host memory of a mapped CL_MEM_ALLOC_HOST_PTR buffer. */
static lk_fault allocate_pinned(void *state, size_t bytes, void **host) {
    lk_opencl *cl = state;
    cl_int error;
    bytes += PINNED_HEADER;
    cl_mem buffer = clCreateBuffer(cl->context, CL_MEM_ALLOC_HOST_PTR, bytes, NULL, &error);
    LK_GPU_TRY(lk_opencl_fault(error, "clCreateBuffer"));
    cl_mem *mapped =
        clEnqueueMapBuffer(cl->queues[LK_STREAM_COPY], buffer, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE,
                           0, bytes, 0, NULL, NULL, &error);
    if (error != CL_SUCCESS) {
        clReleaseMemObject(buffer);
        return lk_opencl_fault(error, "clEnqueueMapBuffer");
    }
    *mapped = buffer;
    *host = (char *)mapped + PINNED_HEADER;
    return NULL;
}

static void release_pinned(void *state, void *host) {
    if (!host)
        return;
    for (int stream = 0; stream < LK_STREAM_COUNT; stream++) /* as cudaFreeHost does */
        clFinish(queue_of(state, stream));
    cl_mem *mapped = (cl_mem *)((char *)host - PINNED_HEADER), buffer = *mapped;
    clEnqueueUnmapMemObject(queue_of(state, LK_STREAM_COPY), buffer, mapped, 0, NULL, NULL);
    clFinish(queue_of(state, LK_STREAM_COPY));
    clReleaseMemObject(buffer);
}

/* An OpenCL event happens once, so ours is a place that holds the latest. */
static lk_fault event_new(void *state, void **event) {
    (void)state;
    *event = calloc(1, sizeof(cl_event));
    return *event ? NULL : "out of host memory";
}

static void event_free(void *state, void *event) {
    (void)state;
    if (event && *(cl_event *)event)
        clReleaseEvent(*(cl_event *)event);
    free(event);
}

static lk_fault event_record(void *state, void *event, lk_stream stream) {
    cl_event *latest = event, marker;
    LK_OPENCL_TRY(clEnqueueMarkerWithWaitList, queue_of(state, stream), 0, NULL, &marker);
    if (*latest)
        clReleaseEvent(*latest);
    *latest = marker;
    LK_OPENCL_TRY(clFlush, queue_of(state, stream)); /* or the marker may never be reached */
    return NULL;
}

static lk_fault event_query(void *state, void *event, bool *done) {
    (void)state;
    cl_event latest = *(cl_event *)event;
    cl_int status = CL_COMPLETE;
    if (latest)
        LK_OPENCL_TRY(clGetEventInfo, latest, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status,
                      &status, NULL);
    *done = status == CL_COMPLETE;
    return status < 0 ? lk_opencl_fault(status, "a queued command") : NULL;
}

static lk_fault event_await(void *state, void *event, lk_stream stream) {
    if (*(cl_event *)event)
        LK_OPENCL_TRY(clEnqueueBarrierWithWaitList, queue_of(state, stream), 1, event, NULL);
    return NULL;
}

const lk_backend lk_backend_table = {
    .count = count_devices,
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .release = release,
    .run = run,
    .paths = lk_gpu_paths,
    .stream = queue_of,
    .wait = wait_for,
    .copy = copy,
    .allocate_pinned = allocate_pinned,
    .release_pinned = release_pinned,
    .event_new = event_new,
    .event_free = event_free,
    .event_record = event_record,
    .event_query = event_query,
    .event_await = event_await,
};
