/* Rotary positions, a token at a time, so that its heads share their sines and cosines. */
#include "kernels/calls/transformer.h"
#include "kernels/cpu/cpu.h"

enum { Y, X, FREQUENCIES, POSITIONS };

typedef struct {
    const lk_call *call;
    _Atomic bool failed;
} rotary_job;

static int64_t position_of(const lk_view *arg, int64_t token) {
    const lk_view *positions = &arg[POSITIONS];
    int64_t row = token / arg[X].shape[1], time = token % arg[X].shape[1];
    return positions->buffer
               ? lk_index_at(positions, row * positions->stride[0] + time * positions->stride[1])
               : time;
}

#define LK_TEMPLATE "kernels/cpu/rotary.inc"
#include "kernels/cpu/each_type.h"

LK_EXPORT lk_fault lk_kernel_rotary(const lk_call *call) {
    const lk_view *x = &call->arg[X];
    rotary_job job = {.call = call};
    lk_cpu_parallel(x->shape[0] * x->shape[1], (x->shape[2] + 2) * x->shape[3],
                    LK_FOR_FLOAT(x->dtype, turn_tokens), &job);
    return job.failed ? LK_NO_SCRATCH : NULL;
}
