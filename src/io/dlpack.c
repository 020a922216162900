/* Shares memory with other frameworks. */
#include "lockstep/tensor_io.h"

#include "src/core/tensor.h"

#include <dlpack/dlpack.h>
#include <stdlib.h>
#include <string.h>

enum { BOOLEAN_CODE = 6 }; /* kDLBool, which older headers lack */

/* The bits come from the dtype's size. */
static const struct {
    lk_dtype dtype;
    uint8_t code;
} types[] = {{LK_I8, kDLInt},      {LK_U8, kDLUInt},   {LK_I16, kDLInt},   {LK_U16, kDLUInt},
             {LK_I32, kDLInt},     {LK_U32, kDLUInt},  {LK_I64, kDLInt},   {LK_U64, kDLUInt},
             {LK_F32, kDLFloat},   {LK_F64, kDLFloat}, {LK_F16, kDLFloat}, {LK_BF16, kDLBfloat},
             {LK_U8, BOOLEAN_CODE}};

static const struct {
    const char *kind;
    DLDeviceType type;
} devices[] = {{"cpu", kDLCPU},
               {"cuda", kDLCUDA},
               {"opencl", kDLOpenCL},
               {"cpu", kDLCUDAHost},
               {"cuda", kDLCUDAManaged}};

static void delete_export(DLManagedTensor *managed) {
    lk_release(managed->manager_ctx);
    free(managed);
}

static lk_status describe(lk_tensor *tensor, DLTensor *out) {
    size_t offset, type = 0, device = 0;
    char *buffer = lk_buffer(tensor, &offset);
    if (!buffer)
        return lk_error_status();
    while (type < LK_LENGTH(types) && types[type].dtype != tensor->dtype)
        type++;
    while (device < LK_LENGTH(devices) && strcmp(devices[device].kind, tensor->device->kind) != 0)
        device++;
    if (type == LK_LENGTH(types) || device == LK_LENGTH(devices))
        return lk_fail(LK_UNSUPPORTED, "lk_to_dlpack: DLPack cannot describe %s on %s",
                       lk_dtype_name(tensor->dtype), tensor->device->name);
    /* Some receivers ignore byte_offset, so it is used only where there is no address. */
    bool addressable = tensor->device->backend->addressable;
    *out = (DLTensor){.data = addressable ? buffer + offset : buffer,
                      .byte_offset = addressable ? 0 : offset,
                      .device = {devices[device].type, tensor->device->index},
                      .dtype = {types[type].code, (uint8_t)(8 * lk_dtype_size(tensor->dtype)), 1},
                      .ndim = tensor->shape.ndim,
                      .shape = tensor->shape.size,
                      .strides = tensor->stride};
    return lk_device_wait(tensor->device);
}

DLManagedTensor *lk_to_dlpack(lk_tensor *tensor) {
    lk_tensor *alias = lk_check_values(tensor) == LK_OK ? lk_alias(tensor) : NULL;
    DLManagedTensor *managed = alias ? lk_allocate(1, sizeof *managed) : NULL;
    if (managed && describe(alias, &managed->dl_tensor) == LK_OK) {
        managed->manager_ctx = lk_retain(alias);
        managed->deleter = delete_export;
    } else {
        free(managed);
        managed = NULL;
    }
    lk_free(alias);
    return managed;
}

static void delete_import(void *context) {
    DLManagedTensor *managed = context;
    if (managed->deleter)
        managed->deleter(managed);
}

static lk_status find_dtype(DLDataType given, lk_dtype *dtype) {
    for (size_t i = 0; i < LK_LENGTH(types); i++) {
        *dtype = types[i].dtype;
        if (given.code == types[i].code && given.bits == 8 * lk_dtype_size(*dtype) &&
            given.lanes == 1)
            return LK_OK;
    }
    return lk_fail(LK_UNSUPPORTED, "lk_from_dlpack: no dtype has code %d, %d bits and %d lanes",
                   given.code, given.bits, given.lanes);
}

static lk_device *find_device(DLDevice given) {
    for (size_t i = 0; i < LK_LENGTH(devices); i++)
        if (given.device_type == devices[i].type)
            return strcmp(devices[i].kind, "cpu") == 0
                       ? lk_cpu()
                       : lk_device_open(devices[i].kind, given.device_id);
    return LK_FAIL_NULL(LK_UNSUPPORTED, "lk_from_dlpack: device type %d is not CPU, CUDA or OpenCL",
                        (int)given.device_type);
}

static lk_status read_layout(const DLTensor *given, lk_shape *shape, int64_t *strides) {
    if (given->ndim < 0 || given->ndim > LK_MAX_AXES)
        return lk_fail(LK_BAD_INPUT, "lk_from_dlpack: there are %d axes, and the limit is %d",
                       given->ndim, LK_MAX_AXES);
    *shape = (lk_shape){.ndim = given->ndim};
    for (int axis = 0; axis < given->ndim; axis++) {
        shape->size[axis] = given->shape[axis];
        strides[axis] = given->strides ? given->strides[axis] : 0;
        if (strides[axis] < 0 && shape->size[axis] > 1)
            return lk_fail(LK_UNSUPPORTED, "lk_from_dlpack: axis %d runs backwards; pass a copy",
                           axis);
        strides[axis] = lk_max64(strides[axis], 0);
    }
    return LK_OK;
}

lk_tensor *lk_from_dlpack(DLManagedTensor *managed) {
    if (!managed)
        return lk_null_argument(), NULL;
    const DLTensor *given = &managed->dl_tensor;
    lk_dtype dtype;
    lk_shape shape;
    int64_t strides[LK_MAX_AXES];
    if (find_dtype(given->dtype, &dtype) != LK_OK || read_layout(given, &shape, strides) != LK_OK)
        return NULL;
    lk_device *device = find_device(given->device);
    if (!device)
        return NULL;
    uintptr_t start = device->backend->addressable ? (uintptr_t)given->data : 0;
    if ((start + given->byte_offset) % lk_dtype_size(dtype) != 0)
        return LK_FAIL_NULL(LK_UNSUPPORTED,
                            "lk_from_dlpack: the memory is not aligned for %s; pass a copy",
                            lk_dtype_name(dtype));
    lk_tensor *tensor = lk_wrap(device, shape, given->strides ? strides : NULL, dtype, given->data,
                                delete_import, managed);
    if (tensor && given->data)
        tensor->storage->base = given->byte_offset;
    return tensor;
}
