/* Copies in bfloat16 of float32 spans on a GPU, for NCCL to sum in their place. The copying is done
 * by kernels on the compute stream. */
#ifndef LK_COMM_NARROWING_H
#define LK_COMM_NARROWING_H

#include "comm/transport.h"

/* Zero it first. Its buffers are reused after each lk_widen_all, so a steady step finds the same
 * ones, as a CUDA graph needs. */
typedef struct {
    struct lk_narrow_copy *copies;
    size_t count, capacity;
} lk_narrowing;

/* Sets a buffer aside for `wide`, and launches nothing. */
lk_status lk_narrowing_reserve(lk_narrowing *narrowing, const lk_transport *transport, lk_span wide,
                               void **buffer);
/* Fills such a buffer from its span. */
lk_status lk_narrow(const lk_narrowing *narrowing, const lk_transport *transport,
                    const void *buffer);
/* Copies all that are set aside back to their spans. */
lk_status lk_widen_all(lk_narrowing *narrowing, const lk_transport *transport);
void lk_narrowing_free(lk_narrowing *narrowing, const lk_transport *transport);

#endif
