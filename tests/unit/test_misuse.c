/* What would train wrongly without a word gives the right result, or a message. */
#include "tests/support/unit.h"

#include <stdio.h>
#include <unistd.h>

/* Each test has a process of its own, so standard error need not be put back. */
static FILE *catch_warnings(void) {
    FILE *file = tmpfile();
    dup2(fileno(file), STDERR_FILENO);
    return file;
}

static bool has_warned(FILE *file, const char *text) {
    char all[2048] = "";
    return pread(fileno(file), all, sizeof all - 1, 0) > 0 && strstr(all, text);
}

START_TEST(overwritten_values_fail_backward) {
    lk_tensor *w = VARIABLE(LK_SHAPE(2), LK_F32, 1, 2), *x = TENSOR(LK_SHAPE(2), LK_F32, 3, 4);
    lk_tensor *product = lk_sum(lk_mul(w, lk_set_name(x, "x"))), *sum = lk_sum(lk_add(w, x));
    ASSERT_OK(lk_set(x, (int64_t[]){1}, 9));
    ASSERT_ERROR(lk_backward(product) == LK_BAD_INPUT, "x of shape [2] had in forward");
    ASSERT_OK(lk_backward(sum)); /* which needs no values */
    ASSERT_OK(lk_backward(lk_sum(lk_mul(w, x))));
    ASSERT_VALUES(lk_grad(w), 0, 1 + 3, 1 + 9);

    lk_tensor *result = lk_exp(w);
    ASSERT_OK(lk_assign(result, x));
    ASSERT_ERROR(lk_backward(lk_sum(result)) == LK_BAD_INPUT, "overwritten");
}
END_TEST

START_TEST(a_static_graph_notices_too) {
    lk_tensor *w = VARIABLE(LK_SHAPE(2), LK_F32, 1, 2), *x = TENSOR(LK_SHAPE(2), LK_F32, 3, 4);
    lk_tensor *shift = lk_zeros(LK_SHAPE(2), LK_F32);
    ASSERT_OK(lk_graph_begin());
    lk_graph *graph = lk_graph_end(lk_sum(lk_add(lk_mul(w, x), shift)), 0);
    ASSERT_OK(lk_graph_forward(graph));
    ASSERT_OK(lk_write(x, LK_F32, (float[]){5, 6}));
    ASSERT_ERROR(lk_graph_backward(graph, LK_NONE) == LK_BAD_INPUT, "overwritten");
    ASSERT_OK(lk_graph_forward(graph));
    ASSERT_OK(lk_assign(shift, x)); /* which backward does not need */
    ASSERT_OK(lk_zero_grads(lk_graph_output(graph)));
    ASSERT_OK(lk_graph_backward(graph, LK_NONE));
    ASSERT_VALUES(lk_grad(w), 0, 5, 6);
    lk_graph_free(graph);
}
END_TEST

START_TEST(a_step_overwrites_the_weights) {
    lk_model *model = lk_model_new();
    lk_tensor *w = lk_model_parameter(model, "w", lk_ones(LK_SHAPE(1), LK_F32));
    lk_optimizer *optimizer = lk_optimizer_new(model, &LK_OPTIMIZER_OPTIONS(LK_SGD));
    lk_tensor *earlier = lk_square(w);
    ASSERT_OK(lk_backward(lk_square(w)));
    ASSERT_OK(lk_optimizer_step(optimizer, 0.1));
    ASSERT_ERROR(lk_backward(earlier) == LK_BAD_INPUT, "lk_optimizer_step has overwritten");
    earlier = lk_square(w);
    ASSERT_OK(lk_descend(earlier, 0.1));
    ASSERT_ERROR(lk_backward(earlier) == LK_BAD_INPUT, "lk_descend has overwritten");
    lk_optimizer_free(optimizer);
    lk_model_free(model);
}
END_TEST

static lk_tensor *random_box(lk_tensor *whole, int64_t bounds[3][2], unsigned *seed) {
    for (int axis = 0; axis < 3; axis++) {
        bounds[axis][0] = rand_r(seed) % 4;
        bounds[axis][1] = bounds[axis][0] + 1 + rand_r(seed) % (4 - bounds[axis][0]);
        whole = lk_slice(whole, axis, bounds[axis][0], bounds[axis][1]);
    }
    return whole;
}

