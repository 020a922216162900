/* Runs a description's nodes, op by op. */
#include "src/core/program.h"
#include "src/ops/common.h"
#include "src/predict/predictor.h"

#include <stdlib.h>
#include <string.h>

#define MAX_VALUES_PER_ROW (INT64_C(1) << 31)

static lk_tensor *field_of(const lk_model_node *node, const lk_model_inputs *given) {
    lk_tensor *values = given->values[node->field], *mask = given->masks[node->field];
    if (!node->is_mask || mask || !values)
        return lk_alias(node->is_mask ? mask : values);
    if ((mask = lk_full_on(values->device, values->shape, LK_F32, 1)))
        mask->storage->from_batch = true;
    return mask;
}

static bool add_overflows(int64_t *setting, int64_t slope, int64_t distance) {
    int64_t added;
    return __builtin_mul_overflow(slope, distance, &added) ||
           __builtin_add_overflow(*setting, added, setting);
}

/* A handle of its own, even for a field or a parameter. */
static lk_tensor *run_node(const lk_predictor *predictor, const lk_model_node *node,
                           const lk_model_inputs *given, lk_tensor *const *inputs) {
    lk_attributes settings = node->settings;
    for (size_t i = 0; i < LK_LENGTH(settings.integer); i++) {
        bool overflows = add_overflows(&settings.integer[i], node->per_row[i], given->rows);
        for (int axis = 0; axis < predictor->info.free_axes; axis++)
            overflows |= add_overflows(&settings.integer[i], node->per_size[axis][i],
                                       predictor->gained[axis]);
        if (overflows)
            return LK_FAIL_NULL(LK_BAD_INPUT, "a setting overflows");
    }
    if (node->op)
        return lk_apply(node->op, &settings, NULL, node->input_count, inputs);
    if (!node->stretched_axes)
        return node->tensor ? lk_alias(node->tensor) : field_of(node, given);
    lk_shape shape = {.ndim = node->stretched_axes};
    memcpy(shape.size, settings.integer, sizeof shape.size);
    if (lk_shape_count(shape) < 0)
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s is no shape", lk_shape_text(shape).text);
    return lk_broadcast_view(node->tensor, shape);
}

/* `result` has a place for each node, and `inputs` for the inputs of any one. */
static lk_status run_nodes(const lk_predictor *predictor, const lk_model_inputs *given,
                           bool only_outputs, lk_tensor **result, lk_tensor **inputs) {
    for (int i = 0; i < predictor->count; i++) {
        const lk_model_node *node = &predictor->node[i];
        if (only_outputs && !node->predicts)
            continue;
        for (int k = 0; k < node->input_count; k++)
            inputs[k] = node->input[k] < 0 ? LK_NONE : result[node->input[k]];
        if (!(result[i] = run_node(predictor, node, given, inputs)))
            return lk_fail(lk_null_argument(), "node %d: %s", i, lk_error());
        if (node->op && lk_count(result[i]) / given->rows > MAX_VALUES_PER_ROW)
            return lk_fail(LK_BAD_INPUT, "node %d gives %s, more than 2^31 values a row", i,
                           lk_shape_text(result[i]->shape).text);
        for (int k = 0; k < node->input_count; k++) {
            int from = node->input[k];
            if (from >= 0 && predictor->node[from].last_user == i) {
                lk_free(result[from]);
                result[from] = NULL;
            }
        }
    }
    return LK_OK;
}

lk_tensor **lk_run_nodes(const lk_predictor *predictor, const lk_model_inputs *inputs,
                         bool only_outputs) {
    if (predictor->onnx)
        return lk_run_onnx(predictor, inputs);
    size_t places = (size_t)predictor->count + (size_t)predictor->most_inputs;
    lk_tensor **result = lk_allocate(places, sizeof *result);
    if (!result)
        return NULL;
    lk_eval_begin();
    lk_status status =
        run_nodes(predictor, inputs, only_outputs, result, result + predictor->count);
    lk_eval_end();
    if (status == LK_OK)
        return result;
    free(result);
    return NULL;
}

lk_tensor **lk_run_on_blanks(const lk_predictor *predictor, int64_t rows) {
    lk_model_inputs inputs = {.rows = rows};
    for (int i = 0; i < predictor->record.count; i++) {
        const lk_field_info *field = &predictor->record.field[i];
        if (!field->is_target)
            inputs.values[i] =
                lk_new(predictor->device, lk_with_rows(rows, field->shape), field->dtype);
    }
    return lk_run_nodes(predictor, &inputs, true);
}

