/* A multilayer perceptron, for classes or for regression.
 *
 *   lockstep import /usr/share/datasets/fashion-mnist -o fashion.h5
 *   mpirun -np 2 train_mlp --data fashion.h5 --out run --epochs 10 --schedule cosine
 *
 * This file describes the model and nothing else. The trainer brings the flags, the ranks, the
 * device, the data, the optimizer, the logs and the checkpoints.
 *
 * No call's result needs a check here. A failed call returns NULL, NULL flows through the calls
 * after it, and lk_trainer_finish prints the first message and gives the exit status. */
#include <lockstep/lockstep.h>

enum { MOST_LAYERS = 65 }; /* --hidden takes up to 64 widths */

typedef struct {
    lk_layer *layer[MOST_LAYERS];
    int layer_count;
    double dropout;
} mlp;

/* The model owns the layers. Their names become those of the weights in a checkpoint:
 * layers.0.weight, layers.0.bias, and so on. */
static mlp build(lk_model *model, const lk_dataset_info *data, const lk_sizes *hidden) {
    /* A score for each class, or one number for each target value. */
    int64_t outputs = lk_shape_count(data->y_shape);
    if (data->targets == LK_TARGETS_CLASSES)
        outputs *= data->classes;

    mlp net = {.layer_count = hidden->count + 1};
    int64_t inputs = lk_shape_count(data->x_shape);
    for (int i = 0; i < net.layer_count; i++) {
        int64_t width = i < hidden->count ? hidden->size[i] : outputs;
        net.layer[i] = lk_linear_layer(model, lk_model_name(model, "layers.%d", i), inputs, width);
        inputs = width;
    }
    return net;
}

/* x is this rank's rows of the batch. Tensors made here belong to the step, so none is freed. */
static lk_tensor *forward(void *context, lk_tensor *x) {
    const mlp *net = context;
    x = lk_flatten(x);
    for (int i = 0; i < net->layer_count - 1; i++) {
        /* lk_relu(lk_forward(layer, x)), in one pass over memory. */
        x = lk_forward_fused(net->layer[i], x, LK_NONE, LK_RELU);
        /* Does nothing at a rate of 0, or in evaluation. */
        x = lk_dropout(x, net->dropout);
    }
    return lk_forward(net->layer[net->layer_count - 1], x);
}

int main(int argc, char **argv) {
    /* A flag of this program's own, with its default. --help lists it with the common ones. */
    lk_sizes hidden = {2, {512, 512}};
    const lk_flag flags[] = {
        {.name = "hidden",
         .type = LK_FLAG_SIZES,
         .value = &hidden,
         .help = "hidden layers' widths"},
        {0},
    };
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    options.about =
        "Trains a ReLU network: on classes if the targets are integers, else on values.";
    options.flags = flags;
    lk_trainer *trainer = lk_trainer_new(argc, argv, &options);

    const lk_dataset_info *data = lk_trainer_data(trainer, 0);
    if (!data)
        return lk_trainer_finish(trainer);
    mlp net = build(lk_trainer_model(trainer), data, &hidden);
    net.dropout = lk_trainer_dropout(trainer);

    /* Without a loss function, the trainer takes cross-entropy or squared error as the targets
     * need. `forward` always makes the same calls, so it can be recorded once and replayed. */
    lk_task task = LK_TASK;
    task.forward = forward;
    task.context = &net;
    task.replay = true;
    lk_trainer_start(trainer, &task);

    /* Forward, backward, all-reduce, clip and update; evaluation and checkpoints when due. */
    while (lk_trainer_step(trainer)) {
    }
    return lk_trainer_finish(trainer);
}
