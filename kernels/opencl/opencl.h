/* What the OpenCL module's files share. */
#ifndef LK_OPENCL_OPENCL_H
#define LK_OPENCL_OPENCL_H

#include "kernels/gpu/module.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

typedef struct {
    lk_gpu gpu;
    cl_device_id device;
    cl_context context;
    cl_command_queue queues[LK_STREAM_COUNT];
} lk_opencl;

/* NULL for CL_SUCCESS. */
lk_fault lk_opencl_fault(cl_int error, const char *call);
#define LK_OPENCL_TRY(function, ...) LK_GPU_TRY(lk_opencl_fault(function(__VA_ARGS__), #function))

/* The devices of all platforms, GPUs first. Sets *device if `index` is one of them. */
lk_fault lk_opencl_find(int index, cl_device_id *device, int *count);
lk_fault lk_opencl_describe(cl_device_id device, int index, lk_device_facts *facts);

#endif
