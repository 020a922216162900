/* Host memory for a copy of what this rank saves. It is kept from one checkpoint to the next, since
 * the first touch of a page costs more than copying it. */
#ifndef LK_TRAIN_SNAPSHOT_H
#define LK_TRAIN_SNAPSHOT_H

#include "lockstep/base.h"

/* Zero it first. */
typedef struct {
    float *values;
    size_t bytes;
    bool warned;
} lk_snapshot;

/* Room for `count` values; or NULL, with one warning, if the node's memory would run short. Of its
 * `local_ranks`, `savers` ask for about as much. */
float *lk_snapshot_room(lk_snapshot *snapshot, int64_t count, int savers, int local_ranks);
void lk_snapshot_free(lk_snapshot *snapshot);

#endif
