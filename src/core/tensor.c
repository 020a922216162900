/* Layouts and views. */
#include "src/core/tensor.h"

#include "src/core/block.h"
#include "src/core/generate.h"
#include "src/core/launch.h"
#include "src/core/program.h"
#include "src/core/writes.h"

#include <stdlib.h>
#include <string.h>

static lk_tensor *new_tensor(lk_device *device, lk_shape shape, lk_dtype dtype, bool planned) {
    if (!device)
        return lk_null_argument(), NULL;
    int64_t count = lk_shape_count(shape), size = (int64_t)lk_dtype_size(dtype);
    if (size == 0)
        return LK_FAIL_NULL(LK_BAD_INPUT, "%d is not a dtype", (int)dtype);
    if (count < 0 || count > INT64_MAX / 2 / size)
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s with %d axes is not a possible shape",
                            lk_shape_text(shape).text, shape.ndim);
    if (!lk_device_supports(device, dtype))
        return LK_FAIL_NULL(LK_UNSUPPORTED, "%s (%s) has no %s", device->name,
                            device->facts.description, lk_dtype_name(dtype));
    size_t bytes = (size_t)(count * size);
    return lk_tensor_on(planned ? lk_storage_planned(device, bytes) : lk_storage_new(device, bytes),
                        shape, dtype);
}

lk_tensor *lk_new(lk_device *device, lk_shape shape, lk_dtype dtype) {
    lk_tensor *tensor = new_tensor(device, shape, dtype, lk_recording() || lk_block_postpones());
    return tensor && lk_block_note_birth(tensor->storage) == LK_OK ? tensor : NULL;
}

lk_tensor *lk_new_planned(lk_device *device, lk_shape shape, lk_dtype dtype) {
    return new_tensor(device, shape, dtype, true);
}

lk_tensor *lk_new_ordered(lk_device *device, lk_shape shape, lk_dtype dtype, const int *order) {
    lk_tensor *tensor = lk_new(device, shape, dtype);
    int64_t stride = 1;
    for (int i = shape.ndim - 1; tensor && i >= 0; i--) {
        tensor->stride[order[i]] = stride;
        stride *= lk_max64(shape.size[order[i]], 1);
    }
    return tensor;
}

void lk_axis_order(const lk_tensor *tensor, int order[LK_MAX_AXES]) {
    /* Axes that are broadcast or of size 1 say nothing about the layout, and keep their place. */
    int places[LK_MAX_AXES], count = 0;
    for (int axis = 0; axis < tensor->shape.ndim; axis++) {
        order[axis] = axis;
        if (tensor->shape.size[axis] <= 1 || tensor->stride[axis] == 0)
            continue;
        int i = count;
        places[count++] = axis;
        for (; i > 0 && tensor->stride[order[places[i - 1]]] < tensor->stride[axis]; i--)
            order[places[i]] = order[places[i - 1]];
        order[places[i]] = axis;
    }
}

lk_tensor *lk_new_like(const lk_tensor *model, lk_dtype dtype) {
    if (!model)
        return lk_null_argument(), NULL;
    int order[LK_MAX_AXES];
    lk_axis_order(model, order);
    return lk_new_ordered(model->device, model->shape, dtype, order);
}

lk_status lk_check_handle(const lk_tensor *tensor) {
    if (!tensor)
        return lk_null_argument();
    if (tensor == LK_NONE)
        return lk_fail(LK_BAD_INPUT, "LK_NONE was given where a tensor is needed");
    if (!tensor->storage)
        return lk_fail(LK_BAD_INPUT,
                       "backward has reused the memory of a tensor of shape %s; to use it "
                       "afterwards, give it to lk_keep first",
                       lk_shape_text(tensor->shape).text);
    return LK_OK;
}

