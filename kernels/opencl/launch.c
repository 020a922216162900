/* Compiles the embedded programs and launches their kernels. */
#include "kernels/opencl/opencl.h"

#include <stdio.h>
#include <stdlib.h>

static lk_fault build_failure(const lk_opencl *cl, cl_program built,
                              const lk_gpu_program *program) {
    size_t bytes = 0;
    clGetProgramBuildInfo(built, cl->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (log)
        clGetProgramBuildInfo(built, cl->device, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    lk_fault fault = lk_faultf("the OpenCL driver could not compile %s.cl for %s: %s",
                               program->name, program->compute, log ? log : "");
    free(log);
    clReleaseProgram(built);
    return fault;
}

lk_fault lk_gpu_load_program(lk_gpu *gpu, const lk_gpu_program *program, void **handle) {
    const lk_opencl *cl = (lk_opencl *)gpu;
    const char *texts[] = {
        gpu->dtypes >> LK_F64 & 1
            ? "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\ntypedef double lk_f64;\n"
            : "typedef float lk_f64;\n",
        program->code};
    cl_device_fp_config singles = 0;
    clGetDeviceInfo(cl->device, CL_DEVICE_SINGLE_FP_CONFIG, sizeof singles, &singles, NULL);
    const char *options = singles & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT
                              ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt"
                              : "-cl-std=CL1.2 -w";
    cl_int error;
    cl_program built = clCreateProgramWithSource(cl->context, 2, texts, NULL, &error);
    LK_GPU_TRY(lk_opencl_fault(error, "clCreateProgramWithSource"));
    if (clBuildProgram(built, 1, &cl->device, options, NULL, NULL) != CL_SUCCESS)
        return build_failure(cl, built, program);
    *handle = built;
    return NULL;
}

lk_fault lk_gpu_load_kernel(void *program, const char *name, const char *compute, void **handle) {
    (void)compute; /* a program has only one */
    char symbol[128];
    snprintf(symbol, sizeof symbol, "lk_entry_%s", name);
    cl_int error;
    *handle = clCreateKernel(program, symbol, &error);
    return lk_opencl_fault(error, symbol);
}

lk_fault lk_gpu_enqueue(lk_gpu *gpu, void *kernel, int64_t blocks, const void *args,
                        size_t args_size, const lk_view views[LK_GPU_MAX_ARRAYS]) {
    lk_gpu_arrays arrays;
    for (int i = 0; i < LK_GPU_MAX_ARRAYS; i++) {
        arrays.place[i] = views[i].offset;
        arrays.dtype[i] = views[i].dtype;
        LK_OPENCL_TRY(clSetKernelArg, kernel, 2 + i, sizeof(cl_mem), &views[i].buffer);
    }
    LK_OPENCL_TRY(clSetKernelArg, kernel, 0, sizeof arrays, &arrays);
    LK_OPENCL_TRY(clSetKernelArg, kernel, 1, args_size, args);
    size_t block = LK_BLOCK, threads = (size_t)blocks * LK_BLOCK;
    LK_OPENCL_TRY(clEnqueueNDRangeKernel, ((lk_opencl *)gpu)->queues[LK_STREAM_COMPUTE], kernel, 1,
                  NULL, &threads, &block, 0, NULL, NULL);
    return NULL;
}
