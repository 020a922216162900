#include "tools/lockstep/rollout.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool reads_datasets(const predict_job *job) {
    return !predict_is_table(job->data) && !predict_is_images(job->data);
}

static bool predicts_variables(const predict_job *job) {
    return job->info->output_count == 1 && job->info->outputs[0]->channel_count > 0;
}

bool rollout_is_needed(const predict_job *job) {
    if (job->rollout > 0 || !predicts_variables(job) || !reads_datasets(job))
        return job->rollout > 0;
    return predict_is_netcdf(job->output) ||
           (job->info->outputs[0]->grid_axes > 0 &&
            (json_object_get(job->schema, "fill") || json_object_get(job->schema, "unseen")));
}

/* The latest channel like `like` among the model's inputs, and its field. */
static const lk_channel *last_input(const predict_job *job, const lk_channel *like, int *field) {
    for (*field = 0; *field < job->info->input_count; ++*field) {
        int64_t found = lk_find_channel(job->info->inputs[*field], like, INT64_MAX);
        if (found >= 0)
            return &job->info->inputs[*field]->channels[found];
    }
    return NULL;
}

const lk_channel *rollout_source(const predict_job *job, const predict_input *input,
                                 const lk_channel *like) {
    int field;
    const lk_channel *last = last_input(job, like, &field);
    if (!last)
        return NULL;
    const lk_field_info *own = lk_dataset_describe(input->dataset)->fields[field];
    int64_t index = last - job->info->inputs[field]->channels;
    return index < own->channel_count ? &own->channels[index] : NULL;
}

static lk_status plan_calls(rollout *r) {
    const lk_predictor_info *model = r->job->info;
    int64_t last_target = -1, last = -1;
    for (const lk_channel *c = r->y->channels; c < r->y->channels + r->y->channel_count; c++) {
        const lk_channel *input = last_input(r->job, c, &(int){0});
        last_target = input ? lk_max64(last_target, c->step) : last_target;
        last = input ? lk_max64(last, input->step) : last;
    }
    r->origin = lk_max64(last, 0);
    r->advance = last_target - last;
    if (r->calls > 1 && r->advance < 1)
        return lk_fail(LK_BAD_INPUT, "--rollout needs a model that predicts later steps of its "
                                     "inputs, as after --x u@0:4 --y u@4");
    for (int i = 0; r->calls > 1 && i < model->input_count; i++) {
        const lk_field_info *x = model->inputs[i];
        r->plan[i] = command_allocate((size_t)x->channel_count + 1, sizeof *r->plan[i]);
        LK_TRY(lk_plan_feedback(x, r->y, r->advance, r->plan[i]));
        r->is_forced |= x->channel_count == 0;
        for (int64_t c = 0; c < x->channel_count; c++)
            r->is_forced |= r->plan[i][c].input < 0 && r->plan[i][c].output < 0 &&
                            !x->channels[c].is_static && !x->channels[c].is_mark;
    }
    return LK_OK;
}

static lk_status check_job(const predict_job *job) {
    if (!predicts_variables(job))
        return lk_fail(LK_BAD_INPUT,
                       "%s has no rollout: that needs one output of values, and a model file that "
                       "knows its variables",
                       job->model);
    if (!reads_datasets(job))
        return lk_fail(LK_BAD_INPUT, "a rollout starts from datasets, not from a table or images");
    return LK_OK;
}

static bool is_same_axis(const lk_axis_info *axis, const json_t *trained) {
    const json_t *ends = json_object_get(trained, "ends");
    if (axis->size != json_integer_value(json_object_get(trained, "size")))
        return false;
    if (!ends || !axis->values)
        return true;
    double first = json_number_value(json_array_get(ends, 0));
    double last = json_number_value(json_array_get(ends, 1));
    return fmax(fabs(axis->values[0] - first), fabs(axis->values[axis->size - 1] - last)) <=
           fmax(0.01 * fabs(last - first) / (double)axis->size, 1e-7 * fabs(first));
}

