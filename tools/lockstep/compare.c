/* `lockstep compare`: a table of runs, with the flags that differ and the best results. Each run
 * becomes the JSON object that --json prints, and the table is made from those. */
#include "src/io/h5.h"
#include "src/train/goal.h"
#include "tools/lockstep/run_log.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_RUNS = 10000, MOST_COLUMNS = 1000 };

/* Bytes that are no UTF-8 become question marks. */
static json_t *json_text(const char *text) {
    json_t *string = json_string(text);
    if (string)
        return string;
    char *plain = command_format("%s", text);
    for (char *c = plain; *c; c++)
        *c = *c & 0x80 ? '?' : *c;
    string = json_string(plain);
    free(plain);
    return string;
}

static void read_flags(json_t *flags, char *settings) {
    for (char *value; (value = strsep(&settings, "\n"));) {
        const char *name = strsep(&value, "=");
        if (value && strcmp(name, "eval-every") == 0 && strcmp(value, "0s") == 0)
            *value = '\0'; /* not set: each epoch */
        if (value && strcmp(name, "out") != 0 && strcmp(name, "config") != 0)
            json_object_set_new(flags, name, json_text(value));
    }
}

/* A run that has yet to save has no flags to show. */
static lk_status read_checkpoint(json_t *run, const char *folder) {
    static const char *const steps[] = {"step", "total_steps", "best_step"};
    lk_path path = lk_path_in(folder, "latest.h5");
    if (access(path.text, F_OK) != 0)
        return LK_OK;
    LK_H5_QUIET;
    LK_H5_SCOPED file = lk_h5_open(path.text);
    char *settings = file < 0 ? NULL : lk_h5_get_text(file, "settings");
    if (!settings)
        return file < 0 ? LK_BAD_INPUT : lk_fail(LK_BAD_INPUT, "%s is no checkpoint", path.text);
    read_flags(json_object_get(run, "flags"), settings);
    free(settings);
    int64_t step;
    for (size_t i = 0; i < LK_LENGTH(steps); i++)
        if (lk_h5_get_integer(file, steps[i], &step) && step >= 0)
            json_object_set_new(run, steps[i], json_integer(step));
    return LK_OK;
}

typedef struct {
    json_t *run;
    json_t *best[RUN_SPLITS], *last[RUN_SPLITS];
} run_lines;

static void hold(json_t **place, json_t *line) {
    json_decref(*place);
    *place = json_incref(line);
}

static lk_status note_line(void *context, run_split split, json_t *line) {
    run_lines *lines = context;
    const json_t *best_step = json_object_get(lines->run, "best_step");
    double step = json_number_value(json_object_get(line, "step"));
    if (!json_is_number(json_object_get(line, "step")) || step < 0 || step > 1e18)
        return lk_fail(LK_BAD_INPUT, "there is no number from 0 for step");
    if (step > json_number_value(json_object_get(lines->run, "step")))
        json_object_set_new(lines->run, "step", json_integer((json_int_t)step));
    if (split != RUN_TRAIN && best_step && step == json_number_value(best_step))
        hold(&lines->best[split], line);
    hold(&lines->last[split], line);
    return LK_OK;
}

/* Takes the line. */
static void add_results(json_t *results, run_split split, json_t *line) {
    const char *key;
    json_t *value;
    json_object_foreach(line, key, value) {
        char *name = command_format("%s/%s", run_split_names[split], key);
        if (run_log_is_result(key, value))
            json_object_set(results, name, value);
        free(name);
    }
    json_decref(line);
}

