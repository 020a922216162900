/* The module that wraps NCCL, so that only a job which uses NCCL loads it. It exports
 * `lk_nccl_table`. No call blocks: after each, ask `busy` until it says no. */
#ifndef LK_COMM_NCCL_CALLS_H
#define LK_COMM_NCCL_CALLS_H

#include "kernels/backend.h"

typedef struct {
    char bytes[128];
} lk_nccl_id;

typedef enum {
    LK_NCCL_SUM,
    LK_NCCL_BROADCAST,
    LK_NCCL_SEND,
    LK_NCCL_RECEIVE,
    LK_NCCL_SCATTER,
    LK_NCCL_GATHER
} lk_nccl_verb;

/* In place, on device memory. */
typedef struct {
    lk_nccl_verb verb;
    void *data;
    size_t bytes;
    lk_dtype dtype; /* of a sum. With LK_BF16, bytes and bounds are what float32 would take */
    int peer;       /* or root */
    /* For a scatter of float32 sums, and a gather: rank r has bytes bounds[r] to bounds[r + 1]. */
    const size_t *bounds;
    int rank, ranks;
} lk_nccl_operation;

typedef struct {
    lk_fault (*new_id)(lk_nccl_id *id);
    /* On the thread's current GPU. */
    lk_fault (*open)(const lk_nccl_id *id, int rank, int size, void **group);
    /* Also reports the errors of operations that are already running. */
    lk_fault (*busy)(void *group, bool *busy);
    /* Queues the operations together, so that their sends and receives cannot block each other. */
    lk_fault (*start)(void *group, const lk_nccl_operation *operations, size_t count, void *stream);
    lk_fault (*finish)(void *group);
    /* Frees a group that has finished. */
    void (*close)(void *group);
    /* Frees a group in any state, and ends its kernels. Returns within seconds, done or not. */
    void (*abort)(void *group);
} lk_nccl_calls;

#endif
