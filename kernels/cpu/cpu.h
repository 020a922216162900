/* What the CPU kernels share. This folder is compiled once per instruction set, so plain loops
 * under `omp simd` are vectorised for each, and __AVX2__ or __AVX512F__ say which one it is. */
#ifndef LK_CPU_CPU_H
#define LK_CPU_CPU_H

#include "kernels/calls/tensor.h"
#include "kernels/math/convert.h"

/* glibc declares libmvec's vector functions only under -ffast-math, which would break NaN. */
#if defined(__x86_64__) && !defined(__clang__)
#define LK_VECTOR_MATH(name) __attribute__((simd("notinbranch"))) float name(float)
LK_VECTOR_MATH(expf);
LK_VECTOR_MATH(logf);
LK_VECTOR_MATH(sinf);
LK_VECTOR_MATH(cosf);
__attribute__((simd("notinbranch"))) float powf(float, float);
#if __GLIBC_PREREQ(2, 35)
LK_VECTOR_MATH(tanhf);
LK_VECTOR_MATH(expm1f);
LK_VECTOR_MATH(log1pf);
LK_VECTOR_MATH(tanf);
LK_VECTOR_MATH(sinhf);
LK_VECTOR_MATH(coshf);
LK_VECTOR_MATH(asinf);
LK_VECTOR_MATH(acosf);
LK_VECTOR_MATH(atanf);
LK_VECTOR_MATH(asinhf);
LK_VECTOR_MATH(acoshf);
LK_VECTOR_MATH(atanhf);
LK_VECTOR_MATH(erff);
#endif
#endif

static inline void *lk_address(const lk_view *view) {
    return view->buffer ? (char *)view->buffer + view->offset : NULL;
}

static inline int64_t lk_least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* The address of the element `offset` elements past the view's first. */
static inline void *lk_address_at(const lk_view *view, int64_t offset) {
    return (char *)lk_address(view) + (size_t)offset * lk_element_size(view->dtype);
}

/* An element of an int32 or int64 view. */
static inline int64_t lk_index_at(const lk_view *view, int64_t offset) {
    const void *data = lk_address(view);
    return view->dtype == LK_I32 ? ((const int32_t *)data)[offset]
                                 : ((const int64_t *)data)[offset];
}

/* Some rows, columns or elements. */
typedef struct {
    int64_t first, count;
} lk_span;

static inline int64_t lk_units(int64_t count, int64_t unit) {
    return (count + unit - 1) / unit;
}

/* Shares [begin, end) of `whole`, cut at multiples of `unit`. */
static inline lk_span lk_shares_of(lk_span whole, int64_t unit, int64_t begin, int64_t end,
                                   int64_t shares) {
    int64_t units = lk_units(whole.count, unit), first = units * begin / shares * unit;
    return (lk_span){whole.first + first,
                     lk_least(units * end / shares * unit, whole.count) - first};
}

/* Calls `body` on contiguous parts of [0, count), one per thread. `work_per_item`, roughly in
 * elements touched, keeps small jobs on the calling thread. */
typedef void lk_cpu_body(void *context, int64_t begin, int64_t end);
void lk_cpu_parallel(int64_t count, int64_t work_per_item, lk_cpu_body *body, void *context);
int lk_cpu_threads(void);
bool lk_cpu_uses_amx(void); /* for float32 products */
/* Call it before a library computes on OpenMP's threads: masks the host's floating-point traps on
 * them until the kernel ends. */
void lk_cpu_prepare_team(void);

/* The calling thread's reusable memory, aligned to 64 bytes; NULL if there is not enough. It lasts
 * until that thread next asks for the same slot. */
typedef enum {
    LK_SCRATCH_WIDENED, /* lk_cpu_widened's own */
    LK_SCRATCH_SHARED,  /* for a kernel's whole call */
    LK_SCRATCH_THREAD,  /* within a parallel body */
    LK_SCRATCH_PRODUCT, /* the matrix product's own */
    LK_SCRATCH_SLOTS
} lk_scratch_slot;
void *lk_cpu_scratch(lk_scratch_slot slot, size_t bytes);
#define LK_NO_SCRATCH "out of host memory for scratch space"

/* Runs `kernel` on float32 copies of the call's 16-bit floats, if it has any, and rounds the
 * outputs back. */
lk_fault lk_cpu_widened(const lk_call *call, lk_kernel *kernel);

/* lk_load_T converts `count` elements of any dtype, `stride` apart, into an array of T.
 * lk_store_T does the reverse. */
#define LK_DECLARE_CONVERSIONS(suffix, type)                                                       \
    void lk_load_##suffix(type *to, const void *from, lk_dtype dtype, int64_t stride,              \
                          int64_t count);                                                          \
    void lk_store_##suffix(void *to, const type *from, lk_dtype dtype, int64_t stride,             \
                           int64_t count)
LK_DECLARE_CONVERSIONS(f32, float);
LK_DECLARE_CONVERSIONS(f64, double);
LK_DECLARE_CONVERSIONS(long_double, long double);
LK_DECLARE_CONVERSIONS(i64, int64_t);
LK_DECLARE_CONVERSIONS(u64, uint64_t);

/* For code instantiated by each_type.h: `name`'s version for the type that computes `dtype`. */
#define LK_FOR_FLOAT(dtype, name)                                                                  \
    ((dtype) == LK_F64 ? name##_f64 : (dtype) == LK_LONG_DOUBLE ? name##_long_double : name##_f32)
#define LK_FOR_TYPE(dtype, name)                                                                   \
    ((dtype) == LK_U64 ? name##_u64 : (dtype) < LK_F32 ? name##_i64 : LK_FOR_FLOAT(dtype, name))

#endif
