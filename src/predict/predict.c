/* From a caller's rows to a model's inputs, and from its outputs back to original units. */
#include "lockstep/ops.h"
#include "src/ops/common.h"
#include "src/predict/predictor.h"

#include <stdlib.h>
#include <string.h>

static bool has_mask(const lk_fed_field *given) {
    return given->mask && given->mask != LK_NONE;
}

/* Whether the rows are those that the fill is for: without marks, if the model takes any. */
static bool is_unfilled(const lk_predictor *predictor, const lk_field_info *field,
                        const lk_tensor *x) {
    const lk_tensor *fill = predictor->scaling[field - predictor->record.field].fill;
    return fill && lk_shape_count(lk_without_axis(x->shape, 0)) == lk_count(fill);
}

static bool lacks_marks(const lk_predictor *predictor, const lk_field_info *field,
                        const lk_tensor *x) {
    return is_unfilled(predictor, field, x) &&
           lk_shape_count(lk_without_axis(x->shape, 0)) < lk_shape_count(field->shape);
}

static lk_status check_input(lk_predictor *predictor, const lk_field_info *field,
                             const lk_fed_field *given, const lk_fed_field *first) {
    const lk_tensor *x = given->values;
    LK_TRY(lk_check_values(x));
    if (x->shape.ndim == 0 || !(lk_row_fits(lk_without_axis(x->shape, 0), field->shape) ||
                                lacks_marks(predictor, field, x)))
        return lk_fail(LK_BAD_INPUT, "lk_predict: %s is %s, but the model takes rows of %s",
                       field->name, lk_shape_text(x->shape).text, lk_shape_text(field->shape).text);
    if (x->shape.size[0] != first->values->shape.size[0])
        return lk_fail(LK_BAD_INPUT, "lk_predict: %s and %s differ in their numbers of rows",
                       first->name, field->name);
    if (lk_dtype_is_float(x->dtype) && !lk_dtype_is_float(field->dtype))
        return lk_fail(LK_BAD_INPUT, "lk_predict: %s is %s, but the model takes integers",
                       field->name, lk_dtype_name(x->dtype));
    if (has_mask(given) && !lk_shape_equal(given->mask->shape, x->shape))
        return lk_fail(LK_BAD_INPUT, "lk_predict: %s and its mask differ in shape", field->name);
    if (field->scale != 0 && !lk_dtype_is_float(x->dtype))
        lk_warn_once(&predictor->warned_of_scale,
                     "lk_predict: %s is %s, but training multiplied the stored values by %g",
                     field->name, lk_dtype_name(x->dtype), field->scale);
    return LK_OK;
}

/* Puts what is given in the order of the model's inputs. */
static lk_status bind(lk_predictor *predictor, const lk_fed_field *given,
                      const lk_fed_field **bound) {
    const lk_predictor_info *info = &predictor->info;
    LK_TRY(predictor->onnx ? lk_fit_onnx_inputs(predictor, given) : LK_OK);
    for (int i = 0; i < info->input_count; i++) {
        const lk_fed_field *field = given;
        while (field->name && strcmp(field->name, info->inputs[i]->name) != 0)
            field++;
        if (!field->name)
            return lk_fail(LK_BAD_INPUT, "lk_predict: %s is not given; the model's inputs are %s",
                           info->inputs[i]->name,
                           lk_field_names(info->inputs, info->input_count).text);
        bound[i] = field;
        if (i == 0 && lk_ndim(field->values) > 0)
            LK_TRY(lk_fit_free_axes(predictor, lk_without_axis(field->values->shape, 0)));
        LK_TRY(check_input(predictor, info->inputs[i], field, bound[0]));
    }
    return LK_OK;
}

/* Float64 [rows, values], where the scaling is. */
static lk_tensor *for_scaling(const lk_scaling *scaling, lk_tensor *tensor, int64_t rows) {
    return lk_packed_as(lk_packed(lk_on_device(tensor, scaling->mean->device), LK_F64),
                        LK_SHAPE(rows, lk_count(scaling->mean)));
}

/* Converts on whichever side is the CPU, since it has every dtype. */
static lk_tensor *deliver(lk_tensor *tensor, lk_device *device, lk_dtype dtype, lk_shape shape) {
    if (tensor && lk_device_supports(tensor->device, dtype))
        tensor = lk_packed(tensor, dtype);
    return lk_packed_as(lk_packed(lk_on_device(tensor, device), dtype), shape);
}

static lk_tensor *fill_gaps(lk_tensor *x, lk_tensor *fill, int64_t rows, bool adds_marks) {
    x = lk_packed_as(lk_packed(lk_on_device(x, fill->device), LK_F64),
                     LK_SHAPE(rows, lk_count(fill)));
    lk_tensor *missing = lk_not_equal(x, x), *filled = lk_where(missing, fill, x);
    return adds_marks ? lk_concat((lk_tensor *[]){filled, lk_packed(missing, LK_F64)}, 2, 1)
                      : filled;
}

