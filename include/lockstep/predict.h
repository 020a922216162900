/* Running a saved model from its file alone. */
#ifndef LOCKSTEP_PREDICT_H
#define LOCKSTEP_PREDICT_H

#include "lockstep/data.h"
#include "lockstep/task.h"

LK_BEGIN_API

typedef struct lk_predictor lk_predictor;

/* Owned by the predictor. Later versions may add fields at the end. */
typedef struct {
    lk_shape x_shape, y_shape; /* of one row; for classes, y's last axis holds their scores */
    lk_dtype x_dtype;          /* an integer type for tokens */
    lk_targets targets;        /* LK_TARGETS_CLASSES or LK_TARGETS_VALUES */
    bool x_standardized, y_standardized; /* inside the model: the caller sees original units */
    const char *schema;                  /* as in lk_dataset_info */
    /* Above, x is the first input and y the first output. An output has `classes` if its last axis
     * holds their scores. The targets are needed only for evaluating. */
    int input_count, target_count, output_count;
    const lk_field_info *const *inputs, *const *target_fields, *const *outputs;
    /* As in lk_task. The shapes above follow the rows that the model was last given. */
    int free_axes;
} lk_predictor_info;

/* Reads a checkpoint onto the current device: its moving average, if it has one. A run's folder
 * stands for its newest checkpoint, or for its best if --patience ended it. A name that ends in
 * .onnx is an ONNX model; if that leaves axes open, the shapes are known after a first prediction.
 */
lk_predictor *lk_predictor_load(const char *path);
void lk_predictor_free(lk_predictor *predictor);
const lk_predictor_info *lk_predictor_describe(const lk_predictor *predictor);

/* `x` is any number of rows, in original units, of any dtype and on any device. A row may be
 * flattened. The result is [rows, y_shape...] on x's device: values in original units, or logits.
 * It is float64 if x is, and otherwise float32. After --fill-missing, NaN is filled in as in
 * training, and marks are added. A class that no training row had gets the logit -1e30. */
lk_tensor *lk_predict(lk_predictor *predictor, lk_tensor *x);
/* Likewise for inputs by name; others are passed over. `outputs` has a place for each of the
 * model's. A mask has its field's shape; without one, NaN in a masked field is a missing value. */
lk_status lk_predict_fields(lk_predictor *predictor, const lk_fed_field *inputs,
                            lk_tensor **outputs);

/* Writes what lk_predict_fields computes as an ONNX model. It is in float32 unless `choices` has
 * the first of these. With the second, or past 1.9 GB, the weights go to PATH.data. */
enum { LK_ONNX_FLOAT64 = 1, LK_ONNX_EXTERNAL_DATA = 2 };
lk_status lk_predictor_save_onnx(lk_predictor *predictor, const char *path, unsigned choices);

typedef struct {
    const char *name;
    double value;        /* NaN for a table */
    const double *table; /* such as a confusion matrix; or NULL */
    int64_t length;
} lk_metric;

/* Collective. "count", "loss", then the terms and metrics of a split, `batch` rows at a time on
 * each rank; the list ends with a NULL name, and is for free(). The dataset has the model's fields,
 * and is from now on standardized as the model's training data was. */
lk_metric *lk_predictor_evaluate(lk_predictor *predictor, lk_comm *comm, lk_dataset *dataset,
                                 lk_split split, int64_t batch);

/* The index of the latest of a field's channels, up to `step`, that has the variable and the
 * component of `like`; or -1. */
int64_t lk_find_channel(const lk_field_info *field, const lk_channel *like, int64_t step);

/* The channel of this call that an input's channel is in the next. With -1 for both, the model does
 * not predict its variable, and it comes from the data. */
typedef struct {
    int64_t output, input;
} lk_feedback;

/* For a rollout that moves on by `advance` steps with each call. `plan` has a place for each
 * channel of x. Fails if a step of a predicted variable would have to come from the data. */
lk_status lk_plan_feedback(const lk_field_info *x, const lk_field_info *y, int64_t advance,
                           lk_feedback *plan);

LK_END_API
#endif
