/* Devices and their memory, and the double's own helpers. */
#include "tests/cuda_double/double.h"

#include <stdio.h>
#include <sys/mman.h>

enum { MOST_GPUS = 16, PINNED = -1, POISONED_BYTES = 4 << 20, MAPPED_BYTES = 1 << 30 };

typedef struct block {
    struct block *next;
    char *start;
    size_t bytes;
    int device; /* or PINNED */
} block;

static block *blocks;
static int current_device;

void double_violation(const char *call, const char *rule) {
    fprintf(stderr, "CUDA double: %s demands that %s\n", call, rule);
    _Exit(99);
}

long double_setting(const char *name, long otherwise) {
    return getenv(name) ? strtol(getenv(name), NULL, 10) : otherwise;
}

int double_failure(const char *call) {
    const char *planted = getenv("CUDA_DOUBLE_FAIL");
    size_t length = strlen(call);
    bool fails = planted && strncmp(planted, call, length) == 0 && planted[length] == '=';
    return fails ? (int)strtol(planted + length + 1, NULL, 10) : 0;
}

unsigned double_random(unsigned below) {
    static unsigned state;
    if (state == 0)
        state = (unsigned)(double_setting("CUDA_DOUBLE_SEED", 0) * 1000 +
                           double_setting("OMPI_COMM_WORLD_RANK", 0) + 1);
    return (unsigned)rand_r(&state) % below;
}

void *double_allocate(size_t bytes) {
    void *memory = calloc(1, bytes);
    DEMAND(memory);
    return memory;
}

/* Gives the host's numbers for the GPUs that this process sees, and counts them. */
static int visible_gpus(int numbers[MOST_GPUS]) {
    int present = (int)double_setting("CUDA_DOUBLE_GPUS", 2), count = 0;
    char *list = getenv("CUDA_VISIBLE_DEVICES");
    while (count < present && (!list || *list)) {
        numbers[count] = list ? (int)strtol(list, &list, 10) : count;
        if (numbers[count] < 0 || numbers[count] >= present)
            break;
        count++;
        if (list && *list == ',')
            list++;
    }
    return count;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = visible_gpus((int[MOST_GPUS]){0});
    return *count ? double_failure(__func__) : cudaErrorNoDevice;
}

__attribute__((visibility("default"))) int cuInit(unsigned flags) {
    DEMAND(flags == 0);
    return cudaGetDeviceCount(&(int){0}); /* the driver's numbers are the same */
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = (int)double_setting("CUDA_DOUBLE_DRIVER", CUDART_VERSION);
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    DEMAND(device >= 0 && device < visible_gpus((int[MOST_GPUS]){0}));
    current_device = device;
    return double_failure(__func__);
}

int double_current_device(void) {
    return current_device;
}

static size_t capacity(void) {
    return (size_t)double_setting("CUDA_DOUBLE_MEMORY", 1024) << 20;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    int numbers[MOST_GPUS];
    DEMAND(device >= 0 && device < visible_gpus(numbers));
    *properties = (struct cudaDeviceProp){.major = 9, .totalGlobalMem = capacity()};
    snprintf(properties->name, sizeof properties->name, "test double %d", numbers[device]);
    properties->uuid.bytes[15] = (char)numbers[device];
    return cudaSuccess;
}

cudaError_t cudaGetLastError(void) {
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorMemoryAllocation ? "out of memory" : "some error";
}

static bool lies_in(const void *start, size_t bytes, int device) {
    for (const block *each = blocks; each; each = each->next)
        if (each->device == device && (const char *)start >= each->start &&
            (const char *)start + bytes <= each->start + each->bytes)
            return true;
    return false;
}

bool double_on_device(const void *start, size_t bytes) {
    return lies_in(start, bytes, current_device);
}

/* A huge block is only address space until it is touched, so a host can play a larger GPU. */
static cudaError_t add_block(void **memory, size_t bytes, int device) {
    DEMAND(!double_capturing() && bytes > 0);
    if (bytes >= MAPPED_BYTES)
        *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    DEMAND(bytes >= MAPPED_BYTES ? *memory != MAP_FAILED : !posix_memalign(memory, 256, bytes));
    memset(*memory, (int)double_setting("CUDA_DOUBLE_POISON", 0xff),
           bytes < POISONED_BYTES ? bytes : POISONED_BYTES);
    block *added = double_allocate(sizeof *added);
    *added = (block){blocks, *memory, bytes, device};
    blocks = added;
    return cudaSuccess;
}

static cudaError_t remove_block(void *memory, bool pinned) {
    double_finish_all();
    block **link = &blocks;
    while (*link && (*link)->start != memory)
        link = &(*link)->next;
    block *removed = *link;
    DEMAND(!memory || (removed && (removed->device == PINNED) == pinned));
    if (removed)
        *link = removed->next;
    if (removed && removed->bytes >= MAPPED_BYTES)
        munmap(memory, removed->bytes);
    else
        free(memory);
    free(removed);
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t bytes) {
    size_t left = capacity();
    for (const block *each = blocks; each; each = each->next)
        left -= each->device == current_device ? each->bytes : 0;
    return bytes > left ? cudaErrorMemoryAllocation : add_block(memory, bytes, current_device);
}

cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned flags) {
    (void)flags;
    return add_block(memory, bytes, PINNED);
}

cudaError_t cudaFree(void *memory) {
    return remove_block(memory, false);
}

cudaError_t cudaFreeHost(void *memory) {
    return remove_block(memory, true);
}

typedef struct {
    void *target;
    const void *source;
    size_t bytes;
} copy;

static bool run_copy(void *arguments) {
    const copy *c = arguments;
    memcpy(c->target, c->source, c->bytes);
    return true;
}

/* A copy to memory that is not pinned blocks the host. One from there may, and here does not. */
cudaError_t cudaMemcpyAsync(void *target, const void *source, size_t bytes,
                            enum cudaMemcpyKind kind, cudaStream_t stream) {
    bool to_host = kind == cudaMemcpyDeviceToHost;
    DEMAND((to_host || kind == cudaMemcpyHostToDevice) && !double_capturing());
    DEMAND(double_on_device(to_host ? source : target, bytes));
    double_enqueue(stream, run_copy, &(copy){target, source, bytes}, sizeof(copy));
    return to_host && !lies_in(target, bytes, PINNED) ? cudaStreamSynchronize(stream) : cudaSuccess;
}
