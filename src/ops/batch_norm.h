/* What the layers and the communicator need of batch norm. */
#ifndef LK_OPS_BATCH_NORM_H
#define LK_OPS_BATCH_NORM_H

#include "lockstep/base.h"

/* batch_norm with activation(... + residual); `residual` is LK_NONE or has the shape of x. */
lk_tensor *lk_batch_norm_fused(lk_tensor *x, lk_tensor *const channel_tensors[4], double epsilon,
                               lk_tensor *residual, bool relu);

/* The ranks whose rows make one batch. With fewer than two, it is this rank's rows. */
typedef struct {
    struct lk_comm *comm;
    int rank, size;
    lk_status (*sum)(struct lk_comm *comm, lk_tensor *tensor); /* in place */
} lk_rank_group;

/* This thread's, which lk_share_statistics sets. */
lk_rank_group *lk_statistics_group(void);

#endif
