/* lockstep evaluate. A table first becomes a temporary dataset, so that both take one path. */
#include "src/io/h5.h"
#include "src/io/plain_file.h"
#include "tools/lockstep/rollout.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TABLE_VALUES_AT_ONCE = 1 << 20, MOST_CLASSES_SHOWN = 30 };

typedef struct {
    predict_job job;
    predict_input input;
    lk_path copy; /* of a table */
    const char *latitude;
    json_t *rollout; /* its errors; or NULL */
} evaluation;

/* Labels that were read as categories, one column for each, become their numbers. */
static void number_classes(const predict_field *field, double *values, int64_t rows) {
    int64_t width = field->row.size[0];
    for (int64_t row = 0; width > lk_shape_count(field->wanted->shape) && row < rows; row++)
        values[row] = (double)predict_best(values + row * width, width);
}

static lk_status copy_rows(predict_input *input, const hid_t *arrays, void *const *values,
                           int64_t most) {
    for (int64_t first = 0; first < input->rows; first += most) {
        int64_t rows = lk_min64(most, input->rows - first);
        LK_TRY(predict_input_read(input, first, rows, values, NULL));
        for (int i = 0; i < input->fields; i++) {
            number_classes(&input->field[i], values[i], rows);
            LK_TRY(predict_write_rows(arrays[i], H5T_NATIVE_DOUBLE, first, rows, values[i]));
        }
    }
    return LK_OK;
}

/* Each field under its own name. */
static lk_status write_copy(predict_input *input, hid_t file) {
    int64_t width = 1;
    for (int i = 0; i < input->fields; i++)
        width += input->field[i].row.size[0];
    int64_t most = lk_divide_up(TABLE_VALUES_AT_ONCE, width);
    hid_t arrays[PREDICT_MOST_FIELDS];
    void *values[PREDICT_MOST_FIELDS];
    lk_status status = LK_OK;
    for (int i = 0; i < input->fields; i++) {
        const lk_field_info *field = input->field[i].wanted;
        values[i] = command_allocate((size_t)(most * input->field[i].row.size[0]), sizeof(double));
        arrays[i] =
            predict_create_array(file, field->name, H5T_NATIVE_DOUBLE, input->rows, field->shape);
        status = arrays[i] < 0 ? LK_FAILED : status;
    }
    if (status == LK_OK)
        status = copy_rows(input, arrays, values, most);
    for (int i = 0; i < input->fields; i++) {
        if (H5Dclose(arrays[i]) < 0 && status == LK_OK)
            status = lk_h5_fail(LK_FAILED, "cannot write a temporary copy of the table");
        free(values[i]);
    }
    return status;
}

