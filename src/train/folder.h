/* The run's folder: its lock, its checkpoints' names, and the links to them. */
#ifndef LK_TRAIN_FOLDER_H
#define LK_TRAIN_FOLDER_H

#include "lockstep/comm.h"
#include "src/io/plain_file.h"

typedef struct {
    const char *path; /* NULL until it is opened */
    lk_comm *waiting; /* the ranks to reassure during long work */
    int descriptor;   /* follows the folder wherever it is moved */
    int lock;
    int64_t *steps; /* of its checkpoints, rising */
    size_t count, capacity;
} lk_folder;

/* Makes the folder if need be. Refuses one that another live job has open. */
lk_status lk_folder_open(lk_folder *folder, const char *path, lk_comm *waiting);
/* Only to read it. If there is no such folder, `path` stays NULL. */
lk_status lk_folder_look(lk_folder *folder, const char *path, lk_comm *waiting);
void lk_folder_close(lk_folder *folder);

/* Fails if the folder, or its lock, has been removed since. Warns once if it has been moved. */
lk_status lk_folder_confirm(const lk_folder *folder);
/* A path in the folder that was locked, whatever now goes by that folder's first name. */
lk_path lk_folder_file(const lk_folder *folder, const char *name);
lk_text lk_checkpoint_name(int64_t step);
lk_path lk_folder_checkpoint(const lk_folder *folder, int64_t step);

/* The step of the newest whole checkpoint, with a warning for each damaged one after it; -1 in a
 * folder that has never had one. Refuses one that the system cannot read. Changes nothing, and
 * does not look at a file of frozen weights. */
lk_status lk_folder_find_checkpoint(const lk_folder *folder, int64_t *step);
/* Makes checkpoint `step` the latest: sets later ones aside as damaged, moves the links, and
 * removes all but the last `keep` and `best_step`, which is -1 if there is no best. */
lk_status lk_folder_advance(lk_folder *folder, int64_t step, int64_t best_step, int64_t keep);

#endif
