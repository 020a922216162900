#include "src/train/profile.h"

#include "comm/comm.h"
#include "src/core/c_locale.h"
#include "src/core/launch.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ITEMS = 256, MOST_EVENTS = 20000, EVENT_AXES = 5, RANKS_PRINTED = 2 };

/* A phase, for the first LK_PHASES of them, or a kernel. */
typedef struct {
    char name[64];
    int64_t calls;
    double seconds;
} item;

typedef struct {
    double start;
    float seconds;
    int16_t item, ndim;
    int32_t shape[EVENT_AXES]; /* of a kernel's first output */
} event;

/* Holds no pointer, so that it can be sent to rank 0. */
typedef struct {
    int64_t steps;
    int item_count, event_count;
    item item[MOST_ITEMS];
    event event[MOST_EVENTS];
} record;

struct lk_profile {
    lk_device *device;
    int phase; /* -1 between steps */
    double origin, phase_start;
    bool warmed_up;
    record own;
};

static void reset(lk_profile *profile) {
    static const char *const names[LK_PHASES] = {"data wait", "forward and backward",
                                                 "exposed communication", "optimizer"};
    record *own = &profile->own;
    own->steps = own->event_count = 0;
    own->item_count = LK_PHASES;
    memset(own->item, 0, sizeof own->item);
    for (int phase = 0; phase < LK_PHASES; phase++)
        snprintf(own->item[phase].name, sizeof own->item->name, "%s", names[phase]);
}

lk_profile *lk_profile_new(lk_device *device) {
    lk_profile *profile = lk_allocate(1, sizeof *profile);
    if (!profile)
        return NULL;
    profile->device = device;
    profile->phase = -1;
    reset(profile);
    return profile;
}

void lk_profile_free(lk_profile *profile) {
    free(profile);
}

static void add(lk_profile *profile, int index, const lk_view *output, double start, double end) {
    record *own = &profile->own;
    own->item[index].calls++;
    own->item[index].seconds += end - start;
    if (own->event_count == MOST_EVENTS)
        return;
    event *e = &own->event[own->event_count++];
    *e = (event){start - profile->origin, (float)(end - start), (int16_t)index, 0, {0}};
    for (; output && e->ndim < output->ndim && e->ndim < EVENT_AXES; e->ndim++)
        e->shape[e->ndim] = (int32_t)lk_min64(output->shape[e->ndim], INT32_MAX);
}

static const char *const formula_names[] = {
#define LK_FORMULA(name, value) #name,
#include "kernels/math/formulas.def"
};

static void time_kernel(void *context, const char *name, const lk_call *call, double start,
                        double end) {
    lk_profile *profile = context;
    record *own = &profile->own;
    if (strcmp(name, "map") == 0)
        name = formula_names[((const lk_map_params *)call->params)->formula];
    const lk_path_count *taken = profile->device->paths ? profile->device->paths->latest : NULL;
    char with_path[sizeof own->item->name];
    if (taken) {
        snprintf(with_path, sizeof with_path, "%s: %s%s", name, taken->path,
                 taken->fallback ? " (fallback)" : "");
        name = with_path;
    }
    int index = LK_PHASES;
    while (index < own->item_count && strcmp(own->item[index].name, name) != 0)
        index++;
    if (index == MOST_ITEMS)
        return;
    if (index == own->item_count)
        snprintf(own->item[own->item_count++].name, sizeof own->item->name, "%s", name);
    add(profile, index, &call->arg[0], start, end);
}

static void end_phase(lk_profile *profile) {
    lk_device_wait(profile->device);
    double now = lk_now();
    add(profile, profile->phase, NULL, profile->phase_start, now);
    profile->phase_start = now;
}

/* The first step compiles and allocates, so it counts only if it is the last. */
static void begin_step(lk_profile *profile) {
    if (profile->own.steps == 1 && !profile->warmed_up) {
        profile->warmed_up = true;
        reset(profile);
    }
    profile->phase_start = lk_now();
    if (profile->own.steps == 0)
        profile->origin = profile->phase_start;
    lk_hooks()->timed = time_kernel;
    lk_hooks()->timed_context = profile;
}

void lk_profile_phase(lk_profile *profile, lk_phase phase) {
    if (!profile)
        return;
    if (profile->phase < 0)
        begin_step(profile);
    else
        end_phase(profile);
    profile->phase = phase;
}

void lk_profile_end_step(lk_profile *profile) {
    if (!profile)
        return;
    end_phase(profile);
    profile->phase = -1;
    profile->own.steps++;
    lk_hooks()->timed = NULL;
}

