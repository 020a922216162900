/* The contracts of the optimizer kernels; math/update.h and .inc have their types and arithmetic.
 *
 * Weights and gradients are flat float32 or float64 buffers with one layout: a header
 * (lk_header_slot, then one float per segment that is nonzero if some rank used it), and then the
 * segments in order. The header and every segment are padded with zeros to a multiple of
 * LK_SEGMENT_ALIGNMENT. A segment is what this rank updates of a tensor; what others update may lie
 * between segments.
 *
 * sum_squares(squares; gradients, pieces):
 *   sets squares[slot] for each lk_norm_piece, adding in an order that depends on its count alone.
 *
 * plan_update(report [LK_REPORT_SLOTS], plans, steps [segments]; gradients, squares, segments):
 *   adds up the first `parameter_slots` squares, and apart from them the rest, which are of
 *   statistics, in a fixed order. Then it calls lk_report_step once and lk_plan_segment for every
 *   segment. `plans` holds an lk_segment_plan for each, and `segments` the bytes of lk_segment;
 *   `steps` is int64 and counts each segment's updates.
 *
 * update(weights, gradients, first?, second?; plans, segments):
 *   calls lk_update_element for the elements of active segments that lie in [begin, end), and
 *   zeroes all `gradients` there. Both bounds are aligned as segments are. In `first` and `second`,
 *   the optimizer's state, a segment starts at its `state_offset`; one left out reads as 0.
 */
#ifndef LK_CALLS_OPTIMIZER_H
#define LK_CALLS_OPTIMIZER_H

#include "kernels/backend.h"
#include "kernels/math/update.h"

typedef struct {
    lk_update_rule rule;
    int64_t begin, end, parameter_slots;
} lk_update_params;

static inline lk_two_floats lk_two_floats_of(double value) {
    float high = (float)value;
    return (lk_two_floats){high, isfinite(high) ? (float)(value - high) : 0};
}

static inline double lk_double_of(lk_two_floats value) {
    return (double)value.high + value.low;
}

#endif
