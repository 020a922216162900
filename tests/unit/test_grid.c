/* The ops of grid.h on every device, against their definitions. */
#include "tests/support/unit.h"

#include <complex.h>

typedef struct {
    lk_shape grid, modes; /* as in the weight */
    double padding[3];
} scenario;

enum { ROWS = 2, CHANNELS = 3, OUTPUTS = 2 };

static lk_shape joined(lk_shape a, lk_shape b) {
    memcpy(a.size + a.ndim, b.size, (size_t)b.ndim * sizeof *b.size);
    a.ndim += b.ndim;
    return a;
}

/* What a real wave of one mode at place `from` gives at place `to`. */
static double complex response(const scenario *s, int64_t mode, int64_t from, int64_t to) {
    double complex product = 1;
    for (int axis = s->grid.ndim - 1; axis >= 0; axis--) {
        int64_t n = s->grid.size[axis], m = s->modes.size[axis], k = mode % m;
        int64_t period = n + llround(s->padding[axis] * (double)n);
        bool last = axis == s->grid.ndim - 1;
        k -= !last && k >= m / 2 ? m : 0;
        if (last ? k > period / 2 : k < -(period / 2) || k > (period - 1) / 2)
            return 0;
        product *= cexp(2 * M_PI * I * (double)(k * (to % n - from % n)) / (double)period) /
                   (double)period * (last && k > 0 && 2 * k != period ? 2 : 1);
        mode /= m, from /= n, to /= n;
    }
    return product;
}

static lk_tensor *by_definition(const scenario *s, lk_tensor *x, lk_tensor *weight) {
    int64_t places = lk_shape_count(s->grid), pairs = (int64_t)CHANNELS * OUTPUTS;
    lk_tensor *result = lk_zeros(joined(LK_SHAPE(ROWS, OUTPUTS), s->grid), LK_F64);
    double *y = lk_data(result), *in = lk_data(x), *w = lk_data(weight);
    for (int64_t mode = 0; mode < lk_shape_count(s->modes); mode++)
        for (int64_t p = 0; p < places * places; p++) {
            double complex wave = response(s, mode, p / places, p % places);
            for (int64_t i = 0; i < ROWS * pairs; i++) {
                int64_t row = i / pairs, pair = i % pairs;
                double complex factor =
                    w[2 * mode * pairs + pair] + I * w[(2 * mode + 1) * pairs + pair];
                y[(row * OUTPUTS + pair % OUTPUTS) * places + p % places] +=
                    creal(wave * factor) *
                    in[(row * CHANNELS + pair / OUTPUTS) * places + p / places];
            }
        }
    return result;
}

static lk_tensor *convolve(lk_tensor *const *inputs, void *s) {
    return lk_spectral_convolution(inputs[0], inputs[1], ((scenario *)s)->padding);
}

static lk_tensor *copy_on(lk_device *device, lk_tensor *x) {
    return lk_set_requires_grad(lk_to_device(lk_cast(lk_detach(x), LK_F32), device), true);
}

START_TEST(spectral_convolution_follows_the_definition) {
    scenario scenarios[] = {{LK_SHAPE(9), LK_SHAPE(3), {0}},
                            {LK_SHAPE(4), LK_SHAPE(5), {0}}, /* more modes than the grid has */
                            {LK_SHAPE(5, 4), LK_SHAPE(2, 3), {0.4, 0}},
                            {LK_SHAPE(2, 3), LK_SHAPE(4, 2), {0, 1}},
                            {LK_SHAPE(3, 2, 3), LK_SHAPE(2, 2, 2), {0}}};
    for (scenario *s = scenarios; s < scenarios + sizeof scenarios / sizeof *s; s++) {
        lk_tensor *x = random_variable(joined(LK_SHAPE(ROWS, CHANNELS), s->grid));
        lk_tensor *weight = random_variable(joined(s->modes, LK_SHAPE(2, CHANNELS, OUTPUTS)));
        lk_tensor *y = convolve((lk_tensor *[]){x, weight}, s);
        ASSERT_CLOSE(y, by_definition(s, x, weight), 1e-13);
        ASSERT_OK(lk_backward(lk_sum(lk_square(y))));
        for (int d = 0; test_device(d); d++) {
            lk_tensor *own[] = {copy_on(test_device(d), x), copy_on(test_device(d), weight)};
            ASSERT_CLOSE(convolve(own, s), y, 1e-5);
            ASSERT_OK(lk_backward(lk_sum(lk_square(convolve(own, s)))));
            ASSERT_CLOSE(lk_grad(own[0]), lk_grad(x), 1e-4);
            ASSERT_CLOSE(lk_grad(own[1]), lk_grad(weight), 1e-4);
        }
        ASSERT_OK(lk_zero_grad(x) || lk_zero_grad(weight));
        if (s < scenarios + 3)
            ASSERT_GRADIENTS(convolve, s, x, weight);
    }
}
END_TEST

static lk_tensor *crop(lk_tensor *const *inputs, void *like) {
    return lk_crop_as(inputs[0], like);
}

START_TEST(positions_crops_and_misfits) {
    lk_tensor *like = lk_zeros(LK_SHAPE(1, 5, 2, 2), LK_F32);
    ASSERT_VALUES(lk_grid_position(like, 0), 0, 0, 0, 0.5, 0.5);
    ASSERT_VALUES(lk_grid_position(like, 1), 0, 0, 0.5, 0, 0.5);
    lk_tensor *nine = lk_reshape(lk_range(0, 9, 1, LK_F32), LK_SHAPE(1, 1, 3, 3));
    ASSERT_VALUES(lk_crop_as(nine, like), 0, 0, 1, 3, 4);
    ASSERT_GRADIENTS(crop, like, random_variable(LK_SHAPE(2, 2, 3, 2)));
    ASSERT_ERROR(!lk_crop_as(like, nine), "not within");
    ASSERT_ERROR(!lk_grid_position(like, 2), "no grid axis 2");

    lk_tensor *weight = lk_zeros(LK_SHAPE(2, 2, 2, 5, 1), LK_F32);
    ASSERT_ERROR(!lk_spectral_convolution(nine, weight, NULL), "does not fit");
    ASSERT_ERROR(!lk_spectral_convolution(like, weight, (double[]){0, -1}), "padding is -1");
    lk_tensor *none = lk_slice(like, 0, 0, 0);
    lk_tensor *y = lk_spectral_convolution(none, lk_set_requires_grad(weight, true), NULL);
    ck_assert_msg(y && lk_shape_equal(lk_shape_of(y), LK_SHAPE(0, 1, 2, 2)), "%s", lk_error());
    ASSERT_OK(lk_backward_from(y, LK_NONE, 0));
    ASSERT_VALUES(lk_max(lk_abs(lk_grad(weight))), 0, 0);
}
END_TEST

TEST_MAIN(spectral_convolution_follows_the_definition, positions_crops_and_misfits)
