/* lockstep doctor: shows where the ranks run, and checks and times their all-reduce. */
#include "tools/lockstep/command.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Small whole numbers, so that their sum is exact in any order. */
static int64_t pattern(int64_t index) {
    return index % 251;
}

static lk_status find_wrong_sum(const lk_comm *comm, const float *sums, int64_t count) {
    int64_t size = lk_comm_size(comm), extra = size / 2; /* each odd rank adds one */
    for (int64_t i = 0; i < count; i++) {
        float expected = (float)(pattern(i) * size + extra);
        if (sums[i] != expected)
            return lk_fail(
                LK_FAILED,
                "the all-reduce of %lld values is wrong on rank %d: value %lld is %g, not %g",
                (long long)count, lk_comm_rank(comm), (long long)i, sums[i], expected);
    }
    return LK_OK;
}

static lk_status check_sum(lk_comm *comm, lk_tensor *tensor, float *values) {
    int64_t count = lk_count(tensor);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(pattern(i) + lk_comm_rank(comm) % 2);
    LK_TRY(lk_comm_agree(comm, lk_write(tensor, LK_F32, values)));
    LK_TRY(lk_all_reduce(comm, tensor));
    lk_status status = lk_read(tensor, LK_F32, values);
    return lk_comm_agree(comm, status == LK_OK ? find_wrong_sum(comm, values, count) : status);
}

/* The best of a few rounds, which leaves out other work on the machine. */
static lk_status time_sum(lk_comm *comm, lk_tensor *tensor, double *seconds) {
    enum { ROUNDS = 5 };
    int64_t repeats = lk_max64(1, lk_min64(50, (1 << 22) / lk_count(tensor)));
    *seconds = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        LK_TRY(lk_comm_agree(comm, lk_device_wait(lk_current_device())));
        double start = seconds_now();
        for (int64_t i = 0; i < repeats; i++)
            LK_TRY(lk_all_reduce(comm, tensor));
        LK_TRY(lk_device_wait(lk_current_device()));
        *seconds = fmin(*seconds, (seconds_now() - start) / (double)repeats);
    }
    return LK_OK;
}

static lk_status examine(lk_comm *comm, int64_t bytes) {
    int64_t count = bytes / (int64_t)sizeof(float);
    float *values = command_allocate((size_t)count, sizeof *values);
    lk_tensor *tensor =
        lk_zeros(LK_SHAPE(count), LK_F32); /* zeros stay finite however often summed */
    double seconds = 0;
    lk_status status = lk_comm_agree(comm, tensor ? LK_OK : lk_error_status());
    if (status == LK_OK && lk_comm_size(comm) > 1)
        status = time_sum(comm, tensor, &seconds);
    if (status == LK_OK)
        status = check_sum(comm, tensor, values);
    if (status == LK_OK && seconds > 0 && command_is_first_rank())
        printf("%12lld  %12.1f  %8.3f\n", (long long)bytes, seconds * 1e6,
               (double)bytes / seconds * 1e-9);
    fflush(stdout);
    lk_free(tensor);
    free(values);
    return status;
}

static lk_status print_placement(lk_comm *comm, const char *kind) {
    LK_TRY(lk_use_device(lk_comm_device(comm, kind)));
    char *table = lk_comm_describe(comm, lk_current_device());
    if (!table)
        return lk_error_status();
    if (command_is_first_rank())
        printf("lockstep %s\n\n%s\n", lk_version(), table);
    free(table);
    return LK_OK;
}

lk_status doctor_command(int argc, char **argv) {
    lk_comm *comm = command_world();
    if (!comm)
        return lk_error_status();
    const char *kind = "auto", *transport = "auto";
    int64_t megabytes = 64;
    double timeout = 60;
    const command_option options[] = {
        {"device", "KIND", "auto (the default), cpu, cuda or opencl", .text = &kind},
        {"transport", "NAME", "between GPUs: auto (the default), nccl or mpi", .text = &transport},
        {"megabytes", "N", "the largest all-reduce (64)", .integer = &megabytes, .low = 1,
         .high = 65536},
        {"timeout", "S", "seconds that a rank may keep the others waiting (60); 0 for ever",
         .number = &timeout, .low = 0, .high = 1e9},
        {0}};
    const command_syntax syntax = {
        "[flags]",
        "Run it as you would a trainer, under mpirun or srun. It shows each rank's host,\n"
        "cores and device, then checks and times all-reduces of growing size.",
        options, 0, 0};
    command_operands operands;
    LK_TRY(lk_comm_agree(comm, command_parse(&syntax, argc, argv, &operands)));
    LK_TRY(lk_comm_set_timeout(comm, timeout));
    LK_TRY(lk_comm_agree(comm, lk_comm_choose_transport(comm, transport)));
    LK_TRY(lk_set_threads(1));
    LK_TRY(print_placement(comm, kind));

    int size = lk_comm_size(comm);
    if (size > 1 && command_is_first_rank())
        printf("%12s  %12s  %8s\n", "bytes", "microseconds", "GB/s");
    for (int64_t bytes = 4; bytes < megabytes << 20; bytes *= 32)
        LK_TRY(examine(comm, bytes));
    LK_TRY(examine(comm, megabytes << 20));
    if (command_is_first_rank())
        puts(size > 1
                 ? "\nAll sums are right on every rank."
                 : "The device works. To check several ranks, start this under mpirun or srun.");
    return LK_OK;
}
