#include "src/train/stop.h"

#include "src/core/error.h"

#include <signal.h>
#include <stdlib.h>
#include <time.h>

/* SIGXFSZ is ignored, so that a file size limit is a failed write like a full disk. */
static const int signals[] = {SIGTERM, SIGUSR1, SIGINT, SIGXFSZ};
static struct sigaction earlier[LK_LENGTH(signals)];
static volatile sig_atomic_t signalled, nothing_to_save;
static volatile double signal_time;

/* Launchers deliver some signals twice, so one that comes soon after must not mean "quit now". */
static void ask_for_stop(int number) {
    const double echo_seconds = 2;
    bool echo = signalled && lk_now() - signal_time < echo_seconds;
    for (size_t i = 0; nothing_to_save && !echo && i < LK_LENGTH(signals); i++)
        if (signals[i] == number && number != SIGUSR1) {
            sigaction(number, &earlier[i], NULL);
            raise(number);
            return;
        }
    if (!echo)
        signal_time = lk_now();
    signalled = 1;
}

void lk_stop_nothing_to_save(const lk_stop *stop) {
    nothing_to_save |= stop->owns_signals;
}

void lk_stop_take_signals(lk_stop *stop) {
    if (!stop->owns_signals)
        signalled = nothing_to_save = 0;
    for (size_t i = 0; i < LK_LENGTH(signals); i++) {
        struct sigaction action = {.sa_handler = signals[i] == SIGXFSZ ? SIG_IGN : ask_for_stop,
                                   .sa_flags = SA_RESTART};
        sigaction(signals[i], &action, stop->owns_signals ? NULL : &earlier[i]);
    }
    stop->owns_signals = true;
}

/* After a signal or near a deadline the handlers stay, or the next signal would replace the exit
 * status on the way out. */
void lk_stop_return_signals(lk_stop *stop, bool stopped) {
    for (size_t i = 0; stop->owns_signals && !signalled && !stopped && i < LK_LENGTH(signals); i++)
        sigaction(signals[i], &earlier[i], NULL);
    stop->owns_signals = false;
}

void lk_stop_set_deadline(lk_stop *stop, double start, double time_limit) {
    enum { SECONDS_TO_REQUEUE = 10 };
    stop->deadline = time_limit > 0 ? start + time_limit : 0;
    const char *job_end = getenv("SLURM_JOB_END_TIME");
    double left = job_end ? strtod(job_end, NULL) - (double)time(NULL) : 0;
    if (left <= 0) /* unset, or the job has been given more time since */
        return;
    double slurm_deadline = lk_now() + left - SECONDS_TO_REQUEUE;
    if (stop->deadline == 0 || slurm_deadline < stop->deadline)
        stop->deadline = slurm_deadline;
}

bool lk_stop_signalled(const lk_stop *stop) {
    return stop->owns_signals && signalled;
}

/* A request takes up to two steps to reach every rank, and may just have missed a third. */
bool lk_stop_out_of_time(const lk_stop *stop) {
    const double seconds_to_exit = 0.5;
    double needed = 3 * stop->step_seconds + 2 * stop->save_seconds + seconds_to_exit;
    return stop->deadline != 0 && lk_now() + needed >= stop->deadline;
}
