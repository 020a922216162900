/* Inside a communicator; for the files of comm/ that call MPI. */
#ifndef LK_COMM_GROUP_H
#define LK_COMM_GROUP_H

#include "comm/transport.h"
#include "src/core/error.h"

#include <mpi.h>
#include <sched.h>

enum { LK_HOST_NAME = 64, LK_WHAT_NAME = 64, LK_FAILURE_BYTES = 768 };
/* The most that one MPI call carries. Counts then fit an int, and a slow link shows progress. */
enum { LK_PIECE_BYTES = 16 << 20 };

/* Collectives that the host waits for at once, and those that a transport queues. Each lane has its
 * own order and MPI communicator, so batch norm overtakes the gradients that are under way. */
typedef enum { LK_LANE_DIRECT, LK_LANE_QUEUED, LK_LANE_COUNT } lk_lane;
enum { LK_TAG_EXCHANGE, LK_TAG_RING };

typedef struct {
    char host[LK_HOST_NAME];
    int node; /* the lowest rank that shares its memory */
} lk_member;

struct lk_comm {
    int rank, size, local_rank, local_size;
    lk_member *members;
    MPI_Comm lane[LK_LANE_COUNT]; /* unused on one rank, as is the watchdog */
    struct lk_watchdog *watchdog;
    int64_t started[LK_LANE_COUNT]; /* collectives, ever */
    /* All that MPI sees of a host collective. After a failed wait it may still use this memory,
     * which is then never freed. */
    void *staging;
    size_t staging_bytes;
    bool holds_mpi;                 /* see lk_mpi_acquire */
    char failure[LK_FAILURE_BYTES]; /* once set, every collective fails with it */
    const char *own_failure; /* what this rank brings to lk_comm_agree, while it waits there */
    const char *transport_choice;
    lk_transport *transports;
    struct lk_mapping *mappings;
};

/* Starts MPI if a launcher asks for it. `*in_use` says whether it runs. `*held` says that the
 * library started it, and then needs one lk_mpi_release. */
lk_status lk_mpi_acquire(bool *in_use, bool *held);
/* The last release ends MPI, unless some rank may never get here. */
void lk_mpi_release(bool all_ranks_present);
/* This process's number according to the launcher; 0 without one. */
int lk_launcher_task(void);

/* Makes the communicator unusable on all ranks, and fails with `message` or an earlier one. */
lk_status lk_comm_break(lk_comm *comm, const char *message);
lk_status lk_comm_usable(const lk_comm *comm);
/* Turns an MPI error code into the thread's error. */
lk_status lk_mpi_check(lk_comm *comm, const char *what, int code);

/* Starts a collective in the direct lane: returns once all ranks have reached the same one. */
lk_status lk_comm_meet(lk_comm *comm, const char *what, uint64_t detail);
/* Also finds the least `*least` of all ranks, at no extra cost. */
lk_status lk_comm_meet_least(lk_comm *comm, const char *what, uint64_t detail, int64_t *least);

/* Threads for rank `mine` of the `count` on a node, given the cores that each may use. */
int lk_core_share(const cpu_set_t *cores, int count, int mine);

void lk_comm_unshare_all(lk_comm *comm);
/* Moves every transport along. Fails if one has. */
lk_status lk_transports_poll(lk_comm *comm);
/* Ends what is running on the GPUs, ahead of the end of the process. */
void lk_transports_abort(lk_comm *comm);
void lk_transports_free(lk_comm *comm);

static inline size_t lk_piece(size_t bytes_left) {
    return bytes_left < LK_PIECE_BYTES ? bytes_left : LK_PIECE_BYTES;
}

#endif
