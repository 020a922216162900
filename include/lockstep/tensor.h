/* Tensors and the pools that own them. */
#ifndef LOCKSTEP_TENSOR_H
#define LOCKSTEP_TENSOR_H

#include "lockstep/base.h"

LK_BEGIN_API

/* Every new tensor belongs to the innermost pool that its thread has entered, or to the thread's
 * own pool if there is none. Memory that a pool gives back is cached, so a loop that clears its
 * pool each turn stops allocating after the first. */
typedef struct lk_pool lk_pool;

lk_pool *lk_pool_new(void);
lk_status lk_pool_enter(lk_pool *pool);
lk_status lk_pool_leave(void);
/* Ends the pool's handles. Values that another pool's tensors still need live on. */
void lk_pool_clear(lk_pool *pool);
/* Also leaves the pool, wherever it has been entered. */
void lk_pool_free(lk_pool *pool);
/* Hands a tensor to another pool, and returns it. */
lk_tensor *lk_pool_adopt(lk_pool *pool, lk_tensor *tensor);
/* Ends one handle before its pool does. */
void lk_free(lk_tensor *tensor);

/* Stands for an optional tensor that is left out. NULL always means that a call failed. */
#define LK_NONE (lk_none())
lk_tensor *lk_none(void);

/* New tensors, on the current device. */
lk_tensor *lk_empty(lk_shape shape, lk_dtype dtype);
lk_tensor *lk_zeros(lk_shape shape, lk_dtype dtype);
lk_tensor *lk_ones(lk_shape shape, lk_dtype dtype);
lk_tensor *lk_full(lk_shape shape, lk_dtype dtype, double value);
/* start, start + step, ... up to but without stop. */
lk_tensor *lk_range(double start, double stop, double step, lk_dtype dtype);
/* Copies row-major host memory. */
lk_tensor *lk_from_data(lk_shape shape, lk_dtype dtype, const void *data);
/* Copies nothing: `memory` is a host pointer, a CUDA pointer or a cl_mem, as `device` needs.
 * `strides` count elements, and NULL means row-major. `release`, unless NULL, is called with
 * `context` once nothing uses the memory; it is not called if this call fails. */
lk_tensor *lk_wrap(lk_device *device, lk_shape shape, const int64_t *strides, lk_dtype dtype,
                   void *memory, void (*release)(void *context), void *context);

/* The same values, shared, with no history. */
lk_tensor *lk_detach(lk_tensor *tensor);
/* A copy with no history on `device`, with a copy of the gradient if there is one. */
lk_tensor *lk_to_device(lk_tensor *tensor, lk_device *device);

lk_shape lk_shape_of(const lk_tensor *tensor);
lk_dtype lk_dtype_of(const lk_tensor *tensor);
lk_device *lk_device_of(const lk_tensor *tensor);
int lk_ndim(const lk_tensor *tensor);
int64_t lk_count(const lk_tensor *tensor);
/* Negative axes count from the end, here and everywhere. -1 if there is no such axis. */
int64_t lk_size(const lk_tensor *tensor, int axis);
int64_t lk_stride(const lk_tensor *tensor, int axis);
bool lk_is_contiguous(const lk_tensor *tensor);

/* The name is copied. Returns the tensor. */
lk_tensor *lk_set_name(lk_tensor *tensor, const char *name);
const char *lk_name_of(const lk_tensor *tensor);

/* The first element's address, on the CPU or on CUDA. On OpenCL, see lk_buffer. */
void *lk_data(lk_tensor *tensor);
/* The device's own handle, and the first element's distance from its start in bytes. */
void *lk_buffer(lk_tensor *tensor, size_t *offset);
/* Copies all elements to or from row-major host memory of type `dtype`, converting as lk_cast. */
lk_status lk_read(lk_tensor *tensor, lk_dtype dtype, void *data);
lk_status lk_write(lk_tensor *tensor, lk_dtype dtype, const void *data);
/* Overwrites `target` with `source`, which may have any dtype and device, and broadcasts. */
lk_status lk_assign(lk_tensor *target, lk_tensor *source);
/* One element, with an index per axis. NaN on failure. */
double lk_get(lk_tensor *tensor, const int64_t *index);
lk_status lk_set(lk_tensor *tensor, const int64_t *index, double value);
/* The value of a tensor of one element. NaN on failure. */
double lk_item(lk_tensor *tensor);

LK_END_API
#endif
