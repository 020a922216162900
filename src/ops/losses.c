/* Losses: element-wise terms and their weighted mean, and the fused softmax cross-entropy. */
#include "lockstep/losses.h"
#include "src/graph/derive.h"
#include "src/ops/elementwise.h"
#include "src/ops/logits.h"

#include <math.h>

_Static_assert(LK_IGNORE == LK_MASKED_LABEL, "the kernels mask another label");

enum { SAVED_COUNT, SAVED_LABELS, SAVED_MOMENTS };

static lk_status check_weights(const char *call, const lk_tensor *weights, lk_shape terms) {
    int64_t strides[LK_MAX_AXES];
    if (!weights)
        return lk_null_argument();
    if (weights != LK_NONE && lk_broadcast_strides(weights, terms, strides) != LK_OK)
        return lk_fail(LK_BAD_INPUT, "%s: weights of shape %s do not fit %s targets", call,
                       lk_shape_text(weights->shape).text, lk_shape_text(terms).text);
    return LK_OK;
}

static lk_tensor *weighted(lk_tensor *terms, lk_tensor *weights, lk_dtype dtype) {
    return weights == LK_NONE ? terms : lk_mapped(LK_FORMULA_weigh, dtype, terms, weights, 0);
}

static lk_tensor *mean_of(lk_node *node, lk_tensor *terms, lk_tensor *count) {
    lk_tensor *sum = lk_sum(terms);
    lk_tensor *loss = lk_mapped(LK_FORMULA_ratio, lk_dtype_of(sum), sum, count, 0);
    return lk_set_targets(loss, lk_save(node, SAVED_COUNT, count));
}

/* The gradient of each term of mean_of. */
static lk_tensor *spread(const lk_node *node, lk_tensor *grad, lk_tensor *weights, lk_shape shape) {
    lk_tensor *each = lk_mapped(LK_FORMULA_ratio, grad->dtype, grad, node->saved[SAVED_COUNT], 0);
    return weighted(lk_broadcast_view(each, shape), weights, grad->dtype);
}

static lk_tensor *mean_loss_forward(lk_node *node) {
    lk_tensor *terms = node->input[0], *weights = node->input[1];
    if (check_weights("lk_mean_loss", weights, terms->shape) != LK_OK)
        return NULL;
    lk_dtype dtype = lk_compute_dtype(lk_float_dtype(terms->dtype));
    lk_tensor *count = weights == LK_NONE
                           ? lk_full_on(terms->device, LK_SCALAR, dtype, (double)lk_count(terms))
                           : lk_sum(lk_packed(lk_broadcast_view(weights, terms->shape), dtype));
    return mean_of(node, lk_cast(weighted(terms, weights, dtype), dtype), count);
}

static lk_status mean_loss_backward(lk_node *node, lk_tensor *grad) {
    return lk_add_grad(node->input[0], spread(node, grad, node->input[1], node->input[0]->shape));
}

LK_OP(mean_loss_op) = {.name = "mean_loss",
                       .forward = mean_loss_forward,
                       .backward = mean_loss_backward,
                       .inputs = 2,
                       .optional_inputs = 1 << 1,
                       .derivative = lk_times_slopes};

lk_tensor *lk_mean_loss(lk_tensor *terms, lk_tensor *weights) {
    return LK_APPLY(&mean_loss_op, NULL, terms, weights);
}

enum { LOGITS, LABELS, WEIGHTS };

static lk_status check_cross_entropy(const lk_tensor *logits, const lk_tensor *labels,
                                     const lk_tensor *weights) {
    if (!lk_dtype_is_float(logits->dtype))
        return lk_fail(LK_BAD_INPUT, "lk_cross_entropy: the logits are %s, not floats",
                       lk_dtype_name(logits->dtype));
    if (logits->shape.ndim == 0 || lk_size(logits, -1) == 0 ||
        !lk_shape_equal(lk_without_axis(logits->shape, logits->shape.ndim - 1), labels->shape))
        return lk_fail(LK_BAD_INPUT,
                       "lk_cross_entropy: logits %s ([..., classes]) do not fit labels %s ([...])",
                       lk_shape_text(logits->shape).text, lk_shape_text(labels->shape).text);
    return check_weights("lk_cross_entropy", weights, labels->shape);
}

