/* The smallest whole program: it learns Fisher's Iris flowers in a hand-written loop, with the
 * same result on any number of ranks.
 *
 *     mpirun -np 3 build/bin/iris examples/iris.csv */
#include <lockstep/lockstep.h>

#include <stdio.h>

enum { FEATURES = 4, COLUMNS = 5, HIDDEN = 16, SPECIES = 3, STEPS = 200 };

typedef struct {
    lk_layer *hidden, *output;
} network;

static lk_tensor *logits(network net, lk_tensor *flowers) {
    lk_tensor *measurements = lk_slice(flowers, 1, 0, FEATURES);
    return lk_forward(net.output, lk_tanh(lk_forward(net.hidden, measurements)));
}

static lk_tensor *species(lk_tensor *flowers) {
    return lk_cast(lk_squeeze(lk_slice(flowers, 1, FEATURES, COLUMNS), 1), LK_I64);
}

/* A failed call gives NULL, which flows through later calls, so few checks are needed. */
static lk_status train(lk_comm *world, lk_optimizer *optimizer, network net, lk_tensor *flowers) {
    int64_t first, count;
    lk_comm_split_rows(world, lk_size(flowers, 0), &first, &count);
    lk_tensor *mine = lk_slice(flowers, 0, first, first + count);

    lk_pool *temporaries = lk_pool_new();
    lk_status status = lk_pool_enter(temporaries);
    for (int step = 1; step <= STEPS && status == LK_OK; step++) {
        lk_tensor *loss = lk_cross_entropy(logits(net, mine), species(mine), LK_NONE);
        status = lk_comm_agree(world, lk_optimizer_backward(optimizer, loss, count, false));
        if (status == LK_OK)
            status = lk_optimizer_step(optimizer, 0.01); /* on the mean over all ranks' rows */
        const lk_step_result *result = status == LK_OK ? lk_optimizer_result(optimizer) : NULL;
        if (result && step % 50 == 0 && lk_comm_rank(world) == 0)
            printf("step %d: loss %.4f\n", step, result->loss);
        lk_pool_clear(temporaries);
    }
    lk_pool_free(temporaries);
    return status;
}

int main(int argc, char **argv) {
    lk_comm *world = lk_comm_world();

    /* Of every five flowers, four are for training and one is for the test. */
    const char *path = argc > 1 ? argv[1] : "examples/iris.csv";
    lk_tensor *fives = lk_load_csv(path, LK_SHAPE(-1, 5, COLUMNS), LK_F32);
    lk_tensor *training = lk_reshape(lk_slice(fives, 1, 0, 4), LK_SHAPE(-1, COLUMNS));
    lk_tensor *test = lk_reshape(lk_slice(fives, 1, 4, 5), LK_SHAPE(-1, COLUMNS));

    lk_model *model = lk_model_new();
    network net;
    net.hidden = lk_linear_layer(model, "hidden", FEATURES, HIDDEN);
    net.output = lk_linear_layer(model, "output", HIDDEN, SPECIES);
    lk_optimizer_options options = LK_OPTIMIZER_OPTIONS(LK_ADAM);
    options.comm = world;
    lk_optimizer *optimizer = lk_optimizer_new(model, &options);

    lk_status status = train(world, optimizer, net, training);
    if (status == LK_OK && lk_comm_rank(world) == 0) {
        lk_tensor *right = lk_equal(lk_argmax(logits(net, test), 1), species(test));
        printf("%.0f of %d test flowers are right\n", lk_item(lk_sum(right)), (int)lk_count(right));
    }
    if (status != LK_OK && lk_comm_rank(world) == 0)
        fprintf(stderr, "iris: %s\n", lk_error());

    lk_optimizer_free(optimizer);
    lk_model_free(model);
    lk_comm_free(world);
    return (int)status;
}
