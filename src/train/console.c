#include "src/train/console.h"

#include "src/core/error.h"
#include "src/core/host.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

static bool bar_showing;

static int columns_of(int descriptor) {
    struct winsize size;
    if (ioctl(descriptor, TIOCGWINSZ, &size) != 0)
        return 0;
    return size.ws_col ? size.ws_col : 80;
}

static lk_text output_of(long process) {
    lk_text path;
    snprintf(path.text, sizeof path.text, "/proc/%ld/fd/1", process);
    return path;
}

/* 0 if that cannot be told. */
static long parent_of(long process) {
    char path[48], line[512] = "";
    snprintf(path, sizeof path, "/proc/%ld/stat", process);
    FILE *file = fopen(path, "re");
    const char *name_end = file && fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    if (file)
        fclose(file);
    return name_end ? strtol(name_end + strlen(") S"), NULL, 10) : 0;
}

/* Passes over the scripts that wrap this rank: they share its output. */
static long find_launcher(void) {
    struct stat own, theirs;
    long process = getppid();
    while (fstat(STDOUT_FILENO, &own) == 0 && stat(output_of(process).text, &theirs) == 0 &&
           theirs.st_dev == own.st_dev && theirs.st_ino == own.st_ino)
        process = parent_of(process);
    return process;
}