/* The places belong to the grid of training: another region has other coasts. */
static void find_unseen(rollout *r) {
    const json_t *record = json_object_get(r->job->schema, "unseen");
    const json_t *grid = json_object_get(record, "grid"), *runs = json_object_get(record, "runs");
    const lk_dataset_info *data = lk_dataset_describe(r->input->dataset);
    if (!record || r->job->keep_unseen)
        return;
    bool same = data->grid_axes > 0 && (size_t)data->grid_axes == json_array_size(grid);
    for (int i = 0; same && i < data->grid_axes; i++)
        same = is_same_axis(&data->grid[i], json_array_get(grid, (size_t)i));
    if (!r->job->with_targets && command_is_first_rank())
        fprintf(stderr, "lockstep: warning: a target never had a value at some places; %s\n",
                same ? "they are NaN, unless --keep-unseen is given"
                     : "they are not masked, since this is not the grid of training");
    int64_t size = lk_shape_count(r->y->shape);
    r->unseen = same ? command_allocate((size_t)size, sizeof(bool)) : NULL;
    for (size_t i = 0; same && i + 1 < json_array_size(runs); i += 2) {
        int64_t end = lk_min64(json_integer_value(json_array_get(runs, i + 1)), size);
        for (int64_t k = lk_max64(json_integer_value(json_array_get(runs, i)), 0); k < end; k++)
            r->unseen[k] = true;
    }
}

lk_status rollout_open(rollout *r, predict_job *job, predict_input *input) {
    *r = (rollout){job, input, job->info->outputs[0], .calls = lk_max64(job->rollout, 1)};
    LK_TRY(check_job(job));
    LK_TRY(plan_calls(r));
    job->reading.ahead = job->with_targets || r->is_forced ? (r->calls - 1) * r->advance : 0;
    job->reading.double_inputs = true;
    /* Only the dataset can mark gaps that the model does not fill itself. */
    job->keeps_gaps = json_object_get(job->schema, "fill") &&
                      !(job->fill_missing && json_object_get(job->schema, "marked"));
    LK_TRY(predict_input_open(input, job));
    LK_TRY(predict_job_fit(job, input));
    size_t rows = (size_t)lk_min64(job->batch, input->rows);
    for (int i = 0; i < input->fields; i++)
        r->x[i] =
            command_allocate(rows * (size_t)lk_shape_count(input->field[i].row), sizeof(double));
    size_t values = rows * (size_t)lk_shape_count(r->y->shape);
    r->prediction = command_allocate(values, sizeof(double));
    r->persistence = command_allocate(values, sizeof(double));
    r->hidden = command_allocate(values, sizeof(bool));
    find_unseen(r);
    if (!job->with_targets)
        return LK_OK;
    r->truth = command_allocate(values, sizeof(double));
    const lk_field_info *y = lk_dataset_field(lk_dataset_describe(input->dataset), r->y->name);
    if (y && lk_shape_count(y->shape) != lk_shape_count(r->y->shape))
        return lk_fail(LK_BAD_INPUT, "%s has targets of %s, but the model gives %s", job->data,
                       lk_shape_text(y->shape).text, lk_shape_text(r->y->shape).text);
    return y ? LK_OK : lk_error_status();
}

/* Reads the fields that have a place in `to`. */
static lk_status read_data(const rollout *r, int64_t first, int64_t rows, int64_t steps,
                           double *const *to) {
    const lk_dataset_info *data = lk_dataset_describe(r->input->dataset);
    lk_tensor *read[PREDICT_MOST_FIELDS] = {0};
    void *values[PREDICT_MOST_FIELDS] = {0};
    float *masks[PREDICT_MOST_FIELDS] = {0};
    for (int i = 0; i < data->field_count; i++) {
        const lk_field_info *field = data->fields[i];
        if (!to[i])
            continue;
        values[i] = lk_data(read[i] = predict_batch_of(rows, field->shape, field->dtype));
        masks[i] = field->masked ? lk_data(predict_batch_of(rows, field->shape, LK_F32)) : NULL;
        if (!values[i] || (field->masked && !masks[i]))
            return lk_error_status();
    }
    LK_TRY(
        lk_dataset_read_ahead(r->input->dataset, LK_TRAIN, 0, first, rows, steps, values, masks));
    for (int i = 0; i < data->field_count; i++) {
        LK_TRY(to[i] ? lk_read(read[i], LK_F64, to[i]) : LK_OK);
        for (int64_t k = 0, count = masks[i] ? lk_count(read[i]) : 0; k < count; k++)
            to[i][k] = masks[i][k] != 0 ? to[i][k] : NAN;
    }
    return LK_OK;
}

