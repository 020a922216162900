/* Times Lockstep's float32 product beside oneDNN's, on one thread, over the models' linear layers,
 * and prints Markdown. products.sh builds it and runs it for each instruction set. */
#include <lockstep/lockstep.h>
#include <oneapi/dnnl/dnnl.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static const struct {
    const char *name;
    int64_t rows, inputs, outputs;
} layers[] = {
    {"MLP 64", 32, 784, 64},     {"MLP 512", 128, 784, 512}, {"GPT", 1024, 256, 768},
    {"GPT", 1024, 256, 1024},    {"GPT", 1024, 1024, 256},   {"SmolLM2", 512, 576, 1536},
    {"SmolLM2", 512, 1536, 576}, {"FNO", 8192, 32, 32},      {"PINN", 2048, 20, 20},
};

/* c = a b, where either may lie transposed. */
typedef struct {
    lk_tensor *a, *b;
    bool turn_a, turn_b;
} product;

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static lk_tensor *turned(lk_tensor *matrix, bool turn) {
    return turn ? lk_transpose(matrix, 0, 1) : matrix;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Prints our best GFLOP/s, and our speed as a share of oneDNN's: the median of paired trials. */
static bool compare(product p) {
    enum { TRIALS = 31, TRIAL_FLOPS = 50000000 };
    lk_tensor *a = turned(p.a, p.turn_a), *b = turned(p.b, p.turn_b);
    int64_t m = lk_size(a, 0), k = lk_size(a, 1), n = lk_size(b, 1);
    int64_t flops = 2 * m * n * k, turns = TRIAL_FLOPS / flops + 1;
    lk_tensor *c = lk_zeros(LK_SHAPE(m, n), LK_F32);
    const float *a_data = lk_data(p.a), *b_data = lk_data(p.b);
    float *c_data = lk_data(c);
    double best = INFINITY, shares[TRIALS];
    lk_pool *results = lk_pool_new();
    for (int trial = 0; trial < TRIALS; trial++) {
        lk_pool_enter(results);
        double start = seconds();
        for (int64_t turn = 0; turn < turns; turn++, lk_pool_clear(results))
            lk_matmul(a, b);
        double middle = seconds();
        for (int64_t turn = 0; turn < turns; turn++)
            dnnl_sgemm(p.turn_a ? 'T' : 'N', p.turn_b ? 'T' : 'N', m, n, k, 1, a_data,
                       lk_size(p.a, 1), b_data, lk_size(p.b, 1), 0, c_data, n);
        shares[trial] = (seconds() - middle) / (middle - start);
        best = fmin(best, middle - start);
        lk_pool_leave();
    }
    lk_pool_free(results);
    qsort(shares, TRIALS, sizeof *shares, ascending);
    printf(" %.0f (%.2f) |", (double)(flops * turns) / best / 1e9, shares[TRIALS / 2]);
    return lk_item(lk_max(lk_abs(lk_sub(lk_matmul(a, b), c)))) < 1e-5 * (double)k;
}

int main(void) {
    lk_set_threads(1);
    puts("| layer: rows, inputs, outputs | forward | input's gradient | weight's gradient |");
    puts("|---|---|---|---|");
    for (size_t i = 0; i < sizeof layers / sizeof *layers; i++) {
        long rows = layers[i].rows, inputs = layers[i].inputs, outputs = layers[i].outputs;
        lk_tensor *x = lk_uniform(LK_SHAPE(rows, inputs), LK_F32, -1, 1);
        lk_tensor *weight = lk_uniform(LK_SHAPE(outputs, inputs), LK_F32, -1, 1);
        lk_tensor *dy = lk_uniform(LK_SHAPE(rows, outputs), LK_F32, -1, 1);
        printf("| %s: %ld, %ld, %ld |", layers[i].name, rows, inputs, outputs);
        if (!compare((product){x, weight, false, true}) ||
            !compare((product){dy, weight, false, false}) ||
            !compare((product){dy, x, true, false})) {
            fprintf(stderr, "the products differ. %s\n", lk_error());
            return 1;
        }
        puts("");
    }
    return 0;
}
