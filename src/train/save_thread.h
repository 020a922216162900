/* Inside a save job: its plain reads and writes. save_job.c has the part that ranks do together. */
#ifndef LK_TRAIN_SAVE_THREAD_H
#define LK_TRAIN_SAVE_THREAD_H

#include "src/train/save_job.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

/* Elements that this rank puts in the file. */
typedef struct {
    size_t array;
    lk_elements elements;
    const char *unwritten; /* their snapshot; NULL if they are in the file already */
} lk_extent;

/* How the ranks find the file. Rank 0's receipt holds only the token, which tells the file from any
 * other of that name on a node's own disk. */
typedef struct {
    char path[PATH_MAX];
    int64_t end; /* of what HDF5 laid out */
    uint64_t token;
} lk_meeting_place;

typedef enum { LK_SAVE_WRITING, LK_SAVE_WRITTEN, LK_SAVE_ENDED } lk_save_stage;
/* What the main thread has learnt of the other ranks. */
typedef enum { LK_OTHERS_UNKNOWN, LK_OTHERS_DONE, LK_OTHERS_FAILED } lk_others;

struct lk_save_job {
    lk_comm *comm; /* not for the thread */
    int rank, ranks;
    double start;
    lk_state_arrays arrays;
    lk_reserved *reserved; /* for each array */
    bool *writes;          /* for each rank: it has the file open */
    bool first_node_only;  /* the other nodes have nothing to save */
    lk_meeting_place place;
    int file; /* or -1 */
    lk_extent *extent;
    size_t extent_count, extent_capacity;
    uint64_t sum;  /* of the hashes of this rank's extents */
    double *block; /* LK_H5_BLOCK values of any dtype */

    /* Rank 0 only. */
    lk_checkpoint_writer writer;
    lk_folder *folder;
    lk_text name;
    int64_t step, best_step, keep; /* the step is -1 for a file of frozen weights */
    int log;

    pthread_t thread;
    bool has_thread;
    bool yields;              /* training goes on meanwhile, and has the first claim to the cores */
    _Atomic int64_t progress; /* rises with each read and write */
    _Atomic lk_save_stage stage; /* `sum` is final from WRITTEN on, and the next three at ENDED */
    lk_status status;
    char message[2048];
    double seconds;
    _Atomic lk_others others;
    uint64_t others_sum; /* if they are done */
    sem_t told;          /* of `others` */
};

/* Rank 0 makes room for the receipts, and the others see whether they have that same file. */
lk_status lk_save_open_place(lk_save_job *job);
bool lk_save_find_place(lk_save_job *job);
/* At most one block. */
lk_status lk_save_write(lk_save_job *job, size_t array, lk_elements elements, const void *values);
/* On rank 0: gives the file its name, or after a failure removes it. */
lk_status lk_save_settle(lk_save_job *job, lk_status status);
void *lk_save_thread(void *job);

/* The next block of `all` after `block`, which starts as {all.first}. False at the end. */
static inline bool lk_next_block(lk_elements all, lk_elements *block) {
    block->first += block->count;
    int64_t left = all.first + all.count - block->first;
    block->count = left < LK_H5_BLOCK ? left : LK_H5_BLOCK;
    return left > 0;
}

#endif
