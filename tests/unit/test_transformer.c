/* Embeddings, layer norm and attention, on every device, against plain loops in double. */
#include "kernels/math/philox.h"
#include "tests/support/unit.h"

static bool use_test_device(int index) {
    lk_device *device = test_device(index);
    ck_assert_msg(device || index > 0, "there is no device to test");
    return device && lk_use_device(device) == LK_OK;
}

#define EACH_DEVICE(index) for (int index = 0; use_test_device(index); index++)

static double *values_of(lk_tensor *tensor) {
    lk_tensor *copy = lk_set_requires_grad(lk_to_device(lk_detach(tensor), lk_cpu()), false);
    lk_device *device = lk_current_device();
    lk_use_device(lk_cpu());
    lk_tensor *wide = lk_empty(lk_shape_of(tensor), LK_F64);
    lk_use_device(device);
    ASSERT_OK(lk_assign(wide, copy));
    return lk_data(wide);
}

static double *zeros_like(lk_tensor *tensor) {
    return memset(values_of(tensor), 0, (size_t)lk_count(tensor) * sizeof(double));
}

#define ASSERT_ALL(tensor, expected, tolerance)                                                    \
    assert_values(__FILE__, __LINE__, tensor, tolerance, lk_count(tensor), expected)

static lk_tensor *variable(lk_shape shape, lk_dtype dtype, double mean) {
    return lk_set_requires_grad(lk_normal(shape, dtype, mean, 1), true);
}

/* OpenCL takes seconds to compile its float64 kernels, so they are tested only when asked for. */
static bool is_tested(lk_dtype dtype) {
    lk_device *device = lk_current_device();
    bool slow = dtype == LK_F64 && strcmp(lk_device_kind(device), "opencl") == 0;
    return lk_device_supports(device, dtype) && (!slow || getenv("LOCKSTEP_TEST_FLOAT64"));
}

static double tolerance_of(lk_dtype dtype) {
    return dtype == LK_F64 ? 1e-12 : dtype == LK_F32 ? 2e-5 : dtype == LK_F16 ? 5e-3 : 4e-2;
}

typedef struct {
    int64_t batch, time, heads, size;
    bool causal;
    double dropout;
} attention_case;

enum { STEP = 3, FIRST_ROW = 5, MOST_TIME = 256 };

/* One query's part of the result and of the gradient. */
static void attend(attention_case c, int64_t sample, int64_t head, int64_t query, const double *qkv,
                   const double *dout, double *out, double *dqkv) {
    int64_t width = c.heads * c.size, keys = c.causal ? query + 1 : c.time;
    int64_t base = sample * c.time * 3 * width + head * c.size, q = base + query * 3 * width;
    int64_t o = (sample * c.time + query) * width + head * c.size;
    double p[MOST_TIME], dp[MOST_TIME], kept[MOST_TIME], sum = 0, mean = 0,
                                                         root = sqrt((double)c.size);
    for (int64_t j = 0, k = base + width; j < keys; j++, k += 3 * width) {
        uint64_t place = (((FIRST_ROW + sample) * c.heads + head) * c.time + query) * c.time + j;
        kept[j] = (lk_random_word(0, STEP, 0, place) >= c.dropout * 0x1p32) / (1 - c.dropout);
        p[j] = dp[j] = 0;
        for (int64_t i = 0; i < c.size; i++) {
            p[j] += qkv[q + i] * qkv[k + i] / root;
            dp[j] += dout[o + i] * qkv[k + width + i] * kept[j];
        }
        sum += p[j] = exp(p[j]);
    }
    for (int64_t j = 0; j < keys; j++)
        mean += (p[j] /= sum) * dp[j];
    for (int64_t j = 0, k = base + width; j < keys; j++, k += 3 * width) {
        for (int64_t i = 0; i < c.size; i++) {
            out[o + i] += p[j] * kept[j] * qkv[k + width + i];
            dqkv[q + i] += p[j] * (dp[j] - mean) / root * qkv[k + i];
            dqkv[k + i] += p[j] * (dp[j] - mean) / root * qkv[q + i];
            dqkv[k + width + i] += p[j] * kept[j] * dout[o + i];
        }
    }
}

static void check_attention(attention_case c, lk_dtype dtype) {
    if (!is_tested(dtype))
        return;
    lk_tensor *qkv = variable(LK_SHAPE(c.batch, c.time, 3 * c.heads * c.size), dtype, 0);
    lk_tensor *dout = lk_normal(LK_SHAPE(c.batch, c.time, c.heads * c.size), dtype, 0, 1);
    lk_random_position(STEP, FIRST_ROW, c.batch);
    lk_tensor *out = lk_attention(qkv, c.heads, c.causal, c.dropout);
    ASSERT_OK(lk_backward_from(out, dout, 0));
    lk_random_position(0, 0, 0);

    double *inputs = values_of(qkv), *upstream = values_of(dout);
    double *expected = zeros_like(dout), *gradient = zeros_like(qkv);
    for (int64_t i = 0; i < c.batch * c.heads * c.time; i++)
        attend(c, i / c.time / c.heads, i / c.time % c.heads, i % c.time, inputs, upstream,
               expected, gradient);
    ASSERT_ALL(out, expected, tolerance_of(dtype));
    ASSERT_ALL(lk_grad(qkv), gradient, tolerance_of(dtype));
}