lk_status lk_check_values(const lk_tensor *tensor) {
    LK_TRY(lk_check_handle(tensor));
    if (tensor->storage->deferred)
        return lk_realize(tensor, true);
    if (tensor->storage->block)
        LK_TRY(lk_block_restore(tensor));
    return tensor->storage->stale
               ? lk_fail_overwritten(tensor->name, tensor->shape, tensor->storage->stale)
               : LK_OK;
}

lk_status lk_check_writable(const char *call, const lk_tensor *tensor) {
    for (int axis = 0; axis < tensor->shape.ndim; axis++)
        if (tensor->stride[axis] == 0 && tensor->shape.size[axis] > 1)
            return lk_fail(LK_BAD_INPUT,
                           "%s: cannot write to a tensor that is broadcast along axis %d", call,
                           axis);
    return LK_OK;
}

lk_tensor *lk_strided(const lk_tensor *tensor, lk_shape shape, const int64_t *strides,
                      int64_t offset) {
    if (lk_check_values(tensor) != LK_OK)
        return NULL;
    tensor->storage->references++;
    lk_tensor *view = lk_tensor_on(tensor->storage, shape, tensor->dtype);
    if (!view)
        return NULL;
    view->offset = tensor->offset + offset;
    if (strides)
        memcpy(view->stride, strides, (size_t)shape.ndim * sizeof *strides);
    return view;
}

lk_tensor *lk_alias(const lk_tensor *tensor) {
    return lk_strided(tensor, lk_shape_of(tensor), tensor ? tensor->stride : NULL, 0);
}

lk_status lk_broadcast_strides(const lk_tensor *tensor, lk_shape shape, int64_t *strides) {
    int added = shape.ndim - tensor->shape.ndim;
    bool fits = added >= 0;
    for (int axis = 0; fits && axis < shape.ndim; axis++) {
        int64_t size = axis < added ? 1 : tensor->shape.size[axis - added];
        fits = size == 1 || size == shape.size[axis];
        strides[axis] = size == 1 ? 0 : tensor->stride[axis - added];
    }
    if (!fits)
        return lk_fail(LK_BAD_INPUT, "shape %s does not broadcast to %s",
                       lk_shape_text(tensor->shape).text, lk_shape_text(shape).text);
    return LK_OK;
}

lk_tensor *lk_broadcast_view(const lk_tensor *tensor, lk_shape shape) {
    int64_t strides[LK_MAX_AXES];
    if (lk_check_values(tensor) || lk_broadcast_strides(tensor, shape, strides))
        return NULL;
    return lk_strided(tensor, shape, strides, 0);
}

lk_status lk_broadcast_shapes(const char *call, lk_shape a, lk_shape b, lk_shape *result) {
    *result = (lk_shape){.ndim = a.ndim > b.ndim ? a.ndim : b.ndim};
    for (int back = 1; back <= result->ndim; back++) {
        int64_t size_a = back <= a.ndim ? a.size[a.ndim - back] : 1;
        int64_t size_b = back <= b.ndim ? b.size[b.ndim - back] : 1;
        if (size_a != size_b && size_a != 1 && size_b != 1)
            return lk_fail(LK_BAD_INPUT, "%s: shapes %s and %s do not broadcast", call,
                           lk_shape_text(a).text, lk_shape_text(b).text);
        result->size[result->ndim - back] = size_a == 1 ? size_b : size_a;
    }
    return LK_OK;
}

lk_tensor *lk_packed(lk_tensor *tensor, lk_dtype dtype) {
    if (lk_check_values(tensor) != LK_OK)
        return NULL;
    if (tensor->dtype == dtype && lk_is_contiguous(tensor))
        return tensor;
    lk_tensor *copy = lk_new(tensor->device, tensor->shape, dtype);
    return lk_copy(copy, tensor) == LK_OK ? copy : NULL;
}

lk_tensor *lk_packed_as(lk_tensor *tensor, lk_shape shape) {
    return lk_strided(lk_packed(tensor, lk_dtype_of(tensor)), shape, NULL, 0);
}

