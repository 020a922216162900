/* Metrics that are functions of sums: each part is tallied on its device, and the totals are
 * finished on the host. */
#include "lockstep/losses.h"
#include "src/ops/common.h"
#include "src/ops/logits.h"
#include "src/task/batch.h"

#include <math.h>

enum { MOST_CONFUSED_CLASSES = 1024, AUC_BINS = 8192 };

/* All of one length, but for the scores of labels: [length, columns]. */
typedef struct {
    lk_tensor *prediction, *target, *weights;
    int64_t length, columns, classes;
} scored;

static double ratio(double above, double below) {
    return below != 0 ? above / below : NAN;
}

static lk_tensor *weighed(lk_tensor *values, lk_tensor *weights) {
    return lk_mapped(LK_FORMULA_weigh, LK_F32, values, weights, 0);
}

static lk_tensor *constant(const scored *s, lk_dtype dtype, double value) {
    return lk_full_on(lk_device_of(s->weights), LK_SCALAR, dtype, value);
}

#define JOINED(...) joined(LK_TENSORS(__VA_ARGS__))
static lk_tensor *joined(int count, lk_tensor **pieces) {
    for (int i = 0; i < count; i++)
        pieces[i] = lk_reshape(pieces[i], LK_SHAPE(-1));
    return lk_concat(pieces, count, 0);
}

/* The weight in each of `bins` bins. */
static lk_tensor *histogram(const scored *s, lk_tensor *index, lk_tensor *weights, int64_t bins) {
    lk_tensor *sums = lk_full_on(lk_device_of(s->weights), LK_SHAPE(1, bins, 1), LK_F32, 0);
    lk_shape column = LK_SHAPE(1, s->length, 1);
    lk_status status = LK_LAUNCH(scatter_add, LK_NO_PARAMS, 1, sums, lk_packed_as(weights, column),
                                 lk_packed_as(lk_packed(index, LK_I32), column));
    return status == LK_OK ? sums : NULL;
}

/* The spread of the targets is taken about the part's own mean, which float32 can bear. */
enum { WEIGHT, SQUARED_ERROR, CENTRE, DISTANCE, SQUARED_DISTANCE };

static lk_tensor *tally_errors(const scored *s) {
    return JOINED(lk_sum(s->weights),
                  lk_sum(weighed(lk_square(lk_sub(s->prediction, s->target)), s->weights)));
}

static lk_tensor *tally_spread(const scored *s) {
    lk_tensor *centre = lk_mean_loss(s->target, s->weights), *distance = lk_sub(s->target, centre);
    return JOINED(tally_errors(s), centre, lk_sum(weighed(distance, s->weights)),
                  lk_sum(weighed(lk_square(distance), s->weights)));
}

/* Makes the distances ones from zero. */
static void widen_spread(double *sums) {
    double centre = sums[CENTRE];
    sums[SQUARED_DISTANCE] += centre * (2 * sums[DISTANCE] + sums[WEIGHT] * centre);
    sums[DISTANCE] += sums[WEIGHT] * centre;
}

static double finish_rmse(const double *totals, int64_t count) {
    (void)count;
    return sqrt(fabs(ratio(totals[SQUARED_ERROR], totals[WEIGHT])));
}

static double finish_r2(const double *totals, int64_t count) {
    (void)count;
    double spread =
        totals[SQUARED_DISTANCE] - totals[DISTANCE] * ratio(totals[DISTANCE], totals[WEIGHT]);
    return isgreater(spread, 0) ? 1 - totals[SQUARED_ERROR] / spread : NAN;
}

static lk_tensor *best_class(lk_tensor *logits, lk_tensor *labels) {
    (void)labels;
    return lk_cast(lk_argmax(logits, -1), LK_I32);
}

static lk_tensor *chosen_class(const scored *s) {
    if (lk_logits_come_in_chunks(s->prediction))
        return lk_over_logit_chunks(s->prediction, s->target, best_class);
    if (s->columns > 1)
        return best_class(s->prediction, s->target);
    lk_tensor *logit = lk_reshape(s->prediction, LK_SHAPE(s->length));
    return lk_cast(lk_greater(logit, constant(s, LK_F32, 0)), LK_I32);
}

