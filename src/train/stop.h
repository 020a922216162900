/* Reasons to stop early: signals and time limits. */
#ifndef LK_TRAIN_STOP_H
#define LK_TRAIN_STOP_H

#include <stdbool.h>

typedef struct {
    bool owns_signals;
    double deadline; /* on lk_now's clock; 0 if there is none */
    /* The longest seen, or an estimate: the time that a clean stop needs. */
    double step_seconds, save_seconds;
} lk_stop;

/* From now on SIGTERM, SIGUSR1 and SIGINT only ask for a stop. May be called again, after a
 * library has replaced the handlers. */
void lk_stop_take_signals(lk_stop *stop);
/* The run has finished, or there is none. SIGTERM and SIGINT then act as they did before. */
void lk_stop_nothing_to_save(const lk_stop *stop);
void lk_stop_return_signals(lk_stop *stop, bool stopped);
/* The earlier of `time_limit` seconds (unless 0) after `start`, and the end of the Slurm job. */
void lk_stop_set_deadline(lk_stop *stop, double start, double time_limit);

bool lk_stop_signalled(const lk_stop *stop);
bool lk_stop_out_of_time(const lk_stop *stop);

#endif
