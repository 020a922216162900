/* No rank blocks inside MPI while it waits for another. It polls, and between polls the watchdog
 * finds ranks that are missing or have gone another way. It needs no thread or socket.
 *
 * Once a wait has grown long, the lowest waiting rank calls the roll again and again. Ranks answer
 * from their own waits and from lk_comm_heartbeat. */
#ifndef LK_COMM_WATCHDOG_H
#define LK_COMM_WATCHDOG_H

#include "comm/group.h"

/* Collective. Talks over its own duplicate of `parent`. */
lk_status lk_watchdog_start(lk_comm *comm, MPI_Comm parent);
/* Collective, unless the communicator has failed. Says whether all ranks came. */
bool lk_watchdog_stop(lk_comm *comm);
/* Sends the communicator's failure to the other ranks, whose waits then fail with it. It goes
 * by way of rank 0, which reports failures, so that no rank exits before rank 0 knows why. */
void lk_watchdog_announce(lk_comm *comm);
/* Prints the communicator's failure and ends every rank, if a time limit has asked for that. */
void lk_watchdog_end_job(lk_comm *comm);

typedef struct {
    lk_comm *comm;
    lk_lane lane;
    const char *what;
    int64_t needs; /* it cannot end before every rank has started so many collectives of its lane */
    double began, last_look, last_poll; /* on the monotonic clock; 0 before the first poll */
    bool watched;
} lk_wait;

/* For all that this rank has started in the lane. Begin anew after any sign of progress. */
static inline lk_wait lk_wait_begin(lk_comm *comm, lk_lane lane, const char *what) {
    return (lk_wait){.comm = comm, .lane = lane, .what = what, .needs = comm->started[lane]};
}

/* Call after each poll that found the work unfinished. Past the time limit it ends the job. */
lk_status lk_wait_more(lk_wait *wait);
/* Waits in the direct lane for a request, given the error code of the call that made it. */
lk_status lk_wait_request(lk_comm *comm, const char *what, int code, MPI_Request *request);

/* Where a rank is, as it tells the others. */
typedef struct {
    char what[LK_WHAT_NAME]; /* empty: at work of its own */
    char cause[256];         /* a failure of its own that it is trying to tell of */
    int64_t started[LK_LANE_COUNT], needs;
    lk_lane lane;
    double waited;
} lk_position;

lk_position lk_position_of(const lk_wait *wait);
/* Breaks the communicator, with a message that says where the two ranks are. */
lk_status lk_report_divergence(lk_comm *comm, int rank, const lk_position *position, int other,
                               const lk_position *others_position);

#endif
