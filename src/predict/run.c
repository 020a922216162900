/* Runs a description's nodes, op by op. */
#include "lockstep/ops.h"
#include "src/core/program.h"
#include "src/predict/predictor.h"

#include <stdlib.h>
#include <string.h>

#define MAX_VALUES_PER_ROW (INT64_C(1) << 31)

static lk_shape with_rows(int64_t rows, lk_shape row) {
    lk_shape shape = {row.ndim + 1, {rows}};
    memcpy(shape.size + 1, row.size, (size_t)row.ndim * sizeof row.size[0]);
    return shape;
}

/* A handle of its own, even for the input or a parameter. */
static lk_tensor *run_node(const lk_model_node *node, lk_tensor *x, lk_tensor *const *inputs) {
    lk_attributes settings = node->settings;
    for (size_t i = 0; i < LK_LENGTH(settings.integer); i++) {
        int64_t added;
        if (__builtin_mul_overflow(node->per_row[i], x->shape.size[0], &added) ||
            __builtin_add_overflow(settings.integer[i], added, &settings.integer[i]))
            return LK_FAIL_NULL(LK_BAD_INPUT, "a setting overflows");
    }
    if (node->op)
        return lk_apply(node->op, &settings, NULL, node->input_count, inputs);
    if (!node->stretched_axes)
        return lk_alias(node->tensor ? node->tensor : x);
    lk_shape shape = {.ndim = node->stretched_axes};
    memcpy(shape.size, settings.integer, sizeof shape.size);
    if (lk_shape_count(shape) < 0)
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s is no shape", lk_shape_text(shape).text);
    return lk_broadcast_view(node->tensor, shape);
}

/* `result` has a place for each node, and `inputs` for the inputs of any one. */
static lk_tensor *run_nodes(const lk_predictor *predictor, lk_tensor *x, lk_tensor **result,
                            lk_tensor **inputs) {
    for (int i = 0; i < predictor->count; i++) {
        const lk_model_node *node = &predictor->node[i];
        for (int k = 0; k < node->input_count; k++)
            inputs[k] = node->input[k] < 0 ? LK_NONE : result[node->input[k]];
        if (!(result[i] = run_node(node, x, inputs)))
            return LK_FAIL_NULL(lk_error_status(), "node %d: %s", i, lk_error());
        if (node->op && lk_count(result[i]) / x->shape.size[0] > MAX_VALUES_PER_ROW)
            return LK_FAIL_NULL(LK_BAD_INPUT, "node %d gives %s, more than 2^31 values a row", i,
                                lk_shape_text(result[i]->shape).text);
        for (int k = 0; k < node->input_count; k++) {
            int from = node->input[k];
            if (from >= 0 && predictor->node[from].last_user == i) {
                lk_free(result[from]);
                result[from] = NULL;
            }
        }
    }
    return result[predictor->count - 1];
}

/* Call it inside a scope, with at least one row. */
static lk_tensor *run_model(const lk_predictor *predictor, lk_tensor *x) {
    size_t places = (size_t)predictor->count + (size_t)predictor->most_inputs;
    lk_tensor **result = x ? lk_allocate(places, sizeof *result) : NULL;
    if (!result)
        return NULL;
    lk_eval_begin();
    lk_tensor *y = run_nodes(predictor, x, result, result + predictor->count);
    lk_eval_end();
    free(result);
    return y;
}

static lk_status rehearse_rows(const lk_predictor *predictor, int64_t rows, lk_shape *row) {
    lk_program *program = lk_program_new();
    if (!program)
        return lk_error_status();
    lk_program *outer = lk_record_into(program);
    lk_scope scope;
    lk_scope_open(&scope);
    const lk_predictor_info *info = &predictor->info;
    lk_tensor *y = run_model(
        predictor, lk_new(predictor->device, with_rows(rows, info->x_shape), info->x_dtype));
    lk_status status = y ? LK_OK : lk_null_argument();
    *row = y ? y->shape : LK_SCALAR;
    lk_scope_close(&scope, NULL);
    lk_record_into(outer);
    lk_program_free(program);
    LK_TRY(status);
    if (row->ndim == 0 || lk_shape_count(*row) == 0 || row->size[0] % rows != 0)
        return lk_fail(LK_BAD_INPUT, "for %lld rows it gives %s", (long long)rows,
                       lk_shape_text(*row).text);
    row->size[0] /= rows; /* more than 1 if rows were merged with the next axis, as tokens are */
    if (row->size[0] == 1 && row->ndim > 1)
        memmove(row->size, row->size + 1, (size_t)--row->ndim * sizeof row->size[0]);
    return LK_OK;
}

