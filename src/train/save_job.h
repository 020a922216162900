/* One checkpoint on its way to the disk.
 *
 * Rank 0 lays out an HDF5 file under a temporary name. Each rank then writes its elements to their
 * places in that file, syncs them, reads them back, and leaves a receipt with their hash past the
 * file's end. With all receipts in, rank 0 cuts them off, enters the checksum and renames the file.
 *
 * From the writing on, that is the work of one thread on each rank (save_thread.h). The threads use
 * neither MPI nor HDF5, so a checkpoint gets finished whatever the training is doing. */
#ifndef LK_TRAIN_SAVE_JOB_H
#define LK_TRAIN_SAVE_JOB_H

#include "src/train/checkpoint.h"
#include "src/train/folder.h"
#include "src/train/snapshot.h"

typedef struct {
    lk_checkpoint_contents contents;
    lk_snapshot *snapshot; /* NULL: the values are written before lk_save_job_begin returns */
    /* On rank 0. The job advances the folder, and syncs the descriptor `log` before that. */
    lk_folder *folder;
    int64_t keep;
    int log;
} lk_save_request;

typedef struct lk_save_job lk_save_job;

/* Makes the snapshot's memory ready in the background, so that the first stall is no longer than
 * later ones. */
void lk_save_job_prepare(lk_snapshot *snapshot, const lk_optimizer *optimizer, lk_state_part part);
/* Collective. The optimizer may go on afterwards, but it and the rest of the request's handles must
 * outlive the job. `*job` is NULL after a failure. */
lk_status lk_save_job_begin(const lk_save_request *request, lk_save_job **job);
/* Fails if this rank's thread has. Once that has ended, raises `*seconds` to the time it took. */
lk_status lk_save_job_check(const lk_save_job *job, double *seconds);
/* Collective. Waits for the job, and frees it. Values that are not finite are refused. */
lk_status lk_save_job_end(lk_save_job *job, double *seconds);

/* Collective. Replaces each rank's sum by the total, modulo 2^64. */
lk_status lk_add_hashes(lk_comm *comm, uint64_t *sum);

#endif