/* mpirun gives every rank a terminal, so its own output is what counts. */
static int terminal_columns(void) {
    const char *type = getenv("TERM");
    if (!isatty(STDOUT_FILENO) || (type && strcmp(type, "dumb") == 0))
        return 0;
    if (!getenv("OMPI_COMM_WORLD_SIZE"))
        return columns_of(STDOUT_FILENO);
    int output =
        open(output_of(find_launcher()).text, O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (output < 0)
        return 0;
    int columns = columns_of(output);
    close(output);
    return columns;
}

void lk_console_open(lk_console *console, bool every_logged_step, const char *goal) {
    *console = (lk_console){.on = true,
                            .every_logged_step = every_logged_step,
                            .goal = goal,
                            .columns = terminal_columns()};
}

static void clear_bar(void) {
    if (bar_showing) {
        fputs("\r\033[K", stdout);
        fflush(stdout);
    }
    bar_showing = false;
}

void lk_console_line(lk_console *console, const char *format, ...) {
    if (!console->on)
        return;
    clear_bar();
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    fflush(stdout);
}

void lk_warn(const char *format, ...) {
    char message[2400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    clear_bar();
    fprintf(stderr, "%s: warning: %s\n", program_invocation_short_name, message);
}

void lk_print_error(const char *message) {
    clear_bar();
    fprintf(stderr, "%s: error: %s\n", program_invocation_short_name, message);
}

static void add_work(struct lk_rate_mark *mark, lk_work work) {
    mark->work.rows += work.rows;
    mark->work.tokens += work.tokens;
    mark->work.flops += work.flops;
}

/* Work per second since the mark, which then moves to now. */
static lk_work rate_since(const lk_console *console, struct lk_rate_mark *mark, double seconds) {
    double busy = seconds - console->paused_seconds, span = fmax(busy - mark->busy_seconds, 1e-9);
    lk_work work = mark->work;
    *mark = (struct lk_rate_mark){.busy_seconds = busy};
    return (lk_work){work.rows / span, work.tokens / span, work.flops / span};
}

/* A bar on a narrow terminal has room for one rate. */
static lk_text describe_rate(const lk_console *console, lk_work rate, bool as_bar) {
    enum { WIDE = 130 };
    char rows[40], tokens[40] = "";
    snprintf(rows, sizeof rows, "  %.0f rows/s", rate.rows);
    if (rate.tokens > 0)
        snprintf(tokens, sizeof tokens, "  %.0f tokens/s", rate.tokens);
    lk_text text;
    if (as_bar && console->columns < WIDE)
        snprintf(text.text, sizeof text.text, "%s", rate.tokens > 0 ? tokens : rows);
    else
        snprintf(text.text, sizeof text.text, "%s%s  %.20s", rows, tokens,
                 lk_amount_text(rate.flops, "FLOP/s").text);
    return text;
}

static lk_text describe_step(lk_console *console, const lk_step_metrics *s, int64_t total_steps,
                             bool as_bar) {
    char total[32] = "", left[48] = "";
    if (total_steps >= 0) {
        double seconds_left = s->seconds / (double)console->steps * (double)(total_steps - s->step);
        int64_t whole = (int64_t)fmin(seconds_left + 0.5, 1e15);
        snprintf(total, sizeof total, "/%" PRId64, total_steps);
        snprintf(left, sizeof left, "  %" PRId64 ":%02d:%02d left", whole / 3600,
                 (int)(whole / 60 % 60), (int)(whole % 60));
    }
    lk_text line;
    snprintf(
        line.text, sizeof line.text,
        "step %" PRId64 "%.21s  epoch %" PRId64 "  loss %#.4g%.64s%.24s", s->step, total, s->epoch,
        s->loss,
        describe_rate(console, rate_since(console, &console->printed, s->seconds), as_bar).text,
        left);
    return line;
}

static void draw_bar(const lk_console *console, const char *text, double done) {
    int room = console->columns - 1 - (int)strlen(text);
    int width = room >= 33 ? 30 : room >= 13 ? 10 : 0;
    fputs(width ? "\r[" : "\r", stdout);
    for (int i = 0; i < width; i++)
        putchar(i < (int)(done * width) ? '#' : '-');
    printf("%s%.*s\033[K", width ? "] " : "", console->columns - 1, text);
    fflush(stdout);
    bar_showing = true;
}

void lk_console_step(lk_console *console, lk_step_metrics *step, lk_work work, int64_t total_steps,
                     bool logged) {
    const double seconds_between_bars = 0.2, seconds_between_lines = 10;
    double now = lk_now(), silent_for = now - console->print_time;
    console->steps++;
    add_work(&console->logged, work);
    add_work(&console->printed, work);
    step->seconds = now - console->start_time;
    if (logged)
        step->per_second = rate_since(console, &console->logged, step->seconds);

    bool last = step->step == total_steps, as_bar = console->columns > 0 && !last;
    bool due = as_bar ? silent_for >= seconds_between_bars
                      : last || silent_for >= seconds_between_lines ||
                            (logged && console->every_logged_step);
    if (!console->on || !due)
        return;
    console->print_time = now;
    lk_text line = describe_step(console, step, total_steps, as_bar);
    if (as_bar)
        draw_bar(console, line.text,
                 total_steps > 0 ? (double)step->step / (double)total_steps : 0);
    else
        lk_console_line(console, "%s", line.text);
}

/* Balanced accuracy is worth the room only where the plain one flatters, or if it is the goal. */
static lk_text describe_result(const lk_console *console, const lk_results *results,
                               const lk_result *r) {
    lk_text text = {""};
    bool balanced = strcmp(r->name, "balanced_accuracy") == 0;
    if (r->length > 0 || (balanced && strcmp(r->name, console->goal) != 0 &&
                          isless(lk_results_value(results, "accuracy") - r->value, 0.02)))
        return text;
    if (balanced || strcmp(r->name, "accuracy") == 0)
        snprintf(text.text, sizeof text.text, "  %s %.2f%%", r->name, 100 * r->value);
    else
        snprintf(text.text, sizeof text.text, "  %s %#.4g", r->name, r->value);
    return text;
}

void lk_console_evaluation(lk_console *console, const lk_evaluation *e, bool of_text) {
    const lk_results *results = e->results;
    if (!console->on)
        return;
    char more[1024] = "";
    if (of_text)
        snprintf(more, sizeof more, "  perplexity %.5g", exp(fmin(results->loss, 700)));
    for (int64_t i = 0; i < results->results; i++)
        snprintf(more + strlen(more), sizeof more - strlen(more), "%s",
                 describe_result(console, results, &results->result[i]).text);
    lk_console_line(console, "step %" PRId64 "  %s loss %#.4g%s", e->step, lk_split_name(e->split),
                    results->loss, more);
}
