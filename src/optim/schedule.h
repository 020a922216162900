/* The trainer's learning rate: a schedule with a floor, or one that follows the evaluations. */
#ifndef LK_OPTIM_SCHEDULE_H
#define LK_OPTIM_SCHEDULE_H

#include "lockstep/optim.h"

/* Only for the trainer, since it follows the evaluations. Otherwise it is constant. */
enum { LK_SCHEDULE_PLATEAU = LK_SCHEDULE_WSD + 1 };

static inline bool lk_schedule_has_length(int schedule) {
    return schedule != LK_SCHEDULE_CONSTANT && schedule != LK_SCHEDULE_PLATEAU;
}

typedef struct {
    lk_schedule shape;
    double peak, floor; /* the floor holds after the warm-up */
    int64_t warmup, steps;
    int64_t decay_steps; /* of LK_SCHEDULE_WSD; 0 for a fifth of `steps` */
} lk_rate_plan;

/* `step` counts from 1. `cuts` is the product of the cuts that plateaus have brought, or 1. */
double lk_rate_at(const lk_rate_plan *plan, int64_t step, double cuts);

/* PyTorch's ReduceLROnPlateau. It is part of a run's state. */
typedef struct {
    double cuts, best;
    int64_t waited; /* evaluations since the best one, or since the last cut */
} lk_plateau;

#define LK_PLATEAU ((lk_plateau){.cuts = 1, .best = __builtin_inf()})

/* Takes an evaluation's `score`, of which lower is better. Once more than `patience` in a row have
 * not improved on the best, it multiplies `cuts` by `factor` and returns true. */
bool lk_plateau_observe(lk_plateau *plateau, double score, int64_t patience, double factor);

#endif
