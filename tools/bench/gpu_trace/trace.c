/* The module that the library loads: a copy of the real one's table, so that each launch is known
 * with the kernel call that made it. GPU_TRACE_MODULE names the real one, GPU_TRACE_LOG the log. */
#include "tools/bench/gpu_trace/trace.h"

#include "kernels/backend.h"
#include "kernels/gpu/shared.h"
#include "tests/cuda_double/cublas_work.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>

/* The first step runs uncaptured and proves its paths, and the second captures. */
enum { STEPS = 3, LEADING_PARAMS = 6 };

LK_EXPORT lk_backend lk_backend_table;
struct double_counts double_counts;

static lk_fault (*real_run)(lk_kernel *kernel, const lk_call *call);
static FILE *log_file;
static struct {
    const lk_call *call;
    const char *name;
    long number;
} current;

static lk_fault run(lk_kernel *kernel, const lk_call *call) {
    Dl_info symbol;
    DEMAND(dladdr((void *)kernel, &symbol) && symbol.dli_sname);
    current.call = call;
    current.name = symbol.dli_sname + strlen("lk_kernel_");
    current.number++;
    return real_run(kernel, call);
}

/* An older build's table is shorter, but has `run` in the same place. */
__attribute__((constructor)) static void copy_table(void) {
    const void *table = dlsym(dlopen(getenv("GPU_TRACE_MODULE"), RTLD_NOW), "lk_backend_table");
    const ElfW(Sym) * symbol;
    DEMAND(table && dladdr1(table, &(Dl_info){0}, (void **)&symbol, RTLD_DL_SYMENT) &&
           symbol->st_size <= sizeof lk_backend_table);
    memcpy(&lk_backend_table, table, symbol->st_size);
    real_run = lk_backend_table.run;
    lk_backend_table.run = run;
    DEMAND((log_file = fopen(getenv("GPU_TRACE_LOG"), "we")));
}

static bool write_line(void *line) {
    static int steps;
    DEMAND(fputs(line, log_file) >= 0);
    if (strstr(line, "\"call\": \"update\"") && ++steps == STEPS)
        _Exit(fclose(log_file) != 0); /* before the trainer saves weights that mean nothing */
    return true;
}

typedef struct {
    FILE *text;
    char *start;
    size_t length;
} line;

static void begin(line *l) {
    DEMAND((l->text = open_memstream(&l->start, &l->length)));
    fprintf(l->text, "{\"call\": \"%s\", \"number\": %ld, ", current.name, current.number);
}

static void queue(line *l, cudaStream_t stream) {
    fputs("}\n", l->text);
    fclose(l->text);
    double_enqueue(stream, write_line, l->start, l->length + 1);
    free(l->start);
}

void trace_library(cudaStream_t stream, const char *library, const char *unit, double flops,
                   double bytes) {
    line l;
    begin(&l);
    fprintf(l.text, "\"kernel\": \"%s\", \"unit\": \"%s\", \"flops\": %.0f, \"bytes\": %.0f",
            library, unit, flops, bytes);
    queue(&l, stream);
}

void double_blas_launch(const double_product *p, cudaStream_t stream) {
    double bytes[DOUBLE_MATRICES];
    for (int i = 0; i < DOUBLE_MATRICES; i++) {
        const double_layout *shape = &p->shape[i];
        int size = shape->type == CUDA_R_64F ? 8 : shape->type == CUDA_R_32F ? 4 : 2;
        bytes[i] = (double)(shape->rows * shape->columns * shape->batch * size);
    }
    const double_layout *result = &p->shape[DOUBLE_SUM];
    int passes = 1 + (p->beta != 0) + (p->op.auxiliary != NULL);
    trace_library(stream, "cuBLASLt", p->shape[DOUBLE_LEFT].type == CUDA_R_16BF ? "bf16" : "scalar",
                  2.0 * (double)(result->rows * result->columns * result->batch) *
                      (double)double_rows(p, DOUBLE_RIGHT),
                  bytes[DOUBLE_LEFT] + bytes[DOUBLE_RIGHT] + passes * bytes[DOUBLE_SUM]);
}

// NOLINTBEGIN(readability-non-const-parameter)
cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code,
                                enum cudaJitOption *jit_options, void **jit_values,
                                unsigned jit_count, enum cudaLibraryOption *options, void **values,
                                unsigned count) {
    (void)jit_options, (void)jit_values, (void)jit_count, (void)options, (void)values, (void)count;
    *library = (cudaLibrary_t)code;
    return cudaSuccess;
}
// NOLINTEND(readability-non-const-parameter)

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
    (void)library;
    return cudaSuccess;
}

/* A kernel's handle is its name. */
cudaError_t cudaLibraryGetKernel(cudaKernel_t *kernel, cudaLibrary_t library, const char *name) {
    (void)library;
    *kernel = (cudaKernel_t)strndup(name, (size_t)(strrchr(name, '_') - name));
    return cudaSuccess;
}

/* Its address, the bytes from its first element to its last, and the bytes of its elements. */
static void describe(FILE *text, const lk_view *view) {
    int64_t span = 1, distinct = 1, size = view->buffer ? (int64_t)lk_element_size(view->dtype) : 0;
    for (int axis = 0; axis < view->ndim; axis++) {
        span += (view->shape[axis] - 1) * view->stride[axis];
        distinct *= view->stride[axis] ? view->shape[axis] : 1;
    }
    fprintf(text, "[%ju, %jd, %jd]", (uintmax_t)((uintptr_t)view->buffer + view->offset),
            (intmax_t)(span * size), (intmax_t)(distinct * size));
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream) {
    (void)shared_bytes;
    const char *name = function;
    const lk_gpu_arrays *arrays = arguments[0];
    line l;
    begin(&l);
    fprintf(l.text, "\"kernel\": \"%s\", \"threads\": %ju, \"arguments\": [", name,
            (uintmax_t)grid.x * block.x);
    for (int i = 0; i < current.call->count; i++) {
        fputs(i > 0 ? ", " : "", l.text);
        describe(l.text, &current.call->arg[i]);
    }
    fputs("], \"arrays\": [", l.text);
    for (int i = 0, given = 0; i < LK_GPU_MAX_ARRAYS; i++)
        if (arrays->dtype[i] != LK_GPU_ABSENT)
            fprintf(l.text, "%s[%ju, %zu]", given++ ? ", " : "", (uintmax_t)arrays->place[i],
                    lk_element_size((lk_dtype)arrays->dtype[i]));
    fputs("], \"sizes\": [", l.text);
    bool has_sizes = strcmp(name, "matmul") == 0 || strcmp(name, "repack") == 0;
    for (int i = 0; has_sizes && i < LEADING_PARAMS; i++)
        fprintf(l.text, "%s%jd", i > 0 ? ", " : "", (intmax_t)((const int64_t *)arguments[1])[i]);
    fputs("]", l.text);
    queue(&l, stream);
    return cudaSuccess;
}
