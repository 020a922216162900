#include "src/core/device.h"

#include "src/core/error.h"
#include "src/core/host.h"
#include "src/core/storage.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t devices_lock = PTHREAD_MUTEX_INITIALIZER;
static lk_device *devices;
static _Thread_local lk_device *current_device;
static _Thread_local lk_precision current_precision;

/* The CPU kernels are built once per instruction set; takes the best that is here and can run. */
static void *open_cpu_module(void) {
    const char *forced = getenv("LOCKSTEP_CPU");
    if (forced) {
        char name[64];
        snprintf(name, sizeof name, "cpu_%s", forced);
        return lk_module_open(name);
    }
#if LK_HAS_CPU_AVX512
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq"))
        return lk_module_open("cpu_avx512");
#endif
#if LK_HAS_CPU_AVX2
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return lk_module_open("cpu_avx2");
#endif
    return lk_module_open("cpu_generic");
}

static lk_status load_kind(const char *kind, lk_device *device) {
    static const char *const kinds[] = {"cpu", "cuda", "opencl"};
    for (size_t i = 0; kind && i < LK_LENGTH(kinds); i++) {
        if (strcmp(kind, kinds[i]) != 0)
            continue;
        device->kind = kinds[i];
        device->module = i == 0 ? open_cpu_module() : lk_module_open(kind);
        if (!device->module)
            return lk_error_status();
        device->backend = dlsym(device->module, "lk_backend_table");
        return device->backend ? LK_OK : lk_fail(LK_FAILED, "%s", dlerror());
    }
    return lk_fail(LK_BAD_INPUT, "there is no device kind '%s'; use cpu, cuda or opencl",
                   kind ? kind : "");
}

int lk_device_count(const char *kind) {
    lk_device probe;
    if (load_kind(kind, &probe) != LK_OK)
        return 0;
    int count = 0;
    lk_fault fault = probe.backend->count(&count);
    if (fault || count == 0)
        lk_fail(LK_UNSUPPORTED, "no %s device was found%s%s", kind, fault ? ": " : "",
                fault ? fault : "");
    return fault ? 0 : count;
}

static lk_device *find_or_add(const char *kind, int index) {
    for (lk_device *device = devices; device && kind; device = device->next)
        if (device->index == index && strcmp(device->kind, kind) == 0)
            return device;
    int count = lk_device_count(kind);
    if (count == 0)
        return NULL;
    if (index < 0 || index >= count)
        return LK_FAIL_NULL(LK_BAD_INPUT, "there is no device %s:%d; %d can be seen", kind, index,
                            count);
    lk_device *device = lk_allocate(1, sizeof *device);
    if (!device || load_kind(kind, device) != LK_OK) {
        free(device);
        return NULL;
    }
    device->index = index;
    snprintf(device->name, sizeof device->name, device->backend->host_memory ? "%s" : "%s:%d", kind,
             index);
    device->next = devices;
    return devices = device;
}

static lk_fault guard_kernel(void *device) {
    static _Thread_local char message[512]; /* the error is about to be written over */
    if (lk_device_guard(device) == LK_OK)
        return NULL;
    snprintf(message, sizeof message, "%s", lk_error());
    return message;
}

static lk_status start(lk_device *device) {
    const lk_backend *backend = device->backend;
    LK_TRY(lk_device_check(device, backend->open(device->index, &device->state, &device->facts)));
    if (backend->paths) {
        device->paths = backend->paths(device->state);
        device->paths->guard = guard_kernel;
        device->paths->guard_context = device;
    }
    return LK_OK;
}

lk_device *lk_device_open(const char *kind, int index) {
    pthread_mutex_lock(&devices_lock);
    lk_device *device = find_or_add(kind, index);
    if (device && !device->state && start(device) != LK_OK) {
        device->state = NULL;
        device = NULL;
    }
    pthread_mutex_unlock(&devices_lock);
    return device;
}

lk_device *lk_cpu(void) {
    static lk_device *_Atomic cpu;
    if (!atomic_load(&cpu))
        cpu = lk_device_open("cpu", 0);
    return cpu;
}

