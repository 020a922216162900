/* Optimizer steps on two ranks whose results can be worked out by hand. */
#include "comm/comm.h"
#include "lockstep/lockstep.h"
#include "tests/support/ranks.h"

#include <math.h>
#include <mpi.h>
#include <string.h>

static lk_comm *comm;
static int rank;

typedef struct {
    lk_model *model;
    lk_tensor *weight[3]; /* each starts as 1 */
    lk_optimizer *optimizer;
} fixture;

static fixture set_up(lk_optimizer_options options) {
    fixture f = {.model = lk_model_new()};
    for (int i = 0; i < 3; i++)
        f.weight[i] = lk_model_parameter(f.model, lk_model_name(f.model, "w%d", i),
                                         lk_full(LK_SHAPE(1, 1), LK_F32, 1 + 5 * rank));
    options.comm = comm;
    options.bucket_bytes = 1;
    f.optimizer = lk_optimizer_new(f.model, &options);
    REQUIRE(f.optimizer);
    REQUIRE(lk_item(f.weight[0]) == 1); /* rank 0's */
    return f;
}

static void tear_down(fixture f) {
    lk_optimizer_free(f.optimizer);
    lk_model_free(f.model);
}

static bool near(double value, double expected) {
    return fabs(value - expected) < 1e-6;
}

static lk_step_result step(fixture f, double lr) {
    REQUIRE_OK(lk_optimizer_step(f.optimizer, lr));
    const lk_step_result *result = lk_optimizer_result(f.optimizer);
    REQUIRE(result != NULL);
    return *result;
}

/* Nine rows, of which the first `targets` count, each with the loss (weight * x)^2. */
static lk_status add_part(fixture f, int targets, double x, bool last) {
    lk_tensor *mask = lk_less(lk_reshape(lk_range(0, 9, 1, LK_F32), LK_SHAPE(9, 1)),
                              lk_full(LK_SCALAR, LK_F32, targets));
    lk_tensor *prediction = lk_mul(lk_full(LK_SHAPE(9, 1), LK_F32, x), f.weight[0]);
    return lk_optimizer_backward(
        f.optimizer, lk_mse(prediction, lk_zeros(LK_SHAPE(9, 1), LK_F32), mask), 9, last);
}

/* One target with loss 4 and nine with loss 1 give 1.3, and a gradient of twice that. */
static void parts_weigh_by_their_targets(bool on_one_rank) {
    fixture f = set_up(LK_OPTIMIZER_OPTIONS(LK_SGD));
    if (rank == 0)
        REQUIRE_OK(add_part(f, 1, 2, false));
    REQUIRE_OK(add_part(f, 0, 7, false));
    if (rank == (on_one_rank ? 0 : 1))
        REQUIRE_OK(add_part(f, 9, 1, true));
    lk_step_result result = step(f, 0.1);
    REQUIRE(result.targets == 10 && near(result.loss, 1.3) && near(result.grad_norm, 2.6));
    REQUIRE(near(lk_item(f.weight[0]), 1 - 0.26));
    tear_down(f);
}

/* Gradients of 10 and -8 have the mean 1. Clipped before the sum, they would cancel. */
static void clipping_follows_the_sum(bool by_norm) {
    lk_optimizer_options options = LK_OPTIMIZER_OPTIONS(LK_SGD);
    options.clip_norm = by_norm ? 0.5 : 0;
    options.clip_min = by_norm ? -INFINITY : -0.5;
    options.clip_max = -options.clip_min;
    fixture f = set_up(options);
    REQUIRE_OK(lk_backward(lk_mul_scalar(f.weight[0], rank == 0 ? 10 : -8)));
    REQUIRE(near(step(f, 1).grad_norm, 1));
    REQUIRE(near(lk_item(f.weight[0]), 0.5));
    tear_down(f);
}

