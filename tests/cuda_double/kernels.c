/* Runs the real kernels, one block at a time. A block's threads are coroutines, and each warp runs
 * on to the next barrier before another starts. */
#include "kernels/gpu/shared.h"
#include "tests/cuda_double/double.h"
#include "tests/cuda_double/kernel_prelude.h"

#include <stdalign.h>
#include <ucontext.h>

enum { MOST_KERNELS = 1024, MOST_PARAMS_BYTES = 3072, WARP = 32, STACK_BYTES = 64 << 10 };

struct CUkern_st {
    const char *program, *symbol;
    double_kernel *run;
    size_t params_size;
};

typedef struct {
    cudaKernel_t kernel;
    unsigned blocks;
    lk_gpu_arrays arrays;
    alignas(16) char params[MOST_PARAMS_BYTES];
} launch;

typedef enum { FINISHED, AT_SHUFFLE, AT_BARRIER } stop;
/* For __builtin_setjmp: swapcontext makes a system call each time. */
typedef void *place[5];

double_index threadIdx, blockIdx, gridDim;

static struct CUkern_st kernels[MOST_KERNELS];
static int kernel_count;
static const launch *running;
static place scheduler, threads[LK_BLOCK];
static stop stopped;
static bool in_coroutine;

int double_register(const char *program, const char *symbol, double_kernel *kernel,
                    size_t params_size) {
    DEMAND(kernel_count < MOST_KERNELS && params_size <= MOST_PARAMS_BYTES);
    kernels[kernel_count] = (struct CUkern_st){program, symbol, kernel, params_size};
    return kernel_count++;
}

static void jump_to(void **target) {
    __builtin_longjmp(target, 1);
}

/* Opaque, or the compiler would count on registers that other coroutines use. */
static void (*volatile const jump)(void **target) = jump_to;

static void pause_thread(stop reason) {
    DEMAND(in_coroutine); /* thread 0 got through without waiting, so all must */
    stopped = reason;
    if (!__builtin_setjmp(threads[threadIdx.x]))
        jump(scheduler);
}

static stop resume_thread(unsigned thread) {
    threadIdx.x = thread;
    if (!__builtin_setjmp(scheduler))
        jump(threads[threadIdx.x]);
    return stopped;
}

static void thread_main(void) {
    for (;;) {
        pause_thread(FINISHED);
        running->kernel->run(&running->arrays, running->params);
    }
}

static void create_thread(void) {
    static char stacks[LK_BLOCK][STACK_BYTES];
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks[threadIdx.x], .ss_size = STACK_BYTES};
    makecontext(&context, thread_main, 0);
    if (!__builtin_setjmp(scheduler))
        setcontext(&context);
}

void __syncthreads(void) {
    pause_thread(AT_BARRIER);
}

uint64_t double_shuffle(uint64_t bits, int distance) {
    static uint64_t offered[LK_BLOCK];
    DEMAND(distance < WARP);
    offered[threadIdx.x] = bits;
    pause_thread(AT_SHUFFLE);
    bits = offered[threadIdx.x ^ (unsigned)distance];
    pause_thread(AT_SHUFFLE);
    return bits;
}

/* Its first thread has already run, and stopped for `reason`. */
static stop run_warp(unsigned first, stop reason) {
    for (;; reason = resume_thread(first)) {
        for (unsigned thread = first + 1; thread < first + WARP; thread++)
            DEMAND(resume_thread(thread) == reason);
        if (reason != AT_SHUFFLE)
            return reason;
    }
}

static void run_block(void) {
    in_coroutine = true;
    stop reason = resume_thread(0);
    in_coroutine = reason != FINISHED;
    for (threadIdx.x = 1; !in_coroutine && threadIdx.x < LK_BLOCK; threadIdx.x++)
        running->kernel->run(&running->arrays, running->params);
    while (in_coroutine) {
        reason = run_warp(0, reason);
        for (unsigned first = WARP; first < LK_BLOCK; first += WARP)
            DEMAND(run_warp(first, resume_thread(first)) == reason);
        if (reason == FINISHED)
            return;
        reason = resume_thread(0);
    }
}

static bool run_launch(void *arguments) {
    in_coroutine = true;
    for (threadIdx.x = 0; !running && threadIdx.x < LK_BLOCK; threadIdx.x++)
        create_thread();
    running = arguments;
    gridDim.x = running->blocks;
    for (blockIdx.x = gridDim.x; blockIdx.x-- > 0;) /* no kernel may count on their order */
        run_block();
    return true;
}

/* The module's "fatbins" are the names of its programs; see CMakeLists.txt. */
// NOLINTBEGIN(readability-non-const-parameter)
cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code,
                                enum cudaJitOption *jit_options, void **jit_values,
                                unsigned jit_count, enum cudaLibraryOption *options, void **values,
                                unsigned count) {
    DEMAND(!jit_options && !jit_values && !jit_count && !options && !values && !count);
    *library = (cudaLibrary_t)code;
    return double_failure(__func__);
}
// NOLINTEND(readability-non-const-parameter)

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
    DEMAND(library);
    return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *kernel, cudaLibrary_t library, const char *name) {
    for (*kernel = kernels; *kernel < kernels + kernel_count; ++*kernel)
        if (!strcmp((*kernel)->program, (const char *)library) && !strcmp((*kernel)->symbol, name))
            return cudaSuccess;
    return cudaErrorSymbolNotFound;
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream) {
    DEMAND(grid.x > 0 && grid.y * grid.z * block.y * block.z == 1 && block.x == LK_BLOCK &&
           shared_bytes == 0);
    launch call = {(cudaKernel_t)function, grid.x, *(lk_gpu_arrays *)arguments[0], ""};
    memcpy(call.params, arguments[1], call.kernel->params_size);
    double_enqueue(stream, run_launch, &call, offsetof(launch, params) + call.kernel->params_size);
    return cudaSuccess;
}
