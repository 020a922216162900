/* Making tensors, pools, errors, random numbers and devices. */
#include "kernels/math/philox.h"
#include "src/core/storage.h"
#include "tests/support/unit.h"

#include <pthread.h>

static int64_t bytes_in_use(void) {
    return lk_device_memory(lk_cpu()).bytes_in_use;
}

START_TEST(tensors_are_made_read_and_written) {
    ASSERT_VALUES(lk_range(1, -0.5, -0.5, LK_F32), 0, 1, 0.5, 0);
    ck_assert_int_eq(lk_count(lk_range(3, 1, 1, LK_I32)), 0);
    ASSERT_VALUES(lk_full(LK_SHAPE(2), LK_I8, 1000), 0, 127, 127);
    lk_tensor *x = lk_set_name(lk_zeros(LK_SHAPE(2, 3), LK_F16), "x");
    ASSERT_OK(lk_set(x, (int64_t[]){1, 0}, 2.5));
    ASSERT_VALUES(x, 0, 0, 0, 0, 2.5, 0, 0);
    ck_assert_double_eq(lk_get(lk_transpose(x, 0, 1), (int64_t[]){0, 1}), 2.5);
    ck_assert_str_eq(lk_name_of(x), "x");
    ck_assert(lk_size(x, -1) == 3 && lk_stride(x, 0) == 3 && lk_is_contiguous(x));
    ASSERT_ERROR(isnan(lk_get(x, (int64_t[]){0, 3})), "index 3 is outside axis 1");
    ASSERT_ERROR(isnan(lk_item(x)), "[2, 3]");
    ASSERT_ERROR(!lk_range(0, 1, 0, LK_F32), "steps of 0");
    ASSERT_ERROR(!lk_zeros(LK_SHAPE(1LL << 40, 1LL << 40), LK_U8), "not a possible shape");

    lk_tensor *line = lk_range(0, 4, 1, LK_I32);
    ASSERT_OK(lk_assign(lk_slice(line, 0, 1, 4), lk_slice(line, 0, 0, 3)));
    ASSERT_VALUES(line, 0, 0, 0, 1, 2);
}
END_TEST

static void count_call(void *calls) {
    ++*(int *)calls;
}

START_TEST(wrapped_memory_is_shared_and_released_once) {
    double columns[] = {1, 2, 3, 4, 5, 6};
    int releases = 0;
    lk_tensor *x = lk_wrap(lk_cpu(), LK_SHAPE(2, 3), (int64_t[]){1, 2}, LK_F64, columns, count_call,
                           &releases);
    lk_tensor *row = lk_slice(x, 0, 1, 2);
    columns[5] = 9;
    lk_free(x);
    ASSERT_VALUES(row, 0, 2, 4, 9);
    ck_assert_int_eq(releases, 0);
    lk_free(row);
    ck_assert_int_eq(releases, 1);
}
END_TEST

START_TEST(pools_free_what_nothing_else_needs) {
    lk_pool *outer = lk_pool_new(), *inner = lk_pool_new();
    lk_pool_enter(outer);
    lk_pool_enter(inner);
    lk_tensor *w = lk_set_requires_grad(lk_full(LK_SHAPE(100), LK_F32, 3), true);
    lk_zeros(LK_SHAPE(1000), LK_F32);
    lk_tensor *result = lk_pool_adopt(outer, lk_square(w));
    lk_pool_free(inner);
    ck_assert_int_eq(bytes_in_use(), 800);
    ASSERT_VALUES(lk_max(lk_input(result, 0)), 0, 3);
    lk_pool_clear(outer);
    ck_assert_int_eq(bytes_in_use(), 0);

    int64_t allocations = 0;
    for (int step = 0; step < 3; step++) {
        allocations = lk_device_memory(lk_cpu()).allocations;
        lk_exp(lk_ones(LK_SHAPE(5000), LK_F32));
        lk_pool_clear(outer);
    }
    ck_assert(lk_device_memory(lk_cpu()).allocations == allocations || !lk_storage_caching());
    lk_pool_free(outer);
    ASSERT_OK(lk_pool_leave()); /* the test's own */
    ASSERT_ERROR(lk_pool_leave() == LK_BAD_INPUT, "no pool");
}
END_TEST

static void *fail_elsewhere(void *unused) {
    lk_fail(LK_FAILED, "another thread");
    return unused;
}

START_TEST(the_first_error_flows_through_every_kind_of_op) {
    lk_tensor *x = lk_ones(LK_SHAPE(2), LK_F32), *bad = lk_squeeze(x, 5);
    lk_tensor *results[] = {lk_concat((lk_tensor *[]){x, bad}, 2, 0),
                            lk_permute(bad, NULL),
                            lk_assign_slice(bad, x, NULL),
                            lk_where(x, x, bad),
                            lk_detach(bad),
                            lk_huber(x, bad, 1, LK_NONE),
                            lk_mse(x, x, bad),
                            lk_cross_entropy(bad, bad, bad),
                            lk_soft_cross_entropy(x, bad, LK_NONE),
                            lk_to_device(bad, lk_cpu())};
    for (size_t i = 0; i < sizeof results / sizeof *results; i++)
        ck_assert_ptr_null(results[i]);
    ck_assert(lk_print(stdout, bad) && lk_descend(bad, 1) && isnan(lk_item(bad)));
    pthread_t thread;
    pthread_create(&thread, NULL, fail_elsewhere, NULL);
    pthread_join(thread, NULL);
    ck_assert_str_eq(lk_error(), "lk_squeeze: shape [2] has no axis 5");
    ck_assert_int_eq(lk_error_status(), LK_BAD_INPUT);
}
END_TEST

