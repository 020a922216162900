/* The work that a GPU folds into a neighbouring kernel, on the tail of a transformer. The reference
 * is float64 on the CPU, where every op runs by itself. */
#include "src/core/program.h"
#include "src/ops/linear.h"
#include "tests/support/unit.h"

enum { X, SCALE, SHIFT, EXPAND, EXPAND_BIAS, CONTRACT, CONTRACT_BIAS, HEAD, HEAD_BIAS, VARIABLES };

/* Each but the first is a reason not to fuse, or not in the usual way. */
typedef enum { PLAIN, KEPT, USED_TWICE, FROZEN, SCALED_LOGITS, RETAINED, VARIANTS } variant;

typedef struct {
    int64_t rows, width, classes;
    variant variant;
} sizes;

typedef struct {
    lk_tensor *variable[VARIABLES], *hidden, *stream, *loss;
} network;

static network run(sizes s, lk_device *device, lk_dtype dtype, lk_precision precision) {
    const lk_shape shapes[VARIABLES] = {LK_SHAPE(2, s.rows / 2, s.width),
                                        LK_SHAPE(s.width),
                                        LK_SHAPE(s.width),
                                        LK_SHAPE(2 * s.width, s.width),
                                        LK_SHAPE(2 * s.width),
                                        LK_SHAPE(s.width, 2 * s.width),
                                        LK_SHAPE(s.width),
                                        LK_SHAPE(s.classes, s.width),
                                        LK_SHAPE(s.classes)};
    network n;
    lk_tensor **v = n.variable;
    lk_seed(3);
    for (int i = 0; i < VARIABLES; i++) {
        double deviation = shapes[i].ndim == 2 ? 1 / sqrt((double)shapes[i].size[1]) : 1;
        v[i] = lk_to_device(lk_cast(lk_normal(shapes[i], LK_F32, 0, deviation), dtype), device);
        lk_set_requires_grad(v[i], s.variant != FROZEN || shapes[i].ndim != 2);
    }
    lk_tensor *labels = lk_uniform(LK_SHAPE(2, s.rows / 2), LK_F32, 0, (double)s.classes);
    labels = lk_to_device(lk_cast(labels, LK_I32), device);

    lk_set_precision(precision);
    n.hidden = lk_linear(v[X], v[EXPAND], v[EXPAND_BIAS], LK_GELU);
    n.stream = lk_linear_residual(n.hidden, v[CONTRACT], v[CONTRACT_BIAS], v[X], LK_IDENTITY);
    if (s.variant == KEPT)
        lk_keep(n.hidden), lk_keep(n.stream);
    /* Made first, so that backward comes to it after the ops that might fuse. */
    lk_tensor *penalty = lk_add(lk_mean(lk_cast(n.hidden, dtype)), lk_mean(lk_square(n.stream)));
    lk_tensor *logits = lk_linear(lk_layer_norm(n.stream, v[SCALE], v[SHIFT], 1e-5), v[HEAD],
                                  v[HEAD_BIAS], LK_IDENTITY);
    n.loss = lk_cross_entropy(s.variant == SCALED_LOGITS ? lk_mul_scalar(logits, 0.5) : logits,
                              labels, LK_NONE);
    if (s.variant == USED_TWICE)
        n.loss = lk_add(n.loss, penalty);
    if (s.variant == RETAINED)
        ASSERT_OK(lk_backward(n.loss));
    ASSERT_OK(lk_backward_from(n.loss, LK_NONE, LK_BACKWARD_RELEASE));
    lk_set_precision(LK_PRECISION_FP32);
    return n;
}

static void assert_near(lk_tensor *found, lk_tensor *expected, double share) {
    found = lk_cast(lk_to_device(found, lk_cpu()), LK_F64);
    double error = lk_item(lk_max(lk_abs(lk_sub(found, expected))));
    double largest = lk_item(lk_max(lk_abs(expected)));
    ck_assert_msg(error <= share * largest, "%s is off by %g of %g %s",
                  lk_shape_text(found->shape).text, error, largest, lk_error());
}

