#include "resnet.h"

#include <stdlib.h>

const resnet_kind resnet_kinds[] = {
    {"resnet152", {3, 8, 36, 3}, true, true},
    {"resnet101", {3, 4, 23, 3}, true, true},
    {"resnet50", {3, 4, 6, 3}, true, true},
    {"resnet34", {3, 4, 6, 3}, false, true},
    {"resnet20", {3, 3, 3, 0}, false, false},
    {"resnet18", {2, 2, 2, 2}, false, true},
    {0},
};

/* A convolution and the batch norm that follows it. */
typedef struct {
    lk_layer *convolution, *norm;
} unit;

typedef struct {
    unit units[3];
    unit shortcut; /* only where the block changes the shape */
} block;

struct resnet {
    resnet_kind kind;
    double dropout;
    unit stem;
    lk_layer *classifier;
    int block_count;
    block blocks[];
};

static unit make_unit(lk_model *model, const char *convolution, const char *norm, int64_t inputs,
                      int64_t outputs, int64_t size, int64_t stride) {
    lk_convolution_options options = LK_CONVOLUTION_OPTIONS;
    options.stride = LK_SHAPE(stride);
    options.padding = LK_SHAPE(size / 2);
    options.no_bias = true; /* batch norm would cancel it */
    unit u;
    u.convolution =
        lk_convolution_layer(model, convolution, inputs, outputs, LK_SHAPE(size, size), &options);
    u.norm = lk_batch_norm_layer(model, norm, outputs);
    return u;
}

/* The first block of a later stage halves the height and width, in its first 3x3 convolution. */
static block make_block(lk_model *model, bool bottleneck, int stage, int index, int64_t inputs,
                        int64_t outputs) {
#define NAME(part) lk_model_name(model, "layer%d.%d.%s", stage + 1, index, part)
    int64_t stride = stage > 0 && index == 0 ? 2 : 1, inner = outputs / 4;
    block b = {0};
    if (bottleneck) {
        b.units[0] = make_unit(model, NAME("conv1"), NAME("bn1"), inputs, inner, 1, 1);
        b.units[1] = make_unit(model, NAME("conv2"), NAME("bn2"), inner, inner, 3, stride);
        b.units[2] = make_unit(model, NAME("conv3"), NAME("bn3"), inner, outputs, 1, 1);
    } else {
        b.units[0] = make_unit(model, NAME("conv1"), NAME("bn1"), inputs, outputs, 3, stride);
        b.units[1] = make_unit(model, NAME("conv2"), NAME("bn2"), outputs, outputs, 3, 1);
    }
    if (inputs != outputs)
        b.shortcut = make_unit(model, NAME("downsample.0"), NAME("downsample.1"), inputs, outputs,
                               1, stride);
    return b;
#undef NAME
}

resnet *resnet_new(lk_model *model, const resnet_kind *kind, int64_t channels, int64_t classes,
                   double dropout) {
    const int *blocks = kind->blocks;
    int all = blocks[0] + blocks[1] + blocks[2] + blocks[3];
    resnet *net = calloc(1, sizeof *net + (size_t)all * sizeof(block));
    if (!net)
        return lk_fail(LK_OUT_OF_MEMORY, "out of host memory for the model"), NULL;
    net->kind = *kind;
    net->dropout = dropout;
    int64_t width = kind->large_images ? 64 : 16, outputs = kind->bottleneck ? 4 * width : width;
    net->stem = kind->large_images ? make_unit(model, "conv1", "bn1", channels, width, 7, 2)
                                   : make_unit(model, "conv1", "bn1", channels, width, 3, 1);
    for (int stage = 0; stage < 4; stage++, outputs *= 2) {
        for (int index = 0; index < blocks[stage]; index++) {
            net->blocks[net->block_count++] =
                make_block(model, kind->bottleneck, stage, index, width, outputs);
            width = outputs;
        }
    }
    net->classifier = lk_linear_layer(model, "fc", width, classes);
    return net;
}

/* activation(norm(convolution(x)) + residual) */
static lk_tensor *run_unit(unit u, lk_tensor *x, lk_tensor *residual, lk_activation activation) {
    return lk_forward_fused(u.norm, lk_forward(u.convolution, x), residual, activation);
}

static lk_tensor *run_block(const block *b, int units, lk_tensor *x) {
    lk_block_begin(); /* with --recompute, only a block's result is kept for backward */
    lk_tensor *residual = b->shortcut.norm ? run_unit(b->shortcut, x, LK_NONE, LK_IDENTITY) : x;
    for (int i = 0; i < units; i++)
        x = run_unit(b->units[i], x, i == units - 1 ? residual : LK_NONE, LK_RELU);
    return lk_block_end(x);
}

lk_tensor *resnet_forward(const resnet *net, lk_tensor *images) {
    lk_tensor *x = run_unit(net->stem, images, LK_NONE, LK_RELU);
    if (net->kind.large_images)
        x = lk_max_pool(x, LK_SHAPE(3), LK_SHAPE(2), LK_SHAPE(1));
    for (int i = 0; i < net->block_count; i++)
        x = run_block(&net->blocks[i], net->kind.bottleneck ? 3 : 2, x);
    return lk_forward(net->classifier, lk_dropout(lk_global_average_pool(x), net->dropout));
}
