#include "kernels/cpu/order.h"

static _Atomic int fixed; /* how many callers want it */

LK_EXPORT void lk_cpu_fix_order(bool wanted) {
    fixed += wanted ? 1 : -1;
}

bool lk_cpu_order_is_fixed(void) {
    return fixed > 0;
}

int64_t lk_cpu_parts(int64_t most) {
    if (!lk_cpu_order_is_fixed())
        return lk_cpu_threads();
    int64_t parts = 1;
    while (2 * parts <= most)
        parts *= 2;
    return parts;
}
