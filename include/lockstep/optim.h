/* Optimizers, with PyTorch's formulas, and learning-rate schedules. */
#ifndef LOCKSTEP_OPTIM_H
#define LOCKSTEP_OPTIM_H

#include "lockstep/comm.h"
#include "lockstep/nn.h"

LK_BEGIN_API

/* LK_MUON updates each parameter of two or more axes as a matrix [first axis, the others], with
 * Nesterov momentum that is orthogonalised. The rest get AdamW; see also lk_model_skip_muon.
 *
 * LK_LBFGS needs the same loss in every step, and a learning rate of 1. Each step judges one point
 * of its line search, and leaves the next one in the weights. End with a rate of 0, which leaves
 * the best point instead. */
typedef enum {
    LK_SGD,
    LK_ADAGRAD,
    LK_RMSPROP,
    LK_ADAM,
    LK_ADAMW,
    LK_MUON,
    LK_LBFGS
} lk_optimizer_kind;

typedef struct {
    size_t size;
    lk_optimizer_kind kind;
    double momentum;     /* SGD, RMSProp and Muon */
    double beta1, beta2; /* Adam; beta2 is also RMSProp's smoothing */
    double epsilon;
    double weight_decay; /* decoupled for AdamW and Muon, otherwise added to the gradient */
    /* The mean gradient over all ranks is scaled to at most this norm (0: off), and then each
     * element is clamped to [clip_min, clip_max]. */
    double clip_norm, clip_min, clip_max;
    lk_comm *comm;        /* NULL: this process alone */
    int64_t bucket_bytes; /* gradients travel in pieces of about this size; 0: automatic */
    bool shard;           /* each rank holds and updates its part of the state */
    /* If above 0, each step ends with average = decay * average + (1 - decay) * weights. */
    double ema_decay;
    /* Muon's step for a matrix is the learning rate times this factor, and times
     * sqrt(max(1, rows / columns)); or with `muon_matches_adamw`, 0.2 sqrt(max(rows, columns)). */
    double muon_lr_factor;
    bool muon_matches_adamw;
    bool bf16_exchange;    /* gradients are rounded to bfloat16 between nodes, and between GPUs */
    int64_t lbfgs_history; /* the moves that L-BFGS remembers */
} lk_optimizer_options;

/* PyTorch's defaults for `kind`, without decay or clipping. */
#define LK_OPTIMIZER_OPTIONS(which)                                                                \
    ((lk_optimizer_options){.size = sizeof(lk_optimizer_options),                                  \
                            .kind = (which),                                                       \
                            .momentum = (which) == LK_MUON ? 0.95 : 0,                             \
                            .beta1 = 0.9,                                                          \
                            .beta2 = (which) == LK_RMSPROP ? 0.99 : 0.999,                         \
                            .epsilon = (which) == LK_ADAGRAD ? 1e-10 : 1e-8,                       \
                            .clip_min = -__builtin_inf(),                                          \
                            .clip_max = __builtin_inf(),                                           \
                            .muon_lr_factor = 1,                                                   \
                            .lbfgs_history = 100})

typedef struct lk_optimizer lk_optimizer;

/* Collective. Gives every rank the weights of rank 0, and moves them into one buffer: handles
 * stay valid, but earlier views, pointers and graphs no longer follow them. The model must
 * outlive the optimizer. */
lk_optimizer *lk_optimizer_new(lk_model *model, const lk_optimizer_options *options);
void lk_optimizer_free(lk_optimizer *optimizer);

/* Adds one micro-batch to the coming step, and releases its activations. `loss` is a mean over
 * `rows` rows; if it comes from one of our losses, their own count of unmasked targets is used
 * instead. Setting `last` on a step's final micro-batch lets gradients travel while backward runs;
 * until lk_optimizer_step they cannot then be changed. A rank with no rows may skip the call. */
lk_status lk_optimizer_backward(lk_optimizer *optimizer, lk_tensor *loss, int64_t rows, bool last);

/* Collective. Takes the mean gradient over all ranks' targets, clips it, updates the weights and
 * zeroes the gradients. After plain lk_backward calls instead, ranks count equally. A parameter
 * that no rank used is left alone; if anything is NaN or infinite, all of them are. */
lk_status lk_optimizer_step(lk_optimizer *optimizer, double lr);

/* Collective. Exchanges the model's values with their moving average; a second call undoes it. */
lk_status lk_optimizer_swap_average(lk_optimizer *optimizer);

/* Owned by the optimizer. Later versions may add fields at the end. */
typedef struct {
    double loss, targets; /* the mean over all ranks, and what it is a mean of */
    double grad_norm;     /* before clipping */
    bool skipped;
} lk_step_result;
/* Describes the last step, until this is called again. Waits for the device. */
const lk_step_result *lk_optimizer_result(lk_optimizer *optimizer);

typedef enum {
    LK_SCHEDULE_CONSTANT,
    LK_SCHEDULE_COSINE, /* falls from 1 towards 0 */
    LK_SCHEDULE_LINEAR, /* likewise */
    LK_SCHEDULE_STEP,   /* falls tenfold at one half, and again at three quarters */
    LK_SCHEDULE_WSD,    /* stays at 1, and falls linearly over the last fifth of all steps */
} lk_schedule;

/* The factor on the learning rate at `step`, which counts from 1 to `steps`. It is step / warmup
 * during the warm-up, and follows `schedule` over the rest. */
double lk_schedule_factor(lk_schedule schedule, int64_t step, int64_t warmup, int64_t steps);

LK_END_API
#endif
