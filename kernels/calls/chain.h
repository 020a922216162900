/* The contracts of the kernels that src/core/chain.c makes of recorded ones, written as in
 * tensor.h. Each gives the bits of the kernels that it stands for. */
#ifndef LK_CALLS_CHAIN_H
#define LK_CALLS_CHAIN_H

#include "kernels/calls/linear.h"
#include "kernels/calls/tensor.h"
#include "kernels/math/chain.h"

/* chain(written arrays; other arrays): for each element, the steps in order, each as a map. All
 * arrays have one shape, of at most LK_CHAIN_AXES axes. One that is written overlaps no other.
 *
 * In the next three a chain has a partner, and GPUs have only the last. The partner's arguments
 * come between the two kinds of array, outputs first. Its contiguous result, or for a sum its
 * input, is one of the arrays as well, and the chain handles each part of that while it is in the
 * cache.
 *
 * matmul_chain: one float32 or float64 product with k > 0, then the chain.
 * linear_chain: a float32 linear, then the chain.
 * chain_reduce: the chain, then a sum. */
typedef struct {
    lk_formula formula;
    lk_dtype dtype;  /* that a result in a register is rounded to */
    int8_t place[4]; /* of out, x, y and g: an argument's number, or as in math/chain.h */
    double p, q;
} lk_chain_step;

typedef struct {
    lk_dtype compute; /* LK_F32 or LK_F64 */
    int steps;
    lk_chain_step step[LK_CHAIN_STEPS];
    int partner_outputs, partner_count;
    union {
        lk_matmul_params matmul;
        lk_linear_params linear;
        lk_reduce_params reduce;
    } partner;
} lk_chain_params;

static inline lk_call lk_chain_partner(const lk_call *call) {
    const lk_chain_params *params = call->params;
    return (lk_call){call->state, &params->partner,
                     call->arg + call->outputs - params->partner_outputs, params->partner_outputs,
                     params->partner_count};
}

#endif
