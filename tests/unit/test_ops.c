/* What the op table leaves out: mixed dtypes, special values, masks, and bad arguments. */
#include "src/graph/op.h"
#include "tests/support/unit.h"

#include <fenv.h>

#define VECTOR(dtype, ...)                                                                         \
    TENSOR(LK_SHAPE(LK_LENGTH(((double[]){__VA_ARGS__}))), dtype, __VA_ARGS__)
#define LEARNT(...) lk_set_requires_grad(VECTOR(LK_F32, __VA_ARGS__), true)
#define ON_EACH_DEVICE for (int d = 0; test_device(d) && !lk_use_device(test_device(d)); d++)

static lk_tensor *ones(lk_shape shape) {
    return lk_ones(shape, LK_F32);
}

/* Of sum(y), and of nothing earlier. */
static lk_tensor *gradient(lk_tensor *y, lk_tensor *x) {
    ASSERT_OK(lk_zero_grad(x));
    ASSERT_OK(lk_backward_from(y, LK_NONE, 0));
    return lk_grad(x);
}

START_TEST(promotion) {
    static const lk_dtype rules[][3] = {
        {LK_I8, LK_U8, LK_I16},    {LK_U8, LK_I16, LK_I16},
        {LK_I8, LK_U32, LK_I64},   {LK_U16, LK_U64, LK_U64},
        {LK_I8, LK_U64, LK_F64},   {LK_I64, LK_F16, LK_F16},
        {LK_BF16, LK_F16, LK_F32}, {LK_BF16, LK_F32, LK_F32},
        {LK_F16, LK_F64, LK_F64},  {LK_BF16, LK_LONG_DOUBLE, LK_LONG_DOUBLE}};
    for (size_t i = 0; i < LK_LENGTH(rules); i++)
        ck_assert_int_eq(lk_promote(rules[i][0], rules[i][1]), rules[i][2]);
    for (lk_dtype a = LK_I8; a <= LK_F16; a++)
        for (lk_dtype b = LK_I8; b <= LK_F16; b++) {
            lk_tensor *x = VECTOR(a, 3, 100), *y = VECTOR(b, 5, 1), *sum = lk_add(x, y);
            ck_assert_int_eq(lk_dtype_of(sum), lk_promote(b, a));
            ASSERT_VALUES(sum, 0, 8, 101);
            ASSERT_VALUES(lk_cast(x, b), 0, 3, 100);
            ASSERT_VALUES(lk_matmul(x, y), 0, 115);
        }
    ASSERT_VALUES(lk_less(VECTOR(LK_I8, -1), VECTOR(LK_U64, 0)), 0, 1);
    lk_tensor *half = VARIABLE(LK_SHAPE(1), LK_BF16, 2);
    ASSERT_VALUES(gradient(lk_mul(lk_neg(half), VECTOR(LK_F64, 3)), half), 0, -3);
    ck_assert_int_eq(lk_dtype_of(lk_grad(half)), LK_BF16);
}
END_TEST

START_TEST(casts_round_saturate_and_wrap) {
    ON_EACH_DEVICE {
        lk_tensor *x = VECTOR(LK_F32, -1e30, -2.9, 2.9, 300, INFINITY, NAN);
        ASSERT_VALUES(lk_cast(x, LK_I8), 0, -128, -2, 2, 127, 127, 0);
        ASSERT_VALUES(lk_cast(x, LK_U8), 0, 0, 0, 2, 255, 255, 0);
        ASSERT_VALUES(lk_cast(x, LK_I32), 0, INT32_MIN, -2, 2, 300, INT32_MAX, 0);
        ASSERT_VALUES(lk_cast(x, LK_I64), 0, -0x1p63, -2, 2, 300, 0x1p63, 0);
        ASSERT_VALUES(lk_cast(x, LK_U64), 0, 0, 0, 2, 300, 0x1p64, 0);
        ASSERT_VALUES(lk_cast(VECTOR(LK_I32, -1, 257, 128), LK_U8), 0, 255, 1, 128);
        ASSERT_VALUES(lk_cast(VECTOR(LK_F32, 257, 259, NAN), LK_BF16), 0, 256, 260, NAN);
        ASSERT_VALUES(lk_cast(VECTOR(LK_F32, 2049, 2051, 65519, 65520, 0x3p-25), LK_F16), 0, 2048,
                      2052, 65504, INFINITY, 0x1p-23);
    }
}
END_TEST

