/* What cuDNN's frontend links to besides the graph API. This file sees none of NVIDIA's headers, as
 * the parameters that it ignores differ between versions. */
_Noreturn void double_violation(const char *call, const char *rule);

#pragma GCC visibility push(default)

enum { SUCCESS, NOT_SUPPORTED = 801 };

#define ANSWER(function, result)                                                                   \
    int function(void) {                                                                           \
        return result;                                                                             \
    }

/* The frontend would tie its plans to a graph under capture, but the double's graphs copy their
 * work. The caller's status stays "not capturing". */
ANSWER(cudaStreamGetCaptureInfo, SUCCESS)
ANSWER(cudaStreamGetCaptureInfo_v2, SUCCESS)
/* It then leaves the thread's context alone. */
ANSWER(cudaGetDriverEntryPointByVersion, NOT_SUPPORTED)

/* These serve the frontend's other operations. Another file of the double may define one. */
#define UNUSED(function)                                                                           \
    __attribute__((weak)) void function(void) {                                                    \
        double_violation(__func__, "it is not called");                                            \
    }

UNUSED(cudaDeviceGetAttribute)
UNUSED(cudaDeviceSynchronize)
UNUSED(cudaEventCreate)
UNUSED(cudaEventElapsedTime)
UNUSED(cudaEventSynchronize)
UNUSED(cudaGetDevice)
UNUSED(cudaGraphRetainUserObject)
UNUSED(cudaKernelSetAttributeForDevice)
UNUSED(cudaMemsetAsync)
UNUSED(cudaPointerGetAttributes)
UNUSED(cudaThreadExchangeStreamCaptureMode)
UNUSED(cudaUserObjectCreate)
UNUSED(cudaUserObjectRelease)
UNUSED(cudnnCreateFilterDescriptor)
UNUSED(cudnnDestroyFilterDescriptor)
UNUSED(cudnnReorderFilterAndBias)
UNUSED(cudnnSetFilterNdDescriptor)
