/* The trainer as a guest in a host that owns MPI and has its own process-wide settings.
 *
 *   guest pairs          on 5 ranks: two pairs train a model each, twice over
 *   guest manners DATA   with traps, handlers, a locale and an HDF5 file; none may be disturbed */
#include "lockstep/lockstep.h"
#include "tests/support/ranks.h"

#include <fenv.h>
#include <hdf5.h>
#include <locale.h>
#include <math.h>
#include <mpi.h>
#include <omp.h>
#include <signal.h>
#include <string.h>

#define BEGIN(comm, ...) begin(comm, (char *[]){"host", __VA_ARGS__, NULL})
static lk_trainer *begin(lk_comm *comm, char **argv) {
    int argc = 0;
    while (argv[argc])
        argc++;
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    options.comm = comm;
    return lk_trainer_new(argc, argv, &options);
}

static lk_status start(lk_trainer *trainer, lk_tensor *(*forward)(void *, lk_tensor *),
                       void *context) {
    lk_task task = LK_TASK;
    task.forward = forward;
    task.context = context;
    task.replay = true;
    return lk_trainer_start(trainer, &task);
}

static lk_tensor *scale(void *weight, lk_tensor *x) {
    return lk_mul(x, weight);
}

static lk_tensor *start_scaling(lk_trainer *trainer) {
    lk_tensor *w =
        lk_model_parameter(lk_trainer_model(trainer), "w", lk_zeros(LK_SHAPE(1), LK_F32));
    start(trainer, scale, w);
    return w;
}

static lk_tensor *rows_of(int64_t rows, double value) {
    return lk_full(LK_SHAPE(rows, 1), LK_F64, value);
}

/* Each step halves the gap from the weight to the mean target. Rank r has r + 1 rows, of target r.
 * The second round continues from the first's checkpoint. */
static void train_in_pair(MPI_Comm pair, int rank, int round) {
    char *folder = rank < 2 ? "pair0" : "pair1";
    int steps = rank < 2 ? 2 : 3;
    double mean = rank < 2 ? 2.0 / 3 : 18.0 / 7;
    double expected = mean * (1 - pow(0.5, steps * (round + 1)));
    lk_comm *comm = lk_comm_from_mpi(MPI_Comm_c2f(pair));
    lk_trainer *trainer = BEGIN(comm, "--quiet", "--optimizer=sgd", "--lr=0.25", "--out", folder);
    lk_tensor *weight = start_scaling(trainer);

    /* One rank's bad rows are an error on both, and cost nothing. */
    REQUIRE(lk_trainer_feed(trainer, rows_of(1, 1), rows_of(1 + rank % 2, 1)) == LK_BAD_INPUT);
    REQUIRE(strstr(lk_error(), "their rows must match"));
    for (int step = 0; step < steps; step++)
        REQUIRE_OK(lk_trainer_feed(trainer, rows_of(rank + 1, 1), rows_of(rank + 1, rank)));
    REQUIRE(fabs(lk_item(weight) - expected) < 1e-6);
    REQUIRE(lk_trainer_finish(trainer) == 0);
    lk_comm_free(comm);

    lk_predictor *saved = lk_predictor_load(folder);
    REQUIRE(fabs(lk_item(lk_predict(saved, rows_of(1, 2))) - 2 * expected) < 1e-6);
    lk_predictor_free(saved);
}

static void train_pairs(void) {
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int round = 0; round < 2; round++) {
        MPI_Comm pair;
        MPI_Comm_split(MPI_COMM_WORLD, rank < 4 ? rank / 2 : MPI_UNDEFINED, 0, &pair);
        if (pair != MPI_COMM_NULL) {
            train_in_pair(pair, rank, round);
            MPI_Comm_free(&pair);
        }
    }
}

enum { THREADS = 3, TRAPS = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW };
static const int handled[] = {SIGTERM, SIGINT, SIGUSR1, SIGUSR2, SIGXFSZ, SIGPIPE, SIGALRM};
static hid_t host_file;
static int hdf5_errors_printed;

static void handle(int number) {
    (void)number;
}

static herr_t count_hdf5_error(hid_t stack, void *count) {
    (void)stack;
    ++*(int *)count;
    return 0;
}

