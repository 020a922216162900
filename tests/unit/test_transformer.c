/* Embeddings, norms, rotary positions and SwiGLU, on every device, against plain loops in double.
 */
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

static void check_norm(int64_t rows, int64_t width, lk_dtype dtype, double offset, bool rms) {
    if (!is_tested(dtype))
        return;
    lk_dtype own = dtype == LK_F64 ? LK_F64 : LK_F32;
    lk_tensor *x = variable(LK_SHAPE(rows, width), dtype, offset);
    lk_tensor *weight = variable(LK_SHAPE(width), own, 0),
              *bias = variable(LK_SHAPE(width), own, 0);
    lk_tensor *dy = lk_normal(LK_SHAPE(rows, width), dtype, 0, 1);
    lk_tensor *y = rms ? lk_rms_norm(x, weight, 0.01) : lk_layer_norm(x, weight, bias, 0.01);
    double centred = !rms;
    for (int pass = 0; pass < 2; pass++) /* the second adds to the first */
        ASSERT_OK(lk_backward_from(y, dy, 0));

    double *in = values_of(x), *w = values_of(weight), *b = values_of(bias), *g = values_of(dy);
    double *out = zeros_like(x), *dx = zeros_like(x), *dw = zeros_like(weight),
           *db = zeros_like(bias);
    for (int64_t at = 0, n = width; at < rows * width; at += width) {
        double mean = 0, variance = 0.01, shift = 0, slope = 0;
        for (int64_t i = 0; i < n; i++)
            mean += centred * in[at + i] / (double)n;
        for (int64_t i = 0; i < n; i++)
            variance += (in[at + i] - mean) * (in[at + i] - mean) / (double)n;
        for (int64_t i = 0; i < n; i++) {
            in[at + i] = (in[at + i] - mean) / sqrt(variance);
            out[at + i] = in[at + i] * w[i] + centred * b[i];
            dw[i] += 2 * g[at + i] * in[at + i];
            db[i] += centred * 2 * g[at + i];
            shift += centred * g[at + i] * w[i] / (double)n;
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

static void check_layer_norm(int64_t rows, int64_t width, lk_dtype dtype, double offset) {
    check_norm(rows, width, dtype, offset, false);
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

/* The gradient of half the squared length, which no turn changes, is x itself. */
static void check_rotary(int64_t size, lk_dtype dtype, lk_tensor *positions) {
    enum { ROWS = 2, TIME = 3, HEADS = 2 };
    if (!is_tested(dtype))
        return;
    lk_tensor *x = variable(LK_SHAPE(ROWS, TIME, HEADS, size), dtype, 0);
    lk_tensor *frequencies = lk_range(0, (double)size / 64, 1.0 / 32, LK_F32); /* exact angles */
    lk_tensor *y = lk_rotary(x, frequencies, positions);
    ASSERT_OK(lk_backward_from(y, y, 0));
    double *in = values_of(x), *out = zeros_like(x);
    double *at = values_of(lk_broadcast_to(
        positions == LK_NONE ? lk_range(0, TIME, 1, LK_I32) : positions, LK_SHAPE(ROWS, TIME)));
    for (int64_t head = 0, half = size / 2; head < ROWS * TIME * HEADS; head++)
        for (int64_t i = 0, low = head * size; i < half; i++, low++) {
            int64_t token = head / HEADS;
            double angle = atan2(in[low + half], in[low]) + at[token] * (double)i / 32;
            out[low] = hypot(in[low], in[low + half]) * cos(angle);
            out[low + half] = hypot(in[low], in[low + half]) * sin(angle);
        }
    ASSERT_ALL(y, out, tolerance_of(dtype));
    ASSERT_ALL(lk_grad(x), in, tolerance_of(dtype));
}

static void check_swiglu(int64_t count, lk_dtype dtype) {
    if (!is_tested(dtype))
        return;
    lk_tensor *gate = lk_set_requires_grad(lk_normal(LK_SHAPE(count), dtype, 0, 3), true);
    lk_set(gate, (int64_t[]){0}, -1000);
    lk_set(gate, (int64_t[]){1}, 1000);
    lk_tensor *up = variable(LK_SHAPE(count), dtype, 0), *y = lk_swiglu(gate, up);
    lk_tensor *dy = lk_normal(LK_SHAPE(count), dtype, 0, 1);
    ASSERT_OK(lk_backward_from(y, dy, 0));
    double *g = values_of(gate), *u = values_of(up), *above = values_of(dy);
    double *out = zeros_like(y), *dgate = zeros_like(y), *dup = zeros_like(y);
    for (int64_t i = 0; i < count; i++) {
        double t = tanh(g[i] / 2), silu = g[i] * (1 + t) / 2;
        out[i] = silu * u[i];
        dup[i] = silu * above[i];
        dgate[i] = ((1 + t) / 2 + g[i] * (1 - t * t) / 4) * u[i] * above[i];
    }
    ASSERT_ALL(y, out, tolerance_of(dtype));
    ASSERT_ALL(lk_grad(gate), dgate, tolerance_of(dtype));
    ASSERT_ALL(lk_grad(up), dup, tolerance_of(dtype));
}

START_TEST(tiny_llama_ops_match_their_definitions) {
    EACH_DEVICE(device) {
        check_norm(3, 70, LK_F32, 2, true);
        check_norm(2, 16, LK_BF16, 0, true);
        check_norm(2, 5, LK_F64, 1, true);
        check_rotary(6, LK_F32, LK_NONE);
        check_rotary(42, LK_F32, TENSOR(LK_SHAPE(2, 3), LK_I64, 9, 0, 1, 100000, 5, 4));
        check_rotary(32, LK_BF16, TENSOR(LK_SHAPE(3), LK_U8, 7, 8, 9));
        check_rotary(4, LK_F64, TENSOR(LK_SHAPE(2, 1), LK_I32, 3, 50));
        check_swiglu(1101, LK_F32);
        check_swiglu(530, LK_BF16);
        check_swiglu(9, LK_F64);
    }
}

static lk_tensor *llama_ops_of(lk_tensor *const *inputs, void *frequencies) {
    lk_tensor *x = lk_rms_norm(inputs[0], inputs[1], 0.1);
    return lk_swiglu(lk_rotary(x, frequencies, LK_NONE), x);
}

/* Through the ops' rules for derivatives, rather than their kernels. */
static lk_tensor *llama_slope_of(lk_tensor *const *inputs, void *frequencies) {
    lk_tensor *x = lk_track(inputs[0]);
    return lk_gradient(lk_sum(llama_ops_of((lk_tensor *[]){x, inputs[1]}, frequencies)), x);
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
    lk_tensor *heads = random_variable(LK_SHAPE(1, 3, 2, 4)), *scale = random_variable(LK_SHAPE(4));
    lk_tensor *frequencies = TENSOR(LK_SHAPE(2), LK_F64, 1, 0.1);
    ASSERT_GRADIENTS(llama_ops_of, frequencies, heads, scale);
    ASSERT_GRADIENTS(llama_slope_of, frequencies, heads, scale);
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
    ASSERT_ERROR(!lk_rms_norm(x, x, 1e-5), "lk_rms_norm: weight [1, 2, 12] does not fit");
    ASSERT_ERROR(!lk_swiglu(x, lk_squeeze(x, 0)), "[1, 2, 12] and float32 [2, 12]");
    lk_tensor *heads = lk_unsqueeze(x, 2), *frequencies = lk_ones(LK_SHAPE(6), LK_F32);
    ASSERT_ERROR(!lk_rotary(x, frequencies, LK_NONE), "[batch, time, heads, an even size]");
    ASSERT_ERROR(!lk_rotary(heads, x, LK_NONE), "not half a head");
    ASSERT_ERROR(!lk_rotary(heads, frequencies, lk_ones(LK_SHAPE(3), LK_I32)), "[3] do not");
}

TEST_MAIN(layer_norm_matches_its_definition, tiny_layer_norm,
          tiny_llama_ops_match_their_definitions, gradients_match_finite_differences,
          embedding_picks_rows_and_sums_repeats, no_rows_give_no_gradient, bad_arguments_are_named)