/* Padded rows stay as they lie; any other layout is copied. */
static lk_tensor *as_rows(lk_tensor *logits, int64_t rows) {
    lk_shape matrix = LK_SHAPE(rows, lk_size(logits, -1));
    int64_t pitch = lk_row_pitch(logits);
    return pitch ? lk_pitched(logits, matrix, pitch) : lk_packed_as(logits, matrix);
}

static lk_tensor *masked_labels(lk_tensor *labels, lk_tensor *weights) {
    if (!labels || weights == LK_NONE)
        return labels;
    return lk_where(weights, labels,
                    lk_full_on(labels->device, LK_SCALAR, labels->dtype, LK_MASKED_LABEL));
}

/* What each label weighs. */
static lk_tensor *counted(lk_tensor *labels, lk_tensor *weights, lk_dtype dtype) {
    return weighted(lk_mapped(LK_FORMULA_other_than, dtype, labels, LK_NONE, LK_MASKED_LABEL),
                    weights, dtype);
}

/* A term for each of the labels, which are indices. */
static lk_tensor *surprises(lk_node *node, lk_tensor *labels) {
    if (!labels)
        return NULL;
    lk_tensor *logits = node->input[LOGITS];
    lk_dtype dtype = lk_compute_dtype(logits->dtype);
    lk_shape rows = LK_SHAPE(lk_count(labels));
    lk_tensor *terms = lk_new(logits->device, labels->shape, dtype);
    lk_status status = LK_LAUNCH(
        cross_entropy, LK_NO_PARAMS, 2, lk_packed_as(terms, rows),
        lk_save(node, SAVED_MOMENTS, lk_new(logits->device, LK_SHAPE(rows.size[0], 2), dtype)),
        as_rows(logits, rows.size[0]), lk_save(node, SAVED_LABELS, lk_packed_as(labels, rows)));
    return status == LK_OK ? terms : NULL;
}

static lk_tensor *cross_entropy_forward(lk_node *node) {
    lk_tensor *weights = node->input[WEIGHTS];
    if (check_cross_entropy(node->input[LOGITS], node->input[LABELS], weights) != LK_OK)
        return NULL;
    lk_tensor *labels = masked_labels(lk_as_indices(node, "labels", node->input[LABELS]), weights);
    lk_tensor *terms = surprises(node, labels);
    if (!terms)
        return NULL;
    lk_tensor *count = lk_sum(counted(labels, weights, terms->dtype));
    return mean_of(node, weighted(terms, weights, terms->dtype), count);
}

/* `scale` is the gradient of each term. The logits are a language model's largest tensor, so their
 * gradient takes their place. */
static lk_status surprises_backward(lk_node *node, lk_tensor *scale) {
    lk_tensor *input = node->input[LOGITS], *labels = node->saved[SAVED_LABELS];
    bool in_place = !lk_row_pitch(input) /* then as_rows copies */ || lk_may_overwrite(input);
    lk_tensor *logits = as_rows(input, lk_count(labels)), *dlogits = logits;
    if (!logits)
        return lk_error_status();
    int64_t pitch = logits->stride[0];
    if (!in_place)
        dlogits = lk_pitched(lk_new(input->device, LK_SHAPE(lk_count(labels), pitch), input->dtype),
                             logits->shape, pitch);
    LK_TRY(LK_LAUNCH(cross_entropy_grad, LK_NO_PARAMS, 3, dlogits, LK_NONE,
                     node->saved[SAVED_MOMENTS], logits, labels, scale));
    return lk_add_grad(input, lk_pitched(dlogits, input->shape, pitch));
}

static lk_status cross_entropy_backward(lk_node *node, lk_tensor *grad) {
    lk_tensor *weights = node->input[WEIGHTS];
    lk_shape rows = node->saved[SAVED_LABELS]->shape;
    if (!lk_wants_grad(node, LOGITS))
        return LK_OK;
    if (weights == LK_NONE)
        return surprises_backward(node, spread(node, grad, weights, rows));
    return surprises_backward(
        node, lk_packed_as(spread(node, grad, weights, node->input[LABELS]->shape), rows));
}

static lk_tensor *composed_surprises(lk_tensor *logits, lk_tensor *labels, lk_tensor *counts) {
    lk_tensor *index = lk_unsqueeze(lk_where(counts, labels, lk_number_like(labels, 0)), -1);
    logits = lk_cast(logits, lk_compute_dtype(logits->dtype));
    lk_tensor *terms = lk_neg(lk_squeeze(lk_gather(lk_log_softmax(logits, -1), -1, index), -1));
    return lk_where(counts, terms, lk_number_like(terms, 0));
}

