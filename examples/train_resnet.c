/* Trains a residual network to classify images, from scratch or from published weights.
 *
 *   mpirun -np 2 train_resnet --data fashion.h5 --out run --epochs 3 --optimizer sgd --lr 0.1 \
 *       --momentum 0.9 --weight-decay 5e-4 --warmup 100 --schedule cosine
 *
 *   train_resnet --data photos.h5 --init resnet18.a1_in1k --out tuned --batch 32 --epochs 3
 *
 * The architectures are in models/resnet.c. */
#include "models/resnet.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    lk_layer *prepare; /* scales the pixels as the weights expect */
    resnet *net;
} classifier;

/* From this rank's images to their logits. Batch norm sees the images of all ranks. */
static lk_tensor *forward(void *context, lk_tensor *x) {
    const classifier *c = context;
    if (lk_ndim(x) == 3) /* grey images have no channel axis */
        x = lk_unsqueeze(x, 1);
    return resnet_forward(c->net, lk_forward(c->prepare, x));
}

/* Saved weights are known by the last convolution of their third stage. */
static const char *saved_kind(lk_trainer *trainer, const char *otherwise) {
    for (const resnet_kind *kind = resnet_kinds; kind->name; kind++) {
        char last[64];
        snprintf(last, sizeof last, "layer3.%d.conv%d.weight", kind->blocks[2] - 1,
                 kind->bottleneck ? 3 : 2);
        if (lk_trainer_saved_shape(trainer, last).ndim > 0)
            return kind->name;
    }
    return otherwise;
}

static const resnet_kind *kind_named(const char *name) {
    for (const resnet_kind *kind = resnet_kinds; kind->name; kind++)
        if (strcmp(name, kind->name) == 0)
            return kind;
    lk_fail(LK_BAD_INPUT, "--model is '%s', but must be resnet20 or resnet18, 34, 50, 101 or 152",
            name);
    return NULL;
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
    static const char usual[] = "resnet20";
    const char *name = usual;
    lk_transfer_options transfer = LK_TRANSFER_OPTIONS;
    const lk_flag flags[] = {
        {"model", LK_FLAG_TEXT, &name, "resnet18, 34, 50, 101 or 152; or as --init says", false},
        {"input-scaling", LK_FLAG_TEXT, &transfer.scaling,
         "MEAN,.../DEVIATION,... or none, instead of that of --init", false},
        {0},
    };
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    options.about = "Trains a residual network to classify images.";
    options.flags = flags;
    lk_trainer *trainer = lk_trainer_new(argc, argv, &options);

    /* lk_trainer_finish prints the first error, ours or the library's, once for all ranks. */
    const lk_dataset_info *data = lk_trainer_data(trainer, 0);
    if (name == usual) /* it was not given */
        name = saved_kind(trainer, usual);
    const resnet_kind *kind = data ? kind_named(name) : NULL;
    if (!kind || check_data(data) != LK_OK)
        return lk_trainer_finish(trainer);
    if (lk_comm_rank(lk_trainer_comm(trainer)) == 0)
        warn_of_channels_last(data->x_shape);

    /* Saved weights keep their channels, but get a new head for other classes. */
    lk_shape stem = lk_trainer_saved_shape(trainer, "conv1.weight");
    int64_t channels = data->x_shape.ndim == 3 ? data->x_shape.size[0] : 1;
    transfer.channels = stem.ndim == 4 ? stem.size[1] : channels;
    transfer.architecture = name;
    transfer.head = "fc";
    classifier c = {.prepare = lk_trainer_transfer(trainer, &transfer)};
    if (c.prepare)
        c.net = resnet_new(lk_trainer_model(trainer), kind, transfer.channels, data->classes,
                           lk_trainer_dropout(trainer));

    lk_task task = LK_TASK;
    task.forward = forward;
    task.context = &c;
    task.replay = true;
    lk_trainer_start(trainer, &task);
    while (lk_trainer_step(trainer)) {
    }
    int status = lk_trainer_finish(trainer);
    free(c.net);
    return status;
}