static void check(sizes s, lk_device *gpu, lk_precision precision) {
    network expected = run(s, lk_cpu(), LK_F64, LK_PRECISION_FP32);
    network found = run(s, gpu, LK_F32, precision);
    double share = precision == LK_PRECISION_FP32 ? 1e-4 : 4e-2;
    assert_near(found.loss, expected.loss, share / 4);
    for (int i = 0; i < VARIABLES; i++)
        if (lk_requires_grad(found.variable[i]))
            assert_near(lk_grad(found.variable[i]), lk_grad(expected.variable[i]), share);
    if (s.variant == KEPT) {
        assert_near(lk_grad(found.hidden), lk_grad(expected.hidden), share);
        assert_near(lk_grad(found.stream), lk_grad(expected.stream), share);
    }
}

static int64_t calls_of(const lk_device *gpu, const char *path) {
    int64_t calls = 0;
    for (const lk_path_count *count = gpu->paths->counts; count->op; count++) {
        ck_assert_msg(!count->fallback, "%s fell back on %s", count->op, count->path);
        calls += strcmp(count->path, path) == 0 ? count->calls : 0;
    }
    return calls;
}

START_TEST(tiny_fused_step) {
    NEEDS_GPU();
    for (int i = 0; test_gpu(i); i++)
        check((sizes){2, 8, 5, PLAIN}, test_gpu(i), LK_PRECISION_BF16);
}

START_TEST(fusion_changes_no_gradient) {
    NEEDS_GPU();
    for (int i = 0; test_gpu(i); i++)
        for (variant v = PLAIN; v < VARIANTS; v++) {
            check((sizes){10, 9, 7, v}, test_gpu(i), LK_PRECISION_FP32);
            check((sizes){10, 16, 24, v}, test_gpu(i), LK_PRECISION_TF32);
            check((sizes){128, 16, 131, v}, test_gpu(i), LK_PRECISION_BF16);
        }
}

/* Forward's three products, the three for the weights with their biases, and GELU's gradient. The
 * other two have nothing to fuse. No operand of the odd head is copied for its alignment. */
START_TEST(every_product_of_the_step_is_one_call_of_cublas) {
    NEEDS_CUDA();
    lk_device *gpu = test_device_of("cuda");
    check((sizes){128, 128, 131, PLAIN}, gpu, LK_PRECISION_BF16);
    ck_assert_int_eq(calls_of(gpu, "cuBLASLt fused"), 7);
    ck_assert_int_eq(calls_of(gpu, "cuBLASLt"), 2);
    ck_assert_int_eq(calls_of(gpu, "cuBLASLt padded") + calls_of(gpu, "portable"), 0);
}

/* GELU is fused where nothing is saved too, but not on operands that are out of line. */
START_TEST(inference_on_a_device_that_is_released_and_opened_again) {
    NEEDS_CUDA();
    lk_tensor *x = lk_normal(LK_SHAPE(1 + 8 * 16), LK_F32, 0, 1);
    lk_tensor *weight = lk_normal(LK_SHAPE(8, 16), LK_F32, 0, 0.25);
    lk_tensor *bias = lk_normal(LK_SHAPE(8), LK_F32, 0, 1);
    lk_set_precision(LK_PRECISION_TF32);
    for (int offset = 0; offset < 2; offset++) {
        lk_device *gpu = test_device_of("cuda");
        lk_pool *pool = lk_pool_new();
        lk_pool_enter(pool);
        lk_tensor *there = lk_strided(lk_to_device(x, gpu), LK_SHAPE(8, 16), NULL, offset);
        assert_near(lk_linear(there, lk_to_device(weight, gpu), lk_to_device(bias, gpu), LK_GELU),
                    lk_linear(lk_strided(lk_cast(x, LK_F64), LK_SHAPE(8, 16), NULL, offset),
                              lk_cast(weight, LK_F64), lk_cast(bias, LK_F64), LK_GELU),
                    5e-3);
        ck_assert_int_eq(calls_of(gpu, "cuBLASLt fused"), offset == 0);
        lk_pool_free(pool);
        ASSERT_OK(lk_device_release(gpu));
        ck_assert_ptr_null(gpu->state);
    }
}

