/* The contracts of the two optimizer kernels; math/update.h has their types and arithmetic.
 *
 * Weights and gradients are flat float32 buffers with one layout: a header (lk_header_slot, then
 * one float per segment that is nonzero if some rank used it), and then the segments in order.
 * The header and every segment are padded with zeros to a multiple of LK_SEGMENT_ALIGNMENT.
 *
 * plan_update(report [LK_REPORT_SLOTS], plans, steps [segments]; gradients, segments):
 *   sums the squares of the parameters' gradients, and apart from them those of the statistics,
 *   in an order that depends on the layout alone. Then it calls lk_report_step once and
 *   lk_plan_segment for every segment. `plans` and `segments` are the bytes of arrays of
 *   lk_segment_plan and lk_segment; `steps` is int64 and counts each segment's updates.
 *
 * update(weights, gradients, first?, second?; plans, segments):
 *   calls lk_update_element for the elements of active segments that lie in [begin, end), and
 *   zeroes all of `gradients`, header included. `first` and `second` are the optimizer's state for
 *   [begin, end) alone; one that is left out reads as 0. Both bounds are aligned as segments are.
 */
#ifndef LK_CALLS_OPTIMIZER_H
#define LK_CALLS_OPTIMIZER_H

#include "kernels/backend.h"
#include "kernels/math/update.h"

typedef struct {
    lk_update_rule rule;
    int64_t begin, end;
} lk_update_params;

#endif
