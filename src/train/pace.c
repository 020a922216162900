#include "src/train/pace.h"

#include "comm/comm.h"
#include "comm/waiting.h"
#include "src/core/launch.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static const char comparing[] = "comparing the ranks' paces";

/* A rank's own work, in seconds a step. Host and GPU work side by side, so the longer counts. */
typedef struct {
    double host, device;
} workload;

static double own_time(workload w) {
    return fmax(w.host, w.device);
}

static int by_own_time(const void *a, const void *b) {
    double difference = own_time(*(const workload *)a) - own_time(*(const workload *)b);
    return (difference > 0) - (difference < 0);
}

void lk_pace_resume(lk_pace *pace) {
    pace->time_mark = lk_now();
    pace->waited_mark = lk_seconds_waited();
}

bool lk_pace_request(lk_pace *pace) {
    bool due = pace->interval > 0 && pace->warm && !pace->requested &&
               lk_comm_rank(pace->comm) == 0 && lk_now() - pace->window_start >= pace->interval;
    pace->requested |= due;
    return due;
}

static void add_kernel(void *pace, const char *name, const lk_call *call, double start,
                       double end) {
    (void)name, (void)call;
    ((lk_pace *)pace)->kernel_seconds += end - start;
}

void lk_pace_time_kernels(lk_pace *pace, bool begins) {
    if (!pace->probing)
        return;
    lk_hooks()->timed = begins ? add_kernel : NULL;
    lk_hooks()->timed_context = pace;
}

/* The cost is what the job would gain if its slowest rank were like the median one. Sorts `all`. */
static void name_slowest(lk_pace *pace, workload *all, int64_t last_step) {
    const double least_share = 0.1, least_seconds = 0.5;
    int ranks = lk_comm_size(pace->comm), slowest = 0, also_slow = -1;
    for (int rank = 1; rank < ranks; rank++)
        slowest = own_time(all[rank]) > own_time(all[slowest]) ? rank : slowest;
    qsort(all, (size_t)ranks, sizeof *all, by_own_time);
    workload worst = all[ranks - 1];
    double typical = own_time(all[(ranks - 1) / 2]), step = pace->seconds / (double)pace->steps;
    double cost = fmin(own_time(worst) - typical, step), lost = cost * (double)pace->steps;
    if (cost < least_share * step || lost < least_seconds)
        return;
    for (int i = 0; i < ranks; i++)
        also_slow += fmin(own_time(all[i]) - typical, step) >= least_share * step;
    char more[64] = "";
    if (also_slow > 0)
        snprintf(more, sizeof more, "; %d more %s slow too", also_slow,
                 also_slow == 1 ? "is" : "are");
    pace->lost_seconds += lost;
    lk_console_line(pace->console,
                    "rank %d on %s is slow: %s %.4g ms a step, against the median's %.4g. That "
                    "cost the job %.1f s, or %.0f%%, of steps %" PRId64 " to %" PRId64 "%s",
                    slowest, lk_comm_host(pace->comm, slowest),
                    worst.device > worst.host ? "its GPU works" : "it works", 1e3 * own_time(worst),
                    1e3 * typical, lost, 100 * cost / step, last_step - pace->steps + 1, last_step,
                    more);
}

static lk_status compare(lk_pace *pace, int64_t last_step) {
    workload own = {(pace->seconds - pace->waited) / (double)pace->steps, pace->kernel_seconds};
    workload *all = lk_allocate((size_t)lk_comm_size(pace->comm), sizeof own);
    lk_status status = lk_comm_agree(pace->comm, all ? LK_OK : LK_OUT_OF_MEMORY);
    if (status == LK_OK)
        status = lk_comm_gather_all(pace->comm, comparing, &own, sizeof own, all);
    if (status == LK_OK && all && lk_comm_rank(pace->comm) == 0)
        name_slowest(pace, all, last_step);
    free(all);
    pace->requested = pace->asked = pace->probing = false;
    pace->seconds = pace->waited = 0;
    pace->steps = 0;
    pace->window_start = lk_now();
    return status;
}

lk_status lk_pace_count_step(lk_pace *pace, int64_t step) {
    if (pace->interval == 0)
        return LK_OK;
    if (!pace->warm) {
        pace->warm = true;
        pace->window_start = lk_now();
    } else if (!pace->probing) {
        pace->steps++;
        pace->seconds += lk_now() - pace->time_mark;
        pace->waited += lk_seconds_waited() - pace->waited_mark;
    }
    lk_status status = LK_OK;
    if (pace->asked && pace->times_kernels && !pace->probing) {
        pace->probing = true;
        pace->kernel_seconds = 0;
        /* Ranks leave a shared graph only after a collective of their hosts. */
        status = lk_comm_agree(pace->comm, LK_OK);
    } else if (pace->asked) {
        status = compare(pace, step - pace->probing);
    }
    lk_pace_resume(pace);
    return status;
}

lk_status lk_pace_conclude(lk_pace *pace, int64_t step) {
    double device_is_known = pace->kernel_seconds > 0;
    if (pace->times_kernels && pace->steps > 0)
        LK_TRY(lk_comm_sum(pace->comm, comparing, &device_is_known, 1));
    if (pace->steps > 0 && (!pace->times_kernels || device_is_known > 0))
        LK_TRY(compare(pace, step));
    if (pace->lost_seconds > 0)
        lk_console_line(pace->console, "Slow ranks have cost this job %.1f s.", pace->lost_seconds);
    return LK_OK;
}
