#include "tests/porting/porting.h"

#define VECTOR(dtype, ...) TENSOR(LK_SHAPE(sizeof((double[]){__VA_ARGS__}) / 8), dtype, __VA_ARGS__)

static lk_tensor *matrix(void) {
    return TENSOR(LK_SHAPE(2, 3), LK_I32, 1, 2, 3, 4, 5, 6);
}

static lk_tensor *number(double value) {
    return lk_full(LK_SHAPE(1), LK_F64, value);
}

ROW("tensor_type_t") {
    const size_t sizes[] = {1, 1, 2, 2, 4, 4, 8, 8, 4, 8, sizeof(long double)};
    for (lk_dtype code = 0; code <= 10; code++) {
        ck_assert_uint_eq(lk_dtype_size(code), sizes[code]);
        HOLDS(lk_add(VECTOR(code, 2), VECTOR(code, 3)), 5);
    }
    ck_assert(lk_promote(LK_I8, LK_U8) == LK_I16 && lk_promote(LK_I64, LK_F32) == LK_F32);
}

ROW("rml_create_dims") {
    lk_shape shape = LK_SHAPE(2, 3), copy = shape;
    ck_assert(lk_shape_equal(shape, copy) && !lk_shape_equal(shape, LK_SHAPE(3, 2)));
    ck_assert_str_eq(lk_shape_text(copy).text, "[2, 3]");
}

ROW("rml_init_tensor") {
    int16_t values[] = {1, 2};
    lk_tensor *copy = lk_from_data(LK_SHAPE(2), LK_I16, values);
    lk_tensor *shared = lk_wrap(lk_cpu(), LK_SHAPE(2), NULL, LK_I16, values, NULL, NULL);
    values[0] = 9;
    HOLDS(copy, 1, 2);
    HOLDS(shared, 9, 2);
    HAS_SHAPE(lk_empty(LK_SHAPE(4, 5), LK_U8), "[4, 5]");
}

ROW("rml_zeros_tensor") {
    HOLDS(lk_zeros(LK_SHAPE(2), LK_U64), 0, 0);
    HOLDS(lk_ones(LK_SHAPE(2), LK_LONG_DOUBLE), 1, 1);
    lk_tensor *random = lk_uniform(LK_SHAPE(1000), LK_F64, 0, 1);
    ck_assert(lk_item(lk_min(random)) >= 0 && lk_item(lk_max(random)) < 1);
    ck_assert_double_eq_tol(lk_item(lk_mean(random)), 0.5, 0.05);
}

ROW("rml_clone_tensor") {
    lk_tensor *x = VECTOR(LK_F32, -1.5, 300), *copy = lk_clone(x);
    HOLDS(lk_cast(x, LK_I8), -1, 127);
    ASSERT_OK(lk_assign(x, number(0)));
    HOLDS(copy, -1.5, 300);
}

ROW("rml_free_tensor") {
    int64_t before = lk_device_memory(lk_cpu()).bytes_in_use;
    lk_free(matrix());
    lk_pool *pool = lk_pool_new();
    lk_pool_enter(pool);
    ASSERT_OK(lk_backward(lk_sum(lk_square(lk_set_requires_grad(number(2), true)))));
    lk_pool_free(pool);
    ck_assert_int_eq(lk_device_memory(lk_cpu()).bytes_in_use, before);
}

ROW("rml_print_tensor") {
    lk_tensor *x = matrix();
    ASSERT_OK(lk_set(x, (int64_t[]){1, 0}, -4));
    ck_assert(lk_get(x, (int64_t[]){1, 2}) == 6 && ((int32_t *)lk_data(x))[3] == -4);
    PRINTS(lk_print(stdout, x), 0, "[-4, 5, 6]");
}

ROW("rml_matmul_tensor") {
    HOLDS(lk_matmul(matrix(), TENSOR(LK_SHAPE(3, 1), LK_I32, 100, 10, 1)), 123, 456);
}

ROW("rml_concat_tensor") {
    lk_tensor *parts[] = {matrix(), TENSOR(LK_SHAPE(2, 1), LK_I32, 7, 8)};
    HOLDS(lk_concat(parts, 2, 1), 1, 2, 3, 7, 4, 5, 6, 8);
}

