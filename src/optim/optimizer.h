/* Inside the optimizer. kernels/calls/optimizer.h has the layout of its flat buffers. */
#ifndef LK_OPTIM_OPTIMIZER_H
#define LK_OPTIM_OPTIMIZER_H

#include "comm/reducer.h"
#include "kernels/calls/optimizer.h"
#include "lockstep/optim.h"
#include "src/nn/model.h"
#include "src/optim/exact_sum.h"
#include "src/optim/muon.h"

/* The header slots from LK_HEADER_STOP on, which the host sets. */
enum { LK_REQUESTS = LK_HEADER_SLOTS - LK_HEADER_STOP };

struct lk_optimizer {
    lk_optimizer_options options; /* with a communicator, perhaps `own_comm` */
    lk_comm *own_comm;
    lk_model *model;
    lk_device *device;
    lk_transport *transport;
    int ranks;
    lk_pool pool;

    /* One segment for each statistic and each parameter that is not frozen. */
    int64_t segment_count;
    lk_segment *segment;
    lk_tensor **tensor;

    lk_tensor *weights, *gradients;
    size_t *shard_bounds;      /* bytes, per rank */
    int64_t begin, end;        /* the elements that this rank updates */
    lk_tensor *first, *second; /* its state for them; LK_NONE where the rule has none */
    lk_tensor *average;        /* likewise: their moving average */
    lk_tensor *own_weights;    /* a view of them */
    lk_muon *muon;
    lk_tensor *table, *plans, *steps, *report;
    lk_step_result result; /* the report, as lk_optimizer_result last read it */

    /* This rank's requests, then a flag per segment for whether it used that. */
    float *control, *control_on_device;
    lk_tensor *control_tensor, *header_control, *header_targets;

    lk_reducer reducer;
    int *unfinished;  /* per bucket: parameters that backward has yet to finish */
    int ready;        /* buckets with none */
    bool overlapping; /* the running backward pass is the step's last */
    bool weighted;    /* the step's passes have counted their targets */
    bool cut_short;   /* an exchange has failed */
    bool warned_of_loss;
    lk_exact_sum *exact;
};

/* The bytes on each rank's device. */
typedef struct {
    double weights, gradients, state;
} lk_optimizer_memory;
lk_optimizer_memory lk_optimizer_memory_for(const lk_model *model, const lk_optimizer_options *o);

/* lk_optimizer_backward in two parts: the first sets what holds for this pass alone, and the
 * second launches the work and may be recorded. */
void lk_optimizer_begin_pass(lk_optimizer *optimizer, bool last);
lk_status lk_optimizer_differentiate(lk_optimizer *optimizer, lk_tensor *loss, int64_t rows);
/* one_mean.c. For a loss that is one of several parts of its batch. */
void lk_warn_unless_one_mean(lk_optimizer *optimizer, const lk_tensor *loss);
/* One float32 element each: the sum that `loss` is the mean of, and the number of its terms. */
lk_status lk_loss_total(lk_tensor *loss, int64_t rows, lk_tensor **total, lk_tensor **targets);

/* lk_optimizer_step in two parts. `control[0]` to `control[LK_REQUESTS - 1]` travel along. */
lk_status lk_optimizer_reduce(lk_optimizer *optimizer);
lk_status lk_optimizer_update(lk_optimizer *optimizer, double lr);
lk_step_result lk_step_result_of(const float report[LK_REPORT_SLOTS]);

/* Collective. Copies one segment's part of `state` (first, second or average) to or from
 * `values`, which hold the whole segment. Reading fills them on rank 0; writing takes them from
 * every rank. */
lk_status lk_optimizer_read_state(lk_optimizer *optimizer, lk_tensor *state, int64_t segment,
                                  float *values);
lk_status lk_optimizer_write_state(lk_optimizer *optimizer, lk_tensor *state, int64_t segment,
                                   const float *values);

#endif
