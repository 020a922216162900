/* Reading and adding at indices. */

#define INDEX_AT(outer, j, column)                                                                 \
    load_index(index,                                                                              \
               (outer)*p.index_stride[0] + (j)*p.index_stride[1] + (column)*p.index_stride[2])

LK_FUNCTION bool check_index(array faults, int64_t value, int64_t limit) {
    bool inside = value >= 0 && value < limit;
    if (!inside)
        report_index(faults, LK_GPU_BAD_INDEX, value, limit);
    return inside;
}

#if REAL_IS(f32) /* it moves bytes, so one copy serves every dtype */
KERNEL(gather, lk_gather_args) {
    ARRAYS(out, x, index, faults);
    FOR_EACH (to, p.outer * p.m * p.inner) {
        int64_t row = to / p.inner, column = to % p.inner, outer = row / p.m;
        int64_t chosen = INDEX_AT(outer, row % p.m, column);
        if (!check_index(faults, chosen, p.n))
            continue;
        int64_t from = (outer * p.n + chosen) * p.inner + column;
        if (p.unit == 16)
            AS(uint4, out)[to] = AS(uint4, x)[from];
        else if (p.unit == 8)
            AS(uint64_t, out)[to] = AS(uint64_t, x)[from];
        else if (p.unit == 4)
            AS(uint32_t, out)[to] = AS(uint32_t, x)[from];
        else if (p.unit == 2)
            AS(uint16_t, out)[to] = AS(uint16_t, x)[from];
        else
            AS(uint8_t, out)[to] = AS(uint8_t, x)[from];
    }
}
#endif

/* For many short columns: a thread has one to itself. */
KERNEL(scatter_by_column, lk_gather_args) {
    ARRAYS(out, values, index, faults);
    FOR_EACH (item, p.outer * p.inner) {
        int64_t outer = item / p.inner, column = item % p.inner;
        for (int64_t j = 0; j < p.m; j++) {
            int64_t chosen = INDEX_AT(outer, j, column);
            if (!check_index(faults, chosen, p.n))
                continue;
            int64_t to = (outer * p.n + chosen) * p.inner + column;
            store(out, to, load(out, to) + load(values, (outer * p.m + j) * p.inner + column));
        }
    }
}

/* For long columns, as in an embedding's gradient. A block owns the rows of `out` whose number is
 * its own modulo `owners`. It marks the indices that name them, one bit each, and then adds those
 * values in order, which needs neither atomics nor a sort. */
KERNEL(scatter_by_owner, lk_gather_args) {
    ARRAYS(out, values, index, faults);
    SHARED uint32_t marks[LK_BLOCK];
    int64_t owner = BLOCK_INDEX % p.owners, strip = BLOCK_INDEX / p.owners;
    int64_t strips = (p.inner + p.width - 1) / p.width;
    int64_t outer = strip / strips, first = strip % strips * p.width;
    int64_t column = first + THREAD * LK_PACK, left = LK_LEAST(first + p.width, p.inner) - column;
    int64_t held = -1; /* the place in `out` that `sums` belongs to */
    pack sums = pack_of(0);

    for (int64_t done = 0; done < p.m; done += LK_BLOCK * 32) {
        uint32_t own = 0;
        for (int64_t bit = 0, j = done + THREAD * 32; bit < 32 && j < p.m; bit++, j++) {
            int64_t chosen = INDEX_AT(outer, j, first);
            if ((chosen & (p.owners - 1)) == owner && check_index(faults, chosen, p.n))
                own |= 1u << bit;
        }
        marks[THREAD] = own;
        BARRIER();
        for (int word = 0; left > 0 && word < LK_BLOCK && done + word * 32 < p.m; word++) {
            int64_t j = done + word * 32;
            for (uint32_t bits = marks[word]; bits; bits >>= 1, j++) {
                if (!(bits & 1))
                    continue;
                pack terms = load_pack(values, (outer * p.m + j) * p.inner + column, left);
                int64_t to = (outer * p.n + INDEX_AT(outer, j, first)) * p.inner + column;
                if (to != held) {
                    if (held >= 0)
                        store_pack(out, held, left, sums);
                    held = to;
                    sums = load_pack(out, held, left);
                }
                FOR_LANES (lane)
                    sums.v[lane] += terms.v[lane];
            }
        }
        BARRIER();
    }
    if (held >= 0)
        store_pack(out, held, left, sums);
}

#undef INDEX_AT
