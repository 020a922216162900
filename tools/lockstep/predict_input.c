#include "src/io/h5.h"
#include "tools/lockstep/predict.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Rows are read once and in order, so the cache grows only if eight float64 rows would not fit. */
enum { MEMORY_BUDGET = 1 << 30 };

/* For a model that knows no column names: all the columns, in their order. */
static json_t *columns_by_place(const table_file *table) {
    const table_facts *facts = table_describe(table);
    json_t *columns = json_array();
    for (size_t i = 0; i < facts->columns; i++)
        json_array_append_new(columns, json_pack("{s:s}", "name", facts->names[i]));
    return columns;
}

static lk_status open_table(predict_input *input, const predict_job *job) {
    if (job->x || job->sample_axis != PREDICT_AS_TRAINED)
        return lk_fail(LK_BAD_INPUT, "--x and --sample-axis are for HDF5 files, not for tables");
    if (!lk_dtype_is_float(job->info->x_dtype))
        return lk_fail(LK_BAD_INPUT, "the model takes tokens, which come from HDF5 files");
    if (!(input->table = table_open(job->data, &job->format)))
        return lk_error_status();
    const json_t *named = json_object_get(job->schema, "inputs");
    json_auto_t *placed = named ? NULL : columns_by_place(input->table);
    if (!(input->encoder = table_encoder_create(input->table, named ? named : placed)))
        return lk_error_status();
    input->row = LK_SHAPE(table_encoder_width(input->encoder));
    input->dtype = LK_F64;
    if (input->row.size[0] != lk_shape_count(job->info->x_shape))
        return lk_fail(LK_BAD_INPUT, "%s gives %" PRId64 " values a row, but the model takes %s",
                       job->data, input->row.size[0], lk_shape_text(job->info->x_shape).text);
    LK_TRY(table_count_rows(job->data, &job->format, &input->rows));
    return input->rows ? LK_OK : lk_fail(LK_BAD_INPUT, "%s has no rows", job->data);
}

static bool is_language_model(const lk_predictor_info *info) {
    return !lk_dtype_is_float(info->x_dtype) && info->x_shape.ndim == 1 && predict_scores(info) &&
           info->y_shape.ndim == 2 && info->y_shape.size[0] == info->x_shape.size[0];
}

/* Imported on its own, a table numbers its categories in its own way. */
static lk_status compare_columns(const predict_job *job, hid_t file) {
    char *text = lk_h5_get_text(file, "schema");
    json_auto_t *schema = text ? json_loads(text, 0, NULL) : NULL;
    free(text);
    const json_t *theirs = json_object_get(schema, "inputs");
    const json_t *ours = json_object_get(job->schema, "inputs");
    if (theirs && ours && !json_equal(theirs, ours))
        return lk_fail(LK_BAD_INPUT,
                       "%s has other columns or categories than the model was trained on; give "
                       "--data the table itself",
                       job->data);
    return LK_OK;
}

/* The test rows of the standard layout, or else the datasets that the model was trained on. */
static lk_status choose_inputs(const predict_job *job, lk_dataset_options *options) {
    LK_H5_QUIET;
    const char *standard = options->context ? "/test/tokens" : "/test/x";
    const char *trained = json_string_value(json_object_get(job->schema, "x"));
    LK_H5_SCOPED file = lk_h5_open(job->data); /* fails for a folder or a pattern */
    bool as_trained = trained && (job->x || file < 0 || !lk_h5_exists(file, standard));
    options->x = job->x ? job->x : as_trained ? trained : standard;
    if (job->sample_axis != PREDICT_AS_TRAINED)
        options->sample_axis = (int)job->sample_axis;
    else if (as_trained)
        options->sample_axis = (int)json_integer_value(json_object_get(job->schema, "sample_axis"));
    lk_error_clear();
    return file < 0 ? LK_OK : compare_columns(job, file);
}

static lk_status open_dataset(predict_input *input, const predict_job *job) {
    const lk_predictor_info *model = job->info;
    lk_dataset_options options = LK_DATASET_OPTIONS;
    options.path = job->data;
    options.targets = LK_TARGETS_NONE;
    options.no_shuffle = true;
    options.memory_budget = lk_max64(MEMORY_BUDGET, 8 * lk_shape_count(model->x_shape) * 8);
    options.double_inputs =
        model->x_standardized || model->y_standardized || model->x_dtype != LK_F32;
    if (is_language_model(model)) {
        options.context = model->x_shape.size[0];
        options.classes = predict_scores(model);
    }
    LK_TRY(lk_comm_agree(job->comm, choose_inputs(job, &options)));
    if (!(input->dataset = lk_dataset_open(job->comm, &options)))
        return lk_error_status();
    const lk_dataset_info *data = lk_dataset_describe(input->dataset);
    input->rows = data->rows[LK_TRAIN];
    input->row = data->x_shape;
    input->dtype = data->x_dtype;
    return LK_OK;
}

lk_status predict_input_open(predict_input *input, const predict_job *job) {
    return table_recognize(job->data) ? lk_comm_agree(job->comm, open_table(input, job))
                                      : open_dataset(input, job);
}

lk_status predict_input_read(predict_input *input, int64_t first, int64_t count, void *x) {
    if (input->dataset)
        return lk_dataset_read(input->dataset, LK_TRAIN, 0, first, count, x, NULL, NULL);
    for (; input->next_row < first + count; input->next_row++) {
        LK_TRY(predict_next_row(input->table));
        if (input->next_row >= first)
            LK_TRY(table_encode(input->encoder,
                                (double *)x + (input->next_row - first) * input->row.size[0],
                                NULL));
    }
    return LK_OK;
}

void predict_input_close(predict_input *input) {
    lk_dataset_close(input->dataset);
    table_encoder_free(input->encoder);
    table_close(input->table);
}
