/* Sums and extremes along the middle axis. */

#if REAL_IS_FLOAT
#define REVERSED(value) (-(value))
#define LOWEST ((real)(-INFINITY))
#else
#define REVERSED(value) (~(value))
#define LOWEST ((real)(REAL_IS(i64) ? INT64_MIN : 0))
#endif

/* Integers wrap. */
LK_FUNCTION real plus(real a, real b) {
#if REAL_IS_FLOAT
    return a + b;
#else
    return (real)((uint64_t)a + (uint64_t)b);
#endif
}

LK_FUNCTION real finished(real sum, lk_gpu_number scale, real earlier) {
#if REAL_IS_FLOAT
    return sum * real_of(scale) + earlier;
#else
    return sum;
#endif
}

/* For inner = 1: a team walks along its chunk. */
KERNEL(sum_rows, lk_reduce_args) {
    ARRAYS(out, x);
    SHARED real shared[LK_BLOCK];
    int64_t item = TEAM_INDEX(p.team), row = item / p.parts, first = item % p.parts * p.chunk;
    int64_t count = row < p.outer ? LK_LEAST(p.chunk, p.n - first) : 0;
    pack sums = pack_of(0);
    FOR_TEAM_PACKS (i, count, p.team) {
        pack values = load_any_pack(x, row * p.n + first + i, 1, count - i);
        FOR_LANES (lane)
            sums.v[lane] = plus(sums.v[lane], values.v[lane]);
    }
    real sum = 0;
    FOR_LANES (lane)
        sum = plus(sum, sums.v[lane]);
    LK_TEAM_REDUCE(shared, sum, p.team, plus);
    if (row < p.outer && TEAM_MEMBER(p.team) == 0)
        store_any(out, item, finished(sum, p.scale, p.accumulate ? load_any(out, item) : 0));
}

/* Neighbouring threads take neighbouring packs of columns, so a team's members lie apart. */
KERNEL(sum_columns, lk_reduce_args) {
    ARRAYS(out, x);
    SHARED pack shared[LK_BLOCK];
    int teams = LK_BLOCK / p.team, member = THREAD / teams;
    int64_t item = BLOCK_INDEX * teams + THREAD % teams, packs = (p.inner + LK_PACK - 1) / LK_PACK;
    int64_t line = item / packs, column = item % packs * LK_PACK, left = p.inner - column;
    int64_t outer = line / p.parts, first = line % p.parts * p.chunk;
    int64_t end = outer < p.outer ? LK_LEAST(first + p.chunk, p.n) : 0;
    pack sums = pack_of(0);
    for (int64_t row = first + member; row < end; row += p.team) {
        pack values = load_any_pack(x, (outer * p.n + row) * p.inner + column, 1, left);
        FOR_LANES (lane)
            sums.v[lane] = plus(sums.v[lane], values.v[lane]);
    }
    for (int span = p.team / 2; span > 0; span /= 2) {
        if (member >= span && member < 2 * span)
            shared[THREAD] = sums;
        BARRIER();
        if (member < span)
            FOR_LANES (lane)
                sums.v[lane] = plus(sums.v[lane], shared[THREAD + span * teams].v[lane]);
    }
    if (member == 0 && outer < p.outer) {
        int64_t at = line * p.inner + column;
        pack earlier = load_any_pack(out, at, 1, p.accumulate ? left : 0);
        FOR_LANES (lane)
            sums.v[lane] = finished(sums.v[lane], p.scale, earlier.v[lane]);
        store_any_pack(out, at, 1, left, sums);
    }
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