START_TEST(attention_matches_its_definition) {
    static const attention_case cases[] = {{2, 1, 2, 3, true, 0},      {2, 37, 3, 8, true, 0},
                                           {1, 37, 2, 20, false, 0},   {1, 128, 2, 64, true, 0},
                                           {2, 70, 2, 16, true, 0.3},  {1, 67, 1, 33, false, 0.5},
                                           {1, 150, 1, 80, true, 0.1}, {1, 20, 1, 200, true, 0}};
    EACH_DEVICE(device) {
        for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
            check_attention(cases[i], LK_F32);
            check_attention(cases[i], i % 2 ? LK_BF16 : LK_F64);
        }
        check_attention(cases[2], LK_BF16);
        check_attention(cases[4], LK_F16);
    }
}

START_TEST(attention_survives_huge_scores_and_ignores_the_future) {
    EACH_DEVICE(device) {
        /* Each position is (query, key, value). The last query picks the second key alone. */
        lk_tensor *qkv = TENSOR(LK_SHAPE(1, 3, 3), LK_F32, 100, -100, 1, 0, 100, 3, 100, 99, 1e30);
        lk_tensor *out = lk_attention(qkv, 1, true, 0);
        ck_assert(lk_get(out, (int64_t[]){0, 0, 0}) == 1 && lk_get(out, (int64_t[]){0, 1, 0}) == 2);
        ck_assert_double_eq_tol(lk_get(out, (int64_t[]){0, 2, 0}), 3, 1e-6);
    }
}

static void check_layer_norm(int64_t rows, int64_t width, lk_dtype dtype, double offset) {
    if (!is_tested(dtype))
        return;
    lk_dtype own = dtype == LK_F64 ? LK_F64 : LK_F32;
    lk_tensor *x = variable(LK_SHAPE(rows, width), dtype, offset);
    lk_tensor *weight = variable(LK_SHAPE(width), own, 0),
              *bias = variable(LK_SHAPE(width), own, 0);
    lk_tensor *dy = lk_normal(LK_SHAPE(rows, width), dtype, 0, 1);
    lk_tensor *y = lk_layer_norm(x, weight, bias, 0.01);
    for (int pass = 0; pass < 2; pass++) /* the second adds to the first */
        ASSERT_OK(lk_backward_from(y, dy, 0));

    double *in = values_of(x), *w = values_of(weight), *b = values_of(bias), *g = values_of(dy);
    double *out = zeros_like(x), *dx = zeros_like(x), *dw = zeros_like(weight),
           *db = zeros_like(bias);
    for (int64_t at = 0, n = width; at < rows * width; at += width) {
        double mean = 0, variance = 0.01, shift = 0, slope = 0;
        for (int64_t i = 0; i < n; i++)
            mean += in[at + i] / (double)n;
        for (int64_t i = 0; i < n; i++)
            variance += (in[at + i] - mean) * (in[at + i] - mean) / (double)n;
        for (int64_t i = 0; i < n; i++) {
            in[at + i] = (in[at + i] - mean) / sqrt(variance);
            out[at + i] = in[at + i] * w[i] + b[i];
            dw[i] += 2 * g[at + i] * in[at + i];
            db[i] += 2 * g[at + i];
            shift += g[at + i] * w[i] / (double)n;
            slope += g[at + i] * w[i] * in[at + i] / (double)n;
        }
        for (int64_t i = 0; i < n; i++)
            dx[at + i] = 2 * (g[at + i] * w[i] - shift - in[at + i] * slope) / sqrt(variance);
    }
    double tolerance = tolerance_of(dtype) * (1 + offset / 10);
    ASSERT_ALL(y, out, tolerance);
    ASSERT_ALL(lk_grad(x), dx, tolerance);
    ASSERT_ALL(lk_grad(weight), dw, tolerance);
    ASSERT_ALL(lk_grad(bias), db, tolerance);
}

START_TEST(layer_norm_matches_its_definition) {
    EACH_DEVICE(device) {
        check_layer_norm(3, 1, LK_F32, 0);
        check_layer_norm(301, 37, LK_F32, 0);
        check_layer_norm(5, 1600, LK_F32, 1000); /* the variance is not a difference of squares */
        check_layer_norm(70, 300, LK_BF16, 0);
        check_layer_norm(7, 19, LK_F16, 0);
        check_layer_norm(40, 9, LK_F64, 0);
    }
}

