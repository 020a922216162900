/* Times a transformer block's forward and backward pass, fused by hand and written from plain ops,
 * in float32 on one thread, and prints Markdown. fusion.sh builds it and runs it. */
#include <lockstep/lockstep.h>

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { TEXTS = 8, TOKENS = 128, WIDTH = 256, HEADS = 4, TRIALS = 21 };

typedef enum { BY_HAND, LAYERS, PLAIN } style;

static const struct {
    const char *name, *fuse;
    style style;
} forms[] = {
    {"`lk_forward_fused`", "1", BY_HAND},
    {"`lk_forward`, `lk_add`, `lk_gelu`", "1", LAYERS},
    {"`lk_matmul`, `lk_add`, `lk_gelu`", "1", PLAIN},
    {"the same, with `LOCKSTEP_FUSE=0`", "0", PLAIN},
};
enum { FORMS = sizeof forms / sizeof *forms };

typedef struct {
    style style;
    lk_tensor *weight, *bias;
    lk_layer *layer;
} dense;

static lk_tensor *variable(lk_shape shape, double deviation) {
    return lk_set_requires_grad(lk_normal(shape, LK_F32, 0, deviation), true);
}

static dense new_dense(lk_model *model, const char *name, style s, int inputs, int outputs) {
    if (s != PLAIN)
        return (dense){s, .layer = lk_linear_layer(model, name, inputs, outputs)};
    return (dense){s, variable(LK_SHAPE(inputs, outputs), 0.02), variable(LK_SHAPE(outputs), 0.02),
                   NULL};
}

static lk_tensor *apply(dense d, lk_tensor *x, lk_tensor *residual, lk_activation activation) {
    if (d.style == BY_HAND)
        return lk_forward_fused(d.layer, x, residual, activation);
    lk_tensor *y =
        d.style == LAYERS ? lk_forward(d.layer, x) : lk_add(lk_matmul(x, d.weight), d.bias);
    y = residual == LK_NONE ? y : lk_add(residual, y);
    return activation == LK_GELU ? lk_gelu(y) : y;
}

static lk_graph *record_block(lk_model *model, style s) {
    lk_layer *first_norm = lk_layer_norm_layer(model, "first_norm", WIDTH);
    lk_layer *second_norm = lk_layer_norm_layer(model, "second_norm", WIDTH);
    dense qkv = new_dense(model, "qkv", s, WIDTH, 3 * WIDTH);
    dense mix = new_dense(model, "mix", s, WIDTH, WIDTH);
    dense expand = new_dense(model, "expand", s, WIDTH, 4 * WIDTH);
    dense contract = new_dense(model, "contract", s, 4 * WIDTH, WIDTH);
    lk_tensor *x = variable(LK_SHAPE(TEXTS, TOKENS, WIDTH), 1);
    lk_graph_begin();
    lk_tensor *packed = apply(qkv, lk_forward(first_norm, x), LK_NONE, LK_IDENTITY);
    x = apply(mix, lk_attention(packed, HEADS, true, 0), x, LK_IDENTITY);
    lk_tensor *hidden = apply(expand, lk_forward(second_norm, x), LK_NONE, LK_GELU);
    return lk_graph_end(apply(contract, hidden, x, LK_IDENTITY), 0);
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values) {
    qsort(values, TRIALS, sizeof *values, ascending);
    return values[TRIALS / 2];
}

int main(void) {
    lk_graph *graph[FORMS];
    for (int form = 0; form < FORMS; form++) {
        setenv("LOCKSTEP_FUSE", forms[form].fuse, true);
        graph[form] = record_block(lk_model_new(), forms[form].style);
    }
    double times[FORMS][TRIALS], ratios[FORMS][TRIALS];
    for (int trial = 0; trial < TRIALS; trial++)
        for (int form = 0; form < FORMS; form++) {
            double start = milliseconds();
            if (lk_graph_forward(graph[form]) || lk_graph_backward(graph[form], LK_NONE)) {
                fprintf(stderr, "error: %s\n", lk_error());
                return 1;
            }
            times[form][trial] = milliseconds() - start;
            ratios[form][trial] = times[form][trial] / times[0][trial];
        }
    puts("| written with | ms | against the first |\n|---|---|---|");
    for (int form = 0; form < FORMS; form++)
        printf("| %s | %.1f | %.2f |\n", forms[form].name, median(times[form]),
               median(ratios[form]));
    return 0;
}
