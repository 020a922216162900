/* Inside the optimizer. kernels/calls/optimizer.h has the layout of its flat buffers. */
#ifndef LK_OPTIM_OPTIMIZER_H
#define LK_OPTIM_OPTIMIZER_H

#include "comm/reducer.h"
#include "kernels/calls/optimizer.h"
#include "lockstep/optim.h"
#include "src/nn/model.h"
#include "src/optim/exact_sum.h"
#include "src/optim/layout.h"
#include "src/optim/lbfgs.h"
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
    lk_dtype dtype; /* of the buffers, the state and the report */
    size_t element; /* its bytes */
    lk_pool pool;

    /* See layout.h. Lengths are in elements. */
    lk_team sharers;    /* who divides the state and the update; perhaps this rank alone */
    bool scatters;      /* each of them gets only its parts of the summed gradients */
    bool divides_model; /* they divide the weights and the gradients too */
    lk_team replicas;   /* the ranks whose gradient buffers hold the same elements */
    lk_share *share;    /* for each tensor of the model */
    size_t share_count;
    int64_t front, length, state_length;
    int64_t narrow_from;  /* 0 without bf16_exchange; the header and the statistics lie before it */
    size_t *front_bounds; /* among the sharers */

    /* One segment for each statistic and each parameter that is not frozen. */
    int64_t segment_count;
    lk_segment *segment;
    lk_tensor **tensor;

    lk_tensor *weights, *gradients;
    lk_tensor *first, *second; /* the state; LK_NONE where the rule has none */
    lk_tensor *average;        /* likewise: the weights' moving average */
    lk_tensor *pieces, *squares;
    int64_t parameter_slots;
    lk_muon *muon;
    lk_lbfgs *lbfgs;
    lk_tensor *table, *plans, *steps, *report;
    lk_step_result result; /* the report, as lk_optimizer_result last read it */

    /* This rank's requests, then a flag per segment for whether it used that. */
    float *control, *control_on_device;
    lk_tensor *control_tensor, *header_control, *header_targets;

    lk_reducer reducer;
    lk_division *division; /* the divided tensors that lie whole in the buffers */
    size_t division_count;
    int *unfinished;  /* per bucket: parameters that backward has yet to finish */
    int ready;        /* buckets with none */
    bool overlapping; /* the running backward pass is the step's last */
    bool weighted;    /* the step's passes have counted their targets */
    bool cut_short;   /* an exchange has failed */
    bool warned_of_loss;

    /* Adds up the replicas' gradients from `sum_begin` on, where the reducer does not. */
    lk_exact_sum *sum;
    int64_t sum_begin;
    size_t *sum_bounds;
    lk_exact_sum *exact; /* `sum` under --exact, and otherwise NULL */
};

/* Before the first step. Every micro-batch must then go through `exact`. */
lk_status lk_optimizer_make_exact(lk_optimizer *optimizer);
lk_status lk_optimizer_reset_average(lk_optimizer *optimizer);
/* Lets the transport make progress during this thread's kernels, until the hook is cleared. */
void lk_overlap_kernels(const lk_optimizer *optimizer);

/* The bytes on each rank's device. Collective, unless the model has an optimizer. */
typedef struct {
    double weights, gradients, state;
    bool is_divided;
} lk_optimizer_memory;
lk_optimizer_memory lk_optimizer_memory_for(const lk_model *model, const lk_optimizer_options *o);

/* lk_optimizer_backward in two parts: the first sets what holds for this pass alone, and the
 * second launches the work and may be recorded. */
void lk_optimizer_begin_pass(lk_optimizer *optimizer, bool last);
lk_status lk_optimizer_differentiate(lk_optimizer *optimizer, lk_tensor *loss, int64_t rows);
/* one_mean.c. For a loss that is one of several parts of its batch. */
void lk_warn_unless_one_mean(lk_optimizer *optimizer, const lk_tensor *loss);

/* lk_optimizer_step in two parts. `control[0]` to `control[LK_REQUESTS - 1]` travel along. */
lk_status lk_optimizer_reduce(lk_optimizer *optimizer);
lk_status lk_optimizer_update(lk_optimizer *optimizer, double lr);
lk_step_result lk_step_result_of(const double report[LK_REPORT_SLOTS]);

#endif
