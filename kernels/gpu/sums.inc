/* One pass of a sum (reduce.h), alone or after a chain. Both must give the same bits, so this is
 * compiled without contraction, as formulas.inc is. */
#ifdef __OPENCL_VERSION__
#pragma OPENCL FP_CONTRACT OFF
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

/* A thread's packs of x: `step` elements apart, each of at most `width` and cut off at `end`. */
typedef struct {
    int64_t first, end, step, width;
    int64_t result; /* where its team's sum goes, or -1 if another thread stores that */
} walk;

/* For inner = 1: a team walks along its chunk. */
LK_FUNCTION walk walk_along_row(lk_reduce_args p) {
    int64_t item = TEAM_INDEX(p.team), row = item / p.parts, first = item % p.parts * p.chunk;
    walk w = {row * p.n + first + TEAM_MEMBER(p.team) * LK_PACK,
              row < p.outer ? row * p.n + LK_LEAST(first + p.chunk, p.n) : 0, p.team * LK_PACK,
              LK_PACK, row < p.outer && TEAM_MEMBER(p.team) == 0 ? item : -1};
    return w;
}

/* Neighbouring threads take neighbouring packs of columns, so a team's members lie apart. */
LK_FUNCTION walk walk_down_columns(lk_reduce_args p) {
    int teams = LK_BLOCK / p.team, member = THREAD / teams;
    int64_t item = BLOCK_INDEX * teams + THREAD % teams, packs = (p.inner + LK_PACK - 1) / LK_PACK;
    int64_t line = item / packs, column = item % packs * LK_PACK;
    int64_t outer = line / p.parts, first = line % p.parts * p.chunk;
    walk w = {(outer * p.n + first + member) * p.inner + column,
              outer < p.outer ? (outer * p.n + LK_LEAST(first + p.chunk, p.n)) * p.inner : 0,
              p.team * p.inner, p.inner - column,
              outer < p.outer && member == 0 ? line * p.inner + column : -1};
    return w;
}

LK_FUNCTION pack sum_packs(walk w, array x) {
    pack sums = pack_of(0);
    for (int64_t at = w.first; at < w.end; at += w.step) {
        pack values = load_any_pack(x, at, 1, LK_LEAST(w.width, w.end - at));
        FOR_LANES (lane)
            sums.v[lane] = plus(sums.v[lane], values.v[lane]);
    }
    return sums;
}

/* Every thread must call these two. */
LK_FUNCTION void sum_along_row(lk_reduce_args p, walk w, array out, array x, LOCAL real *shared) {
    pack sums = sum_packs(w, x);
    real sum = 0;
    FOR_LANES (lane)
        sum = plus(sum, sums.v[lane]);
    LK_TEAM_REDUCE(shared, sum, p.team, plus);
    if (w.result >= 0)
        store_any(out, w.result,
                  finished(sum, p.scale, p.accumulate ? load_any(out, w.result) : 0));
}

LK_FUNCTION void sum_down_columns(lk_reduce_args p, walk w, array out, array x,
                                  LOCAL pack *shared) {
    int teams = LK_BLOCK / p.team, member = THREAD / teams;
    pack sums = sum_packs(w, x);
    for (int span = p.team / 2; span > 0; span /= 2) {
        if (member >= span && member < 2 * span)
            shared[THREAD] = sums;
        BARRIER();
        if (member < span)
            FOR_LANES (lane)
                sums.v[lane] = plus(sums.v[lane], shared[THREAD + span * teams].v[lane]);
    }
    if (w.result >= 0) {
        pack earlier = load_any_pack(out, w.result, 1, p.accumulate ? w.width : 0);
        FOR_LANES (lane)
            sums.v[lane] = finished(sums.v[lane], p.scale, earlier.v[lane]);
        store_any_pack(out, w.result, 1, w.width, sums);
    }
}
