#ifndef LK_CORE_DEVICE_H
#define LK_CORE_DEVICE_H

#include "kernels/backend.h"
#include "lockstep/device.h"

enum { LK_SIZE_CLASSES = 64 * 8, LK_KERNEL_SLOTS = 256 };

/* Runs before the host blocks on a device whose streams may be waiting for other ranks. It does
 * that part of the waiting itself, under the communicator's time limit. */
typedef struct {
    lk_status (*wait)(void *context);
    void *context;
    int transports; /* that have streams, events or memory on the device */
} lk_wait_guard;

struct lk_device {
    const char *kind;
    char name[24];
    int index;
    void *module;
    const lk_backend *backend;
    void *state; /* NULL once released */
    lk_device_facts facts;
    lk_wait_guard guard;
    lk_paths *paths; /* the module's, while it is open; NULL on the CPU */
    lk_memory_use memory;
    struct lk_storage *cached[LK_SIZE_CLASSES];
    int64_t storage_count;
    lk_device *next;
};

/* Opens the shared object liblockstep_NAME.so, from LOCKSTEP_MODULE_PATH if that is set, and
 * otherwise from the folder "lockstep" beside this library. It is never closed. */
void *lk_module_open(const char *name);

static inline lk_status lk_device_guard(const lk_device *device) {
    return device->guard.wait ? device->guard.wait(device->guard.context) : LK_OK;
}

/* Turns a module's fault into the thread's error. */
lk_status lk_device_check(const lk_device *device, lk_fault fault);

/* `name` is a string literal. NULL, with an error, if the device has no such kernel. */
lk_kernel *lk_device_kernel(lk_device *device, const char *name);

lk_precision lk_current_precision(void);

#endif
