/* Trains a residual network to classify images: ResNet-20 for small ones, or ResNet-18.
 *
 *   mpirun -np 2 train_resnet --data fashion.h5 --out run --epochs 3 --optimizer sgd --lr 0.1 \
 *       --momentum 0.9 --weight-decay 5e-4 --warmup 100 --schedule cosine
 *
 * The weights have torchvision's names, so --init takes a published ResNet-18. */
#include <lockstep/lockstep.h>

#include <stdio.h>
#include <string.h>

typedef struct {
    const char *name;
    int stages, blocks_per_stage;
    int64_t width;     /* channels in the first stage; each later one has twice as many */
    bool large_images; /* start by shrinking them to a quarter of their height and width */
} architecture;

static const architecture RESNET20 = {"resnet20", 3, 3, 16, false};
static const architecture RESNET18 = {"resnet18", 4, 2, 64, true};

/* A convolution and the batch norm that follows it. */
typedef struct {
    lk_layer *convolution, *norm;
} unit;

typedef struct {
    unit first, second;
    unit shortcut; /* only where the block changes the shape */
} block;

typedef struct {
    architecture architecture;
    unit stem;
    block blocks[9];
    int block_count;
    lk_layer *classifier;
    double dropout;
} resnet;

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

/* A block that widens its input also halves its height and width. */
static block make_block(lk_model *model, int stage, int index, int64_t inputs, int64_t outputs) {
#define NAME(part) lk_model_name(model, "layer%d.%d.%s", stage + 1, index, part)
    int64_t stride = inputs == outputs ? 1 : 2;
    block b = {0};
    b.first = make_unit(model, NAME("conv1"), NAME("bn1"), inputs, outputs, 3, stride);
    b.second = make_unit(model, NAME("conv2"), NAME("bn2"), outputs, outputs, 3, 1);
    if (stride > 1)
        b.shortcut = make_unit(model, NAME("downsample.0"), NAME("downsample.1"), inputs, outputs,
                               1, stride);
    return b;
#undef NAME
}

static void build(resnet *net, lk_model *model, int64_t channels, int64_t classes) {
    architecture a = net->architecture;
    int64_t width = a.width;
    net->stem = a.large_images ? make_unit(model, "conv1", "bn1", channels, width, 7, 2)
                               : make_unit(model, "conv1", "bn1", channels, width, 3, 1);
    for (int stage = 0; stage < a.stages; stage++) {
        for (int index = 0; index < a.blocks_per_stage; index++) {
            int64_t outputs = a.width << stage;
            net->blocks[net->block_count++] = make_block(model, stage, index, width, outputs);
            width = outputs;
        }
    }
    net->classifier = lk_linear_layer(model, "fc", width, classes);
}

/* activation(norm(convolution(x)) + residual) */
static lk_tensor *run_unit(unit u, lk_tensor *x, lk_tensor *residual, lk_activation activation) {
    return lk_forward_fused(u.norm, lk_forward(u.convolution, x), residual, activation);
}

static lk_tensor *run_block(block b, lk_tensor *x) {
    lk_block_begin(); /* with --recompute, only a block's result is kept for backward */
    lk_tensor *residual = b.shortcut.norm ? run_unit(b.shortcut, x, LK_NONE, LK_IDENTITY) : x;
    x = run_unit(b.second, run_unit(b.first, x, LK_NONE, LK_RELU), residual, LK_RELU);
    return lk_block_end(x);
}

/* From this rank's images to their logits. Batch norm sees the images of all ranks. */
static lk_tensor *forward(void *context, lk_tensor *x) {
    const resnet *net = context;
    if (lk_ndim(x) == 3) /* grey images have no channel axis */
        x = lk_unsqueeze(x, 1);
    x = run_unit(net->stem, x, LK_NONE, LK_RELU);
    if (net->architecture.large_images)
        x = lk_max_pool(x, LK_SHAPE(3), LK_SHAPE(2), LK_SHAPE(1));
    for (int i = 0; i < net->block_count; i++)
        x = run_block(net->blocks[i], x);
    return lk_forward(net->classifier, lk_dropout(lk_global_average_pool(x), net->dropout));
}

static lk_status choose(const char *name, architecture *chosen) {
    *chosen = strcmp(name, RESNET18.name) == 0 ? RESNET18 : RESNET20;
    if (strcmp(name, chosen->name) != 0)
        return lk_fail(LK_BAD_INPUT, "--model is '%s', but must be resnet20 or resnet18", name);
    return LK_OK;
}

static lk_status check_data(const lk_dataset_info *data) {
    if (data->x_shape.ndim != 2 && data->x_shape.ndim != 3)
        return lk_fail(LK_BAD_INPUT,
                       "a row of x has shape %s, but an image is [height, width] or [channels, "
                       "height, width]",
                       lk_shape_text(data->x_shape).text);
    if (data->targets != LK_TARGETS_CLASSES || lk_shape_count(data->y_shape) != 1)
        return lk_fail(LK_BAD_INPUT, "y must hold one class for each image; labels that are stored "
                                     "as floats need --task classes");
    return LK_OK;
}

/* Keras and most image libraries put the channels last. Such rows would train, but badly. */
static void warn_of_channels_last(lk_shape row) {
    enum { MOST_COLOURS = 4 };
    if (row.ndim == 3 && row.size[0] > MOST_COLOURS && row.size[2] <= MOST_COLOURS)
        fprintf(stderr,
                "train_resnet: warning: rows of %s are read as [channels, height, width]; if "
                "their channels are last, give --channel-axis -1\n",
                lk_shape_text(row).text);
}

int main(int argc, char **argv) {
    const char *name = RESNET20.name;
    const lk_flag flags[] = {
        {.name = "model", .type = LK_FLAG_TEXT, .value = &name, .help = "resnet20 or resnet18"},
        {0},
    };
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    options.about = "Trains a residual network to classify images.";
    options.flags = flags;
    lk_trainer *trainer = lk_trainer_new(argc, argv, &options);

    /* lk_trainer_finish prints the first error, ours or the library's, once for all ranks. */
    resnet net = {.dropout = lk_trainer_dropout(trainer)};
    const lk_dataset_info *data = lk_trainer_data(trainer, 0);
    if (!data || choose(name, &net.architecture) != LK_OK || check_data(data) != LK_OK)
        return lk_trainer_finish(trainer);
    if (lk_comm_rank(lk_trainer_comm(trainer)) == 0)
        warn_of_channels_last(data->x_shape);
    int64_t channels = data->x_shape.ndim == 3 ? data->x_shape.size[0] : 1;
    build(&net, lk_trainer_model(trainer), channels, data->classes);

    lk_task task = LK_TASK;
    task.forward = forward;
    task.context = &net;
    task.replay = true;
    lk_trainer_start(trainer, &task);
    while (lk_trainer_step(trainer)) {
    }
    return lk_trainer_finish(trainer);
}
