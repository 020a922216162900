#ifndef LK_GPU_CHAIN_H
#define LK_GPU_CHAIN_H

#include "kernels/gpu/reduce.h"
#include "kernels/math/chain.h"
#include "kernels/math/formula_ids.h"

typedef struct {
    int64_t size[LK_CHAIN_AXES], stride[LK_CHAIN_ARRAYS][LK_CHAIN_AXES]; /* fastest axis first */
    uint64_t scalar[LK_CHAIN_STEPS][2]; /* the bits of p and q in the compute type */
    struct {
        uint8_t formula, dtype;
        int8_t place[4];
    } step[LK_CHAIN_STEPS];
    int32_t axes, steps;
    /* If it has a team: a sum's first pass, into the array `sums` from the one after that. */
    lk_reduce_args sum;
    int32_t sums;
} lk_chain_args;

#endif