static void settle_host(void) {
    for (size_t i = 0; i < sizeof handled / sizeof *handled; i++)
        signal(handled[i], handle);
    REQUIRE(setlocale(LC_ALL, ""));
    H5Eset_auto2(H5E_DEFAULT, count_hdf5_error, &hdf5_errors_printed);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_fapl_core(access, 1024, false);
    host_file = H5Fcreate("host.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access);
    H5Pclose(access);
    omp_set_num_threads(THREADS);
    feenableexcept(TRAPS); /* threads inherit these as they start */
    fesetround(FE_UPWARD);
}

static void check_thread(void) {
    volatile float tiny = 0x1p-126f, half = 0.5f;
#ifdef __x86_64__
    REQUIRE((~__builtin_ia32_stmxcsr() >> 7 & FE_ALL_EXCEPT) == TRAPS);
#endif
    REQUIRE(fegetexcept() == TRAPS && fegetround() == FE_UPWARD);
    REQUIRE(tiny * half > 0); /* not flushed to zero */
}

/* Also restarts the two generators, which must be where the last call left them. */
static void check_host(void) {
    static long next_rand = -1, next_rand48;
    REQUIRE(next_rand < 0 || (rand() == next_rand && lrand48() == next_rand48)); // NOLINT
    for (int pass = 0; pass < 2; pass++) {
        srand(7); // NOLINT
        srand48(7);
        if (pass == 0)
            next_rand = rand(), next_rand48 = lrand48(); // NOLINT
    }
    for (size_t i = 0; i < sizeof handled / sizeof *handled; i++)
        REQUIRE(signal(handled[i], handle) == handle);
    char half[8];
    snprintf(half, sizeof half, "%.1f", 0.5);
    REQUIRE(strcmp(half, "0,5") == 0 && uselocale(0) == LC_GLOBAL_LOCALE);
    H5E_auto2_t printer;
    void *printer_data;
    H5Eget_auto2(H5E_DEFAULT, &printer, &printer_data);
    REQUIRE(printer == count_hdf5_error && hdf5_errors_printed == 0);
    REQUIRE(H5Iis_valid(host_file) > 0 && H5Fget_obj_count(H5F_OBJ_ALL, H5F_OBJ_ALL) == 1);
    REQUIRE(omp_get_max_threads() == THREADS);
#pragma omp parallel
    check_thread();
}

typedef struct {
    lk_layer *convolution, *norm, *hidden, *last;
} network;

/* Large enough for its kernels to use threads. */
static lk_tensor *classify(void *context, lk_tensor *x) {
    const network *net = context;
    x = lk_forward_fused(net->norm, lk_forward(net->convolution, x), LK_NONE, LK_RELU);
    x = lk_flatten(lk_max_pool(x, LK_SHAPE(2), LK_SCALAR, LK_SCALAR));
    x = lk_dropout(lk_forward_fused(net->hidden, x, LK_NONE, LK_GELU), 0.25);
    return lk_forward(net->last, lk_mul_scalar(lk_tanh(x), 0.5));
}

static void start_network(lk_trainer *trainer, network *net, int64_t outputs) {
    lk_model *model = lk_trainer_model(trainer);
    *net =
        (network){lk_convolution_layer(model, "convolution", 3, 16, LK_SHAPE(3, 3), NULL),
                  lk_batch_norm_layer(model, "norm", 16), lk_linear_layer(model, "hidden", 400, 65),
                  lk_linear_layer(model, "last", 65, outputs)};
    REQUIRE_OK(start(trainer, classify, net));
    check_host();
}

static lk_tensor *images(int64_t rows) {
    return lk_normal(LK_SHAPE(rows, 3, 12, 12), LK_F64, 0, 1);
}

/* The saved model gives what the live one does, although the locale has a decimal comma. */
static void finish_and_predict(lk_trainer *trainer, network *net, const char *folder) {
    lk_tensor *x = lk_cast(images(33), LK_F32);
    lk_eval_begin();
    lk_tensor *live = lk_detach(classify(net, x));
    lk_eval_end();
    bool standardized = strcmp(lk_trainer_flag(trainer, "standardize"), "on") == 0;
    REQUIRE(lk_trainer_finish(trainer) == 0);
    lk_predictor *saved = lk_predictor_load(folder);
    double gap = lk_item(lk_max(lk_abs(lk_sub(lk_predict(saved, x), live))));
    REQUIRE(isfinite(gap) && (standardized || gap < 1e-4));
    lk_predictor_free(saved);
    check_host();
}

static void train_on_file(lk_comm *comm, char *data, char *epochs, int64_t steps) {
    lk_trainer *trainer = BEGIN(comm, "--data", data, "--out=file", "--epochs", epochs,
                                "--batch=32", "--holdout=0.25", "--standardize", "--threads=2",
                                "--profile", "--clip-norm=0.5", "--log-every=1", "--patience=9");
    network net;
    REQUIRE(lk_trainer_data(trainer, 0));
    start_network(trainer, &net, 4);
    while (lk_trainer_step(trainer))
        check_host();
    const lk_progress *progress = lk_trainer_progress(trainer);
    REQUIRE(progress->step == steps && progress->test_loss > 0);
    finish_and_predict(trainer, &net, "file");
}

static void train_on_arrays(lk_comm *comm, char *optimizer) {
    lk_trainer *trainer = BEGIN(comm, "--out", optimizer, "--optimizer", optimizer, "--steps=4",
                                "--schedule=cosine", "--warmup=1", "--clip-norm=0.5",
                                "--log-every=1", "--threads=3", "--checkpoint-every=2");
    network net;
    start_network(trainer, &net, 1);
    int64_t rows[] = {0, 40, lk_comm_rank(comm) ? 0 : 7, 40};
    for (int step = 0; step < 4; step++)
        REQUIRE_OK(lk_trainer_feed(trainer, images(rows[step]), rows_of(rows[step], 1)));
    finish_and_predict(trainer, &net, optimizer);
}

/* A perfect model has a loss and a gradient of zero. */
static void train_on_nothing_to_learn(lk_comm *comm) {
    lk_trainer *trainer = BEGIN(comm, "--clip-norm=1", "--out=perfect", "--profile");
    lk_tensor *weight = start_scaling(trainer);
    REQUIRE_OK(lk_trainer_save(trainer));
    REQUIRE_OK(lk_trainer_feed(trainer, rows_of(2, 1), rows_of(2, 0)));
    REQUIRE(lk_item(weight) == 0 && lk_trainer_finish(trainer) == 0);
    trainer = BEGIN(comm, "--out=perfect", "--profile", "--steps=1", "--clip-norm=1");
    start_scaling(trainer);
    REQUIRE(lk_trainer_finish(trainer) == 0);
}

static void make_bad_calls(lk_comm *comm) {
    char *const bad[] = {"--lr=fast", "--lr=nan", "--init=absent.h5",
                         "--init=perfect/metrics.jsonl", "--out=perfect/latest.h5/run"};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        lk_trainer *trainer = BEGIN(comm, "--quiet", bad[i]);
        start_scaling(trainer);
        REQUIRE(lk_trainer_feed(trainer, rows_of(1, 1), rows_of(1, 1)) != LK_OK);
        REQUIRE(lk_trainer_finish(trainer) != 0 && *lk_error());
    }
    const double too_large[] = {NAN, INFINITY, 3e38, 1e300};
    for (int i = 0; i < 4; i++) {
        lk_trainer *trainer = BEGIN(comm, "--quiet");
        network net;
        start_network(trainer, &net, 1);
        lk_tensor *x = lk_mul_scalar(images(40), too_large[i]);
        REQUIRE(lk_trainer_feed(trainer, x, rows_of(40, 1)) == LK_FAILED);
        REQUIRE(lk_trainer_finish(trainer) == 1 && strstr(lk_error(), "NaN"));
    }
    REQUIRE(!lk_predictor_load("perfect/metrics.jsonl") && !lk_predict(NULL, rows_of(1, 1)));
    REQUIRE(lk_trainer_feed(NULL, NULL, NULL) != LK_OK && lk_trainer_save(NULL) != LK_OK);
    lk_error_clear();
}

static void mind_manners(char *data) {
    settle_host();
    REQUIRE(lk_exp(images(200))); /* the library is the first to start threads */
    check_host();
    lk_comm *comm = lk_comm_from_mpi(MPI_Comm_c2f(MPI_COMM_WORLD));
    train_on_arrays(comm, "adamw");
    train_on_file(comm, data, "1", 2);
    train_on_file(comm, data, "2", 4);
    train_on_arrays(comm, "rmsprop");
    train_on_nothing_to_learn(comm);
    make_bad_calls(comm);
    lk_comm_free(comm);
    check_host();
    fedisableexcept(TRAPS);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    if (argc == 3)
        mind_manners(argv[2]);
    else
        train_pairs();
    MPI_Finalize();
    puts("the host reached its end");
    return 0;
}
