/* Ranks sum gradients in a loop, until one of them goes wrong in the way that is named.
 * Usage: misbehave FAULT RANK TIMEOUT [DEVICE [TRANSPORT]]. Each rank writes its id to pid.RANK. */
#include "comm/group.h"
#include "lockstep/lockstep.h"
#include "src/parallel/parallel.h"
#include "tests/support/ranks.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

enum { FAULTY_STEP = 3, STEPS = 6 };

static lk_comm *comm;
static lk_transport *transport;
static lk_tensor *gradients;

static void write_number(const char *prefix, long number) {
    char path[32];
    snprintf(path, sizeof path, "%s.%d", prefix, lk_comm_rank(comm));
    FILE *file = fopen(path, "w");
    REQUIRE(file && fprintf(file, "%ld\n", number) > 0 && fclose(file) == 0);
}

/* Reads the result as a user's loop would, so on a GPU the host waits for the device. */
static lk_status step(size_t bytes_left_out) {
    lk_span span = lk_span_of(gradients);
    span.bytes -= bytes_left_out;
    LK_TRY(lk_transport_sum(transport, "the gradient all-reduce", span, LK_F32));
    LK_TRY(lk_transport_join(transport));
    return lk_device_wait(lk_current_device());
}

static void work_with_heartbeats(double seconds) {
    for (double end = lk_now() + seconds; lk_now() < end; usleep(100000))
        lk_comm_heartbeat(comm);
}

/* To rank 0 this is what a suspension of the whole job looks like. */
static void suspend_first_rank(double seconds) {
    usleep(200000);
    FILE *file = fopen("pid.0", "r");
    char id[32];
    REQUIRE(file && fgets(id, sizeof id, file) && fclose(file) == 0);
    REQUIRE(kill((pid_t)strtol(id, NULL, 10), SIGSTOP) == 0);
    usleep((unsigned)(seconds * 1e6));
    REQUIRE(kill((pid_t)strtol(id, NULL, 10), SIGCONT) == 0);
    usleep(100000);
}

static lk_status commit_fault(const char *fault, double timeout) {
    if (strcmp(fault, "die") == 0)
        raise(SIGKILL);
    if (strcmp(fault, "freeze") == 0)
        raise(SIGSTOP);
    if (strcmp(fault, "exit") == 0)
        exit(0);
    if (strcmp(fault, "free") == 0) {
        lk_comm_free(comm);
        exit(0);
    }
    if (strcmp(fault, "save") == 0)
        return lk_comm_sum(comm, "saving", &(double){0}, 1);
    if (strcmp(fault, "size") == 0)
        return step(8);
    if (strcmp(fault, "error") == 0)
        return lk_comm_agree(comm, lk_fail(LK_FAILED, "its disk is on fire"));
    if (strcmp(fault, "break") == 0)
        return lk_comm_break(comm, "its GPU fell off the bus");
    if (strcmp(fault, "suspend") == 0)
        suspend_first_rank(1.2 * timeout);
    if (strcmp(fault, "slow") == 0)
        work_with_heartbeats(2.5 * timeout);
    if (strcmp(fault, "slow-then-freeze") == 0) {
        work_with_heartbeats(timeout / 2);
        raise(SIGSTOP);
    }
    return LK_OK;
}

static lk_status run(const char *fault, int culprit, double timeout) {
    bool endless = strcmp(fault, "endless") == 0; /* the fault comes from outside */
    for (long number = 0; endless || number < STEPS; number++) {
        if (number == FAULTY_STEP) {
            LK_TRY(lk_comm_set_timeout(comm, timeout));
            write_number("pid", getpid());
        }
        if (number == FAULTY_STEP + 1 && lk_comm_rank(comm) == culprit)
            LK_TRY(commit_fault(fault, timeout));
        if (number == FAULTY_STEP + 1 && lk_comm_rank(comm) == 0 && strcmp(fault, "break") == 0)
            sleep(2); /* the rank that reports hears of it late */
        LK_TRY(step(0));
        if (endless)
            usleep(10000);
    }
    return lk_comm_agree(comm, LK_OK);
}

int main(int argc, char **argv) {
    REQUIRE(argc >= 4);
    comm = lk_comm_world();
    REQUIRE_OK(lk_comm_choose_transport(comm, argc > 5 ? argv[5] : "auto"));
    lk_status status = lk_use_device(lk_comm_device(comm, argc > 4 ? argv[4] : "cpu"));
    if (status == LK_OK) {
        transport = lk_transport_for(comm, lk_current_device());
        gradients = transport ? lk_zeros(LK_SHAPE(1000), LK_F32) : NULL;
        status = gradients ? run(argv[1], (int)strtol(argv[2], NULL, 10), strtod(argv[3], NULL))
                           : lk_error_status();
    }
    if (lk_comm_rank(comm) == 0)
        fprintf(stderr, "%s\n", status == LK_OK ? "finished" : lk_error());
    lk_comm_free(comm);
    return status != LK_OK;
}
