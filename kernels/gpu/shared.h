/* What host code and GPU kernels both see. Compiles as C, CUDA and OpenCL C, and so must every
 * NAME.h beside a NAME.cl: fixed-width integers and floats only, with no bool, double or size_t. */
#ifndef LK_GPU_SHARED_H
#define LK_GPU_SHARED_H

#include "kernels/math/portable.h"

enum {
    LK_BLOCK = 256, /* threads in every block */
    LK_PACK = 8,    /* elements that one thread loads at once: 16 bytes of bfloat16 */
    LK_GPU_MAX_ARRAYS = 12,
    LK_GPU_MAX_AXES = 8
};

/* lk_dtype's numbers. */
enum {
    LK_GPU_I8,
    LK_GPU_U8,
    LK_GPU_I16,
    LK_GPU_U16,
    LK_GPU_I32,
    LK_GPU_U32,
    LK_GPU_I64,
    LK_GPU_U64,
    LK_GPU_F32,
    LK_GPU_F64,
    LK_GPU_BF16 = 11,
    LK_GPU_F16,
    LK_GPU_ABSENT
};

/* Every kernel's first argument. `place` is an address on CUDA, and on OpenCL a byte offset into
 * the buffer that is passed beside it. */
typedef struct {
    uint64_t place[LK_GPU_MAX_ARRAYS];
    int32_t dtype[LK_GPU_MAX_ARRAYS];
} lk_gpu_arrays;

/* A scalar for any compute type, since a device may have no double. The host makes one with
 * lk_gpu_number_of, and a kernel reads it with real_of. */
typedef struct {
    uint64_t bits; /* of a double, or for an integer kernel the integer */
    float single;
} lk_gpu_number;

/* An index that a kernel found outside [0, limit). */
enum { LK_GPU_NO_FAULT, LK_GPU_BAD_INDEX, LK_GPU_BAD_LABEL, LK_GPU_BAD_POSITION };
typedef struct {
    int64_t value, limit;
    int32_t kind;
} lk_gpu_index_fault;

#endif