ROW("rml_slice_tensor") {
    lk_tensor *x = matrix(), *corner = lk_slice(lk_slice(x, 0, 1, 2), 1, 1, 3);
    HOLDS(lk_assign_slice(x, corner, (int64_t[]){0, 0}), 5, 6, 3, 4, 5, 6);
    HOLDS(x, 1, 2, 3, 4, 5, 6);
    ASSERT_ERROR(!lk_slice(x, 1, 0, 4), "lk_slice");
    ASSERT_ERROR(!lk_assign_slice(x, corner, (int64_t[]){0, 2}), "lk_assign_slice");
}

ROW("rml_transpose_tensor") {
    HOLDS(lk_transpose(matrix(), 0, 1), 1, 4, 2, 5, 3, 6);
    lk_tensor *moved = lk_permute(lk_reshape(matrix(), LK_SHAPE(1, 2, 3)), (int[]){2, 0, 1});
    HAS_SHAPE(moved, "[3, 1, 2]");
    HOLDS(moved, 1, 4, 2, 5, 3, 6);
}

ROW("rml_add_tensor") {
    lk_tensor *a = VECTOR(LK_I32, 7, 7), *b = VECTOR(LK_I8, 2, 0);
    HOLDS(lk_add(a, b), 9, 7);
    HOLDS(lk_sub(a, b), 5, 7);
    HOLDS(lk_mul(a, b), 14, 0);
    HOLDS(lk_div(a, b), 3, 0);
}

ROW("rml_increment_tensor") {
    HOLDS(lk_pow_scalar(lk_mul_scalar(lk_add_scalar(number(1), 2), 3), 0.5), 3);
}

ROW("rml_exp_tensor") {
    HOLDS(lk_exp(VECTOR(LK_I32, 1)), M_E);
    HOLDS(lk_log(lk_abs(number(-2))), M_LN2);
}

ROW("rml_sin_tensor") {
    HOLDS(lk_sin(number(0.5)), sin(0.5));
    HOLDS(lk_cos(number(0.5)), cos(0.5));
    HOLDS(lk_tan(number(0.5)), tan(0.5));
}

ROW("rml_sinh_tensor") {
    HOLDS(lk_sinh(number(M_LN2)), 0.75);
    HOLDS(lk_cosh(number(M_LN2)), 1.25);
    HOLDS(lk_tanh(number(M_LN2)), 0.6);
}

ROW("rml_asin_tensor") {
    HOLDS(lk_asin(number(0.5)), M_PI / 6);
    HOLDS(lk_acos(number(0.5)), M_PI / 3);
    HOLDS(lk_atan(number(1)), M_PI / 4);
}

ROW("rml_asinh_tensor") {
    HOLDS(lk_asinh(number(0.75)), M_LN2);
    HOLDS(lk_acosh(number(1.25)), M_LN2);
    HOLDS(lk_atanh(number(0.6)), M_LN2);
}

ROW("rml_clamp_tensor") {
    HOLDS(lk_clamp(matrix(), 2, 5), 2, 2, 3, 4, 5, 5);
    HOLDS(lk_clamp(matrix(), -INFINITY, 2), 1, 2, 2, 2, 2, 2);
}

ROW("rml_max_tensor") {
    lk_tensor *x = VECTOR(LK_U8, 200, 100, 250);
    ck_assert(lk_item(lk_max(x)) == 250 && lk_item(lk_min(x)) == 100 && lk_item(lk_sum(x)) == 550);
}

ROW("rml_diag_tensor") {
    HOLDS(lk_diag(VECTOR(LK_I16, 4, 5), 3), 4, 0, 0, 0, 0, 0, 0, 5);
}

ROW("rml_one_hot_tensor") {
    HOLDS(lk_one_hot(VECTOR(LK_U16, 2, 0), 3, LK_U16), 0, 0, 1, 1, 0, 0);
    ASSERT_ERROR(!lk_one_hot(VECTOR(LK_U16, 3), 3, LK_U16), "3");
}

ROW("rml_read_tensor_csv_raw") {
    ASSERT_OK(lk_save_csv(VECTOR(LK_F64, 1e-7, -65), "file"));
    ASSERT_VALUES(lk_load_csv("file", LK_SHAPE(2), LK_F64), 0, 1e-7, -65);
}

