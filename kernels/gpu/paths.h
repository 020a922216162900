/* The ways of computing one kernel, best first. A fast path must prove itself: before its first use
 * in a configuration, it and the last, portable path compute a small case of that configuration.
 * If it refuses or differs, that is counted and said once, and the next path is taken. */
#ifndef LK_GPU_PATHS_H
#define LK_GPU_PATHS_H

#include "kernels/gpu/gpu.h"

typedef struct {
    const char *name; /* for messages and the profile, such as "cuDNN" */
    /* Optional: whether the path is meant for such a call. Passing over it is then no fallback. */
    bool (*suits)(const lk_call *call);
    /* To decline, sets *refusal to the reason and returns NULL, with no output changed. */
    lk_fault (*run)(const lk_call *call, lk_fault *refusal);
} lk_gpu_path;

/* A small case. It is also the key under which a proof is remembered, so it must not follow the
 * call's number of rows, and the padding in `params` must be zero. */
typedef struct {
    /* Zeroed at first. An argument is given if it has a `buffer`, of any value; it then gets
     * memory of its own for its strides, and starts `offset` bytes into that. Floats, outputs too,
     * are filled with noise in (-1, 1), and integers with zeros. */
    lk_view arg[LK_MAX_KERNEL_ARGS];
    uint64_t params[24];
    /* Results may differ by this share of an output's largest magnitude. */
    double tolerance;
} lk_gpu_trial;

enum { LK_GPU_MOST_PATHS = 4 };

typedef struct {
    const char *name;
    int outputs;
    /* Describes a small case with the call's dtypes, layouts and options. */
    void (*shrink)(const lk_call *call, lk_gpu_trial *trial);
    /* Optional: queues kernels that give the case's inputs values that noise cannot stand for. */
    lk_fault (*prepare)(const lk_call *small);
    /* A NULL is skipped, so one that some modules lack is declared LK_GPU_OPTIONAL. The last is
     * the portable path, which suits every call and never refuses. */
    const lk_gpu_path *path[LK_GPU_MOST_PATHS];
} lk_gpu_op;

#define LK_GPU_OPTIONAL extern __attribute__((weak))

/* Runs the call on the op's best path that LOCKSTEP_SKIP_PATHS does not name. A proof waits for
 * the device. */
lk_fault lk_gpu_run_best(const lk_gpu_op *op, const lk_call *call);

/* The usual tolerance for operands of this dtype. */
static inline double lk_gpu_tolerance(lk_dtype dtype, bool tf32) {
    return dtype == LK_F64 ? 1e-10 : dtype == LK_F32 ? (tf32 ? 5e-3 : 1e-4) : 3e-2;
}

#endif
