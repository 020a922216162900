/* Runs kernels on tensors, or notes them in the program being recorded. A NULL tensor fails the
 * call, so results can be passed on unchecked; LK_NONE leaves an argument out. */
#ifndef LK_CORE_LAUNCH_H
#define LK_CORE_LAUNCH_H

#include "kernels/calls/tensor.h"
#include "src/core/stretch.h"
#include "src/core/tensor.h"

#define LK_TENSORS(...)                                                                            \
    (int)(sizeof((lk_tensor *[]){__VA_ARGS__}) / sizeof(lk_tensor *)), (lk_tensor *[]) {           \
        __VA_ARGS__                                                                                \
    }

/* LK_LAUNCH(reduce, &params, 1, out, x): the number says how many tensors are written. */
#define LK_LAUNCH(kernel, params, outputs, ...)                                                    \
    lk_launch(#kernel, params, sizeof *(params), outputs, LK_TENSORS(__VA_ARGS__))
#define LK_NO_PARAMS (&(char){0})

lk_status lk_launch(const char *kernel, const void *params, size_t params_size, int outputs,
                    int count, lk_tensor *const *tensors);

/* Host work in the midst of the kernels, such as a user's callback: it runs now,
 * or at this point of every replay. Whatever it touches must be among `tensors`. It may run ops;
 * their results are freed when it returns. */
typedef lk_status lk_host_function(void *context, int64_t word, lk_tensor *const *tensors);
lk_status lk_host_call(const char *name, lk_host_function *function, void *context, int64_t word,
                       int count, lk_tensor *const *tensors);
/* A host call that need not break a CUDA graph. It may run ahead of the kernels around it, so it
 * launches none, and of the transport uses only the two sums and the broadcast. */
lk_status lk_collective_call(lk_collective collective, const char *name, lk_host_function *function,
                             void *context, int64_t word, int count, lk_tensor *const *tensors);

/* out = formula(x, y, g, p, q), with the inputs broadcast to out's shape. */
lk_status lk_map(lk_map_params params, lk_tensor *out, lk_tensor *x, lk_tensor *y, lk_tensor *g);
/* What arithmetic on a dtype is done in. */
lk_dtype lk_compute_dtype(lk_dtype dtype);
/* Limits a scalar to the range of a narrow integer dtype; kernels do so for the 64-bit ones. */
double lk_saturate(double value, lk_dtype dtype);
lk_status lk_fill(lk_tensor *out, double value);
/* These two broadcast and convert. */
lk_status lk_copy(lk_tensor *out, lk_tensor *x);
lk_status lk_accumulate(lk_tensor *out, lk_tensor *x, double scale);
/* Sets a contiguous tensor of at most 32 bytes without waiting for the device. */
lk_status lk_store(lk_tensor *out, const void *bytes);

/* lk_full on a given device. Inside a scope it is recorded like any other kernel. */
lk_tensor *lk_full_on(lk_device *device, lk_shape shape, lk_dtype dtype, double value);

/* What this thread does around each kernel. Either function may be NULL. */
typedef struct {
    void (*overlap)(void *context, bool before); /* lets MPI make progress meanwhile */
    void *overlap_context;
    /* If set, the device is waited for after each one, and CUDA graphs are not used. */
    void (*timed)(void *context, const char *name, const lk_call *call, double start, double end);
    void *timed_context;
    double *flops; /* if set, each kernel that is launched or recorded adds its lk_kernel_flops */
} lk_launch_hooks;
lk_launch_hooks *lk_hooks(void);

/* For program.c. */
lk_status lk_run_kernel(lk_device *device, const char *name, lk_kernel *kernel,
                        const lk_call *call);
lk_status lk_run_host(lk_host_function *function, void *context, int64_t word,
                      lk_tensor *const *tensors);

#endif