/* Small enough for a simulator that looks for races. */
START_TEST(tiny_attention) {
    EACH_DEVICE(device) {
        check_attention((attention_case){1, 6, 1, 5, true, 0.25}, LK_F32);
    }
}

START_TEST(tiny_layer_norm) {
    EACH_DEVICE(device) {
        check_layer_norm(3, 70, LK_F32, 0);
        check_layer_norm(2, 5, LK_BF16, 0);
    }
}

static lk_tensor *attention_of(lk_tensor *const *inputs, void *context) {
    const attention_case *c = context;
    return lk_attention(inputs[0], c->heads, c->causal, c->dropout);
}

static lk_tensor *residual_norm_of(lk_tensor *const *inputs, void *context) {
    lk_tensor *x = lk_mul(inputs[0], inputs[0]);
    return lk_add(
        x, lk_layer_norm(x, context ? LK_NONE : inputs[1], context ? inputs[1] : inputs[2], 1e-3));
}

START_TEST(gradients_match_finite_differences) {
    lk_tensor *qkv = random_variable(LK_SHAPE(2, 5, 12));
    ASSERT_GRADIENTS(attention_of, &(attention_case){.heads = 2}, qkv);
    ASSERT_GRADIENTS(attention_of, (&(attention_case){.heads = 1, .causal = true, .dropout = 0.4}),
                     qkv);
    lk_tensor *x = random_variable(LK_SHAPE(2, 3, 5));
    lk_tensor *weight = random_variable(LK_SHAPE(5)), *bias = random_variable(LK_SHAPE(5));
    ASSERT_GRADIENTS(residual_norm_of, NULL, x, weight, bias);
    ASSERT_GRADIENTS(residual_norm_of, "no weight", x, bias);
}

static lk_tensor *tied_embedding_of(lk_tensor *const *inputs, void *ids) {
    return lk_linear(lk_embedding(ids, inputs[0]), inputs[0], LK_NONE, LK_IDENTITY);
}

START_TEST(embedding_picks_rows_and_sums_repeats) {
    ASSERT_GRADIENTS(tied_embedding_of, TENSOR(LK_SHAPE(2, 2), LK_U16, 3, 0, 3, 1),
                     random_variable(LK_SHAPE(5, 3)));
    ASSERT_ERROR(!lk_embedding(TENSOR(LK_SHAPE(1), LK_I32, 5), random_variable(LK_SHAPE(5, 3))),
                 "5");
    EACH_DEVICE(device) {
        lk_tensor *table = VARIABLE(LK_SHAPE(3, 2), LK_F32, 1, 2, 3, 4, 5, 6);
        lk_tensor *y = lk_embedding(TENSOR(LK_SHAPE(3), LK_I32, 2, 0, 2), table);
        ASSERT_VALUES(y, 0, 5, 6, 1, 2, 5, 6);
        ASSERT_OK(lk_backward_from(y, y, 0));
        ASSERT_VALUES(lk_grad(table), 0, 1, 2, 0, 0, 10, 12);
    }
}

START_TEST(no_rows_give_no_gradient) {
    EACH_DEVICE(device) {
        lk_tensor *x = variable(LK_SHAPE(0, 4, 6), LK_F32, 0),
                  *weight = variable(LK_SHAPE(6), LK_F32, 0);
        lk_tensor *y = lk_attention(lk_layer_norm(x, weight, LK_NONE, 1e-5), 2, true, 0.5);
        ck_assert_msg(lk_shape_equal(lk_shape_of(y), LK_SHAPE(0, 4, 2)), "%s", lk_error());
        ASSERT_OK(lk_backward_from(y, LK_NONE, 0));
        ASSERT_VALUES(lk_grad(weight), 0, 0, 0, 0, 0, 0, 0);
    }
}

START_TEST(bad_arguments_are_named) {
    lk_tensor *x = lk_zeros(LK_SHAPE(1, 2, 12), LK_F32);
    ASSERT_ERROR(!lk_attention(x, 3, true, 0), "a width of 4 does not split into 3 heads");
    ASSERT_ERROR(!lk_attention(x, 2, true, 1), "dropout must be in [0, 1), not 1");
    ASSERT_ERROR(!lk_attention(lk_zeros(LK_SHAPE(2, 12), LK_F32), 2, true, 0), "[2, 12]");
    ASSERT_ERROR(!lk_layer_norm(x, x, LK_NONE, 1e-5), "weight [1, 2, 12] does not fit");
    ASSERT_ERROR(!lk_layer_norm(x, LK_NONE, LK_NONE, -1), "epsilon cannot be -1");
    ASSERT_ERROR(!lk_embedding(x, x), "the ids must be integers");
}

TEST_MAIN(attention_matches_its_definition, attention_survives_huge_scores_and_ignores_the_future,
          layer_norm_matches_its_definition, tiny_attention, tiny_layer_norm,
          gradients_match_finite_differences, embedding_picks_rows_and_sums_repeats,
          no_rows_give_no_gradient, bad_arguments_are_named)
