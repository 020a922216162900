/* Single tensors to and from files and other frameworks. docs/tensor-files.md has the formats. */
#ifndef LOCKSTEP_TENSOR_IO_H
#define LOCKSTEP_TENSOR_IO_H

#include "lockstep/base.h"

LK_BEGIN_API

/* Files of bare row-major values, loaded onto the current device. The file must hold exactly the
 * elements of `shape`, one of whose sizes may be -1. For CSV, LK_SHAPE(-1, -1) takes the file's
 * lines and columns. */
lk_tensor *lk_load_csv(const char *path, lk_shape shape, lk_dtype dtype);
lk_tensor *lk_load_binary(const char *path, lk_shape shape, lk_dtype dtype);
lk_tensor *lk_load_hex(const char *path, lk_shape shape, lk_dtype dtype);
/* Files that state their dtype and shape. */
lk_tensor *lk_load_typed_csv(const char *path);
lk_tensor *lk_load_npy(const char *path);

/* Every value reads back exactly. An existing file is replaced only by a whole new one. */
lk_status lk_save_csv(lk_tensor *tensor, const char *path);
lk_status lk_save_binary(lk_tensor *tensor, const char *path);
lk_status lk_save_hex(lk_tensor *tensor, const char *path);
lk_status lk_save_typed_csv(lk_tensor *tensor, const char *path);
/* NumPy has no bfloat16. */
lk_status lk_save_npy(lk_tensor *tensor, const char *path);

struct DLManagedTensor; /* see <dlpack/dlpack.h> */

/* Waits for the device, and shares the tensor's memory. That outlives the tensor's pool, until the
 * receiver calls the deleter, which counts as a use of the device. */
struct DLManagedTensor *lk_to_dlpack(lk_tensor *tensor);
/* Shares the memory, and calls the deleter once nothing uses it; if this call fails, it does not.
 * The giver's work on that memory must have finished. */
lk_tensor *lk_from_dlpack(struct DLManagedTensor *managed);

LK_END_API
#endif
