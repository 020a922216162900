#include "src/core/storage.h"

#include "src/core/block.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { SMALLEST_BLOCK = 256, MOST_SPARE_RECORDS = 1 << 16 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static lk_recycler storages = {.size = sizeof(lk_storage)};

bool lk_storage_caching(void) {
#ifdef __SANITIZE_ADDRESS__
    return false;
#else
    static _Atomic int setting = -1;
    if (setting < 0)
        setting = getenv("LOCKSTEP_NO_CACHE") == NULL;
    return setting;
#endif
}

void *lk_recycler_take(lk_recycler *recycler) {
    pthread_mutex_lock(&lock);
    void *record = recycler->spare;
    if (record) {
        recycler->spare = *(void **)record;
        recycler->spare_count--;
    }
    pthread_mutex_unlock(&lock);
    return record ? memset(record, 0, recycler->size) : lk_allocate(1, recycler->size);
}

void lk_recycler_give(lk_recycler *recycler, void *record) {
    pthread_mutex_lock(&lock);
    if (lk_storage_caching() && recycler->spare_count < MOST_SPARE_RECORDS) {
        *(void **)record = recycler->spare;
        recycler->spare = record;
        recycler->spare_count++;
        record = NULL;
    }
    pthread_mutex_unlock(&lock);
    free(record);
}

/* Eight classes for each power of two, so a block is at most an eighth too large. */
static int size_class(size_t bytes, size_t *capacity) {
    size_t last = (bytes < SMALLEST_BLOCK ? SMALLEST_BLOCK : bytes) - 1;
    int shift = 60 - __builtin_clzll(last);
    *capacity = ((last >> shift) + 1) << shift;
    return shift * 8 + (int)(last >> shift & 7);
}

static lk_storage *new_record(lk_device *device, lk_storage_kind kind, size_t bytes) {
    if (!device->state)
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s has been released; open it again", device->name);
    lk_storage *storage = lk_recycler_take(&storages);
    if (!storage)
        return NULL;
    *storage = (lk_storage){.device = device, .kind = kind, .bytes = bytes, .references = 1};
    storage->first_use = storage->last_use = -1;
    __atomic_add_fetch(&device->storage_count, 1, __ATOMIC_RELAXED);
    return storage;
}

static void *take_cached(lk_device *device, int bin) {
    pthread_mutex_lock(&lock);
    lk_storage *block = device->cached[bin];
    if (block)
        device->cached[bin] = block->next;
    pthread_mutex_unlock(&lock);
    if (!block)
        return NULL;
    void *buffer = block->buffer;
    lk_recycler_give(&storages, block);
    return buffer;
}

lk_status lk_storage_check_whole(const lk_storage *storage) {
    if (!storage->stand_in)
        return LK_OK;
    return lk_fail(LK_BAD_INPUT,
                   "under --shard-model no rank holds a whole weight or its gradient, so only the "
                   "task's ops can use one; read the run's checkpoint instead");
}

lk_status lk_storage_make_real(lk_storage *storage) {
    LK_TRY(lk_storage_check_whole(storage));
    if (storage->kind != LK_STORAGE_PLANNED)
        return LK_OK;
    lk_device *device = storage->device;
    size_t capacity;
    void *buffer = take_cached(device, size_class(storage->bytes, &capacity));
    bool fresh = !buffer;
    if (!lk_storage_caching())
        capacity = storage->bytes ? storage->bytes : 1;
    for (int attempt = 0; !buffer && attempt < 2; attempt++) {
        if (attempt > 0)
            lk_storage_trim(device);
        LK_TRY(
            lk_device_check(device, device->backend->allocate(device->state, capacity, &buffer)));
    }
    if (!buffer)
        return lk_fail(LK_OUT_OF_MEMORY,
                       "%s is out of memory: %.1f MiB more were needed with %.1f MiB in use; in "
                       "training, a smaller --micro-batch needs less",
                       device->name, (double)capacity / 0x1p20,
                       (double)device->memory.bytes_in_use / 0x1p20);
    storage->kind = LK_STORAGE_CACHED;
    storage->buffer = buffer;
    storage->base = 0;
    pthread_mutex_lock(&lock);
    lk_memory_use *use = &device->memory;
    use->allocations += fresh;
    use->bytes_in_use += (int64_t)storage->bytes;
    use->peak_bytes = lk_max64(use->peak_bytes, use->bytes_in_use);
    pthread_mutex_unlock(&lock);
    return LK_OK;
}

lk_storage *lk_storage_planned(lk_device *device, size_t bytes) {
    return new_record(device, LK_STORAGE_PLANNED, bytes);
}

lk_storage *lk_storage_new(lk_device *device, size_t bytes) {
    lk_storage *storage = lk_storage_planned(device, bytes);
    if (storage && lk_storage_make_real(storage) != LK_OK) {
        lk_storage_release(storage);
        return NULL;
    }
    return storage;
}

lk_storage *lk_storage_borrow(lk_device *device, void *buffer) {
    lk_storage *storage = new_record(device, LK_STORAGE_BORROWED, 0);
    if (storage)
        storage->buffer = buffer;
    return storage;
}

static void destroy_if_unused(lk_storage *storage) {
    if (storage->references > 0 || storage->pins > 0)
        return;
    lk_device *device = storage->device;
    __atomic_sub_fetch(&device->storage_count, 1, __ATOMIC_RELAXED);
    free(storage->writes);
    free(storage->deferred);
    if (storage->release) {
        lk_device_wait(device);
        storage->release(storage->context);
    }
    if (storage->kind == LK_STORAGE_CACHED) {
        size_t capacity;
        int bin = size_class(storage->bytes, &capacity);
        pthread_mutex_lock(&lock);
        device->memory.bytes_in_use -= (int64_t)storage->bytes;
        if (lk_storage_caching()) {
            storage->next = device->cached[bin];
            device->cached[bin] = storage;
        }
        pthread_mutex_unlock(&lock);
        if (lk_storage_caching())
            return;
        device->backend->release(device->state, storage->buffer);
    }
    lk_recycler_give(&storages, storage);
}

void lk_storage_release(lk_storage *storage) {
    if (!storage)
        return;
    if (--storage->references == 0 && storage->block) /* which has pinned it */
        lk_block_note_unused(storage);
    else
        destroy_if_unused(storage);
}

void lk_storage_unpin(lk_storage *storage) {
    if (!storage)
        return;
    storage->pins--;
    destroy_if_unused(storage);
}

void lk_storage_trim(lk_device *device) {
    lk_device_guard(
        device); /* freeing waits for the device; a failure shows at the next collective */
    for (int bin = 0; bin < LK_SIZE_CLASSES; bin++)
        for (void *buffer; (buffer = take_cached(device, bin));)
            device->backend->release(device->state, buffer);
}
