/* Loads the embedded fatbins and launches their kernels. */
#include "kernels/cuda/cuda.h"

#include <stdio.h>

lk_fault lk_gpu_load_program(lk_gpu *gpu, const lk_gpu_program *program, void **handle) {
    for (int i = 0; i < LK_GPU_MAX_PROGRAMS && lk_gpu_programs[i].name; i++)
        if (gpu->programs[i] && lk_gpu_programs[i].code == program->code) {
            *handle = gpu->programs[i]; /* one fatbin holds all compute types */
            return NULL;
        }
    cudaLibrary_t library;
    LK_CUDA_TRY(cudaLibraryLoadData, &library, program->code, NULL, NULL, 0, NULL, NULL, 0);
    *handle = library;
    return NULL;
}

lk_fault lk_gpu_load_kernel(void *program, const char *name, const char *compute, void **handle) {
    char symbol[128];
    snprintf(symbol, sizeof symbol, "%s_%s", name, compute);
    cudaKernel_t kernel;
    LK_CUDA_TRY(cudaLibraryGetKernel, &kernel, program, symbol);
    *handle = kernel;
    return NULL;
}

lk_fault lk_gpu_enqueue(lk_gpu *gpu, void *kernel, int64_t blocks, const void *args,
                        size_t args_size, const lk_view views[LK_GPU_MAX_ARRAYS]) {
    (void)args_size; /* the fatbin knows it */
    lk_gpu_arrays arrays;
    for (int i = 0; i < LK_GPU_MAX_ARRAYS; i++) {
        arrays.place[i] = (uintptr_t)lk_cuda_address(&views[i]);
        arrays.dtype[i] = views[i].dtype;
    }
    void *arguments[] = {&arrays, (void *)args};
    dim3 grid = {(unsigned)blocks, 1, 1}, block = {LK_BLOCK, 1, 1};
    LK_CUDA_TRY(cudaLaunchKernel, kernel, grid, block, arguments, 0,
                ((lk_cuda *)gpu)->streams[LK_STREAM_COMPUTE]);
    return NULL;
}
