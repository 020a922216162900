/* What a device module offers. Each kind of device is a shared object, loaded on first use, that
 * exports `lk_backend_table` and one function lk_kernel_NAME per kernel. The kernels' contracts
 * are in calls/. Modules see buffers, never tensors, and call nothing in the main library. */
#ifndef LK_BACKEND_H
#define LK_BACKEND_H

#include "lockstep/base.h"

#define LK_EXPORT __attribute__((visibility("default")))

/* NULL on success; otherwise a message, valid until the thread's next call into the module. */
typedef const char *lk_fault;

/* A strided array. `buffer` is a pointer or a cl_mem, and NULL for an argument left out. An empty
 * array still has a buffer. Strides are never negative. */
typedef struct {
    void *buffer;
    size_t offset; /* bytes */
    lk_dtype dtype;
    int ndim;
    int64_t shape[LK_MAX_AXES];
    int64_t stride[LK_MAX_AXES]; /* elements */
} lk_view;

enum { LK_MAX_KERNEL_ARGS = 16 };

/* A kernel writes its first `outputs` arguments and only reads the rest. It is not called when
 * all its outputs are empty. The same arguments always give the same bits. */
typedef struct {
    void *state; /* from `open` */
    const void *params;
    const lk_view *arg;
    int outputs, count;
} lk_call;

typedef lk_fault lk_kernel(const lk_call *call);

typedef struct {
    char description[128];
    char identity[64]; /* tells the GPUs of one host apart, whatever their index: a UUID */
    uint32_t dtypes;   /* bit n: lk_dtype n */
} lk_device_facts;

/* Which of their paths (gpu/paths.h) a device's kernels took. Calls that a graph replays are not
 * counted again. */
enum { LK_MOST_PATH_COUNTS = 64 };
typedef struct {
    const char *op, *path;
    bool fallback; /* a better path should have served, but refused or was wrong */
    int64_t calls;
} lk_path_count;
typedef struct {
    lk_path_count counts[LK_MOST_PATH_COUNTS]; /* up to the first with no `op` */
    /* The library clears these two. */
    const lk_path_count *latest;
    char notice[1024]; /* lines that tell the user of new fallbacks */
    /* Set by the library, and called before a kernel waits for the device. */
    lk_fault (*guard)(void *context);
    void *guard_context;
} lk_paths;

/* Kernels run on the compute stream. Work on one stream is ordered; events order the streams. */
typedef enum { LK_STREAM_COMPUTE, LK_STREAM_COPY, LK_STREAM_COMM, LK_STREAM_COUNT } lk_stream;
typedef enum { LK_TO_DEVICE, LK_TO_HOST } lk_direction;

typedef struct {
    bool host_memory; /* buffers are host pointers, and all work is done when a call returns */
    bool addressable; /* buffers are pointers, to which offsets can be added */

    lk_fault (*count)(int *devices);
    lk_fault (*open)(int index, void **state, lk_device_facts *facts);
    void (*close)(void *state);
    /* Aligned to 256 bytes. Running out of memory is no fault: *buffer is then NULL. */
    lk_fault (*allocate)(void *state, size_t bytes, void **buffer);
    /* Work that uses the buffer may still be queued. */
    void (*release)(void *state, void *buffer);
    lk_fault (*run)(lk_kernel *kernel, const lk_call *call);

    /* The CPU alone. `flush_denormals` stays in force for the process's OpenMP threads. */
    void (*set_threads)(void *state, int threads);
    void (*flush_denormals)(void *state);

    /* The rest is NULL on the CPU. */
    lk_paths *(*paths)(void *state);
    void *(*stream)(void *state, lk_stream stream);
    /* Waits for one stream. Also reports an index that an earlier kernel found out of range. */
    lk_fault (*wait)(void *state, lk_stream stream);
    /* Queues a copy; `host` must stay as it is until the copy is done. */
    lk_fault (*copy)(void *state, lk_stream stream, lk_direction direction, void *buffer,
                     size_t offset, void *host, size_t bytes);
    lk_fault (*allocate_pinned)(void *state, size_t bytes, void **host);
    void (*release_pinned)(void *state, void *host);

    /* An event that was never recorded counts as done. */
    lk_fault (*event_new)(void *state, void **event);
    void (*event_free)(void *state, void *event);
    lk_fault (*event_record)(void *state, void *event, lk_stream stream);
    lk_fault (*event_query)(void *state, void *event, bool *done);
    /* Makes later work on `stream` wait for the event's latest record. */
    lk_fault (*event_await)(void *state, void *event, lk_stream stream);

    /* Optional: kernels run between begin and end become one launchable graph instead. The same
     * calls have always run once before, so workspaces exist; a module that later outgrows a
     * workspace must keep the old one for the graphs that use it. */
    lk_fault (*capture_begin)(void *state);
    lk_fault (*capture_end)(void *state, void **graph);
    lk_fault (*graph_launch)(void *state, void *graph);
    void (*graph_free)(void *state, void *graph);

    /* Optional: a named range for the vendor's profiler; NULL ends the innermost one. */
    void (*mark)(void *state, const char *name);
} lk_backend;

static inline int64_t lk_view_count(const lk_view *view) {
    int64_t count = 1;
    for (int axis = 0; axis < view->ndim; axis++)
        count *= view->shape[axis];
    return count;
}

static inline size_t lk_element_size(lk_dtype dtype) {
    static const uint8_t sizes[] = {1, 1, 2, 2, 4, 4, 8, 8, 4, 8, sizeof(long double), 2, 2};
    return sizes[dtype];
}

/* Formats a fault; each module has its own copy (fault.c). */
lk_fault lk_faultf(const char *format, ...) LK_PRINTF(1);

#endif
