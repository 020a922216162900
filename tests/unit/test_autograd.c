#include "tests/support/unit.h"

START_TEST(a_reused_tensor_counts_once) {
    lk_tensor *x = VARIABLE(LK_SHAPE(1), LK_F32, 3);
    lk_tensor *y = lk_mul(x, TENSOR(LK_SHAPE(1), LK_F32, 2));
    ASSERT_OK(lk_backward(lk_add(y, y)));
    ASSERT_VALUES(lk_grad(x), 0, 4);
}
END_TEST

START_TEST(gradients_accumulate_until_zeroed) {
    lk_tensor *x = VARIABLE(LK_SHAPE(1), LK_F32, 3), *square = lk_mul(x, x);
    ck_assert(!lk_has_grad(x));
    ASSERT_OK(lk_backward(square));
    ASSERT_OK(lk_backward(square));
    ASSERT_VALUES(lk_grad(x), 0, 12);
    ASSERT_OK(lk_zero_grad(x));
    ck_assert(!lk_has_grad(x));
    ASSERT_VALUES(lk_grad(x), 0, 0);
}
END_TEST

START_TEST(a_chain_of_a_million_nodes) {
    lk_tensor *x = VARIABLE(LK_SCALAR, LK_F64, 0.5), *y = x;
    for (int i = 0; i < 1000000; i++) {
        lk_tensor *next = lk_add(y, x);
        if (y != x)
            lk_free(y); /* so that the last handle frees the whole chain at once */
        y = next;
    }
    ASSERT_OK(lk_backward(y));
    ASSERT_VALUES(y, 0, 500000.5);
    ASSERT_VALUES(lk_grad(x), 0, 1000001);
}
END_TEST

START_TEST(evaluation_mode_nests_and_keeps_no_history) {
    lk_tensor *x = VARIABLE(LK_SHAPE(1), LK_F32, 3);
    lk_eval_begin();
    lk_eval_begin();
    lk_eval_end();
    ASSERT_ERROR(lk_backward(lk_mul(x, x)) == LK_BAD_INPUT, "evaluation mode");
    lk_eval_end();
    ck_assert(lk_requires_grad(lk_mul(x, x)));
}
END_TEST

START_TEST(no_grad_nests_and_is_not_evaluation) {
    lk_tensor *x = VARIABLE(LK_SHAPE(1), LK_F32, 3);
    lk_no_grad_begin();
    lk_no_grad_begin();
    lk_no_grad_end();
    ck_assert(!lk_requires_grad(lk_mul(x, x)) && !lk_is_eval());
    lk_no_grad_end();
    ck_assert(lk_requires_grad(lk_mul(x, x)));
}
END_TEST

START_TEST(a_failure_flows_through_with_its_first_message) {
    lk_tensor *a = lk_ones(LK_SHAPE(2), LK_F32), *b = lk_ones(LK_SHAPE(3), LK_F32);
    ASSERT_ERROR(lk_backward(lk_relu(lk_mul(lk_add(a, b), a))) == LK_BAD_INPUT, "[2] and [3]");
}
END_TEST

START_TEST(a_releasing_pass_frees_activations_but_not_kept_ones) {
    lk_tensor *x = lk_set_requires_grad(lk_full(LK_SHAPE(1000), LK_F32, 2), true);
    lk_tensor *kept = lk_keep(lk_mul(x, x)), *passing = lk_mul(kept, x), *out = lk_mul(passing, x);
    lk_grad(x);
    lk_grad(kept);
    int64_t before = lk_device_memory(lk_cpu()).bytes_in_use;
    ASSERT_OK(lk_backward_from(out, LK_NONE, LK_BACKWARD_RELEASE));
    ck_assert_int_eq(before - lk_device_memory(lk_cpu()).bytes_in_use, 4000);
    ck_assert_double_eq(lk_get(lk_grad(x), (int64_t[]){999}), 32);
    ck_assert_double_eq(lk_get(lk_grad(kept), (int64_t[]){0}), 4);
    ASSERT_ERROR(isnan(lk_get(passing, (int64_t[]){0})), "lk_keep");
    ASSERT_ERROR(lk_backward_from(out, LK_NONE, 0) != LK_OK, "released");
}
END_TEST

