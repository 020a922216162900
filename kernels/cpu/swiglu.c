/* SwiGLU. Both gradients come from one pass and one exp. */
#include "kernels/calls/transformer.h"
#include "kernels/cpu/vector.h"

enum { Y, GATE, UP };
enum { GRAD_DGATE, GRAD_DUP, GRAD_DY, GRAD_GATE, GRAD_UP };
enum { CHUNK = 512 }; /* threads share whole ones, so no result depends on their number */

#define LK_TEMPLATE "kernels/cpu/swiglu.inc"
#include "kernels/cpu/each_type.h"

static lk_fault for_each_chunk(const lk_call *call, lk_cpu_body *body) {
    lk_cpu_parallel((call->arg[0].shape[0] + CHUNK - 1) / CHUNK, 4 * CHUNK, body, (void *)call);
    return NULL;
}

LK_EXPORT lk_fault lk_kernel_swiglu(const lk_call *call) {
    return for_each_chunk(call, LK_FOR_FLOAT(call->arg[0].dtype, forward));
}

LK_EXPORT lk_fault lk_kernel_swiglu_grad(const lk_call *call) {
    return for_each_chunk(call, LK_FOR_FLOAT(call->arg[0].dtype, backward));
}
