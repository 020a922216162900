/* A U-Net. Each level down halves the grid and doubles the channels. On the way up, each level also
 * sees what it had on the way down, which brings back the fine detail. */
#include "field.h"

static lk_shape on_each_axis(const field_config *config, int64_t size) {
    return (lk_shape){config->axes, {size, size, size}};
}

/* Two convolutions, each with a norm. Group norm, unlike batch norm, keeps rows apart. */
static unet_block block_new(lk_model *model, const field_config *config, const char *name,
                            int64_t inputs, int64_t width, int64_t stride) {
    unet_block block;
    lk_convolution_options options = LK_CONVOLUTION_OPTIONS;
    options.no_bias = true;
    options.padding.ndim = config->axes;
    for (int axis = 0; axis < config->axes; axis++)
        options.padding.size[axis] = !config->periodic[axis];
    int64_t groups = 8;
    while (width % groups != 0 || (groups > 1 && width / groups < 2))
        groups--;
    for (int i = 0; i < 2; i++) {
        options.stride = LK_SHAPE(i == 0 ? stride : 1);
        block.convolution[i] =
            lk_convolution_layer(model, lk_model_name(model, "%s.conv%d", name, i),
                                 i == 0 ? inputs : width, width, on_each_axis(config, 3), &options);
        block.norm[i] =
            lk_group_norm_layer(model, lk_model_name(model, "%s.norm%d", name, i), groups, width);
    }
    return block;
}

unet unet_new(lk_model *model, field_config config) {
    unet net = {.config = config};
    for (int level = 0; level < config.layers; level++) {
        int64_t width = config.width << level;
        net.down[level] = block_new(model, &config, lk_model_name(model, "down.%d", level),
                                    level ? width / 2 : config.inputs, width, level ? 2 : 1);
    }
    lk_convolution_options doubling = LK_CONVOLUTION_OPTIONS;
    doubling.stride = LK_SHAPE(2);
    for (int level = (int)config.layers - 2; level >= 0; level--) {
        int64_t width = config.width << level;
        net.enlarge[level] =
            lk_transposed_convolution_layer(model, lk_model_name(model, "enlarge.%d", level),
                                            2 * width, width, on_each_axis(&config, 2), &doubling);
        net.up[level] =
            block_new(model, &config, lk_model_name(model, "up.%d", level), 2 * width, width, 1);
    }
    net.head = lk_linear_layer(model, "head", config.width, config.outputs);
    return net;
}

/* The convolutions put zeros around the other axes. */
static lk_tensor *wrapped_around(const field_config *config, lk_tensor *x) {
    const bool *periodic = config->periodic;
    lk_shape margin = {config->axes, {periodic[0], periodic[1], periodic[2]}};
    bool any = periodic[0] || periodic[1] || periodic[2];
    return any ? lk_pad(x, margin, margin, LK_PAD_PERIODIC, 0) : x;
}

static lk_tensor *block_forward(const unet_block *block, const field_config *config, lk_tensor *x) {
    lk_block_begin(); /* for --recompute */
    for (int i = 0; i < 2; i++) {
        x = lk_forward(block->convolution[i], wrapped_around(config, x));
        x = lk_forward_fused(block->norm[i], x, LK_NONE, LK_GELU);
    }
    return lk_block_end(lk_dropout(x, config->dropout));
}

lk_tensor *unet_forward(const unet *net, lk_tensor *x) {
    const field_config *config = &net->config;
    lk_tensor *kept[MOST_UNET_LEVELS];
    int level = 0;
    for (; level < config->layers; level++)
        x = kept[level] = block_forward(&net->down[level], config, x);
    for (level -= 2; level >= 0; level--) {
        /* Halving rounds an odd size up, so doubling may give one place too many. */
        x = lk_crop_as(lk_forward(net->enlarge[level], x), kept[level]);
        x = lk_concat((lk_tensor *[]){channels_last(x), channels_last(kept[level])}, 2, -1);
        x = block_forward(&net->up[level], config, channels_first(x));
    }
    return channels_first(lk_forward(net->head, channels_last(x)));
}