int64_t lk_row_pitch(const lk_tensor *tensor) {
    int last = tensor->shape.ndim - 1;
    if (last < 0 || (tensor->stride[last] != 1 && tensor->shape.size[last] > 1))
        return 0;
    int64_t width = tensor->shape.size[last], pitch = width, rows = 1;
    for (int axis = last - 1; axis >= 0; rows *= tensor->shape.size[axis--]) {
        if (tensor->shape.size[axis] <= 1)
            continue;
        pitch = rows == 1 ? tensor->stride[axis] : pitch;
        if (tensor->stride[axis] != rows * pitch)
            return 0;
    }
    return pitch >= width && pitch - width < LK_ROW_PADDING ? pitch : 0;
}

lk_tensor *lk_pitched(const lk_tensor *tensor, lk_shape shape, int64_t pitch) {
    int64_t strides[LK_MAX_AXES];
    for (int64_t axis = shape.ndim - 1, stride = 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= axis == shape.ndim - 1 ? pitch : shape.size[axis];
    }
    return lk_strided(tensor, shape, strides, 0);
}

int lk_resolve_axis(const char *call, const lk_tensor *tensor, int64_t axis) {
    if (!tensor)
        return lk_null_argument(), -1;
    int ndim = tensor->shape.ndim;
    if (axis >= -ndim && axis < ndim)
        return (int)(axis < 0 ? axis + ndim : axis);
    lk_fail(LK_BAD_INPUT, "%s: shape %s has no axis %lld", call, lk_shape_text(tensor->shape).text,
            (long long)axis);
    return -1;
}

lk_view lk_view_of(const lk_tensor *tensor) {
    lk_view view = {.dtype = tensor->dtype, .ndim = tensor->shape.ndim};
    view.buffer = tensor->storage->buffer;
    view.offset = tensor->storage->base + (size_t)tensor->offset * lk_element_size(tensor->dtype);
    memcpy(view.shape, tensor->shape.size, sizeof view.shape);
    memcpy(view.stride, tensor->stride, sizeof view.stride);
    return view;
}

lk_shape lk_shape_of(const lk_tensor *tensor) {
    return tensor ? tensor->shape : LK_SCALAR;
}

lk_dtype lk_dtype_of(const lk_tensor *tensor) {
    return tensor ? tensor->dtype : LK_F32;
}

lk_device *lk_device_of(const lk_tensor *tensor) {
    return tensor ? tensor->device : NULL;
}

int lk_ndim(const lk_tensor *tensor) {
    return tensor ? tensor->shape.ndim : 0;
}

int64_t lk_count(const lk_tensor *tensor) {
    return tensor ? lk_shape_count(tensor->shape) : 0;
}

int64_t lk_size(const lk_tensor *tensor, int axis) {
    axis = lk_resolve_axis("lk_size", tensor, axis);
    return axis < 0 ? -1 : tensor->shape.size[axis];
}

int64_t lk_stride(const lk_tensor *tensor, int axis) {
    axis = lk_resolve_axis("lk_stride", tensor, axis);
    return axis < 0 ? -1 : tensor->stride[axis];
}

bool lk_is_contiguous(const lk_tensor *tensor) {
    if (!tensor)
        return false;
    int64_t expected = 1;
    bool contiguous = true;
    for (int axis = tensor->shape.ndim - 1; axis >= 0; axis--) {
        contiguous &= tensor->shape.size[axis] == 1 || tensor->stride[axis] == expected;
        expected *= tensor->shape.size[axis];
    }
    return contiguous || expected == 0;
}

lk_tensor *lk_set_name(lk_tensor *tensor, const char *name) {
    if (!tensor || tensor == LK_NONE || !name)
        return lk_null_argument(), NULL;
    char *copy = strdup(name);
    if (!copy)
        return LK_FAIL_NULL(LK_OUT_OF_MEMORY, "lk_set_name: out of host memory");
    free(tensor->name);
    tensor->name = copy;
    return tensor;
}

const char *lk_name_of(const lk_tensor *tensor) {
    return tensor && tensor->name ? tensor->name : "";
}
