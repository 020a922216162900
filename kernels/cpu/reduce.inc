/* The reduce kernel for one compute type. A work item is up to BLOCK columns of one outer index. */

#if IS_FLOAT
#define partial real
#else
#define partial uint64_t /* wraps */
#endif

/* `count` elements of x from `offset` on, converted into `block` if they have to be. */
static const real *TYPED(fetch)(source *input, int64_t offset, int64_t count, real *block) {
    const lk_view *x = input->x;
    if (input->chain)
        make_ready(input, offset, count);
    const char *from = (char *)lk_address(x) + (size_t)offset * lk_element_size(x->dtype);
    if (x->dtype == REAL_DTYPE)
        return (const real *)from;
    TYPED(lk_load)(block, from, x->dtype, 1, count);
    return block;
}

/* Short runs are summed in `partial`, which vectorises, and their sums in `wide`. */
static void TYPED(sum)(source *input, tile at, wide *totals) {
    enum { LANES = 32, ROWS = 32 };
    int64_t n = input->x->shape[1], inner = input->x->shape[2];
    real block[BLOCK];
    for (int64_t i = 0; i < at.columns; i++)
        totals[i] = 0;
    for (int64_t first = 0; inner == 1 && first < n; first += BLOCK) {
        int64_t count = lk_least(BLOCK, n - first), i = 0;
        const real *values = TYPED(fetch)(input, at.input + first, count, block);
        partial lanes[LANES] = {0};
        for (; i + LANES <= count; i += LANES)
            for (int lane = 0; lane < LANES; lane++)
                lanes[lane] += values[i + lane];
        for (int lane = 0; count >= LANES && lane < LANES; lane++)
            totals[0] += lanes[lane];
        for (; i < count; i++)
            totals[0] += values[i];
    }
    for (int64_t first = 0; inner > 1 && first < n; first += ROWS) {
        partial sums[BLOCK];
        memset(sums, 0, (size_t)at.columns * sizeof *sums);
        for (int64_t row = first; row < lk_least(first + ROWS, n); row++) {
            const real *values = TYPED(fetch)(input, at.input + row * inner, at.columns, block);
#pragma omp simd
            for (int64_t i = 0; i < at.columns; i++)
                sums[i] += values[i];
        }
        for (int64_t i = 0; i < at.columns; i++)
            totals[i] += sums[i];
    }
}

static inline bool TYPED(beats)(real value, real best, bool greatest) {
#if IS_FLOAT
    if (isnan(value) || isnan(best))
        return !isnan(best);
#endif
    return greatest ? value > best : value < best;
}

/* False if none beats `best`: a vector test that spares most blocks of a long line the search. */
static bool TYPED(may_beat)(const real *values, int64_t count, real best, bool greatest) {
    int64_t beaten = 0;
    for (int64_t i = 0; i < count; i++)
        beaten |= greatest ? !(values[i] <= best) : !(values[i] >= best);
    return beaten;
}

static void TYPED(extreme)(source *input, tile at, bool greatest, real *best, int64_t *where) {
    int64_t n = input->x->shape[1], inner = input->x->shape[2],
            rows_at_once = inner == 1 ? BLOCK : 1;
    real block[BLOCK];
    for (int64_t first = 0; first < n; first += rows_at_once) {
        int64_t rows = lk_least(rows_at_once, n - first);
        const real *values =
            TYPED(fetch)(input, at.input + first * inner, rows * at.columns, block);
        if (inner == 1 && first > 0 && !TYPED(may_beat)(values, rows, best[0], greatest))
            continue;
        for (int64_t row = first; row < first + rows; row++)
            for (int64_t i = 0; i < at.columns; i++, values++)
                if (row == 0 || TYPED(beats)(*values, best[i], greatest)) {
                    best[i] = *values;
                    where[i] = row;
                }
    }
}

static void TYPED(reduce_tiles)(void *context, int64_t begin, int64_t end) {
    const reduce_job *job = context;
    const lk_call *call = &job->reduce;
    const lk_reduce_params *params = call->params;
    const lk_view *out = &call->arg[0], *x = &call->arg[1];
    int64_t per_outer = x->shape[1] * x->shape[2];
    source input = {x, job->chain, begin * per_outer, end * per_outer};
    for (int64_t item = begin; item < end; item++) {
        tile at = tile_at(x, item);
        void *target = (char *)lk_address(out) + (size_t)at.output * lk_element_size(out->dtype);
        real results[BLOCK];
        if (params->kind == LK_REDUCE_SUM) {
            wide totals[BLOCK];
            TYPED(sum)(&input, at, totals);
            bool adds = IS_FLOAT && params->accumulate;
            if (adds)
                TYPED(lk_load)(results, target, out->dtype, 1, at.columns);
            for (int64_t i = 0; i < at.columns; i++)
                results[i] = (real)(totals[i] * (wide)(IS_FLOAT ? params->scale : 1) +
                                    (wide)(adds ? results[i] : 0));
        } else {
            int64_t where[BLOCK];
            bool greatest = params->kind == LK_REDUCE_MAX || params->kind == LK_REDUCE_ARGMAX;
            TYPED(extreme)(&input, at, greatest, results, where);
            if (params->kind >= LK_REDUCE_ARGMAX) {
                lk_store_i64(target, where, out->dtype, 1, at.columns);
                continue;
            }
        }
        TYPED(lk_store)(target, results, out->dtype, 1, at.columns);
    }
}

#undef partial