START_TEST(integers_are_exact_and_division_is_defined) {
    ON_EACH_DEVICE {
        int64_t large[] = {INT64_MAX - 1, INT64_MIN, -7}, found[3];
        lk_tensor *x = lk_from_data(LK_SHAPE(3), LK_I64, large);
        ASSERT_OK(lk_read(lk_add_scalar(x, 1), LK_I64, found));
        ck_assert(found[0] == INT64_MAX && found[1] == INT64_MIN + 1);
        ASSERT_OK(lk_read(lk_div(x, VECTOR(LK_I8, 0, -1, 2)), LK_I64, found));
        ck_assert(found[0] == 0 && found[1] == INT64_MIN && found[2] == -3);
        ASSERT_VALUES(lk_sum(x), 0, -9);
        ASSERT_VALUES(lk_sum(VECTOR(LK_U8, 200, 200)), 0, 400);
        ASSERT_VALUES(lk_mean(lk_from_data(LK_SHAPE(2), LK_I64, (int64_t[]){INT64_MAX, INT64_MAX})),
                      0, 0x1p63);
        ASSERT_VALUES(lk_clamp(VECTOR(LK_U8, 0, 9), 300, INFINITY), 0, 255, 255);
        ASSERT_VALUES(lk_where(VECTOR(LK_F32, 0.25, 0), VECTOR(LK_I8, 1), VECTOR(LK_I8, 2)), 0, 1,
                      2);
    }
}
END_TEST

START_TEST(long_double_keeps_its_digits) {
    long double x = 1 + 0x1p-60L, found;
    lk_tensor *tensor = lk_from_data(LK_SHAPE(1, 1), LK_LONG_DOUBLE, &x);
    ASSERT_OK(
        lk_read(lk_mean(lk_matmul(tensor, lk_sqrt(lk_square(tensor)))), LK_LONG_DOUBLE, &found));
    ck_assert(found == 1 + 0x1p-59L);
}
END_TEST

START_TEST(long_sums_stay_accurate) {
    ON_EACH_DEVICE {
        lk_tensor *x = lk_full(LK_SHAPE(1 << 20, 3), LK_F32, 0.1);
        ASSERT_VALUES(lk_sum(x), 5e-7, 0.1F * 0x3p20);
        ASSERT_VALUES(lk_mean_axis(x, 0), 1e-7, 0.1F, 0.1F, 0.1F);
        ASSERT_VALUES(lk_sum(lk_ones(LK_SHAPE(4096), LK_BF16)), 0, 4096);
        ASSERT_VALUES(lk_mean(lk_full(LK_SHAPE(4096), LK_F16, 60000)), 0, 60000);
        lk_tensor *row = lk_set_requires_grad(lk_ones(LK_SHAPE(1), LK_BF16), true);
        ASSERT_VALUES(gradient(lk_take(row, 0, lk_zeros(LK_SHAPE(1024), LK_I32)), row), 0, 1024);
    }
}
END_TEST

