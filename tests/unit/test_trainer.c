/* The trainer as a guest in a program that feeds it rows. */
#include "src/core/storage.h"
#include "tests/support/unit.h"

#include <glob.h>
#include <unistd.h>

typedef struct {
    lk_trainer *trainer;
    lk_comm *comm;
    lk_tensor *weight; /* the model is y = weight * x, from a weight of 0 */
    bool reads_values, has_layer, has_frozen_table;
    lk_layer *layer; /* takes the place of `weight`, and has the weight `matrix` */
    lk_tensor *matrix;
    int forward_calls;
} guest;

static lk_tensor *forward(void *context, lk_tensor *x) {
    guest *g = context;
    g->forward_calls++;
    if (g->reads_values && lk_item(lk_sum(x)) < 0)
        x = lk_neg(x);
    return g->layer ? lk_forward(g->layer, x) : lk_mul(x, g->weight);
}

#define BEGIN(g, ...) begin(g, (char *[]){"guest", "--quiet", "--optimizer=sgd", __VA_ARGS__, NULL})
static lk_status begin(guest *g, char **argv) {
    int argc = 0;
    while (argv[argc])
        argc++;
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    options.comm = g->comm = lk_comm_self();
    g->trainer = lk_trainer_new(argc, argv, &options);
    g->weight =
        lk_model_parameter(lk_trainer_model(g->trainer), "w", lk_zeros(LK_SHAPE(1), LK_F32));
    if (g->has_layer)
        g->layer = lk_linear_layer_of(
            lk_trainer_model(g->trainer),
            g->matrix = lk_model_parameter(lk_trainer_model(g->trainer), "layer.weight",
                                           lk_zeros(LK_SHAPE(1, 1), LK_F32)),
            LK_NONE);
    if (g->has_frozen_table) {
        lk_model_parameter(lk_trainer_model(g->trainer), "table",
                           lk_zeros(LK_SHAPE(512, 512), LK_F32));
        lk_model_freeze(lk_trainer_model(g->trainer), "table");
    }
    lk_task task = LK_TASK;
    task.forward = forward;
    task.context = g;
    task.replay = true;
    return lk_trainer_start(g->trainer, &task);
}

static int end(guest *g) {
    int exit_status = lk_trainer_finish(g->trainer);
    lk_comm_free(g->comm);
    return exit_status;
}

/* Each row asks for a weight of 1 / x, so at a rate of 0.25 and x = 1 a step halves the gap. */
static lk_status feed(guest *g, int64_t rows, double x) {
    lk_tensor *inputs = lk_full(LK_SHAPE(rows, 1), LK_F64, x);
    lk_tensor *targets = lk_ones(LK_SHAPE(rows, 1), LK_F64);
    lk_status status = lk_trainer_feed(g->trainer, inputs, targets);
    lk_free(inputs);
    lk_free(targets);
    return status;
}

START_TEST(replays_for_any_number_of_rows) {
    guest g = {0};
    ASSERT_OK(BEGIN(&g, "--lr=0.25", "--micro-batch=16"));
    for (int step = 1; step <= 20; step++) {
        ASSERT_OK(feed(&g, step, 1));
        ASSERT_VALUES(g.weight, 1e-6, 1 - pow(0.5, step));
    }
    ck_assert_int_eq(lk_trainer_progress(g.trainer)->step, 20);
    ck_assert_int_eq(end(&g), 0);
}
END_TEST

