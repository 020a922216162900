/* Most kernels add up in an order that the data's size alone decides. A few are faster if the
 * thread count has a say, and give that up when the order is fixed. */
#ifndef LK_CPU_ORDER_H
#define LK_CPU_ORDER_H

#include "kernels/cpu/cpu.h"

/* What lk_fix_order finds in the module. */
LK_EXPORT void lk_cpu_fix_order(bool wanted);
bool lk_cpu_order_is_fixed(void);
/* Into how many parts to cut a sum: one for each thread, or in a fixed order a power of two that is
 * at most `most`, and at least 1. */
int64_t lk_cpu_parts(int64_t most);

#endif
