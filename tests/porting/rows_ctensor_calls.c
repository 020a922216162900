#include "tests/porting/porting.h"

ROW("cten_initilize") {
    cten_finalize();
    cten_initilize();
    ABORTS(Tensor_ones(S(1), false), "call cten_begin_malloc first");
    cten_begin_malloc(0);
    HOLDS(native(Tensor_neg(T(S(1), 2))), -2);
}

ROW("cten_begin_malloc") {
    Tensor kept = T(S(1), 3);
    cten_begin_malloc(INT64_MAX);
    for (int turn = 0; turn < 2; turn++) {
        HOLDS(native(Tensor_square(kept)), 9);
        cten_free(INT64_MAX);
    }
    cten_end_malloc();
    Tensor later = Tensor_addf(kept, 1);
    cten_free(INT64_MAX);
    HOLDS(native(later), 4);
    ABORTS((cten_end_malloc(), cten_end_malloc()), "no pool has been begun");

    int64_t before = lk_device_memory(lk_cpu()).bytes_in_use;
    lk_pool *pool = lk_pool_new();
    ASSERT_OK(lk_pool_enter(pool));
    lk_ones(LK_SHAPE(100), LK_F32);
    ASSERT_OK(lk_pool_leave());
    ck_assert_int_gt(lk_device_memory(lk_cpu()).bytes_in_use, before);
    lk_pool_clear(pool);
    ck_assert_int_eq(lk_device_memory(lk_cpu()).bytes_in_use, before);
    lk_pool_free(pool);
}

ROW("cten_begin_eval") {
    Tensor x = T(S(1), 3);
    for (int depth = 0; depth < 2; depth++)
        cten_begin_eval(), lk_eval_begin();
    for (int depth = 2; depth >= 0; depth--) {
        ck_assert(cten_is_eval() == (depth > 0) && lk_is_eval() == (depth > 0));
        ck_assert(!Tensor_neg(x).node == (depth > 0));
        ck_assert(!lk_requires_grad(lk_neg(native(x))) == (depth > 0));
        cten_end_eval(), lk_eval_end();
    }
}

ROW("cten_assert") {
    cten_assert(true, "unused");
    cten_assert_shape("same", S(2, 3), S(2, 3));
    cten_assert_dim("same", 2, 2);
    ABORTS(cten_assert(false, "%d apples", 3), "3 apples");
    ABORTS(cten_assert_shape("title", S(2, 3), S(2)), "title: [2, 3] != [2]");
    ABORTS(cten_assert_dim("title", 2, 3), "title: 2 != 3");
    ABORTS(Tensor_add(Tensor_ones(S(2), false), Tensor_ones(S(3), false)), "Tensor_add: ");
    ABORTS(Tensor_neg(NO_SEED), "Tensor_neg: a tensor has no data");
    ck_assert(!lk_shape_equal(LK_SHAPE(2, 3), LK_SHAPE(2)));
    ASSERT_ERROR(lk_fail(LK_BAD_INPUT, "%d apples", 3) == LK_BAD_INPUT, "3 apples");
}

static bool has_more_arguments(int first, ...) {
    va_list arguments;
    va_start(arguments, first);
    bool present = va_arg_is_present(arguments);
    va_end(arguments);
    return present;
}

ROW("va_arg_is_present") {
    ck_assert(!has_more_arguments(1, 2));
}

ROW("TensorShape_numel") {
    char text[32];
    TensorShape_tostring(S(2, 3), text, sizeof text);
    ck_assert_str_eq(text, "(2, 3, 0, 0)");
    ck_assert(TensorShape_numel(S(2, 3, 0, 9)) == 6 && TensorShape_numel(S(0)) == 1);
    ck_assert(TensorShape_dim(S(2, 3)) == 2 && TensorShape_asdim(S(2, 3), -1) == 1);
    ABORTS(TensorShape_asdim(S(2, 3), 2), "dim 2 is out of range");
    ABORTS(TensorShape_numel(S(65536, 65536)), "more than 2147483647 elements");
    lk_tensor *x = lk_empty(LK_SHAPE(2, 3), LK_F32);
    ck_assert(lk_shape_count(lk_shape_of(x)) == 6 && lk_ndim(x) == 2 && lk_size(x, -1) == 3);
    ck_assert_str_eq(lk_shape_text(lk_shape_of(x)).text, "[2, 3]");
}

static void assert_uniform(lk_tensor *x, double bound) {
    ck_assert_double_eq_tol(lk_item(lk_min(x)), -0.99 * bound, 0.0101 * bound);
    ck_assert_double_eq_tol(lk_item(lk_max(x)), 0.99 * bound, 0.0101 * bound);
}

ROW("Tensor_new") {
    srand(1);
    assert_uniform(native(Tensor_new(S(2000), false)), 1);
    assert_uniform(lk_uniform(LK_SHAPE(2000), LK_F32, -1, 1), 1);
    BOTH(Tensor_zeros(S(2), false), lk_zeros(LK_SHAPE(2), LK_F32), 0, 0);
    BOTH(Tensor_ones(S(0), true), lk_set_requires_grad(lk_ones(LK_SCALAR, LK_F32), true), 1);
    ck_assert(!Tensor_ones(S(1), false).node && !Tensor_ones(S(1), true).node->grad.data);
}

