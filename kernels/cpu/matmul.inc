/* The matrix product in plain loops. A work item is one row of the result. */

static void TYPED(multiply_rows)(void *context, int64_t begin, int64_t end) {
    enum { BLOCK = 256 };
    const lk_call *call = context;
    const lk_matmul_params *params = call->params;
    const lk_view *out = &call->arg[0], *a = &call->arg[1], *b = &call->arg[2],
                  *bias = &call->arg[3];
    int64_t m = out->shape[1], n = out->shape[2];
    for (int64_t item = begin; item < end; item++) {
        for (int64_t column = 0; column < n; column += BLOCK) {
            int64_t batch = item / m, row = item % m, count = lk_least(BLOCK, n - column);
            void *target = element(out, batch, row, column);
            real sums[BLOCK] = {0}, terms[BLOCK];
            if (params->accumulate)
                TYPED(lk_load)(sums, target, out->dtype, 1, count);
            for (int64_t k = bias->buffer ? -1 : 0; k < a->shape[2]; k++) {
                real factor = 1;
                if (k < 0) {
                    char *from = (char *)lk_address(bias) + column * lk_element_size(bias->dtype);
                    TYPED(lk_load)(terms, from, bias->dtype, 1, count);
                } else {
                    TYPED(lk_load)(&factor, element(a, batch, row, k), a->dtype, 1, 1);
                    TYPED(lk_load)
                    (terms, element(b, batch, k, column), b->dtype, b->stride[2], count);
                }
                for (int64_t i = 0; i < count; i++)
                    sums[i] = IS_FLOAT ? sums[i] + factor * terms[i]
                                       : (real)((wide)sums[i] + (wide)factor * (wide)terms[i]);
            }
            for (int64_t i = 0; params->relu && i < count; i++)
                sums[i] = sums[i] <= 0 ? 0 : sums[i];
            TYPED(lk_store)(target, sums, out->dtype, 1, count);
        }
    }
}