START_TEST(ties_kinks_and_nan) {
    ON_EACH_DEVICE {
        lk_tensor *x = LEARNT(0, 2, 2, -1);
        ASSERT_VALUES(gradient(lk_max(x), x), 0, 0, 0.5, 0.5, 0);
        ASSERT_VALUES(gradient(lk_max_axis(x, 0), x), 0, 0, 1, 0, 0);
        ASSERT_VALUES(gradient(lk_abs(x), x), 0, 0, 1, 1, -1);
        ASSERT_VALUES(gradient(lk_relu(x), x), 0, 0, 1, 1, 0);
        ASSERT_VALUES(gradient(lk_maximum(x, VECTOR(LK_F32, 0)), x), 0, 0.5, 1, 1, 0);
        ASSERT_VALUES(gradient(lk_pow_scalar(x, 0), x), 0, 0, 0, 0, 0);
        ASSERT_VALUES(gradient(lk_pow(VECTOR(LK_F32, 0, 0, -3, 1), x), x), 0, 0, 0, 0, 0);
        x = LEARNT(1, NAN, 3);
        ASSERT_VALUES(lk_min(x), 0, NAN);
        ASSERT_VALUES(lk_argmax(x, 0), 0, 1);
        ASSERT_VALUES(gradient(lk_max(x), x), 0, 0, 1, 0);
        ASSERT_VALUES(lk_relu(x), 0, 1, NAN, 3);
        ASSERT_VALUES(lk_clamp(x, 0, 2), 0, 1, NAN, 2);
        ASSERT_VALUES(lk_minimum(VECTOR(LK_F32, 2), x), 0, 1, NAN, 2);
        ASSERT_VALUES(lk_softmax(x, 0), 0, NAN, NAN, NAN);
        ASSERT_VALUES(lk_gelu(lk_slice(x, 0, 1, 2)), 0, NAN);
    }
}
END_TEST

START_TEST(extreme_inputs_give_finite_results) {
    ON_EACH_DEVICE {
        lk_tensor *x = LEARNT(-0x1p100, 0x1p100);
        ASSERT_VALUES(lk_gelu(x), 0, 0, 0x1p100);
        ASSERT_VALUES(gradient(lk_gelu(x), x), 0, 0, 1);
        ASSERT_VALUES(gradient(lk_sigmoid(x), x), 0, 0, 0);
        ASSERT_VALUES(gradient(lk_elu(x, 1), x), 0, 0, 1);
        ASSERT_VALUES(lk_binary_cross_entropy_logits(x, VECTOR(LK_F32, 1, 1), LK_NONE), 0, 0x1p99);
        x = LEARNT(1000, -INFINITY, 1000, -1000);
        ASSERT_VALUES(lk_softmax(x, 0), 1e-7, 0.5, 0, 0.5, 0);
        ASSERT_VALUES(lk_log_softmax(x, 0), 1e-7, -M_LN2, -INFINITY, -M_LN2, -2000 - M_LN2);
        ASSERT_VALUES(lk_soft_cross_entropy(x, VECTOR(LK_F32, 1, 0, 0, 0), LK_NONE), 1e-7, M_LN2);
        lk_tensor *loss = lk_cross_entropy(x, TENSOR(LK_SCALAR, LK_U8, 3), LK_NONE);
        ASSERT_VALUES(loss, 1e-7, 2000 + M_LN2);
        ASSERT_VALUES(gradient(loss, x), 1e-4, 0.5, 0, 0.5, -1);
        lk_tensor *p = VECTOR(LK_F32, 0, 1, 1), *y = VECTOR(LK_F32, 0, 1, 0);
        ASSERT_VALUES(lk_log_loss(p, y, 0), 0, 0, 0, INFINITY);
        ASSERT_VALUES(lk_binary_cross_entropy_safe(p, y, LK_NONE), 1e-6, -log(1e-7) / 3);

        /* Whole blocks of a long line may be masked out. */
        lk_tensor *late = lk_concat(
            (lk_tensor *[]){lk_full(LK_SHAPE(5000), LK_F32, -INFINITY), VECTOR(LK_F32, -500, -500)},
            2, 0);
        ASSERT_VALUES(lk_slice(lk_softmax(late, 0), 0, -3, LK_TO_END), 1e-7, 0, 0.5, 0.5);
    }
}
END_TEST

