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
    return activation == LK_RELU ? lk_relu(y) : activation == LK_GELU ? lk_gelu(y) : y;
}

static lk_tensor *linear_forward(const lk_layer *layer, lk_tensor *x, lk_tensor *residual,
                                 lk_activation activation) {
    return lk_linear_residual(x, layer->tensor[0], layer->tensor[1], residual, activation);
}

lk_layer *lk_linear_layer(lk_model *model, const char *name, int64_t inputs, int64_t outputs) {
    double bound = inputs > 0 ? 1 / sqrt((double)inputs) : 0;
    lk_layer layer = {.forward = linear_forward};
    layer.tensor[0] = lk_layer_parameter(
        model, name, "weight", lk_uniform(LK_SHAPE(outputs, inputs), LK_F32, -bound, bound));
    if (layer.tensor[0])
        layer.tensor[1] = lk_layer_parameter(model, name, "bias",
                                             lk_uniform(LK_SHAPE(outputs), LK_F32, -bound, bound));
    return lk_model_add_layer(model, layer, 2);
}
