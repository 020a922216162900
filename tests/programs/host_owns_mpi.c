/* A program that runs MPI itself, on 5 ranks. Two pairs train a model each while the fifth rank
 * stays out; then all is torn down and done again. */
#include "lockstep/lockstep.h"
#include "tests/support/ranks.h"

#include <math.h>
#include <mpi.h>

/* Gradient descent on the mean of (w - target)^2 over the ranks, whose least is the mean target. */
static double fit(lk_comm *comm, double target) {
    lk_tensor *gradient = lk_zeros(LK_SHAPE(1), LK_F64);
    double weight = 0;
    for (int step = 0; step < 50; step++) {
        REQUIRE_OK(lk_write(gradient, LK_F64, &(double){2 * (weight - target)}));
        REQUIRE_OK(lk_all_reduce(comm, gradient));
        weight -= 0.25 * lk_item(gradient) / lk_comm_size(comm);
    }
    lk_free(gradient);
    return weight;
}

static void train_in_pair(MPI_Comm pair, int rank) {
    /* The library's messages must not land in a receive of ours. */
    int word, arrived;
    MPI_Request open_receive;
    MPI_Irecv(&word, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, pair, &open_receive);

    lk_comm *comm = lk_comm_from_mpi(MPI_Comm_c2f(pair));
    REQUIRE(comm && lk_comm_size(comm) == 2 && lk_comm_rank(comm) == rank % 2);
    REQUIRE(fabs(fit(comm, rank) - (rank < 2 ? 0.5 : 2.5)) < 1e-12);
    lk_comm_free(comm);

    MPI_Test(&open_receive, &arrived, MPI_STATUS_IGNORE);
    REQUIRE(!arrived);
    MPI_Cancel(&open_receive);
    MPI_Wait(&open_receive, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    REQUIRE(!lk_comm_from_mpi(0));
    MPI_Init(&argc, &argv);
    int rank, ended;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    REQUIRE(!lk_comm_from_mpi(MPI_Comm_c2f(MPI_COMM_NULL)) && !lk_comm_from_mpi(123456));
    for (int round = 0; round < 2; round++) {
        MPI_Comm pair;
        MPI_Comm_split(MPI_COMM_WORLD, rank < 4 ? rank / 2 : MPI_UNDEFINED, 0, &pair);
        if (pair != MPI_COMM_NULL) {
            train_in_pair(pair, rank);
            MPI_Comm_free(&pair);
        }
    }
    lk_comm *world = lk_comm_world();
    REQUIRE(fabs(fit(world, rank) - 2) < 1e-12);
    lk_comm_free(world);
    MPI_Finalized(&ended);
    REQUIRE(!ended);
    MPI_Finalize();
    return 0;
}