static lk_tensor *unmasked(lk_tensor *labels) {
    return lk_not_equal(labels, lk_full_on(labels->device, LK_SCALAR, LK_I64, LK_MASKED_LABEL));
}

static lk_tensor *cross_entropy_composed(const lk_node *node) {
    lk_tensor *weights = node->input[WEIGHTS], *counts = unmasked(node->input[LABELS]);
    counts = weights == LK_NONE ? counts : lk_mul(counts, lk_detach(weights));
    return lk_mean_loss(composed_surprises(node->input[LOGITS], node->input[LABELS], counts),
                        counts);
}

LK_OP(cross_entropy_op) = {.name = "cross_entropy",
                           .forward = cross_entropy_forward,
                           .backward = cross_entropy_backward,
                           .inputs = 3,
                           .optional_inputs = 1 << WEIGHTS,
                           .composed = cross_entropy_composed};

static lk_tensor *surprises_forward(lk_node *node) {
    if (check_cross_entropy(node->input[LOGITS], node->input[LABELS], LK_NONE) != LK_OK)
        return NULL;
    return surprises(node, lk_as_indices(node, "labels", node->input[LABELS]));
}

static lk_tensor *surprises_composed(const lk_node *node) {
    lk_tensor *labels = node->input[LABELS];
    return composed_surprises(node->input[LOGITS], labels, unmasked(labels));
}

/* For logits [rows, classes]. */
LK_OP(surprises_op) = {.name = "cross_entropy_terms",
                       .forward = surprises_forward,
                       .backward = surprises_backward,
                       .inputs = 2,
                       .composed = surprises_composed};

static lk_tensor *surprises_of(lk_tensor *logits, lk_tensor *labels) {
    return LK_APPLY(&surprises_op, NULL, logits, labels);
}

static lk_tensor *cross_entropy_in_chunks(lk_tensor *logits, lk_tensor *labels,
                                          lk_tensor *weights) {
    lk_pool steps = {0};
    if (check_cross_entropy(logits, labels, weights) || lk_pool_enter(&steps))
        return NULL;
    labels = masked_labels(lk_cast(labels, LK_I64), weights);
    lk_tensor *terms = lk_over_logit_chunks(logits, labels, surprises_of);
    lk_tensor *shares = terms ? counted(labels, weights, terms->dtype) : NULL;
    terms = lk_reshape(terms, lk_shape_of(labels));
    lk_pool_leave();
    lk_tensor *loss = lk_mean_loss(terms, shares);
    lk_pool_clear(&steps);
    return loss;
}

lk_tensor *lk_cross_entropy(lk_tensor *logits, lk_tensor *labels, lk_tensor *weights) {
    if (lk_logits_come_in_chunks(logits) && labels && !lk_dtype_is_float(labels->dtype))
        return cross_entropy_in_chunks(logits, labels, weights);
    return LK_APPLY(&cross_entropy_op, NULL, logits, labels, weights);
}

LK_BINARY_OP(weigh, true);
LK_BINARY_OP(surprise, true);
LK_BINARY_OP(squared_error, true);
LK_BINARY_OP(absolute_error, true);
LK_BINARY_OP(huber_error, true);
LK_BINARY_OP(log_loss, true);
LK_BINARY_OP(logit_loss, true);

/* Ends the handle of a step on the way to `result`, which holds on to what it needs. */
static lk_tensor *using_up(lk_tensor *step, lk_tensor *result) {
    lk_free(step);
    return result;
}

static lk_status check_pair(const char *call, lk_tensor *prediction, lk_tensor *target) {
    LK_TRY(lk_check_values(prediction));
    LK_TRY(lk_check_values(target));
    if (prediction->device != target->device)
        return lk_fail(LK_BAD_INPUT, "%s: the prediction is on %s and the target on %s", call,
                       prediction->device->name, target->device->name);
    if (!lk_shape_equal(prediction->shape, target->shape))
        return lk_fail(LK_BAD_INPUT, "%s: the prediction is %s but the target is %s", call,
                       lk_shape_text(prediction->shape).text, lk_shape_text(target->shape).text);
    return LK_OK;
}

static lk_status check_rows(const char *call, lk_tensor *prediction, lk_tensor *targets,
                            lk_tensor *weights) {
    LK_TRY(check_pair(call, prediction, targets));
    int last = lk_resolve_axis(call, targets, -1);
    return last < 0 ? LK_BAD_INPUT
                    : check_weights(call, weights, lk_without_axis(targets->shape, last));
}