/* Every rank makes its own, so the folder need not be shared. */
static lk_status copy_table(evaluation *e) {
    LK_H5_QUIET;
    const char *folder = getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp";
    lk_path name = lk_path_in(folder, "lockstep-table-XXXXXX");
    int descriptor = mkstemp(name.text);
    if (descriptor < 0)
        return lk_fail(LK_FAILED, "cannot write a temporary file in %s: %s", folder,
                       strerror(errno));
    close(descriptor);
    e->copy = name;
    command_remove_on_exit(e->copy.text);
    hid_t file = H5Fcreate(name.text, H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    lk_status status = file < 0 ? LK_OK : write_copy(&e->input, file);
    if (H5Fclose(file) < 0 && status == LK_OK)
        return lk_h5_fail(LK_FAILED, "cannot write %s", name.text);
    return status;
}

/* --x or --y for the copy. */
static char *own_names(const predict_job *job, const lk_field_info *const *fields, int count) {
    char *text = NULL;
    for (int i = 0; i < count; i++) {
        bool joined = predict_is_joined(job->info);
        char *longer =
            command_format("%s%s%s%s/%s", text ? text : "", text ? "," : "",
                           joined ? "" : fields[i]->name, joined ? "" : "=", fields[i]->name);
        free(text);
        text = longer;
    }
    return text;
}

static lk_status open_data(evaluation *e) {
    const predict_job *job = &e->job;
    LK_TRY(predict_input_open(&e->input, job));
    if (e->input.dataset)
        return LK_OK;
    LK_TRY(lk_comm_agree(job->comm, copy_table(e)));
    char *x = own_names(job, job->info->inputs, job->info->input_count);
    char *y = own_names(job, job->info->target_fields, job->info->target_count);
    predict_job of_copy = *job;
    of_copy.data = e->copy.text;
    of_copy.x = x;
    of_copy.y = y;
    of_copy.sample_axis = 0;
    of_copy.schema = NULL; /* its rows are filled and marked already */
    of_copy.scale = 1;     /* the table has been warned of */
    e->input.dataset = predict_dataset_open(&of_copy, &e->input.split);
    free(x);
    free(y);
    return e->input.dataset ? LK_OK : lk_error_status();
}

/* 0 unless it is a confusion matrix. */
static int64_t classes_of(const lk_metric *metric) {
    int64_t side = llround(sqrt((double)metric->length));
    return lk_ends_with(metric->name, "confusion") && side * side == metric->length ? side : 0;
}

static double recall_of(const lk_metric *confusion, int64_t class) {
    int64_t classes = classes_of(confusion);
    double all = 0;
    for (int64_t i = 0; i < classes; i++)
        all += confusion->table[class * classes + i];
    return all > 0 ? confusion->table[class * classes + class] / all : NAN;
}

static json_t *number(double value) {
    if (!isfinite(value))
        return json_null();
    return value == floor(value) && fabs(value) < 0x1p53 ? json_integer((json_int_t)value)
                                                         : json_real(value);
}

static json_t *numbers(const double *values, int64_t count) {
    json_t *list = json_array();
    for (int64_t i = 0; i < count; i++)
        json_array_append_new(list, number(values[i]));
    return list;
}

static void add_confusion(json_t *object, const lk_metric *metric) {
    int64_t classes = classes_of(metric);
    json_t *rows = json_array(), *recalls = json_array();
    for (int64_t c = 0; c < classes; c++) {
        json_array_append_new(rows, numbers(metric->table + c * classes, classes));
        json_array_append_new(recalls, number(recall_of(metric, c)));
    }
    json_object_set_new(object, metric->name, rows);
    char *name = command_format("%.*srecall", (int)(strlen(metric->name) - strlen("confusion")),
                                metric->name);
    json_object_set_new(object, json_object_get(object, name) ? NULL : name, recalls);
    free(name);
}

static void print_json(const evaluation *e, const lk_metric *metrics) {
    json_auto_t *object = json_pack("{s:s*}", "split", e->input.split);
    for (const lk_metric *m = metrics; m->name; m++)
        if (classes_of(m))
            add_confusion(object, m);
        else
            json_object_set_new(object, m->name,
                                m->table ? numbers(m->table, m->length) : number(m->value));
    if (!json_object_get(object, "classes"))
        json_object_set(object, "classes", json_object_get(e->job.schema, "classes"));
    json_object_set(object, "rollout", e->rollout);
    json_dumpf(object, stdout, JSON_REAL_PRECISION(9));
    putchar('\n');
}

static lk_text class_name(const predict_job *job, int64_t class) {
    const json_t *names = json_object_get(job->schema, "classes");
    const char *name = json_string_value(json_array_get(names, (size_t) class));
    lk_text text;
    snprintf(text.text, sizeof text.text, "%lld", (long long)class);
    return name ? command_printable(name) : text;
}

/* Columns are numbered, since names would not fit. */
static void print_confusion(const predict_job *job, const lk_metric *metric) {
    int64_t classes = classes_of(metric), shown = classes <= MOST_CLASSES_SHOWN ? classes : 0;
    double largest = 10;
    for (int64_t i = 0; i < metric->length; i++)
        largest = fmax(largest, metric->table[i]);
    int width = (int)log10(largest) + 3;
    printf("\n%s: %s\n    ", metric->name,
           shown ? "a row for each true class, a column for each predicted one" : "see --json");
    for (int64_t c = 0; c < shown; c++)
        printf("%*lld", width, (long long)c);
    printf("   recall  class\n");
    for (int64_t c = 0; c < classes; c++) {
        printf("%4lld", (long long)c);
        for (int64_t i = 0; i < shown; i++)
            printf("%*.15g", width, metric->table[c * classes + i]);
        double recall = recall_of(metric, c);
        if (isnan(recall))
            printf("%9s", "-");
        else
            printf("%8.2f%%", 100 * recall);
        printf("  %s\n", class_name(job, c).text);
    }
}

static void print_text(const evaluation *e, const lk_metric *metrics) {
    int width = 18;
    for (const lk_metric *m = metrics; m->name; m++)
        width = (int)lk_max64(width, (int64_t)strlen(m->name));
    if (e->input.split)
        printf("%-*s %s\n", width, "split", e->input.split);
    for (const lk_metric *m = metrics; m->name; m++) {
        if (classes_of(m))
            continue;
        printf("%-*s", width, m->name);
        for (int64_t i = 0; i < lk_max64(m->length, 1); i++)
            printf(m == metrics ? " %.0f" : " %.6g", m->table ? m->table[i] : m->value);
        putchar('\n');
    }
    for (const lk_metric *m = metrics; m->name; m++)
        if (classes_of(m))
            print_confusion(&e->job, m);
    if (e->rollout)
        print_rollout(e->rollout);
}

static lk_status evaluate(evaluation *e, bool as_json) {
    predict_job *job = &e->job;
    job->with_targets = job->info->target_count > 0;
    if (e->latitude && !job->rollout)
        return lk_fail(LK_BAD_INPUT, "--latitude is for --rollout");
    predict_job rolling = *job; /* it opens the data in its own way */
    if (job->rollout && !(e->rollout = evaluate_rollout(&rolling, e->latitude)))
        return lk_error_status();
    job->is_warned = job->rollout > 0;
    LK_TRY(open_data(e));
    LK_TRY(predict_job_fit(job, &e->input));
    lk_metric *metrics =
        lk_predictor_evaluate(job->predictor, job->comm, e->input.dataset, LK_TRAIN, job->batch);
    if (!metrics)
        return lk_fail(lk_error_status(), "%s: %s", job->data, lk_error());
    if (command_is_first_rank())
        (as_json ? print_json : print_text)(e, metrics);
    free(metrics);
    return LK_OK;
}

lk_status evaluate_command(int argc, char **argv) {
    static evaluation e; /* its file's name outlives the call; see command_remove_on_exit */
    predict_job *job = &e.job;
    *job = PREDICT_JOB;
    bool as_json = false;
    const command_option options[] = {
        {"data", "FILE", "a table, or HDF5 files as for training", .text = &job->data,
         .required = true},
        {"json", NULL, "print one JSON object", .on = &as_json},
        {"y", "NAMES", "the datasets of targets (the split's y, or those it was trained on)",
         .text = &job->y},
        {"latitude", "NAME", "weighs a rollout's errors by its cosine; or none (as in training)",
         .text = &e.latitude},
        PREDICT_OPTIONS(job),
        {0}};
    const command_syntax syntax = {"MODEL.h5 --data FILE [flags]",
                                   "Measures the loss and the metrics of a checkpoint, or of a "
                                   "run's folder, on rows that have\n"
                                   "targets, on any number of ranks. For classes it adds a "
                                   "confusion matrix. It writes nothing.",
                                   options, 1, 1};
    lk_status status = predict_job_begin(job, &syntax, argc, argv);
    if (status == LK_OK)
        status = evaluate(&e, as_json);
    json_decref(e.rollout);
    predict_input_close(&e.input);
    predict_job_end(job);
    return status;
}
