/* A small network with batch norm and dropout, in which one rank misbehaves on cue:
 *   --cue NAME --cue-rank R --cue-step S [--cue-steps N] [--replay]
 * The trainer's flags apply. Each rank writes its process id to pid.RANK. With AS_GUEST set, the
 * trainer leaves the process alone, as inside a simulation. */
#include "lockstep/lockstep.h"
#include "src/data/cache.h"
#include "src/io/h5.h"
#include "src/train/save_thread.h"
#include "src/train/trainer.h"
#include "tests/support/ranks.h"

#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

enum { WIDTH = 12, MOST_ROWS = 64, SLOW_MICROSECONDS = 120000 };

static struct {
    const char *name;
    int64_t rank, step, steps;
    bool replay; /* for a cue that is not in `forward` */
} cue = {"", 0, 0, 1, false};
static lk_trainer *trainer;
static int rank;

static bool is_cast_as(const char *name) {
    return rank == cue.rank && strcmp(cue.name, name) == 0;
}

/* The step under way, or the one that is being evaluated. */
static int64_t current_step(void) {
    return lk_trainer_progress(trainer)->step + !lk_is_eval();
}

static bool cued(const char *name) {
    return is_cast_as(name) && current_step() >= cue.step && current_step() < cue.step + cue.steps;
}

/* The linker puts these in front of the library's own reads and writes, which from the cue's step
 * on meet a disk that is slow, full, silently wrong, or stuck for the cue's number of steps. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
__typeof__(pread) __real_pread, __wrap_pread;
__typeof__(pwrite) __real_pwrite, __wrap_pwrite;
__typeof__(pthread_create) __real_pthread_create, __wrap_pthread_create;
__typeof__(lk_cache_pin) __real_lk_cache_pin, __wrap_lk_cache_pin;
static _Atomic int64_t steps_begun;

static bool disk_is(const char *name) {
    return is_cast_as(name) && steps_begun >= cue.step && steps_begun > 0;
}

ssize_t __wrap_pread(int file, void *data, size_t bytes, off_t place) {
    if (disk_is("slow"))
        usleep(SLOW_MICROSECONDS);
    return __real_pread(file, data, bytes, place);
}

ssize_t __wrap_pwrite(int file, const void *data, size_t bytes, off_t place) {
    if (disk_is("slow"))
        usleep(SLOW_MICROSECONDS);
    while (disk_is("stuck-disk") && steps_begun < cue.step + cue.steps)
        usleep(1000);
    if (disk_is("full-disk"))
        return errno = ENOSPC, -1;
    return disk_is("lying-disk") ? (ssize_t)bytes : __real_pwrite(file, data, bytes, place);
}

/* A full disk fails the saving thread before the thread that started it runs again. */
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *context) {
    int error = __real_pthread_create(thread, attributes, run, context);
    while (!error && run == lk_save_thread && disk_is("full-disk") && rank > 0 &&
           ((lk_save_job *)context)->stage != LK_SAVE_ENDED)
        usleep(1000);
    return error;
}

/* A node shares its blocks, so a rank that cannot read might find all that it needs loaded by
 * another. This one goes to the file. */
