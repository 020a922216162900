/* A user's program. Each rank has one point of y = 2x + 1, so only together can they find it. */
#include <lockstep/lockstep.h>

#include <stdio.h>

#if defined NDEBUG || defined _GNU_SOURCE
#error "Lockstep's build settings have reached its user"
#endif

int main(void) {
    lk_comm *comm = lk_comm_world();
    lk_model *model = lk_model_new();
    lk_layer *line = lk_linear_layer(model, "line", 1, 1);
    lk_optimizer_options options = LK_OPTIMIZER_OPTIONS(LK_SGD);
    options.comm = comm;
    lk_optimizer *optimizer = lk_optimizer_new(model, &options);

    double at = lk_comm_rank(comm) ? 1 : -1;
    lk_tensor *x = lk_full(LK_SHAPE(1, 1), LK_F32, at);
    lk_tensor *y = lk_full(LK_SHAPE(1, 1), LK_F32, 2 * at + 1);
    for (int step = 0; step < 30; step++) {
        lk_optimizer_backward(optimizer, lk_mse(lk_forward(line, x), y, LK_NONE), 1, true);
        lk_optimizer_step(optimizer, 0.25);
    }
    if (lk_comm_rank(comm) == 0)
        printf("%d ranks: y = %.3f x + %.3f\n%s", lk_comm_size(comm),
               lk_item(lk_model_tensor(model, 0)), lk_item(lk_model_tensor(model, 1)), lk_error());
    lk_optimizer_free(optimizer);
    lk_model_free(model);
    lk_comm_free(comm);
    return lk_error_status();
}
