/* Batch norm on every device, against its definition in double precision. */
#include "src/ops/batch_norm.h"
#include "tests/support/unit.h"

enum { X, RESIDUAL, WEIGHT, BIAS, DY, TENSORS };

typedef struct {
    lk_shape shape;
    bool residual, relu;
    double center;  /* of x */
    bool two_users; /* of the result, as 2 y - y */
} scenario;

static const double EPSILON = 1e-5;

static lk_tensor *compute(lk_tensor *const *inputs, void *context) {
    const scenario *s = context;
    lk_tensor *unused = lk_detach(inputs[BIAS]);
    return lk_batch_norm_fused(inputs[X],
                               (lk_tensor *[]){inputs[WEIGHT], inputs[BIAS], unused, unused},
                               EPSILON, s->residual ? inputs[RESIDUAL] : LK_NONE, s->relu);
}

/* Fills in one channel of the gradients, and of y in the place of dy's gradient. */
static void define(const scenario *s, int64_t c, double *const in[TENSORS], double *out[TENSORS]) {
    int64_t channels = s->shape.size[1], count = lk_shape_count(s->shape) / channels;
    int64_t places = count / s->shape.size[0];
#define FOR_EACH_VALUE(i)                                                                          \
    for (int64_t k = 0, i; i = (k / places * channels + c) * places + k % places, k < count; k++)
    double mean = 0, variance = 0, n = (double)count;
    FOR_EACH_VALUE (i)
        mean += in[X][i] / n;
    FOR_EACH_VALUE (i)
        variance += (in[X][i] - mean) * (in[X][i] - mean) / n;
    double deviation = sqrt(variance + EPSILON);
    FOR_EACH_VALUE (i) {
        double normal = (in[X][i] - mean) / deviation;
        double y = normal * in[WEIGHT][c] + in[BIAS][c] + (s->residual ? in[RESIDUAL][i] : 0);
        bool cut = s->relu && y <= 0;
        out[DY][i] = cut ? 0 : y;
        out[RESIDUAL][i] = cut ? 0 : in[DY][i];
        out[BIAS][c] += out[RESIDUAL][i];
        out[WEIGHT][c] += out[RESIDUAL][i] * normal;
    }
    FOR_EACH_VALUE (i) {
        double shared = (out[BIAS][c] + (in[X][i] - mean) / deviation * out[WEIGHT][c]) / n;
        out[X][i] = (out[RESIDUAL][i] - shared) * in[WEIGHT][c] / deviation;
    }
#undef FOR_EACH_VALUE
}

static void check_here(scenario s, lk_dtype dtype, double tolerance) {
    lk_tensor *tensors[TENSORS];
    double *in[TENSORS], *out[TENSORS];
    lk_seed(1);
    for (int i = 0; i < TENSORS; i++) {
        bool per_channel = i == WEIGHT || i == BIAS;
        tensors[i] = lk_normal(per_channel ? LK_SHAPE(s.shape.size[1]) : s.shape,
                               per_channel ? LK_F32 : dtype, i == X ? s.center : 0, 1);
        in[i] = calloc((size_t)lk_count(tensors[i]), sizeof(double));
        out[i] = calloc((size_t)lk_count(tensors[i]), sizeof(double));
        ASSERT_OK(lk_read(lk_set_requires_grad(tensors[i], i != DY), LK_F64, in[i]));
    }
    for (int64_t c = 0; c < s.shape.size[1]; c++)
        define(&s, c, in, out);
    lk_tensor *y = compute(tensors, &s);
    lk_tensor *used = s.two_users ? lk_sub(lk_mul(y, lk_full(LK_SCALAR, dtype, 2)), y) : y;
    ASSERT_OK(lk_backward_from(used, tensors[DY], s.two_users ? LK_BACKWARD_KEEP_ALL : 0));
    if (s.two_users)
        assert_values(__FILE__, __LINE__, lk_grad(y), tolerance, lk_count(y), in[DY]);
    for (int i = 0; i < TENSORS; i++) {
        if (i != RESIDUAL || s.residual)
            assert_values(__FILE__, __LINE__, i == DY ? y : lk_grad(tensors[i]), tolerance,
                          lk_count(tensors[i]), out[i]);
        free(in[i]);
        free(out[i]);
    }
}

static void check(scenario s, lk_dtype dtype, double tolerance) {
    for (int i = 0; test_device(i); i++) {
        ASSERT_OK(lk_use_device(test_device(i)));
        if (lk_device_supports(test_device(i), dtype))
            check_here(s, dtype, tolerance);
    }
}

START_TEST(follows_the_definition) {
    const lk_shape shapes[] = {LK_SHAPE(9, 1), LK_SHAPE(6, 16, 14, 15), LK_SHAPE(3, 7, 500),
                               LK_SHAPE(2, 300, 2, 2, 2), LK_SHAPE(1, 3)};
    for (int i = 0; i < 20; i++) {
        ASSERT_OK(lk_set_threads(1 + i % 3));
        scenario s = {shapes[i % 5], i % 2, i / 2 % 2, 0, i % 8 < 4};
        check(s, LK_F32, 3e-5);
        check(s, i % 3 ? LK_BF16 : LK_F64, i % 3 ? 1e-2 : 1e-6);
    }
}

