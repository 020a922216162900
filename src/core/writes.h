/* Notices values that change between an op and its backward pass. A storage that some node uses
 * remembers the last few regions that calls such as lk_assign have overwritten, and when. A write
 * through a pointer is not seen. */
#ifndef LK_CORE_WRITES_H
#define LK_CORE_WRITES_H

#include "src/core/tensor.h"

/* A moment: later than every write so far, and earlier than every one to come. Never the same. */
uint64_t lk_next_moment(void);

/* Fails if the storage, which may be NULL, is sealed. */
lk_status lk_check_unsealed(const char *call, const lk_storage *storage);
/* For a call that is about to overwrite the values of `tensor`. */
lk_status lk_begin_write(const char *call, const lk_tensor *tensor);
/* The call that has overwritten some of `view`, which lies in `storage`, after `moment`; or NULL.
 */
const char *lk_overwriter(const lk_storage *storage, const lk_view *view, uint64_t moment);
/* The error for that. `name` is the tensor's, or NULL. */
lk_status lk_fail_overwritten(const char *name, lk_shape shape, const char *overwriter);

/* For two views of one storage. Different columns of a matrix do not. */
bool lk_views_may_overlap(const lk_view *a, const lk_view *b);

#endif