static lk_tensor *two_layers(lk_tensor *const *in, void *activation) {
    lk_tensor *hidden = lk_linear(in[0], in[1], in[2], *(lk_activation *)activation);
    return lk_flatten(lk_add(lk_linear(hidden, in[3], LK_NONE, LK_IDENTITY), hidden));
}

START_TEST(linear_gradients) {
    for (lk_activation activation = LK_IDENTITY; activation <= LK_GELU; activation++)
        ASSERT_GRADIENTS(two_layers, &activation, random_variable(LK_SHAPE(2, 3, 5)),
                         random_variable(LK_SHAPE(4, 5)), random_variable(LK_SHAPE(4)),
                         random_variable(LK_SHAPE(4, 4)));
}
END_TEST

START_TEST(linear_values) {
    static const lk_dtype dtypes[] = {LK_F32, LK_F64, LK_LONG_DOUBLE, LK_BF16, LK_F16};
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++) {
        lk_tensor *x = TENSOR(LK_SHAPE(2, 3), dtypes[i], 1, 2, 3, 4, 5, 6);
        lk_tensor *weight = TENSOR(LK_SHAPE(2, 3), dtypes[i], 1, 0, -1, 2, 1, 0);
        lk_tensor *bias = TENSOR(LK_SHAPE(2), dtypes[i], 1, -5);
        ASSERT_VALUES(lk_linear(x, weight, bias, LK_IDENTITY), 0, -1, -1, -1, 8);
        ASSERT_VALUES(lk_linear(x, weight, bias, LK_RELU), 0, 0, 0, 0, 8);
    }
}
END_TEST

/* Each node combines two earlier ones, chosen by the seed; shapes broadcast. */
static lk_tensor *random_dag(lk_tensor *const *in, void *seed) {
    enum { NODES = 24 };
    unsigned state = *(unsigned *)seed;
    lk_tensor *node[NODES] = {in[0], in[1], in[2]};
    for (int i = 3; i < NODES; i++) {
        lk_tensor *a = node[i - 1 - rand_r(&state) % 3], *b = node[rand_r(&state) % i];
        switch (rand_r(&state) % 4) {
        case 0:
            node[i] = lk_add(a, b);
            break;
        case 1:
            node[i] = lk_sub(lk_gelu(a), b);
            break;
        case 2:
            node[i] = lk_div(a, lk_add(lk_mul(b, b), lk_ones(LK_SCALAR, LK_F64)));
            break;
        default:
            node[i] = lk_reshape(a, lk_shape_of(a));
        }
    }
    return lk_add(node[NODES - 1], node[NODES - 2]);
}

START_TEST(random_dags_agree_with_differences_and_with_replay) {
    for (unsigned seed = 0; seed < 40; seed++)
        ASSERT_GRADIENTS(random_dag, &seed, random_variable(LK_SHAPE(2, 3)),
                         random_variable(LK_SHAPE(3)), random_variable(LK_SHAPE(2, 1, 1)));
}
END_TEST

/* u = sin(2x) exp(-t), whose derivatives are known to any order. */
START_TEST(derivatives_to_any_order) {
    for (int d = 0; test_device(d); d++) {
        lk_use_device(test_device(d));
        lk_eval_begin();
        lk_tensor *x = lk_track(TENSOR(LK_SHAPE(3), LK_F32, -1, 0.25, 2));
        lk_tensor *t = lk_track(TENSOR(LK_SHAPE(3), LK_F32, 0, 0.5, 1));
        lk_tensor *u = lk_mul(lk_sin(lk_mul_scalar(x, 2)), lk_exp(lk_neg(t))), *slope = u;
        for (int order = 0; order < 4; order++)
            slope = lk_gradient(slope, x);
        ASSERT_CLOSE(lk_gradient(slope, t), lk_mul_scalar(u, -16), 1e-5);
        ASSERT_VALUES(lk_gradient(lk_gradient(lk_add(lk_square(x), t), x), t), 0, 0, 0, 0);
        lk_eval_end();
    }
}
END_TEST

/* The Hessian of |W x|^2 / 2 by x is W'W. */
START_TEST(hessian_times_a_vector) {
    lk_tensor *w = TENSOR(LK_SHAPE(2, 2), LK_F64, 1, 2, 3, 4), *product;
    lk_tensor *x = VARIABLE(LK_SHAPE(2), LK_F64, 5, 6);
    lk_tensor *energy = lk_div_scalar(lk_sum(lk_square(lk_matmul(w, x))), 2);
    ASSERT_OK(
        lk_gradients(lk_gradient(energy, x), TENSOR(LK_SHAPE(2), LK_F64, 1, -1), 1, &x, &product));
    ASSERT_VALUES(product, 0, -4, -6);
    ck_assert(!lk_has_grad(x));
}
END_TEST

