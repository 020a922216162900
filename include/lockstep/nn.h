/* Models and layers. A model owns its layers and its named tensors. */
#ifndef LOCKSTEP_NN_H
#define LOCKSTEP_NN_H

#include "lockstep/ops.h"

LK_BEGIN_API

typedef struct lk_model lk_model;
typedef struct lk_layer lk_layer;

lk_model *lk_model_new(void);
void lk_model_free(lk_model *model);
/* Formats a name, such as "layers.%d". The model owns the result. */
const char *lk_model_name(lk_model *model, const char *format, ...) LK_PRINTF(2);

/* Takes over `initial` as a parameter, and returns it. It is float32, and becomes float64 in a
 * model made under LK_PRECISION_FP64. To tie two layers, use one
 * parameter in both. */
lk_tensor *lk_model_parameter(lk_model *model, const char *name, lk_tensor *initial);
/* Likewise for a running statistic: saved with the model but not learnt. Each optimizer step
 * moves it by `momentum` of the way to what the step's forward passes observed. */
lk_tensor *lk_model_statistic(lk_model *model, const char *name, lk_tensor *initial,
                              double momentum);

/* Parameters and statistics, in the order they were added. */
int lk_model_tensor_count(const lk_model *model);
lk_tensor *lk_model_tensor(const lk_model *model, int index);
lk_tensor *lk_model_find(const lk_model *model, const char *name);

/* These act on the tensors whose names match a shell pattern such as "layer1.*", and fail if
 * there is none. Call them before making the optimizer. */
lk_status lk_model_freeze(lk_model *model, const char *pattern);
/* A parameter group: multiplies the optimizer's learning rate and weight decay. At first the
 * factors are 1, except that one-axis parameters do not decay. */
lk_status lk_model_group(lk_model *model, const char *pattern, double lr_factor,
                         double decay_factor);
/* Leaves matrices to AdamW when the optimizer is Muon, as is usual for embeddings and heads. An
 * lk_embedding_layer does so by itself. */
lk_status lk_model_skip_muon(lk_model *model, const char *pattern);

/* NAME.weight [outputs, inputs] and NAME.bias [outputs], uniform within 1 / sqrt(inputs). */
lk_layer *lk_linear_layer(lk_model *model, const char *name, int64_t inputs, int64_t outputs);
/* The same from parameters that the model already has. `bias` may be LK_NONE. */
lk_layer *lk_linear_layer_of(lk_model *model, lk_tensor *weight, lk_tensor *bias);

lk_tensor *lk_forward(const lk_layer *layer, lk_tensor *x);
/* activation(layer(x) + residual), in fewer passes over memory. `residual` may be LK_NONE. */
lk_tensor *lk_forward_fused(const lk_layer *layer, lk_tensor *x, lk_tensor *residual,
                            lk_activation activation);

LK_END_API
#endif
