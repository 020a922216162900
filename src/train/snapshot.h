/* Host memory for a copy of what this rank saves. It is kept from one checkpoint to the next, since
 * the first touch of a page costs more than copying it. */
#ifndef LK_TRAIN_SNAPSHOT_H
#define LK_TRAIN_SNAPSHOT_H

#include "lockstep/comm.h"

#include <pthread.h>

/* Zero it first. */
typedef struct {
    void *values;
    size_t bytes;
    bool warned;
    bool touching; /* `toucher` has yet to be joined */
    pthread_t toucher;
} lk_snapshot;

/* Room for `bytes`; or NULL, with one warning, if the node's memory would run short. If the
 * state is `sharded`, the node's other ranks ask for about as much. */
void *lk_snapshot_room(lk_snapshot *snapshot, size_t bytes, const lk_comm *comm, bool sharded);
/* Has a thread touch the pages of that room, ahead of their first use. */
void lk_snapshot_touch(lk_snapshot *snapshot);
void lk_snapshot_free(lk_snapshot *snapshot);

#endif