static lk_tensor *weight_if_right(const scored *s, lk_tensor *chosen) {
    return lk_mul(s->weights, lk_equal(chosen, s->target));
}

/* A program's own loss may give its labels another meaning, which must not fail an evaluation. */
static lk_tensor *true_class(const scored *s) {
    return lk_clamp(s->target, 0, (double)s->classes - 1);
}

static lk_tensor *tally_accuracy(const scored *s) {
    lk_tensor *counted = lk_cast(lk_not_equal(s->weights, constant(s, LK_F32, 0)), LK_F32);
    return JOINED(lk_sum(weight_if_right(s, chosen_class(s))), lk_sum(s->weights), lk_sum(counted));
}

static double finish_accuracy(const double *totals, int64_t count) {
    (void)count;
    return ratio(totals[LK_LABELS_RIGHT], totals[LK_LABELS_WEIGHT]);
}

/* [3, classes]: how often each is rightly chosen, is true, and is chosen. */
static lk_tensor *tally_classes(const scored *s) {
    lk_tensor *chosen = chosen_class(s);
    return JOINED(histogram(s, chosen, weight_if_right(s, chosen), s->classes),
                  histogram(s, true_class(s), s->weights, s->classes),
                  histogram(s, chosen, s->weights, s->classes));
}

static double finish_balanced_accuracy(const double *totals, int64_t count) {
    int64_t classes = count / 3;
    double sum = 0, occurring = 0;
    for (int64_t c = 0; c < classes; c++)
        if (totals[classes + c] != 0) {
            sum += totals[c] / totals[classes + c];
            occurring++;
        }
    return ratio(sum, occurring);
}

static double finish_f1(const double *totals, int64_t count) {
    int64_t classes = count / 3;
    double sum = 0, occurring = 0;
    for (int64_t c = classes == 2; c < classes; c++) {
        double seen = totals[classes + c] + totals[2 * classes + c];
        if (seen != 0) {
            sum += 2 * totals[c] / seen;
            occurring++;
        }
    }
    return ratio(sum, occurring);
}

/* [2, AUC_BINS], by class. The bins are even in asinh(score), for scores from -200 to 200. */
static lk_tensor *tally_ranks(const scored *s) {
    const double reach = 6;
    if (s->classes != 2)
        return LK_FAIL_NULL(LK_BAD_INPUT, "LK_AUC is for two classes, not %lld",
                            (long long)s->classes);
    lk_tensor *score = lk_cast(s->prediction, LK_F32);
    if (s->columns == 2)
        score = lk_sub(lk_slice(score, 1, 1, 2), lk_slice(score, 1, 0, 1));
    lk_tensor *place = lk_add_scalar(lk_asinh(lk_reshape(score, LK_SHAPE(s->length))), reach);
    lk_tensor *bin =
        lk_clamp(lk_cast(lk_mul_scalar(place, AUC_BINS / (2 * reach)), LK_I32), 0, AUC_BINS - 1);
    return histogram(s, lk_add(lk_mul_scalar(true_class(s), AUC_BINS), bin), s->weights,
                     2 * (int64_t)AUC_BINS);
}

static double finish_auc(const double *totals, int64_t count) {
    double negatives = 0, positives = 0, in_order = 0;
    for (int64_t bin = 0, bins = count / 2; bin < bins; bin++) {
        in_order += totals[bins + bin] * (negatives + totals[bin] / 2);
        negatives += totals[bin];
        positives += totals[bins + bin];
    }
    return ratio(in_order, negatives * positives);
}

static lk_tensor *tally_confusion(const scored *s) {
    if (s->classes > MOST_CONFUSED_CLASSES)
        return LK_FAIL_NULL(LK_BAD_INPUT, "LK_CONFUSION is for up to %d classes, not %lld",
                            MOST_CONFUSED_CLASSES, (long long)s->classes);
    lk_tensor *cell = lk_add(lk_mul_scalar(true_class(s), (double)s->classes), chosen_class(s));
    return histogram(s, cell, s->weights, s->classes * s->classes);
}

