/* A model's fields, from a table, from images or from datasets. */
#include "src/data/labels.h"
#include "tools/lockstep/input.h"
#include "tools/lockstep/predict.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void predict_warn_of_scale(const predict_job *job) {
    double scale = job->info->inputs[0]->scale;
    if (scale != 0 && job->scale == 0 && command_is_first_rank())
        fprintf(stderr,
                "lockstep: warning: training multiplied its inputs by %.9g, and these have no "
                "scale. If they are raw values, give --scale %.9g\n",
                scale, scale);
}

/* For a model that knows no column names: all the columns, in their order. */
static json_t *columns_by_place(const table_file *table) {
    const table_facts *facts = table_describe(table);
    json_t *columns = json_array();
    for (size_t i = 0; i < facts->columns; i++)
        json_array_append_new(columns, json_pack("{s:s}", "name", facts->names[i]));
    return columns;
}

/* Classes that have names are read as categories. NULL if the columns are not known. */
static json_t *columns_of(const predict_job *job, const lk_field_info *field,
                          const table_file *table) {
    if (!predict_is_joined(job->info))
        return json_pack("[{s:s}]", "name", path_name(field->source ? field->source : field->name));
    json_t *named =
        json_deep_copy(json_object_get(job->schema, field->is_target ? "targets" : "inputs"));
    json_t *classes = json_object_get(job->schema, "classes");
    /* A trainer's --task regression makes values of classes that import numbered. */
    if (field->is_target && json_array_size(named) == 1 &&
        !(lk_dtype_is_float(field->dtype) && lk_classes_are_numbers(classes)))
        json_object_set(json_array_get(named, 0), "categories", classes);
    return named || job->with_targets ? named : columns_by_place(table);
}

/* A schema's "fill" is for the values of a row, and "marked" adds a mark for each. The fill is
 * scaled already, and the cells have yet to be. */
static void fill_columns(const predict_job *job, const lk_field_info *field, json_t *columns) {
    json_t *fill = json_object_get(job->schema, "fill");
    fill = json_is_object(fill) ? json_object_get(fill, field->name) : fill;
    bool marked = json_is_true(json_object_get(job->schema, "marked"));
    for (size_t i = 0, place = 0, count = json_array_size(columns); fill && i < count; i++) {
        json_t *column = json_array_get(columns, i);
        const json_t *own = json_is_array(fill) ? json_array_get(fill, place) : fill;
        double raw = json_number_value(own) / (job->scale ? job->scale : 1);
        json_object_set_new(column, "fill", own ? json_real(raw) : NULL);
        place +=
            (size_t)lk_max64((int64_t)json_array_size(json_object_get(column, "categories")), 1);
        if (marked)
            json_array_append_new(columns,
                                  json_pack("{s:O}", "marks", json_object_get(column, "name")));
    }
}

static lk_status add_table_field(predict_input *input, const predict_job *job,
                                 const lk_field_info *wanted) {
    json_auto_t *columns = columns_of(job, wanted, input->table);
    if (!columns)
        return lk_fail(LK_BAD_INPUT, "the model knows no names of columns, so it needs HDF5 files");
    if (!wanted->is_target)
        fill_columns(job, wanted, columns);
    predict_field *field = &input->field[input->fields++];
    *field = (predict_field){wanted, .dtype = LK_F64};
    if (!(field->encoder = table_encoder_create(input->table, columns)))
        return lk_error_status();
    field->row = LK_SHAPE(table_encoder_width(field->encoder));
    bool one_of_classes = wanted->is_target && lk_shape_count(wanted->shape) == 1 &&
                          (!lk_dtype_is_float(wanted->dtype) || json_array_size(columns) == 1);
    if (field->row.size[0] != lk_shape_count(wanted->shape) && !one_of_classes)
        return lk_fail(LK_BAD_INPUT, "%s gives %" PRId64 " values a row, but the model takes %s",
                       job->data, field->row.size[0], lk_shape_text(wanted->shape).text);
    return LK_OK;
}

/* Among all that the model knows, inputs or targets: a table with the target T is no source of an
 * input t. */
static lk_status refuse_lookalikes(const predict_input *input, const predict_job *job) {
    json_auto_t *all = json_array();
    for (int i = 0; i < input->fields; i++) {
        json_auto_t *columns = columns_of(job, input->field[i].wanted, input->table);
        json_array_extend(all, columns);
    }
    const json_t *targets = json_object_get(job->schema, "targets");
    for (size_t i = 0, column; i < json_array_size(targets); i++) {
        json_t *target = json_array_get(targets, i);
        const char *name = json_string_value(json_object_get(target, "name"));
        if (name && table_find(input->table, name, &column) == LK_OK &&
            strcmp(table_describe(input->table)->names[column], name) == 0)
            json_array_append(all, target);
    }
    lk_error_clear();
    table_encoder *encoder = table_encoder_create(input->table, all);
    table_encoder_free(encoder);
    return lk_error_status();
}

/* pandas numbers its columns from 0, and a table without a header has them from 1. */
static lk_status refuse_other_numbering(const table_file *table, const predict_job *job) {
    const table_facts *facts = table_describe(table);
    const char *first = job->format.known_column,
               *own = facts->names[!*facts->names[0] && facts->columns > 1];
    const json_t *target = json_array_get(json_object_get(job->schema, "targets"), 0);
    const char *label = json_string_value(json_object_get(target, "name"));
    if (job->format.header_line || !first || strcmp(first, "1") != 0 || strcmp(own, "0") != 0 ||
        (label && strcmp(label, "0") == 0))
        return LK_OK;
    return lk_fail(LK_BAD_INPUT,
                   "%s numbers its columns from 0, and the model's begin at 1; rename them, or if "
                   "the numbers do agree, give --header-line %" PRId64,
                   facts->path, facts->header_line);
}

