#include "comm/watchdog.h"

#include "comm/waiting.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { QUESTION, ANSWER, FAILURE }; /* message tags */

static const double LOOK_SECONDS = 0.01, LONGEST_ROLL_CALL_SECONDS = 1;

/* A buffer is sent again only after the reply to it has come, so no send needs to be tracked. */
typedef struct {
    lk_position question, answer; /* sent to this peer */
    lk_position position;         /* its latest answer */
    bool asked;
    double heard;
} peer;

typedef struct lk_watchdog {
    MPI_Comm mail;
    double limit, last_heartbeat;
    /* Runs only while this rank polls, so a job that was suspended as a whole loses no time. */
    double clock;
    double trusted;  /* up to here all was well, or a lower rank was watching */
    double progress; /* some rank last got further */
    double next_roll_call;
    char failure[LK_FAILURE_BYTES]; /* as sent */
    peer peers[];
} lk_watchdog;

lk_status lk_watchdog_start(lk_comm *comm, MPI_Comm parent) {
    comm->watchdog = lk_allocate(1, sizeof(lk_watchdog) + (size_t)comm->size * sizeof(peer));
    if (!comm->watchdog)
        return LK_OUT_OF_MEMORY;
    if (MPI_Comm_dup(parent, &comm->watchdog->mail) == MPI_SUCCESS)
        return LK_OK;
    free(comm->watchdog);
    comm->watchdog = NULL;
    return lk_fail(LK_FAILED, "MPI_Comm_dup failed on rank %d", comm->rank);
}

lk_status lk_comm_set_timeout(lk_comm *comm, double seconds) {
    if (!comm)
        return lk_null_argument();
    if (isnan(seconds) || seconds < 0)
        return lk_fail(LK_BAD_INPUT, "lk_comm_set_timeout: %g is not a number of seconds", seconds);
    if (comm->watchdog)
        comm->watchdog->limit = seconds;
    return LK_OK;
}

static double roll_call_period(const lk_watchdog *dog) {
    double period = dog->limit > 0 ? dog->limit / 16 : INFINITY;
    return fmax(LOOK_SECONDS, fmin(period, LONGEST_ROLL_CALL_SECONDS));
}

/* For waits that must end even without a time limit. */
static double patience(const lk_watchdog *dog) {
    return dog->limit > 0 ? dog->limit : 60;
}

/* A send to a dead rank may fail; its silence then speaks for it. */
static void send(const lk_watchdog *dog, const void *message, size_t bytes, int rank, int tag) {
    MPI_Request request;
    if (MPI_Isend(message, (int)bytes, MPI_BYTE, rank, tag, dog->mail, &request) == MPI_SUCCESS)
        MPI_Request_free(&request);
}

/* Open MPI moves only a little in each call, and a probe misses what that very call brought in. */
static bool has_mail(const lk_watchdog *dog, MPI_Status *envelope) {
    int found = 0;
    for (int attempt = 0; attempt < 8 && !found; attempt++)
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, dog->mail, &found, envelope);
    return found;
}

/* Rank 0 passes it on. Once that has come back, rank 0 is on its way to report it. */
static bool tell_first_rank(const lk_comm *comm) {
    const lk_watchdog *dog = comm->watchdog;
    send(dog, dog->failure, sizeof dog->failure, 0, FAILURE);
    int heard = 0;
    for (double end = lk_now() + patience(dog); !heard && lk_now() < end; usleep(1000))
        MPI_Iprobe(MPI_ANY_SOURCE, FAILURE, dog->mail, &heard, MPI_STATUS_IGNORE);
    return heard;
}