/* `shapes` is by output. */
static lk_status rehearse_rows(const lk_predictor *predictor, int64_t rows, lk_shape *shapes) {
    lk_program *program = lk_program_new();
    if (!program)
        return lk_error_status();
    lk_program *outer = lk_record_into(program);
    lk_scope scope;
    lk_scope_open(&scope);
    lk_tensor **result = lk_run_on_blanks(predictor, rows);
    lk_status status = result ? LK_OK : lk_null_argument();
    for (int i = 0; i < predictor->info.output_count; i++)
        shapes[i] = result ? result[predictor->output[i].node]->shape : LK_SCALAR;
    free(result);
    lk_scope_close(&scope, NULL);
    lk_record_into(outer);
    lk_program_free(program);
    return status;
}

static lk_status shape_of_row(lk_shape *row, int64_t rows) {
    if (row->ndim == 0 || lk_shape_count(*row) == 0 || row->size[0] % rows != 0)
        return lk_fail(LK_BAD_INPUT, "for %lld rows it gives %s", (long long)rows,
                       lk_shape_text(*row).text);
    row->size[0] /= rows; /* more than 1 if rows were merged with the next axis, as tokens are */
    if (row->size[0] == 1 && row->ndim > 1)
        memmove(row->size, row->size + 1, (size_t)--row->ndim * sizeof row->size[0]);
    return LK_OK;
}

/* The default loss lets several labels a row have their scores in one flat axis. */
static lk_shape with_axis_of_classes(lk_shape row, const lk_field_info *target) {
    int64_t labels = lk_shape_count(target->shape);
    if (row.ndim != 1 || labels < 2 || row.size[0] % labels != 0 || row.size[0] == labels ||
        (target->classes && row.size[0] != labels * target->classes) ||
        target->shape.ndim + 2 > LK_MAX_AXES)
        return row;
    lk_shape scores = target->shape;
    scores.size[scores.ndim++] = row.size[0] / labels;
    return scores;
}

static lk_status describe_output(const lk_predictor *predictor, lk_model_output *output,
                                 lk_shape row, lk_shape of_two) {
    LK_TRY(shape_of_row(&row, 1));
    LK_TRY(shape_of_row(&of_two, 2));
    if (!lk_shape_equal(row, of_two) || row.ndim == LK_MAX_AXES ||
        lk_shape_count(row) > MAX_VALUES_PER_ROW)
        return lk_fail(LK_BAD_INPUT, "it gives %s for one row, and %s for each of two",
                       lk_shape_text(row).text, lk_shape_text(of_two).text);
    lk_field_info *info = &output->info;
    *info = (lk_field_info){.name = output->name, .shape = row, .dtype = predictor->dtype};
    if (output->target < 0)
        return LK_OK;
    const lk_field_info *target = &predictor->record.field[output->target];
    bool alike = lk_shape_count(row) == lk_shape_count(target->shape);
    if (target->mean && !alike)
        return lk_fail(LK_BAD_INPUT, "it gives %s for a row, but the standardized targets are %s",
                       lk_shape_text(row).text, lk_shape_text(target->shape).text);
    info->mean = target->mean;
    info->deviation = target->deviation;
    if (!lk_dtype_is_float(target->dtype)) {
        info->shape = with_axis_of_classes(row, target);
        info->classes = info->shape.size[info->shape.ndim - 1];
    } else if (alike) {
        info->shape = target->shape;
        info->grid_axes = target->grid_axes;
        info->channel_count = target->channel_count;
        info->channels = target->channels;
    }
    return LK_OK;
}

lk_status lk_rehearse(lk_predictor *predictor) {
    lk_predictor_info *info = &predictor->info;
    lk_shape of_one[LK_MAX_NAMES], of_two[LK_MAX_NAMES];
    LK_TRY(rehearse_rows(predictor, 1, of_one));
    LK_TRY(rehearse_rows(predictor, 2, of_two));
    for (int i = 0; i < info->output_count; i++)
        LK_TRY(describe_output(predictor, &predictor->output[i], of_one[i], of_two[i]));
    const lk_field_info *x = info->inputs[0], *y = info->outputs[0];
    info->x_shape = x->shape;
    info->x_dtype = x->dtype;
    info->x_standardized = x->mean;
    info->y_shape = y->shape;
    info->targets = y->classes ? LK_TARGETS_CLASSES : LK_TARGETS_VALUES;
    info->y_standardized = y->mean;
    return LK_OK;
}
