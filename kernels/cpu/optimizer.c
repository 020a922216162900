/* The optimizer's two passes over the flat buffers. A thread takes its share of every tensor, as it
 * does in a layer's products, so that the rows of a weight and of its gradient stay in its caches.
 */
#include "kernels/calls/optimizer.h"
#include "kernels/cpu/cpu.h"

/* The weights of a small model are best left in one core's cache, so both passes understate their
 * work by SOLO_FACTOR. */
enum { SOLO_FACTOR = 8 };

typedef struct {
    const lk_call *call;
    const lk_segment *segments;
    int64_t segment_count;
    void *gradients;
    int64_t shares; /* one for each thread */
} job;

static job job_for(const lk_call *call, const lk_view *gradients) {
    const lk_view *table = &call->arg[call->count - 1];
    int64_t bytes = lk_view_count(table) * (int64_t)lk_element_size(table->dtype);
    return (job){.call = call,
                 .segments = lk_address(table),
                 .segment_count = bytes / (int64_t)sizeof(lk_segment),
                 .gradients = lk_address(gradients),
                 .shares = lk_cpu_threads()};
}

static int64_t padded(int64_t count) {
    return lk_units(count, LK_SEGMENT_ALIGNMENT) * LK_SEGMENT_ALIGNMENT;
}

/* Working on a parameter's padding too leaves loops no remainder. */
static int64_t segment_end(lk_segment segment) {
    return segment.offset + (segment.is_statistic ? segment.count : padded(segment.count));
}

typedef enum { PARAMETER, STATISTIC, MATRIX } segment_role;

/* NOLINTBEGIN(bugprone-suspicious-include) */
#define real float
#define TYPED(name) name##_f32
#include "kernels/cpu/optimizer.inc"
#undef real
#undef TYPED

#define real double
#define TYPED(name) name##_f64
#include "kernels/cpu/optimizer.inc"
#undef real
#undef TYPED
/* NOLINTEND(bugprone-suspicious-include) */

#define FOR_BUFFERS(call, name) ((call)->arg[0].dtype == LK_F64 ? name##_f64 : name##_f32)

LK_EXPORT lk_fault lk_kernel_sum_squares(const lk_call *call) {
    job j = job_for(call, &call->arg[1]);
    lk_cpu_parallel(j.shares, lk_view_count(&call->arg[1]) / SOLO_FACTOR / j.shares,
                    FOR_BUFFERS(call, measure_shares), &j);
    return NULL;
}

LK_EXPORT lk_fault lk_kernel_plan_update(const lk_call *call) {
    return FOR_BUFFERS(call, plan_update)(call);
}

LK_EXPORT lk_fault lk_kernel_update(const lk_call *call) {
    const lk_update_params *params = call->params;
    job j = job_for(call, &call->arg[1]);
    lk_cpu_parallel(j.shares, (params->end - params->begin) / SOLO_FACTOR / j.shares,
                    FOR_BUFFERS(call, update_shares), &j);
    return NULL;
}