void lk_watchdog_announce(lk_comm *comm) {
    lk_watchdog *dog = comm->watchdog;
    int ended;
    MPI_Finalized(&ended);
    if (!dog || ended)
        return;
    memcpy(dog->failure, comm->failure, sizeof dog->failure);
    if (comm->rank > 0) {
        if (tell_first_rank(comm))
            return;
        lk_watchdog_end_job(comm);
    }
    for (int rank = 1; rank < comm->size; rank++)
        if (rank != comm->rank)
            send(dog, dog->failure, sizeof dog->failure, rank, FAILURE);
    for (int moment = 0; moment < 20; moment++) { /* time to open connections */
        has_mail(dog, MPI_STATUS_IGNORE);
        usleep(1000);
    }
}

static void *exit_soon(void *exit_status) {
    sleep(3);
    _exit((int)(intptr_t)exit_status);
}

/* Ends every rank. Returns only if there are no others. */
static void abort_job(lk_comm *comm, int exit_status) {
    if (comm->size == 1)
        return;
    /* Either abort may itself hang, on a stuck GPU or a launcher that is out of reach. */
    pthread_t thread;
    pthread_create(&thread, NULL, exit_soon, (void *)(intptr_t)exit_status);
    fflush(stdout);
    lk_transports_abort(comm);
    MPI_Abort(comm->lane[LK_LANE_DIRECT], exit_status);
}

void lk_watchdog_end_job(lk_comm *comm) {
    if (!comm->watchdog || comm->watchdog->limit == 0)
        return;
    fprintf(stderr, "lockstep: %s\n", comm->failure);
    abort_job(comm, 1);
}

lk_position lk_position_of(const lk_wait *wait) {
    const lk_comm *comm = wait->comm;
    lk_position position = {
        .needs = wait->needs, .lane = wait->lane, .waited = wait->last_look - wait->began};
    snprintf(position.what, sizeof position.what, "%s", wait->what);
    snprintf(position.cause, sizeof position.cause, "%s",
             comm->own_failure ? comm->own_failure : "");
    memcpy(position.started, comm->started, sizeof position.started);
    return position;
}

static void describe_divergence(const lk_comm *comm, int rank, const lk_position *position,
                                int other, const lk_position *others_position) {
    bool alike = strcmp(position->what, others_position->what) == 0;
    lk_fail(LK_FAILED,
            "the ranks have diverged: rank %d on %s is in '%s', but rank %d on %s is in '%s'%s",
            rank, lk_comm_host(comm, rank), position->what, other, lk_comm_host(comm, other),
            others_position->what, alike ? " with another size, type, root or count" : "");
    if (position->cause[0])
        lk_fail(LK_FAILED, "%s; rank %d had failed: %s", lk_error(), rank, position->cause);
    else if (others_position->cause[0])
        lk_fail(LK_FAILED, "%s; rank %d had failed: %s", lk_error(), other, others_position->cause);
}

lk_status lk_report_divergence(lk_comm *comm, int rank, const lk_position *position, int other,
                               const lk_position *others_position) {
    describe_divergence(comm, rank, position, other, others_position);
    return lk_comm_break(comm, lk_error());
}

static bool waits_for(const lk_position *waiter, const lk_position *other) {
    return waiter->needs > other->started[waiter->lane];
}

static void take_question(lk_comm *comm, int rank, const lk_position *mine) {
    lk_watchdog *dog = comm->watchdog;
    dog->peers[rank].answer = *mine;
    send(dog, &dog->peers[rank].answer, sizeof *mine, rank, ANSWER);
    if (rank > comm->rank)
        return;
    dog->trusted = dog->clock;
    dog->next_roll_call = dog->clock + 4 * roll_call_period(dog);
}

static lk_status take_answer(lk_comm *comm, int rank, const lk_position *theirs,
                             const lk_position *mine) {
    lk_watchdog *dog = comm->watchdog;
    peer *sender = &dog->peers[rank];
    sender->position = *theirs;
    sender->asked = false;
    sender->heard = dog->clock;
    dog->progress = fmax(dog->progress, dog->clock - theirs->waited);
    /* Neither can ever go on, so there is no need to wait for the time limit. */
    if (waits_for(mine, theirs) && waits_for(theirs, mine))
        return lk_report_divergence(comm, comm->rank, mine, rank, theirs);
    return LK_OK;
}

