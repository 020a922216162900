#include "tools/lockstep/run_log.h"

#include "tools/lockstep/input.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_LINE_BYTES = 1 << 16 };

const char *const run_split_names[RUN_SPLITS] = {"train", "validation", "test"};

lk_path run_log_path(const char *run) {
    lk_path path = lk_path_in(run, "metrics.jsonl");
    if (!path_is_folder(run))
        snprintf(path.text, sizeof path.text, "%s", run);
    return path;
}

bool run_log_is_result(const char *key, const json_t *value) {
    static const char *const others[] = {"step", "epoch", "count", "seconds", "lr", "grad_norm"};
    for (size_t i = 0; i < LK_LENGTH(others); i++)
        if (strcmp(key, others[i]) == 0)
            return false;
    return (json_is_number(value) || json_is_null(value)) && !strstr(key, "_per_second");
}

static lk_status visit_line(json_t *line, run_log_visitor *visit, void *context) {
    const char *name = json_string_value(json_object_get(line, "split"));
    for (run_split split = 0; name && split < RUN_SPLITS; split++)
        if (strcmp(name, run_split_names[split]) == 0)
            return visit(context, split, line);
    return lk_fail(LK_BAD_INPUT, "split is neither train, validation nor test: %s",
                   name ? command_printable(name).text : "it is no text");
}

static lk_status read_lines(FILE *file, const char *path, run_log_visitor *visit, void *context) {
    static char buffer[MAX_LINE_BYTES];
    bool any = false;
    for (int64_t number = 1; fgets(buffer, sizeof buffer, file); number++) {
        const char *text = buffer + (strncmp(buffer, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
        bool whole = strlen(buffer) < sizeof buffer - 1;
        if (whole && !text[strspn(text, " \t\r\n")])
            continue;
        json_error_t error;
        json_auto_t *line = json_loads(text, JSON_DECODE_INT_AS_REAL, &error);
        if (!line && feof(file) && any) /* the run is still writing this line */
            break;
        lk_status status = !whole ? lk_fail(LK_BAD_INPUT, "it is longer than the limit of 64 KiB")
                           : line ? visit_line(line, visit, context)
                                  : lk_fail(LK_BAD_INPUT, "not JSON in UTF-8: %s",
                                            command_printable(error.text).text);
        if (status != LK_OK)
            return lk_fail(status, "%s, line %" PRId64 ": %s", path, number, lk_error());
        any = true;
    }
    return ferror(file) ? lk_fail(LK_FAILED, "cannot read %s to its end", path) : LK_OK;
}

lk_status run_log_read(const char *path, run_log_visitor *visit, void *context) {
    FILE *file = lk_input_open(path, &(int64_t){0});
    if (!file)
        return LK_BAD_INPUT;
    lk_status status = read_lines(file, path, visit, context);
    fclose(file);
    return status;
}