/* Records the loss, or its square, with its backward pass, and returns how many kernels merged. */
static int64_t replay_fused(lk_tensor *variable, lk_tensor *labels, bool squared, lk_tensor *loss) {
    lk_program *program = lk_program_new();
    lk_arena arena = {0};
    lk_record_into(program);
    lk_tensor *mean = lk_cross_entropy(lk_neg(variable), labels, LK_NONE);
    ASSERT_OK(lk_copy(loss, mean));
    ASSERT_OK(lk_backward_from(squared ? lk_square(mean) : mean, LK_NONE, LK_BACKWARD_RELEASE));
    lk_record_into(NULL);
    int64_t recorded = lk_program_length(program);
    lk_program_fuse(program, 0);
    int64_t length = lk_program_length(program);
    ASSERT_OK(lk_program_plan(program, &arena));
    ASSERT_OK(lk_program_run(program, 0, length));
    lk_program_free(program);
    lk_arena_free(&arena);
    return recorded - length;
}

/* The gradient of the square needs the loss first, so that one keeps its two passes. */
START_TEST(tiny_cross_entropy_in_one_pass_gives_the_same_bits) {
    NEEDS_GPU();
    for (int i = 0; test_gpu(i); i++)
        for (int squared = 0; squared < 2; squared++) {
            ASSERT_OK(lk_use_device(test_gpu(i)));
            lk_tensor *x = lk_set_requires_grad(lk_normal(LK_SHAPE(3, 21), LK_F32, 0, 2), true);
            lk_tensor *labels = TENSOR(LK_SHAPE(3), LK_I32, 20, LK_IGNORE, 0);
            lk_tensor *expected = lk_cross_entropy(lk_neg(x), labels, LK_NONE);
            ASSERT_OK(lk_backward(squared ? lk_square(expected) : expected));
            lk_tensor *gradient = lk_clone(lk_grad(x)), *loss = lk_zeros(LK_SCALAR, LK_F32);
            ASSERT_OK(lk_zero_grad(x));
            ck_assert_int_eq(replay_fused(x, labels, squared, loss), !squared);
            ASSERT_CLOSE(loss, expected, 0);
            ASSERT_CLOSE(lk_grad(x), gradient, 0);
        }
}

START_TEST(large_equal_logits_share_the_probability) {
    for (int i = 0; test_device(i); i++) {
        ASSERT_OK(lk_use_device(test_device(i)));
        lk_tensor *logits = VARIABLE(LK_SHAPE(2, 3), LK_F32, 1e8, 1e8, 1e8, -3e30, -3e30, -3e30);
        lk_tensor *loss = lk_cross_entropy(logits, TENSOR(LK_SHAPE(2), LK_I32, 0, 2), LK_NONE);
        ASSERT_OK(lk_backward(lk_mul_scalar(loss, 6)));
        ASSERT_VALUES(loss, 1e-6, log(3));
        ASSERT_VALUES(lk_grad(logits), 1e-6, -2, 1, 1, 1, 1, -2);
    }
}

START_TEST(a_narrow_table_counts_every_use_of_a_row) {
    for (int i = 0; test_device(i); i++)
        for (lk_dtype dtype = LK_BF16; dtype <= LK_F16; dtype++) {
            ASSERT_OK(lk_use_device(test_device(i)));
            lk_tensor *table = VARIABLE(LK_SHAPE(2, 1), dtype, 1, 2);
            ASSERT_OK(lk_backward(lk_sum(lk_embedding(lk_ones(LK_SHAPE(5000), LK_I32), table))));
            ASSERT_VALUES(lk_grad(table), 1.0 / 256, 0, 5000);
        }
}

TEST_MAIN(tiny_fused_step, tiny_cross_entropy_in_one_pass_gives_the_same_bits,
          fusion_changes_no_gradient, every_product_of_the_step_is_one_call_of_cublas,
          inference_on_a_device_that_is_released_and_opened_again,
          large_equal_logits_share_the_probability, a_narrow_table_counts_every_use_of_a_row)