typedef lk_tensor *loss_function(lk_tensor *, lk_tensor *, lk_tensor *);

static lk_tensor *huber(lk_tensor *prediction, lk_tensor *target, lk_tensor *weights) {
    return lk_huber(prediction, target, 0.125, weights);
}

START_TEST(a_masked_target_may_hold_anything) {
    loss_function *const losses[] = {lk_mse, lk_mae, huber, lk_binary_cross_entropy,
                                     lk_binary_cross_entropy_logits};
    ON_EACH_DEVICE {
        for (size_t i = 0; i < LK_LENGTH(losses); i++) {
            lk_tensor *x = LEARNT(0.25, 0.5, 0.75), *first = lk_slice(x, 0, 0, 1);
            lk_tensor *target = VECTOR(LK_F32, 1, NAN, INFINITY);
            lk_tensor *alone = losses[i](first, VECTOR(LK_F32, 1), LK_NONE);
            lk_tensor *masked = losses[i](x, target, VECTOR(LK_U8, 1, 0, 0));
            lk_tensor *slope = lk_clone(gradient(alone, x));
            ASSERT_CLOSE(masked, alone, 1e-7);
            ASSERT_CLOSE(gradient(masked, x), slope, 1e-7);
            lk_tensor *nothing = losses[i](x, target, VECTOR(LK_U8, 0));
            ASSERT_VALUES(nothing, 0, 0);
            ASSERT_VALUES(gradient(nothing, x), 0, 0, 0, 0);
        }
        lk_tensor *logits = VARIABLE(LK_SHAPE(2, 2), LK_F32, NAN, 1, 2, 3);
        lk_tensor *loss =
            lk_cross_entropy(logits, VECTOR(LK_I16, 999, LK_IGNORE), VECTOR(LK_U8, 0, 1));
        ASSERT_VALUES(loss, 0, 0);
        ASSERT_VALUES(gradient(loss, logits), 0, 0, 0, 0, 0);
    }
}
END_TEST

START_TEST(a_loss_remembers_its_number_of_targets) {
    lk_tensor *labels = VECTOR(LK_I32, 0, LK_IGNORE, 1), *logits = ones(LK_SHAPE(3, 2));
    ASSERT_VALUES(lk_cross_entropy(logits, labels, LK_NONE)->targets, 0, 2);
    ASSERT_VALUES(lk_cross_entropy(logits, labels, VECTOR(LK_F32, 0.25, 1, 2))->targets, 0, 2.25);
    ASSERT_VALUES(lk_mul_scalar(lk_mse(logits, logits, LK_NONE), 2)->targets, 0, 6);
    ASSERT_VALUES(lk_mae(logits, logits, VECTOR(LK_U8, 1, 0))->targets, 0, 3);
}
END_TEST

START_TEST(cross_entropy_needs_no_second_logits) {
    enum { ROWS = 16, CLASSES = 4096, BYTES = 4 * ROWS * CLASSES };
    lk_tensor *x = lk_set_requires_grad(lk_zeros(LK_SHAPE(ROWS, 1), LK_F32), true);
    lk_tensor *logits = lk_linear(x, ones(LK_SHAPE(CLASSES, 1)), LK_NONE, LK_IDENTITY);
    lk_tensor *loss = lk_cross_entropy(lk_reshape(logits, LK_SHAPE(4, 4, CLASSES)),
                                       lk_zeros(LK_SHAPE(4, 4), LK_I32), LK_NONE);
    ASSERT_OK(lk_backward_from(loss, LK_NONE, LK_BACKWARD_RELEASE));
    ASSERT_VALUES(loss, 1e-6, log(CLASSES));
    ck_assert_int_lt(lk_device_memory(lk_cpu()).peak_bytes, BYTES * 3 / 2);

    lk_tensor *kept = lk_keep(lk_neg(VARIABLE(LK_SHAPE(1, 2), LK_F32, 1, 2)));
    loss = lk_cross_entropy(kept, VECTOR(LK_I32, 0), LK_NONE);
    ASSERT_OK(lk_backward_from(loss, LK_NONE, LK_BACKWARD_RELEASE));
    ASSERT_VALUES(kept, 0, -1, -2);
}
END_TEST

