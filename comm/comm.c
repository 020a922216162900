/* Making and freeing a communicator: the top of this folder. Nothing else in it calls here. */
#include "comm/watchdog.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static lk_comm *new_comm(int rank, int size) {
    lk_comm *comm = lk_allocate(1, sizeof *comm);
    lk_member *members = lk_allocate((size_t)size, sizeof *members);
    if (!comm || !members) {
        free(comm);
        free(members);
        return NULL;
    }
    *comm = (lk_comm){.rank = rank,
                      .size = size,
                      .local_size = 1,
                      .members = members,
                      .lane = {MPI_COMM_NULL, MPI_COMM_NULL},
                      .transport_choice = "auto"};
    gethostname(members[rank].host, LK_HOST_NAME - 1);
    return comm;
}

static lk_status meet_members(lk_comm *comm) {
    const char *what = "finding the ranks of each node";
    MPI_Comm direct = comm->lane[LK_LANE_DIRECT], node;
    LK_TRY(lk_mpi_check(
        comm, what, MPI_Comm_split_type(direct, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node)));
    MPI_Comm_rank(node, &comm->local_rank);
    MPI_Comm_size(node, &comm->local_size);
    comm->members[comm->rank].node = comm->rank;
    int code = MPI_Bcast(&comm->members[comm->rank].node, 1, MPI_INT, 0, node);
    MPI_Comm_free(&node);
    LK_TRY(lk_mpi_check(comm, what, code));
    return lk_mpi_check(comm, what,
                        MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, comm->members, sizeof(lk_member),
                                      MPI_BYTE, direct));
}

static lk_status connect_ranks(lk_comm *comm, MPI_Comm parent) {
    for (int lane = 0; lane < LK_LANE_COUNT; lane++) {
        LK_TRY(lk_mpi_check(comm, "MPI_Comm_dup", MPI_Comm_dup(parent, &comm->lane[lane])));
        MPI_Comm_set_errhandler(comm->lane[lane], MPI_ERRORS_RETURN);
    }
    LK_TRY(meet_members(comm));
    return lk_watchdog_start(comm, comm->lane[LK_LANE_DIRECT]);
}

static lk_comm *duplicate(MPI_Comm parent, bool holds_mpi) {
    int rank, size;
    MPI_Comm_rank(parent, &rank);
    MPI_Comm_size(parent, &size);
    lk_comm *comm = new_comm(rank, size);
    if (comm && (size == 1 || connect_ranks(comm, parent) == LK_OK)) {
        comm->holds_mpi = holds_mpi;
        return comm;
    }
    if (comm)
        free(comm->members);
    free(comm);
    if (holds_mpi)
        lk_mpi_release(false);
    return NULL;
}

lk_comm *lk_comm_self(void) {
    return new_comm(0, 1);
}

lk_comm *lk_comm_world(void) {
    bool in_use, held;
    if (lk_mpi_acquire(&in_use, &held) != LK_OK)
        return NULL;
    return in_use ? duplicate(MPI_COMM_WORLD, held) : lk_comm_self();
}

/* MPICH finds a handle invalid only when it is used, and raises that on a predefined communicator,
 * which by default aborts. */
static bool try_test_inter(MPI_Comm parent, int *between_groups) {
    MPI_Comm predefined[] = {MPI_COMM_WORLD, MPI_COMM_SELF};
    MPI_Errhandler earlier[LK_LENGTH(predefined)];
    for (size_t i = 0; i < LK_LENGTH(predefined); i++) {
        MPI_Comm_get_errhandler(predefined[i], &earlier[i]);
        MPI_Comm_set_errhandler(predefined[i], MPI_ERRORS_RETURN);
    }
    int code = MPI_Comm_test_inter(parent, between_groups);
    for (size_t i = 0; i < LK_LENGTH(predefined); i++) {
        MPI_Comm_set_errhandler(predefined[i], earlier[i]);
        MPI_Errhandler_free(&earlier[i]);
    }
    return code == MPI_SUCCESS;
}

lk_comm *lk_comm_from_mpi(int fortran_handle) {
    int running, ended, between_groups;
    MPI_Initialized(&running);
    MPI_Finalized(&ended);
    if (!running || ended)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_comm_from_mpi: MPI is not running");
    MPI_Comm parent = MPI_Comm_f2c(fortran_handle);
    if (!parent || parent == MPI_COMM_NULL || !try_test_inter(parent, &between_groups))
        return LK_FAIL_NULL(LK_BAD_INPUT,
                            "lk_comm_from_mpi: %d is not a communicator's handle from MPI_Comm_c2f",
                            fortran_handle);
    if (between_groups)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_comm_from_mpi: an intercommunicator cannot be used");
    bool in_use, held;
    return lk_mpi_acquire(&in_use, &held) == LK_OK ? duplicate(parent, held) : NULL;
}

/* Returns whether all ranks came. If not, requests may be pending, so MPI's objects are left. */
static bool disconnect_ranks(lk_comm *comm) {
    int ended;
    MPI_Finalized(&ended);
    if (ended)
        lk_comm_break(comm, "MPI was ended before lk_comm_free");
    /* It is rank 0 that reports a failure, but this call cannot return one. */
    if (!comm->failure[0] && lk_comm_meet(comm, "lk_comm_free", 0) != LK_OK && comm->rank == 0)
        lk_watchdog_end_job(comm);
    lk_transports_free(comm);
    if (!lk_watchdog_stop(comm) || comm->failure[0])
        return false;
    for (int lane = 0; lane < LK_LANE_COUNT; lane++)
        MPI_Comm_free(&comm->lane[lane]);
    return true;
}

void lk_comm_free(lk_comm *comm) {
    if (!comm)
        return;
    /* Callers free on their way out of a failure, and still want its message. */
    lk_status earlier = lk_error_status();
    char message[2048];
    snprintf(message, sizeof message, "%s", lk_error());

    bool all_came = comm->size == 1 || disconnect_ranks(comm);
    lk_transports_free(comm);
    lk_comm_unshare_all(comm);
    if (comm->holds_mpi)
        lk_mpi_release(all_came);
    if (all_came)
        free(comm->staging);
    free(comm->members);
    free(comm);
    if (earlier != LK_OK)
        lk_fail(earlier, "%s", message);
}
