/* `lockstep plot MODEL --data FILES`: one window's truth, prediction and error, side by side. */
#include "src/io/plain_file.h"
#include "tools/lockstep/chart.h"
#include "tools/lockstep/output.h"
#include "tools/lockstep/rollout.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_STRIPS = 64, LEADS_SHOWN = 4 };

typedef struct {
    predict_job job;
    predict_input input;
    rollout run;
    int64_t window;
    const char *fields; /* shell patterns between commas; NULL for all */
    int count;
    field_strip strip[MOST_STRIPS];
    struct {
        int64_t call;
        const lk_channel *channel;
    } origin[MOST_STRIPS];
} field_plot;

static bool is_chosen(const field_plot *p, const char *variable, const char *name) {
    bool chosen = !p->fields;
    char *list = p->fields ? command_format("%s", p->fields) : NULL;
    for (char *rest = list; rest;) {
        const char *pattern = strsep(&rest, ",");
        chosen |= !strcmp(pattern, name) || !fnmatch(pattern, variable, 0);
    }
    free(list);
    return chosen;
}

/* A few leads, spread evenly from the first to the last. */
static lk_status add_series(field_plot *p, const int64_t *channels, int64_t count) {
    const lk_channel *all = p->run.y->channels;
    lk_text name = rollout_series_name(&p->run, &all[channels[0]]);
    int64_t leads = p->run.calls * count, shown = lk_min64(leads, LEADS_SHOWN);
    for (int64_t i = 0; i < shown && is_chosen(p, all[channels[0]].variable, name.text); i++) {
        if (p->count == MOST_STRIPS)
            return lk_fail(LK_BAD_INPUT, "a picture has up to %d rows; choose with --field",
                           MOST_STRIPS);
        int64_t lead = i * (leads - 1) / lk_max64(shown - 1, 1), call = lead / count;
        const lk_channel *c = &all[channels[lead % count]];
        char *title = command_format("%s%s%s%s", name.text, c->units ? " (" : "",
                                     c->units ? c->units : "", c->units ? ")" : "");
        p->strip[p->count].title =
            p->run.advance > 0
                ? command_format("%s, lead %lld", title, (long long)rollout_lead(&p->run, c, call))
                : command_format("%s", title);
        free(title);
        p->origin[p->count].call = call;
        p->origin[p->count++].channel = c;
    }
    return LK_OK;
}

static lk_status choose_strips(field_plot *p) {
    const lk_field_info *y = p->run.y;
    if (y->grid_axes == 0)
        return lk_fail(LK_BAD_INPUT, "%s predicts no fields on a grid", p->job.model);
    if (p->window >= p->input.rows)
        return lk_fail(LK_BAD_INPUT, "--window counts from 0, and %s has %lld", p->job.data,
                       (long long)p->input.rows);
    int64_t *channels = command_allocate((size_t)y->channel_count, sizeof *channels);
    lk_status status = LK_OK;
    for (int64_t c = 0, count; status == LK_OK && c < y->channel_count; c++)
        if ((count = rollout_series(&p->run, c, channels)) > 0)
            status = add_series(p, channels, count);
    free(channels);
    if (status == LK_OK && p->count == 0)
        return lk_fail(LK_BAD_INPUT, "--field names nothing that the model predicts, such as %s",
                       command_printable(y->channels->variable).text);
    return status;
}

/* The last two axes of the grid, at the middle of any before them. */
static void take_planes(field_plot *p, int index) {
    const lk_field_info *y = p->run.y;
    const lk_channel *c = p->origin[index].channel;
    field_strip *strip = &p->strip[index];
    const lk_dataset_info *data = lk_dataset_describe(p->input.dataset);
    for (int back = 1; back <= 2; back++) {
        lk_axis_info *axis = back == 1 ? &strip->across : &strip->down;
        int64_t size = back <= y->grid_axes ? y->shape.size[y->shape.ndim - back] : 1;
        bool known = back <= data->grid_axes && data->grid[data->grid_axes - back].size == size;
        *axis = known ? data->grid[data->grid_axes - back] : (lk_axis_info){"", .size = size};
    }
    int64_t plane = strip->across.size * strip->down.size;
    int64_t place = c->place + c->values / plane / 2 * plane;
    size_t bytes = (size_t)plane * sizeof(double);
    strip->truth = memcpy(command_allocate(1, bytes), p->run.truth + place, bytes);
    strip->prediction = memcpy(command_allocate(1, bytes), p->run.prediction + place, bytes);
}

static lk_status draw(field_plot *p) {
    const predict_job *job = &p->job;
    LK_TRY(choose_strips(p));
    for (int64_t call = 0; call < p->run.calls; call++) {
        LK_TRY(rollout_call(&p->run, p->window, 1, call));
        for (int i = 0; i < p->count; i++)
            if (p->origin[i].call == call)
                take_planes(p, i);
    }
    lk_replacement replacement;
    FILE *out = lk_output_begin(&replacement, job->output);
    if (!out)
        return lk_error_status();
    field_chart_write(p->strip, p->count, out);
    LK_TRY(lk_output_end(&replacement, out, LK_OK));
    printf("wrote %s\n", job->output);
    return LK_OK;
}

static lk_status plot_fields(field_plot *p) {
    predict_job *job = &p->job;
    job->with_targets = true;
    LK_TRY(lk_comm_agree(
        job->comm, command_is_first_rank() ? predict_check_output(job, OUTPUT_PICTURE) : LK_OK));
    LK_TRY(rollout_open(&p->run, job, &p->input));
    return command_is_first_rank() ? draw(p) : LK_OK;
}

lk_status plot_fields_command(int argc, char **argv) {
    static field_plot p; /* what its strips point to lasts as long as the process */
    predict_job *job = &p.job;
    *job = PREDICT_JOB;
    const command_option options[] = {
        {"data", "FILE", "files as for training", .text = &job->data, .required = true},
        {"output", "FILE", "the SVG file to write", .text = &job->output, .required = true},
        OUTPUT_FORCE_OPTION(job->force),
        {"window", "N", "the one to start from, counted from 0 (0)", .integer = &p.window,
         .high = 0x1p40},
        {"field", "NAME,...", "draw only these: such as u, 't[850]' or 'v*'", .text = &p.fields},
        {"y", "NAMES", "the datasets of targets (those it was trained on)", .text = &job->y},
        PREDICT_OPTIONS(job),
        {0}};
    const command_syntax syntax = {
        "MODEL.h5 --data FILE -o OUT.svg [flags]",
        "Draws the truth, the prediction and the error of each field, at up to four leads.",
        options, 1, 1};
    lk_status status = predict_job_begin(job, &syntax, argc, argv);
    if (status == LK_OK)
        status = plot_fields(&p);
    rollout_close(&p.run);
    predict_input_close(&p.input);
    predict_job_end(job);
    return status;
}
