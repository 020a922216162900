/* `lockstep plot`: the learning curves in the metrics.jsonl of several runs. */
#include "src/io/plain_file.h"
#include "tools/lockstep/chart.h"
#include "tools/lockstep/input.h"
#include "tools/lockstep/output.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LINE_BYTES = 1 << 16, PANELS = 4 };

static const struct {
    const char *title, *split, *key;
    bool is_loss;
} metrics[PANELS] = {{"Training loss", "train", "loss", true},
                     {"Test loss", "test", "loss", true},
                     {"Test accuracy", "test", "accuracy", false},
                     {"Learning rate", "train", "lr", false}};

typedef struct {
    chart_panel *panels;
    int run;
    bool by_time;
    const char *path;
    int64_t line, values;
    double seconds, earlier_seconds; /* of this launch, and of those that the run resumed from */
} run_reader;

static lk_status refuse(const run_reader *reader, const char *cause, const char *detail) {
    return lk_fail(LK_BAD_INPUT, "%s, line %" PRId64 ": %s%s", reader->path, reader->line, cause,
                   command_printable(detail).text);
}

static lk_status add_record(run_reader *reader, const json_t *record) {
    const char *split = json_string_value(json_object_get(record, "split"));
    if (!split || (strcmp(split, "train") != 0 && strcmp(split, "test") != 0))
        return refuse(reader, "split is neither train nor test: ", split ? split : "it is no text");
    const char *key = reader->by_time ? "seconds" : "step";
    const json_t *position = json_object_get(record, key);
    double x = json_number_value(position);
    bool needed = !reader->by_time || strcmp(split, "train") == 0;
    if (needed && !(json_is_number(position) && x >= 0 && x < 1e18))
        return refuse(reader, "there is no number from 0 for ", key);
    if (needed && reader->by_time) {
        reader->earlier_seconds += x < reader->seconds ? reader->seconds : 0;
        reader->seconds = x;
    }
    if (reader->by_time)
        x = reader->earlier_seconds + reader->seconds;
    for (int i = 0; i < PANELS; i++) {
        const json_t *value = json_object_get(record, metrics[i].key);
        if (!value || strcmp(split, metrics[i].split) != 0)
            continue;
        if (!json_is_number(value) && !json_is_null(value))
            return refuse(reader, "there is no number for ", metrics[i].key);
        curve_add(&reader->panels[i].curves[reader->run], x,
                  json_is_null(value) ? NAN : json_number_value(value));
        reader->values++;
    }
    return LK_OK;
}

static lk_status read_lines(run_reader *reader, FILE *file) {
    static char buffer[MAX_LINE_BYTES];
    while (fgets(buffer, sizeof buffer, file)) {
        reader->line++;
        const char *text = buffer + (strncmp(buffer, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
        if (strlen(buffer) == sizeof buffer - 1)
            return refuse(reader, "it is longer than the limit of 64 KiB", "");
        if (!text[strspn(text, " \t\r\n")])
            continue;
        json_error_t error;
        json_t *record = json_loads(text, JSON_DECODE_INT_AS_REAL, &error);
        if (!record && feof(file) && reader->values > 0) /* the run is still writing this line */
            break;
        lk_status status =
            record ? add_record(reader, record) : refuse(reader, "not JSON in UTF-8: ", error.text);
        json_decref(record);
        LK_TRY(status);
    }
    if (ferror(file))
        return lk_fail(LK_FAILED, "cannot read %s to its end", reader->path);
    return reader->values ? LK_OK : lk_fail(LK_BAD_INPUT, "%s has no metrics yet", reader->path);
}

static lk_status read_run(run_reader reader, const char *run, const char *output) {
    lk_path inside = lk_path_in(run, "metrics.jsonl");
    reader.path = path_is_folder(run) ? inside.text : run;
    LK_TRY(command_spare_input(output, reader.path));
    FILE *file = lk_input_open(reader.path, &(int64_t){0});
    if (!file)
        return LK_BAD_INPUT;
    lk_status status = read_lines(&reader, file);
    fclose(file);
    return status;
}

static lk_status write_figure(const chart *figure, const char *path) {
    lk_replacement replacement;
    FILE *out = lk_output_begin(&replacement, path);
    if (!out)
        return lk_error_status();
    chart_write(figure, out);
    LK_TRY(lk_output_end(&replacement, out, LK_OK));
    printf("wrote %s\n", path);
    return LK_OK;
}

lk_status plot_command(int argc, char **argv) {
    const char *output = NULL;
    bool by_time = false, log = false, linear = false, force = false;
    const command_option options[] = {
        {"output", "FILE", "the SVG file to write", .text = &output, .required = true},
        OUTPUT_FORCE_OPTION(force),
        {"by-time", NULL, "against seconds of training, not steps", .on = &by_time},
        {"log", NULL, "losses on a log scale (if they span more than a factor of 20)", .on = &log},
        {"linear", NULL, "losses on a linear scale", .on = &linear},
        {0}};
    const command_syntax syntax = {
        "DIR... -o OUT.svg [FLAGS]",
        "Draws the loss, accuracy and learning rate of up to 32 runs, finished or not. Each is\n"
        "a run's folder or its metrics.jsonl.",
        options, 1, CHART_MAX_RUNS};
    command_operands runs;
    LK_TRY(command_parse(&syntax, argc, argv, &runs));
    if (log && linear)
        return lk_fail(LK_BAD_INPUT, "give --log or --linear, not both");
    if (path_has_extension(output, "png pdf jpg jpeg h5 jsonl"))
        return lk_fail(LK_BAD_INPUT, "the picture is SVG, so %s is the wrong name for it", output);

    chart_panel panels[PANELS];
    chart_scale loss_scale = log ? SCALE_LOG : linear ? SCALE_LINEAR : SCALE_AUTO;
    for (int i = 0; i < PANELS; i++)
        panels[i] = (chart_panel){metrics[i].title, metrics[i].is_loss ? loss_scale : SCALE_LINEAR,
                                  command_allocate((size_t)runs.count, sizeof(curve))};
    lk_status status = LK_OK;
    for (int run = 0; run < runs.count && status == LK_OK; run++)
        status = read_run((run_reader){panels, run, .by_time = by_time}, runs.items[run], output);
    const chart figure = {by_time ? "seconds" : "step", runs.count, PANELS, runs.items, panels};
    if (status == LK_OK)
        status = command_check_output(output, OUTPUT_PICTURE, force);
    if (status == LK_OK)
        status = write_figure(&figure, output);
    for (int i = 0; i < PANELS; i++)
        free(panels[i].curves);
    return status;
}
