/* In a fixed order, the CPU's kernels give the same bits on any number of threads. Every case is
 * large enough to be shared among them. */
#include "src/core/host.h"
#include "tests/support/unit.h"

typedef lk_tensor *layer(lk_tensor *x, lk_tensor *weight);

static lk_tensor *convolve(lk_tensor *x, lk_tensor *weight) {
    return lk_convolution(x, weight, LK_NONE, NULL);
}

static lk_tensor *normalize_batch(lk_tensor *x, lk_tensor *weight) {
    lk_shape channels = lk_shape_of(weight);
    return lk_batch_norm(x, weight, weight, lk_zeros(channels, LK_F32), lk_ones(channels, LK_F32),
                         1e-5);
}

static lk_tensor *feed_forward(lk_tensor *x, lk_tensor *weight) {
    return lk_softmax(lk_linear(lk_dropout(x, 0.1), weight, LK_NONE, LK_GELU), -1);
}

static lk_tensor *attend(lk_tensor *x, lk_tensor *weight) {
    return lk_attention(lk_layer_norm(x, weight, weight, 1e-5), 1, true, 0.1);
}

/* The result and both gradients, as one vector. */
static lk_tensor *outcome(layer *function, lk_shape input, lk_shape weights, int threads) {
    ASSERT_OK(lk_set_threads(threads));
    lk_random_position(0, 0, 0);
    lk_tensor *x = lk_set_requires_grad(lk_uniform(input, LK_F32, -1, 1), true);
    lk_tensor *weight = lk_set_requires_grad(lk_uniform(weights, LK_F32, -0.1, 0.1), true);
    lk_tensor *y = lk_cast(function(x, weight), LK_F32);
    ASSERT_OK(lk_backward(lk_sum(lk_sin(y))));
    lk_tensor *pieces[] = {y, lk_grad(x), lk_grad(weight)};
    for (int i = 0; i < 3; i++)
        pieces[i] = lk_reshape(pieces[i], LK_SHAPE(-1));
    return lk_concat(pieces, 3, 0);
}

static void check(layer *function, lk_shape input, lk_shape weights, double rounding) {
    lk_tensor *free_order = outcome(function, input, weights, 1);
    ASSERT_OK(lk_fix_order(true));
    lk_tensor *alone = outcome(function, input, weights, 1);
    ASSERT_CLOSE(alone, free_order, rounding);
    ASSERT_CLOSE(outcome(function, input, weights, 2), alone, 0);
    ASSERT_CLOSE(outcome(function, input, weights, 7), alone, 0);
    ASSERT_OK(lk_fix_order(false));
}

START_TEST(convolutions) {
    check(convolve, LK_SHAPE(5, 16, 18, 18), LK_SHAPE(16, 16, 3, 3), 1e-3); /* Winograd's */
    check(convolve, LK_SHAPE(5, 3, 20, 20), LK_SHAPE(8, 3, 5, 5), 1e-3);
    check(convolve, LK_SHAPE(1, 64, 12, 12), LK_SHAPE(32, 64, 1, 1), 1e-3);
}
END_TEST

START_TEST(batch_norm) {
    check(normalize_batch, LK_SHAPE(11, 24, 23, 23), LK_SHAPE(24), 1e-3);
}
END_TEST

START_TEST(transformer_layers) {
    check(feed_forward, LK_SHAPE(150, 300), LK_SHAPE(131, 300), 0);
    check(attend, LK_SHAPE(1, 250, 96), LK_SHAPE(96), 0);
}
END_TEST

START_TEST(bfloat16) {
    lk_set_precision(LK_PRECISION_BF16);
    check(feed_forward, LK_SHAPE(151, 301), LK_SHAPE(131, 301), 0.05);
    check(convolve, LK_SHAPE(5, 8, 20, 20), LK_SHAPE(8, 8, 5, 5), 0.05);
}
END_TEST

/* Every gradient is 1, so clipping to a norm of 1 divides it by the root of their number. */
START_TEST(an_update_reaches_each_weight_once) {
    enum { TENSORS = 5, UNUSED = 2, STEPS = 2 };
    static const int64_t counts[TENSORS] = {3, 200001, 5000, 64, 8192};
    for (int threads = 1; threads <= 7; threads += 3) {
        ASSERT_OK(lk_set_threads(threads));
        lk_model *model = lk_model_new();
        lk_tensor *weight[TENSORS];
        double used = 0;
        for (int i = 0; i < TENSORS; i++) {
            weight[i] = lk_model_parameter(model, (char[]){(char)('a' + i), 0},
                                           lk_zeros(LK_SHAPE(counts[i]), LK_F32));
            used += i == UNUSED ? 0 : (double)counts[i];
        }
        lk_optimizer_options options = LK_OPTIMIZER_OPTIONS(LK_SGD);
        options.clip_norm = 1;
        lk_optimizer *optimizer = lk_optimizer_new(model, &options);
        for (int step = 0; step < STEPS; step++) {
            for (int i = 0; i < TENSORS; i++)
                ASSERT_OK(i == UNUSED ? LK_OK : lk_backward(lk_sum(weight[i])));
            ASSERT_OK(lk_optimizer_step(optimizer, sqrt(used)));
        }
        for (int i = 0; i < TENSORS; i++) {
            ASSERT_CLOSE(weight[i], lk_full(LK_SHAPE(counts[i]), LK_F32, i == UNUSED ? 0 : -STEPS),
                         1e-6);
            if (i != UNUSED)
                ASSERT_VALUES(lk_max(lk_abs(lk_grad(weight[i]))), 0, 0);
        }
        lk_optimizer_free(optimizer);
        lk_model_free(model);
    }
}
END_TEST

TEST_MAIN(convolutions, batch_norm, transformer_layers, bfloat16,
          an_update_reaches_each_weight_once)
