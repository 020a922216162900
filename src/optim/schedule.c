#include "src/optim/schedule.h"

#include "src/core/error.h"

#include <math.h>

/* The share that has passed, before `step`, of the plan's last `length` steps. */
static double share_done(const lk_rate_plan *plan, int64_t step, int64_t length) {
    length = lk_min64(length, plan->steps - plan->warmup);
    if (length <= 0)
        return 0;
    return fmax(fmin((double)(step - 1 - (plan->steps - length)) / (double)length, 1), 0);
}

static double above_floor(const lk_rate_plan *plan, double share) {
    return plan->floor + (plan->peak - plan->floor) * share;
}

static double after_warmup(const lk_rate_plan *plan, int64_t step) {
    double done = share_done(plan, step, plan->steps);
    int64_t decay_steps = plan->decay_steps ? plan->decay_steps : lk_divide_up(plan->steps, 5);
    switch (plan->shape) {
    case LK_SCHEDULE_COSINE:
        return above_floor(plan, (1 + cos(M_PI * done)) / 2);
    case LK_SCHEDULE_LINEAR:
        return above_floor(plan, 1 - done);
    case LK_SCHEDULE_WSD:
        return above_floor(plan, 1 - share_done(plan, step, decay_steps));
    case LK_SCHEDULE_STEP:
        return plan->peak * (done < 0.5 ? 1 : done < 0.75 ? 0.1 : 0.01);
    default:
        return plan->peak;
    }
}

double lk_rate_at(const lk_rate_plan *plan, int64_t step, double cuts) {
    if (step <= plan->warmup && plan->warmup > 0)
        return fmax(plan->peak * cuts, plan->floor) * ((double)step / (double)plan->warmup);
    return fmax(after_warmup(plan, step) * cuts, plan->floor);
}

double lk_schedule_factor(lk_schedule schedule, int64_t step, int64_t warmup, int64_t steps) {
    lk_rate_plan plan = {schedule, .peak = 1, .warmup = warmup, .steps = steps};
    return lk_rate_at(&plan, step, 1);
}

bool lk_plateau_observe(lk_plateau *plateau, double score, int64_t patience, double factor) {
    const double least_gain = 1e-4;
    double margin = isfinite(plateau->best) ? least_gain * fabs(plateau->best) : 0;
    bool improved = isless(score, plateau->best - margin);
    plateau->best = improved ? score : plateau->best;
    plateau->waited = improved ? 0 : plateau->waited + 1;
    if (plateau->waited <= patience)
        return false;
    plateau->cuts *= factor;
    plateau->waited = 0;
    return true;
}