/* A header suggests that the names count. */
static void warn_of_places(const table_file *table, const predict_job *job) {
    const table_facts *facts = table_describe(table);
    if (predict_is_joined(job->info) && !json_object_get(job->schema, "inputs") &&
        facts->header_line && facts->columns > 1 && command_is_first_rank())
        fprintf(stderr,
                "lockstep: warning: the model knows no names of columns, so it takes those of %s "
                "in their order, beginning with '%s'\n",
                facts->path, command_printable(facts->names[0]).text);
}

static lk_status open_table(predict_input *input, const predict_job *job) {
    const lk_predictor_info *model = job->info;
    if (job->x || job->y || job->split || job->sample_axis != PREDICT_AS_TRAINED)
        return lk_fail(LK_BAD_INPUT, "%s and --sample-axis are for HDF5 files, not for tables",
                       job->with_targets ? "--split, --x, --y" : "--split, --x");
    if (predict_is_joined(model) && !lk_dtype_is_float(model->x_dtype))
        return lk_fail(LK_BAD_INPUT, "the model takes tokens, which come from HDF5 files");
    if (!(input->table = table_open(job->data, &job->format)))
        return lk_error_status();
    LK_TRY(refuse_other_numbering(input->table, job));
    for (int i = 0; i < model->input_count; i++)
        LK_TRY(add_table_field(input, job, model->inputs[i]));
    for (int i = 0; job->with_targets && i < model->target_count; i++)
        LK_TRY(add_table_field(input, job, model->target_fields[i]));
    LK_TRY(refuse_lookalikes(input, job));
    warn_of_places(input->table, job);
    predict_warn_of_scale(job);
    bool marked = json_is_true(json_object_get(job->schema, "marked"));
    input->scale = job->scale;
    input->scaled_values = job->scale ? input->field->row.size[0] / (marked ? 2 : 1) : 0;
    LK_TRY(table_count_rows(job->data, &job->format, &input->rows));
    return input->rows ? LK_OK : lk_fail(LK_BAD_INPUT, "%s has no rows", job->data);
}

static lk_status open_dataset(predict_input *input, const predict_job *job) {
    if (!(input->dataset = predict_dataset_open(job, &input->split)))
        return lk_error_status();
    const lk_dataset_info *data = lk_dataset_describe(input->dataset);
    input->rows = data->rows[LK_TRAIN];
    if (command_is_first_rank() && !job->with_targets)
        input->names = predict_dataset_names(job, input->split, input->rows);
    for (input->fields = 0; input->fields < job->info->input_count; input->fields++) {
        const lk_field_info *own = data->fields[input->fields];
        input->field[input->fields] = (predict_field){job->info->inputs[input->fields], own->shape,
                                                      own->dtype, own->masked, NULL};
    }
    return LK_OK;
}

/* Programs call their tables anything, and their HDF5 files too. */
bool predict_is_table(const char *path) {
    char start[512];
    size_t length = 0;
    if (path_has_extension(path, "dat data out asc prn") &&
        input_peek(path, start, sizeof start, &length) != LK_OK)
        lk_error_clear();
    return table_recognize(path) || (length > 0 && !memchr(start, 0, length));
}

static bool has_series_flags(const predict_job *job) {
    const lk_dataset_options *given = &job->reading;
    return job->time_axis != PREDICT_AS_TRAINED || job->channel_axis || given->time_stride ||
           given->space_stride || given->window_stride || given->join_files || given->skip_gaps;
}

lk_status predict_input_open(predict_input *input, const predict_job *job) {
    if (has_series_flags(job) && (predict_is_table(job->data) || predict_is_images(job->data)))
        return lk_fail(LK_BAD_INPUT, "the flags from --time-axis to --skip-gaps are for arrays, "
                                     "not for tables or images");
    input->keep_gaps = job->skip_incomplete || job->keeps_gaps;
    if (predict_is_table(job->data))
        return lk_comm_agree(job->comm, open_table(input, job));
    return predict_is_images(job->data) ? lk_comm_agree(job->comm, predict_images_open(input, job))
                                        : open_dataset(input, job);
}

lk_status predict_input_read(predict_input *input, int64_t first, int64_t count,
                             void *const *values, float *const *masks) {
    if (input->dataset)
        return lk_dataset_read_fields(input->dataset, LK_TRAIN, 0, first, count, values, masks);
    if (input->image.channels)
        return predict_images_read(input, first, count, values[0]);
    for (; input->next_row < first + count; input->next_row++) {
        LK_TRY(predict_next_row(input->table));
        for (int i = 0; input->next_row >= first && i < input->fields; i++) {
            const predict_field *field = &input->field[i];
            double *row = (double *)values[i] + (input->next_row - first) * field->row.size[0];
            LK_TRY(table_encode(field->encoder, row, input->keep_gaps));
            for (int64_t k = 0; i == 0 && k < input->scaled_values; k++)
                row[k] *= input->scale;
        }
    }
    return LK_OK;
}

void predict_input_close(predict_input *input) {
    lk_dataset_close(input->dataset);
    for (int i = 0; i < input->fields; i++)
        table_encoder_free(input->field[i].encoder);
    table_close(input->table);
    path_list_free(&input->names);
}
