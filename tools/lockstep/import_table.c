/* Imports tables: a survey of the columns gives the schema, and a second pass encodes the rows. */
#include "tools/lockstep/table_survey.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { REPORTED_COLUMNS = 40 };

static lk_status refuse_label(const table_survey *survey, const column_survey *label,
                              const char *cause) {
    return lk_fail(LK_BAD_INPUT, "%s, column '%s': %s", survey->job->inputs.items[0],
                   command_printable(label->name).text, cause);
}

/* Adds "classes" to the schema, unless the targets are values. */
static lk_status plan_classes(const table_survey *survey, json_t *schema, lk_class_code *code) {
    lk_targets task = survey->job->task;
    lk_label_kind kind = lk_labels_judge(&survey->labels);
    for (size_t i = 0; i < survey->targets; i++) {
        const column_survey *label = survey->target[i];
        if (label->words && task == LK_TARGETS_VALUES)
            return refuse_label(survey, label, "regression needs numbers, but it holds text");
        if (survey->targets > 1 &&
            (label->words || (task == LK_TARGETS_CLASSES && kind < LK_LABELS_ONE_HOT)))
            return refuse_label(
                survey, label,
                "a column of classes must be the only --label, unless all hold 0 and 1");
    }
    const column_survey *label = survey->target[0];
    if (label->words) {
        json_object_set_new(schema, "classes", name_set_sorted(&label->categories));
        return LK_OK;
    }
    if (task == LK_TARGETS_AUTO ? kind < LK_LABELS_CLASSES : task == LK_TARGETS_VALUES)
        return LK_OK;
    *code = lk_labels_as_classes(&survey->labels);
    if (code->count == 0 || code->count > IMPORT_MAX_CLASSES)
        return refuse_label(survey, label,
                            "class numbers are whole and from 0 to 1048575; name the column in "
                            "--categories too, to make a class of each value");
    json_t *names = code->one_hot ? json_array() : lk_class_names(code);
    for (size_t i = 0; code->one_hot && i < survey->targets; i++)
        json_array_append_new(names, json_string(survey->target[i]->name));
    json_object_set_new(schema, "classes", names);
    return LK_OK;
}

/* With --fill-missing every input has a "fill", since a table to predict may have other gaps. */
static void list_inputs(const table_survey *survey, json_t *inputs) {
    const import_job *job = survey->job;
    json_auto_t *marks = json_array();
    for (const column_survey *column = survey->columns; column < survey->columns + survey->count;
         column++) {
        if (column->role != COLUMN_INPUT)
            continue;
        json_auto_t *categories = column->words ? name_set_sorted(&column->categories) : NULL;
        json_t *fill =
            job->fill_missing ? json_real(categories || isnan(job->fill) ? 0 : job->fill) : NULL;
        json_array_append_new(inputs, json_pack("{ss sO* so*}", "name", column->name, "categories",
                                                categories, "fill", fill));
        /* A gap among categories shows already: it is none of them. */
        if (job->mark_missing && column->gaps && !categories)
            json_array_append_new(marks, json_pack("{s:s+ ss}", "name", column->name, " is missing",
                                                   "marks", column->name));
    }
    json_array_extend(inputs, marks);
}

static lk_status plan_schema(const table_survey *survey, json_t *schema, lk_class_code *code) {
    json_t *inputs = json_array(), *targets = json_array();
    json_object_set_new(schema, "inputs", inputs);
    json_object_set_new(schema, "targets", targets);
    list_inputs(survey, inputs);
    for (size_t i = 0; i < survey->targets; i++)
        json_array_append_new(targets, json_pack("{ss}", "name", survey->target[i]->name));
    if (json_array_size(inputs) == 0)
        return lk_fail(LK_BAD_INPUT, "%s has no column left for the inputs",
                       survey->job->inputs.items[0]);
    if (survey->format.usual_date_order)
        json_object_set_new(schema, "date_order", json_string(survey->format.usual_date_order));
    return survey->targets ? plan_classes(survey, schema, code) : LK_OK;
}

static void print_contents(const column_survey *column, bool is_classes) {
    if (column->numbers) {
        printf("numbers from %.10g to %.10g", column->lowest, column->highest);
        if (column->role == COLUMN_TARGET && !column->has_fractions)
            fputs(is_classes ? ", taken for classes (see --task)"
                             : ", taken for regression (see --task)",
                  stdout);
        if (column->has_tiny && fmax(-column->lowest, column->highest) < FLT_MIN)
            fputs("; warning: they are 0 in float32, so train with --standardize", stdout);
        if (column->counts_rows)
            fputs("; warning: it counts the rows, so --drop it unless it means something", stdout);
        return;
    }
    json_t *names = name_set_sorted(&column->categories);
    printf("%zu %s: %s", json_array_size(names),
           column->role == COLUMN_TARGET ? "classes" : "categories", names_text(names).text);
    json_decref(names);
    if (column->respelled)
        printf(" (%" PRId64 " spelled otherwise; see --keep-case)", column->respelled);
}

