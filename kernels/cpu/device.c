/* The CPU as a device: memory, threads and the floating-point environment. */
#include "kernels/cpu/cpu.h"

#include <fenv.h>
#include <omp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum { HUGE_PAGE = 2 << 20, LEAST_WORK_PER_THREAD = 8192 };

static int chosen_threads; /* 0: as OpenMP says */

static lk_fault count_devices(int *devices) {
    *devices = 1;
    return NULL;
}

static lk_fault open_device(int index, void **state, lk_device_facts *facts) {
    (void)index;
    *state = &chosen_threads;
    *facts = (lk_device_facts){.dtypes = UINT32_MAX};
    snprintf(facts->description, sizeof facts->description, LK_CPU_VARIANT " kernels%s",
             lk_cpu_uses_amx() ? " with AMX" : "");
    return NULL;
}

static void close_device(void *state) {
    (void)state;
}

static void *allocate_aligned(size_t bytes) {
    void *memory;
    bool huge = bytes >= HUGE_PAGE;
    if (posix_memalign(&memory, huge ? HUGE_PAGE : 256, bytes) != 0)
        return NULL;
    if (huge) /* fewer page faults at the start, and fewer TLB misses after it */
        madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

static lk_fault allocate(void *state, size_t bytes, void **buffer) {
    (void)state;
    *buffer = allocate_aligned(bytes);
    return NULL;
}

static void release(void *state, void *buffer) {
    (void)state;
    free(buffer);
}

/* A host program may trap floating-point exceptions, and vector code raises them in lanes that it
 * throws away. Saving the whole environment is slow, so only such a program pays for it. */
static _Thread_local struct {
    bool masked, team_masked;
    fenv_t hosts;
} traps;

static bool traps_exceptions(void) {
#ifdef __x86_64__
    if ((_mm_getcsr() & _MM_MASK_MASK) != _MM_MASK_MASK)
        return true;
#endif
    return fegetexcept() > 0;
}

/* Whether this call masked them. */
static bool mask_own_traps(void) {
    if (traps.masked || !traps_exceptions())
        return false;
    feholdexcept(&traps.hosts);
    return traps.masked = true;
}

void lk_cpu_prepare_team(void) {
    if (!traps.masked || traps.team_masked || omp_in_parallel())
        return;
    traps.team_masked = true;
    fesetenv(&traps.hosts); /* for threads that start now to inherit: the host will use them next */
#pragma omp parallel
    {
        feholdexcept(&traps.hosts);
        traps.masked = true;
    }
}

/* A thread that oneDNN restarted has no modes of its own to return to, and takes `otherwise`. */
static void restore_own_traps(const fenv_t *otherwise) {
    fesetenv(traps.masked ? &traps.hosts : otherwise);
    traps.masked = traps.team_masked = false;
}

static void restore_traps(void) {
    const fenv_t *callers = &traps.hosts;
    if (traps.team_masked) {
#pragma omp parallel
        restore_own_traps(callers);
    } else {
        restore_own_traps(callers);
    }
}

static lk_fault run(lk_kernel *kernel, const lk_call *call) {
    int callers_threads = omp_get_max_threads();
    bool other_threads = chosen_threads && chosen_threads != callers_threads;
    if (other_threads)
        omp_set_num_threads(chosen_threads);
    bool masked = mask_own_traps();
    lk_fault fault = kernel(call);
    if (masked)
        restore_traps();
    if (other_threads)
        omp_set_num_threads(callers_threads);
    return fault;
}

static void set_threads(void *state, int threads) {
    (void)state;
    chosen_threads = threads;
}

static void flush_denormals(void *state) {
    (void)state;
#ifdef __x86_64__
    enum { DENORMALS_ARE_ZERO = 0x40 };
#pragma omp parallel num_threads(chosen_threads ? chosen_threads : omp_get_max_threads())
    _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | DENORMALS_ARE_ZERO);
#endif
}

int lk_cpu_threads(void) {
    return omp_in_parallel() ? 1 : omp_get_max_threads();
}

void lk_cpu_parallel(int64_t count, int64_t work_per_item, lk_cpu_body *body, void *context) {
    double work = (double)count * (double)work_per_item;
    if (count < 2 || work < 2 * LEAST_WORK_PER_THREAD || lk_cpu_threads() == 1) {
        if (count > 0)
            body(context, 0, count);
        return;
    }
    lk_cpu_prepare_team();
    /* Always the whole team: libgomp ends and restarts threads when the size changes. */
#pragma omp parallel
    {
        int64_t thread = omp_get_thread_num(), threads = omp_get_num_threads();
        int64_t begin = count * thread / threads, end = count * (thread + 1) / threads;
        bool masked = mask_own_traps(); /* a host may trap on this thread alone */
        if (begin < end)
            body(context, begin, end);
        if (masked)
            restore_own_traps(&traps.hosts);
    }
}

typedef struct {
    void *memory[LK_SCRATCH_SLOTS];
    size_t bytes[LK_SCRATCH_SLOTS];
} scratch_space;

static pthread_key_t scratch_key;

static void free_scratch(void *space) {
    for (int slot = 0; slot < LK_SCRATCH_SLOTS; slot++)
        free(((scratch_space *)space)->memory[slot]);
    free(space);
}

__attribute__((constructor)) static void make_scratch_key(void) {
    pthread_key_create(&scratch_key, free_scratch);
}

void *lk_cpu_scratch(lk_scratch_slot slot, size_t bytes) {
    scratch_space *space = pthread_getspecific(scratch_key);
    if (!space && (space = calloc(1, sizeof *space)))
        pthread_setspecific(scratch_key, space);
    if (!space)
        return NULL;
    if (!space->memory[slot] || space->bytes[slot] < bytes) {
        free(space->memory[slot]);
        space->memory[slot] = allocate_aligned(bytes ? bytes : 1);
        space->bytes[slot] = bytes;
    }
    return space->memory[slot];
}

LK_EXPORT const lk_backend lk_backend_table = {
    .host_memory = true,
    .addressable = true,
    .count = count_devices,
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .release = release,
    .run = run,
    .set_threads = set_threads,
    .flush_denormals = flush_denormals,
};