static int by_falling_time(const void *a, const void *b) {
    double left = ((const item *)a)->seconds, right = ((const item *)b)->seconds;
    return (left < right) - (left > right);
}

/* Sorts the kernels, after which the events no longer name theirs. */
static void write_table(FILE *out, record *r, int rank) {
    double total = 1e-12, steps = (double)lk_max64(r->steps, 1);
    for (int phase = 0; phase < LK_PHASES; phase++)
        total += r->item[phase].seconds;
    qsort(r->item + LK_PHASES, (size_t)r->item_count - LK_PHASES, sizeof(item), by_falling_time);
    fprintf(out, "\nrank %d: %.3f ms a step, over %" PRId64 " steps\n", rank, 1e3 * total / steps,
            r->steps);
    fprintf(out, "  %-48s %10s %7s\n", "phase", "ms/step", "share");
    for (int i = 0; i < r->item_count; i++) {
        const item *it = &r->item[i];
        if (i == LK_PHASES)
            fprintf(out, "  %-48s %10s %7s %11s\n", "kernel", "ms/step", "share", "calls/step");
        fprintf(out, "    %-46s %10.3f %6.1f%%", it->name, 1e3 * it->seconds / steps,
                100 * it->seconds / total);
        if (i >= LK_PHASES)
            fprintf(out, " %11.1f", (double)it->calls / steps);
        fputc('\n', out);
    }
}

/* Chrome's trace event format. The names are the library's own, and need no escaping. */
static void write_events(FILE *out, const record *r, int rank) {
    fprintf(out,
            "%s{\"ph\": \"M\", \"name\": \"process_name\", \"pid\": %d, \"args\": {\"name\": "
            "\"rank %d\"}}",
            rank == 0 ? "{\"traceEvents\": [\n" : ",\n", rank, rank);
    for (const event *e = r->event; e < r->event + r->event_count; e++) {
        lk_shape shape = {.ndim = e->ndim};
        for (int axis = 0; axis < e->ndim; axis++)
            shape.size[axis] = e->shape[axis];
        fprintf(out,
                ",\n{\"ph\": \"X\", \"name\": \"%s\", \"pid\": %d, \"tid\": %d, \"ts\": %.3f, "
                "\"dur\": %.3f",
                r->item[e->item].name, rank, e->item >= LK_PHASES, 1e6 * e->start,
                1e6 * e->seconds);
        if (e->item >= LK_PHASES)
            fprintf(out, ", \"args\": {\"output\": \"%s\"}", lk_shape_text(shape).text);
        fputc('}', out);
    }
}

static FILE *open_output(const lk_folder *folder, const char *name, lk_status *status) {
    if (!folder->path)
        return NULL;
    lk_path path = lk_folder_file(folder, name);
    FILE *file = fopen(path.text, "we");
    if (!file)
        *status = lk_fail(LK_FAILED, "cannot write %s: %s", path.text, strerror(errno));
    return file;
}

static void close_output(FILE *file, const lk_folder *folder, lk_status *status) {
    if (file && (ferror(file) | fclose(file)))
        *status =
            lk_fail(LK_FAILED, "cannot write the profile in %s: %s", folder->path, strerror(errno));
}

lk_status lk_profile_report(lk_profile *profile, lk_comm *comm, const lk_folder *folder,
                            lk_console *console) {
    LK_C_LOCALE;
    record *r = lk_allocate(1, sizeof *r);
    lk_status status = lk_comm_agree(comm, r ? LK_OK : LK_OUT_OF_MEMORY), written = LK_OK;
    FILE *trace = open_output(folder, "trace.json", &written);
    FILE *tables = open_output(folder, "profile.txt", &written);
    for (int rank = 0; status == LK_OK && rank < lk_comm_size(comm); rank++) {
        if (rank == lk_comm_rank(comm))
            *r = profile->own;
        status = lk_comm_broadcast(comm, "collecting the profile", r, sizeof *r, rank);
        if (status == LK_OK && trace)
            write_events(trace, r, rank);
        if (status == LK_OK && tables)
            write_table(tables, r, rank);
        if (status == LK_OK && console->on && rank < RANKS_PRINTED)
            write_table(stdout, r, rank);
    }
    if (trace) {
        fputs("\n]}\n", trace);
        lk_console_line(console, "\n%s has every rank's profile.txt, and trace.json for Perfetto.",
                        folder->path);
    }
    close_output(trace, folder, &written);
    close_output(tables, folder, &written);
    free(r);
    return status != LK_OK ? status : written;
}
