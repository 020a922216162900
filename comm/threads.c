/* Divides a node's cores among the ranks that may run on them. */
#include "comm/group.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The first hardware thread of the core that `cpu` belongs to. */
static int core_of(int cpu) {
    char path[96];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
    FILE *file = fopen(path, "re");
    int first = cpu;
    if (file && fscanf(file, "%d", &first) != 1)
        first = cpu;
    if (file)
        fclose(file);
    return first;
}

/* One bit per core: a second hardware thread only slows down a matrix product. */
static cpu_set_t cores_of(pid_t process) {
    cpu_set_t allowed, cores;
    CPU_ZERO(&cores);
    if (sched_getaffinity(process, sizeof allowed, &allowed) != 0)
        return cores;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed))
            CPU_SET(core_of(cpu), &cores);
    return cores;
}

/* The cores' worth of time that a container may use; 0 if there is no limit. */
static double container_quota(void) {
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
    double quota, period;
    bool limited = file && fscanf(file, "%lf %lf", &quota, &period) == 2 && period > 0;
    if (file)
        fclose(file);
    return limited ? quota / period : 0;
}

int lk_core_share(const cpu_set_t *cores, int count, int mine) {
    double share = 0;
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (!CPU_ISSET(core, &cores[mine]))
            continue;
        int users = 0;
        for (int rank = 0; rank < count; rank++)
            users += CPU_ISSET(core, &cores[rank]) != 0;
        share += 1.0 / users;
    }
    return share < 1 ? 1 : (int)(share + 1e-6);
}

/* mpirun binds by default, while its own process may use all that the job has. */
static void write_hint(const lk_comm *comm, const cpu_set_t *local, char *hint, size_t hint_size) {
    cpu_set_t used, offered = cores_of(getppid());
    CPU_ZERO(&used);
    for (int rank = 0; rank < comm->local_size; rank++)
        CPU_OR(&used, &used, &local[rank]);
    int cores = CPU_COUNT(&offered), each = cores / comm->local_size;
    double quota = container_quota();
    if (!getenv("OMPI_COMM_WORLD_SIZE") || each * comm->local_size <= CPU_COUNT(&used) ||
        (quota > 0 && quota <= CPU_COUNT(&used)))
        return;
    snprintf(hint, hint_size,
             "mpirun has bound the ranks to %d of this node's %d cores; to use them all, give it "
             "--map-by slot:PE=%d or --bind-to none",
             CPU_COUNT(&used), cores, each);
}

lk_status lk_comm_threads(lk_comm *comm, int *threads, char *hint, size_t hint_size) {
    LK_TRY(lk_comm_usable(comm));
    cpu_set_t mine = cores_of(0), *all = lk_allocate((size_t)comm->size, sizeof mine);
    lk_status status = lk_comm_agree(comm, all ? LK_OK : LK_OUT_OF_MEMORY);
    if (status == LK_OK)
        status = lk_comm_gather_all(comm, "dividing the cores", &mine, sizeof mine, all);
    if (status == LK_OK) {
        for (int rank = 0, local = 0; rank < comm->size; rank++)
            if (lk_comm_node(comm, rank) == lk_comm_node(comm, comm->rank))
                all[local++] = all[rank];
        *threads = lk_core_share(all, comm->local_size, comm->local_rank);
        double quota = container_quota() / comm->local_size;
        if (quota > 0 && quota < *threads)
            *threads = quota < 1 ? 1 : (int)quota;
        if (hint_size > 0) {
            hint[0] = '\0';
            write_hint(comm, all, hint, hint_size);
        }
    }
    free(all);
    return status;
}
