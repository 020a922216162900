/* Runs a path's proof; see paths.h. */
#ifndef LK_GPU_TRIAL_H
#define LK_GPU_TRIAL_H

#include "kernels/gpu/paths.h"

enum { LK_GPU_OBJECTION_BYTES = 240 };

/* Computes the case by `path` and by `portable`. `objection` is left empty if they agree, and
 * otherwise says what `path` did, as in "refused: ...". */
lk_fault lk_gpu_try_path(lk_gpu *gpu, const lk_gpu_op *op, const lk_gpu_trial *trial,
                         const lk_gpu_path *path, const lk_gpu_path *portable,
                         char objection[LK_GPU_OBJECTION_BYTES]);

#endif
