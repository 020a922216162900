/* What is learnt: one function from a batch's named fields to named outputs, loss terms and
 * metrics. The trainer calls it on parts of the batch, on each rank and for each micro-batch, and
 * every term and metric comes out as if it had been called once, on the whole. */
#ifndef LOCKSTEP_TASK_H
#define LOCKSTEP_TASK_H

#include "lockstep/base.h"

LK_BEGIN_API

/* Rows that a program gives the trainer or a saved model. A list ends with an entry of zeros. */
typedef struct {
    const char *name;
    lk_tensor *values; /* [rows, ...] */
    /* NULL, or weights with the first axes of `values`: [rows] gives one to each row. */
    lk_tensor *mask;
} lk_fed_field;

/* Valid during the call, as are all tensors made in it. */
typedef struct lk_batch lk_batch;

typedef struct {
    size_t size;
    /* The short form, for the fields "x" and "y". */
    lk_tensor *(*forward)(void *context, lk_tensor *x);
    /* As a term of lk_batch_loss. NULL: lk_batch_default_loss. `weights` is the mask of y. */
    lk_tensor *(*loss)(void *context, lk_tensor *prediction, lk_tensor *y, lk_tensor *weights);
    void *context;
    /* Says that the functions always make the same calls, so they are recorded once for each shape
     * of the fields and then replayed. If they turn out to read a tensor's values, they stay eager.
     */
    bool replay;
    /* The general form, in place of `forward` and `loss`. It gives the same names at each call,
     * except that it may give more when lk_is_eval(). */
    void (*batch)(void *context, lk_batch *batch);
    /* The model file takes rows with other sizes along so many of the first input's last axes, up
     * to 3, and along those of the fields that end alike: another grid, or a text's length. Ops'
     * settings may be linear in those sizes; constants must not change with them. */
    int64_t free_axes;
} lk_task;

#define LK_TASK ((lk_task){.size = sizeof(lk_task)})

/* None of these needs a check: a failure, or a NULL tensor, fails the step. A name has up to 63
 * letters, digits, '_', '.' and '-'. */

/* [rows, ...], of the model's dtype or int32. */
lk_tensor *lk_batch_field(lk_batch *batch, const char *name);
/* A float32 weight for each of the field's values, 0 where it is missing; or LK_NONE. */
lk_tensor *lk_batch_mask(lk_batch *batch, const char *name);
/* For packed text, int32 [rows, time]: the place in its row at which each token's example begins,
 * as attention takes its `documents`. LK_NONE if each row is one text, as it is in a model file. */
lk_tensor *lk_batch_documents(lk_batch *batch);

/* What the model file predicts. Named as a target field, it is in that field's units. */
void lk_batch_output(lk_batch *batch, const char *name, lk_tensor *output);

/* Adds weight * term to the loss. A term or a metric is one number: a loss of losses.h, an lk_mean,
 * a function of the weights alone, or any element-wise function of several of those. Each mean in
 * it is taken over its own targets in the global batch. */
void lk_batch_loss(lk_batch *batch, const char *name, lk_tensor *term, double weight);
void lk_batch_metric(lk_batch *batch, const char *name, lk_tensor *metric);

/* Cross-entropy against a field of labels, with --class-weights and --label-smoothing, or squared
 * error against one of values; both with the field's mask. */
lk_tensor *lk_batch_default_loss(lk_batch *batch, const char *field, lk_tensor *prediction);

/* The numbers are stored in model files and never change. */
typedef enum {
    /* Of values. The prediction has as many as the target. */
    LK_RMSE = 0,
    LK_R2 = 1, /* with one mean over all the target's values */
    /* Of labels [...], from scores [..., classes], or for two classes from one logit each. */
    LK_ACCURACY = 2,
    LK_BALANCED_ACCURACY = 3, /* the mean recall of the classes that occur */
    LK_F1 = 4,                /* of class 1 of two; of more, the mean over those that occur */
    LK_AUC = 5,               /* two classes; scores within about 0.2% of each other tie */
    LK_CONFUSION = 6,         /* [true class, predicted class] */
} lk_score;

/* A metric that is no mean. `weights` is as in losses.h. */
void lk_batch_score(lk_batch *batch, const char *name, lk_score score, lk_tensor *prediction,
                    lk_tensor *target, lk_tensor *weights);
/* One of your own. Each element of `sums` is added up over the global batch, or the whole split,
 * and `finish` makes the metric of the totals. If it is NULL, they are reported as they are. */
void lk_batch_tally(lk_batch *batch, const char *name, lk_tensor *sums,
                    double (*finish)(const double *totals, int64_t count));

LK_END_API
#endif
