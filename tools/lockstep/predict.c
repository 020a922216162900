/* lockstep predict. The input is cut into batches, whatever the number of ranks; ranks take one
 * each in turn, and rank 0 writes them in order. */
#include "tools/lockstep/predict.h"

#include "src/data/gaps.h"
#include "src/io/plain_file.h"
#include "tools/lockstep/input.h"
#include "tools/lockstep/rollout.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MOST_BATCH_ROWS = 256, BATCH_VALUES = 1 << 22, GRID_BATCH_POINTS = 1 << 17 };

typedef struct {
    predict_job job;
    predict_input input;
    rollout run;            /* zeroed if there is none */
    predict_output *output; /* on rank 0 */
    int64_t skipped;        /* likewise */
} prediction;

lk_tensor *predict_batch_of(int64_t rows, lk_shape row, lk_dtype dtype) {
    lk_shape shape = {row.ndim + 1, {rows}};
    memcpy(shape.size + 1, row.size, (size_t)row.ndim * sizeof row.size[0]);
    return lk_empty(shape, dtype);
}

/* Notes the rows that have a gap, and makes it a number that the model can take. */
static void find_gaps(const predict_field *field, void *values, int64_t rows, bool *has_gap) {
    int64_t size = field->wanted->masked ? 0 : lk_shape_count(field->row);
    for (int64_t i = 0; i < rows * size; i++) {
        if (field->dtype == LK_F64 && isnan(((double *)values)[i]))
            ((double *)values)[i] = 0;
        else if (field->dtype == LK_F32 && isnan(((float *)values)[i]))
            ((float *)values)[i] = 0;
        else
            continue;
        has_gap[i / size] = true;
    }
}

/* As float64 on the CPU, by output. */
static lk_status predict_rows(prediction *p, int64_t first, int64_t rows, lk_tensor **y) {
    lk_fed_field x[PREDICT_MOST_FIELDS + 1] = {{0}};
    void *values[PREDICT_MOST_FIELDS];
    float *masks[PREDICT_MOST_FIELDS];
    for (int i = 0; i < p->input.fields; i++) {
        const predict_field *field = &p->input.field[i];
        x[i] = (lk_fed_field){field->wanted->name, predict_batch_of(rows, field->row, field->dtype),
                              field->masked ? predict_batch_of(rows, field->row, LK_F32) : LK_NONE};
        if (!x[i].values || !x[i].mask)
            return lk_error_status();
        values[i] = lk_data(x[i].values);
        masks[i] = field->masked ? lk_data(x[i].mask) : NULL;
    }
    LK_TRY(predict_input_read(&p->input, first, rows, values, masks));
    bool *has_gap = p->job.skip_incomplete ? lk_data(lk_zeros(LK_SHAPE(rows), LK_U8)) : NULL;
    for (int i = 0; has_gap && i < p->input.fields; i++)
        find_gaps(&p->input.field[i], values[i], rows, has_gap);
    for (int i = 0; i < p->input.fields; i++)
        if (!lk_dtype_is_float(p->input.field[i].wanted->dtype))
            x[i].values = lk_cast(x[i].values, p->input.field[i].wanted->dtype);
    LK_TRY(lk_predict_fields(p->job.predictor, x, y));
    for (int i = 0; i < p->job.info->output_count; i++) {
        if (!(y[i] = lk_cast(y[i], LK_F64)))
            return lk_error_status();
        int64_t size = lk_shape_count(p->job.info->outputs[i]->shape);
        double *results = lk_data(y[i]);
        for (int64_t k = 0; has_gap && k < rows * size; k++)
            results[k] = has_gap[k / size] ? NAN : results[k];
    }
    return LK_OK;
}

static lk_status compute(prediction *p, predict_span span, lk_tensor **y) {
    if (span.rows == 0)
        return LK_OK;
    if (!p->run.calls)
        return predict_rows(p, span.first, span.rows, y);
    LK_TRY(rollout_call(&p->run, span.first, span.rows, span.call));
    *y = predict_batch_of(span.rows, p->run.y->shape, LK_F64);
    return lk_write(*y, LK_F64, p->run.prediction);
}

