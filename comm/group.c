/* Who is in a communicator, and whether it can still be used: the bottom of this folder. */
#include "comm/group.h"

lk_status lk_comm_usable(const lk_comm *comm) {
    if (!comm)
        return lk_null_argument();
    return comm->failure[0] ? lk_fail(LK_FAILED, "%s", comm->failure) : LK_OK;
}

/* Without a communicator the launcher's number still picks one process to report the failure. */
int lk_comm_rank(const lk_comm *comm) {
    return comm ? comm->rank : lk_launcher_task();
}

int lk_comm_size(const lk_comm *comm) {
    return comm ? comm->size : 1;
}

int lk_comm_local_rank(const lk_comm *comm) {
    return comm ? comm->local_rank : 0;
}

int lk_comm_local_size(const lk_comm *comm) {
    return comm ? comm->local_size : 1;
}

const char *lk_comm_host(const lk_comm *comm, int rank) {
    return comm && rank >= 0 && rank < comm->size ? comm->members[rank].host : "";
}

int lk_comm_node(const lk_comm *comm, int rank) {
    return comm->members[rank].node;
}

void lk_comm_split_rows(const lk_comm *comm, int64_t rows, int64_t *first, int64_t *count) {
    int64_t rank = comm ? comm->rank : 0, size = lk_comm_size(comm);
    int64_t each = lk_max64(rows, 0) / size, extra = lk_max64(rows, 0) % size;
    if (first)
        *first = rank * each + lk_min64(rank, extra);
    if (count)
        *count = each + (rank < extra);
}