/* As when a loop fills a sequence step by step. */
START_TEST(only_a_write_that_overlaps_counts) {
    unsigned seed = 1;
    lk_tensor *w = VARIABLE(LK_SCALAR, LK_F32, 1), *whole = lk_ones(LK_SHAPE(4, 4, 4), LK_F32);
    for (int trial = 0; trial < 500; trial++) {
        int64_t read[3][2], written[3][2];
        lk_tensor *loss = lk_sum(lk_mul(w, random_box(whole, read, &seed)));
        ASSERT_OK(lk_assign(random_box(whole, written, &seed), w));
        bool overlap = true;
        for (int axis = 0; axis < 3; axis++)
            overlap &= read[axis][0] < written[axis][1] && written[axis][0] < read[axis][1];
        ck_assert_int_eq(lk_backward(loss), overlap ? LK_BAD_INPUT : LK_OK);
    }
}
END_TEST

START_TEST(a_loss_that_trains_nothing_is_refused) {
    FILE *warnings = catch_warnings();
    lk_model *model = lk_model_new();
    lk_tensor *w = lk_model_parameter(model, "w", lk_ones(LK_SHAPE(2), LK_F32));
    lk_optimizer *optimizer = lk_optimizer_new(model, NULL);
    ASSERT_ERROR(lk_optimizer_backward(optimizer, lk_sum(lk_detach(w)), 2, false), "no gradient");

    lk_tensor *x = VARIABLE(LK_SHAPE(2), LK_F32, 3, 4);
    ASSERT_OK(lk_backward(lk_sum(lk_mul(w, x))));
    lk_tensor *penalty = lk_mul_scalar(lk_sum(lk_square(lk_grad(x))), 0.1);
    ASSERT_ERROR(lk_backward(lk_mul_scalar(lk_add(lk_sum(w), penalty), 2)), "lk_grad alone");
    ASSERT_OK(lk_backward(lk_sum(lk_mul(w, lk_detach(lk_grad(x))))));
    ck_assert(!has_warned(warnings, "lk_grad"));
    ASSERT_OK(lk_backward(lk_sum(lk_square(lk_sub(lk_grad(x), w)))));
    ck_assert(has_warned(warnings, "no second derivatives"));
    lk_optimizer_free(optimizer);
    lk_model_free(model);
    fclose(warnings);
}
END_TEST

START_TEST(a_large_draw_waits_for_its_first_use) {
    lk_tensor *small = lk_normal(LK_SHAPE(100), LK_F32, 0, 1);
    int64_t before = lk_device_memory(lk_cpu()).bytes_in_use;
    lk_seed(0);
    lk_tensor *large = lk_normal(LK_SHAPE(1 << 17), LK_F32, 0, 1);
    ck_assert_int_eq(lk_device_memory(lk_cpu()).bytes_in_use, before);
    lk_seed(1);
    ASSERT_OK(lk_graph_begin());
    lk_graph *graph = lk_graph_end(lk_clone(lk_slice(large, 0, 0, 100)), 0);
    ASSERT_OK(lk_graph_forward(graph));
    ASSERT_CLOSE(lk_graph_output(graph), small, 0);
    lk_tensor *overwritten = lk_uniform(LK_SHAPE(1 << 17), LK_F32, 0, 1);
    ASSERT_OK(lk_assign(overwritten, large));
    ASSERT_CLOSE(overwritten, large, 0);
    ASSERT_ERROR(!lk_normal(LK_SHAPE(1 << 25, 1 << 25), LK_F32, 0, 1), "needs 4.5 PB");
    lk_graph_free(graph);
}
END_TEST

enum { ROWS = 4, LAYOUTS = 7 };

/* Dropout on x [rows, 4, 8] in some layout, turned back into x's. All sizes are multiples of the
 * parts' rows, so that no shape gives the rows away. */
