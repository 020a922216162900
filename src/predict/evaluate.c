/* A saved model as a task, evaluated as the trainer would. */
#include "comm/comm.h"
#include "lockstep/ops.h"
#include "src/core/random.h"
#include "src/ops/common.h"
#include "src/predict/predictor.h"
#include "src/task/runner.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CLASSES_TO_TABULATE = 256 };

static void declare_recorded(const json_t *result, lk_tensor *const *tensor, lk_batch *batch) {
    const char *name = json_string_value(json_object_get(result, "name"));
    const json_t *weight = json_object_get(result, "weight"),
                 *score = json_object_get(result, "score");
    lk_tensor *of[3];
    for (size_t i = 0; i < LK_LENGTH(of); i++) {
        const json_t *node = json_array_get(json_object_get(result, "nodes"), i);
        of[i] = json_is_integer(node) ? tensor[json_integer_value(node)] : LK_NONE;
    }
    if (weight)
        lk_batch_loss(batch, name, of[0], json_number_value(weight));
    else if (score)
        lk_batch_score(batch, name, (lk_score)json_integer_value(score), of[0], of[1], of[2]);
    else if (json_is_true(json_object_get(result, "tally")))
        lk_batch_tally(batch, name, of[0], NULL);
    else
        lk_batch_metric(batch, name, of[0]);
}

/* With several outputs, each one's name goes in front. */
static lk_text name_for(const lk_predictor *p, const lk_model_output *output, const char *metric) {
    lk_text name;
    bool alone = p->info.output_count == 1;
    snprintf(name.text, sizeof name.text, "%.44s%s%s", alone ? "" : output->name, alone ? "" : ".",
             metric);
    return name;
}

static void add_score(lk_batch *batch, lk_text name, lk_score score, lk_tensor *prediction,
                      lk_tensor *target, lk_tensor *mask) {
    for (int i = 0; i < batch->layout->count; i++)
        if (strcmp(batch->layout->result[i].name, name.text) == 0)
            return;
    if (batch->layout->count < LK_MAX_NAMES)
        lk_batch_score(batch, name.text, score, prediction, target, mask);
}

/* What is worth knowing of any output that has a target, whatever the task measured. */
static void add_usual_scores(const lk_predictor *p, const lk_model_output *output,
                             lk_tensor *prediction, lk_batch *batch) {
    const lk_field_info *field = &p->record.field[output->target];
    const lk_batch_input *y = lk_batch_find(batch, field->name);
    int64_t classes = output->info.classes, count = y ? lk_count(y->values) : 0;
    if (!y || lk_count(prediction) != count * lk_max64(classes, 1))
        return;
    if (classes > 0) {
        prediction = lk_reshape(prediction, LK_SHAPE(count, classes));
        add_score(batch, name_for(p, output, "accuracy"), LK_ACCURACY, prediction, y->values,
                  y->mask);
        if (classes > MOST_CLASSES_TO_TABULATE || lk_is_text(batch))
            return;
        add_score(batch, name_for(p, output, "balanced_accuracy"), LK_BALANCED_ACCURACY, prediction,
                  y->values, y->mask);
        add_score(batch, name_for(p, output, "confusion"), LK_CONFUSION, prediction, y->values,
                  y->mask);
        return;
    }
    lk_tensor *target = y->values;
    prediction = lk_reshape(prediction, target->shape);
    if (lk_shape_count(field->shape) == 1)
        add_score(batch, name_for(p, output, "r2"), LK_R2, prediction, target, y->mask);
    if (field->deviation) { /* the error is in the target's own units */
        lk_shape row = lk_without_axis(target->shape, 0);
        lk_tensor *unit = lk_new_from_host(lk_cpu(), row, LK_F64, field->deviation);
        lk_program *paused = lk_record_into(NULL);
        unit = lk_on_device(lk_packed(unit, LK_F32), p->device);
        lk_record_into(paused);
        prediction = lk_mul(prediction, unit);
        target = lk_mul(target, unit);
    }
    add_score(batch, name_for(p, output, "rmse"), LK_RMSE, prediction, target, y->mask);
}

static lk_tensor *shaped_as(lk_tensor *tensor, const lk_field_info *field, lk_dtype dtype) {
    if (!tensor || tensor == LK_NONE)
        return NULL;
    return lk_cast(lk_reshape(tensor, lk_with_rows(lk_size(tensor, 0), field->shape)), dtype);
}

static void run_saved_task(void *context, lk_batch *batch) {
    const lk_predictor *p = context;
    lk_model_inputs inputs = {.rows = lk_size(batch->input->values, 0)};
    for (int i = 0; i < p->record.count; i++) {
        const lk_field_info *field = &p->record.field[i];
        inputs.values[i] = shaped_as(lk_batch_field(batch, field->name), field, field->dtype);
        inputs.masks[i] = shaped_as(lk_batch_mask(batch, field->name), field, LK_F32);
    }
    lk_tensor **tensor = batch->status == LK_OK ? lk_run_nodes(p, &inputs, false) : NULL;
    if (!tensor) {
        lk_batch_note(batch, lk_null_argument());
        return;
    }
    for (size_t i = 0; i < json_array_size(p->results); i++)
        declare_recorded(json_array_get(p->results, i), tensor, batch);
    for (const lk_model_output *o = p->output; o < p->output + p->info.output_count; o++) {
        if (o->target < 0)
            continue;
        if (!json_is_array(p->results))
            lk_batch_loss(batch, name_for(p, o, "loss").text,
                          lk_batch_default_loss(batch, o->name, tensor[o->node]), 1);
        add_usual_scores(p, o, tensor[o->node], batch);
    }
    free(tensor);
}

