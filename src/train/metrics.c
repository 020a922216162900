#include "src/train/metrics.h"

#include "src/core/c_locale.h"
#include "src/core/error.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static lk_status fail_to_write(const lk_metrics *metrics) {
    return lk_fail(LK_FAILED, "cannot write %s: %s", metrics->path.text, strerror(errno));
}

/* The numbers that TensorBoard gets too, as SPLIT/KEY. */
static lk_status plot(lk_metrics *metrics, const char *split, const char *key, int64_t step,
                      double value) {
    static const char *const left_out[] = {"step", "epoch", "count", "seconds"};
    for (size_t i = 0; i < LK_LENGTH(left_out); i++)
        if (strcmp(key, left_out[i]) == 0)
            return LK_OK;
    char tag[2 * LK_NAME_BYTES];
    snprintf(tag, sizeof tag, "%s/%s", split, key);
    return lk_tensorboard_scalar(metrics->board, tag, step, value);
}

static lk_status plot_again(lk_metrics *metrics, const char *split, int64_t step, json_t *line) {
    const char *key;
    json_t *value;
    json_object_foreach(line, key, value) {
        if (json_is_number(value) || json_is_null(value))
            LK_TRY(plot(metrics, split, key, step,
                        json_is_number(value) ? json_number_value(value) : NAN));
    }
    return LK_OK;
}

static lk_split split_named(const char *name) {
    lk_split split = LK_VALIDATION;
    while (split > LK_TRAIN && strcmp(name, lk_split_name(split)) != 0)
        split--;
    return split;
}

/* Cuts the log after the last whole line that the checkpoint covers: a kill or a full disk may
 * leave parts of lines, and a power cut a run of zeros. TensorBoard can only drop whole steps, and
 * the checkpoint's own step may owe an evaluation, so that step is dropped and plotted again. */
static lk_status cut_back(lk_metrics *metrics, const int64_t last_step[LK_SPLITS]) {
    int64_t step = last_step[LK_TRAIN];
    char *text = NULL;
    size_t capacity = 0;
    off_t kept = 0, end = 0;
    lk_status status = LK_OK;
    bool covered = true;
    for (ssize_t length; covered && (length = getline(&text, &capacity, metrics->file)) > 0;) {
        end += length;
        json_t *line = text[length - 1] == '\n' ? json_loadb(text, (size_t)length, 0, NULL) : NULL;
        const char *split = json_string_value(json_object_get(line, "split"));
        int64_t its_step = json_integer_value(json_object_get(line, "step"));
        covered = !split || its_step <= last_step[split_named(split)];
        if (split && covered)
            kept = end;
        if (split && covered && its_step == step && status == LK_OK)
            status = plot_again(metrics, split, step, line);
        json_decref(line);
    }
    free(text);
    if (ferror(metrics->file) || ftruncate(fileno(metrics->file), kept) != 0 ||
        fseek(metrics->file, 0, SEEK_END) != 0)
        return fail_to_write(metrics);
    return status;
}

lk_status lk_metrics_check_own(const lk_folder *folder) {
    json_auto_t *first =
        json_load_file(lk_folder_file(folder, "metrics.jsonl").text, JSON_DISABLE_EOF_CHECK, NULL);
    if (first && !(json_object_get(first, "split") && json_object_get(first, "step")))
        return lk_fail(LK_BAD_INPUT,
                       "%s holds another program's metrics.jsonl; choose another --out",
                       folder->path);
    return LK_OK;
}

lk_status lk_metrics_open(lk_metrics *metrics, const lk_folder *folder,
                          const int64_t last_step[LK_SPLITS]) {
    *metrics = (lk_metrics){.path = lk_folder_file(folder, "metrics.jsonl")};
    if (!(metrics->file = fopen(metrics->path.text, "a+e")))
        return fail_to_write(metrics);
    if (!(metrics->board =
              lk_tensorboard_open(lk_folder_file(folder, "tensorboard").text, last_step[LK_TRAIN])))
        return lk_error_status();
    return cut_back(metrics, last_step);
}