static lk_tensor *slopes_of_norms(lk_tensor *const *in, void *context) {
    (void)context;
    lk_tensor *x = lk_track(in[0]), *y = lk_linear(x, lk_diag(in[1], 2), in[2], LK_GELU);
    return lk_gradient(lk_sin(lk_layer_norm(y, in[1], in[2], 1e-5)), x);
}

static lk_tensor *slopes_of_a_block(lk_tensor *const *in, void *context) {
    lk_tensor *x = lk_track(in[0]);
    lk_block_begin();
    lk_tensor *y = lk_block_end(lk_tanh(lk_sin(lk_matmul(x, in[1]))));
    lk_block_begin();
    lk_tensor *slopes = lk_gradient(y, x);
    return lk_block_end(context ? lk_gradient(slopes, x) : slopes);
}

START_TEST(derivatives_of_recomputed_blocks) {
    lk_set_recompute(true);
    lk_tensor *x = random_variable(LK_SHAPE(2, 3)), *w = random_variable(LK_SHAPE(3, 2));
    ASSERT_GRADIENTS(slopes_of_a_block, NULL, x, w);
    ASSERT_GRADIENTS(slopes_of_a_block, "twice", x, w);
}
END_TEST

START_TEST(derivatives_of_fused_layers) {
    lk_tensor *mean = TENSOR(LK_SHAPE(3), LK_F64, 0.5, -1, 0.25);
    lk_tensor *w = random_variable(LK_SHAPE(3)), *b = random_variable(LK_SHAPE(3));
    ASSERT_GRADIENTS(slopes_of_norms, NULL, random_variable(LK_SHAPE(2, 3)), w, b);
    lk_eval_begin();
    lk_tensor *x = lk_track(lk_ones(LK_SHAPE(1, 3), LK_F64));
    lk_tensor *slope = lk_gradient(lk_batch_norm(x, w, b, mean, lk_exp(mean), 0), x);
    ASSERT_CLOSE(lk_squeeze(slope, 0), lk_div(w, lk_sqrt(lk_exp(mean))), 1e-14);
}
END_TEST

START_TEST(a_missing_derivative_is_named) {
    lk_tensor *qkv = lk_set_requires_grad(lk_normal(LK_SHAPE(1, 2, 6), LK_F32, 0, 1), true);
    lk_tensor *y = lk_attention(qkv, 1, true, 0), *slope = lk_gradient(y, qkv);
    ASSERT_OK(lk_backward_from(y, LK_NONE, 0));
    ASSERT_CLOSE(slope, lk_grad(qkv), 0);
    ASSERT_ERROR(!lk_gradient(slope, qkv), "lk_attention has no second derivative");
    ASSERT_ERROR(lk_backward(lk_sum(slope)), "lk_attention has no second derivative");

    lk_tensor *x = lk_ones(LK_SHAPE(2), LK_F32), *tracked = lk_track(x);
    ASSERT_ERROR(!lk_gradient(lk_exp(x), x), "lk_track");
    ASSERT_ERROR(!lk_gradient(lk_exp(x), tracked), "not computed from variable 0");
    y = lk_sin(tracked);
    ASSERT_OK(lk_assign(x, lk_zeros(LK_SHAPE(2), LK_F32)));
    ASSERT_ERROR(!lk_gradient(y, tracked), "lk_assign");
}
END_TEST

TEST_MAIN(derivatives_of_recomputed_blocks, derivatives_to_any_order, hessian_times_a_vector,
          derivatives_of_fused_layers, a_missing_derivative_is_named, a_reused_tensor_counts_once,
          gradients_accumulate_until_zeroed, a_chain_of_a_million_nodes,
          evaluation_mode_nests_and_keeps_no_history, no_grad_nests_and_is_not_evaluation,
          a_failure_flows_through_with_its_first_message,
          a_releasing_pass_frees_activations_but_not_kept_ones, linear_gradients, linear_values,
          random_dags_agree_with_differences_and_with_replay)
