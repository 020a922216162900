/* A graph network on meshes of different sizes: from values at the nodes, others at the same nodes.
 * Each round, every edge carries a message, and every node learns from the mean of those it gets.
 *
 *   mpirun -np 2 train_mesh --data meshes.h5 --out run --holdout 0.2 \
 *       --channel-axis 1 --standardize-channels
 *   lockstep predict run --data new.h5 -o solutions.h5
 *
 * A row is one mesh, padded to the largest with each dataset's fill value. The file has
 * nodes [N, inputs, nodes], solution [N, outputs, nodes], and the two ends of each edge, senders
 * and receivers [N, edges]. Give coordinates among the inputs, and each edge in both directions. */
#include <lockstep/lockstep.h>

enum { WIDTH = 32, ROUNDS = 4 };

typedef struct {
    lk_layer *first, *second;
} perceptron;

typedef struct {
    lk_layer *encode, *decode;
    perceptron message[ROUNDS], update[ROUNDS];
} network;

static perceptron perceptron_new(lk_model *model, const char *name, int round) {
    perceptron p;
    p.first =
        lk_linear_layer(model, lk_model_name(model, "%s.%d.0", name, round), 2 * WIDTH, WIDTH);
    p.second = lk_linear_layer(model, lk_model_name(model, "%s.%d.1", name, round), WIDTH, WIDTH);
    return p;
}

/* Of two things side by side. */
static lk_tensor *perceive(perceptron p, lk_tensor *a, lk_tensor *b) {
    lk_tensor *both = lk_concat((lk_tensor *[]){a, b}, 2, -1);
    return lk_forward(p.second, lk_forward_fused(p.first, both, LK_NONE, LK_GELU));
}

/* From [meshes, nodes, WIDTH] to [meshes, edges, WIDTH]: the state at one end of each edge. */
static lk_tensor *at_ends(lk_tensor *state, lk_tensor *ends) {
    lk_shape shape = LK_SHAPE(lk_size(ends, 0), lk_size(ends, 1), WIDTH);
    return lk_gather(state, 1, lk_broadcast_to(lk_unsqueeze(ends, 2), shape));
}

static void pass(void *context, lk_batch *batch) {
    const network *net = context;
    lk_tensor *senders = lk_batch_field(batch, "senders");
    lk_tensor *receivers = lk_batch_field(batch, "receivers");
    /* Padding reads as node 0. Its messages go to node -1 instead, which leaves them out. */
    lk_tensor *nowhere = lk_full(LK_SCALAR, LK_I32, -1);
    lk_tensor *inboxes = lk_where(lk_batch_mask(batch, "receivers"), receivers, nowhere);

    lk_tensor *state = lk_forward(net->encode, lk_transpose(lk_batch_field(batch, "nodes"), 1, 2));
    for (int round = 0; round < ROUNDS; round++) {
        lk_tensor *there = at_ends(state, senders), *here = at_ends(state, receivers);
        lk_tensor *messages = perceive(net->message[round], here, lk_sub(there, here));
        /* Added in the order of the edges, so the bits depend on neither threads nor ranks. */
        lk_tensor *heard = lk_segment_mean(messages, inboxes, lk_size(state, 1));
        state = lk_add(state, perceive(net->update[round], state, heard));
    }
    lk_tensor *solution = lk_transpose(lk_forward(net->decode, state), 1, 2);
    lk_batch_output(batch, "solution", solution);
    /* A mean over the real nodes of the whole batch, so a large mesh weighs more. */
    lk_batch_loss(batch, "mse", lk_batch_default_loss(batch, "solution", solution), 1);
}

int main(int argc, char **argv) {
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    options.about = "Trains a graph network on the fields nodes, senders, receivers and solution.";
    lk_trainer *trainer = lk_trainer_new(argc, argv, &options);

    const lk_dataset_info *data = lk_trainer_fields(
        trainer, "nodes:masked,senders:index:masked,receivers:index:masked", "solution");
    if (!data)
        return lk_trainer_finish(trainer);
    int64_t inputs = lk_dataset_field(data, "nodes")->shape.size[0];
    int64_t outputs = lk_dataset_field(data, "solution")->shape.size[0];

    lk_model *model = lk_trainer_model(trainer);
    network net;
    net.encode = lk_linear_layer(model, "encode", inputs, WIDTH);
    for (int round = 0; round < ROUNDS; round++) {
        net.message[round] = perceptron_new(model, "message", round);
        net.update[round] = perceptron_new(model, "update", round);
    }
    net.decode = lk_linear_layer(model, "decode", WIDTH, outputs);

    lk_task task = LK_TASK;
    task.batch = pass;
    task.context = &net;
    task.replay = true;
    lk_trainer_start(trainer, &task);
    while (lk_trainer_step(trainer)) {
    }
    return lk_trainer_finish(trainer);
}
