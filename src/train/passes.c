#include "src/train/passes.h"

#include "lockstep/autograd.h"
#include "lockstep/losses.h"
#include "src/optim/optimizer.h"

static lk_shape without_last_axis(lk_shape shape) {
    shape.ndim -= shape.ndim > 0;
    return shape;
}

/* Whether the prediction has a row of class scores for each label. */
static bool scores_labels(lk_tensor *prediction, lk_tensor *y) {
    return !lk_dtype_is_float(y->dtype) && prediction->shape.ndim > 1 &&
           lk_shape_count(without_last_axis(prediction->shape)) == lk_count(y);
}

static lk_tensor *shaped(lk_tensor *tensor, lk_shape shape) {
    bool as_it_is = tensor == LK_NONE || lk_shape_equal(tensor->shape, shape);
    return as_it_is ? tensor : lk_reshape(tensor, shape);
}

/* Several labels a row may get their scores in one flat axis. */
static lk_tensor *unflatten_scores(const lk_dataset_info *info, lk_tensor *prediction,
                                   lk_tensor *y) {
    if (info->classes == 0 || scores_labels(prediction, y) ||
        lk_count(prediction) != lk_count(y) * info->classes)
        return prediction;
    return lk_reshape(prediction, LK_SHAPE(lk_count(y), info->classes));
}

static lk_tensor *default_loss(const lk_dataset_info *info, lk_tensor *prediction, lk_tensor *y,
                               lk_tensor *weights) {
    if (scores_labels(prediction, y) && lk_size(prediction, -1) >= info->classes) {
        lk_shape shape = without_last_axis(prediction->shape);
        return lk_cross_entropy(prediction, shaped(y, shape), shaped(weights, shape));
    }
    if (lk_dtype_is_float(y->dtype) && lk_count(prediction) == lk_count(y))
        return lk_mse(shaped(prediction, y->shape), y, weights);
    if (lk_dtype_is_float(y->dtype))
        return LK_FAIL_NULL(LK_BAD_INPUT, "the model gives %s, but the targets are %s",
                            lk_shape_text(prediction->shape).text, lk_shape_text(y->shape).text);
    return LK_FAIL_NULL(LK_BAD_INPUT,
                        "the model gives %s, but the labels are %s, each needing a score for %lld "
                        "classes",
                        lk_shape_text(prediction->shape).text, lk_shape_text(y->shape).text,
                        (long long)info->classes);
}

static lk_status set_sum(const lk_pass *pass, int which, lk_tensor *value) {
    return lk_copy(lk_strided(pass->sums, LK_SCALAR, NULL, which), value);
}

static lk_status measure(const lk_pass *pass, lk_tensor *prediction, lk_tensor *loss) {
    lk_tensor *total, *targets, *y = pass->input[LK_INPUT_Y];
    LK_TRY(lk_loss_total(loss, pass->rows, &total, &targets));
    LK_TRY(set_sum(pass, LK_SUM_LOSS, total));
    LK_TRY(set_sum(pass, LK_SUM_TARGETS, targets));
    if (!scores_labels(prediction, y))
        return LK_OK;
    lk_tensor *weights = pass->input[LK_INPUT_WEIGHTS];
    if (weights == LK_NONE)
        weights = lk_full_on(y->device, y->shape, LK_F32, 1);
    lk_tensor *right = lk_equal(lk_reshape(lk_argmax(prediction, -1), y->shape), y);
    LK_TRY(set_sum(pass, LK_SUM_CORRECT, lk_sum(lk_mul(lk_cast(right, LK_F32), weights))));
    return set_sum(pass, LK_SUM_LABELS, lk_sum(weights));
}

static lk_status apply_task(const lk_passes *passes, const lk_pass *pass) {
    const lk_task *task = &passes->task;
    lk_tensor *y = pass->input[LK_INPUT_Y], *weights = pass->input[LK_INPUT_WEIGHTS];
    lk_tensor *prediction = task->forward(task->context, pass->input[LK_INPUT_X]);
    if (prediction && !task->loss)
        prediction = unflatten_scores(passes->info, prediction, y);
    LK_TRY(lk_check_values(prediction));
    lk_tensor *loss = task->loss ? task->loss(task->context, prediction, y, weights)
                                 : default_loss(passes->info, prediction, y, weights);
    if (pass->split == LK_TEST)
        return measure(pass, prediction, loss);
    return lk_optimizer_differentiate(passes->optimizer, loss, pass->rows);
}

