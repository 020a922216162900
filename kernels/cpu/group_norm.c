/* Group norm, a row at a time, so that the second pass over a row comes from the cache. A row is
 * read as "lines" of several places each, beside per-channel numbers repeated to a line's length,
 * so the vector loops are long for any number of channels. It is cut into parts by its size alone:
 * threads share the rows, or if those are few the parts, with the same bits. */
#include "kernels/calls/group_norm.h"
#include "kernels/cpu/vector.h"

enum { LINE = 256, LEAST_PART_ELEMENTS = 1 << 16, MOST_PARTS = 64 };
/* The repeated per-channel numbers. The last two are for the gradient alone. */
enum { MEAN, SCALE, BIAS, SLOPE, OFFSET, TABLES };

typedef struct {
    const lk_group_norm_params *params;
    const lk_view *out, *dy, *moments, *sums, *x, *weight, *bias; /* no dy or sums in forward */
    int64_t channels, groups, elements;                           /* of one row */
    int64_t line, lines, parts;
    _Atomic bool failed;
} norm_job;

typedef struct {
    const norm_job *job;
    int64_t row;
    void *tables; /* real [TABLES, line] */
    void *totals; /* wide [parts, 2, line] */
} row_job;

/* The first element of a part, within its row. */
static int64_t part_start(const norm_job *job, int64_t part) {
    return lk_least(job->lines * part / job->parts * job->line, job->elements);
}

LK_INLINE float activated(float z, lk_activation activation, float *slope) {
    if (activation == LK_GELU)
        return lk_gelu_and_slope(z, slope);
    *slope = z > 0 ? 1 : 0;
    return z < 0 ? 0 : z;
}

#define LK_TEMPLATE "kernels/cpu/group_norm.inc"
#include "kernels/cpu/each_type.h"

static lk_fault run(norm_job *job) {
    const int64_t *shape = job->x->shape;
    int64_t step = job->channels = shape[2];
    while (step < LINE && step % LK_LANES != 0)
        step *= 2;
    job->groups = job->moments->shape[1];
    job->elements = shape[1] * shape[2];
    job->line = step < LINE ? LINE / step * step : step;
    job->lines = (job->elements + job->line - 1) / job->line;
    job->parts = lk_least(1 + job->elements / LEAST_PART_ELEMENTS, MOST_PARTS);
    lk_cpu_body *body = LK_FOR_FLOAT(job->x->dtype, normalize_rows);
    if (shape[0] < lk_least(job->parts, 4 * (int64_t)lk_cpu_threads()))
        body(job, 0, shape[0]);
    else
        lk_cpu_parallel(shape[0], 4 * job->elements, body, job);
    return job->failed ? LK_NO_SCRATCH : NULL;
}

static lk_fault forward(const lk_call *call) {
    const lk_view *arg = call->arg;
    return run(&(norm_job){call->params, &arg[0], .moments = &arg[1], .x = &arg[2],
                           .weight = &arg[3], .bias = &arg[4]});
}

static lk_fault backward(const lk_call *call) {
    const lk_view *arg = call->arg;
    return run(&(norm_job){call->params, &arg[0], .sums = &arg[1], .dy = &arg[2],
                           .moments = &arg[3], .x = &arg[4], .weight = &arg[5], .bias = &arg[6]});
}

LK_EXPORT lk_fault lk_kernel_group_norm(const lk_call *call) {
    return lk_cpu_widened(call, forward);
}

LK_EXPORT lk_fault lk_kernel_group_norm_grad(const lk_call *call) {
    return lk_cpu_widened(call, backward);
}
