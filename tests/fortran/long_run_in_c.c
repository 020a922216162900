/* The training of long_run.f90, through the C API. */
#include "lockstep/lockstep.h"

#include <sys/resource.h>

static lk_tensor *forward(void *context, lk_tensor *x) {
    lk_layer **layer = context;
    return lk_forward(layer[1], lk_tanh(lk_forward(layer[0], x)));
}

/* x is [batches, 5, 3] and y is [batches, 5, 2]. Overwrites y's first batch with predictions. */
int train_in_c(int steps, int batches, double *x, double *y) {
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    options.comm = lk_comm_self();
    lk_trainer *trainer = lk_trainer_new(3, (char *[]){"c", "--quiet", "--seed=3"}, &options);
    lk_layer *layer[2];
    layer[0] = lk_linear_layer(lk_trainer_model(trainer), "first", 3, 4);
    layer[1] = lk_linear_layer(lk_trainer_model(trainer), "second", 4, 2);
    lk_task task = LK_TASK;
    task.forward = forward;
    task.context = layer;
    task.replay = true;
    lk_trainer_start(trainer, &task);
    lk_pool *pool = lk_pool_new();
    lk_pool_enter(pool);
    for (int step = 0; step < steps; step++) {
        int64_t batch = step % batches;
        lk_trainer_feed(trainer, lk_from_data(LK_SHAPE(5, 3), LK_F64, x + 15 * batch),
                        lk_from_data(LK_SHAPE(5, 2), LK_F64, y + 10 * batch));
        lk_pool_clear(pool);
    }
    lk_read(forward(layer, lk_cast(lk_from_data(LK_SHAPE(5, 3), LK_F64, x), LK_F32)), LK_F64, y);
    lk_pool_free(pool);
    int exit_status = lk_trainer_finish(trainer);
    lk_comm_free(options.comm);
    return exit_status;
}

int peak_kilobytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (int)usage.ru_maxrss;
}
