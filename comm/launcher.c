/* Recognises the launcher, and starts and ends MPI for programs that leave that to the library. */
#include "comm/group.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int holders;
static bool started_here, abandoned;

/* The first of these variables that is set, or -1. */
static int first_number(const char *const *names) {
    for (; *names; names++)
        if (getenv(*names))
            return (int)strtol(getenv(*names), NULL, 10);
    return -1;
}

/* Slurm comes last, because under mpirun its numbers are those of mpirun's helpers. SLURM_NTASKS
 * is of no use: a plain process inside an allocation has it too. */
static int launcher_tasks(void) {
    int tasks = first_number((const char *[]){"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", NULL});
    if (tasks >= 0 || getenv("SLURM_PTY_PORT")) /* the shell of srun --pty is one process */
        return tasks;
    return first_number((const char *[]){"SLURM_STEP_NUM_TASKS", NULL});
}

static int connected_task(void) {
    return first_number(
        (const char *[]){"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID", NULL});
}

int lk_launcher_task(void) {
    if (connected_task() >= 0)
        return connected_task();
    return launcher_tasks() > 1 && getenv("SLURM_PROCID")
               ? first_number((const char *[]){"SLURM_PROCID", NULL})
               : 0;
}

static lk_status refuse_loners(int tasks) {
    return lk_fail(LK_BAD_INPUT,
                   "the launcher started %d tasks, but MPI does not connect them, so each would "
                   "train alone; use srun --mpi=pmix, or the mpirun of the MPI that Lockstep was "
                   "built with",
                   tasks);
}

/* Each setting yields to the user's own, and is withdrawn once MPI has read it. */
static int initialise_quickly(void) {
    bool omni_path = access("/sys/class/infiniband", F_OK) == 0 || access("/dev/ipath", F_OK) == 0;
    struct {
        const char *name, *value;
        bool apply;
    } settings[] = {
        /* hwloc's probe loads every OpenCL driver, and PoCL's takes over SIGUSR1. */
        {"HWLOC_COMPONENTS", "-opencl", true},
        /* These two libraries take 0.1 s each to find that their adapters are absent. */
        {"OMPI_MCA_mtl", "^psm,psm2,ofi",
         !omni_path && access("/sys/class/cxi", F_OK) != 0 && !getenv("OMPI_MCA_pml")},
    };
    for (size_t i = 0; i < LK_LENGTH(settings); i++) {
        settings[i].apply &= !getenv(settings[i].name);
        if (settings[i].apply)
            setenv(settings[i].name, settings[i].value, 0);
    }
    int provided;
    int code = MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided);
    for (size_t i = 0; i < LK_LENGTH(settings); i++)
        if (settings[i].apply)
            unsetenv(settings[i].name);
    return code;
}

/* PMIx leaves Nagle's algorithm on for its link to the launcher, which stalls MPI_Finalize for
 * 40 ms. The link is among the first descriptors, and the launcher has named its port. */
static void hurry_launcher_link(void) {
    const char *address = getenv("PMIX_SERVER_URI2");
    const char *port = address ? strrchr(address, ':') : NULL;
    for (int file = 3; port && file < 64; file++) {
        struct sockaddr_in peer = {0};
        socklen_t length = sizeof peer;
        if (getpeername(file, (struct sockaddr *)&peer, &length) == 0 &&
            peer.sin_family == AF_INET && ntohs(peer.sin_port) == strtol(port + 1, NULL, 10))
            setsockopt(file, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    }
}

static lk_status start_if_launched(bool *in_use) {
    int running, ended, size, tasks = launcher_tasks();
    MPI_Initialized(&running);
    MPI_Finalized(&ended);
    *in_use = running && !ended;
    if (*in_use || tasks == 1 || (tasks < 0 && connected_task() < 0))
        return LK_OK;
    if (ended)
        return lk_fail(LK_BAD_INPUT, "MPI has been ended and cannot start again; to set up twice, "
                                     "keep one communicator or call MPI_Init yourself");
    if (connected_task() < 0) /* MPI_Init would abort */
        return refuse_loners(tasks);
    if (initialise_quickly() != MPI_SUCCESS)
        return lk_fail(LK_FAILED, "MPI_Init failed");
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size == 1 && tasks > 1) {
        MPI_Finalize();
        return refuse_loners(tasks);
    }
    hurry_launcher_link();
    *in_use = started_here = true;
    return LK_OK;
}

lk_status lk_mpi_acquire(bool *in_use, bool *held) {
    pthread_mutex_lock(&lock);
    lk_status status = start_if_launched(in_use);
    *held = status == LK_OK && *in_use && started_here;
    holders += *held;
    pthread_mutex_unlock(&lock);
    return status;
}

void lk_mpi_release(bool all_ranks_present) {
    pthread_mutex_lock(&lock);
    abandoned |= !all_ranks_present;
    int ended;
    MPI_Finalized(&ended);
    /* MPI_Finalize waits for every rank. Leaving it out makes the launcher end the others. */
    if (--holders == 0 && !abandoned && !ended)
        MPI_Finalize();
    pthread_mutex_unlock(&lock);
}