static lk_status read_run(json_t *runs, const char *folder) {
    json_t *run = json_pack("{s:o, s:i, s:{}, s:{}, s:{}}", "run", json_text(folder), "step", 0,
                            "flags", "best", "last");
    if (json_array_append_new(runs, run) != 0)
        return lk_fail(LK_OUT_OF_MEMORY, "out of memory");
    lk_path log = lk_path_in(folder, "metrics.jsonl");
    if (access(log.text, F_OK) != 0 && access(lk_path_in(folder, "latest.h5").text, F_OK) != 0)
        return lk_fail(LK_BAD_INPUT,
                       "%s is no run's folder: it has neither metrics.jsonl nor latest.h5",
                       command_printable(folder).text);
    LK_TRY(read_checkpoint(run, folder));
    run_lines lines = {.run = run};
    lk_status status =
        access(log.text, F_OK) == 0 ? run_log_read(log.text, note_line, &lines) : LK_OK;
    /* Beside a validation split, test rows are evaluated only at the end. */
    if (lines.best[RUN_VALIDATION])
        hold(&lines.best[RUN_TEST], NULL);
    for (run_split split = 0; split < RUN_SPLITS; split++) {
        add_results(json_object_get(run, "best"), split, lines.best[split]);
        add_results(json_object_get(run, "last"), split, lines.last[split]);
    }
    return status;
}

static json_t *member(const json_t *run, const char *group, const char *key) {
    return json_object_get(group ? json_object_get(run, group) : run, key);
}

/* An object whose keys are those of all runs' `group`, in order of appearance. */
static json_t *keys_of(const json_t *runs, const char *group) {
    json_t *keys = json_object();
    for (size_t i = 0; i < json_array_size(runs); i++)
        json_object_update_missing(keys, member(json_array_get(runs, i), NULL, group));
    return keys;
}

/* A flag that a run's program or version lacks counts as one that is off. */
static const char *flag_of(const json_t *run, const char *name) {
    const char *text = json_string_value(member(run, "flags", name));
    return text && strcmp(text, "0") != 0 && strcmp(text, "off") != 0 ? text : "";
}

static bool differs(const json_t *runs, const char *name) {
    const char *first = NULL;
    for (size_t i = 0; i < json_array_size(runs); i++) {
        const json_t *run = json_array_get(runs, i);
        if (json_object_size(member(run, NULL, "flags")) == 0)
            continue;
        first = first ? first : flag_of(run, name);
        if (strcmp(first, flag_of(run, name)) != 0)
            return true;
    }
    return false;
}

static void drop_common_flags(json_t *runs) {
    json_auto_t *names = keys_of(runs, "flags");
    const char *name;
    json_t *value;
    json_object_foreach(names, name, value) json_object_iter_set(
        names, json_object_key_to_iter(name), json_boolean(differs(runs, name)));
    json_object_foreach(names, name, value) for (size_t i = 0;
                                                 json_is_false(value) && i < json_array_size(runs);
                                                 i++)
        json_object_del(member(json_array_get(runs, i), NULL, "flags"), name);
}

typedef struct {
    json_t *run;
    size_t index;
    double score; /* infinite without one */
} ranked_run;

static double score_of(const json_t *run, lk_goal goal) {
    for (int last = 0; last < 2; last++) {
        const json_t *value = member(run, last ? "last" : "best", goal.metric);
        for (int split = 1; !value && split <= RUN_SPLITS; split++) {
            char *name = command_format("%s/%s", run_split_names[split % RUN_SPLITS], goal.metric);
            value = member(run, last ? "last" : "best", name);
            free(name);
        }
        if (value)
            return json_is_null(value) ? INFINITY : goal.sign * json_number_value(value);
    }
    return INFINITY;
}

static int by_score(const void *a, const void *b) {
    const ranked_run *left = a, *right = b;
    return left->score != right->score  ? (left->score < right->score ? -1 : 1)
           : left->index < right->index ? -1
                                        : 1;
}

static lk_status sort_runs(json_t *runs, lk_goal goal) {
    size_t count = json_array_size(runs);
    ranked_run *ranked = command_allocate(count, sizeof *ranked);
    for (size_t i = 0; i < count; i++) {
        json_t *run = json_incref(json_array_get(runs, i));
        ranked[i] = (ranked_run){run, i, score_of(run, goal)};
    }
    qsort(ranked, count, sizeof *ranked, by_score);
    for (size_t i = 0; i < count; i++)
        json_array_set_new(runs, i, ranked[i].run);
    bool found = isfinite(ranked[0].score);
    free(ranked);
    return found ? LK_OK
                 : lk_fail(LK_BAD_INPUT, "no run has a value of '%s' to sort by",
                           command_printable(goal.metric).text);
}

