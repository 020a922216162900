/* `lockstep plot`: the learning curves in the metrics.jsonl of several runs. */
#include "tools/lockstep/chart.h"
#include "tools/lockstep/output.h"
#include "tools/lockstep/run_log.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PANELS = 64 };

typedef struct {
    run_split split;
    char *key;
    int place; /* panels are drawn by rising place, and then by split */
    chart_panel drawn;
} panel;

typedef struct {
    char *patterns[MOST_PANELS]; /* of --metric */
    bool matched[MOST_PANELS], by_time;
    int pattern_count, runs, panels;
    chart_scale scale; /* of the losses; with --metric, of all */
    panel panel[MOST_PANELS];
} plot;

typedef struct {
    plot *plot;
    int run;
    bool has_lines;
    double seconds, earlier_seconds; /* of this launch, and of those that the run resumed from */
} run_reader;

/* Negative if it is not to be drawn. */
static int place_of(plot *p, run_split split, const char *key, const json_t *value) {
    if (p->pattern_count == 0)
        return strcmp(key, "loss") == 0        ? 0
               : strcmp(key, "lr") == 0        ? 2
               : run_log_is_result(key, value) ? 1
                                               : -1;
    char full_name[256];
    snprintf(full_name, sizeof full_name, "%s/%s", run_split_names[split], key);
    int place = -1;
    for (int i = p->pattern_count; i-- > 0;) {
        bool named = strcmp(p->patterns[i], key) == 0;
        bool matches = !fnmatch(p->patterns[i], key, 0) || !fnmatch(p->patterns[i], full_name, 0);
        if (named || (matches && (json_is_number(value) || json_is_null(value)))) {
            p->matched[i] = true;
            place = i;
        }
    }
    return place;
}

static panel *panel_for(plot *p, run_split split, const char *key, int place) {
    static const char *const titles[RUN_SPLITS] = {"Training", "Validation", "Test"};
    for (int i = 0; i < p->panels; i++)
        if (p->panel[i].split == split && strcmp(p->panel[i].key, key) == 0)
            return &p->panel[i];
    if (p->panels == MOST_PANELS)
        return LK_FAIL_NULL(LK_BAD_INPUT, "a picture has up to %d panels; choose with --metric",
                            MOST_PANELS);
    chart_panel drawn = {strcmp(key, "lr") ? command_format("%s %s", titles[split], key)
                                           : command_format("Learning rate"),
                         p->pattern_count || place == 0 ? p->scale : SCALE_LINEAR,
                         command_allocate((size_t)p->runs, sizeof(curve))};
    p->panel[p->panels] = (panel){split, command_format("%s", key), place, drawn};
    return &p->panel[p->panels++];
}

static lk_status read_position(run_reader *reader, run_split split, const json_t *line, double *x) {
    bool by_time = reader->plot->by_time, needed = !by_time || split == RUN_TRAIN;
    const char *key = by_time ? "seconds" : "step";
    const json_t *position = json_object_get(line, key);
    *x = json_number_value(position);
    if (needed && !(json_is_number(position) && *x >= 0 && *x < 1e18))
        return lk_fail(LK_BAD_INPUT, "there is no number from 0 for %s", key);
    if (needed && by_time) {
        reader->earlier_seconds += *x < reader->seconds ? reader->seconds : 0;
        reader->seconds = *x;
    }
    if (by_time)
        *x = reader->earlier_seconds + reader->seconds;
    return LK_OK;
}

static lk_status add_line(void *context, run_split split, json_t *line) {
    run_reader *reader = context;
    double x;
    LK_TRY(read_position(reader, split, line, &x));
    reader->has_lines = true;
    const char *key;
    json_t *value;
    json_object_foreach(line, key, value) {
        int place = place_of(reader->plot, split, key, value);
        if (place < 0)
            continue;
        if (!json_is_number(value) && !json_is_null(value))
            return lk_fail(LK_BAD_INPUT, "there is no number for %s", command_printable(key).text);
        panel *found = panel_for(reader->plot, split, key, place);
        if (!found)
            return LK_BAD_INPUT;
        curve_add(&found->drawn.curves[reader->run], x,
                  json_is_null(value) ? NAN : json_number_value(value));
    }
    return LK_OK;
}

