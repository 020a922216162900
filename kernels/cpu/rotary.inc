#include "kernels/cpu/spans.inc"

/* Two loops, since GCC would join the two calls into a sincos, which has no vector form. */
static void TYPED(angles)(real *restrict cosine, real *restrict sine, const real *frequencies,
                          real position, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        cosine[i] = cos(position * frequencies[i]);
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        sine[i] = sin(position * frequencies[i]);
}

static void TYPED(turn_tokens)(void *context, int64_t begin, int64_t end) {
    rotary_job *job = context;
    const lk_view *arg = job->call->arg;
    int64_t size = arg[X].shape[3], half = size / 2, width = arg[X].shape[2] * size;
    real *cosine = lk_cpu_scratch(LK_SCRATCH_THREAD, (size + width) * sizeof(real));
    if (!cosine) {
        job->failed = true;
        return;
    }
    real *sine = cosine + half, *spare = cosine + size;
    real sign = ((const lk_rotary_params *)job->call->params)->back ? -1 : 1;
    for (int64_t token = begin; token < end; token++) {
        real position = sign * (real)position_of(arg, token);
        TYPED(angles)(cosine, sine, lk_address(&arg[FREQUENCIES]), position, half);
        const real *x = TYPED(open_span)(&arg[X], token * width, width, spare, true);
        real *y = TYPED(open_span)(&arg[Y], token * width, width, spare, false);
        for (int64_t head = 0; head < width; head += size) {
#pragma omp simd
            for (int64_t i = 0; i < half; i++) {
                real first = x[head + i], second = x[head + half + i];
                y[head + i] = first * cosine[i] - second * sine[i];
                y[head + half + i] = second * cosine[i] + first * sine[i];
            }
        }
        TYPED(close_span)(&arg[Y], token * width, width, y);
    }
}
