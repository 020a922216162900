/* New tensors. What a user makes during a recording is a leaf of it, so it is filled at once. */
#include "src/core/generate.h"
#include "src/core/launch.h"
#include "src/core/program.h"

#include <math.h>
#include <stdlib.h>

static lk_tensor *new_filled(lk_device *device, lk_shape shape, lk_dtype dtype, double value) {
    lk_tensor *tensor = lk_new(device, shape, dtype);
    if (lk_fill(tensor, value) == LK_OK)
        return tensor;
    lk_free(tensor);
    return NULL;
}

lk_tensor *lk_new_lasting_zeros(lk_device *device, lk_shape shape, lk_dtype dtype) {
    lk_program *paused = lk_record_into(NULL);
    lk_tensor *tensor = new_filled(device, shape, dtype, 0);
    lk_record_into(paused);
    return tensor;
}

lk_tensor *lk_new_from_host(lk_device *device, lk_shape shape, lk_dtype dtype, const void *data) {
    lk_program *paused = lk_record_into(NULL);
    lk_tensor *tensor = lk_new(device, shape, dtype);
    if (lk_write(tensor, dtype, data) != LK_OK) {
        lk_free(tensor);
        tensor = NULL;
    }
    lk_record_into(paused);
    return tensor;
}

lk_tensor *lk_full_on(lk_device *device, lk_shape shape, lk_dtype dtype, double value) {
    lk_program *paused = lk_record_into(lk_in_scope() ? lk_recording() : NULL);
    lk_tensor *tensor = new_filled(device, shape, dtype, value);
    lk_record_into(paused);
    return tensor;
}

lk_tensor *lk_empty(lk_shape shape, lk_dtype dtype) {
    lk_program *paused = lk_record_into(lk_in_scope() ? lk_recording() : NULL);
    lk_tensor *tensor = lk_new(lk_current_device(), shape, dtype);
    lk_record_into(paused);
    return tensor;
}

static void generate_constant(void *value, int64_t first, int64_t count, double *values) {
    (void)first;
    for (int64_t i = 0; i < count; i++)
        values[i] = *(double *)value;
}

lk_tensor *lk_full(lk_shape shape, lk_dtype dtype, double value) {
    if (lk_dtype_is_float(dtype) && lk_would_defer(shape))
        return lk_generate(shape, dtype, generate_constant, &value, sizeof value);
    return lk_full_on(lk_current_device(), shape, dtype, value);
}

lk_tensor *lk_zeros(lk_shape shape, lk_dtype dtype) {
    return lk_full(shape, dtype, 0);
}

lk_tensor *lk_ones(lk_shape shape, lk_dtype dtype) {
    return lk_full(shape, dtype, 1);
}

lk_tensor *lk_from_data(lk_shape shape, lk_dtype dtype, const void *data) {
    lk_fresh_values *fresh = lk_watched_fresh_values();
    if (fresh)
        fresh->copied_data = true;
    return lk_new_from_host(lk_current_device(), shape, dtype, data);
}

static void generate_range(void *context, int64_t first, int64_t count, double *values) {
    const double *start_and_step = context;
    for (int64_t i = 0; i < count; i++)
        values[i] = start_and_step[0] + (double)(first + i) * start_and_step[1];
}

lk_tensor *lk_range(double start, double stop, double step, lk_dtype dtype) {
    double count = step == 0 ? NAN : ceil((stop - start) / step);
    if (!isfinite(count) || count > 0x1p53)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_range: cannot count from %g to %g in steps of %g",
                            start, stop, step);
    lk_tensor *range = lk_generate(LK_SHAPE((int64_t)fmax(count, 0)), dtype, generate_range,
                                   (double[]){start, step}, sizeof(double[2]));
    if (range)
        range->rows.kind = LK_ROWS_NONE;
    return range;
}

lk_tensor *lk_wrap(lk_device *device, lk_shape shape, const int64_t *strides, lk_dtype dtype,
                   void *memory, void (*release)(void *context), void *context) {
    static long double no_elements;
    if (!device)
        return lk_null_argument(), NULL;
    int64_t count = lk_shape_count(shape);
    if (count < 0 || !lk_device_supports(device, dtype) || (!memory && count > 0))
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_wrap: %s cannot hold %s %s at address %p",
                            device->name, lk_dtype_name(dtype), lk_shape_text(shape).text, memory);
    for (int axis = 0; strides && axis < shape.ndim; axis++)
        if (strides[axis] < 0)
            return LK_FAIL_NULL(LK_BAD_INPUT, "lk_wrap: axis %d has the negative stride %lld", axis,
                                (long long)strides[axis]);
    lk_storage *storage = memory                         ? lk_storage_borrow(device, memory)
                          : device->backend->host_memory ? lk_storage_borrow(device, &no_elements)
                                                         : lk_storage_new(device, 0);
    lk_tensor *tensor = lk_tensor_on(storage, shape, dtype);
    if (!tensor)
        return NULL;
    for (int axis = 0; strides && axis < shape.ndim; axis++)
        tensor->stride[axis] = strides[axis];
    storage->release = release;
    storage->context = context;
    return tensor;
}
