/* A run stores its frozen weights once, in a file beside its checkpoints, which link to it. The
 * file is named after its checksum, so a checkpoint can never be paired with other weights. */
#ifndef LK_TRAIN_FROZEN_H
#define LK_TRAIN_FROZEN_H

#include "src/train/folder.h"
#include "src/train/state_arrays.h"

#include <sys/stat.h>

/* Zero it first. */
typedef struct {
    lk_text name;      /* of the file for the weights as they were last hashed */
    double seconds;    /* that this took */
    lk_text whole;     /* on rank 0: a file that is known to be whole, */
    struct stat facts; /* as long as these hold */
} lk_frozen;

/* Whether there is enough of them to be worth a checkpoint's independence. */
bool lk_frozen_deserve_a_file(const lk_model *model);
/* Collective. Sets `name`. */
lk_status lk_frozen_hash(lk_frozen *frozen, const lk_optimizer *optimizer);
/* On rank 0, for a file that has just been verified or written. */
void lk_frozen_note_whole(lk_frozen *frozen, const lk_folder *folder, lk_text name);
/* Collective, while no checkpoint is being written. Hashes the weights, which the program may have
 * changed, and writes their file unless the folder has it. */
lk_status lk_frozen_save(lk_frozen *frozen, const lk_optimizer *optimizer, lk_folder *folder);

#endif
