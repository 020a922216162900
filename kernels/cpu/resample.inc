/* The body of resample.c, for each float type. */

static void TYPED(blend)(real *restrict y, const real *first, const real *next, real share,
                         int64_t count) {
    for (int64_t i = 0; i < count; i++)
        y[i] = share == 0 ? first[i] : (1 - share) * first[i] + share * next[i];
}

static void TYPED(add_share)(real *restrict dx, const real *restrict dy, real share,
                             int64_t count) {
    for (int64_t i = 0; share != 0 && i < count; i++)
        dx[i] += share * dy[i];
}

static void TYPED(resample_columns)(void *context, int64_t begin, int64_t end) {
    const resample_job *job = context;
    int64_t inputs = job->x->shape[1], outputs = job->y->shape[1], inner = job->x->shape[2];
    for (int64_t item = begin; item < end; item++) {
        int64_t outer = item / job->blocks, column = item % job->blocks * BLOCK;
        int64_t count = lk_least(BLOCK, inner - column);
        real *x = lk_address_at(job->x, outer * inputs * inner + column);
        real *y = lk_address_at(job->y, outer * outputs * inner + column);
        for (int64_t input = 0; job->backward && input < inputs; input++)
            memset(x + input * inner, 0, (size_t)count * sizeof *x);
        for (const lk_blend *b = job->blends; b < job->blends + outputs; b++, y += inner) {
            real share = (real)b->part / (real)job->resampling->unit;
            real *first = x + b->first * inner, *next = b->part ? first + inner : first;
            if (job->backward) {
                TYPED(add_share)(first, y, 1 - share, count);
                TYPED(add_share)(next, y, share, count);
            } else {
                TYPED(blend)(y, first, next, share, count);
            }
        }
    }
}