lk_status __wrap_lk_cache_pin(lk_cache *cache, lk_block_reader *reader, const lk_block *block,
                              const char **memory) {
    if (!disk_is("unreadable"))
        return __real_lk_cache_pin(cache, reader, block, memory);
    char unfilled[1 << 12];
    REQUIRE(cache->blocks->slot_bytes <= sizeof unfilled);
    lk_status status = lk_block_load(reader, cache->blocks, block, unfilled);
    REQUIRE(status != LK_OK);
    return status;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

herr_t H5Dread(hid_t dataset, hid_t type, hid_t memory, hid_t file, hid_t list, void *data) {
    if (disk_is("unreadable"))
        return -1;
    return ((__typeof__(H5Dread) *)dlsym(RTLD_NEXT, "H5Dread"))(dataset, type, memory, file, list,
                                                                data);
}

static FILE *open_own(const char *stem, const char *mode) {
    char name[32];
    snprintf(name, sizeof name, "%s.%d", stem, rank);
    FILE *file = fopen(name, mode);
    REQUIRE(file);
    return file;
}

/* Adds a line to seen.RANK for each row: the step, the row's first input, the dropout mask that a
 * row of ones gets in its place, and the sum of the last layer's weights. */
static void show(lk_tensor *x) {
    int64_t rows = lk_size(x, 0);
    float mask[MOST_ROWS][64];
    REQUIRE(rows <= MOST_ROWS);
    REQUIRE_OK(lk_read(lk_dropout(lk_ones(LK_SHAPE(rows, 64), LK_F32), 0.5), LK_F32, mask));
    double weights = lk_item(lk_sum(lk_model_find(lk_trainer_model(trainer), "head.weight")));
    FILE *file = open_own("seen", "ae");
    for (int64_t row = 0; row < rows; row++) {
        uint64_t bits = 0;
        for (int i = 0; i < 64; i++)
            bits = bits << 1 | (mask[row][i] != 0);
        fprintf(file, "%" PRId64 " %a %" PRIx64 " %a\n", current_step(),
                lk_get(x, (int64_t[]){row, 0}), bits, weights);
    }
    fclose(file);
}

static lk_tensor *times(lk_tensor *x, double factor) {
    return lk_mul(x, lk_full(LK_SCALAR, LK_F32, factor));
}

static lk_tensor *forward(void *context, lk_tensor *x) {
    lk_layer **layer = context;
    bool training = !lk_is_eval();
    if (training && strcmp(cue.name, "show") == 0)
        show(x);
    if (!training && cued("USR1-in-evaluation"))
        raise(SIGUSR1);
    if (!training && cued("slow"))
        usleep(SLOW_MICROSECONDS);
    if (training && cued("nan-input"))
        x = times(x, NAN);
    if (training && cued("huge-input")) /* its variance overflows, and nothing else does */
        x = times(x, 1e25);
    if (training && is_cast_as("laden")) /* adds 0, the hard way */
        x = lk_add(x, times(lk_sum(lk_tanh(lk_ones(LK_SHAPE(1 << 21), LK_F32))), 0));
    x = lk_forward_fused(layer[1], lk_forward(layer[0], x), LK_NONE, LK_RELU);
    x = lk_forward(layer[2], lk_dropout(x, lk_trainer_dropout(trainer)));
    if (training && cued("infinite-output"))
        x = times(x, INFINITY);
    if (training && cued("nan-gradient")) /* adds 0, whose slope is 0 times infinity */
        x = lk_add(x, lk_sqrt(times(lk_abs(x), 0)));
    return x;
}

/* Makes the file waiting.RANK, and waits for the file `go` or for a signal. After that the step
 * takes a while, so a launcher that kills its ranks too soon is found out. */
static void wait_for_test(void) {
    fclose(open_own("waiting", "we"));
    while (access("go", F_OK) != 0 && !lk_stop_signalled(&trainer->loop.stop)) {
        lk_comm_heartbeat(lk_trainer_comm(trainer));
        usleep(10000);
    }
    sleep(1);
}

/* The checkpoint in the background gets its name although this rank does nothing for it. */
static void let_checkpoint_finish(void) {
    char wanted[64], found[64] = "";
    snprintf(wanted, sizeof wanted, "checkpoint-%" PRId64 ".h5", trainer->saver.step);
    lk_path link = lk_path_in(lk_trainer_flag(trainer, "out"), "latest.h5");
    for (; strcmp(found, wanted) != 0; usleep(1000)) {
        lk_comm_heartbeat(lk_trainer_comm(trainer));
        found[lk_max64(readlink(link.text, found, sizeof found - 1), 0)] = '\0';
    }
    while (trainer->saver.job->stage != LK_SAVE_ENDED)
        usleep(1000);
}

static void act_before_step(void) {
    steps_begun = current_step();
    if (trainer->saver.job && (cued("KILL") || cued("STOP") || cued("wait") || cued("exit") ||
                               cued("finish") || cued("save")))
        let_checkpoint_finish();
    if (cued("dawdle"))
        usleep(300000);
    const int signals[] = {SIGTERM, SIGUSR1, SIGINT, SIGKILL, SIGSTOP};
    const char *const names[] = {"TERM", "USR1", "INT", "KILL", "STOP"};
    for (size_t i = 0; i < LK_LENGTH(signals); i++)
        for (int repeat = 0; repeat < 2 && cued(names[i]); repeat++) /* as launchers do */
            raise(signals[i]);
    if (cued("wait"))
        wait_for_test();
    if (cued("save"))
        lk_trainer_save(trainer);
    if (cued("exit"))
        exit(0);
}

int main(int argc, char **argv) {
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    options.flags = (const lk_flag[]){{"cue", LK_FLAG_TEXT, &cue.name, "", true},
                                      {"cue-rank", LK_FLAG_INTEGER, &cue.rank, "", true},
                                      {"cue-step", LK_FLAG_INTEGER, &cue.step, "", true},
                                      {"cue-steps", LK_FLAG_INTEGER, &cue.steps, "", true},
                                      {"replay", LK_FLAG_SWITCH, &cue.replay, "", true},
                                      {0}};
    options.comm = getenv("AS_GUEST") ? lk_comm_self() : NULL;
    trainer = lk_trainer_new(argc, argv, &options);
    const lk_dataset_info *data = lk_trainer_data(trainer, 0);
    if (!data)
        return lk_trainer_finish(trainer);
    rank = lk_comm_rank(lk_trainer_comm(trainer));
    FILE *pid = open_own("pid", "we");
    fprintf(pid, "%d\n", (int)getpid());
    fclose(pid);

    lk_model *model = lk_trainer_model(trainer);
    int64_t width = WIDTH + is_cast_as("wider");
    lk_layer *layers[3];
    layers[0] = lk_linear_layer(model, "body", lk_shape_count(data->x_shape), width);
    layers[1] = lk_batch_norm_layer(model, "norm", width);
    layers[2] = lk_linear_layer(model, "head", width, data->classes);
    /* A bias before batch norm has a gradient of pure rounding noise, which Adam would magnify. */
    lk_model_freeze(model, "body.bias");
    bool replay = !cue.name[0] || (cue.replay && !is_cast_as("eager"));
    lk_trainer_start(trainer,
                     &(lk_task){sizeof(lk_task), forward, .context = layers, .replay = replay});
    do
        act_before_step();
    while (!cued("finish") && lk_trainer_step(trainer));
    return lk_trainer_finish(trainer);
}