/* Removes the first if asked to. */
static size_t count_frozen_files(bool removes) {
    glob_t found;
    size_t count = glob("adapted/frozen-*.h5", 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    if (removes && count > 0)
        unlink(found.gl_pathv[0]);
    globfree(&found);
    return count;
}

static void assert_stored(const char *path, double expected) {
    lk_model *model = lk_model_from_file(path);
    ck_assert_int_eq(lk_model_tensor_count(model), 2);
    ASSERT_VALUES(lk_model_find(model, "layer.weight"), 1e-6, expected);
    lk_model_free(model);
}

START_TEST(checkpoints_follow_frozen_weights_that_the_program_changes) {
    guest g = {.has_layer = true};
    ASSERT_OK(BEGIN(&g, "--lr=0", "--lora-rank=1", "--lora-alpha=2", "--out=adapted", "--keep=2"));
    lk_model *model = lk_trainer_model(g.trainer);
    ASSERT_OK(lk_write(lk_model_find(model, "layer.lora_A.weight"), LK_F64, &(double){3}));
    ASSERT_OK(lk_write(lk_model_find(model, "layer.lora_B.weight"), LK_F64, &(double){0.5}));
    for (int step = 1; step <= 7; step++) {
        ASSERT_OK(lk_write(g.matrix, LK_F64, &(double){fmin(step, 4)}));
        ASSERT_OK(feed(&g, 1, 1));
        ASSERT_OK(lk_trainer_save(g.trainer));
        assert_stored("adapted", fmin(step, 4) + 3);
        if (step == 4)
            assert_stored("adapted/checkpoint-3.h5", 3 + 3);
    }
    ck_assert_uint_eq(count_frozen_files(true), 1);
    ASSERT_OK(lk_trainer_save(g.trainer));
    assert_stored("adapted/checkpoint-6.h5", 7);

    /* Saved, it is merged; loaded again, the adapter must not count twice. */
    ASSERT_OK(lk_model_save(model, "merged.safetensors"));
    assert_stored("merged.safetensors", 7);
    ASSERT_OK(lk_model_load(model, "merged.safetensors"));
    ASSERT_VALUES(lk_forward(g.layer, lk_ones(LK_SHAPE(1, 1), LK_F32)), 1e-6, 7);
    ck_assert_int_eq(end(&g), 0);
}
END_TEST

START_TEST(only_a_flag_moves_frozen_weights_out_of_a_checkpoint) {
    for (size_t flagged = 0; flagged < 2; flagged++) {
        guest g = {.has_frozen_table = true};
        ASSERT_OK(
            BEGIN(&g, flagged ? "--out=linked" : "--out=alone", flagged ? "--freeze=table" : NULL));
        ASSERT_OK(feed(&g, 1, 1));
        ck_assert_int_eq(end(&g), 0);
        const char *saved = flagged ? "linked/checkpoint-1.h5" : "alone/checkpoint-1.h5";
        ck_assert_int_eq(rename(saved, "moved.h5"), 0);
        if (flagged) {
            ASSERT_ERROR(!lk_model_from_file("moved.h5"), "frozen-");
            continue;
        }
        lk_model *model = lk_model_from_file("moved.h5");
        ck_assert_int_eq(lk_count(lk_model_find(model, "table")), 512 * 512);
        lk_model_free(model);
    }
}
END_TEST

START_TEST(steady_steps_neither_record_nor_allocate) {
    guest g = {0};
    ASSERT_OK(BEGIN(&g, "--lr=0.25"));
    ASSERT_OK(feed(&g, 3, 1));
    ASSERT_OK(feed(&g, 3, 1));
    lk_memory_use before = lk_device_memory(lk_cpu());
    for (int step = 0; step < 1000; step++)
        ASSERT_OK(feed(&g, 3, 1));
    ck_assert_int_eq(g.forward_calls, 1);
    ck_assert_int_eq(lk_device_memory(lk_cpu()).bytes_in_use, before.bytes_in_use);
    if (lk_storage_caching())
        ck_assert_int_eq(lk_device_memory(lk_cpu()).allocations, before.allocations);
    ck_assert_int_eq(end(&g), 0);
}
END_TEST

START_TEST(a_model_that_reads_values_stays_eager) {
    guest g = {.reads_values = true};
    ASSERT_OK(BEGIN(&g, "--lr=0.25"));
    ASSERT_OK(feed(&g, 2, 1));
    ASSERT_OK(feed(&g, 2, -1));
    ASSERT_VALUES(g.weight, 1e-6, 0.75);
    ck_assert_int_eq(end(&g), 0);
}
END_TEST

START_TEST(bad_rows_leave_it_usable) {
    guest g = {0};
    ASSERT_OK(BEGIN(&g, "--lr=0.25"));
    ASSERT_OK(feed(&g, 2, 1));
    lk_tensor *two = lk_ones(LK_SHAPE(2, 1), LK_F32);
    ASSERT_ERROR(lk_trainer_feed(g.trainer, two, lk_ones(LK_SHAPE(3, 1), LK_F32)), "must match");
    ASSERT_ERROR(lk_trainer_feed(g.trainer, lk_ones(LK_SHAPE(2, 4), LK_F32), two), "a row of x");
    ASSERT_ERROR(lk_trainer_feed(g.trainer, NULL, two), "NULL");
    ASSERT_OK(feed(&g, 0, 1));
    ASSERT_OK(feed(&g, 2, 1));
    ASSERT_VALUES(g.weight, 1e-6, 0.75);
    ck_assert_int_eq(end(&g), 0);
}
END_TEST

START_TEST(continues_from_its_checkpoint_to_its_length) {
    guest first = {0}, second = {0};
    ASSERT_OK(BEGIN(&first, "--lr=0.25", "--out=guest", "--steps=3"));
    ASSERT_OK(feed(&first, 2, 1));
    ck_assert_int_eq(end(&first), 0);
    ASSERT_OK(BEGIN(&second, "--lr=0.25", "--out=guest", "--steps=3"));
    for (int attempt = 0; attempt < 5; attempt++)
        ASSERT_OK(feed(&second, 2, 1));
    ck_assert(lk_trainer_progress(second.trainer)->finished);
    ASSERT_VALUES(second.weight, 1e-6, 0.875);
    ck_assert_int_eq(end(&second), 0);
}
END_TEST

START_TEST(a_bad_flag_flows_through) {
    guest g = {0};
    ASSERT_ERROR(BEGIN(&g, "--lr=fast") == LK_BAD_INPUT, "--lr needs");
    ASSERT_ERROR(feed(&g, 2, 1) == LK_BAD_INPUT, "--lr needs");
    ck_assert_int_eq(end(&g), 2);
}
END_TEST

START_TEST(schedules_follow_their_formulas) {
    ck_assert_double_eq(lk_schedule_factor(LK_SCHEDULE_COSINE, 1, 4, 104), 0.25);
    ck_assert_double_eq(lk_schedule_factor(LK_SCHEDULE_COSINE, 5, 4, 104), 1);
    ck_assert_double_eq_tol(lk_schedule_factor(LK_SCHEDULE_COSINE, 55, 4, 104), 0.5, 1e-12);
    ck_assert_double_eq(lk_schedule_factor(LK_SCHEDULE_LINEAR, 76, 0, 100), 0.25);
    ck_assert_double_eq(lk_schedule_factor(LK_SCHEDULE_STEP, 51, 0, 100), 0.1);
    ck_assert_double_eq(lk_schedule_factor(LK_SCHEDULE_CONSTANT, 1000, 10, -1), 1);
}
END_TEST

TEST_MAIN(replays_for_any_number_of_rows,
          checkpoints_follow_frozen_weights_that_the_program_changes,
          only_a_flag_moves_frozen_weights_out_of_a_checkpoint,
          steady_steps_neither_record_nor_allocate, a_model_that_reads_values_stays_eager,
          bad_rows_leave_it_usable, continues_from_its_checkpoint_to_its_length,
          a_bad_flag_flows_through, schedules_follow_their_formulas)
