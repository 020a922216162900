/* The softmax and cross-entropy kernels for one compute type. */

/* Where to work on the line's elements from `at` on: in place if possible, otherwise in `block`. */
static real *TYPED(place)(const lk_view *view, line l, int64_t at, real *block) {
    return view->dtype == REAL_DTYPE && l.stride == 1 ? lk_address_at(view, l.first + at) : block;
}

static const real *TYPED(get)(const lk_view *view, line l, int64_t at, int64_t count, real *block) {
    const real *values = TYPED(place)(view, l, at, block);
    const void *from = lk_address_at(view, l.first + at * l.stride);
    if (values == block)
        TYPED(lk_load)(block, from, view->dtype, l.stride, count);
    return values;
}

static void TYPED(put)(const lk_view *view, line l, int64_t at, int64_t count, const real *values) {
    void *to = lk_address_at(view, l.first + at * l.stride);
    if (values != to)
        TYPED(lk_store)(to, values, view->dtype, l.stride, count);
}

/* In float32, 0 below `least`, which keeps the vector exp off its slow path. The mask is applied to
 * bits, because the compiler would see through a condition and drop the first use. */
static inline real TYPED(exp_above)(real least, real x) {
    if (sizeof x > sizeof(float))
        return exp(x);
    uint32_t mask = (uint32_t)(x < least) - 1;
    float value = expf(lk_bits_float(lk_float_bits((float)x) & mask));
    return lk_bits_float(lk_float_bits(value) & mask);
}

/* sum(exp(x - *greatest)) over the line, in one pass. */
static wide TYPED(sum_of_exps)(const lk_view *x, line l, real *greatest) {
    real block[BLOCK], most = -INFINITY;
    wide total = 0;
    for (int64_t at = 0; at < l.length; at += BLOCK) {
        int64_t count = lk_least(BLOCK, l.length - at);
        const real *values = TYPED(get)(x, l, at, count, block);
        real earlier = most, sum = 0;
#pragma omp simd reduction(max : most)
        for (int64_t i = 0; i < count; i++)
            most = values[i] > most ? values[i] : most;
        real shift = most == -INFINITY ? 0 : most;
#pragma omp simd reduction(+ : sum)
        for (int64_t i = 0; i < count; i++)
            sum += TYPED(exp_above)(NORMAL_FLOOR, values[i] - shift);
        total = (at > 0 && most > earlier ? total * exp((wide)earlier - most) : total) + sum;
    }
    *greatest = most;
    return total;
}

static void TYPED(softmax_lines)(void *context, int64_t begin, int64_t end) {
    const lk_call *call = context;
    const lk_softmax_params *params = call->params;
    const lk_view *y = &call->arg[0], *x = &call->arg[1];
    real block[BLOCK], greatest;
    for (int64_t item = begin; item < end; item++) {
        line l = line_at(x, item);
        real total = (real)TYPED(sum_of_exps)(x, l, &greatest);
        real log_total = params->log ? log(total) : 0;
        for (int64_t at = 0; at < l.length; at += BLOCK) {
            int64_t count = lk_least(BLOCK, l.length - at);
            const real *xs = TYPED(get)(x, l, at, count, block);
            real *ys = TYPED(place)(y, l, at, block);
            if (params->log) {
#pragma omp simd
                for (int64_t i = 0; i < count; i++)
                    ys[i] = xs[i] - greatest - log_total;
            } else {
#pragma omp simd
                for (int64_t i = 0; i < count; i++)
                    ys[i] = TYPED(exp_above)(NORMAL_FLOOR, xs[i] - greatest) / total;
            }
            TYPED(put)(y, l, at, count, ys);
        }
    }
}