typedef struct {
    const char *group, *key;
    int width;
} column;

/* Row 0 is the heading. */
static lk_text cell_text(const json_t *runs, size_t row, column c) {
    lk_text text = {"-"};
    const json_t *value = row ? member(json_array_get(runs, row - 1), c.group, c.key) : NULL;
    if (row == 0) {
        const char *prefix = !c.group                        ? ""
                             : strcmp(c.group, "flags") == 0 ? "--"
                             : strcmp(c.group, "best") == 0  ? "best:"
                                                             : "last:";
        snprintf(text.text, sizeof text.text, "%s%.110s", prefix, command_printable(c.key).text);
    } else if (json_string_length(value) > 0) {
        text = command_printable(json_string_value(value));
    } else if (json_is_number(value) || json_is_null(value)) {
        snprintf(text.text, sizeof text.text, json_is_integer(value) ? "%.0f" : "%.5g",
                 json_is_null(value) ? NAN : json_number_value(value));
    }
    return text;
}

static int letters(const char *text) {
    int count = 0;
    for (; *text; text++)
        count += (*text & 0xC0) != 0x80;
    return count;
}

static void print_rows(const json_t *runs, column *columns, int count) {
    for (size_t row = 0; row <= json_array_size(runs); row++)
        for (column *c = columns; c < columns + count; c++)
            c->width = (int)lk_max64(c->width, letters(cell_text(runs, row, *c).text));
    for (size_t row = 0; row <= json_array_size(runs); row++)
        for (int i = 0; i < count; i++) {
            lk_text text = cell_text(runs, row, columns[i]);
            bool ends = i == count - 1;
            printf("%s%*s", text.text, ends ? 0 : columns[i].width + 2 - letters(text.text),
                   ends ? "\n" : "");
        }
}

static lk_status print_table(const json_t *runs) {
    static column columns[MOST_COLUMNS] = {{.key = "run"}};
    json_auto_t *flags = keys_of(runs, "flags"), *best = keys_of(runs, "best"),
                *last = keys_of(runs, "last");
    if (3 + json_object_size(flags) + json_object_size(best) + json_object_size(last) >
        MOST_COLUMNS)
        return lk_fail(LK_BAD_INPUT, "a table has up to %d columns; use --json", MOST_COLUMNS);
    int count = 1;
    const char *key;
    json_t *value;
    json_object_foreach(flags, key, value) columns[count++] = (column){"flags", .key = key};
    columns[count++] = (column){.key = "step"};
    if (json_object_size(best) > 0)
        columns[count++] = (column){.key = "best_step"};
    json_object_foreach(best, key, value) columns[count++] = (column){"best", .key = key};
    json_object_foreach(last, key, value) {
        bool is_training_metric = strncmp(key, "train/", 6) == 0 && strcmp(key, "train/loss") != 0;
        if (!json_object_get(best, key) && !is_training_metric)
            columns[count++] = (column){"last", .key = key};
    }
    print_rows(runs, columns, count);
    return LK_OK;
}

lk_status compare_command(int argc, char **argv) {
    const char *sort = NULL;
    bool json = false;
    const command_option options[] = {
        {"sort", "METRIC", "best first; max:METRIC and min:METRIC say which way is better",
         .text = &sort},
        {"json", NULL, "print a JSON list with an object for each run", .on = &json},
        {0}};
    const command_syntax syntax = {
        "DIR... [FLAGS]",
        "Prints a table of runs, finished or not: the flags that differ, and each one's results\n"
        "at its best checkpoint.",
        options, 1, MOST_RUNS};
    command_operands folders;
    LK_TRY(command_parse(&syntax, argc, argv, &folders));
    json_auto_t *runs = json_array();
    for (int i = 0; i < folders.count; i++)
        LK_TRY(read_run(runs, folders.items[i]));
    drop_common_flags(runs);
    LK_TRY(sort ? sort_runs(runs, lk_goal_from(sort)) : LK_OK);
    if (!json)
        return print_table(runs);
    json_dumpf(runs, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
    putchar('\n');
    return LK_OK;
}
