/* lockstep predict. The input is cut into batches, whatever the number of ranks; ranks take one
 * each in turn, and rank 0 writes them in order. */
#include "tools/lockstep/predict.h"

#include "src/io/plain_file.h"
#include "tools/lockstep/output.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_BATCH_ROWS = 256, BATCH_VALUES = 1 << 22 };

typedef struct {
    predict_job job;
    int64_t batch;
    lk_predictor *predictor;
    predict_input input;
    predict_output *output; /* on rank 0 */
} prediction;

static lk_tensor *batch_of(int64_t rows, lk_shape row, lk_dtype dtype) {
    lk_shape shape = {row.ndim + 1, {rows}};
    memcpy(shape.size + 1, row.size, (size_t)row.ndim * sizeof row.size[0]);
    return lk_empty(shape, dtype);
}

/* As float64 on the CPU. */
static lk_tensor *predict_rows(prediction *p, int64_t first, int64_t rows) {
    lk_tensor *x = batch_of(rows, p->input.row, p->input.dtype);
    if (!x || (rows > 0 && predict_input_read(&p->input, first, rows, lk_data(x)) != LK_OK))
        return NULL;
    if (!lk_dtype_is_float(p->job.info->x_dtype))
        x = lk_cast(x, p->job.info->x_dtype);
    return lk_cast(lk_predict(p->predictor, x), LK_F64);
}

/* Collective. One batch for each rank. */
static lk_status run_round(prediction *p, int64_t start) {
    lk_comm *comm = p->job.comm;
    int rank = lk_comm_rank(comm);
    int64_t total = p->input.rows, first = lk_min64(start + rank * p->batch, total);
    lk_tensor *mine = predict_rows(p, first, lk_min64(p->batch, total - first));
    LK_TRY(lk_comm_agree(comm, mine ? LK_OK : lk_error_status()));
    lk_status status = LK_OK;
    for (int owner = 0; owner < lk_comm_size(comm) && start < total; owner++, start += p->batch) {
        int64_t rows = lk_min64(p->batch, total - start);
        lk_tensor *y = owner == rank ? mine : batch_of(rows, p->job.info->y_shape, LK_F64);
        LK_TRY(owner > 0 ? lk_broadcast(comm, y, owner) : LK_OK);
        if (p->output && status == LK_OK)
            status = p->output->write(p->output, lk_data(y), rows);
        lk_free(y);
    }
    return lk_comm_agree(comm, status);
}

