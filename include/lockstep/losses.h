/* Losses. Each is a mean over targets, sum(weights * terms) / sum(weights), of shape LK_SCALAR and
 * at least float32. It remembers that divisor, so that the losses of ranks and micro-batches
 * combine into the mean of the whole batch. With no targets it is 0, as are its gradients.
 *
 * `weights` is LK_NONE, or of any dtype and broadcasts to the terms' shape. A weight of 0 masks its
 * target, which may then hold anything, even NaN. Weights get no gradient. */
#ifndef LOCKSTEP_LOSSES_H
#define LOCKSTEP_LOSSES_H

#include "lockstep/base.h"

LK_BEGIN_API

/* Makes such a loss of terms that the caller has computed. */
lk_tensor *lk_mean_loss(lk_tensor *terms, lk_tensor *weights);

/* A term for each row of [..., classes]. */

/* Softmax and loss in one. `labels` [...] are integers in [0, classes), or LK_IGNORE to mask. */
lk_tensor *lk_cross_entropy(lk_tensor *logits, lk_tensor *labels, lk_tensor *weights);
#define LK_IGNORE (-100)
/* As PyTorch's, with `class_weights` [classes] or LK_NONE: each label weighs what its class does.
 * A share `smoothing` of it is spread over all classes. */
lk_tensor *lk_weighted_cross_entropy(lk_tensor *logits, lk_tensor *labels, lk_tensor *weights,
                                     lk_tensor *class_weights, double smoothing);
/* -sum(targets * log_softmax(logits)); the two have one shape. */
lk_tensor *lk_soft_cross_entropy(lk_tensor *logits, lk_tensor *targets, lk_tensor *weights);
/* -sum(targets * log(probabilities + epsilon)), where 0 * log(0) is 0. */
lk_tensor *lk_probability_cross_entropy(lk_tensor *probabilities, lk_tensor *targets,
                                        double epsilon, lk_tensor *weights);

/* A term for each element of `target`. The prediction has the same shape, give or take a last axis
 * of size 1: nothing else broadcasts. */

lk_tensor *lk_mse(lk_tensor *prediction, lk_tensor *target, lk_tensor *weights);
lk_tensor *lk_mae(lk_tensor *prediction, lk_tensor *target, lk_tensor *weights);
/* error^2 / 2 up to `delta`, then delta * (|error| - delta / 2). */
lk_tensor *lk_huber(lk_tensor *prediction, lk_tensor *target, double delta, lk_tensor *weights);
/* The mean of lk_log_loss with a margin of 0, or of 1e-7 for the safe form. */
lk_tensor *lk_binary_cross_entropy(lk_tensor *probability, lk_tensor *target, lk_tensor *weights);
lk_tensor *lk_binary_cross_entropy_safe(lk_tensor *probability, lk_tensor *target,
                                        lk_tensor *weights);
/* Sigmoid and loss in one, accurate for any logit. */
lk_tensor *lk_binary_cross_entropy_logits(lk_tensor *logit, lk_tensor *target, lk_tensor *weights);

/* Not a mean: -(y log(p) + (1 - y) log(1 - p)) for each element, after [0, 1] has been squeezed
 * into [margin, 1 - margin]. It broadcasts. */
lk_tensor *lk_log_loss(lk_tensor *probability, lk_tensor *target, double margin);

LK_END_API
#endif
