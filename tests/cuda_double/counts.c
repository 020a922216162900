/* What a run has cost, for tests that count. */
#include "tests/cuda_double/double.h"

#include <mpi.h>
#include <stdio.h>

struct double_counts double_counts;

/* Every collective of the hosts begins with one. */
__attribute__((visibility("default"))) int MPI_Iallreduce(const void *sendbuf, void *recvbuf,
                                                          int count, MPI_Datatype datatype,
                                                          MPI_Op op, MPI_Comm comm,
                                                          MPI_Request *request) {
    double_counts.meetings++;
    return PMPI_Iallreduce(sendbuf, recvbuf, count, datatype, op, comm, request);
}

__attribute__((destructor)) static void write_counts(void) {
    const char *name = getenv("CUDA_DOUBLE_COUNTS");
    if (!name)
        return;
    char path[4096];
    snprintf(path, sizeof path, "%s.%ld", name,
             double_setting("OMPI_COMM_WORLD_RANK", double_setting("PMI_RANK", 0)));
    FILE *file = fopen(path, "we");
    DEMAND(file);
    const struct double_counts *c = &double_counts;
    fprintf(file,
            "graph_launches %ld\nkernels_beside %ld\ngroups_issued %ld\ngroups_run %ld\n"
            "meetings %ld\n",
            c->graph_launches, c->kernels_beside, c->groups_issued, c->groups_run, c->meetings);
    fclose(file);
}