static void unused_parameters_stay(bool shard) {
    lk_optimizer_options options = LK_OPTIMIZER_OPTIONS(LK_SGD);
    options.momentum = 0.5;
    options.weight_decay = 0.25;
    options.shard = shard;
    fixture f = set_up(options);
    /* Rank 1 alone uses w1, so its mean gradient is 3 / 2. No rank uses w2. */
    lk_tensor *loss = rank == 1 ? lk_add(f.weight[0], lk_mul_scalar(f.weight[1], 3)) : f.weight[0];
    REQUIRE_OK(lk_optimizer_backward(f.optimizer, lk_sum(loss), 1, true));
    step(f, 0.1);
    REQUIRE(near(lk_item(f.weight[0]), 0.875) && near(lk_item(f.weight[1]), 0.825));
    /* Nor does w1's momentum move it in a step that leaves it out. */
    REQUIRE_OK(lk_optimizer_backward(f.optimizer, lk_sum(f.weight[0]), 1, true));
    step(f, 0.1);
    REQUIRE(near(lk_item(f.weight[0]), 0.875 - 0.1 * (0.5 * 1.25 + 1 + 0.25 * 0.875)));
    REQUIRE(near(lk_item(f.weight[1]), 0.825) && lk_item(f.weight[2]) == 1);
    tear_down(f);
}

static void groups_scale_and_freezing_stops(void) {
    fixture f = {.model = lk_model_new()};
    for (int i = 0; i < 3; i++)
        f.weight[i] = lk_model_parameter(f.model, lk_model_name(f.model, "w%d", i),
                                         lk_ones(LK_SHAPE(1, 1), LK_F32));
    REQUIRE_OK(lk_model_group(f.model, "w1", 3, 0));
    REQUIRE_OK(lk_model_freeze(f.model, "*2"));
    lk_optimizer_options options = LK_OPTIMIZER_OPTIONS(LK_SGD);
    options.weight_decay = 1;
    options.comm = comm;
    f.optimizer = lk_optimizer_new(f.model, &options);
    REQUIRE_OK(lk_backward(lk_add(f.weight[0], lk_add(f.weight[1], f.weight[2]))));
    step(f, 0.1);
    REQUIRE(near(lk_item(f.weight[0]), 0.8) && near(lk_item(f.weight[1]), 0.7));
    REQUIRE(lk_item(f.weight[2]) == 1);
    tear_down(f);
}

static void one_nan_skips_everywhere(void) {
    fixture f = set_up(LK_OPTIMIZER_OPTIONS(LK_ADAM));
    REQUIRE_OK(add_part(f, 9, rank == 1 ? NAN : 1, true));
    REQUIRE(step(f, 0.1).skipped && lk_item(f.weight[0]) == 1);
    /* Adam's first step moves by the learning rate, so its moments were left clean. */
    REQUIRE_OK(add_part(f, 9, 1, true));
    REQUIRE(!step(f, 0.1).skipped && near(lk_item(f.weight[0]), 0.9));
    tear_down(f);
}

/* Rank 1 has no rows. Were buckets sent during backward, rank 0's would mix the two's. */
static void two_optimizers_keep_their_gradients_apart(void) {
    fixture f[] = {set_up(LK_OPTIMIZER_OPTIONS(LK_SGD)), set_up(LK_OPTIMIZER_OPTIONS(LK_SGD))};
    for (int which = 0; rank == 0 && which < 2; which++) {
        lk_tensor *loss = lk_zeros(LK_SHAPE(1, 1), LK_F32);
        for (int i = 0; i < 3; i++)
            loss = lk_add(loss, lk_mul_scalar(f[which].weight[i], 1 + i + 10 * which));
        REQUIRE_OK(lk_optimizer_backward(f[which].optimizer, loss, 1, true));
    }
    step(f[1], 1);
    step(f[0], 1);
    for (int which = 0; which < 2; which++) {
        for (int i = 0; i < 3; i++)
            REQUIRE(lk_item(f[which].weight[i]) == -i - 10 * which);
        tear_down(f[which]);
    }
}

