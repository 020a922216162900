/* Muon, L-BFGS, float64, the moving average and the schedules, against their mathematics. */
#include "src/optim/schedule.h"
#include "tests/support/unit.h"

static double five_newton_schulz_steps(double s) {
    for (int step = 0; step < 5; step++)
        s = 3.4445 * s - 4.775 * pow(s, 3) + 2.0315 * pow(s, 5);
    return s;
}

/* The gradient has the singular values 3 and 4, so its norm is 5. */
static void check_muon(bool tall, double tolerance) {
    lk_model *model = lk_model_new();
    lk_tensor *gradient = TENSOR(LK_SHAPE(2, 4), LK_F32, 1.8, 0, 2.4, 0, 0, 0, 0, -4);
    double u = five_newton_schulz_steps(0.6), v = five_newton_schulz_steps(0.8);
    lk_tensor *direction = TENSOR(LK_SHAPE(2, 4), LK_F32, 0.6 * u, 0, 0.8 * u, 0, 0, 0, 0, -v);
    gradient = tall ? lk_clone(lk_transpose(gradient, 0, 1)) : gradient;
    direction = tall ? lk_mul_scalar(lk_transpose(direction, 0, 1), sqrt(2)) : direction;
    lk_tensor *matrix = lk_model_parameter(model, "matrix", lk_ones(lk_shape_of(gradient), LK_F32));
    lk_tensor *head = lk_model_parameter(model, "head", lk_ones(LK_SHAPE(1, 1), LK_F32));
    ASSERT_OK(lk_model_skip_muon(model, "h*"));
    lk_optimizer_options options = LK_OPTIMIZER_OPTIONS(LK_MUON);
    options.weight_decay = 0.5;
    options.muon_lr_factor = 2;
    lk_optimizer *optimizer = lk_optimizer_new(model, &options);

    ASSERT_OK(lk_backward(lk_add(lk_sum(lk_mul(matrix, gradient)), lk_sum(head))));
    ASSERT_OK(lk_optimizer_step(optimizer, 0.1));
    lk_tensor *expected = lk_add_scalar(lk_mul_scalar(direction, -0.2), 1 - 0.2 * 0.5);
    ASSERT_CLOSE(matrix, expected, tolerance);
    ASSERT_VALUES(head, 1e-6, 1 - 0.1 * 0.5 - 0.1);

    /* Neither a step that leaves the matrix out nor one that is skipped moves it. */
    expected = lk_clone(matrix);
    ASSERT_OK(lk_backward(lk_sum(head)));
    ASSERT_OK(lk_optimizer_step(optimizer, 0.1));
    ASSERT_OK(lk_backward(lk_mul_scalar(lk_sum(matrix), NAN)));
    ASSERT_OK(lk_optimizer_step(optimizer, 0.1));
    ASSERT_CLOSE(matrix, expected, 0);
    lk_optimizer_free(optimizer);
    lk_model_free(model);
}

START_TEST(muon_maps_the_singular_values) {
    for (int device = 0; test_device(device); device++) {
        ASSERT_OK(lk_use_device(test_device(device)));
        check_muon(false, 1e-5);
        check_muon(true, 1e-5);
    }
    ASSERT_OK(lk_use_device(lk_cpu()));
    lk_set_precision(LK_PRECISION_BF16);
    check_muon(true, 3e-2);
}
END_TEST

START_TEST(the_average_follows_the_weights) {
    for (int device = 0; test_device(device); device++) {
        ASSERT_OK(lk_use_device(test_device(device)));
        lk_model *model = lk_model_new();
        lk_tensor *w = lk_model_parameter(model, "w", TENSOR(LK_SHAPE(2), LK_F32, 8, 16));
        lk_optimizer_options options = LK_OPTIMIZER_OPTIONS(LK_SGD);
        options.ema_decay = 0.75;
        lk_optimizer *optimizer = lk_optimizer_new(model, &options);
        for (int step = 0; step < 2; step++) {
            ASSERT_OK(lk_backward(lk_sum(w)));
            ASSERT_OK(lk_optimizer_step(optimizer, 4));
        }
        ASSERT_OK(lk_optimizer_swap_average(optimizer));
        ASSERT_VALUES(w, 0, 0.75 * 7 + 0.25 * 0, 0.75 * 15 + 0.25 * 8);
        ASSERT_OK(lk_optimizer_swap_average(optimizer));
        ASSERT_VALUES(w, 0, 0, 8);
        lk_optimizer_free(optimizer);
        lk_model_free(model);
    }
}
END_TEST

static lk_model *new_model(lk_precision precision) {
    lk_precision outer = lk_set_precision(precision);
    lk_model *model = lk_model_new();
    lk_set_precision(outer);
    return model;
}

