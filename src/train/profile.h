/* --profile: where each rank's steps spend their time. Every call but the report accepts NULL. */
#ifndef LK_TRAIN_PROFILE_H
#define LK_TRAIN_PROFILE_H

#include "lockstep/comm.h"
#include "src/train/console.h"

typedef enum {
    LK_PHASE_DATA,
    LK_PHASE_MODEL,
    LK_PHASE_COMMUNICATION, /* what backward did not hide */
    LK_PHASE_OPTIMIZER,
    LK_PHASES
} lk_phase;

typedef struct lk_profile lk_profile;

lk_profile *lk_profile_new(lk_device *device);
void lk_profile_free(lk_profile *profile);

/* Ends the present phase, waiting for the device, and begins another. Kernels are timed from a
 * step's first phase to its end. */
void lk_profile_phase(lk_profile *profile, lk_phase phase);
void lk_profile_end_step(lk_profile *profile);

/* Collective. Rank 0 prints a summary, and writes profile.txt and trace.json if `folder` is open;
 * it alone learns of a failed write. */
lk_status lk_profile_report(lk_profile *profile, lk_comm *comm, const lk_folder *folder,
                            lk_console *console);

#endif