/* A float32 sum of squares would lose the whole variance here. */
START_TEST(a_large_mean_does_not_swamp_the_variance) {
    check((scenario){LK_SHAPE(40, 2, 10), .center = 4000}, LK_F32, 1e-2);
}

START_TEST(tiny_batch_norm) {
    check((scenario){LK_SHAPE(2, 3, 5), true, true, 0, true}, LK_F32, 3e-5);
    check((scenario){LK_SHAPE(140, 17), false, false, 0, false}, LK_F32, 3e-5); /* four blocks */
    check((scenario){LK_SHAPE(5, 4), false, true, 0, false}, LK_BF16, 1e-2);
}

START_TEST(gradients_match_finite_differences) {
    for (int i = 0; i < 4; i++) {
        scenario s = {LK_SHAPE(3, 2, 2, 2), i % 2, i / 2, 0, false};
        ASSERT_GRADIENTS(compute, &s, random_variable(s.shape), random_variable(s.shape),
                         random_variable(LK_SHAPE(2)), random_variable(LK_SHAPE(2)));
    }
}

/* One tensor as both weight and bias, once a variable and once a result: no term may be lost. */
static lk_tensor *with_shared_parameter(lk_tensor *const *inputs, void *computed) {
    lk_tensor *both = computed ? lk_tanh(inputs[1]) : inputs[1], *unused = lk_detach(inputs[1]);
    return lk_batch_norm(inputs[0], both, both, unused, unused, EPSILON);
}

START_TEST(parameters_may_be_shared_or_computed) {
    for (int i = 0; test_device(i); i++) {
        ASSERT_OK(lk_use_device(test_device(i)));
        for (int k = 0; k < 4 && lk_device_supports(test_device(i), LK_F64); k++)
            ASSERT_GRADIENTS(with_shared_parameter, k % 2 ? &k : NULL,
                             lk_set_requires_grad(random_variable(LK_SHAPE(3, 2)), k / 2),
                             random_variable(LK_SHAPE(2)));
    }
}

/* Channel c of row r holds c + r, so the mean is c + (n - 1) / 2 and the unbiased variance
 * n (n + 1) / 12. Two passes of n and m rows weigh n to m. */
START_TEST(running_statistics_weigh_passes_by_their_rows) {
    enum { CHANNELS = 19, N = 300, M = 5 };
    static double values[N * CHANNELS];
    double mean[CHANNELS], variance[CHANNELS];
    for (int i = 0; i < N * CHANNELS; i++) {
        int row = i / CHANNELS, c = i % CHANNELS;
        values[i] = c + row;
        mean[c] = 0.1 * (c + (N * (N - 1.0) + M * (M - 1.0)) / 2 / (N + M));
        variance[c] = 0.9 + 0.1 * (N * N * (N + 1.0) + M * M * (M + 1.0)) / 12 / (N + M);
    }
    for (int i = 0; test_device(i); i++) {
        ASSERT_OK(lk_use_device(test_device(i)));
        lk_model *model = lk_model_new();
        lk_layer *norm = lk_batch_norm_layer(model, "norm", CHANNELS);
        lk_optimizer *optimizer = lk_optimizer_new(model, &LK_OPTIMIZER_OPTIONS(LK_SGD));
        for (int64_t rows = N; rows >= M; rows -= N - M) {
            lk_tensor *x = tensor_of(LK_SHAPE(rows, CHANNELS), LK_F32, rows * CHANNELS, values);
            ASSERT_OK(lk_backward(lk_sum(lk_forward(norm, x))));
        }
        ASSERT_OK(lk_optimizer_step(optimizer, 0));
        assert_values(__FILE__, __LINE__, lk_model_find(model, "norm.running_mean"), 1e-6, CHANNELS,
                      mean);
        assert_values(__FILE__, __LINE__, lk_model_find(model, "norm.running_var"), 1e-6, CHANNELS,
                      variance);
        lk_optimizer_free(optimizer);
        lk_model_free(model);
    }
}

START_TEST(evaluation_uses_the_running_statistics) {
    for (int i = 0; test_device(i); i++) {
        ASSERT_OK(lk_use_device(test_device(i)));
        lk_tensor *weight = TENSOR(LK_SHAPE(2), LK_F32, 1, 10),
                  *bias = lk_ones(LK_SHAPE(2), LK_F32);
        lk_tensor *mean = TENSOR(LK_SHAPE(2), LK_F32, 1, 2);
        lk_tensor *variance = TENSOR(LK_SHAPE(2), LK_F32, 3, 15);
        lk_tensor *x = TENSOR(LK_SHAPE(1, 2, 2), LK_F32, 3, 5, 6, NAN);
        lk_eval_begin();
        ASSERT_VALUES(lk_batch_norm(x, weight, bias, mean, variance, 1), 1e-6, 2, 3, 11, NAN);
        lk_eval_end();
        ASSERT_ERROR(!lk_batch_norm(x, weight, bias, x, variance, 1), "running mean [1, 2, 2]");
        ASSERT_ERROR(!lk_batch_norm(x, weight, bias, mean, variance, -1), "epsilon");
    }
}

TEST_MAIN(follows_the_definition, a_large_mean_does_not_swamp_the_variance, tiny_batch_norm,
          gradients_match_finite_differences, parameters_may_be_shared_or_computed,
          running_statistics_weigh_passes_by_their_rows, evaluation_uses_the_running_statistics)