ROW("Glorot_init") {
    srand(2);
    Tensor first = Glorot_init(S(50, 100), true);
    srand(2);
    ASSERT_CLOSE(native(Glorot_init(S(50, 100), true)), native(first), 0);
    assert_uniform(native(first), 0.2);
    lk_seed(2);
    assert_uniform(lk_glorot(LK_SHAPE(100, 50), LK_F32), 0.2);
}

ROW("Tensor_detach") {
    Tensor x = T(S(2), 1, 2), column = Tensor_unsqueeze(x, 1);
    ck_assert(Tensor_detach(x).data == x.data && !Tensor_detach(x).node);
    ck_assert(column.data == x.data && column.node == x.node);
    HAS_SHAPE(native(column), "[2, 1]");
    HOLDS(slope(Tensor_mul(column, x), x), 6, 6);
    HAS_SHAPE(native(x.node->grad), "[2]");
    ABORTS(Tensor_unsqueeze(x, -1), "cannot add axis -1");
    ck_assert(!lk_requires_grad(lk_detach(native(x))));
    HAS_SHAPE(lk_unsqueeze(native(x), 1), "[2, 1]");
}

ROW("Tensor_get") {
    Tensor x = Tensor_zeros(S(2, 1, 2, 1), false);
    lk_tensor *y = native(x);
    Tensor_set(x, 1, 0, 0, 0, 5);
    ASSERT_OK(lk_set(y, (int64_t[]){1, 0, 0, 0}, 5));
    x.data->flex[1] = ((float *)lk_data(y))[1] = 7;
    BOTH(x, y, 0, 7, 5, 0);
    ck_assert(Tensor_get(x, 0, 0, 1, 0) == 7 && lk_get(y, (int64_t[]){0, 0, 1, 0}) == 7);
}

ROW("Tensor_print") {
    Tensor x = T(S(2), 1, 2);
    PRINTS(Tensor_print(Tensor_detach(x)), 0, "Tensor([1.0000, 2.0000], shape=(2))\n");
    PRINTS(Tensor_print(Tensor_neg(x)), 0, "shape=(2), grad_fn=<Tensor_neg>, grad=Tensor())\n");
    PRINTS(lk_print(stdout, native(x)), 0, "[1, 2]");
}

ROW("Tensor_add") {
    Tensor a = T(S(2, 1), 2, 4), b = T(S(2), 1, 2);
    BOTH(Tensor_add(a, b), lk_add(native(a), native(b)), 3, 4, 5, 6);
    BOTH(Tensor_sub(a, b), lk_sub(native(a), native(b)), 1, 0, 3, 2);
    BOTH(Tensor_mul(a, b), lk_mul(native(a), native(b)), 2, 4, 4, 8);
    BOTH(Tensor_div(a, b), lk_div(native(a), native(b)), 2, 1, 4, 2);
    BOTH(Tensor_pow(a, b), lk_pow(native(a), native(b)), 2, 4, 4, 16);
    HOLDS(slope(Tensor_sub(a, b), b), -2, -2);
    HOLDS(slope(Tensor_pow(T(S(2), 0, -3), b), b), 0, 0);
}

ROW("Tensor_addf") {
    Tensor x = T(S(1), 4);
    BOTH(Tensor_addf(x, 2), lk_add_scalar(native(x), 2), 6);
    BOTH(Tensor_subf(x, 1), lk_sub_scalar(native(x), 1), 3);
    BOTH(Tensor_mulf(x, 2), lk_mul_scalar(native(x), 2), 8);
    BOTH(Tensor_divf(x, 8), lk_div_scalar(native(x), 8), 0.5);
    BOTH(Tensor_powf(x, 3), lk_pow_scalar(native(x), 3), 64);
    HOLDS(slope(Tensor_powf(x, 3), x), 48);
}

ROW("Tensor_neg") {
    Tensor x = T(S(3), -2, 0, 4);
    BOTH(Tensor_neg(x), lk_neg(native(x)), 2, 0, -4);
    BOTH(Tensor_abs(x), lk_abs(native(x)), 2, 0, 4);
    BOTH(Tensor_square(x), lk_square(native(x)), 4, 0, 16);
    BOTH(Tensor_reciprocal(x), lk_reciprocal(native(x)), -0.5, INFINITY, 0.25);
    HOLDS(slope(Tensor_abs(x), x), -1, 0, 1);
}

ROW("nn_log") {
    Tensor x = T(S(1), 0.5);
    BOTH(nn_log(x), lk_log(native(x)), log(0.5));
    BOTH(nn_exp(x), lk_exp(native(x)), exp(0.5));
    BOTH(nn_sin(x), lk_sin(native(x)), sin(0.5));
    BOTH(nn_cos(x), lk_cos(native(x)), cos(0.5));
    BOTH(nn_tan(x), lk_tan(native(x)), tan(0.5));
    HOLDS(slope(nn_log(nn_cos(x)), x), -tan(0.5));
}

