/* What the trainer prints: a progress bar on a terminal, plain lines in a log. */
#ifndef LK_TRAIN_CONSOLE_H
#define LK_TRAIN_CONSOLE_H

#include "src/train/metrics.h"

/* All zeros prints nothing, as on every rank but the first. */
typedef struct {
    bool on;
    bool every_logged_step; /* otherwise a log gets a line every few seconds */
    int columns;            /* 0 if it is no terminal */
    const char *goal;       /* the metric of --best */
    double print_time;

    /* The clock for `seconds` and the rates. Evaluating and saving count towards neither rate. */
    double start_time, paused_seconds;
    int64_t steps;
    struct lk_rate_mark {
        double busy_seconds;
        lk_work work; /* since */
    } logged, printed;
} lk_console;

void lk_console_open(lk_console *console, bool every_logged_step, const char *goal);
void lk_console_line(lk_console *console, const char *format, ...) LK_PRINTF(2);
/* To stderr, whatever the console's settings. */
void lk_warn(const char *format, ...) LK_PRINTF(1);
void lk_print_error(const char *message);

/* Counts a step, fills in its `seconds` and `per_second`, and shows it if
 * that is due. `total_steps` is -1 for a run with no end. */
void lk_console_step(lk_console *console, lk_step_metrics *step, lk_work work, int64_t total_steps,
                     bool logged);
void lk_console_evaluation(lk_console *console, const lk_evaluation *evaluation, bool of_text);

#endif