lk_status lk_device_release(lk_device *device) {
    if (!device)
        return lk_null_argument();
    if (device->guard.transports > 0)
        return lk_fail(LK_BAD_INPUT,
                       "lk_device_release: a communicator still uses %s; call lk_comm_free first",
                       device->name);
    if (device->storage_count > 0)
        return lk_fail(LK_BAD_INPUT, "lk_device_release: tensors still hold %lld buffers on %s",
                       (long long)device->storage_count, device->name);
    lk_storage_trim(device);
    if (!device->state || device->backend->host_memory)
        return LK_OK;
    device->backend->close(device->state);
    device->state = NULL;
    device->paths = NULL;
    if (current_device == device)
        current_device = NULL;
    return LK_OK;
}

lk_status lk_device_check(const lk_device *device, lk_fault fault) {
    return fault ? lk_fail(LK_FAILED, "%s: %s", device->name, fault) : LK_OK;
}

lk_kernel *lk_device_kernel(lk_device *device, const char *name) {
    static _Thread_local struct {
        const char *name;
        void *module;
        lk_kernel *kernel;
    } known[LK_KERNEL_SLOTS];
    size_t slot = (uintptr_t)name % LK_KERNEL_SLOTS;
    if (known[slot].name == name && known[slot].module == device->module)
        return known[slot].kernel;
    char symbol[96];
    snprintf(symbol, sizeof symbol, "lk_kernel_%s", name);
    lk_kernel *kernel = (lk_kernel *)dlsym(device->module, symbol);
    if (!kernel)
        return LK_FAIL_NULL(LK_UNSUPPORTED, "%s has no kernel %s", device->name, name);
    known[slot].name = name;
    known[slot].module = device->module;
    return known[slot].kernel = kernel;
}

const char *lk_device_kind(const lk_device *device) {
    return device ? device->kind : "";
}

const char *lk_device_name(const lk_device *device) {
    return device ? device->name : "";
}

const char *lk_device_description(const lk_device *device) {
    return device ? device->facts.description : "";
}

bool lk_device_supports(const lk_device *device, lk_dtype dtype) {
    return device && lk_dtype_size(dtype) && (device->facts.dtypes >> dtype & 1);
}

void *lk_device_stream(lk_device *device) {
    if (!device || !device->state || !device->backend->stream)
        return NULL;
    return device->backend->stream(device->state, LK_STREAM_COMPUTE);
}

lk_status lk_device_wait(lk_device *device) {
    if (!device)
        return lk_null_argument();
    LK_TRY(lk_device_guard(device));
    for (int stream = 0; device->state && device->backend->wait && stream < LK_STREAM_COUNT;
         stream++)
        LK_TRY(lk_device_check(device, device->backend->wait(device->state, stream)));
    return LK_OK;
}

lk_memory_use lk_device_memory(const lk_device *device) {
    return device ? device->memory : (lk_memory_use){0};
}

lk_status lk_use_device(lk_device *device) {
    if (!device)
        return lk_null_argument();
    current_device = device;
    return LK_OK;
}

lk_device *lk_current_device(void) {
    return current_device ? current_device : lk_cpu();
}

lk_status lk_fix_order(bool fixed) {
    lk_device *cpu = lk_cpu();
    if (!cpu)
        return lk_error_status();
    void (*fix_order)(bool) = (void (*)(bool))dlsym(cpu->module, "lk_cpu_fix_order");
    if (!fix_order)
        return lk_fail(LK_FAILED, "%s", dlerror());
    fix_order(fixed);
    return LK_OK;
}

lk_status lk_set_threads(int threads) {
    if (threads < 1 || threads > 4096)
        return lk_fail(LK_BAD_INPUT, "the thread count must be from 1 to 4096, not %d", threads);
    lk_device *cpu = lk_cpu();
    if (!cpu)
        return lk_error_status();
    if (threads > sysconf(_SC_NPROCESSORS_ONLN))
        LK_TRY(lk_host_try_threads(threads));
    cpu->backend->set_threads(cpu->state, threads);
    return LK_OK;
}

lk_precision lk_set_precision(lk_precision precision) {
    lk_precision old = current_precision;
    current_precision = precision;
    return old;
}

lk_precision lk_current_precision(void) {
    return current_precision;
}
