#include "src/core/launch.h"

#include "src/core/arithmetic.h"
#include "src/core/block.h"
#include "src/core/program.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

lk_launch_hooks *lk_hooks(void) {
    static _Thread_local lk_launch_hooks hooks;
    return &hooks;
}

static void pass_on_notices(const lk_device *device) {
    char *notice = device->paths->notice, *rest;
    for (char *line = strtok_r(notice, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        fprintf(stderr, "warning: fallback on %s: %s\n", device->name, line);
    *notice = 0;
}

lk_status lk_run_kernel(lk_device *device, const char *name, lk_kernel *kernel,
                        const lk_call *call) {
    const lk_launch_hooks *hooks = lk_hooks();
    const lk_backend *backend = device->backend;
    if (hooks->timed)
        LK_TRY(lk_device_guard(device));
    double start = hooks->timed ? lk_now() : 0;
    if (backend->mark)
        backend->mark(device->state, name);
    if (hooks->overlap)
        hooks->overlap(hooks->overlap_context, true);
    if (device->paths)
        device->paths->latest = NULL;
    lk_fault fault = backend->run(kernel, call);
    if (device->paths && *device->paths->notice)
        pass_on_notices(device);
    if (hooks->overlap)
        hooks->overlap(hooks->overlap_context, false);
    if (backend->mark)
        backend->mark(device->state, NULL);
    if (!fault && hooks->timed && backend->wait)
        fault = backend->wait(device->state, LK_STREAM_COMPUTE);
    if (fault)
        return lk_fail(LK_FAILED, "%s on %s: %s", name, device->name, fault);
    if (hooks->timed)
        hooks->timed(hooks->timed_context, name, call, start, lk_now());
    return LK_OK;
}

/* Finds the one device that the tensors are on. */
static lk_status check_arguments(const char *name, int count, lk_tensor *const *tensors,
                                 lk_device **device) {
    *device = NULL;
    for (int i = 0; i < count; i++) {
        lk_tensor *tensor = tensors[i];
        if (tensor == LK_NONE)
            continue;
        LK_TRY(lk_check_values(tensor));
        if (*device && tensor->device != *device)
            return lk_fail(LK_BAD_INPUT, "%s: one tensor is on %s and another on %s", name,
                           (*device)->name, tensor->device->name);
        LK_TRY(lk_recording() ? LK_OK : lk_storage_check_whole(tensor->storage));
        if (tensor->storage->kind == LK_STORAGE_PLANNED && !lk_replaying_host_call() &&
            (!(lk_recording() || lk_block_postpones()) || tensor->storage->buffer))
            return lk_fail(LK_BAD_INPUT,
                           "%s: a tensor of shape %s belongs to a static graph that does not keep "
                           "its values (see lk_keep)",
                           name, lk_shape_text(tensor->shape).text);
        *device = tensor->device;
    }
    return LK_OK;
}

static lk_status dispatch(lk_device *device, const char *name, lk_call call, size_t params_size,
                          lk_tensor *const *tensors) {
    bool has_work = false;
    for (int i = 0; i < call.outputs; i++)
        has_work |= tensors[i] != LK_NONE && lk_view_count(&call.arg[i]) > 0;
    if (!has_work)
        return LK_OK;
    lk_kernel *kernel = lk_device_kernel(device, name);
    if (!kernel)
        return lk_error_status();
    call.state = device->state;
    if (lk_block_is_open())
        LK_TRY(lk_block_note_call(device, name, kernel, &call, params_size, tensors));
    if (lk_block_postpones())
        return LK_OK;
    if (lk_hooks()->flops)
        *lk_hooks()->flops += lk_kernel_flops(name, &call);
    if (lk_recording())
        return lk_program_add_kernel(device, name, kernel, &call, params_size, tensors);
    return lk_run_kernel(device, name, kernel, &call);
}

lk_status lk_launch(const char *kernel, const void *params, size_t params_size, int outputs,
                    int count, lk_tensor *const *tensors) {
    lk_device *device;
    LK_TRY(check_arguments(kernel, count, tensors, &device));
    lk_view views[LK_MAX_KERNEL_ARGS];
    for (int i = 0; i < count; i++)
        views[i] = tensors[i] == LK_NONE ? (lk_view){0} : lk_view_of(tensors[i]);
    lk_call call = {.params = params, .arg = views, .outputs = outputs, .count = count};
    return dispatch(device, kernel, call, params_size, tensors);
}

lk_status lk_run_host(lk_host_function *function, void *context, int64_t word,
                      lk_tensor *const *tensors) {
    lk_scope scope;
    lk_scope_open(&scope);
    lk_status status = function(context, word, tensors);
    lk_scope_close(&scope, NULL);
    return status;
}

lk_status lk_collective_call(lk_collective collective, const char *name, lk_host_function *function,
                             void *context, int64_t word, int count, lk_tensor *const *tensors) {
    lk_device *device;
    LK_TRY(check_arguments(name, count, tensors, &device));
    lk_call all_written = {.outputs = count, .count = count};
    if (lk_block_is_open())
        LK_TRY(lk_block_note_call(device, name, NULL, &all_written, 0, tensors));
    if (lk_recording())
        return lk_program_add_host(collective, device, function, context, word, count, tensors);
    return lk_run_host(function, context, word, tensors);
}

lk_status lk_host_call(const char *name, lk_host_function *function, void *context, int64_t word,
                       int count, lk_tensor *const *tensors) {
    return lk_collective_call((lk_collective){0}, name, function, context, word, count, tensors);
}

enum { MAP_ARGS = 4 };

/* Rewrites the views with out's fastest axis last, and as few axes as their strides allow. */
static void merge_axes(const lk_tensor *out, int64_t strides[MAP_ARGS][LK_MAX_AXES],
                       lk_view views[MAP_ARGS]) {
    int order[LK_MAX_AXES], ndim = 0;
    lk_axis_order(out, order);
    for (int i = 0; i < out->shape.ndim; i++) {
        int axis = order[i];
        int64_t size = out->shape.size[axis];
        if (size == 1)
            continue;
        bool merges = ndim > 0;
        for (int v = 0; merges && v < MAP_ARGS; v++)
            merges = views[v].stride[ndim - 1] == strides[v][axis] * size;
        ndim += !merges;
        for (int v = 0; v < MAP_ARGS; v++) {
            views[v].shape[ndim - 1] = merges ? views[v].shape[ndim - 1] * size : size;
            views[v].stride[ndim - 1] = strides[v][axis];
        }
    }
    for (int v = 0; v < MAP_ARGS; v++) {
        views[v].ndim = ndim ? ndim : 1;
        if (ndim == 0)
            views[v].shape[0] = views[v].stride[0] = 1;
    }
}

lk_status lk_map(lk_map_params params, lk_tensor *out, lk_tensor *x, lk_tensor *y, lk_tensor *g) {
    lk_tensor *tensors[MAP_ARGS] = {out, x, y, g};
    lk_device *device;
    LK_TRY(check_arguments("map", MAP_ARGS, tensors, &device));
    lk_view views[MAP_ARGS] = {0};
    int64_t strides[MAP_ARGS][LK_MAX_AXES] = {0};
    for (int v = 0; v < MAP_ARGS; v++) {
        if (tensors[v] == LK_NONE)
            continue;
        views[v] = lk_view_of(tensors[v]);
        LK_TRY(lk_broadcast_strides(tensors[v], out->shape, strides[v]));
    }
    merge_axes(out, strides, views);
    lk_call call = {.params = &params, .arg = views, .outputs = 1, .count = MAP_ARGS};
    return dispatch(device, "map", call, sizeof params, tensors);
}

lk_dtype lk_compute_dtype(lk_dtype dtype) {
    if (dtype == LK_BF16 || dtype == LK_F16)
        return LK_F32;
    return lk_dtype_is_float(dtype) || dtype == LK_U64 ? dtype : LK_I64;
}

double lk_saturate(double value, lk_dtype dtype) {
    if (lk_dtype_is_float(dtype) || lk_dtype_size(dtype) >= 8 || isnan(value))
        return value;
    double span = (double)(1LL << 8 * lk_dtype_size(dtype)), low = dtype % 2 == 0 ? -span / 2 : 0;
    return fmin(fmax(value, low), low + span - 1);
}

lk_status lk_fill(lk_tensor *out, double value) {
    lk_dtype dtype = lk_dtype_of(out);
    lk_map_params params = {.formula = LK_FORMULA_constant, .compute = lk_compute_dtype(dtype)};
    params.p = lk_saturate(value, dtype);
    return lk_map(params, out, LK_NONE, LK_NONE, LK_NONE);
}

lk_status lk_copy(lk_tensor *out, lk_tensor *x) {
    lk_map_params params = {LK_FORMULA_copy, lk_compute_dtype(lk_dtype_of(x)), 0, 0};
    return lk_map(params, out, x, LK_NONE, LK_NONE);
}

lk_status lk_accumulate(lk_tensor *out, lk_tensor *x, double scale) {
    lk_map_params params = {LK_FORMULA_add_scaled, lk_compute_dtype(lk_dtype_of(out)), scale, 0};
    return lk_map(params, out, out, x, LK_NONE);
}

lk_status lk_store(lk_tensor *out, const void *bytes) {
    lk_store_params params = {0};
    memcpy(params.word, bytes, (size_t)lk_count(out) * lk_element_size(lk_dtype_of(out)));
    return LK_LAUNCH(store, &params, 1, out);
}
