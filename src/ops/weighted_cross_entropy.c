/* Cross-entropy with class weights and label smoothing, composed so that it stays one mean. */
#include "lockstep/losses.h"
#include "src/ops/common.h"

#include <math.h>

/* The handles on the way to the result, which holds on to what it needs. */
typedef struct {
    lk_tensor *tensor[32];
    int count;
} steps;

#define STEP(made) (s->tensor[s->count++] = (made))

static lk_tensor *compose(steps *s, lk_tensor *logits, lk_tensor *labels, lk_tensor *weights,
                          lk_tensor *by_class, double smoothing) {
    lk_tensor *ignored = STEP(lk_full_on(logits->device, LK_SCALAR, LK_I32, LK_IGNORE));
    lk_tensor *zero = STEP(lk_full_on(logits->device, LK_SCALAR, LK_I32, 0));
    lk_tensor *present = STEP(lk_not_equal(labels, ignored));
    if (weights != LK_NONE)
        present = STEP(lk_mul(present, weights));
    labels = STEP(lk_where(present, labels, zero));
    lk_tensor *own = STEP(lk_take(by_class, 0, labels));
    if (smoothing == 0)
        return lk_cross_entropy(logits, labels, STEP(lk_mul(present, own)));
    /* The smoothed share is weighed by the classes that it goes to, not by the label's. */
    own = STEP(lk_clamp(own, 1e-20, INFINITY));
    logits = STEP(lk_cast(logits, by_class->dtype));
    lk_tensor *logs = STEP(lk_log_softmax(logits, -1));
    lk_tensor *right = STEP(lk_unsqueeze(labels, -1));
    right = STEP(lk_gather(logs, -1, right));
    right = STEP(lk_squeeze(right, -1));
    right = STEP(lk_mul_scalar(right, smoothing - 1));
    lk_tensor *spread = STEP(lk_mul(logs, by_class));
    spread = STEP(lk_mean_axis(spread, -1));
    spread = STEP(lk_div(spread, own));
    spread = STEP(lk_mul_scalar(spread, -smoothing));
    lk_tensor *terms = STEP(lk_add(right, spread));
    return lk_mean_loss(terms, STEP(lk_mul(present, own)));
}

lk_tensor *lk_weighted_cross_entropy(lk_tensor *logits, lk_tensor *labels, lk_tensor *weights,
                                     lk_tensor *class_weights, double smoothing) {
    if (lk_check_handle(logits) || lk_check_values(labels) || !weights || !class_weights)
        return lk_null_argument(), NULL;
    if (class_weights == LK_NONE && smoothing == 0)
        return lk_cross_entropy(logits, labels, weights);
    if (isnan(smoothing) || smoothing < 0 || smoothing > 1)
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s: the smoothing %g is not in [0, 1]", __func__,
                            smoothing);
    if (!lk_dtype_is_float(logits->dtype) || logits->shape.ndim == 0 ||
        !lk_shape_equal(lk_without_axis(logits->shape, logits->shape.ndim - 1), labels->shape))
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s: %s logits %s do not fit labels %s", __func__,
                            lk_dtype_name(logits->dtype), lk_shape_text(logits->shape).text,
                            lk_shape_text(labels->shape).text);
    lk_shape classes = LK_SHAPE(lk_size(logits, -1));
    if (class_weights != LK_NONE && !lk_shape_equal(class_weights->shape, classes))
        return LK_FAIL_NULL(LK_BAD_INPUT, "%s: class weights %s do not fit %lld classes", __func__,
                            lk_shape_text(class_weights->shape).text, (long long)classes.size[0]);
    lk_dtype dtype = lk_compute_dtype(logits->dtype);
    steps made = {{class_weights == LK_NONE ? lk_full_on(logits->device, classes, dtype, 1)
                                            : lk_cast(class_weights, dtype)},
                  1};
    lk_tensor *loss =
        made.tensor[0] ? compose(&made, logits, labels, weights, made.tensor[0], smoothing) : NULL;
    while (made.count > 0)
        lk_free(made.tensor[--made.count]);
    return loss;
}