static lk_status read_mail(lk_comm *comm, const lk_position *mine) {
    MPI_Status envelope;
    while (has_mail(comm->watchdog, &envelope)) {
        union {
            lk_position position;
            char failure[LK_FAILURE_BYTES];
        } message;
        int rank = envelope.MPI_SOURCE, tag = envelope.MPI_TAG;
        LK_TRY(lk_mpi_check(comm, "the watchdog",
                            MPI_Recv(&message, sizeof message, MPI_BYTE, rank, tag,
                                     comm->watchdog->mail, MPI_STATUS_IGNORE)));
        if (tag == QUESTION) {
            take_question(comm, rank, mine);
        } else if (tag == ANSWER) {
            LK_TRY(take_answer(comm, rank, &message.position, mine));
        } else {
            if (comm->rank > 0) /* it has made its rounds */
                memcpy(comm->failure, message.failure, sizeof comm->failure);
            return lk_comm_break(comm, message.failure);
        }
    }
    return LK_OK;
}

static void call_roll(lk_comm *comm, const lk_position *mine) {
    lk_watchdog *dog = comm->watchdog;
    for (int rank = 0; rank < comm->size; rank++) {
        peer *other = &dog->peers[rank];
        if (rank == comm->rank || other->asked)
            continue;
        other->asked = true;
        other->question = *mine;
        send(dog, &other->question, sizeof *mine, rank, QUESTION);
    }
    dog->next_roll_call = dog->clock + roll_call_period(dog);
}

static bool overdue(const lk_watchdog *dog, double since) {
    return dog->limit > 0 && dog->clock - fmax(since, dog->trusted) > dog->limit;
}

/* Sets the error if some rank has been silent for the whole limit. */
static bool find_silent_ranks(const lk_comm *comm, const char *what) {
    const lk_watchdog *dog = comm->watchdog;
    int first = -1, count = 0;
    for (int rank = comm->size - 1; rank >= 0; rank--) {
        if (dog->peers[rank].asked && overdue(dog, dog->peers[rank].heard)) {
            first = rank;
            count++;
        }
    }
    if (count == 0)
        return false;
    char others[48] = "";
    if (count > 1)
        snprintf(others, sizeof others, " (like %d more)", count - 1);
    lk_fail(LK_FAILED,
            "rank %d on %s%s has kept rank %d waiting in '%s' for %g s: it is dead, frozen or cut "
            "off. If it is only slow, raise --timeout",
            first, lk_comm_host(comm, first), others, comm->rank, what, dog->limit);
    return true;
}

/* Sets the error if all ranks answer, but none has got further for the whole limit. */
static bool find_standstill(const lk_comm *comm, const lk_position *mine) {
    const lk_watchdog *dog = comm->watchdog;
    if (!overdue(dog, dog->progress))
        return false;
    for (int rank = 0; rank < comm->size; rank++) /* one that fell silent later gets its time */
        if (rank != comm->rank && dog->clock - dog->peers[rank].heard > dog->limit / 2)
            return false;
    for (int rank = 0; rank < comm->size; rank++) {
        const lk_position *theirs = &dog->peers[rank].position;
        if (rank != comm->rank &&
            (strcmp(theirs->what, mine->what) != 0 ||
             memcmp(theirs->started, mine->started, sizeof mine->started) != 0)) {
            describe_divergence(comm, comm->rank, mine, rank, theirs);
            lk_fail(LK_FAILED, "nothing has moved for %g s; %s", dog->limit, lk_error());
            return true;
        }
    }
    lk_fail(LK_FAILED,
            "rank %d on %s and all others are in '%s', but nothing has moved for %g s: a GPU or "
            "the network has failed. If it is only slow, raise --timeout",
            comm->rank, lk_comm_host(comm, comm->rank), mine->what, dog->limit);
    return true;
}