ROW("Tensor_matmul") {
    Tensor a = T(S(2, 2), 1, 2, 3, 4), b = T(S(2, 1), 5, 6);
    BOTH(Tensor_matmul(a, b), lk_matmul(native(a), native(b)), 17, 39);
    BOTH(Tensor_transpose(a), lk_transpose(native(a), 0, 1), 1, 3, 2, 4);
    HOLDS(slope(Tensor_matmul(a, b), a), 5, 6, 5, 6);
    HAS_SHAPE(native(Tensor_transpose(T(S(2), 1, 2))), "[2]");
}

ROW("cten_elemwise_broadcast") {
    Tensor a = T(S(2, 1), 1, 2), b = T(S(3), 3, 4, 5), wide = a, odd = T(S(2), 0, 0);
    ck_assert(!cten_elemwise_broadcast(&odd, &b) && cten_elemwise_broadcast(&wide, &b));
    BOTH(wide, lk_broadcast_to(native(a), LK_SHAPE(2, 3)), 1, 1, 1, 2, 2, 2);
    HOLDS(slope(wide, a), 3, 3);
    HOLDS(native(reduce_gradient_for_broadcasting(b, S(2, 1), S(2, 3))), 12, 12);
}

ROW("Tensor_sum") {
    Tensor x = T(S(2, 2), 1, 2, 3, 6);
    BOTH(Tensor_sum(x), lk_sum(native(x)), 12);
    BOTH(Tensor_mean(x), lk_mean(native(x)), 3);
    BOTH(Tensor_sum(x, -1), lk_sum_axis(native(x), -1), 3, 9);
    BOTH(Tensor_mean(x, 0), lk_mean_axis(native(x), 0), 2, 4);
    HOLDS(native(Tensor_reduce_dim(x, 0, "sum")), 4, 8);
    HOLDS(native(Tensor_reduce_dim(x, 1, "mean")), 1.5, 4.5);
    HAS_SHAPE(native(Tensor_sum(x)), "[1]");
    HAS_SHAPE(native(Tensor_sum(Tensor_sum(x, 0), 0)), "[]");
    PRINTS(Tensor_mean(x, 2), 255, "dim 2 is out of range");
}

ROW("Tensor_max") {
    Tensor x = T(S(2, 2), 5, 5, 4, 1);
    TensorMaxMinResult most = Tensor_max(x, 1), least = Tensor_min(x, -1);
    BOTH(Tensor_max(x), lk_max(native(x)), 5);
    BOTH(Tensor_min(x), lk_min(native(x)), 1);
    BOTH(most.values, lk_max_axis(native(x), 1), 5, 4);
    BOTH(most.indices, lk_argmax(native(x), 1), 0, 0);
    BOTH(least.values, lk_min_axis(native(x), 1), 5, 1);
    BOTH(least.indices, lk_argmin(native(x), 1), 0, 1);
    ck_assert(!most.indices.node);
    HOLDS(slope(Tensor_max(x), x), 0.5, 0.5, 0, 0);
    HOLDS(slope(most.values, x), 1, 0, 1, 0);
    int places[2];
    Tensor_argmax(Tensor_neg(x), places);
    ck_assert(places[0] == 0 && places[1] == 1);
}

ROW("nn_linear") {
    Tensor x = T(S(1, 2), 1, 2), weight = T(S(2, 2), 1, 2, 3, 4), bias = T(S(1, 2), 10, 20);
    lk_tensor *transposed = lk_transpose(native(weight), 0, 1);
    BOTH(nn_linear(x, weight, bias),
         lk_linear(native(x), transposed, lk_squeeze(native(bias), 0), LK_IDENTITY), 17, 30);
}

ROW("nn_relu") {
    Tensor x = T(S(3), -1, 0, 2);
    BOTH(nn_relu(x), lk_relu(native(x)), 0, 0, 2);
    BOTH(nn_sigmoid(x), lk_sigmoid(native(x)), 1 / (1 + M_E), 0.5, 1 / (1 + exp(-2)));
    BOTH(nn_tanh(x), lk_tanh(native(x)), tanh(-1), 0, tanh(2));
    BOTH(nn_elu(x, 3), lk_elu(native(x), 3), 3 * expm1(-1), 0, 2);
    BOTH(nn_selu(x), lk_selu(native(x)), 1.050701 * 1.6732632 * expm1(-1), 0, 1.050701 * 2);
    HOLDS(slope(nn_relu(x), x), 0, 0, 1);
}

ROW("nn_softmax") {
    Tensor x = T(S(2, 2), 0, 1000, log(3), 1000);
    BOTH(nn_softmax(x, 0), lk_softmax(native(x), 0), 0.25, 0.5, 0.75, 0.5);
    HOLDS(slope(Tensor_mul(nn_softmax(x, 0), T(S(2, 1), 16, 0)), x), 3, 4, -3, -4);
}
