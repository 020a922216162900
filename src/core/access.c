/* Values in and out of tensors, and between devices. These calls are never recorded. */
#include "src/core/block.h"
#include "src/core/generate.h"
#include "src/core/launch.h"
#include "src/core/program.h"
#include "src/core/writes.h"

#include <math.h>

static lk_status check_accessible(const lk_tensor *tensor) {
    lk_program_note_host_access();
    LK_TRY(lk_check_values(tensor));
    lk_block_keep(tensor->storage);
    LK_TRY(lk_storage_check_whole(tensor->storage));
    if (tensor->storage->kind != LK_STORAGE_PLANNED || lk_replaying_host_call())
        return LK_OK;
    return lk_fail(LK_BAD_INPUT,
                   "a tensor of shape %s has no values to read: it is part of a static graph that "
                   "is still being recorded, or that does not keep it (see lk_keep)",
                   lk_shape_text(tensor->shape).text);
}

/* Both are contiguous and alike, and `host` is on the CPU. */
static lk_status transfer(lk_tensor *remote, lk_tensor *host, lk_direction direction) {
    if (!remote || !host)
        return lk_null_argument();
    size_t bytes = (size_t)lk_count(host) * lk_element_size(host->dtype);
    if (bytes == 0)
        return LK_OK;
    lk_device *device = remote->device;
    lk_view view = lk_view_of(remote);
    LK_TRY(lk_device_guard(device));
    LK_TRY(lk_device_check(device,
                           device->backend->copy(device->state, LK_STREAM_COMPUTE, direction,
                                                 view.buffer, view.offset, lk_data(host), bytes)));
    return lk_device_check(device, device->backend->wait(device->state, LK_STREAM_COMPUTE));
}

/* By way of the host, where any conversion happens too: it has every dtype. */
static lk_status copy_across(lk_tensor *target, lk_tensor *source) {
    lk_device *cpu = lk_cpu();
    if (target->device == cpu && target->dtype == source->dtype && lk_is_contiguous(target) &&
        lk_shape_equal(target->shape, source->shape))
        return transfer(lk_packed(source, source->dtype), target, LK_TO_HOST);
    if (source->device != cpu) {
        lk_tensor *host = lk_new(cpu, source->shape, source->dtype);
        LK_TRY(transfer(lk_packed(source, source->dtype), host, LK_TO_HOST));
        source = host;
    }
    if (target->device == cpu)
        return lk_copy(target, source);
    lk_tensor *host = lk_packed(lk_broadcast_view(source, target->shape), target->dtype);
    if (lk_is_contiguous(target))
        return transfer(target, host, LK_TO_DEVICE);
    lk_tensor *staged = lk_new(target->device, target->shape, target->dtype);
    LK_TRY(transfer(staged, host, LK_TO_DEVICE));
    return lk_copy(target, staged);
}

static bool same_layout(const lk_tensor *a, const lk_tensor *b) {
    bool same =
        a->offset == b->offset && a->dtype == b->dtype && lk_shape_equal(a->shape, b->shape);
    for (int axis = 0; same && axis < a->shape.ndim; axis++)
        same = a->stride[axis] == b->stride[axis];
    return same;
}

static lk_status copy_anywhere(lk_tensor *target, lk_tensor *source) {
    if (target->device != source->device)
        return copy_across(target, source);
    if (target->storage == source->storage && !same_layout(target, source)) {
        lk_tensor *apart = lk_new_like(source, source->dtype); /* the two may overlap */
        LK_TRY(lk_copy(apart, source));
        source = apart;
    }
    return lk_copy(target, source);
}

lk_status lk_assign(lk_tensor *target, lk_tensor *source) {
    if (lk_can_assign_lazily(target, source))
        return lk_assign_lazily(target, source);
    LK_TRY(check_accessible(source));
    if (target && target->storage && target->storage->deferred &&
        lk_shape_equal(target->shape, source->shape))
        LK_TRY(lk_realize(target, false));
    LK_TRY(check_accessible(target));
    LK_TRY(lk_check_writable("lk_assign", target));
    LK_TRY(lk_begin_write("lk_assign or lk_write", target));
    lk_program *paused = lk_record_into(NULL);
    lk_scope scope;
    lk_scope_open(&scope);
    lk_status status = copy_anywhere(target, source);
    lk_scope_close(&scope, NULL);
    lk_record_into(paused);
    return status;
}

