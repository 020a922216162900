/* A failure that leaves the ranks out of step. */
#include "comm/watchdog.h"

#include <stdio.h>

lk_status lk_comm_break(lk_comm *comm, const char *message) {
    if (!comm->failure[0]) {
        snprintf(comm->failure, sizeof comm->failure, "%s", message);
        lk_watchdog_announce(comm);
    }
    lk_transports_abort(comm);
    return lk_comm_usable(comm);
}

lk_status lk_mpi_check(lk_comm *comm, const char *what, int code) {
    if (code == MPI_SUCCESS)
        return LK_OK;
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, text, &length);
    lk_fail(LK_FAILED, "%s failed on rank %d: %s", what, comm->rank, text);
    return lk_comm_break(comm, lk_error());
}
