/* Blocks of device memory, and the cache that they return to. All use of a block is ordered on
 * its device's compute stream, so a freed block can be handed out again at once. */
#ifndef LK_CORE_STORAGE_H
#define LK_CORE_STORAGE_H

#include "src/core/device.h"

typedef enum {
    LK_STORAGE_CACHED,   /* owns its buffer */
    LK_STORAGE_BORROWED, /* the caller's memory */
    LK_STORAGE_PLANNED,  /* made while recording: a program gives it a place, shared with others */
} lk_storage_kind;

typedef struct lk_storage {
    lk_device *device;
    lk_storage_kind kind;
    void *buffer;
    size_t base, bytes; /* where in `buffer` it starts, and its length */
    int references;     /* tensors */
    int pins;           /* recorded commands */
    bool from_batch;    /* see lk_trace_batch */
    void (*release)(void *context);
    void *context;
    int64_t first_use, last_use; /* planned: command indices, or -1 */
    size_t arena_offset;
    struct lk_storage *next;

    /* Above 0 if it never has memory, but stands for a weight or a gradient that the ranks divide;
     * see src/optim/gathering.h. */
    int64_t stand_in;
    struct lk_deferred *deferred; /* see lk_generate */
    struct lk_block *block;       /* see block.h */

    /* See writes.h. */
    bool watched; /* a node has used it */
    struct lk_write_log *writes;
    const char *sealed; /* why it cannot be written at present */
    const char *stale;  /* while one node's backward runs: the call that overwrote its values */
} lk_storage;

/* Each has one reference. */
lk_storage *lk_storage_new(lk_device *device, size_t bytes);
lk_storage *lk_storage_planned(lk_device *device, size_t bytes);
lk_storage *lk_storage_borrow(lk_device *device, void *buffer);

/* Fails, and says why, if it is a stand-in. */
lk_status lk_storage_check_whole(const lk_storage *storage);
/* Gives a planned storage memory of its own. */
lk_status lk_storage_make_real(lk_storage *storage);
void lk_storage_release(lk_storage *storage);
void lk_storage_unpin(lk_storage *storage);
/* False under LOCKSTEP_NO_CACHE or AddressSanitizer: a memory checker sees an overrun only if
 * every tensor is an allocation of its exact size. */
bool lk_storage_caching(void);
/* Returns the device's cached blocks to the system. */
void lk_storage_trim(lk_device *device);

/* Zeroed host records of one size, recycled so that a steady eager step calls no malloc. */
typedef struct {
    size_t size;
    void *spare;
    size_t spare_count;
} lk_recycler;
void *lk_recycler_take(lk_recycler *recycler);
void lk_recycler_give(lk_recycler *recycler, void *record);

#endif