static lk_tensor *over_host_memory(const lk_tensor *tensor, lk_dtype dtype, const void *data) {
    return tensor ? lk_wrap(lk_cpu(), tensor->shape, NULL, dtype, (void *)data, NULL, NULL) : NULL;
}

lk_status lk_read(lk_tensor *tensor, lk_dtype dtype, void *data) {
    lk_tensor *host = over_host_memory(tensor, dtype, data);
    lk_status status = lk_assign(host, tensor);
    lk_free(host);
    return status;
}

lk_status lk_write(lk_tensor *tensor, lk_dtype dtype, const void *data) {
    lk_tensor *host = over_host_memory(tensor, dtype, data);
    lk_status status = lk_assign(tensor, host);
    lk_free(host);
    return status;
}

static lk_tensor *copy_to(lk_tensor *tensor, lk_device *device) {
    lk_tensor *copy = lk_new(device, tensor->shape, tensor->dtype);
    return lk_assign(copy, tensor) == LK_OK ? copy : NULL;
}

lk_tensor *lk_to_device(lk_tensor *tensor, lk_device *device) {
    if (check_accessible(tensor) != LK_OK)
        return NULL;
    lk_program *paused = lk_record_into(NULL);
    lk_scope scope;
    lk_scope_open(&scope);
    lk_tensor *copy = copy_to(tensor, device);
    if (copy) {
        copy->requires_grad = tensor->requires_grad;
        copy->has_grad = tensor->has_grad;
        if (tensor->grad && !(copy->grad = lk_retain(copy_to(tensor->grad, device))))
            copy = NULL;
    }
    if (copy && tensor->name)
        copy = lk_set_name(copy, tensor->name);
    lk_record_into(paused);
    return lk_scope_close(&scope, copy);
}

void *lk_buffer(lk_tensor *tensor, size_t *offset) {
    if (check_accessible(tensor) != LK_OK)
        return NULL;
    lk_view view = lk_view_of(tensor);
    *offset = view.offset;
    return view.buffer;
}

void *lk_data(lk_tensor *tensor) {
    size_t offset;
    char *buffer = lk_buffer(tensor, &offset);
    if (buffer && !tensor->device->backend->addressable)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_data: memory on %s has no address; use lk_buffer",
                            tensor->device->name);
    return buffer ? buffer + offset : NULL;
}

static lk_tensor *element_at(const char *call, lk_tensor *tensor, const int64_t *index) {
    if (!tensor || (!index && tensor->shape.ndim > 0))
        return lk_null_argument(), NULL;
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->shape.ndim; axis++) {
        if (index[axis] < 0 || index[axis] >= tensor->shape.size[axis])
            return LK_FAIL_NULL(LK_BAD_INPUT, "%s: index %lld is outside axis %d of shape %s", call,
                                (long long)index[axis], axis, lk_shape_text(tensor->shape).text);
        offset += index[axis] * tensor->stride[axis];
    }
    return lk_strided(tensor, LK_SCALAR, NULL, offset);
}

double lk_get(lk_tensor *tensor, const int64_t *index) {
    lk_tensor *element = element_at("lk_get", tensor, index);
    double value = lk_item(element);
    lk_free(element);
    return value;
}

lk_status lk_set(lk_tensor *tensor, const int64_t *index, double value) {
    lk_tensor *element = element_at("lk_set", tensor, index);
    lk_status status = lk_write(element, LK_F64, &value);
    lk_free(element);
    return status;
}

double lk_item(lk_tensor *tensor) {
    double value;
    if (tensor && lk_count(tensor) != 1) {
        lk_fail(LK_BAD_INPUT, "lk_item: shape %s is not one element",
                lk_shape_text(tensor->shape).text);
        return NAN;
    }
    return lk_read(tensor, LK_F64, &value) == LK_OK ? value : NAN;
}
