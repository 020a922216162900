/* Calling a layer, and the linear layer. */
#include "lockstep/random.h"
#include "src/nn/model.h"
#include "src/ops/linear.h"

#include <math.h>

lk_tensor *lk_forward_fused(const lk_layer *layer, lk_tensor *x, lk_tensor *residual,
                            lk_activation activation) {
    if (!layer || !x || !residual)
        return lk_null_argument(), NULL;
    if ((unsigned)activation > LK_GELU)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_forward_fused: %d is no activation", (int)activation);
    return layer->forward(layer, x, residual, activation);
}

lk_tensor *lk_forward(const lk_layer *layer, lk_tensor *x) {
    return lk_forward_fused(layer, x, LK_NONE, LK_IDENTITY);
}

lk_tensor *lk_finish_layer(lk_tensor *y, lk_tensor *residual, lk_activation activation) {
    if (residual != LK_NONE)
        y = lk_add(residual, y);
    return lk_activated(y, activation);
}

/* An adapter's result goes in as the residual, so the activation stays fused. */
static lk_tensor *linear_forward(const lk_layer *layer, lk_tensor *x, lk_tensor *residual,
                                 lk_activation activation) {
    lk_tensor *const *t = layer->tensor;
    if (t[LK_LINEAR_A]) {
        double scale = layer->settings.number[0], dropout = layer->settings.number[1];
        lk_tensor *low = lk_linear(dropout > 0 ? lk_dropout(x, dropout) : x, t[LK_LINEAR_A],
                                   LK_NONE, LK_IDENTITY);
        residual = lk_linear_residual(scale == 1 ? low : lk_mul_scalar(low, scale), t[LK_LINEAR_B],
                                      LK_NONE, residual, LK_IDENTITY);
    }
    return lk_linear_residual(x, t[LK_LINEAR_WEIGHT], t[LK_LINEAR_BIAS], residual, activation);
}

lk_layer *lk_linear_layer_of(lk_model *model, lk_tensor *weight, lk_tensor *bias) {
    lk_layer *layer = lk_model_add_layer(
        model, (lk_layer){.forward = linear_forward, .tensor = {weight, bias}}, 2);
    for (size_t i = layer ? model->count : 0; i-- > 0;) {
        lk_model_entry *e = &model->entry[i];
        if (e->tensor != weight)
            continue;
        e->linear = e->may_narrow ? NULL : layer;
        e->may_narrow = true;
        break;
    }
    return layer;
}

lk_layer *lk_linear_layer(lk_model *model, const char *name, int64_t inputs, int64_t outputs) {
    double bound = inputs > 0 ? 1 / sqrt((double)inputs) : 0;
    lk_tensor *bias = NULL;
    lk_tensor *weight = lk_layer_parameter(
        model, name, "weight", lk_uniform(LK_SHAPE(outputs, inputs), LK_F32, -bound, bound));
    if (weight)
        bias = lk_layer_parameter(model, name, "bias",
                                  lk_uniform(LK_SHAPE(outputs), LK_F32, -bound, bound));
    return lk_linear_layer_of(model, weight, bias);
}
