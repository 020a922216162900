#include "kernels/cpu/spans.inc"

LK_INLINE real TYPED(sigmoid)(real x) {
    real small = sizeof(real) == 4 ? lk_bounded_exp(-fabs(x)) : exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

static void TYPED(forward)(void *context, int64_t begin, int64_t end) {
    const lk_view *arg = ((const lk_call *)context)->arg;
    real spare[2][CHUNK];
    for (int64_t first = begin * CHUNK; first < end * CHUNK; first += CHUNK) {
        int64_t count = lk_least(CHUNK, arg[Y].shape[0] - first);
        const real *gate = TYPED(open_span)(&arg[GATE], first, count, spare[0], true);
        const real *up = TYPED(open_span)(&arg[UP], first, count, spare[1], true);
        real *y = TYPED(open_span)(&arg[Y], first, count, spare[0], false);
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            y[i] = gate[i] * TYPED(sigmoid)(gate[i]) * up[i];
        TYPED(close_span)(&arg[Y], first, count, y);
    }
}

static void TYPED(backward)(void *context, int64_t begin, int64_t end) {
    const lk_view *arg = ((const lk_call *)context)->arg;
    real spare[3][CHUNK];
    for (int64_t first = begin * CHUNK; first < end * CHUNK; first += CHUNK) {
        int64_t count = lk_least(CHUNK, arg[GRAD_DY].shape[0] - first);
        const real *gate = TYPED(open_span)(&arg[GRAD_GATE], first, count, spare[0], true);
        const real *up = TYPED(open_span)(&arg[GRAD_UP], first, count, spare[1], true);
        const real *dy = TYPED(open_span)(&arg[GRAD_DY], first, count, spare[2], true);
        real *dgate = TYPED(open_span)(&arg[GRAD_DGATE], first, count, spare[0], false);
        real *dup = TYPED(open_span)(&arg[GRAD_DUP], first, count, spare[1], false);
#pragma omp simd
        for (int64_t i = 0; i < count; i++) {
            real x = gate[i], open = TYPED(sigmoid)(x), passed = dy[i] * open;
            dgate[i] = passed * up[i] * (1 + x * (1 - open));
            dup[i] = passed * x;
        }
        TYPED(close_span)(&arg[GRAD_DGATE], first, count, dgate);
        TYPED(close_span)(&arg[GRAD_DUP], first, count, dup);
    }
}
