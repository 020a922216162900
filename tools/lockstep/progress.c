#include "tools/lockstep/command.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { BAR_WIDTH = 30 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double report_interval(void) {
    return isatty(STDERR_FILENO) ? 0.2 : 10;
}

command_progress command_progress_begin(const char *label, int64_t total) {
    double began = now();
    return (command_progress){label, total, began, began + report_interval(), false};
}

void command_progress_update(command_progress *progress, int64_t done) {
    double time = now();
    if (time < progress->next_report || done <= 0 || !command_is_first_rank())
        return;
    progress->next_report = time + report_interval();
    double share = done < progress->total ? (double)done / (double)progress->total : 1;
    long left = (long)((time - progress->began) * (1 - share) / share);
    if (isatty(STDERR_FILENO)) {
        char bar[BAR_WIDTH + 1] = "";
        for (int i = 0; i < BAR_WIDTH; i++)
            bar[i] = i < share * BAR_WIDTH ? '#' : '-';
        fprintf(stderr, "\r%s [%s] %3.0f%%, %ld:%02ld left\033[K", progress->label, bar,
                100 * share, left / 60, left % 60);
        progress->drawn = true;
    } else {
        fprintf(stderr, "%s: %.0f%%, %ld:%02ld left\n", progress->label, 100 * share, left / 60,
                left % 60);
    }
}

void command_progress_end(command_progress *progress) {
    if (progress->drawn)
        fputs("\r\033[K", stderr);
    progress->drawn = false;
}
