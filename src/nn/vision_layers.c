/* The convolution and norm layers of vision.h. */
#include "lockstep/random.h"
#include "lockstep/vision.h"
#include "src/nn/model.h"
#include "src/ops/batch_norm.h"
#include "src/ops/group_norm.h"
#include "src/ops/spatial.h"

#include <math.h>
#include <string.h>

typedef struct {
    lk_layer layer;
    lk_convolution_options options;
    bool transposed;
} convolution_layer;

static lk_tensor *convolution_forward(const lk_layer *layer, lk_tensor *x, lk_tensor *residual,
                                      lk_activation activation) {
    const convolution_layer *own = (const convolution_layer *)layer;
    lk_tensor *y = (own->transposed ? lk_transposed_convolution : lk_convolution)(
        x, layer->tensor[0], layer->tensor[1], &own->options);
    return lk_finish_layer(y, residual, activation);
}

static lk_status check_sizes(const char *call, int64_t inputs, int64_t outputs, int64_t groups,
                             lk_shape kernel) {
    if (kernel.ndim < 1 || kernel.ndim > LK_SPATIAL_AXES || lk_shape_count(kernel) < 1)
        return lk_fail(LK_BAD_INPUT, "%s: kernel %s does not have one to three positive sizes",
                       call, lk_shape_text(kernel).text);
    if (groups < 1 || inputs < 1 || outputs < 1 || inputs % groups != 0 || outputs % groups != 0)
        return lk_fail(LK_BAD_INPUT, "%s: %lld inputs and %lld outputs do not make %lld groups",
                       call, (long long)inputs, (long long)outputs, (long long)groups);
    return LK_OK;
}

static lk_layer *add_convolution(bool transposed, lk_model *model, const char *name, int64_t inputs,
                                 int64_t outputs, lk_shape kernel,
                                 const lk_convolution_options *options) {
    const char *call = transposed ? "lk_transposed_convolution_layer" : "lk_convolution_layer";
    convolution_layer own = {{.forward = convolution_forward}, LK_CONVOLUTION_OPTIONS, transposed};
    lk_status status = lk_read_options(call, &own.options, sizeof own.options, options);
    int64_t groups = own.options.groups ? own.options.groups : 1;
    if (status != LK_OK || check_sizes(call, inputs, outputs, groups, kernel) != LK_OK)
        return lk_model_add_layer(model, own.layer, 2); /* fails, and marks the model as broken */

    lk_shape shape = {kernel.ndim + 2,
                      {transposed ? inputs : outputs, (transposed ? outputs : inputs) / groups}};
    memcpy(shape.size + 2, kernel.size, (size_t)kernel.ndim * sizeof *kernel.size);
    double bound = 1 / sqrt((double)shape.size[1] * (double)lk_shape_count(kernel));
    lk_tensor **tensor = own.layer.tensor;
    tensor[0] = lk_layer_parameter(model, name, "weight", lk_uniform(shape, LK_F32, -bound, bound));
    if (own.options.no_bias)
        tensor[1] = LK_NONE;
    else if (tensor[0])
        tensor[1] = lk_layer_parameter(model, name, "bias",
                                       lk_uniform(LK_SHAPE(outputs), LK_F32, -bound, bound));
    return lk_model_add_large_layer(model, &own.layer, sizeof own, 2);
}

lk_layer *lk_convolution_layer(lk_model *model, const char *name, int64_t inputs, int64_t outputs,
                               lk_shape kernel, const lk_convolution_options *options) {
    return add_convolution(false, model, name, inputs, outputs, kernel, options);
}

lk_layer *lk_transposed_convolution_layer(lk_model *model, const char *name, int64_t inputs,
                                          int64_t outputs, lk_shape kernel,
                                          const lk_convolution_options *options) {
    return add_convolution(true, model, name, inputs, outputs, kernel, options);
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

static lk_tensor *group_norm_forward(const lk_layer *layer, lk_tensor *x, lk_tensor *residual,
                                     lk_activation activation) {
    bool fuses = residual == LK_NONE && lk_group_norm_fuses(x, activation);
    lk_tensor *y = lk_group_norm_fused(x, layer->settings.integer[0], layer->tensor[0],
                                       layer->tensor[1], EPSILON, fuses ? activation : LK_IDENTITY);
    return fuses ? y : lk_finish_layer(y, residual, activation);
}

lk_layer *lk_group_norm_layer(lk_model *model, const char *name, int64_t groups, int64_t channels) {
    lk_layer layer = {.forward = group_norm_forward, .settings = {.integer = {groups}}};
    lk_shape shape = LK_SHAPE(channels);
    if (groups < 1 || channels < 1 || channels % groups != 0)
        lk_fail(LK_BAD_INPUT, "lk_group_norm_layer: %lld channels do not make %lld groups",
                (long long)channels, (long long)groups);
    else
        layer.tensor[0] = lk_layer_parameter(model, name, "weight", lk_ones(shape, LK_F32));
    if (layer.tensor[0])
        layer.tensor[1] = lk_layer_parameter(model, name, "bias", lk_zeros(shape, LK_F32));
    return lk_model_add_layer(model, layer, 2);
}
