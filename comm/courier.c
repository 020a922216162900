#include "comm/courier.h"

#include "src/core/thread.h"

#include <mpi.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

/* It shares the rank's cores, and each look takes them some microseconds. */
enum { MICROSECONDS_BETWEEN_POLLS = 500 };

struct lk_courier {
    lk_transport *transport;
    pthread_t thread;
    sem_t turn; /* whoever holds it may touch the transport */
    bool dismissed;
};

static void take_turn(lk_courier *courier) {
    while (sem_wait(&courier->turn) != 0) { /* a signal came */
    }
}

static void *run_errands(void *argument) {
    lk_courier *courier = argument;
    for (take_turn(courier); !courier->dismissed; take_turn(courier)) {
        lk_transport_poll(courier->transport);
        sem_post(&courier->turn);
        usleep(MICROSECONDS_BETWEEN_POLLS);
    }
    return NULL;
}

lk_courier *lk_courier_new(lk_transport *transport) {
    int level;
    MPI_Query_thread(&level);
    lk_courier *courier = level >= MPI_THREAD_SERIALIZED ? calloc(1, sizeof *courier) : NULL;
    if (!courier)
        return NULL;
    courier->transport = transport;
    sem_init(&courier->turn, 0, 0);
    if (lk_start_thread(&courier->thread, run_errands, courier) == 0)
        return courier;
    free(courier);
    return NULL;
}

void lk_courier_free(lk_courier *courier) {
    if (!courier)
        return;
    courier->dismissed = true;
    sem_post(&courier->turn);
    pthread_join(courier->thread, NULL);
    sem_destroy(&courier->turn);
    free(courier);
}

void lk_courier_lend(lk_courier *courier) {
    if (courier)
        sem_post(&courier->turn);
}

void lk_courier_reclaim(lk_courier *courier) {
    if (courier)
        take_turn(courier);
}