static const struct {
    lk_tensor *(*tally)(const scored *s);
    lk_tally_rule rule;
    bool of_labels;
} scores[] = {
    [LK_RMSE] = {tally_errors, {NULL, finish_rmse}, false},
    [LK_R2] = {tally_spread, {widen_spread, finish_r2}, false},
    [LK_ACCURACY] = {tally_accuracy, {NULL, finish_accuracy}, true},
    [LK_BALANCED_ACCURACY] = {tally_classes, {NULL, finish_balanced_accuracy}, true},
    [LK_F1] = {tally_classes, {NULL, finish_f1}, true},
    [LK_AUC] = {tally_ranks, {NULL, finish_auc}, true},
    [LK_CONFUSION] = {tally_confusion, {NULL, NULL}, true},
};

static bool has_row_for_each(const lk_tensor *prediction, const lk_tensor *labels) {
    lk_shape shape = prediction->shape;
    return shape.ndim > 1 &&
           lk_shape_count(lk_without_axis(shape, shape.ndim - 1)) == lk_count(labels);
}

bool lk_scores_labels(const lk_tensor *prediction, const lk_tensor *labels) {
    return !lk_dtype_is_float(labels->dtype) && has_row_for_each(prediction, labels);
}

static lk_tensor *tally(lk_score score, lk_tensor *prediction, lk_tensor *target,
                        lk_tensor *weights) {
    if (lk_check_handle(prediction) || lk_check_values(target) || !weights)
        return lk_null_argument(), NULL;
    if ((unsigned)score >= LK_LENGTH(scores))
        return LK_FAIL_NULL(LK_BAD_INPUT, "%d is no lk_score", score);
    bool of_labels = scores[score].of_labels;
    scored s = {.length = lk_count(target), .columns = 1};
    if (of_labels && has_row_for_each(prediction, target) &&
        !lk_shape_equal(prediction->shape, target->shape))
        s.columns = lk_size(prediction, -1);
    if (lk_count(prediction) != s.length * s.columns)
        return LK_FAIL_NULL(LK_BAD_INPUT, "the prediction %s does not fit the target %s",
                            lk_shape_text(prediction->shape).text,
                            lk_shape_text(target->shape).text);
    s.classes = lk_max64(s.columns, 2);
    lk_shape flat = LK_SHAPE(s.length);
    weights = weights == LK_NONE ? lk_full_on(target->device, flat, LK_F32, 1)
                                 : lk_packed(lk_broadcast_view(weights, target->shape), LK_F32);
    s.weights = lk_packed_as(weights, flat);
    s.target = lk_packed_as(lk_packed(target, of_labels ? LK_I32 : LK_F32), flat);
    if (s.columns > 1 && lk_logits_come_in_chunks(prediction))
        s.prediction = prediction;
    else
        s.prediction = of_labels ? lk_packed_as(prediction, LK_SHAPE(s.length, s.columns))
                                 : lk_packed_as(lk_packed(prediction, LK_F32), flat);
    if (of_labels && s.weights)
        s.weights = lk_mul(s.weights, lk_not_equal(s.target, constant(&s, LK_I32, LK_IGNORE)));
    return s.weights && s.target && s.prediction ? scores[score].tally(&s) : NULL;
}

void lk_batch_score(lk_batch *batch, const char *name, lk_score score, lk_tensor *prediction,
                    lk_tensor *target, lk_tensor *weights) {
    if (!lk_batch_note(batch, lk_check_name("a metric", name)))
        return;
    lk_scope scope;
    lk_scope_open(&scope);
    lk_tensor *sums = lk_scope_close(&scope, tally(score, prediction, target, weights));
    if (!sums) {
        lk_batch_note(batch, lk_fail(lk_null_argument(), "%s: %s", name, lk_error()));
        return;
    }
    lk_declared_result *result = lk_batch_add_tally(batch, name, sums, scores[score].rule);
    if (!result)
        return;
    result->score = (int)score;
    result->scored[0] = prediction;
    result->scored[1] = target;
    result->scored[2] = weights;
}
