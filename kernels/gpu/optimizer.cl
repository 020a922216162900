/* The optimizer's two passes over the flat buffers. No pack straddles two segments. */
#define TYPED(name) name
#include "kernels/math/update.inc"
#undef TYPED

/* The last segment that starts at or before `place`, or -1 in the header. It is not before `low`,
 * and mostly is `low`. */
LK_FUNCTION int64_t segment_at(array table, int64_t count, int64_t place, int64_t low) {
    for (int64_t high = count, probe = low + 1; high - low > 1; probe = (low + high) / 2) {
        if (AS(lk_segment, table)[probe].offset <= place)
            low = probe;
        else
            high = probe;
    }
    return low;
}

/* A block for each piece. */
KERNEL(sum_squares, lk_optimizer_args) {
    ARRAYS(squares, gradients, pieces);
    SHARED real shared[LK_BLOCK];
    lk_norm_piece piece = AS(lk_norm_piece, pieces)[BLOCK_INDEX];
    real sum = 0;
    for (int64_t i = THREAD * LK_PACK; i < piece.count; i += LK_BLOCK * LK_PACK) {
        pack values = load_pack(gradients, piece.offset + i, LK_PACK);
        FOR_LANES (lane)
            sum += values.v[lane] * values.v[lane];
    }
    sum = team_sum(shared, sum, LK_BLOCK);
    if (THREAD == 0)
        AS(real, squares)[piece.slot] = sum;
}

/* One block. */
KERNEL(plan_update, lk_optimizer_args) {
    ARRAYS(report, plans, steps, gradients, squares, segments);
    SHARED real shared[LK_BLOCK];
    real parameters = 0, statistics = 0;
    FOR_EACH (slot, p.slots) {
        if (slot < p.parameter_slots)
            parameters += AS(real, squares)[slot];
        else
            statistics += AS(real, squares)[slot];
    }
    parameters = team_sum(shared, parameters, LK_BLOCK);
    statistics = team_sum(shared, statistics, LK_BLOCK);

    GLOBAL real *flat = AS(real, gradients);
    lk_step_report step = lk_report_step(p.rule, parameters, statistics, flat[LK_HEADER_LOSS],
                                         flat[LK_HEADER_TARGETS], flat[LK_HEADER_FAILED]);
    if (THREAD < LK_HEADER_SLOTS)
        AS(real, report)[THREAD] = flat[THREAD];
    if (THREAD == 0) {
        AS(real, report)[LK_REPORT_NORM] = step.norm;
        AS(real, report)[LK_REPORT_SCALE] = step.scale;
        AS(real, report)[LK_REPORT_APPLIED] = (real)step.applied;
    }
    FOR_EACH (s, p.segments) {
        lk_segment segment = AS(lk_segment, segments)[s];
        real used =
            flat[segment.is_statistic ? segment.offset + segment.count : LK_HEADER_SLOTS + s];
        lk_segment_plan plan = lk_plan_segment(p.rule, step, segment, used, AS(int64_t, steps)[s]);
        AS(lk_segment_plan, plans)[s] = plan;
        AS(int64_t, steps)[s] += plan.active != 0;
    }
}

KERNEL(update, lk_optimizer_args) {
    ARRAYS(weights, gradients, first, second, plans, segments);
    const pack zeros = {{0}};
    int64_t s = -1, start = p.begin + BLOCK_INDEX * LK_OPTIMIZER_CHUNK;
    for (int64_t i = start + THREAD * LK_PACK; i < LK_LEAST(start + LK_OPTIMIZER_CHUNK, p.end);
         i += LK_BLOCK * LK_PACK) {
        s = segment_at(segments, p.segments, i, s);
        int64_t into = s < 0 ? 0 : i - AS(lk_segment, segments)[s].offset;
        int64_t left = s < 0 ? 0 : AS(lk_segment, segments)[s].count - into;
        if (left > 0 && AS(lk_segment_plan, plans)[s].active != 0) {
            lk_segment_plan plan = AS(lk_segment_plan, plans)[s];
            int64_t state = AS(lk_segment, segments)[s].state_offset + into;
            pack g = load_pack(gradients, i, left), w = load_pack(weights, i, left);
            pack m = given(first) ? load_pack(first, state, left) : zeros;
            pack v = given(second) ? load_pack(second, state, left) : zeros;
            FOR_LANES (lane)
                lk_update_element(p.rule, plan, g.v[lane], &w.v[lane], &m.v[lane], &v.v[lane]);
            store_pack(weights, i, left, w);
            if (given(first))
                store_pack(first, state, left, m);
            if (given(second))
                store_pack(second, state, left, v);
        }
        store_pack(gradients, i, LK_PACK, zeros);
    }
}
