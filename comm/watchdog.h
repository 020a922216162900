/* No rank ever blocks inside MPI while it waits for another. It polls, and between polls the
 * watchdog finds ranks that are missing or have gone another way. It needs no thread or socket. */
#ifndef LK_COMM_WATCHDOG_H
#define LK_COMM_WATCHDOG_H

#include "comm/group.h"

/* Collective. Talks over its own duplicate of `parent`. */
lk_status lk_watchdog_start(lk_comm *comm, MPI_Comm parent);
/* Collective, but gives up after a few seconds. Says whether all ranks came. */
bool lk_watchdog_stop(lk_comm *comm);

/* Counts a collective that this rank starts. `detail` is what all ranks must agree on, such as its
 * size. Returns a hash of the two. */
uint64_t lk_watchdog_note(lk_comm *comm, lk_lane lane, const char *what, uint64_t detail);

typedef struct {
    lk_comm *comm;
    lk_lane lane;
    const char *what;
    double since; /* the last sign of progress */
    double next_report, roll_call;
} lk_wait;

lk_wait lk_wait_begin(lk_comm *comm, lk_lane lane, const char *what);
/* Call after each poll that found the work unfinished. Past the time limit it ends the job. */
lk_status lk_wait_more(lk_wait *wait);
/* Waits in the direct lane for a request, given the error code of the call that made it. */
lk_status lk_wait_request(lk_comm *comm, const char *what, int code, MPI_Request *request);

#endif