static lk_tensor *dropped(int layout, lk_tensor *x, lk_tensor *weight) {
    int64_t rows = lk_size(x, 0);
    lk_tensor *by_time = lk_transpose(x, 0, 1), *steps[4];
    switch (layout) {
    case 0:
        return lk_reshape(lk_dropout(lk_reshape(x, LK_SHAPE(-1, 8)), 0.5), lk_shape_of(x));
    case 1:
        return lk_transpose(lk_dropout(lk_tanh(lk_matmul(by_time, weight)), 0.5), 0, 1);
    case 2:
        by_time = lk_dropout(lk_reshape(by_time, LK_SHAPE(-1, 8)), 0.5);
        return lk_transpose(lk_reshape(by_time, LK_SHAPE(4, rows, 8)), 0, 1);
    case 3:
        return lk_permute(lk_dropout(lk_permute(x, (int[]){1, 2, 0}), 0.5), (int[]){2, 0, 1});
    case 4:
        for (int t = 0; t < 4; t++)
            steps[t] = lk_unsqueeze(lk_squeeze(lk_slice(x, 1, t, t + 1), 1), 0);
        return lk_transpose(lk_dropout(lk_concat(steps, 4, 0), 0.5), 0, 1);
    case 5:
        return lk_matmul(x, lk_dropout(lk_mul_scalar(weight, 2), 0.5));
    default:
        return lk_mul(x, lk_unsqueeze(lk_dropout(lk_sum_axis(by_time, 0), 0.5), 1));
    }
}

START_TEST(dropout_follows_the_rows) {
    FILE *warnings = catch_warnings();
    lk_model *model = lk_model_new();
    lk_tensor *weight = lk_model_parameter(model, "w", lk_normal(LK_SHAPE(8, 8), LK_F32, 0, 1));
    float values[ROWS][4][8];
    ASSERT_OK(lk_read(lk_normal(LK_SHAPE(ROWS, 4, 8), LK_F32, 0, 1), LK_F32, values));
    for (int layout = 0; layout < LAYOUTS; layout++) {
        lk_tensor *result[2], *gradient[2];
        for (int size = ROWS; size > 0; size--) {
            lk_tensor *results[ROWS], *gradients[ROWS];
            int parts = 0;
            for (int first = 0; first < ROWS; first += size, parts++) {
                int rows = size < ROWS - first ? size : ROWS - first;
                lk_random_position(3, first, rows);
                lk_tensor *x = lk_from_data(LK_SHAPE(rows, 4, 8), LK_F32, values[first]);
                results[parts] = dropped(layout, lk_set_requires_grad(x, true), weight);
                ASSERT_OK(lk_backward(lk_sum(results[parts])));
                gradients[parts] = lk_grad(x);
            }
            result[size < ROWS] = lk_concat(results, parts, 0);
            gradient[size < ROWS] = lk_concat(gradients, parts, 0);
            ASSERT_CLOSE(result[size < ROWS], result[0], 1e-5);
            ASSERT_CLOSE(gradient[size < ROWS], gradient[0], 1e-5);
        }
    }
    ck_assert(!has_warned(warnings, "warning"));
    lk_random_position(3, 2, 2);
    ck_assert(lk_dropout(lk_ones(LK_SHAPE(5, 2, 3), LK_F32), 0.5));
    ck_assert(has_warned(warnings, "cannot tell where the 2 rows"));
    lk_model_free(model);
    fclose(warnings);
}
END_TEST

typedef enum { NOISE, KEPT_NOISE, NEW_DATA } host_values;

typedef struct {
    host_values kind;
    int calls;
    float step;
    lk_tensor *weight, *kept;
    lk_pool *lasting;
} noisy_model;

static lk_tensor *forward_with_host_values(void *context, lk_tensor *x) {
    noisy_model *m = context;
    m->calls++;
    if (m->kind == KEPT_NOISE && !m->kept)
        m->kept = lk_pool_adopt(m->lasting, lk_normal(LK_SHAPE(1), LK_F32, 0, 1));
    lk_tensor *shift = m->kind == NOISE      ? lk_normal(lk_shape_of(x), LK_F32, 0, 1)
                       : m->kind == NEW_DATA ? lk_from_data(LK_SHAPE(1), LK_F32, &m->step)
                                             : m->kept;
    return lk_add(lk_mul(x, m->weight), shift);
}

static lk_trainer *start_guest(lk_comm *comm, noisy_model *m, const char *flag) {
    char *flags[] = {"guest",    "--quiet",         "--optimizer=sgd",
                     "--lr=0.5", "--micro-batch=2", (char *)flag};
    lk_trainer *trainer =
        lk_trainer_new(6, flags, &(lk_trainer_options){sizeof(lk_trainer_options), .comm = comm});
    m->weight = lk_model_parameter(lk_trainer_model(trainer), "w", lk_zeros(LK_SHAPE(1), LK_F32));
    ASSERT_OK(lk_trainer_start(trainer, &(lk_task){sizeof(lk_task), forward_with_host_values,
                                                   .context = m, .replay = true}));
    return trainer;
}

