/* A task with all that is awkward for a model that the ranks divide: batch norm, a tied matrix, a
 * view of a weight, one that is never used, metrics, and with --root a loss that is no mean. It
 * takes 13 inputs to 4 values. --cue makes it do what a divided model cannot. */
#include "lockstep/lockstep.h"

#include <string.h>

enum { INPUTS = 13, WIDTH = 24, WIDE = 3000, OUTPUTS = 4 };

typedef struct {
    lk_layer *input, *norm, *expand, *head;
    lk_tensor *tied, *table, *index;
    bool root;
    const char *cue;
    int rank;
} network;

static bool is_cued(const network *net, const char *name) {
    return strcmp(net->cue, name) == 0;
}

static void run_batch(void *context, lk_batch *batch) {
    const network *net = context;
    lk_tensor *x = lk_forward(net->norm, lk_forward(net->input, lk_batch_field(batch, "x")));
    if (!(is_cued(net, "differ") && net->rank == 1))
        x = lk_linear(x, net->tied, LK_NONE, LK_GELU);
    if (is_cued(net, "read"))
        lk_get(net->tied, (int64_t[]){0, 0});
    x = lk_add(x, lk_embedding(net->index, net->table));
    x = lk_add(lk_dropout(x, 0.1), lk_slice(net->table, 0, 2, 3));
    x = lk_forward(net->expand, lk_matmul(x, net->tied));
    lk_tensor *y = lk_forward(net->head, lk_tanh(x));
    lk_tensor *error = lk_batch_default_loss(batch, "y", y);
    lk_batch_output(batch, "y", y);
    lk_batch_loss(batch, "error", net->root ? lk_sqrt(error) : error, 1);
    lk_batch_score(batch, "r2", LK_R2, y, lk_batch_field(batch, "y"), LK_NONE);
}

int main(int argc, char **argv) {
    network net = {.cue = ""};
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    options.flags = (const lk_flag[]){{"root", LK_FLAG_SWITCH, &net.root, "", false},
                                      {"cue", LK_FLAG_TEXT, &net.cue, "", true},
                                      {0}};
    lk_trainer *trainer = lk_trainer_new(argc, argv, &options);
    if (!lk_trainer_data(trainer, 0))
        return lk_trainer_finish(trainer);
    net.rank = lk_comm_rank(lk_trainer_comm(trainer));
    lk_model *model = lk_trainer_model(trainer);
    net.input = lk_linear_layer(model, "input", INPUTS, WIDTH);
    net.norm = lk_batch_norm_layer(model, "norm", WIDTH);
    net.tied = lk_model_parameter(model, "tied", lk_glorot(LK_SHAPE(WIDTH, WIDTH), LK_F32));
    net.table = lk_model_parameter(model, "table", lk_glorot(LK_SHAPE(5, WIDTH), LK_F32));
    lk_model_parameter(model, "unused", lk_full(LK_SHAPE(300, 300), LK_F32, 0.5));
    net.expand = lk_linear_layer(model, "expand", WIDTH, WIDE); /* large enough to be deferred */
    net.head = lk_linear_layer(model, "head", WIDE, OUTPUTS);
    lk_assign(lk_model_find(model, "expand.weight"), lk_glorot(LK_SHAPE(WIDE, WIDTH), LK_F32));

    net.index = lk_full(LK_SHAPE(1), LK_I32, is_cued(&net, "bad-index") && net.rank == 1 ? 77 : 1);

    lk_task task = LK_TASK;
    task.batch = run_batch;
    task.context = &net;
    task.replay = !is_cued(&net, "eager");
    lk_trainer_start(trainer, &task);
    while (lk_trainer_step(trainer)) {
    }
    return lk_trainer_finish(trainer);
}
