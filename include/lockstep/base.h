/* Errors, element types and shapes: the words every other header uses.
 *
 * A struct that begins with `size_t size` may grow in later versions. Start from its macro, such as
 * LK_TRAINER_OPTIONS, or where it has none set `size` to its sizeof. */
#ifndef LOCKSTEP_BASE_H
#define LOCKSTEP_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define LK_BEGIN_API _Pragma("GCC visibility push(default)") extern "C" {
#define LK_END_API                                                                                 \
    }                                                                                              \
    _Pragma("GCC visibility pop")
#else
#define LK_BEGIN_API _Pragma("GCC visibility push(default)")
#define LK_END_API _Pragma("GCC visibility pop")
#endif

#define LK_PRINTF(format_index) __attribute__((format(printf, format_index, format_index + 1)))

LK_BEGIN_API

const char *lk_version(void);

/* A failed call returns NULL or one of these, and leaves a message for the calling thread. A call
 * that is given a NULL handle fails too and keeps the earlier message, so a chain of calls needs
 * one check, at its end. */
typedef enum {
    LK_OK = 0,
    LK_FAILED = 1,        /* the system, a device or another rank failed */
    LK_BAD_INPUT = 2,     /* an argument, a flag or a file is wrong */
    LK_OUT_OF_MEMORY = 3, /* on the host or on a device */
    LK_UNSUPPORTED = 4,   /* valid, but not on this device or in this build */
} lk_status;

lk_status lk_error_status(void);
/* Empty if nothing has failed. Valid until this thread's next failure. */
const char *lk_error(void);
void lk_error_clear(void);
/* Sets the error and returns `status`; for callbacks. lk_error() may be among the arguments. */
lk_status lk_fail(lk_status status, const char *format, ...) LK_PRINTF(2);

/* The numbers are stored in files and never change. */
typedef enum {
    LK_I8 = 0,
    LK_U8 = 1,
    LK_I16 = 2,
    LK_U16 = 3,
    LK_I32 = 4,
    LK_U32 = 5,
    LK_I64 = 6,
    LK_U64 = 7,
    LK_F32 = 8,
    LK_F64 = 9,
    LK_LONG_DOUBLE = 10, /* CPU only */
    LK_BF16 = 11,
    LK_F16 = 12,
} lk_dtype;

/* 0 and "invalid" for a number that is no dtype. */
size_t lk_dtype_size(lk_dtype dtype);
const char *lk_dtype_name(lk_dtype dtype);
bool lk_dtype_is_float(lk_dtype dtype);

#define LK_MAX_AXES 8

typedef struct {
    int ndim;
    int64_t size[LK_MAX_AXES];
} lk_shape;

/* LK_SHAPE(2, 3) is a matrix of two rows; LK_SCALAR has no axis and one element. */
#define LK_SHAPE(...)                                                                              \
    ((lk_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define LK_SCALAR ((lk_shape){0, {0}})

/* -1 if a size is negative, there are too many axes, or the product overflows. */
int64_t lk_shape_count(lk_shape shape);
bool lk_shape_equal(lk_shape a, lk_shape b);

/* Returned by value, so that lk_shape_text(shape).text can stand in a printf call. */
typedef struct {
    char text[192];
} lk_text;
lk_text lk_shape_text(lk_shape shape);

typedef struct lk_tensor lk_tensor;
typedef struct lk_device lk_device;

LK_END_API
#endif
