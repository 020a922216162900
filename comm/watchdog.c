#include "comm/watchdog.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

lk_status lk_watchdog_start(lk_comm *comm, MPI_Comm parent) {
    (void)comm, (void)parent;
    return LK_OK;
}

bool lk_watchdog_stop(lk_comm *comm) {
    return !comm->failure[0];
}

uint64_t lk_watchdog_note(lk_comm *comm, lk_lane lane, const char *what, uint64_t detail) {
    (void)comm, (void)lane;
    return XXH3_64bits_withSeed(what, strlen(what), detail);
}

lk_wait lk_wait_begin(lk_comm *comm, lk_lane lane, const char *what) {
    return (lk_wait){.comm = comm, .lane = lane, .what = what};
}

lk_status lk_wait_more(lk_wait *wait) {
    sched_yield();
    return lk_transports_poll(wait->comm);
}

lk_status lk_wait_request(lk_comm *comm, const char *what, int code, MPI_Request *request) {
    LK_TRY(lk_mpi_check(comm, what, code));
    lk_wait wait = lk_wait_begin(comm, LK_LANE_DIRECT, what);
    for (;;) {
        int done;
        LK_TRY(lk_mpi_check(comm, what, MPI_Test(request, &done, MPI_STATUS_IGNORE)));
        if (done)
            return LK_OK;
        LK_TRY(lk_wait_more(&wait));
    }
}

lk_status lk_comm_set_timeout(lk_comm *comm, double seconds) {
    (void)seconds;
    return comm ? LK_OK : lk_null_argument();
}

void lk_comm_heartbeat(lk_comm *comm) {
    (void)comm;
}

void lk_comm_abort(lk_comm *comm, int exit_status) {
    if (comm && comm->size > 1)
        MPI_Abort(comm->lane[LK_LANE_DIRECT], exit_status);
}
