/* A simulation that trains its own surrogate as it runs, and then uses it.
 *
 *   mpirun -np 2 heat_surrogate heat
 *
 * The solver spreads heat around a ring, in small explicit steps. The surrogate learns to leap
 * over several of them at once. The program owns MPI and the arrays; Lockstep is a guest.
 * docs/tutorial-embedding.md walks through it. */
#include <lockstep/lockstep.h>

#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Heat travels one cell a step, so a leap of a cell depends on a window of its neighbours. */
enum { CELLS = 256, LEAP = 8, WINDOW = 2 * LEAP + 1 };
static const double rate = 0.25; /* diffusivity * time step / cell width^2 */

/* This rank's arc of the ring: cell i is u[LEAP + i], between copies of the neighbours' cells. */
typedef struct {
    int rank, ranks, first, cells;
    double u[LEAP + CELLS + LEAP];
} arc;

static void exchange_halos(arc *a) {
    int left = (a->rank + a->ranks - 1) % a->ranks, right = (a->rank + 1) % a->ranks;
    MPI_Sendrecv(a->u + LEAP, LEAP, MPI_DOUBLE, left, 0, a->u + LEAP + a->cells, LEAP, MPI_DOUBLE,
                 right, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(a->u + a->cells, LEAP, MPI_DOUBLE, right, 1, a->u, LEAP, MPI_DOUBLE, left, 1,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void solve(arc *a, int steps) {
    double *u = a->u + LEAP, next[CELLS];
    for (int step = 0; step < steps; step++) {
        exchange_halos(a);
        for (int i = 0; i < a->cells; i++)
            next[i] = u[i] + rate * (u[i - 1] - 2 * u[i] + u[i + 1]);
        memcpy(u, next, (size_t)a->cells * sizeof *u);
    }
}

/* Random heating and cooling, alike on any number of ranks, keeps the ring from going flat. */
static void stir(arc *a) {
    for (int i = -a->first; i < CELLS - a->first; i++) {
        double heat = 2 * drand48() - 1;
        if (i >= 0 && i < a->cells)
            a->u[LEAP + i] = 0.5 * a->u[LEAP + i] + heat;
    }
}

/* The solver's own memory as a tensor, with no copy. Row i is the window around cell i: the
 * strides make the rows overlap. */
static lk_tensor *windows_of(arc *a) {
    return lk_wrap(lk_cpu(), LK_SHAPE(a->cells, WINDOW), (int64_t[]){1, 1}, LK_F64, a->u, NULL,
                   NULL);
}

static lk_tensor *cells_of(arc *a) {
    return lk_wrap(lk_cpu(), LK_SHAPE(a->cells, 1), NULL, LK_F64, a->u + LEAP, NULL, NULL);
}

/* This equation is linear, so one layer is enough. train_mlp.c shows a deeper model. */
static lk_tensor *forward(void *layer, lk_tensor *windows) {
    return lk_forward(layer, windows);
}

/* Returns an exit status. No call needs a check of its own: lk_trainer_finish reports a failure. */
static int simulate_and_train(arc *a, lk_comm *comm, char *folder) {
    char *flags[] = {"heat", "--out", folder, "--steps=1000", "--lr=0.01", "--schedule=cosine"};
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    options.comm = comm; /* makes the trainer a guest */
    lk_trainer *trainer = lk_trainer_new(sizeof flags / sizeof *flags, flags, &options);

    lk_task task = LK_TASK;
    task.forward = forward;
    task.context = lk_linear_layer(lk_trainer_model(trainer), "leap", WINDOW, 1);
    task.replay = true;
    lk_status status = lk_trainer_start(trainer, &task);

    arc before = *a;
    lk_tensor *x = windows_of(&before), *y = cells_of(a);
    const lk_progress *progress = lk_trainer_progress(trainer);
    while (status == LK_OK && !progress->finished) {
        stir(a);
        exchange_halos(a);
        before = *a;
        solve(a, LEAP);
        status = lk_trainer_feed(trainer, x, y); /* one step, on the cells of all ranks */
    }
    lk_free(x);
    lk_free(y);
    return lk_trainer_finish(trainer);
}

/* The saved model stands in for the solver. It needs the file alone, not `forward`. */
static lk_status leap_with_surrogate(arc *a, const char *folder, int leaps) {
    lk_predictor *surrogate = lk_predictor_load(folder);
    lk_pool *pool = lk_pool_new();
    lk_pool_enter(pool);
    for (int leap = 0; leap < leaps; leap++) {
        exchange_halos(a);
        lk_assign(cells_of(a), lk_predict(surrogate, windows_of(a)));
        lk_pool_clear(pool);
    }
    lk_pool_free(pool);
    lk_predictor_free(surrogate);
    return lk_error_status();
}

/* A wave, which it never saw in training, must fade as exp(-rate * k^2 * steps). */
static int try_on_a_wave(arc *a, lk_comm *comm, const char *folder) {
    const int leaps = 20;
    const double k = 4 * 2 * acos(-1) / CELLS;
    for (int i = 0; i < a->cells; i++)
        a->u[LEAP + i] = cos(k * (a->first + i));
    arc solved = *a;
    solve(&solved, leaps * LEAP);
    if (lk_comm_agree(comm, leap_with_surrogate(a, folder, leaps)) != LK_OK) {
        fprintf(stderr, "%s\n", lk_error());
        return 1;
    }
    if (a->rank == 0)
        printf("theory    %.4f\nsolver    %.4f\nsurrogate %.4f\n",
               exp(-rate * k * k * leaps * LEAP), solved.u[LEAP], a->u[LEAP]);
    return 0;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    arc a = {0};
    MPI_Comm_rank(MPI_COMM_WORLD, &a.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &a.ranks);
    a.first = CELLS * a.rank / a.ranks;
    a.cells = CELLS * (a.rank + 1) / a.ranks - a.first;

    int exit_status = 2;
    lk_comm *comm = lk_comm_from_mpi(MPI_Comm_c2f(MPI_COMM_WORLD));
    if (comm && argc == 2 && argv[1][0] != '-' && a.ranks <= CELLS / LEAP)
        exit_status = simulate_and_train(&a, comm, argv[1]);
    else if (a.rank == 0)
        fprintf(stderr, "Usage: heat_surrogate FOLDER, on up to %d ranks\n", CELLS / LEAP);
    if (exit_status == 0)
        exit_status = try_on_a_wave(&a, comm, argv[1]);
    lk_comm_free(comm);
    MPI_Finalize();
    return exit_status;
}
