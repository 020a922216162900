/* Dtypes and shapes. */
#include "kernels/backend.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static bool is_dtype(lk_dtype dtype) {
    return (unsigned)dtype <= LK_F16;
}

size_t lk_dtype_size(lk_dtype dtype) {
    return is_dtype(dtype) ? lk_element_size(dtype) : 0;
}

const char *lk_dtype_name(lk_dtype dtype) {
    static const char *const names[] = {"int8",        "uint8",    "int16",  "uint16",  "int32",
                                        "uint32",      "int64",    "uint64", "float32", "float64",
                                        "long double", "bfloat16", "float16"};
    return is_dtype(dtype) ? names[dtype] : "invalid";
}

bool lk_dtype_is_float(lk_dtype dtype) {
    return is_dtype(dtype) && dtype >= LK_F32;
}

int64_t lk_shape_count(lk_shape shape) {
    if (shape.ndim < 0 || shape.ndim > LK_MAX_AXES)
        return -1;
    int64_t product = 1; /* without the zeros, so that strides cannot overflow either */
    bool empty = false;
    for (int axis = 0; axis < shape.ndim; axis++) {
        int64_t size = shape.size[axis];
        empty |= size == 0;
        if (size < 0 || __builtin_mul_overflow(product, size ? size : 1, &product))
            return -1;
    }
    return empty ? 0 : product;
}

bool lk_shape_equal(lk_shape a, lk_shape b) {
    return a.ndim == b.ndim && a.ndim >= 0 && a.ndim <= LK_MAX_AXES &&
           memcmp(a.size, b.size, (size_t)a.ndim * sizeof a.size[0]) == 0;
}

lk_text lk_shape_text(lk_shape shape) {
    lk_text out = {"["};
    size_t length = 1;
    for (int axis = 0; axis < shape.ndim && axis < LK_MAX_AXES; axis++)
        length += (size_t)snprintf(out.text + length, sizeof out.text - length, "%s%" PRId64,
                                   axis ? ", " : "", shape.size[axis]);
    out.text[length] = ']';
    return out;
}
