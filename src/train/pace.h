/* Finds a rank that holds the others up. Each rank adds up the time of its steps that it did not
 * spend waiting. Now and then rank 0 asks, in a step's header, for the ranks to compare these.
 *
 * A host cannot tell a wait for its own GPU from that GPU's wait for the others. So before each
 * comparison, a GPU takes one step with every kernel timed. */
#ifndef LK_TRAIN_PACE_H
#define LK_TRAIN_PACE_H

#include "src/train/console.h"

typedef struct {
    lk_comm *comm;
    lk_console *console;
    double interval; /* between comparisons; 0 if there are none */
    bool times_kernels;

    bool requested; /* by this rank */
    bool asked;     /* as all ranks know */
    bool probing;   /* the next step's kernels are timed */
    bool warm;      /* a step has been taken, so compiling and recording are over */
    double window_start, time_mark, waited_mark;

    /* Since the last comparison. */
    int64_t steps;
    double seconds, waited, kernel_seconds;

    double lost_seconds; /* in this process, on rank 0 */
} lk_pace;

/* The time since the last step was not training: it went to evaluating or saving. */
void lk_pace_resume(lk_pace *pace);
/* Whether this step's header is to ask for a comparison. */
bool lk_pace_request(lk_pace *pace);
/* Around a step's kernels. */
void lk_pace_time_kernels(lk_pace *pace, bool begins);
/* After each step. Collective, but exchanges nothing unless a comparison was `asked` for. */
lk_status lk_pace_count_step(lk_pace *pace, int64_t step);
/* Collective. Compares the steps that are left, and says what slow ranks have cost in all. */
lk_status lk_pace_conclude(lk_pace *pace, int64_t step);

#endif
