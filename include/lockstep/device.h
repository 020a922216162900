/* Devices, and the precision and threads they compute with. One thread uses a device at a time. */
#ifndef LOCKSTEP_DEVICE_H
#define LOCKSTEP_DEVICE_H

#include "lockstep/base.h"

LK_BEGIN_API

/* `kind` is "cpu", "cuda" or "opencl". 0 if there is none, and then lk_error() says why. */
int lk_device_count(const char *kind);
/* Opening a device again gives the same handle, which lasts as long as the process. */
lk_device *lk_device_open(const char *kind, int index);
lk_device *lk_cpu(void);
/* Gives back the device's memory and streams; fails while a tensor is on it or a communicator has
 * used it and is not yet freed. It may be reopened. */
lk_status lk_device_release(lk_device *device);

const char *lk_device_kind(const lk_device *device);
/* "cpu" or "cuda:1". */
const char *lk_device_name(const lk_device *device);
/* The hardware's own name. */
const char *lk_device_description(const lk_device *device);
bool lk_device_supports(const lk_device *device, lk_dtype dtype);
/* The cudaStream_t or cl_command_queue that ops run on; NULL for the CPU. */
void *lk_device_stream(lk_device *device);
/* Returns once all work given to the device is done. */
lk_status lk_device_wait(lk_device *device);

typedef struct {
    int64_t bytes_in_use, peak_bytes;
    int64_t allocations; /* calls that the cache could not serve */
} lk_memory_use;
lk_memory_use lk_device_memory(const lk_device *device);

/* Where this thread's new tensors go (at first, the CPU). Ops run where their inputs are. */
lk_status lk_use_device(lk_device *device);
lk_device *lk_current_device(void);

/* Threads for CPU kernels. Until it is called, OpenMP's own setting applies. */
lk_status lk_set_threads(int threads);

/* How this thread's linear layers, convolutions and attention treat float32 tensors. Under
 * LK_PRECISION_BF16 they give bfloat16, while weights, their gradients and all sums stay float32.
 * LK_PRECISION_TF32 matters on CUDA alone. A model made under LK_PRECISION_FP64 is float64, and its
 * layers compute in that when they are given it. */
typedef enum {
    LK_PRECISION_FP32,
    LK_PRECISION_TF32,
    LK_PRECISION_BF16,
    LK_PRECISION_FP64
} lk_precision;
/* Returns the setting it replaces. */
lk_precision lk_set_precision(lk_precision precision);

LK_END_API
#endif
