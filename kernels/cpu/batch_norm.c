/* Batch norm. [values, channels] is read as "lines" of several values each, beside per-channel
 * numbers repeated to a line's length, so the vector loops are long for any number of channels. */
#include "kernels/calls/vision.h"
#include "kernels/cpu/order.h"

#include <string.h>
#include <tgmath.h>

enum { LINE = 256, VECTOR = 16, LINES_PER_SUM = 32, SAMPLES = 16 };
enum { LEAST_PART_ELEMENTS = 1 << 15, MOST_PARTS = 64 };
/* The repeated per-channel numbers. The last two are for the gradient alone. */
enum { MEAN, SCALE, BIAS, SLOPE, OFFSET, TABLES };
/* A part's own lines: 16-bit floats widened, and sums since they were last added to the totals. */
enum { OUT, X, OTHER, Y, FIRST_SUM, SECOND_SUM, BUFFERS };
/* Where the inputs lie. "Other" is the residual or dy; what follows it depends on the kernel. */
enum { ARG_X, ARG_WEIGHT, ARG_BIAS, ARG_OTHER };
enum { ARG_MEAN = ARG_OTHER + 1, ARG_VARIANCE };
enum { ARG_MOMENTS = ARG_OTHER + 1 };
enum { ARG_Y = ARG_OTHER + 1, ARG_STATISTICS, ARG_MORE_DY };
/* The outputs of batch_norm_train, and of batch_norm_grad. */
enum { OUT_Y, OUT_STATISTICS, OUT_SEEN_MEAN, OUT_SEEN_VARIANCE };
enum { OUT_DX, OUT_SUMS, OUT_PASSED, OUT_DWEIGHT, OUT_DBIAS };

typedef struct norm_job norm_job;
/* Works on the `count` elements from `first` on. */
typedef void line_function(const norm_job *job, void *buffers, int64_t first, int64_t count);

struct norm_job {
    const lk_view *out, *in;
    double epsilon;
    bool relu, sums;
    int64_t channels, elements, parts;
    int64_t line, pitch; /* elements in a line, and from one table or buffer to the next */
    void *tables;        /* real [TABLES, pitch] */
    void *buffers;       /* real [parts, BUFFERS, pitch] */
    void *totals;        /* wide [parts, 2, pitch] */
    line_function *function;
};

static int64_t line_length(int64_t channels) {
    int64_t line = channels;
    while (line < LINE && line % VECTOR != 0)
        line *= 2;
    return line < LINE ? LINE / line * line : line;
}

static lk_fault prepare(norm_job *job, const lk_call *call, size_t real_size, size_t wide_size) {
    const lk_view *in = &call->arg[call->outputs];
    const lk_batch_norm_params *params = call->params;
    *job = (norm_job){
        .out = call->arg,
        .in = in,
        .epsilon = params->epsilon,
        .relu = params->relu,
        .channels = in->shape[1],
        .elements = lk_view_count(in),
        .parts = lk_cpu_parts(lk_least(lk_view_count(in) / LEAST_PART_ELEMENTS, MOST_PARTS)),
        .line = line_length(in->shape[1])};
    job->pitch = (job->line / VECTOR + 1) * VECTOR;
    size_t row = (size_t)job->pitch * real_size, parts = (size_t)job->parts;
    size_t totals = parts * 2 * (size_t)job->pitch * wide_size;
    char *memory = lk_cpu_scratch(LK_SCRATCH_SHARED, totals + (TABLES + parts * BUFFERS) * row);
    if (!memory)
        return LK_NO_SCRATCH;
    job->totals = memory;
    job->tables = memory + totals;
    job->buffers = memory + totals + TABLES * row;
    return NULL;
}

#define LK_TEMPLATE "kernels/cpu/batch_norm.inc"
#include "kernels/cpu/each_type.h"

LK_EXPORT lk_fault lk_kernel_batch_norm_moments(const lk_call *call) {
    return LK_FOR_FLOAT(call->arg[0].dtype, moments)(call);
}

LK_EXPORT lk_fault lk_kernel_batch_norm(const lk_call *call) {
    return LK_FOR_FLOAT(call->arg[0].dtype, evaluate)(call);
}

LK_EXPORT lk_fault lk_kernel_batch_norm_train(const lk_call *call) {
    return LK_FOR_FLOAT(call->arg[OUT_STATISTICS].dtype, train)(call);
}

LK_EXPORT lk_fault lk_kernel_batch_norm_grad(const lk_call *call) {
    return LK_FOR_FLOAT(call->arg[OUT_SUMS].dtype, gradient)(call);
}