static lk_status read_runs(plot *p, char **runs, const char *output) {
    for (int run = 0; run < p->runs; run++) {
        lk_path path = run_log_path(runs[run]);
        run_reader reader = {p, .run = run};
        LK_TRY(command_spare_input(output, path.text));
        LK_TRY(run_log_read(path.text, add_line, &reader));
        if (!reader.has_lines)
            return lk_fail(LK_BAD_INPUT, "%s has no metrics yet", path.text);
    }
    for (int i = 0; i < p->pattern_count; i++)
        if (!p->matched[i])
            return lk_fail(LK_BAD_INPUT,
                           "no run has a metric '%s'; --metric '*' draws all that they have",
                           command_printable(p->patterns[i]).text);
    return p->panels ? LK_OK : lk_fail(LK_BAD_INPUT, "the runs have no metrics yet");
}

static int by_place(const void *a, const void *b) {
    const panel *left = a, *right = b;
    int order =
        left->place != right->place ? left->place - right->place : strcmp(left->key, right->key);
    return order ? order : (int)left->split - (int)right->split;
}

static lk_status write_figure(plot *p, char **runs, const char *path) {
    chart_panel panels[MOST_PANELS];
    qsort(p->panel, (size_t)p->panels, sizeof *p->panel, by_place);
    for (int i = 0; i < p->panels; i++)
        panels[i] = p->panel[i].drawn;
    lk_replacement replacement;
    FILE *out = lk_output_begin(&replacement, path);
    if (!out)
        return lk_error_status();
    chart_write(&(chart){p->by_time ? "seconds" : "step", p->runs, p->panels, runs, panels}, out);
    LK_TRY(lk_output_end(&replacement, out, LK_OK));
    printf("wrote %s\n", path);
    return LK_OK;
}

static lk_status read_patterns(plot *p, const char *list) {
    for (char *rest = command_format("%s", list); rest;) {
        if (p->pattern_count == MOST_PANELS)
            return lk_fail(LK_BAD_INPUT, "--metric takes up to %d names", MOST_PANELS);
        p->patterns[p->pattern_count++] = strsep(&rest, ",");
    }
    return LK_OK;
}

lk_status plot_command(int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], "--data") == 0 || strncmp(argv[i], "--data=", 7) == 0)
            return plot_fields_command(argc, argv);
    static plot p; /* what it points to lasts as long as the process */
    const char *output = NULL, *metrics = NULL;
    bool log = false, linear = false, force = false;
    const command_option options[] = {
        {"output", "FILE", "the SVG file to write", .text = &output, .required = true},
        OUTPUT_FORCE_OPTION(force),
        {"metric", "NAME,...", "draw only these: such as f1, grad_norm or 'test/*'",
         .text = &metrics},
        {"by-time", NULL, "against seconds of training, not steps", .on = &p.by_time},
        {"log", NULL, "losses on a log scale (if they span more than a factor of 20)", .on = &log},
        {"linear", NULL, "losses on a linear scale", .on = &linear},
        {0}};
    const command_syntax syntax = {
        "DIR... -o OUT.svg [FLAGS]",
        "Draws the losses, metrics and learning rate of up to 32 runs, finished or not. Each is\n"
        "a run's folder or its metrics.jsonl. With --data it draws a model's fields instead: see\n"
        "lockstep plot MODEL --data FILE --help.",
        options, 1, CHART_MAX_RUNS};
    command_operands runs;
    LK_TRY(command_parse(&syntax, argc, argv, &runs));
    if (log && linear)
        return lk_fail(LK_BAD_INPUT, "give --log or --linear, not both");
    p.runs = runs.count;
    p.scale = log ? SCALE_LOG : linear ? SCALE_LINEAR : SCALE_AUTO;
    LK_TRY(metrics ? read_patterns(&p, metrics) : LK_OK);
    LK_TRY(read_runs(&p, runs.items, output));
    LK_TRY(command_check_output(output, OUTPUT_PICTURE, force));
    return write_figure(&p, runs.items, output);
}
