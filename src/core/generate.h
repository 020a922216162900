/* Tensors whose values the host works out, a block at a time. */
#ifndef LK_CORE_GENERATE_H
#define LK_CORE_GENERATE_H

#include "src/core/tensor.h"

typedef void lk_generator(void *context, int64_t first, int64_t count, double *values);

/* `tensor` is contiguous. Never recorded. */
lk_status lk_generate_into(lk_tensor *tensor, lk_generator *generator, void *context);
/* On the current device. A large one is deferred: it keeps a copy of the context, and gets memory
 * and values only in lk_check_values. So a model too large to fit is built, and refused, at once.
 */
lk_tensor *lk_generate(lk_shape shape, lk_dtype dtype, lk_generator *generator, void *context,
                       size_t context_bytes);
/* For a deferred tensor, which has no views. Leave the values out if all are about to be written.
 */
lk_status lk_realize(const lk_tensor *tensor, bool with_values);

/* While this thread builds a model that no rank may hold whole, more is deferred: lk_full,
 * lk_assign of one deferred tensor to another, and a GPU's memory. */
void lk_set_lazy(bool lazy);
bool lk_would_defer(lk_shape shape);
bool lk_can_assign_lazily(const lk_tensor *target, const lk_tensor *source);
lk_status lk_assign_lazily(lk_tensor *target, const lk_tensor *source);
/* Makes a deferred tensor get its values from `load`, which is given a copy of the context. */
typedef lk_status lk_loader(lk_tensor *tensor, const void *context);
lk_status lk_load_lazily(lk_tensor *tensor, lk_loader *load, const void *context, size_t bytes);

/* A replay must give what running a task's code again would. While this is set, recorded draws are
 * repeated by each replay, and it notes what the code did. Returns the old one, or NULL. */
typedef struct {
    bool drew;
    bool copied_data; /* with lk_from_data, which a replay cannot repeat */
} lk_fresh_values;
lk_fresh_values *lk_watch_fresh_values(lk_fresh_values *fresh);
/* The one that is set, if a task's own code is being recorded; otherwise NULL. */
lk_fresh_values *lk_watched_fresh_values(void);

#endif