static lk_status check_field(const lk_field_info *own, const lk_field_info *wanted) {
    if (!own)
        return lk_null_argument();
    if (!lk_row_fits(own->shape, wanted->shape))
        return lk_fail(LK_BAD_INPUT, "the data has rows of %s in %s, but the model takes %s",
                       lk_shape_text(own->shape).text, own->name,
                       lk_shape_text(wanted->shape).text);
    if ((own->dtype == LK_F64 && wanted->dtype != LK_F64) ||
        (wanted->is_target && lk_dtype_is_float(own->dtype) != lk_dtype_is_float(wanted->dtype)))
        return lk_fail(LK_BAD_INPUT, "the data's %s is %s, but the model's is %s", own->name,
                       lk_dtype_name(own->dtype), lk_dtype_name(wanted->dtype));
    if (wanted->classes > 0 && own->classes > wanted->classes)
        return lk_fail(LK_BAD_INPUT, "the data's %s has %lld classes, but the model knows %lld",
                       own->name, (long long)own->classes, (long long)wanted->classes);
    return LK_OK;
}

static lk_status bind(lk_predictor *p, lk_dataset *dataset, lk_split split, int64_t batch) {
    const lk_dataset_info *info = lk_dataset_describe(dataset);
    if (!p || !info)
        return lk_null_argument();
    if (info->packed)
        return lk_fail(LK_BAD_INPUT, "lk_predictor_evaluate: a model file takes no packed rows");
    if (batch < 1 || lk_split_rows(info, split) == 0)
        return lk_fail(LK_BAD_INPUT, "lk_predictor_evaluate: the split or the batch has no rows");
    if (p->onnx && !p->is_noted)
        return lk_fail(LK_BAD_INPUT,
                       "an ONNX model knows its targets only if `lockstep export` wrote it; "
                       "train_onnx --steps 0 evaluates any other");
    const lk_field_info *first = lk_dataset_field(info, p->record.field->name);
    LK_TRY(first ? lk_fit_free_axes(p, first->shape) : lk_error_status());
    for (const lk_field_info *f = p->record.field; f < p->record.field + p->record.count; f++)
        LK_TRY(check_field(lk_dataset_field(info, f->name), f));
    return lk_prepare_as_recorded(dataset, &p->record, false);
}

/* One allocation: the list, the results that it takes its names from, and their tables. */
static lk_metric *publish(const lk_results *results) {
    struct {
        lk_metric list[LK_MAX_NAMES + 3];
        lk_results results;
        double tables[];
    } *made = lk_allocate(1, sizeof *made + (size_t)results->table_values * sizeof(double));
    if (!made)
        return NULL;
    made->results = *results;
    for (int64_t i = 0; i < results->table_values; i++)
        made->tables[i] = results->tables[i];
    made->list[0] = (lk_metric){.name = "count", .value = (double)results->count};
    made->list[1] = (lk_metric){.name = "loss", .value = results->loss};
    for (int64_t i = 0; i < results->results; i++) {
        const lk_result *r = &made->results.result[i];
        made->list[2 + i] =
            (lk_metric){r->name, r->value, r->length ? made->tables + r->place : NULL, r->length};
    }
    return made->list;
}

lk_metric *lk_predictor_evaluate(lk_predictor *predictor, lk_comm *comm, lk_dataset *dataset,
                                 lk_split split, int64_t batch) {
    if (!comm)
        return lk_null_argument(), NULL;
    if (lk_comm_agree(comm, bind(predictor, dataset, split, batch)) != LK_OK)
        return NULL;
    if (json_is_string(predictor->results) && lk_comm_rank(comm) == 0)
        lk_warn_once(&(bool){false},
                     "this is the default loss; the model file lacks the task's own, since %.300s",
                     json_string_value(predictor->results));
    lk_runner_options options = {
        .task = {sizeof(lk_task), .context = predictor, .replay = true, .batch = run_saved_task},
        .comm = comm,
        .device = predictor->device,
        .precision = LK_PRECISION_FP32,
        .dtype = predictor->dtype};
    lk_runner *runner = lk_runner_new(&options);
    lk_rows rows = lk_dataset_rows(comm, dataset, split, 0, 0,
                                   lk_split_rows(lk_dataset_describe(dataset), split));
    rows.trains = false;
    lk_results results = {0};
    lk_random_state random = lk_random_save();
    lk_status status = lk_comm_agree(comm, runner ? LK_OK : lk_error_status());
    if (status == LK_OK)
        status =
            lk_runner_evaluate(runner, &rows, &(lk_evaluation_job){.part_rows = batch}, &results);
    lk_random_restore(random);
    lk_metric *list = status == LK_OK ? publish(&results) : NULL;
    lk_results_free(&results);
    lk_runner_free(runner);
    return list;
}