static void gradients_on_their_way_cannot_change(void) {
    fixture f = set_up(LK_OPTIMIZER_OPTIONS(LK_SGD));
    lk_tensor *late = f.weight[2];
    REQUIRE_OK(lk_graph_begin());
    lk_graph *graph = lk_graph_end(lk_mul_scalar(late, 10), 0);
    REQUIRE_OK(lk_graph_forward(graph));
    REQUIRE_OK(lk_optimizer_backward(f.optimizer, lk_mul_scalar(late, 7), 1, true));
    REQUIRE(lk_backward(lk_mul_scalar(late, 10)) == LK_BAD_INPUT && strstr(lk_error(), "`last`"));
    REQUIRE(lk_graph_backward(graph, LK_NONE) == LK_BAD_INPUT && strstr(lk_error(), "`last`"));
    REQUIRE(lk_set_grad(late, late) == LK_BAD_INPUT && lk_zero_grad(late) == LK_BAD_INPUT);
    lk_optimizer_options options = LK_OPTIMIZER_OPTIONS(LK_SGD);
    options.comm = comm;
    REQUIRE(!lk_optimizer_new(f.model, &options) && strstr(lk_error(), "on their way"));
    lk_error_clear();
    step(f, 1);
    REQUIRE(lk_item(late) == -6);
    /* Without `last` it is counted. */
    REQUIRE_OK(lk_optimizer_backward(f.optimizer, lk_mul_scalar(late, 7), 1, false));
    REQUIRE_OK(lk_backward(lk_mul_scalar(late, 10)));
    step(f, 1);
    REQUIRE(lk_item(late) == -6 - 17);
    lk_graph_free(graph);
    tear_down(f);
}

/* MPI's profiling interface shows the buffers that it is given. */
static const char *last_buffer;
static int buffers_seen;

static void note_buffer(const void *buffer) {
    char here;
    REQUIRE(llabs((intptr_t)buffer - (intptr_t)&here) > 1 << 20); /* not on the stack */
    last_buffer = buffer;
    buffers_seen++;
}

int MPI_Ibcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm group,
               MPI_Request *request) {
    note_buffer(buffer);
    return PMPI_Ibcast(buffer, count, type, root, group, request);
}

int MPI_Iallreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op operation,
                   MPI_Comm group, MPI_Request *request) {
    note_buffer(in);
    note_buffer(out);
    return PMPI_Iallreduce(in, out, count, type, operation, group, request);
}

int MPI_Iallgather(const void *in, int in_count, MPI_Datatype in_type, void *out, int count,
                   MPI_Datatype type, MPI_Comm group, MPI_Request *request) {
    note_buffer(in);
    note_buffer(out);
    return PMPI_Iallgather(in, in_count, in_type, out, count, type, group, request);
}

/* After a failed wait MPI may write to its buffer at any time, so that is never the caller's. */
static void mpi_gets_no_memory_of_the_callers(void) {
    int seen = buffers_seen, both[2];
    double *sum = malloc(sizeof *sum);
    *sum = rank + 1;
    REQUIRE_OK(lk_comm_sum(comm, "a sum", sum, 1));
    REQUIRE(*sum == 3 && last_buffer != (char *)sum);
    free(sum);
    REQUIRE_OK(lk_comm_gather_all(comm, "a gather", &rank, sizeof rank, both));
    REQUIRE(both[0] == 0 && both[1] == 1);
    REQUIRE(lk_comm_agree(comm, rank ? lk_fail(LK_FAILED, "from rank 1") : LK_OK) == LK_FAILED);
    REQUIRE(strcmp(lk_error(), "from rank 1") == 0 && buffers_seen >= seen + 6);
    lk_error_clear();
}

int main(void) {
    comm = lk_comm_world();
    REQUIRE(lk_comm_size(comm) == 2);
    rank = lk_comm_rank(comm);
    for (int variant = 0; variant < 2; variant++) {
        parts_weigh_by_their_targets(variant);
        clipping_follows_the_sum(variant);
        unused_parameters_stay(variant);
    }
    groups_scale_and_freezing_stops();
    one_nan_skips_everywhere();
    two_optimizers_keep_their_gradients_apart();
    gradients_on_their_way_cannot_change();
    mpi_gets_no_memory_of_the_callers();
    lk_comm_free(comm);
    return 0;
}
