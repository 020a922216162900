/* The memory that a device keeps for its kernels. */
#include "kernels/gpu/module.h"

#include <stdlib.h>

struct lk_gpu_owned {
    lk_gpu_owned *next;
    void *memory;
    void (*destroy)(void *memory);
};

static bool keep(lk_gpu_owned **list, void *memory, void (*destroy)(void *)) {
    lk_gpu_owned *owned = malloc(sizeof *owned);
    if (!owned)
        return false;
    *owned = (lk_gpu_owned){*list, memory, destroy};
    *list = owned;
    return true;
}

static void release_outgrown(lk_gpu *gpu) {
    for (lk_gpu_owned *owned; (owned = gpu->outgrown); free(owned)) {
        gpu->outgrown = owned->next;
        lk_backend_table.release(gpu, owned->memory);
    }
}

static lk_fault resize(lk_gpu *gpu, lk_gpu_scratch_slot slot, size_t bytes) {
    void **buffer = &gpu->scratch[slot].buffer;
    if (*buffer && !keep(&gpu->outgrown, *buffer, NULL))
        return "out of host memory";
    *buffer = NULL;
    gpu->scratch[slot].bytes = 0;
    if (gpu->graphs == 0)
        release_outgrown(gpu);
    LK_GPU_TRY(lk_backend_table.allocate(gpu, bytes, buffer));
    if (!*buffer)
        return lk_faultf("out of memory: %.1f MiB of scratch space were needed; in training, a "
                         "smaller --micro-batch needs less",
                         (double)bytes / 0x1p20);
    gpu->scratch[slot].bytes = bytes;
    return NULL;
}

lk_fault lk_gpu_scratch(lk_gpu *gpu, lk_gpu_scratch_slot slot, lk_dtype dtype, int64_t count,
                        lk_view *view) {
    size_t bytes = (size_t)(count > 0 ? count : 1) * lk_element_size(dtype);
    size_t held = gpu->scratch[slot].bytes, grown = held + held / 2;
    if (bytes > held) /* growing by half or more bounds what graphs can leave behind */
        LK_GPU_TRY(resize(gpu, slot, bytes > grown ? bytes : grown));
    *view = (lk_view){gpu->scratch[slot].buffer, 0, dtype, 1, {count}, {1}};
    return NULL;
}

void *lk_gpu_attachment(lk_gpu *gpu, size_t bytes, void (*destroy)(void *attachment)) {
    for (lk_gpu_owned *owned = gpu->attachments; owned; owned = owned->next)
        if (owned->destroy == destroy)
            return owned->memory;
    void *memory = calloc(1, bytes);
    if (memory && keep(&gpu->attachments, memory, destroy))
        return memory;
    free(memory);
    return NULL;
}

void lk_gpu_close(lk_gpu *gpu) {
    for (lk_gpu_owned *owned; (owned = gpu->attachments); free(owned)) {
        gpu->attachments = owned->next;
        owned->destroy(owned->memory);
        free(owned->memory);
    }
    release_outgrown(gpu);
    for (int slot = 0; slot < LK_GPU_SCRATCH_SLOTS; slot++)
        if (gpu->scratch[slot].buffer)
            lk_backend_table.release(gpu, gpu->scratch[slot].buffer);
}
