/* The dropout kernel for one compute type. */

static void TYPED(dropout_blocks)(void *context, int64_t begin, int64_t end) {
    const lk_call *call = context;
    const lk_view *out = &call->arg[0], *x = &call->arg[1];
    double rate = ((const lk_dropout_params *)call->params)->rate;
    uint32_t least_kept = (uint32_t)fmin(ceil(rate * 0x1p32), (double)UINT32_MAX);
    uint32_t space[BLOCK + WORDS_PER_DRAW];
    real values[BLOCK], scale = (real)(1 / (1 - (wide)rate));
    for (int64_t first = begin * BLOCK; first < end * BLOCK; first += BLOCK) {
        int64_t count = lk_least(BLOCK, out->shape[0] - first);
        const uint32_t *words = random_words(call, first, count, space);
        TYPED(lk_load)(values, lk_address_at(x, first), x->dtype, 1, count);
        for (int64_t i = 0; i < count; i++)
            values[i] = words[i] < least_kept ? 0 : values[i] * scale;
        TYPED(lk_store)(lk_address_at(out, first), values, out->dtype, 1, count);
    }
}