static lk_tensor *dropped(int64_t step, int64_t first_row, int64_t rows) {
    lk_random_position(step, first_row, rows);
    return lk_dropout(ones(LK_SHAPE(rows, 1001)), 0.2);
}

START_TEST(dropout_follows_the_global_row) {
    ON_EACH_DEVICE {
        lk_tensor *whole = dropped(5, 0, 8);
        ASSERT_CLOSE(dropped(5, 3, 2), lk_slice(whole, 0, 3, 5), 0);
        ASSERT_VALUES(lk_mean(lk_equal(whole, VECTOR(LK_F32, 0))), 0.02, 0.2);
        const double by_chance = 0.2 * 0.2 + 0.8 * 0.8;
        ASSERT_VALUES(lk_mean(lk_equal(whole, dropped(5, 8, 8))), 0.02, by_chance);
        ASSERT_VALUES(lk_mean(lk_equal(whole, dropped(6, 0, 8))), 0.02, by_chance);
        lk_eval_begin();
        ASSERT_VALUES(lk_min(dropped(5, 0, 8)), 0, 1);
        lk_eval_end();
    }
}
END_TEST

START_TEST(views_share_memory_and_copies_do_not) {
    lk_tensor *x = TENSOR(LK_SHAPE(2, 2), LK_F32, 1, 2, 3, 4), *copy = lk_clone(x);
    lk_tensor *changed = lk_assign_slice(x, TENSOR(LK_SHAPE(1, 1), LK_I8, 7), (int64_t[]){1, 1});
    ASSERT_OK(lk_assign(lk_slice(lk_transpose(x, 0, 1), 0, 0, 1), VECTOR(LK_F32, 0)));
    ASSERT_VALUES(x, 0, 0, 2, 0, 4);
    ASSERT_VALUES(copy, 0, 1, 2, 3, 4);
    ASSERT_VALUES(changed, 0, 1, 2, 3, 7);
    ASSERT_ERROR(lk_assign(lk_broadcast_to(x, LK_SHAPE(3, 2, 2)), x) != LK_OK, "broadcast");
}
END_TEST

#define REFUSED(call, text) ASSERT_ERROR(!(call) && lk_error_status() == LK_BAD_INPUT, text)