/* Collective. One call on one batch for each rank. */
static lk_status run_round(prediction *p, int64_t start, int64_t call) {
    lk_comm *comm = p->job.comm;
    int rank = lk_comm_rank(comm);
    int64_t total = p->input.rows, first = lk_min64(start + rank * p->job.batch, total);
    const lk_predictor_info *info = p->job.info;
    lk_tensor *mine[PREDICT_MOST_FIELDS] = {0}, *y[PREDICT_MOST_FIELDS];
    predict_span own = {first, lk_min64(p->job.batch, total - first), call};
    LK_TRY(lk_comm_agree(comm, compute(p, own, mine)));
    lk_status status = LK_OK;
    for (int owner = 0; owner < lk_comm_size(comm) && start < total;
         owner++, start += p->job.batch) {
        int64_t rows = lk_min64(p->job.batch, total - start);
        const double *values[PREDICT_MOST_FIELDS];
        for (int i = 0; i < info->output_count; i++) {
            y[i] =
                owner == rank ? mine[i] : predict_batch_of(rows, info->outputs[i]->shape, LK_F64);
            LK_TRY(owner > 0 ? lk_broadcast(comm, y[i], owner) : LK_OK);
            values[i] = lk_data(y[i]);
        }
        for (int64_t row = 0; call == 0 && predict_skips_rows(&p->job) && row < rows; row++)
            p->skipped += isnan(values[0][row * lk_shape_count(info->outputs[0]->shape)]) != 0;
        if (p->output && status == LK_OK)
            status = p->output->write(p->output, values, (predict_span){start, rows, call});
        for (int i = 0; i < info->output_count; i++)
            lk_free(y[i]);
    }
    return lk_comm_agree(comm, status);
}

static lk_status run_rounds(prediction *p) {
    int64_t total = p->input.rows, round = p->job.batch * lk_comm_size(p->job.comm);
    command_progress progress = command_progress_begin("predicting", total);
    lk_pool *pool = lk_pool_new();
    lk_status status = lk_pool_enter(pool);
    for (int64_t start = 0; status == LK_OK && start < total; start += round) {
        for (int64_t call = 0; status == LK_OK && call < lk_max64(p->run.calls, 1); call++) {
            status = run_round(p, start, call);
            lk_pool_clear(pool);
        }
        if (p->output)
            command_progress_update(&progress, lk_min64(start + round, total));
    }
    command_progress_end(&progress);
    lk_pool_free(pool);
    return status;
}

static bool is_table_name(const char *path) {
    return lk_ends_with(path, ".csv") || lk_ends_with(path, ".tsv");
}

bool predict_is_netcdf(const char *path) {
    return path_has_extension(path, "nc nc4");
}

lk_status predict_check_output(const predict_job *job, output_kind kind) {
    LK_TRY(command_spare_input(job->output, job->model));
    LK_TRY(command_spare_input(job->output, lk_path_in(job->model, "latest.h5").text));
    LK_TRY(command_spare_input(job->output, lk_path_in(job->model, "best.h5").text));
    LK_TRY(command_spare_inputs(job->output, job->data));
    return command_check_output(job->output, kind, job->force);
}

lk_status predict_job_fit(predict_job *job, const predict_input *input) {
    lk_fed_field x[PREDICT_MOST_FIELDS + 1] = {{0}};
    lk_tensor *y[PREDICT_MOST_FIELDS] = {0};
    for (int i = 0; i < job->info->input_count; i++) {
        const lk_field_info *wanted = input->field[i].wanted;
        x[i] = (lk_fed_field){wanted->name, predict_batch_of(0, input->field[i].row, wanted->dtype),
                              NULL};
    }
    lk_status status = lk_predict_fields(job->predictor, x, y); /* on no rows */
    for (int i = 0; i < PREDICT_MOST_FIELDS; i++) {
        lk_free(x[i].values);
        lk_free(y[i]);
    }
    if (status != LK_OK)
        return input->fields > 1 || job->info->free_axes
                   ? lk_fail(LK_BAD_INPUT, "%s: %s", job->data, lk_error())
                   : lk_fail(LK_BAD_INPUT, "%s has rows of %s, but the model takes %s", job->data,
                             lk_shape_text(input->field->row).text,
                             lk_shape_text(job->info->x_shape).text);
    if (job->batch > 0)
        return LK_OK;
    int64_t rows = BATCH_VALUES / lk_max64(predict_row_values(job->info), 1);
    const lk_field_info *first = job->info->inputs[0];
    if (job->info->free_axes && first->channel_count > 0) /* such a network is wide at each point */
        rows = lk_min64(rows, GRID_BATCH_POINTS / first->channels->values);
    job->batch = lk_min64(lk_max64(rows, 1), MOST_BATCH_ROWS);
    return LK_OK;
}

