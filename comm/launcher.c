/* Starts and ends MPI for programs that leave that to the library. */
#include "comm/group.h"
#include "comm/launch_environment.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int holders;
static bool started_here, abandoned;

int lk_launcher_task(void) {
    return lk_read_launch_environment().task;
}

static lk_status refuse_loners(lk_launch_environment launch) {
    char tasks[16] = "its";
    if (launch.tasks > 0)
        snprintf(tasks, sizeof tasks, "%d", launch.tasks);
#ifdef OPEN_MPI
    const char *advice = "srun --mpi=pmix, or the mpirun of the Open MPI";
#else
    const char *advice = "the srun --mpi=NAME (for MPICH, pmi2) or the mpiexec of the MPI";
#endif
    return lk_fail(LK_BAD_INPUT,
                   "the launcher started %s tasks, but MPI does not connect them, so each would "
                   "train alone; use %s that Lockstep was built with",
                   tasks, advice);
}

/* Any MPI may be tried, since it gives each task a world of its own if it cannot connect them. But
 * under srun Open MPI 4 aborts instead, unless it has PMIx or a component for Slurm's older ways.
 */
static bool is_worth_trying(lk_launch_environment launch) {
#ifdef OPEN_MPI
    if (strcmp(launch.variable, "PMI_ID") == 0) /* task 0 would not even learn of the others */
        return false;
    if (OMPI_MAJOR_VERSION >= 5 || !getenv("SLURM_STEP_NUM_TASKS") || getenv("PMIX_RANK") ||
        getenv("FLUX_JOB_ID") || getenv("OMPI_COMM_WORLD_RANK"))
        return true;
    /* This interface stays open: closing it before MPI_Init unloads what that needs. */
    int ignored;
    MPI_T_init_thread(MPI_THREAD_SERIALIZED, &ignored);
    return MPI_T_cvar_get_index("pmix_s1_major_version", &ignored) == MPI_SUCCESS ||
           MPI_T_cvar_get_index("pmix_s2_major_version", &ignored) == MPI_SUCCESS ||
           MPI_T_cvar_get_index("pmix_cray_major_version", &ignored) == MPI_SUCCESS;
#else
    (void)launch;
    return true;
#endif
}

static lk_status initialise(lk_launch_environment launch) {
    int provided, size;
    if (!is_worth_trying(launch))
        return refuse_loners(launch);
    if (MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided) != MPI_SUCCESS)
        return lk_fail(LK_FAILED, "MPI_Init failed");
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size > 1 || (launch.tasks == 0 && launch.task == 0))
        return LK_OK;
    MPI_Finalize();
    return refuse_loners(launch);
}

/* Each setting yields to the user's own, and is withdrawn once MPI has read it. */
static lk_status initialise_quickly(lk_launch_environment launch) {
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
    lk_status status = initialise(launch);
    for (size_t i = 0; i < LK_LENGTH(settings); i++)
        if (settings[i].apply)
            unsetenv(settings[i].name);
    return status;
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

/* When one rank exits early, MPICH's launcher kills the others in silence, and passes on its
 * status. glibc lets a handler replace that, and still runs the remaining ones. */
__attribute__((unused)) static void fail_early_exit(int status, void *process) {
    int ended;
    MPI_Finalized(&ended);
    if (status != 0 || ended || (intptr_t)process != getpid())
        return;
    fprintf(stderr, "lockstep: rank %d has exited without ending MPI; see lk_comm_free\n",
            lk_launcher_task());
    exit(1);
}

static lk_status start_if_launched(bool *in_use) {
    int running, ended;
    MPI_Initialized(&running);
    MPI_Finalized(&ended);
    *in_use = running && !ended;
    lk_launch_environment launch = lk_read_launch_environment();
    if (*in_use || launch.tasks == 1)
        return LK_OK;
    if (ended)
        return lk_fail(LK_BAD_INPUT, "MPI has been ended and cannot start again; to set up twice, "
                                     "keep one communicator or call MPI_Init yourself");
    LK_TRY(initialise_quickly(launch));
    hurry_launcher_link();
#ifndef OPEN_MPI /* whose launcher does this itself */
    on_exit(fail_early_exit, (void *)(intptr_t)getpid());
#endif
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