START_TEST(bad_arguments_are_named) {
    lk_tensor *x = ones(LK_SHAPE(2, 3)), *v = ones(LK_SHAPE(2)), *n = VECTOR(LK_U64, 0, 1);
    lk_tensor *deep = ones(LK_SHAPE(1, 1, 1, 1, 1, 1, 1, 1));
    REFUSED(lk_pow(x, v), "lk_pow: shapes [2, 3] and [2]");
    REFUSED(lk_where(v, x, x), "lk_where: shapes");
    REFUSED(lk_add(x, LK_NONE), "LK_NONE");
    REFUSED(lk_mul_scalar(n, 0.5), "uint64 cannot hold the scalar 0.5");
    REFUSED(lk_add_scalar(n, -1), "scalar -1");
    REFUSED(lk_clamp(x, 1, 0), "between 1 and 0");
    REFUSED(lk_clamp(n, 0, 0.5), "whole bounds");
    REFUSED(lk_cast(x, 13), "13 is not a dtype");
    REFUSED(lk_dropout(x, 1), "rate 1");
    REFUSED(lk_softmax(x, 2), "lk_softmax: shape [2, 3] has no axis 2");
    REFUSED(lk_sum_axis(x, -3), "no axis -3");
    REFUSED(lk_argmax(ones(LK_SHAPE(2, 0)), 1), "no element");
    REFUSED(lk_reshape(x, LK_SHAPE(-1, 4)), "[2, 3] into [-1, 4]");
    REFUSED(lk_squeeze(x, 0), "not of size 1");
    REFUSED(lk_unsqueeze(deep, 0), "cannot get an axis");
    REFUSED(lk_permute(x, (int[]){1, -1}), "axis 1 is named twice");
    REFUSED(lk_broadcast_to(x, LK_SHAPE(-2, 2, 3)), "lk_broadcast_to");
    REFUSED(lk_slice(x, 1, 1, 4), "no range [1, 4)");
    REFUSED(lk_assign_slice(x, x, (int64_t[]){0, 1}), "at index [0, 1]");
    REFUSED(lk_concat((lk_tensor *[]){x, v}, 2, 0), "tensor 1 of shape [2]");
    REFUSED(lk_concat(NULL, 0, 0), "0 inputs");
    REFUSED(lk_diag(x, 2), "needs a vector");
    REFUSED(lk_gather(x, 0, n), "indices [2]");
    REFUSED(lk_take(x, 0, v), "float32, not integers");
    REFUSED(lk_take(deep, 0, lk_cast(x, LK_I8)), "too large");
    REFUSED(lk_one_hot(n, 0, LK_F32), "0 classes");
    REFUSED(lk_matmul(x, x), "[2, 3] by [2, 3]");
    REFUSED(lk_matmul(ones(LK_SHAPE(2, 1, 1)), ones(LK_SHAPE(3, 1, 1))), "[2, 1, 1] by [3, 1, 1]");
    REFUSED(lk_mse(x, v, LK_NONE), "lk_mse: the prediction is [2, 3] but the target is [2]");
    REFUSED(lk_mae(x, x, v), "lk_mae: weights of shape [2]");
    REFUSED(lk_mse(x, x, NULL), "LK_NONE");
    REFUSED(lk_huber(x, x, 0, LK_NONE), "delta");
    REFUSED(lk_cross_entropy(v, n, LK_NONE), "do not fit labels");
    REFUSED(lk_cross_entropy(x, v, LK_NONE), "labels are float32");
}
END_TEST

static bool fails_by_now(lk_tensor *result) {
    return !result || lk_device_wait(lk_device_of(result)) != LK_OK;
}

START_TEST(an_index_out_of_range_is_reported) {
    ON_EACH_DEVICE {
        lk_tensor *x = ones(LK_SHAPE(2, 10));
        ASSERT_ERROR(fails_by_now(lk_cross_entropy(x, VECTOR(LK_I32, 1, 10), LK_NONE)), "range");
        ASSERT_ERROR(fails_by_now(lk_take(x, 0, VECTOR(LK_I64, 0, -1))), "range");
        ASSERT_ERROR(fails_by_now(lk_one_hot(VECTOR(LK_U32, 0x1p32 - 1), 3, LK_U8)), "range");
    }
    lk_use_device(lk_cpu());
    ASSERT_ERROR(!lk_cross_entropy(ones(LK_SHAPE(2, 10)), VECTOR(LK_I32, 1, 10), LK_NONE),
                 "label 10 in row 1");
    REFUSED(lk_take(ones(LK_SHAPE(0, 3)), 0, VECTOR(LK_I32, 0)), "lk_take");
}
END_TEST

