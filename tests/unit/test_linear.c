/* The fused float32 and bfloat16 linear layer, against the plain loops that float64 takes. */
#include "src/ops/linear.h"
#include "tests/support/unit.h"

#include <float.h>

enum { X, WEIGHT, BIAS, RESIDUAL, INPUTS };

typedef struct {
    int64_t rows, inputs, outputs;
    lk_activation activation;
    bool bias, residual;
} linear_case;

/* A variable on `device` with the values of `source`. */
static lk_tensor *variable_from(lk_tensor *source, lk_dtype dtype, lk_device *device) {
    if (source == LK_NONE)
        return source;
    lk_tensor *copy = lk_empty(lk_shape_of(source), dtype);
    ASSERT_OK(lk_assign(copy, source));
    return lk_set_requires_grad(lk_to_device(copy, device), true);
}

/* Small multiples of a power of two, which every dtype holds and float32 sums exactly. So even the
 * side of ReLU that a sum falls on is the same. */
static lk_tensor *draw(lk_shape shape, double unit) {
    lk_tensor *tensor = lk_uniform(shape, LK_F64, -4, 5);
    double *values = lk_data(tensor);
    for (int64_t i = 0, count = lk_count(tensor); i < count; i++)
        values[i] = floor(values[i]) * unit;
    return tensor;
}

static lk_tensor *run(linear_case c, lk_tensor *const *values, lk_tensor *upstream, lk_dtype dtype,
                      lk_device *device, lk_tensor **in) {
    for (int i = 0; i < INPUTS; i++)
        in[i] = variable_from(values[i], dtype, device);
    lk_tensor *y = NULL;
    for (unsigned pass = 0; pass < 2; pass++) { /* the second adds to the first's gradients */
        y = lk_linear_residual(in[X], in[WEIGHT], in[BIAS], in[RESIDUAL], c.activation);
        ASSERT_OK(lk_backward_from(y, lk_to_device(upstream, device), pass * LK_BACKWARD_RELEASE));
    }
    return y;
}

static void check(linear_case c, lk_device *device, lk_precision precision) {
    lk_pool *pool = lk_pool_new();
    lk_pool_enter(pool);
    lk_shape result = LK_SHAPE(c.rows, c.outputs);
    lk_tensor *values[INPUTS] = {draw(LK_SHAPE(c.rows, c.inputs), 0.25),
                                 draw(LK_SHAPE(c.outputs, c.inputs), 0.0625),
                                 c.bias ? draw(LK_SHAPE(c.outputs), 0.25) : LK_NONE,
                                 c.residual ? draw(result, 0.25) : LK_NONE};
    lk_tensor *upstream = draw(result, 0.03125), *exact[INPUTS], *tested[INPUTS];
    lk_tensor *expected = run(c, values, upstream, LK_F64, lk_cpu(), exact);
    lk_set_precision(precision);
    lk_tensor *y = run(c, values, upstream, LK_F32, device, tested);
    lk_set_precision(LK_PRECISION_FP32);

    bool mixed = precision == LK_PRECISION_BF16;
    double tolerance = mixed ? 3e-2 : c.activation == LK_GELU ? 1e-5 : 0;
    ck_assert_int_eq(lk_dtype_of(y), mixed && !c.residual ? LK_BF16 : LK_F32);
    ASSERT_CLOSE(y, expected, tolerance);
    for (int i = 0; i < INPUTS; i++)
        if (values[i] != LK_NONE)
            ASSERT_CLOSE(lk_grad(tested[i]), lk_grad(exact[i]), tolerance);
    lk_pool_free(pool);
}

START_TEST(every_edge_of_a_tile_and_a_block) {
    unsigned seed = 7;
    for (int trial = 0; trial < 150; trial++) {
        int64_t size[3];
        for (int i = 0; i < 3; i++) /* one may span several blocks */
            size[i] = 1 + rand_r(&seed) % (trial % 7 == i ? 1100 : trial % 2 ? 70 : 20);
        linear_case c = {size[0], size[1], size[2], trial % 3, trial % 4 > 0, trial % 5 < 2};
        check(c, lk_cpu(), trial % 11 < 4 ? LK_PRECISION_BF16 : LK_PRECISION_FP32);
    }
    check((linear_case){0, 3, 4, LK_GELU, true, true}, lk_cpu(), LK_PRECISION_FP32);
    check((linear_case){3, 0, 4, LK_GELU, true, true}, lk_cpu(), LK_PRECISION_FP32);
}

