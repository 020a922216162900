/* Lists and describes the OpenCL devices. */
#include "kernels/opencl/opencl.h"

#include <CL/cl_ext.h>
#include <stdio.h>

enum { MOST_PLATFORMS = 16, MOST_DEVICES = 64 };

lk_fault lk_opencl_find(int index, cl_device_id *device, int *count) {
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint platform_count = 0;
    *count = 0;
    cl_int error = clGetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count);
    if (error == CL_PLATFORM_NOT_FOUND_KHR || (error == CL_SUCCESS && platform_count == 0))
        return "no OpenCL driver is installed";
    LK_GPU_TRY(lk_opencl_fault(error, "clGetPlatformIDs"));
    /* Other kinds count only where there is no GPU, or one rank would be dealt the host's CPU. */
    const cl_device_type kinds[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ALL};
    for (int kind = 0; kind < 2 && *count == 0; kind++)
        for (cl_uint platform = 0; platform < platform_count && platform < MOST_PLATFORMS;
             platform++) {
            cl_device_id devices[MOST_DEVICES];
            cl_uint found;
            if (clGetDeviceIDs(platforms[platform], kinds[kind], MOST_DEVICES, devices, &found))
                continue;
            for (cl_uint i = 0; i < found && i < MOST_DEVICES; i++)
                if ((*count)++ == index)
                    *device = devices[i];
        }
    return NULL;
}

static bool has_extension(cl_device_id device, const char *name) {
    char listed[16384];
    return clGetDeviceInfo(device, CL_DEVICE_EXTENSIONS, sizeof listed, listed, NULL) ==
               CL_SUCCESS &&
           strstr(listed, name);
}

static void identify(cl_device_id device, int index, lk_device_facts *facts) {
    cl_uchar uuid[CL_UUID_SIZE_KHR];
    if (!has_extension(device, "cl_khr_device_uuid") ||
        clGetDeviceInfo(device, CL_DEVICE_UUID_KHR, sizeof uuid, uuid, NULL) != CL_SUCCESS) {
        snprintf(facts->identity, sizeof facts->identity, "opencl-%d", index);
        return;
    }
    for (int i = 0; i < CL_UUID_SIZE_KHR; i++)
        sprintf(facts->identity + 2 * i, "%02x", uuid[i]);
}

lk_fault lk_opencl_describe(cl_device_id device, int index, lk_device_facts *facts) {
    char name[1024];
    size_t threads;
    cl_device_fp_config doubles = 0;
    LK_OPENCL_TRY(clGetDeviceInfo, device, CL_DEVICE_NAME, sizeof name, name, NULL);
    LK_OPENCL_TRY(clGetDeviceInfo, device, CL_DEVICE_MAX_WORK_GROUP_SIZE, sizeof threads, &threads,
                  NULL);
    if (threads < LK_BLOCK)
        return lk_faultf("%s runs work-groups of at most %zu items, and %d are needed", name,
                         threads, LK_BLOCK);
    clGetDeviceInfo(device, CL_DEVICE_DOUBLE_FP_CONFIG, sizeof doubles, &doubles, NULL);
    *facts = (lk_device_facts){.dtypes = ~(1u << LK_LONG_DOUBLE | (doubles ? 0 : 1u << LK_F64))};
    snprintf(facts->description, sizeof facts->description, "%.127s", name);
    identify(device, index, facts);
    return NULL;
}
