/* A linear layer on one vector. Memory bounds it, so nothing is packed: each thread reads its rows
 * of the weight as a few streams. */
#include "kernels/calls/linear.h"
#include "kernels/cpu/vector.h"

enum { Y, X, WEIGHT, BIAS, RESIDUAL };
enum {
    SUMS = 4,               /* enough to hide an addition's latency */
    STEP = SUMS * LK_LANES, /* weights in one turn of the loop */
    STREAMS = 4,            /* a core gets more from memory when it has several going */
    LOOKAHEAD_BYTES = 2048, /* the processor's own prefetcher stops at each page */
};

typedef struct {
    const lk_view *arg;
    const float *x; /* for bfloat16, in the order of order_for_pairs */
} vector_job;

LK_INLINE void add_step(lk_vector *sums, const char *weights, const lk_vector *x, bool narrow) {
    for (int byte = 0; byte < STEP * (narrow ? 2 : 4); byte += 64)
        __builtin_prefetch(weights + byte + LOOKAHEAD_BYTES);
    LK_UNROLLED
    for (int i = 0; i < SUMS; i++) {
        lk_words words;
        memcpy(&words, weights + (narrow ? i / 2 : i) * sizeof words, sizeof words);
        if (narrow)
            words = i % 2 == 0 ? words << 16 : words & 0xffff0000U;
        sums[i] += (lk_vector)words * x[i];
    }
}

LK_INLINE float dot(const char *weights, const float *x, int64_t count, bool narrow) {
    lk_vector sums[SUMS] = {{0}};
    int64_t i = 0;
    for (; i + STEP <= count; i += STEP)
        add_step(sums, weights + i * (narrow ? 2 : 4), (const lk_vector *)(x + i), narrow);
    lk_vector lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    typedef float four __attribute__((vector_size(16)));
    four quarters[LK_LANES / 4], folded = {0};
    memcpy(quarters, &lanes, sizeof lanes);
    LK_UNROLLED
    for (int part = 0; part < LK_LANES / 4; part++)
        folded += quarters[part];
    float sum = (folded[0] + folded[2]) + (folded[1] + folded[3]);
    for (; i < count; i++)
        sum += x[i] * (narrow ? lk_from_bf16(((const uint16_t *)weights)[i])
                              : ((const float *)weights)[i]);
    return sum;
}

static void multiply_rows(void *context, int64_t begin, int64_t end) {
    const vector_job *job = context;
    const lk_view *weight = &job->arg[WEIGHT];
    const float *bias = lk_address(&job->arg[BIAS]), *residual = lk_address(&job->arg[RESIDUAL]);
    float *y = lk_address(&job->arg[Y]);
    int64_t count = weight->shape[1], length = (end - begin + STREAMS - 1) / STREAMS;
    for (int64_t turn = 0; turn < length * STREAMS; turn++) {
        int64_t row = begin + turn % STREAMS * length + turn / STREAMS;
        if (row >= end)
            continue;
        const char *weights = lk_address_at(weight, row * count);
        float sum = weight->dtype == LK_BF16 ? dot(weights, job->x, count, true)
                                             : dot(weights, job->x, count, false);
        y[row] = sum + (bias ? bias[row] : 0) + (residual ? residual[row] : 0);
    }
}

/* A word holds two bfloat16, which a shift and a mask widen without moving them between lanes. So
 * within each two vectors of x, the even elements go first. */
static void order_for_pairs(float *ordered, const float *x, int64_t count) {
    memcpy(ordered, x, count * sizeof *x);
    for (int64_t first = 0; first < count / STEP * STEP; first += 2 * LK_LANES)
        for (int lane = 0; lane < LK_LANES; lane++) {
            ordered[first + lane] = x[first + 2 * lane];
            ordered[first + LK_LANES + lane] = x[first + 2 * lane + 1];
        }
}

LK_EXPORT lk_fault lk_kernel_linear_vector(const lk_call *call) {
    const lk_view *weight = &call->arg[WEIGHT];
    vector_job job = {call->arg, lk_address(&call->arg[X])};
    if (weight->dtype == LK_BF16) {
        float *ordered = lk_cpu_scratch(LK_SCRATCH_SHARED, weight->shape[1] * sizeof(float));
        if (!ordered)
            return LK_NO_SCRATCH;
        order_for_pairs(ordered, job.x, weight->shape[1]);
        job.x = ordered;
    }
    lk_cpu_parallel(weight->shape[0], weight->shape[1], multiply_rows, &job);
    return NULL;
}
