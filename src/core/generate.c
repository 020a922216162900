#include "src/core/generate.h"

#include "src/core/host.h"
#include "src/core/program.h"

#include <stdlib.h>
#include <string.h>

enum { BLOCK = 4096, LEAST_DEFERRED = 1 << 16 };

struct lk_deferred {
    lk_generator *generator;
    lk_loader *load; /* if there is no generator */
    size_t bytes;
    max_align_t context[];
};

static _Thread_local lk_fresh_values *watched;
static _Thread_local bool is_lazy;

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
    lk_tensor *target = (lk_tensor *)tensor;
    lk_status status = !with_values ? LK_OK
                       : deferred->load
                           ? deferred->load(target, deferred->context)
                           : lk_generate_into(target, deferred->generator, deferred->context);
    if (status == LK_OK)
        free(deferred);
    else
        tensor->storage->deferred = deferred;
    return status;
}

static lk_status keep_recipe(lk_tensor *tensor, lk_generator *generator, lk_loader *load,
                             const void *context, size_t bytes) {
    struct lk_deferred *deferred = lk_allocate(1, sizeof *deferred + bytes);
    if (!deferred)
        return LK_OUT_OF_MEMORY;
    *deferred = (struct lk_deferred){generator, load, bytes};
    memcpy(deferred->context, context, bytes);
    free(tensor->storage->deferred);
    tensor->storage->deferred = deferred;
    return LK_OK;
}

void lk_set_lazy(bool lazy) {
    is_lazy = lazy;
}

bool lk_would_defer(lk_shape shape) {
    return is_lazy && !lk_in_scope() && !lk_recording() && lk_shape_count(shape) >= LEAST_DEFERRED;
}

bool lk_can_assign_lazily(const lk_tensor *target, const lk_tensor *source) {
    return target && source && target->storage && source->storage && target->storage->deferred &&
           source->storage->deferred && source->storage->deferred->generator &&
           lk_would_defer(target->shape) && target->dtype == source->dtype &&
           lk_shape_equal(target->shape, source->shape);
}

lk_status lk_assign_lazily(lk_tensor *target, const lk_tensor *source) {
    const struct lk_deferred *recipe = source->storage->deferred;
    return keep_recipe(target, recipe->generator, NULL, recipe->context, recipe->bytes);
}

lk_status lk_load_lazily(lk_tensor *tensor, lk_loader *load, const void *context, size_t bytes) {
    return keep_recipe(tensor, NULL, load, context, bytes);
}

static lk_status defer(lk_tensor *tensor, lk_generator *generator, const void *context,
                       size_t bytes) {
    if (lk_count(tensor) >= LEAST_DEFERRED && (double)tensor->storage->bytes > lk_host_memory(1))
        return lk_fail(LK_OUT_OF_MEMORY,
                       "a tensor of shape %s needs %s of memory, and a process here can have %s",
                       lk_shape_text(tensor->shape).text,
                       lk_amount_text((double)tensor->storage->bytes, "B").text,
                       lk_amount_text(lk_host_memory(1), "B").text);
    if (!tensor->device->backend->host_memory && !is_lazy)
        LK_TRY(lk_storage_make_real(tensor->storage)); /* a GPU says at once if it has no room */
    return keep_recipe(tensor, generator, NULL, context, bytes);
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
