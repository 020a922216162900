/* Batch norm over three ranks that hold {0, 2}, nothing and {10, 12}: mean 6, variance 26.
 * Usage: shared_batch_norm DEVICE */
#include "lockstep/lockstep.h"
#include "tests/support/ranks.h"

#include <math.h>

static bool near(double value, double expected) {
    return fabs(value - expected) < 1e-5;
}

int main(int argc, char **argv) {
    static const double values[3][2] = {{0, 2}, {0}, {10, 12}};
    lk_comm *comm = lk_comm_world();
    REQUIRE(argc == 2 && lk_comm_size(comm) == 3);
    REQUIRE_OK(lk_use_device(lk_comm_device(comm, argv[1])));
    int rank = lk_comm_rank(comm);
    int64_t rows = rank == 1 ? 0 : 2;

    lk_model *model = lk_model_new();
    lk_layer *norm = lk_batch_norm_layer(model, "norm", 1);
    lk_optimizer_options options = LK_OPTIMIZER_OPTIONS(LK_SGD);
    options.comm = comm;
    lk_optimizer *optimizer = lk_optimizer_new(model, &options);

    lk_tensor *x = lk_empty(LK_SHAPE(rows, 1), LK_F32);
    REQUIRE_OK(lk_write(lk_set_requires_grad(x, true), LK_F64, values[rank]));
    lk_share_statistics(comm);
    lk_tensor *y = lk_forward(norm, x);
    /* The gradient of rank 0's two results alone, whose normalised values sum to -10 / sqrt(26). */
    REQUIRE_OK(lk_backward_from(y, lk_full(lk_shape_of(y), LK_F32, rank == 0), 0));
    for (int64_t row = 0; row < rows; row++) {
        double deviation = values[rank][row] - 6, upstream = rank == 0;
        double expected = (upstream - (2 - deviation * 10 / 26) / 4) / sqrt(26);
        REQUIRE(near(lk_get(y, (int64_t[]){row, 0}), deviation / sqrt(26)));
        REQUIRE(near(lk_get(lk_grad(x), (int64_t[]){row, 0}), expected));
    }

    REQUIRE_OK(lk_optimizer_step(optimizer, 0));
    REQUIRE(near(lk_item(lk_model_find(model, "norm.running_mean")), 0.1 * 6));
    REQUIRE(near(lk_item(lk_model_find(model, "norm.running_var")), 0.9 + 0.1 * 26 * 4 / 3));
    lk_optimizer_free(optimizer);
    lk_model_free(model);
    lk_comm_free(comm);
    return 0;
}
