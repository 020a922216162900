/* Adds a step's micro-batch gradients in one fixed tree, whichever ranks computed them.
 *
 * The tree is that of a binary counter: two neighbouring sums of 2^k micro-batches that start at a
 * multiple of 2^(k+1) become one, and what is left at the end is added from the right. A rank takes
 * a contiguous range of micro-batches and holds at most two sums of each size. Each rank then gets
 * one slice of everyone's sums, finishes the tree on it, and shares the result. MPI and NCCL only
 * move data. */
#ifndef LK_OPTIM_EXACT_SUM_H
#define LK_OPTIM_EXACT_SUM_H

#include "comm/transport.h"
#include "lockstep/tensor.h"

typedef struct lk_exact_sum lk_exact_sum;

/* Rank r finishes bytes slices[r] to slices[r + 1] of `gradients`. Both must outlive the result. */
lk_exact_sum *lk_exact_sum_new(lk_comm *comm, lk_transport *transport, lk_tensor *gradients,
                               const size_t *slices);
void lk_exact_sum_free(lk_exact_sum *sum);

/* Starts a step of `total` micro-batches, and says which are this rank's. */
void lk_exact_sum_begin(lk_exact_sum *sum, int64_t total, int64_t *first, int64_t *count);
/* Takes this rank's next micro-batch out of `gradients`, and zeroes them. */
lk_status lk_exact_sum_take(lk_exact_sum *sum);
/* Collective. Leaves the total in `gradients` on every rank. */
lk_status lk_exact_sum_finish(lk_exact_sum *sum);

#endif
