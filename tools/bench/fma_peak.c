/* Prints the best and the mean float32 GFLOP/s of all OpenMP threads on independent fused
 * multiply-adds in registers. They differ where virtual cores share real ones. bench.py compiles it
 * for the machine it runs on. */
#include <omp.h>
#include <stdio.h>

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32 };
#else
enum { VECTOR_BYTES = 16 };
#endif
/* More chains than an FMA's latency times its ports, and few enough to stay in 16 registers. */
enum { CHAINS = 12, TURNS = 20000000, TRIALS = 100 };

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

static volatile float opaque = 0.5F;

static void multiply_and_add(void) {
    vector factor = (vector){0} + opaque, sum[CHAINS];
    for (int chain = 0; chain < CHAINS; chain++)
        sum[chain] = factor + (float)chain;
    for (int turn = 0; turn < TURNS; turn++)
#pragma GCC unroll 12
        for (int chain = 0; chain < CHAINS; chain++)
            sum[chain] = sum[chain] * factor + factor;
    for (int chain = 1; chain < CHAINS; chain++)
        sum[0] += sum[chain];
    volatile vector result = sum[0];
    (void)result;
}

int main(void) {
    double flops = 2.0 * CHAINS * TURNS * VECTOR_BYTES / sizeof(float) * omp_get_max_threads();
    double best = 0, begin = omp_get_wtime();
    for (int trial = 0; trial < TRIALS; trial++) {
        double start = omp_get_wtime();
#pragma omp parallel
        multiply_and_add();
        double rate = flops / (omp_get_wtime() - start);
        best = rate > best ? rate : best;
    }
    printf("%.1f %.1f\n", best / 1e9, flops * TRIALS / (omp_get_wtime() - begin) / 1e9);
    return 0;
}