/* dx = y (dy - sum(y dy)), or for the logarithm dy - exp(y) sum(dy). */
static void TYPED(softmax_grad_lines)(void *context, int64_t begin, int64_t end) {
    const lk_call *call = context;
    const bool logarithm = ((const lk_softmax_params *)call->params)->log;
    const lk_view *dx = &call->arg[0], *y = &call->arg[1], *dy = &call->arg[2];
    real blocks[2][BLOCK];
    for (int64_t item = begin; item < end; item++) {
        line l = line_at(y, item);
        wide total = 0;
        for (int64_t at = 0; at < l.length; at += BLOCK) {
            int64_t count = lk_least(BLOCK, l.length - at);
            const real *ys = TYPED(get)(y, l, at, count, blocks[0]);
            const real *gs = TYPED(get)(dy, l, at, count, blocks[1]);
            real sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int64_t i = 0; i < count; i++)
                sum += logarithm ? gs[i] : gs[i] * ys[i];
            total += sum;
        }
        for (int64_t at = 0; at < l.length; at += BLOCK) {
            int64_t count = lk_least(BLOCK, l.length - at);
            const real *ys = TYPED(get)(y, l, at, count, blocks[0]);
            const real *gs = TYPED(get)(dy, l, at, count, blocks[1]);
            real *out = TYPED(place)(dx, l, at, blocks[0]), sum = (real)total;
            if (logarithm) {
#pragma omp simd
                for (int64_t i = 0; i < count; i++)
                    out[i] = gs[i] - TYPED(exp_above)(NORMAL_FLOOR, ys[i]) * sum;
            } else {
#pragma omp simd
                for (int64_t i = 0; i < count; i++)
                    out[i] = ys[i] * (gs[i] - sum);
            }
            TYPED(put)(dx, l, at, count, out);
        }
    }
}

static void TYPED(cross_entropy_rows)(void *context, int64_t begin, int64_t end) {
    const lk_call *call = context;
    const lk_view *logits = &call->arg[2];
    real *loss = lk_address(&call->arg[0]), *moments = lk_address(&call->arg[1]);
    for (int64_t row = begin; row < end; row++) {
        int64_t label = lk_index_at(&call->arg[3], row);
        loss[row] = moments[2 * row] = moments[2 * row + 1] = 0;
        if (label == LK_MASKED_LABEL)
            continue;
        line l = line_at(logits, row);
        real greatest, chosen;
        real log_total = log((real)TYPED(sum_of_exps)(logits, l, &greatest));
        moments[2 * row] = greatest, moments[2 * row + 1] = log_total;
        loss[row] = greatest - *TYPED(get)(logits, l, label, 1, &chosen) + log_total;
    }
}

static void TYPED(cross_entropy_grad_rows)(void *context, int64_t begin, int64_t end) {
    const lk_call *call = context;
    const lk_view *dlogits = &call->arg[0], *logits = &call->arg[3], *scales = &call->arg[5];
    real block[BLOCK];
    for (int64_t row = begin; row < end; row++) {
        line l = line_at(logits, row);
        int64_t label = lk_index_at(&call->arg[4], row);
        if (label == LK_MASKED_LABEL) {
            size_t bytes = (size_t)l.length * lk_element_size(dlogits->dtype);
            memset(lk_address_at(dlogits, l.first), 0, bytes);
            continue;
        }
        const real *moments = lk_address_at(&call->arg[2], 2 * row);
        real greatest = moments[0], log_total = moments[1];
        real scale = *(const real *)lk_address_at(scales, row * scales->stride[0]);
        for (int64_t at = 0; at < l.length; at += BLOCK) {
            int64_t count = lk_least(BLOCK, l.length - at);
            const real *xs = TYPED(get)(logits, l, at, count, block);
            real *out = TYPED(place)(dlogits, l, at, block);
#pragma omp simd
            for (int64_t i = 0; i < count; i++)
                out[i] = scale * TYPED(exp_above)(GRADIENT_FLOOR, xs[i] - greatest - log_total);
            if (label >= at && label < at + count)
                out[label - at] -= scale;
            TYPED(put)(dlogits, l, at, count, out);
        }
    }
}
