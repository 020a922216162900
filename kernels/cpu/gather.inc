/* The scatter_add kernel for one compute type. A work item is up to BLOCK columns of one outer
 * index, so no two threads add to the same place. */

static void TYPED(add_run)(const lk_view *out, int64_t to, const real *terms, int64_t count) {
    real block[BLOCK];
    void *target = lk_address_at(out, to);
    real *sums = out->dtype == REAL_DTYPE ? target : block;
    if (sums == block)
        TYPED(lk_load)(block, target, out->dtype, 1, count);
    for (int64_t i = 0; i < count; i++)
        sums[i] += terms[i];
    if (sums == block)
        TYPED(lk_store)(target, block, out->dtype, 1, count);
}

static void TYPED(scatter_columns)(void *context, int64_t begin, int64_t end) {
    const lk_call *call = context;
    const lk_view *out = &call->arg[0], *values = &call->arg[1], *index = &call->arg[2];
    int64_t n = out->shape[1], m = values->shape[1], inner = out->shape[2];
    real terms[BLOCK];
    for (int64_t item = begin; item < end; item++) {
        int64_t outer = item / blocks_per_row(out), first = item % blocks_per_row(out) * BLOCK;
        int64_t columns = lk_least(BLOCK, inner - first), run = run_length(index, columns);
        for (int64_t j = 0; j < m; j++) {
            const void *from = lk_address_at(values, (outer * m + j) * inner + first);
            TYPED(lk_load)(terms, from, values->dtype, 1, columns);
            for (int64_t i = 0; i < columns; i += run) {
                int64_t row = outer * n + index_at(index, outer, j, first + i);
                TYPED(add_run)(out, row * inner + first + i, terms + i, run);
            }
        }
    }
}