static lk_tensor *moments(lk_tensor *x) {
    lk_tensor *flat = lk_reshape(lk_cast(x, LK_F64), LK_SHAPE(1, -1));
    lk_tensor *powers[] = {flat, lk_square(flat), lk_pow_scalar(flat, 4)};
    return lk_mean_axis(lk_concat(powers, 3, 0), 1);
}

START_TEST(random_numbers_have_their_distributions) {
    lk_shape shape = LK_SHAPE(400, 50, 5);
    ASSERT_VALUES(moments(lk_uniform(shape, LK_F32, 0, 1)), 0.003, 1 / 2.0, 1 / 3.0, 1 / 5.0);
    ASSERT_VALUES(moments(lk_normal(shape, LK_F64, 1, 2)), 0.03, 1, 5, 73);
    ASSERT_VALUES(moments(lk_mul_scalar(lk_kaiming(shape, LK_F32), sqrt(250 / 2.0))), 0.03, 0, 1,
                  3);
    ASSERT_VALUES(moments(lk_mul_scalar(lk_glorot(shape, LK_F32), sqrt(2250 / 2.0))), 0.02, 0, 1,
                  1.8);
    ck_assert_double_lt(lk_item(lk_max(lk_uniform(shape, LK_BF16, 0, 1))), 1);
    ASSERT_ERROR(!lk_uniform(shape, LK_I32, 0, 1), "int32");
    ASSERT_ERROR(!lk_normal(shape, LK_F32, 0, -1), "-1");
}
END_TEST

static lk_tensor *drawn(uint64_t seed, int64_t step, int64_t first_row, int64_t rows) {
    lk_seed(seed);
    lk_random_position(step, first_row, rows);
    return lk_normal(LK_SHAPE(rows, 3), LK_F32, 0, 1);
}

START_TEST(random_numbers_depend_on_seed_step_draw_and_row_alone) {
    ck_assert_uint_eq(lk_random_word(0, 0, 0, 0), 0x6627e8d5); /* Philox4x32-10's known answer */
    lk_tensor *whole = drawn(1, 2, 0, 6), *next = lk_normal(LK_SHAPE(6, 3), LK_F32, 0, 1);
    ASSERT_CLOSE(drawn(1, 2, 3, 2), lk_slice(whole, 0, 3, 5), 0);
    lk_tensor *others[] = {next, drawn(2, 2, 0, 6), drawn(1, 3, 0, 6)};
    for (int i = 0; i < 3; i++)
        ASSERT_VALUES(lk_sum(lk_equal(whole, others[i])), 0, 0);
    for (int d = 0; test_device(d); d++) {
        lk_use_device(test_device(d));
        ASSERT_CLOSE(drawn(1, 2, 0, 6), whole, 0);
    }
}
END_TEST

START_TEST(a_tensor_travels_with_its_gradient) {
    lk_tensor *x = lk_set_name(VARIABLE(LK_SHAPE(2, 2), LK_F32, 1, 2, 3, 4), "x");
    ASSERT_OK(lk_backward(lk_sum(lk_square(x))));
    for (int d = 0; test_device(d); d++) { /* each copy is made from the last */
        lk_tensor *copy = lk_to_device(x, test_device(d));
        ASSERT_OK(lk_assign(x, lk_zeros(LK_SCALAR, LK_I8)));
        x = copy;
        ck_assert(lk_device_of(lk_grad(x)) == test_device(d) && lk_requires_grad(x));
        ck_assert_str_eq(lk_name_of(x), "x");
        ASSERT_VALUES(lk_transpose(x, 0, 1), 0, 1, 3, 2, 4);
        ASSERT_VALUES(lk_grad(x), 0, 2, 4, 6, 8);
    }
}
END_TEST

START_TEST(devices_do_not_mix_and_say_what_they_lack) {
    lk_tensor *host = lk_ones(LK_SHAPE(2), LK_F32);
    ASSERT_ERROR(!lk_device_open("abacus", 0), "abacus");
    for (int d = 0; test_device(d); d++) {
        lk_device *device = test_device(d);
        if (device == lk_cpu())
            continue;
        lk_tensor *remote = lk_to_device(host, device);
        ASSERT_ERROR(!lk_add(host, remote) && strstr(lk_error(), "cpu"), lk_device_name(device));
        ASSERT_ERROR(!lk_mse(remote, host, LK_NONE), lk_device_name(device));
        ASSERT_ERROR(!lk_cast(remote, LK_LONG_DOUBLE) && lk_error_status() == LK_UNSUPPORTED,
                     "has no long double");
        ck_assert(lk_device_release(device) != LK_OK);
        lk_free(remote);
        ASSERT_OK(lk_device_release(device));
        ASSERT_VALUES(lk_neg(lk_to_device(host, test_device(d))), 0, -1, -1);
    }
}
END_TEST

TEST_MAIN(tensors_are_made_read_and_written, wrapped_memory_is_shared_and_released_once,
          pools_free_what_nothing_else_needs, the_first_error_flows_through_every_kind_of_op,
          random_numbers_have_their_distributions,
          random_numbers_depend_on_seed_step_draw_and_row_alone, a_tensor_travels_with_its_gradient,
          devices_do_not_mix_and_say_what_they_lack)