/* With x = 1 and y = 0, a step at this rate leaves the weight at minus the mean shift. */
START_TEST(a_replay_gets_fresh_values_from_the_host) {
    FILE *warnings = catch_warnings();
    lk_comm *comm = lk_comm_self();
    lk_tensor *x = lk_ones(LK_SHAPE(4, 1), LK_F32), *y = lk_zeros(LK_SHAPE(4, 1), LK_F32);
    for (host_values kind = NOISE; kind <= NEW_DATA; kind++) {
        noisy_model m = {kind, .lasting = lk_pool_new()};
        lk_trainer *trainer = start_guest(comm, &m, "--seed=5");
        for (int step = 1; step <= 3; step++) {
            m.step = (float)step;
            ASSERT_OK(lk_trainer_feed(trainer, x, y));
            lk_random_position(kind == NOISE ? step : 1, 0, 4);
            double noise =
                lk_item(lk_mean(lk_normal(LK_SHAPE(kind == NOISE ? 4 : 1), LK_F32, 0, 1)));
            ASSERT_VALUES(m.weight, 1e-6, kind == NEW_DATA ? -step : -noise);
        }
        ck_assert(kind == NEW_DATA || m.calls == 2);
        ck_assert(has_warned(warnings, "instead of being replayed") == (kind == NEW_DATA));
        ck_assert_int_eq(lk_trainer_finish(trainer), 0);
        lk_pool_free(m.lasting);
    }
    lk_comm_free(comm);
    fclose(warnings);
}
END_TEST

START_TEST(a_failure_between_steps_is_reported) {
    FILE *messages = catch_warnings();
    lk_comm *comm = lk_comm_self();
    lk_tensor *x = lk_ones(LK_SHAPE(4, 1), LK_F32);
    for (int handled = 0; handled < 2; handled++) {
        noisy_model m = {NOISE, .calls = 0};
        lk_trainer *trainer = start_guest(comm, &m, "--steps=9");
        ASSERT_OK(lk_trainer_feed(trainer, x, x));
        ck_assert(lk_model_save(lk_trainer_model(trainer), "absent/model.h5") != LK_OK);
        if (handled)
            lk_error_clear();
        ASSERT_OK(lk_trainer_feed(trainer, x, x));
        ck_assert(lk_trainer_feed(trainer, lk_ones(LK_SHAPE(4, 2), LK_F32), x) == LK_BAD_INPUT);
        ASSERT_OK(lk_trainer_feed(trainer, x, x));
        ck_assert((lk_trainer_finish(trainer) == 0) == handled);
        ck_assert(handled || strstr(lk_error(), "absent/model.h5"));
        lk_error_clear();
    }
    ck_assert(has_warned(messages, "failed after step 1"));
    lk_comm_free(comm);
    fclose(messages);
}
END_TEST

START_TEST(a_dry_run_ends_at_the_first_rows) {
    lk_comm *comm = lk_comm_self();
    noisy_model m = {NOISE, .calls = 0};
    lk_trainer *trainer = start_guest(comm, &m, "--dry-run");
    lk_tensor *x = lk_ones(LK_SHAPE(4, 1), LK_F32);
    ASSERT_OK(lk_trainer_feed(trainer, x, x));
    ASSERT_OK(lk_trainer_save(trainer));
    ck_assert(lk_trainer_progress(trainer)->finished && lk_item(m.weight) == 0);
    ck_assert_int_eq(lk_trainer_finish(trainer), 0);
    lk_comm_free(comm);
}
END_TEST

TEST_MAIN(a_replay_gets_fresh_values_from_the_host, a_failure_between_steps_is_reported,
          a_dry_run_ends_at_the_first_rows, overwritten_values_fail_backward,
          a_static_graph_notices_too, a_step_overwrites_the_weights,
          only_a_write_that_overlaps_counts, a_loss_that_trains_nothing_is_refused,
          a_large_draw_waits_for_its_first_use, dropout_follows_the_rows)