/* A trap would end the test's process with SIGFPE. */
START_TEST(valid_input_raises_no_trap) {
    const int traps = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW;
    lk_set_threads(2);
    if (feenableexcept(traps) < 0)
        return; /* this processor cannot trap */
    for (lk_dtype dtype = LK_F32; dtype <= LK_F16; dtype++) {
        lk_tensor *x = lk_set_requires_grad(lk_normal(LK_SHAPE(131, 129), dtype, 0, 300), true);
        lk_tensor *h = lk_dropout(lk_gelu(lk_elu(lk_clamp(x, -INFINITY, 900), 1)), 0.1);
        lk_tensor *none = lk_slice(x, 0, 0, 0), *missing = lk_full(lk_shape_of(x), dtype, NAN);
        lk_tensor *parts[] = {
            lk_cross_entropy(lk_matmul(lk_sigmoid(h), lk_kaiming(LK_SHAPE(129, 7), dtype)),
                             lk_zeros(LK_SHAPE(131), LK_I32), LK_NONE),
            lk_cross_entropy(h, lk_full(LK_SHAPE(131), LK_I32, LK_IGNORE), LK_NONE),
            lk_mse(none, none, LK_NONE), lk_mae(x, missing, lk_zeros(LK_SCALAR, LK_U8)),
            lk_max(lk_softmax(h, 0))};
        for (size_t i = 0; i < LK_LENGTH(parts); i++) {
            ASSERT_OK(lk_backward(parts[i]));
            ck_assert(isfinite(lk_item(parts[i])));
        }
        ck_assert(isfinite(lk_item(lk_max(lk_grad(x)))));
        ck_assert(lk_cast(missing, LK_I32) && lk_full(LK_SHAPE(1), LK_I8, NAN));
    }
    ck_assert_int_eq(fedisableexcept(traps), traps);
}
END_TEST

/* As a damaged model file might give them. An op may accept them, but must stay in bounds. */
START_TEST(ops_found_by_name_survive_any_attributes) {
    static const char *const names[] = {
        "reshape", "squeeze",      "unsqueeze",  "permute",    "transpose", "broadcast_to",
        "slice",   "assign_slice", "concat",     "diag",       "gather",    "take",
        "one_hot", "cast",         "sum_axis",   "max_axis",   "argmin",    "softmax",
        "dropout", "clamp",        "div_scalar", "huber_error"};
    const int64_t integers[] = {0, 1, 1, 2, 3, -1, -2, 9, INT64_MIN, INT64_MAX};
    const double numbers[] = {0, 0.5, -1, NAN, INFINITY, 1e300};
    lk_tensor *tensors[] = {random_variable(LK_SHAPE(2, 3)), random_variable(LK_SHAPE(2)),
                            random_variable(LK_SCALAR), random_variable(LK_SHAPE(0, 1)),
                            lk_zeros(LK_SHAPE(2, 1), LK_I32)};
    int accepted = 0;
    for (int round = 0; round < 20000; round++) {
        const lk_op *op = lk_find_op(names[round % LK_LENGTH(names)]);
        lk_attributes attributes = {0};
        for (int i = 0; i < 4; i++) {
            attributes.integer[i] = integers[lrand48() % LK_LENGTH(integers)];
            attributes.number[i] = numbers[lrand48() % LK_LENGTH(numbers)];
        }
        lk_tensor *inputs[] = {tensors[lrand48() % 5], tensors[lrand48() % 5]};
        lk_tensor *y = lk_apply(op, &attributes, NULL, op->inputs ? op->inputs : 2, inputs);
        if (lk_requires_grad(y) && lk_count(y) < 1000)
            accepted += lk_backward_from(y, LK_NONE, 0) == LK_OK;
        lk_free(y);
    }
    ck_assert_int_gt(accepted, 2000);
}
END_TEST

TEST_MAIN(promotion, casts_round_saturate_and_wrap, integers_are_exact_and_division_is_defined,
          long_double_keeps_its_digits, long_sums_stay_accurate, ties_kinks_and_nan,
          extreme_inputs_give_finite_results, a_masked_target_may_hold_anything,
          a_loss_remembers_its_number_of_targets, cross_entropy_needs_no_second_logits,
          dropout_follows_the_global_row, views_share_memory_and_copies_do_not,
          bad_arguments_are_named, an_index_out_of_range_is_reported, valid_input_raises_no_trap,
          ops_found_by_name_survive_any_attributes)
