/* The parts of a dataset's schema that predictions follow; src/data/filling.c and scan.c write
 * them. */
#include "src/ops/common.h"
#include "src/predict/json.h"
#include "src/predict/predictor.h"

static lk_status keep(lk_predictor *predictor, lk_tensor *made, lk_device *device,
                      lk_tensor **kept) {
    *kept = lk_pool_adopt(&predictor->pool, lk_on_device(made, device));
    return lk_check_values(*kept);
}

static lk_status read_fill(lk_predictor *predictor, int index, const json_t *fill, bool marked) {
    const lk_field_info *field = &predictor->record.field[index];
    fill = json_is_object(fill) ? json_object_get(fill, field->name) : fill;
    if (!fill || field->is_target || field->masked || !lk_dtype_is_float(field->dtype))
        return LK_OK;
    int64_t count = lk_shape_count(field->shape) / (marked ? 2 : 1);
    if (json_is_array(fill) && (int64_t)json_array_size(fill) != count)
        return lk_json_malformed("fill");
    lk_tensor *values = lk_new(lk_cpu(), LK_SHAPE(count), LK_F64);
    double *numbers = lk_data(values);
    for (int64_t i = 0; numbers && i < count; i++)
        numbers[i] =
            json_number_value(json_is_array(fill) ? json_array_get(fill, (size_t)i) : fill);
    return keep(predictor, values, predictor->scaling_device, &predictor->scaling[index].fill);
}

static lk_status read_absent(lk_predictor *predictor, lk_model_output *output,
                             const json_t *absent) {
    int64_t classes = output->info.classes;
    lk_tensor *learned = lk_new(lk_cpu(), LK_SHAPE(classes), LK_F32);
    float *flags = lk_data(learned);
    for (int64_t i = 0; flags && i < classes; i++)
        flags[i] = 1;
    for (size_t i = 0; flags && i < json_array_size(absent); i++) {
        json_int_t class = json_integer_value(json_array_get(absent, i));
        if (class >= 0 && class < classes)
            flags[class] = 0;
    }
    return keep(predictor, learned, predictor->device, &output->learned);
}

lk_status lk_read_schema(lk_predictor *predictor, const json_t *schema) {
    int target = -1; /* the first */
    for (int i = predictor->record.count - 1; i >= 0; i--) {
        LK_TRY(read_fill(predictor, i, json_object_get(schema, "fill"),
                         json_is_true(json_object_get(schema, "marked"))));
        target = predictor->record.field[i].is_target ? i : target;
    }
    const json_t *absent = json_object_get(schema, "absent_classes");
    for (int i = 0; absent && i < predictor->info.output_count; i++)
        if (predictor->output[i].target == target && predictor->output[i].info.classes > 1)
            LK_TRY(read_absent(predictor, &predictor->output[i], absent));
    return LK_OK;
}