/* With a constant gradient g, Adam's every step is lr g / (|g| + epsilon). */
START_TEST(float64_models_keep_their_digits) {
    for (int device = 0; test_device(device); device++) {
        if (!lk_device_supports(test_device(device), LK_F64))
            continue;
        ASSERT_OK(lk_use_device(test_device(device)));
        lk_model *model = new_model(LK_PRECISION_FP64);
        lk_tensor *w = lk_model_parameter(model, "w", lk_ones(LK_SHAPE(2), LK_F32));
        lk_optimizer *optimizer = lk_optimizer_new(model, &LK_OPTIMIZER_OPTIONS(LK_ADAM));
        for (int step = 0; step < 3; step++) {
            lk_tensor *loss = lk_sum(lk_mul(w, TENSOR(LK_SHAPE(2), LK_F64, 0.3, -1e-8)));
            double expected = lk_item(loss);
            ASSERT_OK(lk_optimizer_backward(optimizer, loss, 7, true));
            ASSERT_OK(lk_optimizer_step(optimizer, 0.1));
            ck_assert_double_eq_tol(lk_optimizer_result(optimizer)->loss, expected, 1e-15);
        }
        ASSERT_VALUES(w, 1e-14, 1 - 0.3 * 0.3 / (0.3 + 1e-8), 1.15);
        lk_optimizer_free(optimizer);
        lk_model_free(model);
    }
}
END_TEST

static lk_tensor *rosenbrock(lk_tensor *w) {
    lk_tensor *x = lk_slice(w, 0, 0, -1), *y = lk_slice(w, 0, 1, LK_TO_END);
    return lk_sum(lk_add(lk_mul_scalar(lk_square(lk_sub(y, lk_square(x))), 100),
                         lk_square(lk_sub_scalar(x, 1))));
}

/* NaN at 0 and below, where a move of length 1 from the start lies. Its minimum is at 0.01. */
static lk_tensor *barrier(lk_tensor *w) {
    return lk_sum(lk_sub(lk_mul_scalar(w, 100), lk_log(w)));
}

static void descend(lk_optimizer *optimizer, lk_tensor *w, lk_tensor *(*loss)(lk_tensor *),
                    int steps) {
    for (int step = 1; step <= steps; step++) {
        ASSERT_OK(lk_optimizer_backward(optimizer, loss(w), 1, true));
        ASSERT_OK(lk_optimizer_step(optimizer, step < steps));
        ck_assert(!lk_optimizer_result(optimizer)->skipped);
    }
}

/* The history is short enough to wrap around, and the loss is exchanged for another on the way. */
START_TEST(lbfgs_finds_the_minimum) {
    for (int device = 0; test_device(device); device++) {
        ASSERT_OK(lk_use_device(test_device(device)));
        bool doubles = lk_device_supports(test_device(device), LK_F64);
        lk_model *model = new_model(doubles ? LK_PRECISION_FP64 : LK_PRECISION_FP32);
        lk_tensor *w = lk_model_parameter(model, "w", TENSOR(LK_SHAPE(3), LK_F32, 0.5, 0.25, 0.5));
        lk_optimizer_options options = LK_OPTIMIZER_OPTIONS(LK_LBFGS);
        options.lbfgs_history = 5;
        options.clip_norm = 1;
        ASSERT_ERROR(!lk_optimizer_new(model, &options), "L-BFGS does not go with clipping");
        options.clip_norm = 0;
        lk_optimizer *optimizer = lk_optimizer_new(model, &options);
        descend(optimizer, w, barrier, 70);
        ASSERT_VALUES(w, doubles ? 1e-10 : 1e-5, 0.01, 0.01, 0.01);
        descend(optimizer, w, rosenbrock, 80);
        ASSERT_VALUES(w, doubles ? 1e-9 : 1e-4, 1, 1, 1);
        lk_optimizer_free(optimizer);
        lk_model_free(model);
    }
}
END_TEST

START_TEST(schedules_keep_above_their_floor) {
    lk_rate_plan plan = {LK_SCHEDULE_WSD, .peak = 5, .floor = 1, .warmup = 10, .steps = 20};
    const double wsd[][2] = {{1, 0.5}, {10, 5}, {17, 5}, {18, 4}, {20, 2}, {21, 1}, {99, 1}};
    for (int i = 0; i < 7; i++)
        ck_assert_double_eq_tol(lk_rate_at(&plan, (int64_t)wsd[i][0], 1), wsd[i][1], 1e-12);
    plan.decay_steps = 1000; /* all that follows the warm-up */
    ck_assert_double_eq_tol(lk_rate_at(&plan, 16, 1), 3, 1e-12);
    plan.shape = LK_SCHEDULE_COSINE;
    ck_assert_double_eq_tol(lk_rate_at(&plan, 16, 1), 3, 1e-12);
    plan.shape = LK_SCHEDULE_STEP;
    ck_assert_double_eq(lk_rate_at(&plan, 16, 1), 1);
    plan.shape = LK_SCHEDULE_CONSTANT;
    ck_assert_double_eq(lk_rate_at(&plan, 16, 0.5), 2.5);
    ck_assert_double_eq(lk_rate_at(&plan, 16, 0.01), 1);
}
END_TEST

START_TEST(a_plateau_cuts_the_rate) {
    const double scores[] = {3, 2, 2, 1.9999, 1, NAN, 5, 5, 5},
                 cuts[] = {1, 1, 1, .5, .5, .5, .25, .25, .125};
    lk_plateau plateau = LK_PLATEAU;
    for (int i = 0; i < 9; i++) {
        lk_plateau_observe(&plateau, scores[i], 1, 0.5);
        ck_assert_double_eq(plateau.cuts, cuts[i]);
    }
}
END_TEST

TEST_MAIN(float64_models_keep_their_digits, lbfgs_finds_the_minimum, muon_maps_the_singular_values,
          the_average_follows_the_weights, schedules_keep_above_their_floor,
          a_plateau_cuts_the_rate)