/* Where a channel lies in a row of the batch's inputs; NULL for a mark, which the model adds. */
static double *input_run(const rollout *r, double *x, int field, const lk_channel *c, int64_t row) {
    int64_t size = lk_shape_count(r->input->field[field].row);
    return c->place + c->values <= size ? x + row * size + c->place : NULL;
}

/* A place is hidden if no step of the same variable has a value there. A variable that is no input
 * goes by all those that change with time. */
static void find_hidden(rollout *r, const lk_channel *y, bool is_input, int64_t rows) {
    int64_t size = lk_shape_count(r->y->shape);
    bool started = false;
    for (int i = 0; r->y->grid_axes > 0 && i < r->input->fields; i++) {
        const lk_field_info *x = r->job->info->inputs[i];
        for (const lk_channel *c = x->channels; c < x->channels + x->channel_count; c++) {
            bool alike = c->component == y->component && strcmp(c->variable, y->variable) == 0;
            if (c->is_mark || c->values != y->values || (is_input ? !alike : c->is_static))
                continue;
            for (int64_t row = 0; row < rows; row++) {
                const double *values = input_run(r, r->x[i], i, c, row);
                bool *hidden = r->hidden + row * size + y->place;
                for (int64_t k = 0; values && k < y->values; k++)
                    hidden[k] = isnan(values[k]) && (hidden[k] || !started);
            }
            started = true;
        }
    }
}

static void hide_incomplete_rows(rollout *r, int64_t rows) {
    int64_t size = lk_shape_count(r->y->shape);
    for (int64_t row = 0; row < rows; row++) {
        bool has_gap = false;
        for (int i = 0; i < r->input->fields; i++) {
            const predict_field *field = &r->input->field[i];
            int64_t count = field->wanted->masked ? 0 : lk_shape_count(field->row);
            for (int64_t k = 0; k < count; k++)
                has_gap |= isnan(r->x[i][row * count + k]) != 0;
        }
        memset(r->hidden + row * size, has_gap, (size_t)size);
    }
}

static void note_start(rollout *r, int64_t rows) {
    bool skips_rows = predict_skips_rows(r->job);
    if (skips_rows)
        hide_incomplete_rows(r, rows);
    int64_t size = lk_shape_count(r->y->shape);
    for (const lk_channel *y = r->y->channels; y < r->y->channels + r->y->channel_count; y++) {
        int field;
        const lk_channel *last = last_input(r->job, y, &field);
        if (!skips_rows)
            find_hidden(r, y, last, rows);
        for (int64_t row = 0; row < rows; row++) {
            const double *values = last ? input_run(r, r->x[field], field, last, row) : NULL;
            for (int64_t k = 0; k < y->values; k++)
                r->persistence[row * size + y->place + k] = values ? values[k] : NAN;
        }
    }
}

/* `next` has the data's rows, and `last` those of the last call. */
static void feed_back(const rollout *r, int field, double *next, double *last, int64_t rows) {
    const lk_field_info *x = r->job->info->inputs[field];
    for (int64_t i = 0; i < rows * x->channel_count; i++) {
        int64_t row = i / x->channel_count;
        const lk_channel *c = &x->channels[i % x->channel_count];
        lk_feedback from = r->plan[field][i % x->channel_count];
        double *to = input_run(r, next, field, c, row);
        if (to && from.input >= 0)
            memcpy(to, input_run(r, last, field, &x->channels[from.input], row),
                   (size_t)c->values * sizeof *to);
        if (!to || from.output < 0)
            continue;
        int64_t place = row * lk_shape_count(r->y->shape) + r->y->channels[from.output].place;
        for (int64_t k = 0; k < c->values; k++, place++) /* what has blown up is no gap to fill */
            to[k] =
                isnan(r->prediction[place]) && !r->hidden[place] ? INFINITY : r->prediction[place];
    }
}