static lk_status run_rounds(prediction *p) {
    int64_t total = p->input.rows, round = p->batch * lk_comm_size(p->job.comm);
    command_progress progress = command_progress_begin("predicting", total);
    lk_pool *pool = lk_pool_new();
    lk_status status = lk_pool_enter(pool);
    for (int64_t start = 0; status == LK_OK && start < total; start += round) {
        status = run_round(p, start);
        lk_pool_clear(pool);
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

static lk_status check_output(const predict_job *job) {
    LK_TRY(command_spare_input(job->output, job->model));
    LK_TRY(command_spare_input(job->output, lk_path_in(job->model, "latest.h5").text));
    LK_TRY(command_spare_input(job->output, lk_path_in(job->model, "best.h5").text));
    LK_TRY(command_spare_inputs(job->output, job->data));
    bool table = is_table_name(job->output);
    return command_check_output(job->output, table ? OUTPUT_PREDICTION_TABLE : OUTPUT_PREDICTIONS,
                                job->force);
}

static lk_status open_output(prediction *p) {
    const predict_job *job = &p->job;
    /* With no rows, this checks their shape alone. */
    if (!predict_rows(p, 0, 0))
        return lk_fail(LK_BAD_INPUT, "%s has rows of %s, but the model takes %s", job->data,
                       lk_shape_text(p->input.row).text, lk_shape_text(job->info->x_shape).text);
    if (!command_is_first_rank())
        return LK_OK;
    bool table = is_table_name(job->output);
    p->output = table ? predict_table_open(job) : predict_hdf5_open(job, p->input.rows);
    return p->output ? LK_OK : lk_error_status();
}

static lk_status load_model(prediction *p, const char *device, int64_t threads) {
    lk_comm *comm = p->job.comm;
    if (threads || lk_comm_size(comm) > 1)
        LK_TRY(lk_set_threads(threads ? (int)threads : 1));
    LK_TRY(lk_use_device(lk_comm_device(comm, device)));
    p->predictor = lk_predictor_load(p->job.model);
    LK_TRY(lk_comm_agree(comm, p->predictor ? LK_OK : lk_error_status()));
    const lk_predictor_info *info = p->job.info = lk_predictor_describe(p->predictor);
    p->job.schema = info->schema ? json_loads(info->schema, 0, NULL) : NULL;
    int64_t values = lk_shape_count(info->x_shape) + lk_shape_count(info->y_shape);
    if (p->batch == 0)
        p->batch = lk_min64(lk_max64(BATCH_VALUES / values, 1), MOST_BATCH_ROWS);
    return lk_use_device(lk_cpu()); /* for the rows; the model stays where it is */
}

static lk_status predict_all(prediction *p) {
    LK_TRY(lk_comm_agree(p->job.comm, command_is_first_rank() ? check_output(&p->job) : LK_OK));
    LK_TRY(predict_input_open(&p->input, &p->job));
    lk_status status = lk_comm_agree(p->job.comm, open_output(p));
    if (status == LK_OK)
        status = run_rounds(p);
    if (p->output && (status = p->output->close(p->output, status)) == LK_OK)
        printf("wrote %s: %" PRId64 " rows of %s\n", p->job.output, p->input.rows,
               lk_shape_text(p->job.info->y_shape).text);
    return status;
}

lk_status predict_command(int argc, char **argv) {
    prediction p = {.job = {.comm = command_world(), .sample_axis = PREDICT_AS_TRAINED}};
    predict_job *job = &p.job;
    const char *device = "auto";
    int64_t threads = 0;
    const command_option options[] = {
        {"data", "FILE", "the inputs: a table, or HDF5 files as for training", .text = &job->data,
         .required = true},
        {"output", "FILE", "an .h5, .csv or .tsv file", .text = &job->output, .required = true},
        OUTPUT_FORCE_OPTION(job->force),
        {"x", "NAMES", "the datasets of inputs (/test/x, or those it was trained on)",
         .text = &job->x},
        {"sample-axis", "N", "the axis that holds their rows (as in training)",
         .integer = &job->sample_axis, .low = -LK_MAX_AXES, .high = LK_MAX_AXES - 1},
        {"keep", "COLUMNS", "columns to copy from one table to the other, such as an id",
         .text = &job->keep},
        {"batch", "N", "rows that a rank computes at once (up to 256)", .integer = &p.batch,
         .low = 1, .high = 1 << 24},
        {"device", "KIND", "auto, cpu, cuda or opencl (auto)", .text = &device},
        {"threads", "N", "for each rank (all cores, or 1 if there are several ranks)",
         .integer = &threads, .low = 1, .high = 4096},
        TABLE_FORMAT_OPTIONS(job->format),
        {0}};
    const command_syntax syntax = {
        "MODEL.h5 --data FILE -o OUT [flags]",
        "Runs a checkpoint, or the newest in a run's folder, on new rows, on any number of ranks.\n"
        "The predictions are in the order of the rows, and in the units of the training data.",
        options, 1, 1};
    command_operands operands;
    LK_TRY(job->comm ? command_parse(&syntax, argc, argv, &operands) : lk_error_status());
    job->model = operands.items[0];
    if (job->keep && !(table_recognize(job->data) && is_table_name(job->output)))
        return lk_fail(LK_BAD_INPUT, "--keep copies columns from a table to a .csv or .tsv file");
    lk_status status = load_model(&p, device, threads);
    if (status == LK_OK)
        status = predict_all(&p);
    predict_input_close(&p.input);
    json_decref(job->schema);
    lk_predictor_free(p.predictor);
    return status;
}