lk_status lk_rehearse(lk_predictor *predictor) {
    lk_predictor_info *info = &predictor->info;
    lk_shape row, of_two;
    LK_TRY(rehearse_rows(predictor, 1, &row));
    LK_TRY(rehearse_rows(predictor, 2, &of_two));
    if (!lk_shape_equal(row, of_two) || row.ndim == LK_MAX_AXES ||
        lk_shape_count(row) > MAX_VALUES_PER_ROW)
        return lk_fail(LK_BAD_INPUT, "it gives %s for one row, and %s for each of two",
                       lk_shape_text(row).text, lk_shape_text(of_two).text);
    bool like_targets = lk_shape_count(row) == lk_shape_count(info->y_shape);
    if (info->y_standardized && !like_targets)
        return lk_fail(LK_BAD_INPUT, "it gives %s for a row, but the standardized targets are %s",
                       lk_shape_text(row).text, lk_shape_text(info->y_shape).text);
    if (!like_targets || info->targets == LK_TARGETS_CLASSES)
        info->y_shape = row;
    return LK_OK;
}

static lk_status check_rows(const lk_predictor_info *info, const lk_tensor *x) {
    lk_shape row = x->shape;
    row.size[0] = 1;
    bool fits = x->shape.ndim > 0 && lk_shape_count(row) == lk_shape_count(info->x_shape);
    /* Unless one side is flat, the axes must agree too: [H, W, C] is not [C, H, W]. */
    lk_shape sides[] = {row, info->x_shape}, long_axes[2] = {0};
    for (int side = 0; side < 2; side++)
        for (int axis = 0; axis < sides[side].ndim; axis++)
            if (sides[side].size[axis] != 1)
                long_axes[side].size[long_axes[side].ndim++] = sides[side].size[axis];
    if (!fits || (long_axes[0].ndim > 1 && long_axes[1].ndim > 1 &&
                  !lk_shape_equal(long_axes[0], long_axes[1])))
        return lk_fail(LK_BAD_INPUT, "lk_predict: x is %s, but the model takes rows of %s",
                       lk_shape_text(x->shape).text, lk_shape_text(info->x_shape).text);
    if (lk_dtype_is_float(x->dtype) && !lk_dtype_is_float(info->x_dtype))
        return lk_fail(LK_BAD_INPUT, "lk_predict: x is %s, but the model takes integers",
                       lk_dtype_name(x->dtype));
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

static lk_tensor *predict(const lk_predictor *predictor, lk_tensor *x) {
    const lk_predictor_info *info = &predictor->info;
    const lk_scaling *in = &predictor->x_scaling, *out = &predictor->y_scaling;
    int64_t rows = x->shape.size[0];
    lk_dtype dtype = x->dtype == LK_F64 ? LK_F64 : LK_F32;
    if (rows == 0)
        return lk_new(x->device, with_rows(0, info->y_shape), dtype);
    lk_tensor *y = x;
    if (in->mean)
        y = lk_div(lk_sub(for_scaling(in, y, rows), in->mean), in->deviation);
    y = deliver(y, predictor->device, info->x_dtype, with_rows(rows, info->x_shape));
    y = run_model(predictor, y);
    if (y && lk_count(y) != lk_shape_count(with_rows(rows, info->y_shape)))
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_predict: for %lld rows the model gives %s",
                            (long long)rows, lk_shape_text(y->shape).text);
    if (out->mean)
        y = lk_add(lk_mul(for_scaling(out, y, rows), out->deviation), out->mean);
    return deliver(y, x->device, dtype, with_rows(rows, info->y_shape));
}

lk_tensor *lk_predict(lk_predictor *predictor, lk_tensor *x) {
    if (!predictor)
        return lk_null_argument(), NULL;
    if (lk_check_values(x) != LK_OK || check_rows(&predictor->info, x) != LK_OK)
        return NULL;
    lk_scope scope;
    lk_scope_open(&scope);
    return lk_scope_close(&scope, lk_alias(predict(predictor, x)));
}
