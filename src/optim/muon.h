/* The second half of Muon's update. The update kernel leaves each matrix's direction in the
 * optimizer's `second` state; five Newton-Schulz steps make it nearly orthogonal, and it is then
 * taken from the weights. All that varies from step to step is on the device, so this is recorded
 * once. */
#ifndef LK_OPTIM_MUON_H
#define LK_OPTIM_MUON_H

#include "lockstep/optim.h"

typedef struct lk_muon lk_muon;

/* The factor on the step of a parameter of this shape. */
double lk_muon_scale(const lk_optimizer_options *options, lk_shape shape);

/* For the matrices in this rank's part of the state, with products of the current precision. */
lk_muon *lk_muon_new(const lk_optimizer *optimizer);
void lk_muon_free(lk_muon *muon);
lk_status lk_muon_apply(lk_muon *muon);

#endif
