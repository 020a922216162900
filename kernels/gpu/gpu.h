/* What the GPU kernels' host code uses; it is compiled into both the CUDA and the OpenCL module.
 * docs/gpu-kernels.md shows how a kernel is written. */
#ifndef LK_GPU_GPU_H
#define LK_GPU_GPU_H

#include "kernels/calls/tensor.h"
#include "kernels/gpu/shared.h"

/* A call's `state`. All work goes to its compute stream. */
typedef struct lk_gpu lk_gpu;

#define LK_GPU_TRY(call)                                                                           \
    do {                                                                                           \
        lk_fault fault_ = (call);                                                                  \
        if (fault_)                                                                                \
            return fault_;                                                                         \
    } while (0)

#define LK_NO_VIEW ((lk_view){0})
#define LK_GPU_VIEWS(...)                                                                          \
    (int)(sizeof((lk_view[]){__VA_ARGS__}) / sizeof(lk_view)), (lk_view[]) {                       \
        __VA_ARGS__                                                                                \
    }

/* Queues `blocks` blocks of LK_BLOCK threads. `kernel` is a string literal, "FILE/NAME" for
 * KERNEL(NAME, ...) in FILE.cl, and `real` is the compute type of `dtype`. `*args` becomes `p`.
 * Of each view the kernel gets the start and the dtype. */
#define LK_GPU_LAUNCH(gpu, kernel, dtype, blocks, args, ...)                                       \
    lk_gpu_launch(gpu, kernel, dtype, blocks, args, sizeof *(args), LK_GPU_VIEWS(__VA_ARGS__))
lk_fault lk_gpu_launch(lk_gpu *gpu, const char *kernel, lk_dtype dtype, int64_t blocks,
                       const void *args, size_t args_size, int count, const lk_view *views);

/* Runs another kernel by its contract in calls/, giving all its arguments. A strided batched
 * product is LK_GPU_CALL(gpu, matmul, &params, out, a, b, LK_NO_VIEW). */
#define LK_GPU_CALL(gpu, name, params, ...)                                                        \
    lk_gpu_call(gpu, lk_kernel_##name, params, LK_GPU_VIEWS(__VA_ARGS__))
lk_fault lk_gpu_call(lk_gpu *gpu, lk_kernel *kernel, const void *params, int count,
                     const lk_view *views);
LK_EXPORT lk_kernel lk_kernel_map, lk_kernel_chain, lk_kernel_reduce, lk_kernel_matmul,
    lk_kernel_softmax, lk_kernel_softmax_grad, lk_kernel_dropout;

/* Runs a chain_reduce's chain, and in the same launch the first pass of its sum, into `sums`. */
struct lk_reduce_args;
lk_fault lk_gpu_chain_and_sum(const lk_call *call, const struct lk_reduce_args *pass,
                              int64_t blocks, lk_view sums);

/* `count` elements of device memory, for the rest of this kernel call or until the slot is asked
 * for again. The general kernels use only the last two slots, so they can be called meanwhile. */
typedef enum {
    LK_GPU_SCRATCH_A,
    LK_GPU_SCRATCH_B,
    LK_GPU_SCRATCH_C,
    LK_GPU_SCRATCH_D,
    LK_GPU_SCRATCH_GENERAL,
    LK_GPU_SCRATCH_LIBRARY, /* the workspace of one call to a vendor's library */
    LK_GPU_SCRATCH_SLOTS
} lk_gpu_scratch_slot;
lk_fault lk_gpu_scratch(lk_gpu *gpu, lk_gpu_scratch_slot slot, lk_dtype dtype, int64_t count,
                        lk_view *view);

/* The array to pass to a kernel that calls report_index. */
lk_view lk_gpu_faults(lk_gpu *gpu);

/* Zeroed host memory that lasts until the device closes, such as for a library's handle; NULL if
 * there is none. Calls with the same `destroy` get the same memory. `destroy` does not free it. */
void *lk_gpu_attachment(lk_gpu *gpu, size_t bytes, void (*destroy)(void *attachment));

static inline int64_t lk_gpu_ceil(int64_t count, int64_t unit) {
    return (count + unit - 1) / unit;
}

/* Blocks for FOR_EACH over `count` items. */
static inline int64_t lk_gpu_blocks(int64_t count) {
    enum { MOST = 1 << 20 };
    return count < (int64_t)MOST * LK_BLOCK ? lk_gpu_ceil(count, LK_BLOCK) : MOST;
}

/* The team for FOR_TEAM_PACKS over `length` elements, and the blocks that hold `rows` teams. */
static inline int lk_gpu_team(int64_t length) {
    int team = 1;
    while (team < LK_BLOCK && team * LK_PACK * (team < 32 ? 1 : 3) < length)
        team *= 2;
    return team;
}

static inline int64_t lk_gpu_team_blocks(int64_t rows, int team) {
    return lk_gpu_ceil(rows, LK_BLOCK / team);
}

static inline lk_dtype lk_gpu_compute_dtype(lk_dtype dtype) {
    return dtype >= LK_BF16 ? LK_F32 : dtype < LK_I64 ? LK_I64 : dtype;
}

static inline lk_gpu_number lk_gpu_number_of(double value) {
    lk_gpu_number number = {.single = (float)value};
    memcpy(&number.bits, &value, sizeof value);
    return number;
}

/* `view`'s memory from element `first` on, as a contiguous [a, b, c]. */
static inline lk_view lk_gpu_reshaped(lk_view view, int64_t first, int64_t a, int64_t b,
                                      int64_t c) {
    size_t offset = view.offset + (size_t)first * lk_element_size(view.dtype);
    return (lk_view){view.buffer, offset, view.dtype, 3, {a, b, c}, {b * c, c, 1}};
}

/* Swaps the rows and columns of a [batch, rows, columns]. */
static inline lk_view lk_gpu_transposed(lk_view view) {
    lk_view swapped = view;
    swapped.shape[1] = view.shape[2], swapped.stride[1] = view.stride[2];
    swapped.shape[2] = view.shape[1], swapped.stride[2] = view.stride[1];
    return swapped;
}

#endif
