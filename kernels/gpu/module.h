/* Between the shared host code and the CUDA or OpenCL code that it is linked with. */
#ifndef LK_GPU_MODULE_H
#define LK_GPU_MODULE_H

#include "kernels/gpu/gpu.h"

LK_EXPORT extern const lk_backend lk_backend_table;

/* One FILE.cl for one compute type: a fatbin or OpenCL source. modules.cmake writes the table,
 * which ends with a NULL name. */
typedef struct {
    const char *name, *compute; /* "map", "f32" */
    const char *code;
} lk_gpu_program;
extern const lk_gpu_program lk_gpu_programs[];

enum { LK_GPU_KERNEL_SLOTS = 512, LK_GPU_MAX_PROGRAMS = 256 };

typedef struct lk_gpu_owned lk_gpu_owned;

/* The start of each module's state. */
struct lk_gpu {
    uint32_t dtypes;
    bool tensor_cores;     /* its library multiplies 16-bit and TF32 matrices on them */
    void *faults;          /* a buffer that holds an lk_gpu_index_fault */
    bool may_have_faulted; /* since the module last cleared this */
    int graphs;            /* that are alive, and so may use outgrown scratch memory */
    struct {
        void *buffer;
        size_t bytes;
    } scratch[LK_GPU_SCRATCH_SLOTS];
    lk_gpu_owned *outgrown, *attachments;
    lk_paths paths;
    void *programs[LK_GPU_MAX_PROGRAMS]; /* the module's handles, by place in lk_gpu_programs */
    struct {
        const char *name;
        lk_dtype compute;
        void *handle;
    } kernels[LK_GPU_KERNEL_SLOTS];
};

/* Frees the scratch memory and attachments; programs and kernels are the module's to free. */
void lk_gpu_close(lk_gpu *gpu);
lk_paths *lk_gpu_paths(void *state);
/* NULL if nothing was reported. */
lk_fault lk_gpu_describe_fault(lk_gpu_index_fault fault);

/* Each module defines the rest. */
lk_fault lk_gpu_load_program(lk_gpu *gpu, const lk_gpu_program *program, void **handle);
lk_fault lk_gpu_load_kernel(void *program, const char *name, const char *compute, void **handle);
lk_fault lk_gpu_enqueue(lk_gpu *gpu, void *kernel, int64_t blocks, const void *args,
                        size_t args_size, const lk_view views[LK_GPU_MAX_ARRAYS]);

#endif