static void print_report(const table_survey *survey, bool is_classes) {
    static const char *const roles[] = {"input   ", "target  ", "left out", "left out", "left out"};
    size_t unlisted = 0;
    for (size_t i = 0; i < survey->count; i++) {
        const column_survey *column = &survey->columns[i];
        if (i >= REPORTED_COLUMNS && column->role == COLUMN_INPUT && !column->respelled &&
            !column->counts_rows) {
            unlisted++;
            continue;
        }
        printf("  %-20s %s", command_printable(column->name).text, roles[column->role]);
        if (column->role <= COLUMN_TARGET)
            print_contents(column, is_classes);
        else if (column->role == COLUMN_IDENTIFIER)
            printf(": its text never repeats, like a name (see --categories)");
        else if (column->role == COLUMN_INDEX)
            printf(": an index of the rows, or a column that had no name");
        else if (!*column->name)
            printf(": column %zu has no name", i + 1);
        if (column->role == COLUMN_INPUT && column->gaps)
            printf(", %" PRId64 " missing and filled in", column->gaps);
        putchar('\n');
    }
    if (unlisted)
        printf("  and %zu more inputs\n", unlisted);
    if (survey->incomplete_rows)
        printf("%" PRId64 " rows with missing values are left out\n", survey->incomplete_rows);
    if (survey->targets == 0)
        puts("without --label there are no targets, and the dataset serves for prediction only");
}

/* Float32, unless a column varies so little for its size, as times do, that it would blur, or
 * has numbers that would become 0. */
static lk_dtype storage_type(const table_survey *survey, column_role role) {
    for (size_t i = 0; i < survey->count; i++) {
        const column_survey *column = &survey->columns[i];
        double spread = column->highest - column->lowest;
        if (column->role == role &&
            (column->has_tiny || (spread > 0 && spread < 1e-3 * fabs(column->highest))))
            return LK_F64;
    }
    return LK_F32;
}

static dataset_layout plan_layout(const table_survey *survey, const json_t *schema, bool one_hot) {
    int64_t width = 0, classes = (int64_t)json_array_size(json_object_get(schema, "classes"));
    const json_t *inputs = json_object_get(schema, "inputs");
    for (size_t i = 0; i < json_array_size(inputs); i++)
        width += lk_max64(
            (int64_t)json_array_size(json_object_get(json_array_get(inputs, i), "categories")), 1);
    dataset_layout layout = import_layout(survey->job);
    layout.schema = schema;
    memcpy(layout.rows, survey->rows, sizeof layout.rows);
    layout.x = (dataset_array){"x", storage_type(survey, COLUMN_INPUT), .row = LK_SHAPE(width)};
    lk_shape row = LK_SHAPE((int64_t)survey->targets);
    if (classes)
        layout.y = (dataset_array){"y", LK_I32, one_hot || survey->targets == 1 ? LK_SCALAR : row,
                                   .classes = classes};
    else if (survey->targets)
        layout.y = (dataset_array){"y", storage_type(survey, COLUMN_TARGET), .row = row};
    return layout;
}

typedef struct {
    row_chooser chooser;
    double *mean, *count; /* by column */
} training_means;

static lk_status add_to_means(table_survey *survey, table_file *table, training_means *means) {
    for (;;) {
        bool found;
        LK_TRY(table_survey_next(survey, table, &found));
        if (!found)
            return LK_OK;
        bool trains = row_chooser_next(&means->chooser) == LK_TRAIN;
        for (size_t i = 0; i < survey->count && trains; i++) {
            double value = NAN;
            if (survey->columns[i].role == COLUMN_INPUT && survey->columns[i].numbers)
                LK_TRY(table_number(table, survey->columns[i].source, &value));
            if (!isnan(value))
                means->mean[i] += (value - means->mean[i]) / ++means->count[i];
        }
    }
}