void lk_metrics_close(lk_metrics *metrics) {
    if (metrics->file)
        fclose(metrics->file);
    lk_tensorboard_close(metrics->board);
    *metrics = (lk_metrics){0};
}

static lk_status flush(lk_metrics *metrics) {
    metrics->flush_time = lk_now();
    if (fflush(metrics->file) != 0 || ferror(metrics->file))
        return fail_to_write(metrics);
    return lk_tensorboard_flush(metrics->board);
}

typedef struct {
    const char *key;
    double value;
} field;

/* JSON has no NaN, so such a value is null. */
static void write_number(FILE *file, double value) {
    LK_C_LOCALE;
    if (isfinite(value))
        fprintf(file, "%.9g", value);
    else
        fputs("null", file);
}

static lk_status write_fields(lk_metrics *metrics, const char *split, int64_t step,
                              const field *fields, size_t count) {
    for (const field *f = fields; f < fields + count; f++) {
        fprintf(metrics->file, ", \"%s\": ", f->key);
        write_number(metrics->file, f->value);
        LK_TRY(plot(metrics, split, f->key, step, f->value));
    }
    return LK_OK;
}

/* Their names need no escaping; see lk_check_name. */
static lk_status write_results(lk_metrics *metrics, const char *split, int64_t step,
                               const lk_results *results) {
    for (int64_t i = 0; results && i < results->results; i++) {
        const lk_result *r = &results->result[i];
        if (r->length == 0) {
            LK_TRY(write_fields(metrics, split, step, &(field){r->name, r->value}, 1));
            continue;
        }
        fprintf(metrics->file, ", \"%s\": [", r->name);
        for (int64_t k = 0; k < r->length; k++) {
            write_number(metrics->file, results->tables[r->place + k]);
            fputs(k + 1 < r->length ? ", " : "]", metrics->file);
        }
    }
    return LK_OK;
}

lk_status lk_metrics_step(lk_metrics *metrics, const lk_step_metrics *s) {
    const double seconds_between_flushes = 0.5;
    if (!metrics->file)
        return LK_OK;
    const field fields[] = {
        {"loss", s->loss},
        {"lr", s->lr},
        {"grad_norm", s->grad_norm},
        {"seconds", s->seconds},
        {"samples_per_second", s->per_second.rows},
        {"flops_per_second", s->per_second.flops},
        {"tokens_per_second", s->per_second.tokens},
    };
    fprintf(metrics->file, "{\"split\": \"train\", \"step\": %" PRId64 ", \"epoch\": %" PRId64,
            s->step, s->epoch);
    LK_TRY(write_fields(metrics, "train", s->step, fields,
                        LK_LENGTH(fields) - (s->per_second.tokens == 0)));
    LK_TRY(write_results(metrics, "train", s->step, s->results));
    fputs(s->skipped ? ", \"skipped\": true}\n" : "}\n", metrics->file);
    if (ferror(metrics->file))
        return fail_to_write(metrics);
    return lk_now() - metrics->flush_time < seconds_between_flushes ? LK_OK : flush(metrics);
}

lk_status lk_metrics_evaluation(lk_metrics *metrics, const lk_evaluation *e) {
    if (!metrics->file)
        return LK_OK;
    const char *split = lk_split_name(e->split);
    fprintf(metrics->file, "{\"split\": \"%s\", \"step\": %" PRId64 ", \"count\": %" PRId64, split,
            e->step, e->results->count);
    LK_TRY(write_fields(metrics, split, e->step, &(field){"loss", e->results->loss}, 1));
    LK_TRY(write_results(metrics, split, e->step, e->results));
    fputs("}\n", metrics->file);
    return flush(metrics);
}

lk_status lk_metrics_flush(lk_metrics *metrics, int *descriptor) {
    *descriptor = metrics->file ? fileno(metrics->file) : -1;
    return metrics->file ? flush(metrics) : LK_OK;
}

lk_status lk_metrics_sync(lk_metrics *metrics) {
    if (!metrics->file)
        return LK_OK;
    LK_TRY(flush(metrics));
    return fdatasync(fileno(metrics->file)) == 0 ? LK_OK : fail_to_write(metrics);
}