static lk_status look_around(lk_wait *wait, double now) {
    lk_comm *comm = wait->comm;
    lk_watchdog *dog = comm->watchdog;
    double period = roll_call_period(dog);
    dog->clock += fmin(now - wait->last_look, fmax(period, 0.25));
    wait->last_look = now;
    lk_position mine = lk_position_of(wait);
    LK_TRY(read_mail(comm, &mine));
    if (!wait->watched) { /* lower ranks call first, and so spare the others the trouble */
        wait->watched = true;
        dog->trusted = dog->clock;
        dog->next_roll_call = dog->clock + period * (1 + log2(comm->rank + 1) / log2(comm->size));
    }
    if (find_silent_ranks(comm, wait->what) || find_standstill(comm, &mine)) {
        snprintf(comm->failure, sizeof comm->failure, "%s", lk_error());
        lk_watchdog_end_job(comm);
    }
    if (dog->clock >= dog->next_roll_call)
        call_roll(comm, &mine);
    return lk_comm_usable(comm);
}

static _Thread_local double seconds_waited;

double lk_seconds_waited(void) {
    return seconds_waited;
}

lk_status lk_wait_more(lk_wait *wait) {
    double now = lk_now();
    if (wait->began == 0)
        wait->began = wait->last_look = wait->last_poll = now;
    if (now - wait->began < 0.05)
        sched_yield();
    else /* too late for latency to matter; leave the core to the rank that is at work */
        usleep(200);
    if (wait->comm->watchdog && now - wait->last_look >= LOOK_SECONDS)
        LK_TRY(look_around(wait, now));
    lk_status status = lk_transports_poll(wait->comm);
    now = lk_now();
    seconds_waited += now - wait->last_poll;
    wait->last_poll = now;
    return status;
}

lk_status lk_wait_request(lk_comm *comm, const char *what, int code, MPI_Request *request) {
    LK_TRY(lk_mpi_check(comm, what, code));
    lk_wait wait = lk_wait_begin(comm, LK_LANE_DIRECT, what);
    for (;;) {
        int done;
        LK_TRY(lk_mpi_check(comm, what, MPI_Test(request, &done, MPI_STATUS_IGNORE)));
        if (done)
            return LK_OK;
        LK_TRY(lk_wait_more(&wait));
    }
}

void lk_comm_heartbeat(lk_comm *comm) {
    if (!comm || !comm->watchdog || comm->failure[0])
        return;
    double now = lk_now();
    if (now - comm->watchdog->last_heartbeat < LOOK_SECONDS)
        return;
    comm->watchdog->last_heartbeat = now;
    read_mail(comm, &(lk_position){0}); /* the next collective reports any failure */
}

/* A message left unread could turn up on a later communicator, even one of the host program's. */
static bool finish_conversations(lk_comm *comm) {
    lk_watchdog *dog = comm->watchdog;
    MPI_Request barrier = MPI_REQUEST_NULL;
    int answered = 0, all_done = 0;
    for (double deadline = lk_now() + patience(dog); !all_done; sched_yield()) {
        if (lk_now() > deadline || read_mail(comm, &(lk_position){0}) != LK_OK)
            return false;
        while (answered < comm->size && !dog->peers[answered].asked)
            answered++;
        if (answered < comm->size)
            continue;
        if (barrier == MPI_REQUEST_NULL)
            MPI_Ibarrier(dog->mail, &barrier);
        MPI_Test(&barrier, &all_done, MPI_STATUS_IGNORE);
    }
    return true;
}

bool lk_watchdog_stop(lk_comm *comm) {
    if (comm->failure[0] || !finish_conversations(comm)) {
        /* The launcher kills all ranks when one exits, and it is rank 0 that reports, perhaps
         * after seconds of aborting NCCL. Its exit cuts this short. */
        if (comm->rank > 0 && comm->holds_mpi)
            sleep(8);
        return false; /* MPI may still read the buffers, so they stay */
    }
    MPI_Comm_free(&comm->watchdog->mail);
    free(comm->watchdog);
    comm->watchdog = NULL;
    return true;
}
