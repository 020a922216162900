/* Writes predictions as CSV or TSV: the image's file or the columns of --keep, then for each output
 * its values, or a class and the probability of each. */
#include "src/io/plain_file.h"
#include "tools/lockstep/predict.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_COLUMNS = 16384 }; /* a spreadsheet's limit */

typedef struct {
    predict_output base;
    const predict_job *job;
    lk_replacement replacement;
    FILE *file;
    char delimiter;
    bool line_begun;
    table_file *source; /* the input, read once more for the columns to keep */
    size_t *kept, kept_count;
    const path_list *names;
    size_t written;
} table_output;

static void begin_cell(table_output *out) {
    if (out->line_begun)
        fputc(out->delimiter, out->file);
    out->line_begun = true;
}

static void end_line(table_output *out) {
    fputc('\n', out->file);
    out->line_begun = false;
}

static bool starts_formula(const char *text) {
    while (isspace((unsigned char)*text))
        text++;
    if (*text != '+' && *text != '-')
        return *text == '=' || *text == '@';
    /* A signed number is harmless, and should stay a number. */
    const char *rest = text + 1 + strspn(text + 1, "0123456789.,");
    if (rest > text + 1 && (*rest == 'e' || *rest == 'E')) {
        rest += 1 + (rest[1] == '+' || rest[1] == '-');
        rest += strspn(rest, "0123456789");
    }
    return *rest != '\0' || rest == text + 1;
}

/* An apostrophe tells a spreadsheet that what follows is text. */
static void put_text(table_output *out, const char *text) {
    bool formula = starts_formula(text), quoted = strpbrk(text, ",;\t\"\r\n");
    begin_cell(out);
    fprintf(out->file, "%s%s", quoted ? "\"" : "", formula ? "'" : "");
    for (; *text; text++) {
        if (*text == '"')
            fputc('"', out->file);
        fputc(*text, out->file);
    }
    fputs(quoted ? "\"" : "", out->file);
}

