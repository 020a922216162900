/* Running a saved model from its file alone. */
#ifndef LOCKSTEP_PREDICT_H
#define LOCKSTEP_PREDICT_H

#include "lockstep/data.h"

LK_BEGIN_API

typedef struct lk_predictor lk_predictor;

/* Owned by the predictor. Later versions may add fields at the end. */
typedef struct {
    lk_shape x_shape, y_shape; /* of one row; for classes, y's last axis holds their scores */
    lk_dtype x_dtype;          /* an integer type for tokens */
    lk_targets targets;        /* LK_TARGETS_CLASSES or LK_TARGETS_VALUES */
    bool x_standardized, y_standardized; /* inside the model: the caller sees original units */
    const char *schema;                  /* as in lk_dataset_info */
} lk_predictor_info;

/* Reads a checkpoint, or a run's folder for its newest, onto the current device. */
lk_predictor *lk_predictor_load(const char *path);
void lk_predictor_free(lk_predictor *predictor);
const lk_predictor_info *lk_predictor_describe(const lk_predictor *predictor);

/* `x` is any number of rows, in original units, of any dtype and on any device. A row may be
 * flattened. The result is [rows, y_shape...] on x's device: values in original units, or logits.
 * It is float64 if x is, and otherwise float32. */
lk_tensor *lk_predict(lk_predictor *predictor, lk_tensor *x);

LK_END_API
#endif
