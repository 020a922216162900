/* A task given as `forward` and `loss`, and the loss that it gets by default. */
#include "lockstep/losses.h"
#include "src/ops/common.h"
#include "src/task/batch.h"

enum { MOST_CLASSES_TO_BALANCE = 4096 };

static lk_tensor *shaped(lk_tensor *tensor, lk_shape shape) {
    bool as_it_is = !tensor || tensor == LK_NONE || lk_shape_equal(tensor->shape, shape);
    return as_it_is ? tensor : lk_reshape(tensor, shape);
}

/* Several labels a row may get their scores in one flat axis. */
static lk_tensor *unflatten_scores(const lk_batch_input *y, lk_tensor *prediction) {
    if (y->classes == 0 || lk_scores_labels(prediction, y->values) ||
        lk_count(prediction) != lk_count(y->values) * y->classes)
        return prediction;
    return lk_reshape(prediction, LK_SHAPE(lk_count(y->values), y->classes));
}

static lk_tensor *cross_entropy(const lk_loss_options *options, lk_tensor *logits,
                                lk_tensor *labels, lk_tensor *mask) {
    int64_t classes = lk_size(logits, -1);
    if (options->class_weights && options->classes != classes)
        return LK_FAIL_NULL(LK_BAD_INPUT, "--class-weights has %lld weights for %lld classes",
                            (long long)options->classes, (long long)classes);
    lk_tensor *by_class =
        options->class_weights
            ? lk_new_from_host(logits->device, LK_SHAPE(classes), LK_F32, options->class_weights)
            : LK_NONE;
    return lk_weighted_cross_entropy(logits, labels, mask, by_class, options->label_smoothing);
}

static lk_tensor *default_loss(const lk_loss_options *options, const lk_batch_input *field,
                               lk_tensor *prediction) {
    lk_tensor *y = field->values;
    if (!prediction)
        return NULL;
    if (lk_scores_labels(prediction, y) && lk_size(prediction, -1) >= field->classes) {
        lk_shape shape = lk_without_axis(prediction->shape, prediction->shape.ndim - 1);
        return cross_entropy(options, prediction, shaped(y, shape), shaped(field->mask, shape));
    }
    if (lk_dtype_is_float(y->dtype) && lk_count(prediction) == lk_count(y))
        return lk_mse(shaped(prediction, y->shape), y, field->mask);
    if (lk_dtype_is_float(y->dtype))
        return LK_FAIL_NULL(LK_BAD_INPUT, "the model gives %s, but the targets are %s",
                            lk_shape_text(prediction->shape).text, lk_shape_text(y->shape).text);
    return LK_FAIL_NULL(LK_BAD_INPUT,
                        "the model gives %s, but the labels are %s, each needing a score for %lld "
                        "classes",
                        lk_shape_text(prediction->shape).text, lk_shape_text(y->shape).text,
                        (long long)field->classes);
}

lk_tensor *lk_batch_default_loss(lk_batch *batch, const char *name, lk_tensor *prediction) {
    const lk_batch_input *field = lk_batch_find(batch, name);
    if (!field || !lk_batch_note(batch, lk_check_handle(prediction)))
        return NULL;
    batch->took_loss_options |= !lk_dtype_is_float(field->values->dtype);
    return default_loss(&batch->loss_options, field, unflatten_scores(field, prediction));
}

bool lk_is_text(const lk_batch *batch) {
    const lk_tensor *x = batch->input[0].values, *y = batch->input[batch->inputs - 1].values;
    return x->dtype == LK_I32 && y->dtype == LK_I32 && y->shape.ndim > 1;
}

void lk_run_short_form(const lk_task *task, lk_batch *batch) {
    const lk_batch_input *x = lk_batch_find(batch, "x"), *y = lk_batch_find(batch, "y");
    lk_tensor *prediction = x && y ? task->forward(task->context, x->values) : NULL;
    lk_batch_output(batch, "y", prediction);
    if (!y || !prediction || batch->status != LK_OK || batch->only_outputs)
        return;
    if (!task->loss)
        prediction = unflatten_scores(y, prediction);
    lk_batch_loss(batch, "loss",
                  task->loss ? task->loss(task->context, prediction, y->values, y->mask)
                             : lk_batch_default_loss(batch, "y", prediction),
                  1);
    if (!lk_is_eval() || !prediction || !lk_scores_labels(prediction, y->values))
        return;
    lk_batch_score(batch, "accuracy", LK_ACCURACY, prediction, y->values, y->mask);
    if (!lk_is_text(batch) && lk_size(prediction, -1) <= MOST_CLASSES_TO_BALANCE)
        lk_batch_score(batch, "balanced_accuracy", LK_BALANCED_ACCURACY, prediction, y->values,
                       y->mask);
}
