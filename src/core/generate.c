#include "src/core/generate.h"

#include "src/core/host.h"
#include "src/core/program.h"

#include <stdlib.h>
#include <string.h>

enum { BLOCK = 4096, LEAST_DEFERRED = 1 << 16 };

struct lk_deferred {
    lk_generator *generator;
    max_align_t context[];
};

static _Thread_local lk_fresh_values *watched;

lk_fresh_values *lk_watch_fresh_values(lk_fresh_values *fresh) {
    lk_fresh_values *old = watched;
    watched = fresh;
    return old;
}

lk_fresh_values *lk_watched_fresh_values(void) {
    return lk_recording() && !lk_in_scope() ? watched : NULL;
}

static lk_status write_blocks(lk_tensor *tensor, lk_generator *generator, void *context) {
    lk_tensor *host =
        tensor->device == lk_cpu() ? tensor : lk_new(lk_cpu(), tensor->shape, tensor->dtype);
    double values[BLOCK];
    for (int64_t first = 0, total = lk_count(tensor); first < total; first += BLOCK) {
        int64_t count = lk_min64(BLOCK, total - first);
        generator(context, first, count, values);
        lk_tensor *part = lk_strided(host, LK_SHAPE(count), NULL, first);
        LK_TRY(lk_write(part, LK_F64, values));
        lk_free(part);
    }
    return host == tensor ? LK_OK : lk_assign(tensor, host);
}

lk_status lk_generate_into(lk_tensor *tensor, lk_generator *generator, void *context) {
    lk_program *paused = lk_record_into(NULL);
    lk_scope scope;
    lk_scope_open(&scope);
    lk_status status = write_blocks(tensor, generator, context);
    lk_scope_close(&scope, NULL);
    lk_record_into(paused);
    return status;
}

lk_status lk_realize(const lk_tensor *tensor, bool with_values) {
    struct lk_deferred *deferred = tensor->storage->deferred;
    LK_TRY(lk_storage_make_real(tensor->storage));
    tensor->storage->deferred = NULL;
    lk_status status =
        with_values ? lk_generate_into((lk_tensor *)tensor, deferred->generator, deferred->context)
                    : LK_OK;
    if (status == LK_OK)
        free(deferred);
    else
        tensor->storage->deferred = deferred;
    return status;
}

static lk_status defer(lk_tensor *tensor, lk_generator *generator, const void *context,
                       size_t bytes) {
    if (lk_count(tensor) >= LEAST_DEFERRED && (double)tensor->storage->bytes > lk_host_memory(1))
        return lk_fail(LK_OUT_OF_MEMORY,
                       "a tensor of shape %s needs %s of memory, and a process here can have %s",
                       lk_shape_text(tensor->shape).text,
                       lk_amount_text((double)tensor->storage->bytes, "B").text,
                       lk_amount_text(lk_host_memory(1), "B").text);
    if (!tensor->device->backend->host_memory) /* a GPU says at once whether it has the memory */
        LK_TRY(lk_storage_make_real(tensor->storage));
    struct lk_deferred *deferred = tensor->storage->deferred =
        lk_allocate(1, sizeof *deferred + bytes);
    if (!deferred)
        return LK_OUT_OF_MEMORY;
    deferred->generator = generator;
    memcpy(deferred->context, context, bytes);
    return LK_OK;
}

lk_tensor *lk_generate(lk_shape shape, lk_dtype dtype, lk_generator *generator, void *context,
                       size_t context_bytes) {
    lk_tensor *tensor = lk_new_planned(lk_current_device(), shape, dtype);
    if (!tensor || defer(tensor, generator, context, context_bytes) != LK_OK ||
        (lk_count(tensor) < LEAST_DEFERRED && lk_realize(tensor, true) != LK_OK)) {
        lk_free(tensor);
        return NULL;
    }
    return tensor;
}