static lk_status open_input(prediction *p) {
    if (rollout_is_needed(&p->job))
        return rollout_open(&p->run, &p->job, &p->input);
    LK_TRY(predict_input_open(&p->input, &p->job));
    return predict_job_fit(&p->job, &p->input);
}

static lk_status open_output(prediction *p) {
    const predict_job *job = &p->job;
    if (!command_is_first_rank())
        return LK_OK;
    if (is_table_name(job->output))
        p->output = predict_table_open(job, &p->input);
    else if (p->run.calls && predict_is_netcdf(job->output))
        p->output = predict_netcdf_open(&p->run);
    else
        p->output = predict_hdf5_open(job, &p->input);
    return p->output ? LK_OK : lk_error_status();
}

int64_t predict_row_values(const lk_predictor_info *info) {
    int64_t values = 0;
    for (int i = 0; i < info->input_count; i++)
        values += lk_shape_count(info->inputs[i]->shape);
    for (int i = 0; i < info->output_count; i++)
        values += lk_shape_count(info->outputs[i]->shape);
    return values;
}

/* The mean is that of the training rows: what filled their gaps, or else standardized them. */
static lk_status take_fill_flag(predict_job *job) {
    double value;
    LK_TRY(lk_parse_fill(job->fill_missing, &value));
    const json_t *first_column = json_array_get(json_object_get(job->schema, "inputs"), 0);
    if (isnan(value) &&
        (json_object_get(job->schema, "fill") || json_object_get(first_column, "fill"))) {
        job->fill_missing = NULL; /* it is as in training */
        return LK_OK;
    }
    job->schema = job->schema ? job->schema : json_object();
    json_t *fills = json_object();
    json_object_set_new(job->schema, "fill", fills);
    for (int i = 0; i < job->info->input_count; i++) {
        const lk_field_info *field = job->info->inputs[i];
        if (field->masked || !lk_dtype_is_float(field->dtype))
            continue;
        if (isnan(value) && !field->mean)
            return lk_fail(LK_BAD_INPUT,
                           "the model knows no means, since it was trained without "
                           "--fill-missing and --standardize; give --fill-missing a number");
        json_t *fill =
            isnan(value) ? json_array() : json_real(value * (job->scale ? job->scale : 1));
        for (int64_t k = 0; isnan(value) && k < lk_shape_count(field->shape); k++)
            json_array_append_new(fill, json_real(field->mean[k]));
        json_object_set_new(fills, field->name, fill);
    }
    return LK_OK;
}

static lk_status load_model(predict_job *job) {
    lk_comm *comm = job->comm;
    if (job->threads || lk_comm_size(comm) > 1)
        LK_TRY(lk_set_threads(job->threads ? (int)job->threads : 1));
    LK_TRY(lk_use_device(lk_comm_device(comm, job->device)));
    job->predictor = lk_predictor_load(job->model);
    LK_TRY(lk_comm_agree(comm, job->predictor ? LK_OK : lk_error_status()));
    command_announce_model(job->model);
    const lk_predictor_info *info = job->info = lk_predictor_describe(job->predictor);
    job->schema = info->schema ? json_loads(info->schema, 0, NULL) : NULL;
    if (lk_ends_with(job->model, ".onnx") && json_object_get(job->schema, "marked")) {
        json_object_del(job->schema, "marked"); /* the graph marks and fills what is NaN */
        json_object_del(job->schema, "fill");
        job->keeps_gaps = true;
        if (job->fill_missing)
            return lk_fail(LK_BAD_INPUT,
                           "%s fills and marks its gaps itself; leave out --fill-missing",
                           job->model);
    }
    LK_TRY(job->fill_missing ? take_fill_flag(job) : LK_OK);
    job->format.usual_date_order = json_string_value(json_object_get(job->schema, "date_order"));
    job->format.known_column = json_string_value(
        json_object_get(json_array_get(json_object_get(job->schema, "inputs"), 0), "name"));
    return lk_use_device(lk_cpu()); /* for the rows; the model stays where it is */
}

