/* The tensors that prepare a model's inputs and finish its outputs: from the fields' statistics,
 * and from the dataset's schema, which src/data/filling.c and scan.c write. */
#include "src/ops/common.h"
#include "src/predict/json.h"
#include "src/predict/predictor.h"

static lk_status keep(lk_predictor *predictor, lk_tensor *made, lk_device *device,
                      lk_tensor **kept) {
    lk_free(*kept);
    *kept = lk_pool_adopt(&predictor->pool, lk_on_device(made, device));
    return lk_check_values(*kept);
}

static lk_status keep_statistics(lk_predictor *predictor, int index) {
    const lk_field_info *field = &predictor->record.field[index];
    lk_shape flat = LK_SHAPE(lk_shape_count(field->shape));
    if (!field->mean)
        return LK_OK;
    LK_TRY(keep(predictor, lk_new_from_host(lk_cpu(), flat, LK_F64, field->mean),
                predictor->scaling_device, &predictor->scaling[index].mean));
    return keep(predictor, lk_new_from_host(lk_cpu(), flat, LK_F64, field->deviation),
                predictor->scaling_device, &predictor->scaling[index].deviation);
}

/* `fill` is one number, or one for each channel or each value of training's rows. On another grid
 * a channel takes the mean of its own. */
static lk_status read_fill(lk_predictor *predictor, int index, const json_t *fill, bool marked) {
    const lk_field_info *field = &predictor->record.field[index];
    fill = json_is_object(fill) ? json_object_get(fill, field->name) : fill;
    if (!fill || field->is_target || field->masked || !lk_dtype_is_float(field->dtype))
        return LK_OK;
    int halves = marked ? 2 : 1;
    int64_t count = lk_shape_count(field->shape) / halves;
    int64_t given = json_is_array(fill) ? (int64_t)json_array_size(fill) : 1;
    int64_t trained = lk_shape_count(predictor->trained[index]) / halves;
    if (given < 1 || trained % given != 0)
        return lk_json_malformed("fill");
    lk_shape channels = field->shape;
    channels.ndim -= predictor->info.free_axes;
    int64_t runs =
        count == trained ? given : lk_min64(given, lk_max64(lk_shape_count(channels) / halves, 1));
    lk_tensor *values = lk_new(lk_cpu(), LK_SHAPE(count), LK_F64);
    double *numbers = lk_data(values);
    for (int64_t run = 0, each = given / runs; numbers && run < runs; run++) {
        double sum = 0;
        for (int64_t i = run * each; i < (run + 1) * each; i++)
            sum += json_number_value(json_is_array(fill) ? json_array_get(fill, (size_t)i) : fill);
        for (int64_t i = count * run / runs; i < count * (run + 1) / runs; i++)
            numbers[i] = sum / (double)each;
    }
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

lk_status lk_read_schema(lk_predictor *predictor) {
    json_auto_t *schema = predictor->schema ? json_loads(predictor->schema, 0, NULL) : NULL;
    int target = -1; /* the first */
    for (int i = predictor->record.count - 1; i >= 0; i--) {
        LK_TRY(keep_statistics(predictor, i));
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