ROW("rml_read_tensor_csv_full") {
    ASSERT_OK(lk_save_typed_csv(matrix(), "file"));
    ASSERT_CLOSE(lk_load_typed_csv("file"), matrix(), 0);
    HOLDS(lk_load_csv("file", LK_SHAPE(-1), LK_I8), 4, 2, 2, 3, 1, 2, 3, 4, 5, 6);
}

ROW("rml_read_tensor_bin") {
    ASSERT_OK(lk_save_binary(VECTOR(LK_U16, 0x0102), "file"));
    HOLDS(lk_load_binary("file", LK_SHAPE(2), LK_U8), 2, 1);
}

ROW("rml_read_tensor_hex") {
    ASSERT_OK(lk_save_hex(VECTOR(LK_F32, 2), "file"));
    ASSERT_VALUES(lk_load_hex("file", LK_SHAPE(1), LK_U32), 0, 0x40000000);
}

ROW("rml_softmax_tensor") {
    lk_tensor *x = lk_log(matrix());
    HOLDS(lk_mul_scalar(lk_softmax(lk_reshape(x, LK_SHAPE(-1)), 0), 21), 1, 2, 3, 4, 5, 6);
}

ROW("rml_relu_tensor") {
    HOLDS(lk_relu(VECTOR(LK_I32, -4, 3)), 0, 3);
    HOLDS(lk_leaky_relu(VECTOR(LK_F32, -4, 3), 0.25), -1, 3);
}

ROW("rml_cross_entropy_loss_tensor") {
    lk_tensor *p = VECTOR(LK_F64, 0.25, 0, 1), *y = VECTOR(LK_F64, 1, 0, 0);
    HOLDS(lk_log_loss(p, y, 0), log(4), 0, INFINITY);
    HOLDS(lk_log_loss(p, y, 1e-7), log(4), 1e-7, -log(1e-7));
    HOLDS(lk_binary_cross_entropy(p, y, VECTOR(LK_U8, 1, 1, 0)), log(4) / 2);
    HOLDS(lk_binary_cross_entropy_safe(p, y, LK_NONE), (log(4) - log(1e-7)) / 3);
}

ROW("rml_set_initial_tensor") {
    lk_tensor *x = lk_set_requires_grad(number(3), true);
    ASSERT_OK(lk_backward(lk_mul(lk_detach(lk_square(x)), x)));
    HOLDS(lk_grad(x), 9);
}

ROW("op_code") {
    lk_tensor *a = lk_set_requires_grad(number(3), true), *b = number(1), *y = lk_sub(a, b);
    ck_assert_str_eq(lk_op_name(y), "sub");
    ck_assert(lk_input(y, 0) == a && lk_input(y, 1) == b);
}

ROW("rml_backward_tensor") {
    lk_tensor *w = lk_set_requires_grad(number(3), true), *loss = lk_mul(lk_square(w), number(2));
    lk_gradient_pair pair;
    ASSERT_OK(lk_backward(loss));
    ck_assert(lk_list_gradients(loss, &pair, 1) == 1 && pair.parameter == w);
    HOLDS(pair.gradient, 12);
    ASSERT_OK(lk_descend(loss, 0.125));
    HOLDS(w, 1.5);
    ASSERT_OK(lk_zero_grads(loss));
    HOLDS(pair.gradient, 0);
}

ROW("rml_cl_init") {
    for (int i = 0; test_device(i); i++) {
        lk_device *device = lk_device_open(lk_device_kind(test_device(i)), 0);
        HOLDS(lk_to_device(lk_neg(lk_to_device(VECTOR(LK_F32, 2), device)), lk_cpu()), -2);
    }
}

ROW("rml_cl_make_same_device") {
    for (int i = 0; test_device(i); i++) {
        lk_tensor *there = lk_to_device(matrix(), test_device(i));
        lk_tensor *beside = lk_to_device(matrix(), lk_device_of(there));
        ck_assert_str_eq(lk_device_kind(lk_device_of(beside)), lk_device_kind(test_device(i)));
    }
}