lk_status predict_job_begin(predict_job *job, const command_syntax *syntax, int argc, char **argv) {
    command_operands operands;
    job->comm = command_world();
    LK_TRY(job->comm ? command_parse(syntax, argc, argv, &operands) : lk_error_status());
    job->model = operands.items[0];
    const char *split = job->split;
    if (split && strcmp(split, "test") != 0 && strcmp(split, "validation") != 0 &&
        strcmp(split, "train") != 0)
        return lk_fail(LK_BAD_INPUT, "--split is test, validation or train, not '%s'",
                       command_printable(split).text);
    if (split && job->x)
        return lk_fail(LK_BAD_INPUT, "--x names its datasets in full, so leave out --split");
    LK_TRY(load_model(job));
    /* What training left out for its gaps gets no prediction. */
    job->skip_incomplete |= !job->with_targets && !job->reading.skip_gaps &&
                            json_object_get(job->schema, "skip_gaps") &&
                            !json_object_get(job->schema, "fill");
    job->skip_incomplete &= !job->keeps_gaps; /* as for any model that fills them */
    if (job->scale != 0 && job->info->inputs[0]->scale == 0 && !predict_is_images(job->data))
        return lk_fail(LK_BAD_INPUT, "--scale is for a model whose inputs were imported with one");
    return LK_OK;
}

void predict_job_end(predict_job *job) {
    json_decref(job->schema);
    lk_predictor_free(job->predictor);
}

static lk_status predict_all(prediction *p) {
    const predict_job *job = &p->job;
    if (job->keep && !(predict_is_table(job->data) && is_table_name(job->output)))
        return lk_fail(LK_BAD_INPUT, "--keep copies columns from a table to a .csv or .tsv file");
    if (job->rollout && is_table_name(job->output))
        return lk_fail(LK_BAD_INPUT, "a rollout goes to an .h5 or .nc file, not to a table");
    output_kind kind = is_table_name(job->output) ? OUTPUT_PREDICTION_TABLE : OUTPUT_PREDICTIONS;
    LK_TRY(lk_comm_agree(job->comm,
                         command_is_first_rank() ? predict_check_output(job, kind) : LK_OK));
    LK_TRY(lk_comm_agree(job->comm, open_input(p)));
    lk_status status = lk_comm_agree(p->job.comm, open_output(p));
    if (status == LK_OK)
        status = run_rounds(p);
    if (p->output && (status = p->output->close(p->output, status)) == LK_OK)
        printf("wrote %s: %" PRId64 " %s of %s%s\n", job->output, p->input.rows,
               job->rollout ? "rollouts" : "rows", lk_shape_text(job->info->y_shape).text,
               job->info->output_count > 1 ? " and more" : "");
    if (p->output && status == LK_OK && p->skipped)
        printf("%" PRId64 " of them have a missing input, and no prediction\n", p->skipped);
    return status;
}

lk_status predict_command(int argc, char **argv) {
    prediction p = {.job = PREDICT_JOB};
    predict_job *job = &p.job;
    const command_option options[] = {
        {"data", "FILE", "the inputs: a table, a folder of images, or files as for training",
         .text = &job->data, .required = true},
        {"output", "FILE", "an .h5, .nc, .csv or .tsv file", .text = &job->output,
         .required = true},
        OUTPUT_FORCE_OPTION(job->force),
        {"keep", "COLUMNS", "columns to copy from one table to the other, such as an id",
         .text = &job->keep},
        {"skip-incomplete", NULL, "a row with a missing input gets a blank, or NaN",
         .on = &job->skip_incomplete},
        {"keep-unseen", NULL, "gives values also where a target had none in all of training",
         .on = &job->keep_unseen},
        PREDICT_OPTIONS(job),
        {0}};
    const command_syntax syntax = {
        "MODEL.h5 --data FILE -o OUT [flags]",
        "Runs a checkpoint, or the model of a run's folder, on new rows, on any number of ranks.\n"
        "The predictions are in the order of the rows, and in the units of the training data.",
        options, 1, 1};
    lk_status status = predict_job_begin(job, &syntax, argc, argv);
    if (status == LK_OK)
        status = predict_all(&p);
    rollout_close(&p.run);
    predict_input_close(&p.input);
    predict_job_end(job);
    return status;
}
