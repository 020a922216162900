/* Adds a step's micro-batch gradients in one fixed tree, whichever ranks computed them.
 *
 * The tree is that of a binary counter: two neighbouring sums of 2^k micro-batches that start at a
 * multiple of 2^(k+1) become one, and what is left at the end is added from the right. Each member
 * of a team takes a contiguous range of micro-batches and holds at most two sums of each size. It
 * then gets one slice of everyone's sums, and finishes the tree on that. MPI and NCCL only move
 * data. */
#ifndef LK_OPTIM_EXACT_SUM_H
#define LK_OPTIM_EXACT_SUM_H

#include "comm/team.h"
#include "lockstep/tensor.h"

typedef struct lk_exact_sum lk_exact_sum;

/* `gradients` must outlive the result. */
lk_exact_sum *lk_exact_sum_new(lk_team team, lk_tensor *gradients);
void lk_exact_sum_free(lk_exact_sum *sum);

/* Starts a step of `total` micro-batches, and says which are this member's. */
void lk_exact_sum_begin(lk_exact_sum *sum, int64_t total, int64_t *first, int64_t *count);
/* How many of this member's are still to come. */
int64_t lk_exact_sum_left(const lk_exact_sum *sum);
/* Takes the next one out of `gradients`, and zeroes them. */
lk_status lk_exact_sum_take(lk_exact_sum *sum);

/* The same, a stretch at a time: `values` are the elements from `offset` on of the micro-batch that
 * is `ahead` of the next. Give a stretch's micro-batches in order, and then advance past them. */
lk_status lk_exact_sum_add(lk_exact_sum *sum, int64_t ahead, int64_t offset, lk_tensor *values);
lk_status lk_exact_sum_advance(lk_exact_sum *sum, int64_t count);

/* Instead of all of the above: each member's `gradients` as they stand are one micro-batch. */
void lk_exact_sum_of_members(lk_exact_sum *sum);

/* Collective. For the elements from `offset` on, leaves the total of bytes bounds[i] to
 * bounds[i + 1] in the `gradients` of member i. */
lk_status lk_exact_sum_finish(lk_exact_sum *sum, int64_t offset, const size_t *bounds);

#endif
