/* Embeddings and layer norm, on every device, against plain loops in double. */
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
    tolerance *= 1 + (double)rows / 1000; /* these sum over the rows */
    ASSERT_ALL(lk_grad(weight), dw, tolerance);
    ASSERT_ALL(lk_grad(bias), db, tolerance);
}

START_TEST(layer_norm_matches_its_definition) {
    EACH_DEVICE(device) {
        check_layer_norm(3, 1, LK_F32, 0);
        check_layer_norm(301, 37, LK_F32, 0);
        check_layer_norm(5, 1600, LK_F32, 1000); /* the variance is not a difference of squares */
        check_layer_norm(70, 300, LK_BF16, 0);
        check_layer_norm(8300, 130, LK_F32, 0); /* more rows than a GPU's blocks take at once */
        check_layer_norm(3, 6203, LK_F32, 0);   /* wider than a GPU's block holds in registers */
        check_layer_norm(7, 19, LK_F16, 0);
        check_layer_norm(40, 9, LK_F64, 0);
    }
}

/* Small enough for a simulator that looks for races. */
START_TEST(tiny_layer_norm) {
    EACH_DEVICE(device) {
        check_layer_norm(3, 70, LK_F32, 0);
        check_layer_norm(2, 5, LK_BF16, 0);
    }
}

static lk_tensor *residual_norm_of(lk_tensor *const *inputs, void *context) {
    lk_tensor *x = lk_mul(inputs[0], inputs[0]);
    return lk_add(
        x, lk_layer_norm(x, context ? LK_NONE : inputs[1], context ? inputs[1] : inputs[2], 1e-3));
}

START_TEST(gradients_match_finite_differences) {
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
    ASSERT_ERROR(!lk_layer_norm(x, x, LK_NONE, 1e-5), "weight [1, 2, 12] does not fit");
    ASSERT_ERROR(!lk_layer_norm(x, LK_NONE, LK_NONE, -1), "epsilon cannot be -1");
    ASSERT_ERROR(!lk_embedding(x, x), "the ids must be integers");
}

TEST_MAIN(layer_norm_matches_its_definition, tiny_layer_norm, gradients_match_finite_differences,
          embedding_picks_rows_and_sums_repeats, no_rows_give_no_gradient, bad_arguments_are_named)