static lk_tensor *mean_over_rows(lk_tensor *parts, lk_tensor *weights) {
    lk_tensor *terms = using_up(parts, lk_sum_axis(parts, -1));
    return using_up(terms, lk_mean_loss(terms, weights));
}

lk_tensor *lk_soft_cross_entropy(lk_tensor *logits, lk_tensor *targets, lk_tensor *weights) {
    if (check_rows("lk_soft_cross_entropy", logits, targets, weights) != LK_OK)
        return NULL;
    lk_tensor *step = lk_cast(logits, lk_compute_dtype(lk_float_dtype(logits->dtype)));
    step = using_up(step, lk_log_softmax(step, -1));
    step = using_up(step, lk_neg(step));
    return mean_over_rows(using_up(step, LK_APPLY(&weigh_op, NULL, step, targets)), weights);
}

lk_tensor *lk_probability_cross_entropy(lk_tensor *probabilities, lk_tensor *targets,
                                        double epsilon, lk_tensor *weights) {
    if (check_rows("lk_probability_cross_entropy", probabilities, targets, weights) != LK_OK)
        return NULL;
    if (!isfinite(epsilon) || epsilon < 0)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_probability_cross_entropy: epsilon cannot be %g",
                            epsilon);
    lk_attributes attributes = {.number = {epsilon}};
    return mean_over_rows(LK_APPLY(&surprise_op, &attributes, probabilities, targets), weights);
}

static bool only_adds_axis(lk_shape longer, lk_shape shorter) {
    return longer.ndim > 0 && longer.size[longer.ndim - 1] == 1 &&
           lk_shape_equal(lk_without_axis(longer, longer.ndim - 1), shorter);
}

static lk_tensor *mean_over_elements(const char *call, const lk_op *term, double scalar,
                                     lk_tensor *prediction, lk_tensor *target, lk_tensor *weights) {
    lk_shape predicted = lk_shape_of(prediction), wanted = lk_shape_of(target);
    if (!prediction || !target)
        return lk_null_argument(), NULL;
    lk_tensor *view = NULL, *terms = NULL;
    if (only_adds_axis(predicted, wanted))
        prediction = view = lk_squeeze(prediction, -1);
    else if (only_adds_axis(wanted, predicted))
        prediction = view = lk_unsqueeze(prediction, -1);
    if (!check_pair(call, prediction, target) && !check_weights(call, weights, wanted))
        terms = LK_APPLY(term, &(lk_attributes){.number = {scalar}}, prediction, target);
    return using_up(view, using_up(terms, lk_mean_loss(terms, weights)));
}

lk_tensor *lk_mse(lk_tensor *prediction, lk_tensor *target, lk_tensor *weights) {
    return mean_over_elements(__func__, &squared_error_op, 0, prediction, target, weights);
}

lk_tensor *lk_mae(lk_tensor *prediction, lk_tensor *target, lk_tensor *weights) {
    return mean_over_elements(__func__, &absolute_error_op, 0, prediction, target, weights);
}

lk_tensor *lk_huber(lk_tensor *prediction, lk_tensor *target, double delta, lk_tensor *weights) {
    if (prediction && !isgreater(delta, 0))
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_huber: delta is %g, not above 0", delta);
    return mean_over_elements(__func__, &huber_error_op, delta, prediction, target, weights);
}

lk_tensor *lk_binary_cross_entropy(lk_tensor *probability, lk_tensor *target, lk_tensor *weights) {
    return mean_over_elements(__func__, &log_loss_op, 0, probability, target, weights);
}

lk_tensor *lk_binary_cross_entropy_safe(lk_tensor *probability, lk_tensor *target,
                                        lk_tensor *weights) {
    return mean_over_elements(__func__, &log_loss_op, 1e-7, probability, target, weights);
}

lk_tensor *lk_binary_cross_entropy_logits(lk_tensor *logit, lk_tensor *target, lk_tensor *weights) {
    return mean_over_elements(__func__, &logit_loss_op, 0, logit, target, weights);
}

lk_tensor *lk_log_loss(lk_tensor *probability, lk_tensor *target, double margin) {
    if (probability && (isnan(margin) || margin < 0 || margin >= 0.5))
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_log_loss: the margin %g is not in [0, 0.5)", margin);
    return LK_APPLY(&log_loss_op, &(lk_attributes){.number = {margin}}, probability, target);
}
