/* A libcuda.so.1 that lets cuDNN load the kernels that it has compiled, and does nothing else. */
#pragma GCC visibility push(default)

enum { SUCCESS, NO_DEVICE = 100 };

#define ANSWER(function, result)                                                                   \
    int function(void) {                                                                           \
        return result;                                                                             \
    }

#define MAKE_HANDLE(function)                                                                      \
    int function(void **handle) {                                                                  \
        static char object;                                                                        \
        *handle = &object;                                                                         \
        return SUCCESS;                                                                            \
    }

MAKE_HANDLE(cuLibraryLoadData)
MAKE_HANDLE(cuLibraryGetKernel)
ANSWER(cuLibraryUnload, SUCCESS)
ANSWER(cuKernelGetAttribute, SUCCESS)
ANSWER(cuKernelSetAttribute, SUCCESS)

int cuDeviceGetCount(int *count) {
    *count = 0;
    return SUCCESS;
}

int cuGetErrorString(int error, const char **text) {
    *text = error == SUCCESS ? "no error" : "there is no device";
    return SUCCESS;
}

/* cuDNN wants these to be there. */
ANSWER(cuCtxGetCurrent, NO_DEVICE)
ANSWER(cuCtxGetLimit, NO_DEVICE)
ANSWER(cuCtxPopCurrent, NO_DEVICE)
ANSWER(cuCtxPushCurrent, NO_DEVICE)
ANSWER(cuDeviceGet, NO_DEVICE)
ANSWER(cuDriverGetVersion, NO_DEVICE)
ANSWER(cuGetErrorName, NO_DEVICE)
ANSWER(cuLaunchCooperativeKernel, NO_DEVICE)
ANSWER(cuLaunchKernel, NO_DEVICE)
ANSWER(cuLaunchKernelEx, NO_DEVICE)
ANSWER(cuLibraryLoadFromFile, NO_DEVICE)
ANSWER(cuLinkAddData, NO_DEVICE)
ANSWER(cuLinkComplete, NO_DEVICE)
ANSWER(cuLinkCreate, NO_DEVICE)
ANSWER(cuLinkDestroy, NO_DEVICE)
ANSWER(cuOccupancyMaxPotentialClusterSize, NO_DEVICE)
ANSWER(cuStreamGetCtx, NO_DEVICE)
