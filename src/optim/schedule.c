#include "lockstep/optim.h"

#include <math.h>

double lk_schedule_factor(lk_schedule schedule, int64_t step, int64_t warmup, int64_t steps) {
    if (step <= warmup)
        return warmup > 0 ? (double)step / (double)warmup : 1;
    if (steps <= warmup)
        return 1;
    double done = fmin((double)(step - 1 - warmup) / (double)(steps - warmup), 1);
    switch (schedule) {
    case LK_SCHEDULE_COSINE:
        return (1 + cos(M_PI * done)) / 2;
    case LK_SCHEDULE_LINEAR:
        return 1 - done;
    case LK_SCHEDULE_STEP:
        return done < 0.5 ? 1 : done < 0.75 ? 0.1 : 0.01;
    default:
        return 1;
    }
}