/* Under the trainer's settings, which a guest must not leave behind, and with tensors that last
 * as long as `pool`. */
static lk_status compute(const lk_passes *passes, const lk_pass *pass, lk_pool *pool) {
    LK_TRY(lk_pool_enter(pool));
    lk_device *outer_device = lk_current_device();
    lk_use_device(passes->optimizer->device);
    lk_precision outer_precision = lk_set_precision(passes->precision);
    lk_comm *outer_comm = lk_share_statistics(passes->statistics_comm);
    if (pass->split == LK_TEST)
        lk_eval_begin();

    lk_status status = apply_task(passes, pass);

    if (pass->split == LK_TEST)
        lk_eval_end();
    lk_share_statistics(outer_comm);
    lk_set_precision(outer_precision);
    lk_use_device(outer_device);
    lk_pool_leave();
    return status;
}

static void free_pass(lk_pass *pass) {
    lk_program_free(pass->program);
    lk_pool_clear(&pass->pool);
    *pass = (lk_pass){0};
}

static lk_tensor *new_input(const lk_passes *passes, int64_t rows, lk_shape row, lk_dtype dtype) {
    if (row.ndim == LK_MAX_AXES)
        return LK_FAIL_NULL(LK_BAD_INPUT, "a row of %s has too many axes", lk_shape_text(row).text);
    lk_shape shape = {.ndim = row.ndim + 1, .size = {rows}};
    for (int axis = 0; axis < row.ndim; axis++)
        shape.size[axis + 1] = row.size[axis];
    return lk_new_lasting_zeros(passes->optimizer->device, shape, dtype);
}

static lk_status make_tensors(const lk_passes *passes, lk_pass *pass) {
    const lk_dataset_info *info = passes->info;
    LK_TRY(lk_pool_enter(&pass->pool));
    lk_tensor **input = pass->input;
    input[LK_INPUT_X] = new_input(passes, pass->rows, info->x_shape, info->x_dtype);
    input[LK_INPUT_Y] = new_input(passes, pass->rows, info->y_shape, info->y_dtype);
    input[LK_INPUT_WEIGHTS] =
        info->masked ? new_input(passes, pass->rows, info->y_shape, LK_F32) : LK_NONE;
    pass->sums = lk_new_lasting_zeros(passes->optimizer->device, LK_SHAPE(LK_SUMS), LK_F32);
    lk_pool_leave();
    bool complete = input[LK_INPUT_X] && input[LK_INPUT_Y] && input[LK_INPUT_WEIGHTS] && pass->sums;
    return complete ? LK_OK : lk_error_status();
}

static lk_status record(lk_passes *passes, lk_pass *pass) {
    if (!(pass->program = lk_program_new()))
        return lk_error_status();
    lk_record_into(pass->program);
    lk_status status = compute(passes, pass, &pass->pool);
    lk_record_into(NULL);
    if (!lk_program_touched_host(pass->program))
        return status != LK_OK ? status : lk_program_plan(pass->program, &passes->arena);
    lk_program_free(pass->program);
    pass->program = NULL;
    passes->task.replay = false;
    lk_error_clear();
    return LK_OK;
}

lk_pass *lk_passes_get(lk_passes *passes, lk_split split, int64_t rows) {
    lk_pass *oldest = passes->pass;
    for (lk_pass *pass = passes->pass; pass < passes->pass + LK_LENGTH(passes->pass); pass++) {
        if (pass->last_use && pass->split == split && pass->rows == rows) {
            pass->last_use = ++passes->uses;
            return pass;
        }
        if (pass->last_use < oldest->last_use)
            oldest = pass;
    }
    free_pass(oldest);
    *oldest = (lk_pass){.split = split, .rows = rows, .last_use = ++passes->uses};
    if (make_tensors(passes, oldest) == LK_OK &&
        (!passes->task.replay || record(passes, oldest) == LK_OK))
        return oldest;
    free_pass(oldest);
    return NULL;
}

lk_status lk_pass_run(lk_passes *passes, lk_pass *pass) {
    if (pass->program)
        return lk_program_run(pass->program, 0, lk_program_length(pass->program));
    lk_pool temporaries = {0};
    lk_status status = compute(passes, pass, &temporaries);
    lk_pool_clear(&temporaries);
    return status;
}

void lk_passes_free(lk_passes *passes) {
    for (size_t i = 0; i < LK_LENGTH(passes->pass); i++)
        free_pass(&passes->pass[i]);
    lk_arena_free(&passes->arena);
}
