/* Sums and extremes along the middle axis. */
#include "kernels/gpu/sums.inc"

#if REAL_IS_FLOAT
#define REVERSED(value) (-(value))
#define LOWEST ((real)(-INFINITY))
#else
#define REVERSED(value) (~(value))
#define LOWEST ((real)(REAL_IS(i64) ? INT64_MIN : 0))
#endif

KERNEL(sum_rows, lk_reduce_args) {
    ARRAYS(out, x);
    SHARED real shared[LK_BLOCK];
    sum_along_row(p, walk_along_row(p), out, x, shared);
}

KERNEL(sum_columns, lk_reduce_args) {
    ARRAYS(out, x);
    SHARED pack shared[LK_BLOCK];
    sum_down_columns(p, walk_down_columns(p), out, x, shared);
}

LK_FUNCTION bool beats(real value, real best) {
    return value > best || (value != value && best == best);
}

/* The least is the greatest in reversed order. After the first pass, `origin` says where each of
 * x's elements came from. */
KERNEL(extreme, lk_reduce_args) {
    ARRAYS(out, out_index, x, origin);
    SHARED real shared[LK_BLOCK];
    SHARED int64_t shared_places[LK_BLOCK];
    int64_t item = TEAM_INDEX(p.team), line = item / p.inner, outer = line / p.parts;
    int64_t first = line % p.parts * p.chunk, start = outer * p.n * p.inner + item % p.inner;
    int64_t end = outer < p.outer ? LK_LEAST(first + p.chunk, p.n) : 0, place = INT64_MAX;
    real own = LOWEST;
    for (int64_t row = first + TEAM_MEMBER(p.team); row < end; row += p.team) {
        real value = load_any(x, start + row * p.inner);
        value = p.least ? REVERSED(value) : value;
        if (place == INT64_MAX || beats(value, own))
            own = value, place = row;
    }
    real best = team_max(shared, own, p.team);
    place = beats(best, own) ? INT64_MAX : place;
    LK_TEAM_REDUCE(shared_places, place, p.team, LK_LEAST);
    if (outer < p.outer && TEAM_MEMBER(p.team) == 0) {
        if (given(out))
            store_any(out, item, p.least ? REVERSED(best) : best);
        GLOBAL int64_t *places = AS(int64_t, out_index);
        if (given(out_index))
            places[item] = given(origin) ? AS(int64_t, origin)[start + place * p.inner] : place;
    }
}

#undef REVERSED
#undef LOWEST
