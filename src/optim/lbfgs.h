/* L-BFGS with one evaluation of the loss in each step. A step tries a point on the search line, and
 * the summed loss and gradient there decide whether it is taken. Every rank has those same sums, so
 * each repeats the search on its host, in double precision, and nothing more is exchanged. */
#ifndef LK_OPTIM_LBFGS_H
#define LK_OPTIM_LBFGS_H

#include "lockstep/optim.h"

typedef struct lk_lbfgs lk_lbfgs;

lk_lbfgs *lk_lbfgs_new(lk_optimizer *optimizer);
void lk_lbfgs_free(lk_lbfgs *lbfgs);

/* Moves the weights to the next point to try. */
lk_status lk_lbfgs_try(lk_lbfgs *lbfgs, double lr);
/* After plan_update, in place of update. Moves the weights back unless the point is taken. */
lk_status lk_lbfgs_judge(lk_lbfgs *lbfgs);

/* All that a checkpoint needs after lk_lbfgs_judge: named float64 tensors on the CPU. */
enum { LK_LBFGS_ARRAYS = 5 };
lk_tensor *lk_lbfgs_array(const lk_lbfgs *lbfgs, int index);

#endif