/* A spreadsheet takes "-inf" and "-nan" for formulas. */
static void put_number(table_output *out, double value, int digits) {
    if (!isfinite(value)) {
        put_text(out, isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
        return;
    }
    begin_cell(out);
    fprintf(out->file, "%.*g", digits, value);
}

/* By name if the model knows it, otherwise by number. */
static void put_class(table_output *out, const char *prefix, int64_t index) {
    const json_t *names = json_object_get(out->job->schema, "classes");
    const char *name = json_string_value(json_array_get(names, (size_t)index));
    char *text =
        name ? command_format("%s%s", prefix, name) : command_format("%s%" PRId64, prefix, index);
    put_text(out, text);
    free(text);
}

/* The columns of values, or of labels. */
static int64_t answers_of(const lk_field_info *output) {
    return lk_shape_count(output->shape) / lk_max64(output->classes, 1);
}

/* One x and one y have the names of their columns; other outputs have their own. */
static void put_target_name(table_output *out, const lk_field_info *output, int64_t index,
                            const char *prefix, const char *unnamed) {
    int64_t count = answers_of(output);
    bool own = out->job->info->output_count > 1 || strcmp(output->name, "y") != 0;
    const json_t *targets = json_object_get(out->job->schema, "targets");
    const char *column =
        json_string_value(json_object_get(json_array_get(targets, (size_t)index), "name"));
    bool named = !own && column && json_array_size(targets) == (size_t)count;
    char *stem = named || own ? command_format("%s_%s", prefix, own ? output->name : column)
                              : command_format("%s", unnamed);
    char *text = command_format(named || count == 1 ? "%s" : "%s_%" PRId64, stem, index);
    put_text(out, text);
    free(stem);
    free(text);
}

/* A list of labels that are each a yes or a no. */
static bool is_multi_hot(const lk_field_info *output) {
    return output->classes == 2 && output->shape.ndim == 2 && answers_of(output) > 1;
}

/* Those of each class for a row with one label, or of each yes; and only if they fit. */
static int64_t probabilities_of(const lk_field_info *output) {
    int64_t scores = output->classes;
    if (is_multi_hot(output) && answers_of(output) < MAX_COLUMNS / 2)
        return answers_of(output);
    return scores && answers_of(output) == 1 && scores < MAX_COLUMNS / 2 ? lk_max64(scores, 2) : 0;
}

static void put_header(table_output *out) {
    const lk_predictor_info *info = out->job->info;
    if (out->names->count)
        put_text(out, "file");
    for (size_t i = 0; i < out->kept_count; i++)
        put_text(out, table_describe(out->source)->names[out->kept[i]]);
    for (int k = 0; k < info->output_count; k++) {
        const lk_field_info *output = info->outputs[k];
        for (int64_t i = 0; i < answers_of(output); i++)
            put_target_name(out, output, i, "predicted", "prediction");
        char *prefix = command_format(info->output_count > 1 ? "probability_%s_" : "probability_",
                                      output->name);
        for (int64_t i = 0; i < probabilities_of(output); i++)
            if (is_multi_hot(output))
                put_target_name(out, output, i, "probability", "probability");
            else
                put_class(out, prefix, i);
        free(prefix);
    }
    end_line(out);
}

static void put_probabilities(table_output *out, const lk_field_info *output,
                              const double *scores) {
    double pair[] = {0, scores[0]};
    int64_t count = probabilities_of(output);
    if (is_multi_hot(output)) {
        for (int64_t i = 0; i < count; i++)
            put_number(out, 1 / (1 + exp(scores[2 * i] - scores[2 * i + 1])), 7);
        return;
    }
    scores = output->classes == 1 ? pair : scores;
    double top = scores[predict_best(scores, count)], total = 0;
    for (int64_t i = 0; i < count; i++)
        total += exp(scores[i] - top);
    for (int64_t i = 0; i < count; i++)
        put_number(out, exp(scores[i] - top) / total, 7);
}

static void put_output(table_output *out, const lk_field_info *output, const double *y) {
    if (out->job->skip_incomplete && isnan(y[0])) {
        for (int64_t i = answers_of(output) + probabilities_of(output); i > 0; i--)
            begin_cell(out);
        /* Readers pass over an empty line. */
        if (out->kept_count + (size_t)(answers_of(output) + probabilities_of(output)) == 1)
            fputs("\"\"", out->file);
        return;
    }
    for (int64_t i = 0; i < answers_of(output); i++)
        if (output->classes)
            put_class(out, "", predict_best(y + i * output->classes, output->classes));
        else
            put_number(out, y[i], output->dtype == LK_F64 ? 17 : output->mean ? 15 : 9);
    if (probabilities_of(output))
        put_probabilities(out, output, y);
}

static lk_status write_table(predict_output *base, const double *const *y, predict_span span) {
    table_output *out = (table_output *)base;
    const lk_predictor_info *info = out->job->info;
    for (int64_t row = 0; row < span.rows; row++) {
        LK_TRY(out->source ? predict_next_row(out->source) : LK_OK);
        if (out->names->count)
            put_text(out, out->names->items[out->written++]);
        for (size_t i = 0; i < out->kept_count; i++)
            put_text(out, table_text(out->source, out->kept[i]));
        for (int i = 0; i < info->output_count; i++)
            put_output(out, info->outputs[i], y[i] + row * lk_shape_count(info->outputs[i]->shape));
        end_line(out);
    }
    return LK_OK;
}

static lk_status close_table(predict_output *base, lk_status status) {
    table_output *out = (table_output *)base;
    if (out->file)
        status = lk_output_end(&out->replacement, out->file, status);
    command_remove_on_exit(NULL);
    table_close(out->source);
    free(out->kept);
    free(out);
    return status;
}

static lk_status find_kept(table_output *out) {
    const predict_job *job = out->job;
    if (!(out->source = table_open(job->data, &job->format)))
        return lk_error_status();
    out->kept = command_allocate(strlen(job->keep) + 1, sizeof *out->kept);
    if (table_find(out->source, job->keep, out->kept) == LK_OK) { /* a name may hold commas */
        out->kept_count = 1;
        return LK_OK;
    }
    char *names = command_format("%s", job->keep), *rest = NULL;
    lk_status status = LK_OK;
    for (char *name = strtok_r(names, ",", &rest); name && status == LK_OK;
         name = strtok_r(NULL, ",", &rest))
        status = table_find(out->source, name, &out->kept[out->kept_count++]);
    free(names);
    return status;
}

static lk_status begin_table(table_output *out) {
    const predict_job *job = out->job;
    int64_t answers = 0;
    for (int i = 0; i < job->info->output_count; i++)
        if ((answers += answers_of(job->info->outputs[i])) > MAX_COLUMNS)
            return lk_fail(LK_BAD_INPUT,
                           "a prediction of %s is more than %d columns; write an .h5 file",
                           lk_shape_text(job->info->outputs[i]->shape).text, MAX_COLUMNS);
    LK_TRY(job->keep ? find_kept(out) : LK_OK);
    if (!(out->file = lk_output_begin(&out->replacement, job->output)))
        return lk_error_status();
    command_remove_on_exit(out->replacement.temporary);
    put_header(out);
    return LK_OK;
}

predict_output *predict_table_open(const predict_job *job, const predict_input *input) {
    table_output *out = command_allocate(1, sizeof *out);
    out->base = (predict_output){write_table, close_table};
    out->job = job;
    out->names = &input->names;
    out->delimiter = lk_ends_with(job->output, ".tsv") ? '\t' : ',';
    lk_status status = begin_table(out);
    if (status == LK_OK)
        return &out->base;
    close_table(&out->base, status);
    return NULL;
}
