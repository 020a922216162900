/* The convolution and batch-norm layers. */
#include "lockstep/random.h"
#include "lockstep/vision.h"
#include "src/nn/model.h"
#include "src/ops/batch_norm.h"
#include "src/ops/spatial.h"

#include <math.h>
#include <string.h>

/* Where a convolution layer keeps its options among the integer settings. */
enum { STRIDE = 0, PADDING = 4, DILATION = 8, GROUPS = 12 };

static void pack_setting(lk_shape setting, int64_t *packed) {
    packed[0] = setting.ndim;
    memcpy(packed + 1, setting.size, LK_SPATIAL_AXES * sizeof *packed);
}

static lk_shape unpack_setting(const int64_t *packed) {
    return (lk_shape){(int)packed[0], {packed[1], packed[2], packed[3]}};
}

static lk_tensor *convolution_forward(const lk_layer *layer, lk_tensor *x, lk_tensor *residual,
                                      lk_activation activation) {
    const int64_t *settings = layer->settings.integer;
    lk_convolution_options options = LK_CONVOLUTION_OPTIONS;
    options.stride = unpack_setting(settings + STRIDE);
    options.padding = unpack_setting(settings + PADDING);
    options.dilation = unpack_setting(settings + DILATION);
    options.groups = settings[GROUPS];
    lk_tensor *y = lk_convolution(x, layer->tensor[0], layer->tensor[1], &options);
    return lk_finish_layer(y, residual, activation);
}

static lk_status weight_shape(int64_t inputs, int64_t outputs, int64_t groups, lk_shape kernel,
                              lk_shape *shape) {
    if (kernel.ndim < 1 || kernel.ndim > LK_SPATIAL_AXES || lk_shape_count(kernel) < 1)
        return lk_fail(LK_BAD_INPUT,
                       "lk_convolution_layer: kernel %s does not have one to three positive sizes",
                       lk_shape_text(kernel).text);
    if (groups < 1 || inputs < 1 || outputs < 1 || inputs % groups != 0 || outputs % groups != 0)
        return lk_fail(LK_BAD_INPUT,
                       "lk_convolution_layer: %lld inputs and %lld outputs do not make %lld groups",
                       (long long)inputs, (long long)outputs, (long long)groups);
    *shape = (lk_shape){kernel.ndim + 2, {outputs, inputs / groups}};
    memcpy(shape->size + 2, kernel.size, (size_t)kernel.ndim * sizeof *kernel.size);
    return LK_OK;
}

lk_layer *lk_convolution_layer(lk_model *model, const char *name, int64_t inputs, int64_t outputs,
                               lk_shape kernel, const lk_convolution_options *options) {
    lk_layer layer = {.forward = convolution_forward};
    lk_convolution_options chosen = LK_CONVOLUTION_OPTIONS;
    lk_shape shape = LK_SCALAR;
    if (lk_read_options("lk_convolution_layer", &chosen, sizeof chosen, options) ||
        weight_shape(inputs, outputs, chosen.groups ? chosen.groups : 1, kernel, &shape))
        return lk_model_add_layer(model, layer, 2); /* fails, and marks the model as broken */
    pack_setting(chosen.stride, layer.settings.integer + STRIDE);
    pack_setting(chosen.padding, layer.settings.integer + PADDING);
    pack_setting(chosen.dilation, layer.settings.integer + DILATION);
    layer.settings.integer[GROUPS] = chosen.groups;

    double bound = 1 / sqrt((double)shape.size[1] * (double)lk_shape_count(kernel));
    layer.tensor[0] =
        lk_layer_parameter(model, name, "weight", lk_uniform(shape, LK_F32, -bound, bound));
    if (chosen.no_bias)
        layer.tensor[1] = LK_NONE;
    else if (layer.tensor[0])
        layer.tensor[1] = lk_layer_parameter(model, name, "bias",
                                             lk_uniform(LK_SHAPE(outputs), LK_F32, -bound, bound));
    return lk_model_add_layer(model, layer, 2);
}

static const double EPSILON = 1e-5, MOMENTUM = 0.1;

static lk_tensor *batch_norm_forward(const lk_layer *layer, lk_tensor *x, lk_tensor *residual,
                                     lk_activation activation) {
    bool plain_residual = residual == LK_NONE || (lk_shape_equal(residual->shape, x->shape) &&
                                                  residual->dtype == x->dtype);
    if (plain_residual && activation != LK_GELU)
        return lk_batch_norm_fused(x, layer->tensor, EPSILON, residual, activation == LK_RELU);
    lk_tensor *y = lk_batch_norm_fused(x, layer->tensor, EPSILON, LK_NONE, false);
    return lk_finish_layer(y, residual, activation);
}

lk_layer *lk_batch_norm_layer(lk_model *model, const char *name, int64_t channels) {
    static const struct {
        const char *name;
        double initial;
        bool is_statistic;
    } parts[] = {{"weight", 1, false},
                 {"bias", 0, false},
                 {"running_mean", 0, true},
                 {"running_var", 1, true}};
    lk_layer layer = {.forward = batch_norm_forward};
    for (size_t i = 0; name && i < LK_LENGTH(parts) && (i == 0 || layer.tensor[i - 1]); i++) {
        const char *full_name = lk_model_name(model, "%s.%s", name, parts[i].name);
        lk_tensor *initial = lk_full(LK_SHAPE(channels), LK_F32, parts[i].initial);
        layer.tensor[i] = parts[i].is_statistic
                              ? lk_model_statistic(model, full_name, initial, MOMENTUM)
                              : lk_model_parameter(model, full_name, initial);
    }
    return lk_model_add_layer(model, layer, LK_LENGTH(parts));
}