START_TEST(products_large_enough_for_threads_and_bfloat16_instructions) {
    lk_set_threads(3);
    check((linear_case){130, 257, 131, LK_GELU, true, false}, lk_cpu(), LK_PRECISION_BF16);
    check((linear_case){256, 128, 128, LK_IDENTITY, true, true}, lk_cpu(), LK_PRECISION_BF16);
    check((linear_case){50, 2200, 40, LK_RELU, true, false}, lk_cpu(), LK_PRECISION_BF16);
    check((linear_case){5, 300, 730, LK_RELU, true, true}, lk_cpu(), LK_PRECISION_FP32);
}

START_TEST(other_devices_agree) {
    for (int i = 0; test_device(i); i++) {
        check((linear_case){9, 20, 7, LK_GELU, true, true}, test_device(i), LK_PRECISION_FP32);
        check((linear_case){9, 20, 7, LK_RELU, true, true}, test_device(i), LK_PRECISION_BF16);
    }
}

/* `rows` tokens of one text. One alone, with no backward to come, takes the vector kernel. */
static void check_frozen(linear_case c, lk_dtype stored, lk_device *device) {
    lk_tensor *x = draw(LK_SHAPE(1, c.rows, c.inputs), 0.25), *y[2], *in[2];
    lk_tensor *weight = draw(LK_SHAPE(c.outputs, c.inputs), 0.0625);
    lk_tensor *bias = draw(LK_SHAPE(c.outputs), 0.25);
    lk_tensor *residual = draw(LK_SHAPE(1, c.rows, c.outputs), 0.25);
    for (int i = 0; i < 2; i++) {
        lk_device *on = i ? device : lk_cpu();
        lk_dtype dtype = i ? LK_F32 : LK_F64;
        lk_tensor *added = lk_detach(variable_from(residual, dtype, on));
        in[i] = lk_set_requires_grad(variable_from(x, dtype, on), c.rows > 1);
        y[i] = lk_linear_residual(in[i], lk_detach(variable_from(weight, i ? stored : dtype, on)),
                                  c.bias ? lk_detach(variable_from(bias, dtype, on)) : LK_NONE,
                                  c.residual ? added : LK_NONE, c.activation);
        if (c.rows > 1)
            ASSERT_OK(lk_backward_from(y[i], added, 0));
    }
    double tolerance = c.activation == LK_GELU ? 1e-5 : 0;
    ASSERT_CLOSE(y[1], y[0], tolerance);
    if (c.rows > 1)
        ASSERT_CLOSE(lk_grad(in[1]), lk_grad(in[0]), tolerance);
}

START_TEST(frozen_weights_are_read_as_they_lie) {
    unsigned seed = 3;
    for (int trial = 0; trial < 24; trial++) {
        linear_case c = {trial % 2 ? 1 : 2 + rand_r(&seed) % 20,
                         1 + rand_r(&seed) % 400,
                         1 + rand_r(&seed) % 300,
                         trial % 3,
                         trial % 5 < 2,
                         trial % 7 < 3};
        check_frozen(c, trial % 4 == 3 ? LK_F32 : LK_BF16, lk_cpu());
    }
}

START_TEST(tiny_products_of_one_token) {
    for (int i = 0; test_device(i); i++) {
        check_frozen((linear_case){1, 77, 5, LK_IDENTITY, true, true}, LK_BF16, test_device(i));
        check_frozen((linear_case){1, 300, 9, LK_RELU, false, false}, LK_F32, test_device(i));
    }
}

START_TEST(bits_depend_on_neither_threads_nor_other_rows) {
    lk_tensor *x = lk_normal(LK_SHAPE(100, 300), LK_F32, 0, 1), *y[2];
    lk_tensor *weight = lk_normal(LK_SHAPE(150, 300), LK_F32, 0, 1);
    for (int i = 0; i < 2; i++) {
        lk_set_threads(1 + 3 * i);
        y[i] = lk_linear(x, weight, LK_NONE, LK_GELU);
    }
    ASSERT_CLOSE(y[0], y[1], 0);
    lk_tensor *later = lk_from_data(LK_SHAPE(67, 300), LK_F32, (float *)lk_data(x) + 33 * 300);
    ck_assert_mem_eq(lk_data(lk_linear(later, weight, LK_NONE, LK_GELU)),
                     (float *)lk_data(y[0]) + 33 * 150, 67 * 150 * sizeof(float));
}

/* In this test and the next two, every side is long enough for AMX. */
START_TEST(every_edge_of_a_large_product) {
    unsigned seed = 11;
    for (int trial = 0; trial < 12; trial++) {
        int64_t size[3];
        for (int i = 0; i < 3; i++)
            size[i] = 64 + rand_r(&seed) % 40 + (trial % 4 == i ? 1000 : 0);
        linear_case c = {size[0], size[1], size[2], trial % 3, trial % 5 > 0, trial % 2};
        lk_set_threads(1 + trial % 3);
        check(c, lk_cpu(), LK_PRECISION_FP32);
        if (trial < 4)
            check_frozen(c, LK_BF16, lk_cpu());
    }
}

