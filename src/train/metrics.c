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

static bool comes_after(const char *line, int64_t step, int64_t evaluated_step) {
    json_t *object = json_loads(line, 0, NULL);
    const char *split = json_string_value(json_object_get(object, "split"));
    bool after = split && json_integer_value(json_object_get(object, "step")) >
                              (strcmp(split, "test") == 0 ? evaluated_step : step);
    json_decref(object);
    return after;
}

/* A kill may leave half a line, and a power cut a run of zeros. */
static off_t length_to_keep(FILE *file, int64_t step, int64_t evaluated_step) {
    char *line = NULL;
    size_t capacity = 0;
    off_t kept = 0;
    for (ssize_t length; (length = getline(&line, &capacity, file)) > 0; kept += length)
        if (line[length - 1] != '\n' || strlen(line) != (size_t)length ||
            comes_after(line, step, evaluated_step))
            break;
    free(line);
    return kept;
}

lk_status lk_metrics_open(lk_metrics *metrics, const lk_folder *folder, int64_t step,
                          int64_t evaluated_step) {
    *metrics = (lk_metrics){.path = lk_folder_file(folder, "metrics.jsonl")};
    FILE *file = metrics->file = fopen(metrics->path.text, "a+e");
    if (!file || ftruncate(fileno(file), length_to_keep(file, step, evaluated_step)) != 0 ||
        fseek(file, 0, SEEK_END) != 0)
        return fail_to_write(metrics);
    metrics->board = lk_tensorboard_open(lk_folder_file(folder, "tensorboard").text, step + 1);
    return metrics->board ? LK_OK : lk_error_status();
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
    const char *key, *tag; /* `tag` is NULL for a number that TensorBoard does not get */
    double value;
} field;

/* JSON has no NaN, so such a value is null. */
static lk_status write_fields(lk_metrics *metrics, int64_t step, const field *fields,
                              size_t count) {
    LK_C_LOCALE;
    for (const field *f = fields; f < fields + count; f++) {
        if (isfinite(f->value))
            fprintf(metrics->file, ", \"%s\": %.9g", f->key, f->value);
        else
            fprintf(metrics->file, ", \"%s\": null", f->key);
        if (f->tag)
            LK_TRY(lk_tensorboard_scalar(metrics->board, f->tag, step, f->value));
    }
    return LK_OK;
}

lk_status lk_metrics_step(lk_metrics *metrics, const lk_step_metrics *s) {
    const double seconds_between_flushes = 0.5;
    if (!metrics->file)
        return LK_OK;
    const field fields[] = {
        {"loss", "train/loss", s->loss},
        {"lr", "train/lr", s->lr},
        {"grad_norm", "train/grad_norm", s->grad_norm},
        {"seconds", NULL, s->seconds},
        {"samples_per_second", "train/samples_per_second", s->samples_per_second},
    };
    fprintf(metrics->file, "{\"split\": \"train\", \"step\": %" PRId64 ", \"epoch\": %" PRId64,
            s->step, s->epoch);
    LK_TRY(write_fields(metrics, s->step, fields, LK_LENGTH(fields)));
    fputs(s->skipped ? ", \"skipped\": true}\n" : "}\n", metrics->file);
    if (ferror(metrics->file))
        return fail_to_write(metrics);
    return lk_now() - metrics->flush_time < seconds_between_flushes ? LK_OK : flush(metrics);
}

lk_status lk_metrics_evaluation(lk_metrics *metrics, const lk_evaluation *e) {
    if (!metrics->file)
        return LK_OK;
    const field fields[] = {{"loss", "test/loss", e->loss},
                            {"accuracy", "test/accuracy", e->accuracy}};
    fprintf(metrics->file, "{\"split\": \"test\", \"step\": %" PRId64 ", \"count\": %" PRId64,
            e->step, e->count);
    LK_TRY(write_fields(metrics, e->step, fields, isnan(e->accuracy) ? 1 : 2));
    fputs("}\n", metrics->file);
    return flush(metrics);
}

lk_status lk_metrics_sync(lk_metrics *metrics) {
    if (!metrics->file)
        return LK_OK;
    LK_TRY(flush(metrics));
    return fdatasync(fileno(metrics->file)) == 0 ? LK_OK : fail_to_write(metrics);
}