static lk_status move_on(rollout *r, int64_t first, int64_t rows, int64_t call) {
    const lk_dataset_info *data = lk_dataset_describe(r->input->dataset);
    double *to[PREDICT_MOST_FIELDS] = {0}, *last[PREDICT_MOST_FIELDS] = {0};
    for (int i = 0; i < data->field_count; i++) {
        if (i >= r->input->fields) {
            to[i] = strcmp(data->fields[i]->name, r->y->name) == 0 ? r->truth : NULL;
            continue;
        }
        to[i] = call == 0 || r->is_forced ? r->x[i] : NULL;
        lk_shape all = LK_SHAPE(rows * lk_shape_count(r->input->field[i].row));
        if (call > 0 && !(last[i] = lk_data(lk_from_data(all, LK_F64, r->x[i]))))
            return lk_error_status();
    }
    if (call == 0 || r->job->reading.ahead > 0)
        LK_TRY(read_data(r, first, rows, call * r->advance, to));
    if (call == 0)
        note_start(r, rows);
    for (int i = 0; call > 0 && i < r->input->fields; i++)
        feed_back(r, i, r->x[i], last[i], rows);
    return LK_OK;
}

/* The model fills gaps as in training by itself. This is for another --fill-missing. */
static void fill_as_asked(const predict_job *job, const lk_field_info *field, lk_tensor *x) {
    const json_t *fill = json_object_get(json_object_get(job->schema, "fill"), field->name);
    int64_t size = lk_shape_count(field->shape), count = fill ? lk_count(x) : 0;
    double *values = lk_data(x);
    for (int64_t i = 0; i < count; i++)
        if (isnan(values[i]))
            values[i] = json_is_number(fill) ? json_number_value(fill) : field->mean[i % size];
}

static lk_status run_model(rollout *r, int64_t rows) {
    lk_fed_field x[PREDICT_MOST_FIELDS + 1] = {{0}};
    for (int i = 0; i < r->input->fields; i++) {
        const predict_field *field = &r->input->field[i];
        x[i] =
            (lk_fed_field){field->wanted->name, predict_batch_of(rows, field->row, LK_F64), NULL};
        LK_TRY(lk_write(x[i].values, LK_F64, r->x[i]));
        if (r->job->fill_missing)
            fill_as_asked(r->job, field->wanted, x[i].values);
        if (!lk_dtype_is_float(field->wanted->dtype))
            x[i].values = lk_cast(x[i].values, field->wanted->dtype);
    }
    lk_tensor *y;
    LK_TRY(lk_predict_fields(r->job->predictor, x, &y));
    LK_TRY(lk_read(y, LK_F64, r->prediction));
    int64_t size = lk_shape_count(r->y->shape);
    for (int64_t i = 0; i < rows * size; i++) {
        bool unseen = r->unseen && r->unseen[i % size] && (!r->truth || isnan(r->truth[i]));
        r->prediction[i] = r->hidden[i] || unseen ? NAN : r->prediction[i];
    }
    return LK_OK;
}

lk_status rollout_call(rollout *r, int64_t first, int64_t rows, int64_t call) {
    if (rows == 0)
        return LK_OK;
    lk_pool *pool = lk_pool_new();
    lk_status status = lk_pool_enter(pool);
    if (status == LK_OK)
        status = move_on(r, first, rows, call);
    if (status == LK_OK)
        status = run_model(r, rows);
    lk_pool_free(pool);
    return status;
}

void rollout_close(rollout *r) {
    for (int i = 0; i < PREDICT_MOST_FIELDS; i++) {
        free(r->plan[i]);
        free(r->x[i]);
    }
    free(r->prediction);
    free(r->truth);
    free(r->persistence);
    free(r->hidden);
    free(r->unseen);
}

int64_t rollout_series(const rollout *r, int64_t first, int64_t *channels) {
    const lk_channel *all = r->y->channels, *like = &all[first];
    if (lk_find_channel(r->y, like, like->step) != first ||
        lk_find_channel(r->y, like, like->step - 1) >= 0)
        return 0;
    int64_t room = r->y->channel_count, count = 0;
    for (int64_t c = lk_find_channel(r->y, like, INT64_MAX); c >= 0;
         c = lk_find_channel(r->y, like, all[c].step - 1))
        channels[room - ++count] = c;
    memmove(channels, channels + room - count, (size_t)count * sizeof *channels);
    return count;
}

lk_text rollout_series_name(const rollout *r, const lk_channel *channel) {
    const lk_channel *source = rollout_source(r->job, r->input, channel);
    const lk_axis_info *axis = source ? source->component_axis : NULL;
    lk_text name;
    snprintf(name.text, sizeof name.text, channel->components > 1 ? "%.160s[%.10g]" : "%.160s",
             channel->variable,
             axis && axis->values ? axis->values[source->component] : (double)channel->component);
    return name;
}