/* Each of k additions errs evenly within half a unit in the last place of its sum, so their root
 * mean square is under 2^-24 sqrt(k / 6) of the result's. A piece left out would give 2^-17. */
START_TEST(products_keep_all_of_float32s_digits) {
    enum { SIDE = 64 };
    for (int power = -60; power <= 60; power += 60) {
        lk_tensor *a = lk_normal(LK_SHAPE(SIDE, SIDE), LK_F32, 0, ldexp(1, power));
        lk_tensor *b = lk_normal(LK_SHAPE(SIDE, SIDE), LK_F32, 0, 1);
        lk_tensor *exact = lk_matmul(lk_cast(a, LK_F64), lk_cast(b, LK_F64));
        lk_tensor *error = lk_sub(lk_cast(lk_matmul(a, b), LK_F64), exact);
        double squares = lk_item(lk_sum(lk_mul(error, error)));
        ck_assert_double_lt(sqrt(squares / lk_item(lk_sum(lk_mul(exact, exact)))),
                            0x1p-24 * sqrt(SIDE / 6.0));
        lk_tensor *identity = lk_zeros(LK_SHAPE(SIDE, SIDE), LK_F32);
        for (int i = 0; i < SIDE; i++)
            ((float *)lk_data(identity))[i * (SIDE + 1)] = 1;
        ((float *)lk_data(a))[5] = -FLT_MAX;
        ASSERT_CLOSE(lk_matmul(a, identity), a, 0);
        ASSERT_CLOSE(lk_matmul(identity, a), a, 0);
    }
}

START_TEST(products_treat_infinity_and_nan_as_arithmetic_does) {
    enum { SIDE = 64 };
    const float odd[] = {INFINITY, -INFINITY, NAN, 0, 1, -0x1.01p0f, 0x1.fffffep-3f};
    float a[SIDE][SIDE] = {0}, b[SIDE][SIDE] = {0};
    for (size_t i = 0; i < sizeof odd / sizeof *odd; i++)
        a[i][20] = b[20][i] = odd[i];
    const float *c = lk_data(lk_matmul(lk_from_data(LK_SHAPE(SIDE, SIDE), LK_F32, a),
                                       lk_from_data(LK_SHAPE(SIDE, SIDE), LK_F32, b)));
    for (int i = 0; i < SIDE * SIDE; i++) {
        float expected = a[i / SIDE][20] * b[20][i % SIDE];
        if (isfinite(expected))
            ck_assert(fabsf(c[i] - expected) <= 0x1p-22f * fabsf(expected));
        else
            ck_assert(isnan(expected) ? isnan(c[i]) : c[i] == expected);
    }
}

static lk_tensor *with_residual(lk_tensor *const *in, void *context) {
    lk_tensor *x = lk_mul(in[X], in[X]);
    return lk_linear_residual(x, in[WEIGHT], in[BIAS], context ? in[RESIDUAL] : x, LK_GELU);
}

START_TEST(residual_gradients_match_finite_differences) {
    lk_tensor *x = random_variable(LK_SHAPE(2, 3, 4)), *weight = random_variable(LK_SHAPE(4, 4));
    lk_tensor *bias = random_variable(LK_SHAPE(4));
    ASSERT_GRADIENTS(with_residual, NULL, x, weight, bias);
    ASSERT_GRADIENTS(with_residual, "broadcast", x, weight, bias, random_variable(LK_SHAPE(3, 1)));
    ASSERT_ERROR(!lk_linear_residual(x, weight, bias, weight, LK_RELU),
                 "residual [4, 4] does not fit");
}

START_TEST(activations_keep_nan_and_extreme_values) {
    lk_tensor *x = TENSOR(LK_SHAPE(5, 1), LK_F32, NAN, -1e30, -20, 20, 1e30);
    lk_tensor *one = lk_ones(LK_SHAPE(1, 1), LK_F32);
    ASSERT_VALUES(lk_linear(x, one, LK_NONE, LK_RELU), 1e-7, NAN, 0, 0, 20, 1e30);
    ASSERT_VALUES(lk_linear(x, one, LK_NONE, LK_GELU), 1e-7, NAN, 0, 0, 20, 1e30);
}

TEST_MAIN(every_edge_of_a_tile_and_a_block,
          products_large_enough_for_threads_and_bfloat16_instructions, other_devices_agree,
          frozen_weights_are_read_as_they_lie, tiny_products_of_one_token,
          bits_depend_on_neither_threads_nor_other_rows, every_edge_of_a_large_product,
          products_keep_all_of_float32s_digits, products_treat_infinity_and_nan_as_arithmetic_does,
          residual_gradients_match_finite_differences, activations_keep_nan_and_extreme_values)