/* As a dataset would have given it in training. */
static lk_status prepare_input(const lk_predictor *predictor, const lk_field_info *field,
                               const lk_fed_field *given, lk_model_inputs *inputs) {
    ptrdiff_t index = field - predictor->record.field;
    const lk_scaling *scaling = &predictor->scaling[index];
    lk_shape shape = lk_with_rows(inputs->rows, field->shape);
    lk_tensor *x = given->values;
    if (is_unfilled(predictor, field, x))
        x = fill_gaps(x, scaling->fill, inputs->rows, lacks_marks(predictor, field, x));
    if (scaling->mean)
        x = lk_div(lk_sub(for_scaling(scaling, x, inputs->rows), scaling->mean),
                   scaling->deviation);
    x = deliver(x, predictor->device, field->dtype, shape);
    if (has_mask(given) || field->masked) {
        lk_tensor *mask = has_mask(given) ? given->mask : lk_equal(x, x); /* NaN is missing */
        mask = inputs->masks[index] = deliver(mask, predictor->device, LK_F32, shape);
        x = lk_where(mask, x, lk_full_on(predictor->device, LK_SCALAR, field->dtype, 0));
    }
    return lk_check_values(inputs->values[index] = x);
}

static lk_tensor *finish_output(const lk_predictor *predictor, const lk_model_output *output,
                                lk_tensor *y, const lk_tensor *first_input) {
    int64_t rows = first_input->shape.size[0];
    lk_shape shape = lk_with_rows(rows, output->info.shape);
    lk_dtype dtype = first_input->dtype == LK_F64 ? LK_F64 : LK_F32;
    if (rows == 0)
        return lk_new(first_input->device, shape, dtype);
    if (lk_count(y) != lk_shape_count(shape))
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_predict: for %lld rows the model gives %s",
                            (long long)rows, lk_shape_text(y->shape).text);
    if (output->learned) /* finite, so that arithmetic on the scores gives no NaN */
        y = lk_where(output->learned, lk_packed_as(lk_packed(y, LK_F32), shape),
                     lk_full_on(predictor->device, LK_SCALAR, LK_F32, -1e30));
    if (output->info.mean) {
        const lk_scaling *scaling = &predictor->scaling[output->target];
        y = lk_add(lk_mul(for_scaling(scaling, y, rows), scaling->deviation), scaling->mean);
    }
    return lk_alias(deliver(y, first_input->device, dtype, shape));
}

static lk_status predict(lk_predictor *predictor, const lk_fed_field *given, lk_tensor **outputs) {
    const lk_predictor_info *info = &predictor->info;
    const lk_fed_field *bound[LK_MAX_NAMES] = {given};
    LK_TRY(bind(predictor, given, bound));
    lk_model_inputs inputs = {.rows = bound[0]->values->shape.size[0]};
    for (int i = 0; inputs.rows > 0 && i < info->input_count; i++)
        LK_TRY(prepare_input(predictor, info->inputs[i], bound[i], &inputs));
    lk_tensor **result = inputs.rows > 0 ? lk_run_nodes(predictor, &inputs, true) : NULL;
    lk_status status = result || inputs.rows == 0 ? LK_OK : lk_error_status();
    for (int i = 0; status == LK_OK && i < info->output_count; i++) {
        const lk_model_output *output = &predictor->output[i];
        outputs[i] = finish_output(predictor, output, result ? result[output->node] : NULL,
                                   bound[0]->values);
        status = lk_check_values(outputs[i]);
    }
    free(result);
    return status;
}

lk_status lk_predict_fields(lk_predictor *predictor, const lk_fed_field *inputs,
                            lk_tensor **outputs) {
    if (!predictor || !inputs || !outputs)
        return lk_null_argument();
    lk_pool made = {0};
    lk_scope scope;
    lk_scope_open(&scope);
    lk_status status = predict(predictor, inputs, outputs);
    for (int i = 0; status == LK_OK && i < predictor->info.output_count; i++)
        lk_pool_adopt(&made, outputs[i]);
    lk_scope_close(&scope, NULL);
    for (int i = 0; i < predictor->info.output_count; i++)
        outputs[i] = status == LK_OK ? lk_alias(outputs[i]) : NULL;
    lk_pool_clear(&made);
    return status;
}

lk_tensor *lk_predict(lk_predictor *predictor, lk_tensor *x) {
    if (!predictor)
        return lk_null_argument(), NULL;
    lk_tensor *outputs[LK_MAX_NAMES] = {NULL};
    lk_predict_fields(predictor, (lk_fed_field[]){{predictor->inputs[0]->name, x, NULL}, {0}},
                      outputs);
    for (int i = 1; i < predictor->info.output_count; i++)
        lk_free(outputs[i]);
    return outputs[0];
}
