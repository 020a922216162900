#include "kernels/gpu/trial.h"

#include "kernels/element.h"
#include "kernels/gpu/module.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

enum { ALIGNMENT = 256 };
enum { START, EXPECTED, FOUND, IMAGES };

/* All arguments lie in one block of device memory, of which the host has three images. */
typedef struct {
    lk_gpu *gpu;
    lk_view arg[LK_MAX_KERNEL_ARGS];
    size_t bytes;
    void *buffer, *images, *event;
} bench;

/* Elements from a view's first to its last, gaps included: a path must leave those alone. */
static int64_t span_of(const lk_view *view) {
    int64_t last = 0;
    for (int axis = 0; axis < view->ndim; axis++)
        last += (view->shape[axis] - 1) * view->stride[axis];
    return view->buffer && lk_view_count(view) > 0 ? last + 1 : 0;
}

static void *place_in(const bench *b, int image, const lk_view *view) {
    return (char *)b->images + (size_t)image * b->bytes + view->offset;
}

static lk_fault set_up(bench *b, const lk_gpu_trial *trial) {
    for (int i = 0; i < LK_MAX_KERNEL_ARGS; i++) {
        lk_view *view = memcpy(&b->arg[i], &trial->arg[i], sizeof *view);
        view->offset += b->bytes;
        size_t end = view->offset + (size_t)span_of(view) * lk_element_size(view->dtype);
        b->bytes = (size_t)lk_gpu_ceil((int64_t)end, ALIGNMENT) * ALIGNMENT;
    }
    LK_GPU_TRY(lk_backend_table.event_new(b->gpu, &b->event));
    LK_GPU_TRY(lk_backend_table.allocate_pinned(b->gpu, IMAGES * b->bytes, &b->images));
    LK_GPU_TRY(lk_backend_table.allocate(b->gpu, b->bytes, &b->buffer));
    if (!b->buffer)
        return "out of memory; in training, a smaller --micro-batch needs less";
    memset(b->images, 0, b->bytes);
    unsigned short seed[3] = {1, 2, 3};
    for (lk_view *view = b->arg; view < b->arg + LK_MAX_KERNEL_ARGS; view++) {
        for (int64_t i = 0, span = span_of(view); i < span; i++)
            lk_store_real(place_in(b, START, view), view->dtype, i, (float)(2 * erand48(seed) - 1));
        *view = view->buffer ? *view : LK_NO_VIEW;
        view->buffer = view->buffer ? b->buffer : NULL;
    }
    return NULL;
}

static lk_fault transfer(const bench *b, lk_direction direction, int image) {
    return lk_backend_table.copy(b->gpu, LK_STREAM_COMPUTE, direction, b->buffer, 0,
                                 (char *)b->images + (size_t)image * b->bytes, b->bytes);
}

/* Not the backend's wait, which would take a bad index that the caller has yet to hear of. */
static lk_fault await(const bench *b) {
    LK_GPU_TRY(lk_backend_table.event_record(b->gpu, b->event, LK_STREAM_COMPUTE));
    for (bool done = false; !done; sched_yield())
        LK_GPU_TRY(lk_backend_table.event_query(b->gpu, b->event, &done));
    return NULL;
}

static void compare(const bench *b, int output, double tolerance, char *objection) {
    const lk_view *view = &b->arg[output];
    const void *expected = place_in(b, EXPECTED, view), *found = place_in(b, FOUND, view);
    int64_t span = span_of(view);
    if (view->dtype < LK_F32) {
        if (memcmp(expected, found, (size_t)span * lk_element_size(view->dtype)) != 0)
            snprintf(objection, LK_GPU_OBJECTION_BYTES, "gave wrong integers in a small case");
        return;
    }
    double largest = 0;
    for (int64_t i = 0; i < span; i++) {
        double value = lk_load_real(expected, view->dtype, i);
        largest = isfinite(value) ? fmax(largest, fabs(value)) : largest;
    }
    for (int64_t i = 0; i < span && !*objection; i++) {
        double right = lk_load_real(expected, view->dtype, i),
               given = lk_load_real(found, view->dtype, i);
        if (given != right && !(fabs(given - right) <= tolerance * largest))
            snprintf(objection, LK_GPU_OBJECTION_BYTES,
                     "gave a wrong result in a small case: %g for %g, in output %d", given, right,
                     output);
    }
}

static lk_fault run_both(bench *b, const lk_gpu_op *op, const lk_gpu_trial *trial,
                         const lk_gpu_path *const paths[2], char *objection) {
    LK_GPU_TRY(set_up(b, trial));
    lk_call call = {b->gpu, trial->params, b->arg, op->outputs, LK_MAX_KERNEL_ARGS};
    lk_fault refusal = NULL;
    for (int i = 0; i < 2 && !refusal; i++) {
        LK_GPU_TRY(transfer(b, LK_TO_DEVICE, START));
        if (op->prepare)
            LK_GPU_TRY(op->prepare(&call));
        LK_GPU_TRY(paths[i]->run(&call, &refusal));
        LK_GPU_TRY(transfer(b, LK_TO_HOST, EXPECTED + i));
    }
    if (refusal)
        snprintf(objection, LK_GPU_OBJECTION_BYTES, "refused: %s", refusal);
    LK_GPU_TRY(await(b));
    for (int output = 0; output < op->outputs && !*objection; output++)
        compare(b, output, trial->tolerance, objection);
    return NULL;
}

lk_fault lk_gpu_try_path(lk_gpu *gpu, const lk_gpu_op *op, const lk_gpu_trial *trial,
                         const lk_gpu_path *path, const lk_gpu_path *portable,
                         char objection[LK_GPU_OBJECTION_BYTES]) {
    *objection = 0;
    if (gpu->paths.guard)
        LK_GPU_TRY(gpu->paths.guard(gpu->paths.guard_context));
    bench b = {.gpu = gpu};
    lk_fault fault = run_both(&b, op, trial, (const lk_gpu_path *[]){portable, path}, objection);
    if (b.buffer)
        lk_backend_table.release(gpu, b.buffer);
    if (b.images)
        lk_backend_table.release_pinned(gpu, b.images);
    if (b.event)
        lk_backend_table.event_free(gpu, b.event);
    return fault;
}