/* A pass of its own, since the rows that are held out must not count. */
static lk_status fill_with_means(table_survey *survey, const dataset_layout *layout,
                                 json_t *inputs) {
    training_means means = {row_chooser_begin(layout),
                            command_allocate(survey->count, sizeof(double)),
                            command_allocate(survey->count, sizeof(double))};
    lk_status status = LK_OK;
    for (size_t i = 0; i < survey->job->inputs.count && status == LK_OK; i++) {
        if (survey->splits[i] != LK_TRAIN)
            continue;
        table_file *table = table_survey_open(survey, i);
        status = table ? add_to_means(survey, table, &means) : lk_error_status();
        table_close(table);
    }
    for (size_t i = 0, input = 0; i < survey->count; i++)
        if (survey->columns[i].role == COLUMN_INPUT)
            json_object_set_new(json_array_get(inputs, input++), "fill", json_real(means.mean[i]));
    free(means.mean);
    free(means.count);
    return status;
}

typedef struct {
    table_survey *survey;
    const dataset_layout *layout;
    dataset_writer *writer;
    lk_class_code code; /* if classes are numbers */
    name_set classes;   /* if they are text */
    double *x, *y;      /* one row */
    void *stored_x, *stored_y;
} row_copier;

static const void *store(const dataset_array *array, const double *values, void *room) {
    if (array->dtype == LK_F64)
        return values;
    for (int64_t i = 0, count = lk_shape_count(array->row); i < count; i++) {
        if (array->dtype == LK_I32)
            ((int32_t *)room)[i] = (int32_t)values[i];
        else
            ((float *)room)[i] = (float)values[i];
    }
    return room;
}

static lk_status copy_rows(row_copier *c, table_file *table, lk_split split,
                           const table_encoder *inputs, const table_encoder *targets) {
    for (;;) {
        bool found;
        LK_TRY(table_survey_next(c->survey, table, &found));
        if (!found)
            return LK_OK;
        LK_TRY(table_encode(inputs, c->x, false));
        if (name_set_count(&c->classes) > 0)
            c->y[0] =
                (double)name_set_find(&c->classes, table_text(table, c->survey->target[0]->source));
        else
            LK_TRY(table_encode(targets, c->y, false));
        if (c->code.count)
            c->y[0] = lk_class_of(&c->code, c->y);
        LK_TRY(dataset_writer_add(c->writer, split, 1, store(&c->layout->x, c->x, c->stored_x),
                                  store(&c->layout->y, c->y, c->stored_y)));
    }
}

static lk_status copy_table(row_copier *c, size_t input) {
    table_file *table = table_survey_open(c->survey, input);
    const json_t *schema = c->layout->schema;
    table_encoder *inputs = table_encoder_create(table, json_object_get(schema, "inputs"));
    table_encoder *targets = table_encoder_create(table, json_object_get(schema, "targets"));
    lk_split split = c->survey->splits[input];
    lk_status status =
        inputs && targets ? copy_rows(c, table, split, inputs, targets) : lk_error_status();
    table_encoder_free(inputs);
    table_encoder_free(targets);
    table_close(table);
    return status;
}

static lk_status write_dataset(table_survey *survey, json_t *schema) {
    lk_class_code code = {0};
    LK_TRY(plan_schema(survey, schema, &code));
    dataset_layout layout = plan_layout(survey, schema, code.one_hot);
    print_report(survey, layout.y.classes > 0);
    if (code.count && survey->targets > 1)
        printf("the targets are %s: %s\n", lk_labels_text(&survey->labels).text,
               code.one_hot ? "each column is a class" : "each column is a yes or a no of its own");
    if (survey->job->fill_missing && isnan(survey->job->fill))
        LK_TRY(fill_with_means(survey, &layout, json_object_get(schema, "inputs")));
    row_copier c = {survey, &layout, dataset_writer_open(&layout), .code = code};
    if (!c.writer)
        return lk_error_status();
    if (layout.y.classes && survey->target[0]->words)
        name_set_add_all(&c.classes, json_object_get(schema, "classes"));
    c.x = command_allocate((size_t)layout.x.row.size[0], sizeof(double));
    c.y = command_allocate(survey->targets, sizeof(double));
    c.stored_x = command_allocate((size_t)layout.x.row.size[0], sizeof(float));
    c.stored_y = command_allocate(survey->targets + 1, sizeof(float));
    lk_status status = LK_OK;
    for (size_t i = 0; i < survey->job->inputs.count && status == LK_OK; i++)
        status = copy_table(&c, i);
    name_set_free(&c.classes);
    free(c.x);
    free(c.y);
    free(c.stored_x);
    free(c.stored_y);
    return dataset_writer_close(c.writer, status);
}

lk_status import_tables(const import_job *job) {
    table_survey survey;
    json_t *schema = json_object();
    lk_status status = table_survey_take(&survey, job);
    if (status == LK_OK)
        status = write_dataset(&survey, schema);
    json_decref(schema);
    table_survey_free(&survey);
    return status;
}
