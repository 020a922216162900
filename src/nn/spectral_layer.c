#include "lockstep/grid.h"
#include "lockstep/random.h"
#include "src/nn/model.h"
#include "src/ops/spatial.h"

#include <math.h>

static lk_tensor *spectral_forward(const lk_layer *layer, lk_tensor *x, lk_tensor *residual,
                                   lk_activation activation) {
    lk_tensor *y = lk_spectral_convolution(x, layer->tensor[0], layer->settings.number);
    return lk_finish_layer(y, residual, activation);
}

lk_layer *lk_spectral_layer(lk_model *model, const char *name, int64_t inputs, int64_t outputs,
                            lk_shape modes, const double *padding) {
    lk_layer layer = {.forward = spectral_forward};
    if (modes.ndim < 1 || modes.ndim > LK_SPATIAL_AXES || lk_shape_count(modes) < 1 ||
        lk_shape_count(modes) > INT32_MAX || inputs < 1 || outputs < 1) {
        lk_fail(LK_BAD_INPUT,
                "lk_spectral_layer: needs channels, and modes along one to three axes, not %s",
                lk_shape_text(modes).text);
        return lk_model_add_layer(model, layer, 1); /* fails, and marks the model as broken */
    }
    lk_shape shape = modes;
    for (int axis = 0; axis < modes.ndim; axis++) {
        shape.size[axis] *= axis < modes.ndim - 1 ? 2 : 1;
        layer.settings.number[axis] = padding ? padding[axis] : 0;
    }
    shape.size[shape.ndim++] = 2;
    shape.size[shape.ndim++] = inputs;
    shape.size[shape.ndim++] = outputs;
    double bound = 1 / sqrt((double)inputs * (double)outputs);
    layer.tensor[0] =
        lk_layer_parameter(model, name, "weight", lk_uniform(shape, LK_F32, -bound, bound));
    if (layer.tensor[0])
        model->entry[model->count - 1].skips_muon = true; /* it is no one matrix */
    return lk_model_add_layer(model, layer, 1);
}
