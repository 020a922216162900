/* The Fourier neural operator (Li et al., arXiv 2010.08895). Each layer adds a convolution over the
 * whole domain, made of its lowest modes, to a linear map of each point. */
#include "field.h"

fno fno_new(lk_model *model, field_config config) {
    fno net = {.config = config};
    int64_t width = config.width, inputs = config.inputs;
    double padding[3] = {0};
    for (int axis = 0; axis < config.axes; axis++) {
        padding[axis] = config.periodic[axis] ? 0 : config.padding;
        inputs += !config.periodic[axis];
    }
    net.lift = lk_linear_layer(model, "lift", inputs, width);
    for (int i = 0; i < config.layers; i++) {
        net.spectral[i] = lk_spectral_layer(model, lk_model_name(model, "layers.%d.spectral", i),
                                            width, width, config.modes, padding);
        net.pointwise[i] =
            lk_linear_layer(model, lk_model_name(model, "layers.%d.pointwise", i), width, width);
    }
    net.project = lk_linear_layer(model, "project", width, 2 * width);
    net.head = lk_linear_layer(model, "head", 2 * width, config.outputs);
    return net;
}

/* A convolution treats all places alike. Where the domain has ends, it must be told of them. */
static lk_tensor *with_positions(const field_config *config, lk_tensor *x) {
    lk_tensor *parts[4] = {x};
    int count = 1;
    for (int axis = 0; axis < config->axes; axis++)
        if (!config->periodic[axis])
            parts[count++] = lk_grid_position(x, axis);
    return count > 1 ? lk_concat(parts, count, 1) : x;
}

lk_tensor *fno_forward(const fno *net, lk_tensor *x) {
    const field_config *config = &net->config;
    x = lk_forward(net->lift, channels_last(with_positions(config, x)));
    for (int i = 0; i < config->layers; i++) {
        lk_block_begin(); /* for --recompute */
        lk_tensor *smooth = channels_last(lk_forward(net->spectral[i], channels_first(x)));
        bool last = i == config->layers - 1;
        x = lk_forward_fused(net->pointwise[i], x, smooth, last ? LK_IDENTITY : LK_GELU);
        x = lk_block_end(lk_dropout(x, config->dropout));
    }
    x = lk_forward_fused(net->project, x, LK_NONE, LK_GELU);
    return channels_first(lk_forward(net->head, x));
}
