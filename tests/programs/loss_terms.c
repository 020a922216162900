/* Whatever the ranks and the micro-batches, a task trains and reports as plain autograd does on the
 * whole batch. Every rank works that out for itself.
 *
 *   loss_terms DEVICE
 *   loss_terms DEVICE doubtful   losses that are not exact, for their warnings */
#include "lockstep/lockstep.h"
#include "src/core/error.h"
#include "tests/support/ranks.h"

#include <math.h>
#include <string.h>

enum { ROWS = 11, STEPS = 3 };
static const double rate = 0.125;
static char *const modes[] = {"--seed=0", "--micro-batch=2", "--eager", "--exact"};
static lk_comm *comm;
static char *device;

#define BEGIN(...)                                                                                 \
    begin((char *[]){"terms", "--quiet", "--optimizer=sgd", "--lr=0.125", "--log-every=1",         \
                     "--batch=11", "--device", device, __VA_ARGS__, NULL})
static lk_trainer *begin(char **argv) {
    int argc = 0;
    while (argv[argc])
        argc++;
    lk_trainer_options options = LK_TRAINER_OPTIONS;
    options.comm = comm;
    return lk_trainer_new(argc, argv, &options);
}

static lk_tensor *drawn(int seed, lk_shape shape) {
    lk_seed((uint64_t)seed);
    return lk_normal(shape, LK_F32, 0, 1);
}

/* Shares are uneven, and in step 1 the first of several ranks has nothing. */
static int64_t first_row(int rank, int step) {
    int ranks = lk_comm_size(comm);
    return rank == ranks ? ROWS : step == 1 && rank == 1 ? 0 : rank * rank * ROWS / (ranks * ranks);
}

static lk_tensor *own(lk_tensor *all, int step) {
    int rank = lk_comm_rank(comm);
    return lk_slice(all, 0, first_row(rank, step), first_row(rank + 1, step));
}

static bool close_to(double value, double expected) {
    return fabs(value - expected) <= 2e-5 * (1 + fabs(expected));
}

static void descend(lk_tensor *weight, lk_tensor *loss) {
    REQUIRE_OK(lk_backward(loss));
    lk_tensor *now = lk_detach(weight);
    REQUIRE_OK(lk_assign(now, lk_sub(now, lk_mul_scalar(lk_grad(weight), rate))));
    REQUIRE_OK(lk_zero_grad(weight));
}

static bool alike(lk_tensor *a, lk_tensor *b) {
    return lk_item(lk_max(lk_abs(lk_sub(lk_detach(a), lk_detach(b))))) < 2e-5;
}

static lk_tensor *above(lk_tensor *y, double bound) {
    return lk_cast(lk_greater(y, lk_full(LK_SCALAR, LK_F32, bound)), LK_F32);
}

typedef struct {
    lk_tensor *weight;
    int form;
    lk_layer *norm;
} line;

static lk_tensor *forward(void *context, lk_tensor *x) {
    return lk_matmul(x, ((line *)context)->weight);
}

enum { FORMS = 8 };

static lk_tensor *loss_of(void *context, lk_tensor *p, lk_tensor *y, lk_tensor *weights) {
    const line *net = context;
    lk_tensor *rare = above(y, 1), *common = above(lk_neg(y), -0.5);
    switch (net->form) {
    case 0:
        return lk_add(lk_mse(p, y, rare), lk_mae(p, y, common));
    case 1:
        return lk_add(lk_mse(p, y, rare), lk_mul_scalar(lk_sum(lk_square(net->weight)), 0.1));
    case 2:
        return lk_sqrt(lk_mse(p, y, weights));
    case 3:
        return lk_mul(lk_mse(p, y, common), lk_log(lk_add_scalar(lk_mean(lk_square(p)), 1)));
    case 4: /* Dice's */
        return lk_div(lk_sum(lk_mul(lk_sigmoid(p), rare)),
                      lk_add_scalar(lk_add(lk_sum(lk_sigmoid(p)), lk_sum(rare)), 1));
    case 5:
        return lk_add(lk_mean(lk_abs(p)), lk_mse(p, y, rare));
    case 6:
        return lk_add(lk_mse(p, y, weights), lk_mae(p, y, weights));
    default:
        return lk_div_scalar(lk_sum(lk_square(lk_sub(p, y))), fmax((double)lk_size(p, 0), 1));
    }
}

static void start(lk_trainer *trainer, lk_task task, line *net, lk_shape shape) {
    net->weight = lk_model_parameter(lk_trainer_model(trainer), "w", drawn(1, shape));
    task.context = net;
    task.replay = true;
    REQUIRE_OK(lk_trainer_start(trainer, &task));
}

/* Reductions along the rows' axis, in place of those over all elements. */
static lk_tensor *by_axes(void *context, lk_tensor *p, lk_tensor *y, lk_tensor *weights) {
    (void)context, (void)weights;
    lk_tensor *squares = lk_square(lk_sub(p, y));
    return lk_add(lk_sqrt(lk_mean_axis(lk_sum_axis(squares, 1), 0)),
                  lk_log(lk_mean(lk_mean_axis(squares, 0))));
}

static void train_one_loss(int form, char *mode) {
    lk_tensor *(*loss_function)(void *, lk_tensor *, lk_tensor *, lk_tensor *) =
        form < FORMS ? loss_of : by_axes;
    lk_trainer *trainer = BEGIN(mode);
    line net = {.form = form},
         plain = {lk_set_requires_grad(drawn(1, LK_SHAPE(3, 2)), true), form, NULL};
    start(trainer, (lk_task){sizeof(lk_task), .forward = forward, .loss = loss_function}, &net,
          LK_SHAPE(3, 2));
    for (int step = 0; step < STEPS; step++) {
        lk_tensor *x = drawn(10 + step, LK_SHAPE(ROWS, 3)),
                  *y = drawn(20 + step, LK_SHAPE(ROWS, 2));
        lk_tensor *loss = loss_function(&plain, forward(&plain, x), y, LK_NONE);
        lk_fed_field fields[] = {{"x", own(x, step), NULL}, {"y", own(y, step), NULL}, {0}};
        if (step > 0) {
            REQUIRE_OK(lk_trainer_feed_fields(trainer, LK_VALIDATION, fields));
            REQUIRE(close_to(lk_trainer_metric(trainer, LK_VALIDATION, "loss"), lk_item(loss)));
        }
        REQUIRE_OK(lk_trainer_feed(trainer, own(x, step), own(y, step)));
        descend(plain.weight, loss);
        if (!alike(net.weight, plain.weight))
            fprintf(stderr, "form %d, %s, step %d\n", form, mode, step);
        REQUIRE(alike(net.weight, plain.weight));
    }
    REQUIRE(lk_trainer_finish(trainer) == 0);
}

static void two_terms(void *context, lk_batch *batch) {
    lk_tensor *p = forward(context, lk_batch_field(batch, "in"));
    lk_tensor *a = lk_batch_field(batch, "a"), *b = lk_batch_field(batch, "b");
    lk_batch_loss(batch, "fit", lk_mse(p, a, lk_batch_mask(batch, "a")), 1);
    lk_batch_loss(batch, "side", lk_mae(p, b, lk_batch_mask(batch, "b")), 0.5);
    lk_batch_metric(batch, "size", lk_sqrt(lk_mean(lk_square(p))));
    lk_batch_score(batch, "r2", LK_R2, p, a, lk_batch_mask(batch, "a"));
}

/* Each rank's rows have a length of their own, unless they must all have the same. */
static void train_two_terms(char *mode) {
    lk_trainer *trainer = BEGIN(mode);
    line net, plain = {lk_set_requires_grad(drawn(1, LK_SHAPE(3, 2)), true), 0, NULL};
    start(trainer, (lk_task){sizeof(lk_task), .batch = two_terms}, &net, LK_SHAPE(3, 2));
    int ranks = lk_comm_size(comm);
    for (int step = 0; step < STEPS; step++) {
        lk_tensor *flat[5][8], *all[5];
        lk_fed_field fields[4] = {{0}};
        for (int rank = 0; rank < ranks; rank++) {
            int64_t rows = first_row(rank + 1, step) - first_row(rank, step);
            int64_t length = 1 + step + (strcmp(mode, "--exact") ? rank : 0);
            int seed = 100 * step + 10 * rank;
            lk_tensor *in = drawn(seed, LK_SHAPE(rows, length, 3));
            lk_tensor *a = drawn(seed + 1, LK_SHAPE(rows, length, 2));
            lk_tensor *b = drawn(seed + 2, LK_SHAPE(rows, length, 2));
            lk_tensor *known = above(a, 0), *weights = lk_abs(drawn(seed + 3, LK_SHAPE(rows)));
            a = lk_where(known, a, lk_full(LK_SCALAR, LK_F32, NAN));
            lk_tensor *each =
                lk_broadcast_to(lk_reshape(weights, LK_SHAPE(rows, 1, 1)), lk_shape_of(b));
            lk_tensor *mine[] = {in, a, known, b, each};
            for (int i = 0; i < 5; i++)
                flat[i][rank] = lk_reshape(mine[i], LK_SHAPE(rows * length, i ? 2 : 3));
            if (rank == lk_comm_rank(comm))
                memcpy(fields,
                       (lk_fed_field[]){{"b", b, weights}, {"in", in, NULL}, {"a", a, known}},
                       3 * sizeof *fields);
        }
        for (int i = 0; i < 5; i++)
            all[i] = lk_concat(flat[i], ranks, 0);
        lk_tensor *p = forward(&plain, all[0]);
        lk_tensor *fit = lk_mse(p, all[1], all[2]), *side = lk_mae(p, all[3], all[4]);
        lk_tensor *loss = lk_add(fit, lk_mul_scalar(side, 0.5));
        lk_tensor *centre = lk_broadcast_to(lk_mean_loss(all[1], all[2]), lk_shape_of(p));
        const char *names[] = {"loss", "fit", "side", "size", "r2"};
        double expected[] = {lk_item(loss), lk_item(fit), lk_item(side),
                             sqrt(lk_item(lk_mean(lk_square(p)))),
                             1 - lk_item(fit) / lk_item(lk_mse(centre, all[1], all[2]))};
        REQUIRE_OK(lk_trainer_feed_fields(trainer, LK_TEST, fields));
        REQUIRE_OK(lk_trainer_feed_fields(trainer, LK_TRAIN, fields));
        for (size_t i = 0; i < LK_LENGTH(names); i++)
            REQUIRE(close_to(lk_trainer_metric(trainer, LK_TEST, names[i]), expected[i]));
        descend(plain.weight, loss);
        REQUIRE(alike(net.weight, plain.weight));
        REQUIRE_OK(lk_trainer_feed_fields(trainer, LK_TEST, fields)); /* waits for the step */
        for (size_t i = 0; i < LK_LENGTH(names); i++)
            REQUIRE(close_to(lk_trainer_metric(trainer, LK_TRAIN, names[i]), expected[i]));
    }
    REQUIRE(lk_trainer_finish(trainer) == 0);
}

static const char *const score_names[] = {"rmse", "r2", "accuracy", "balanced", "f1", "auc"};

static void all_scores(void *context, lk_batch *batch) {
    lk_tensor *logit = forward(context, lk_batch_field(batch, "x")),
              *y = lk_batch_field(batch, "y");
    lk_batch_loss(batch, "loss", lk_mean(logit), 1);
    for (lk_score score = LK_RMSE; score <= LK_AUC; score++)
        lk_batch_score(batch, score_names[score], score, logit, y, LK_NONE);
}

/* The logits are the inputs. Of three true 1s two are found, and of eight 0s six. */
static void score_by_hand(char *mode) {
    const float logits[ROWS] = {2, -1, 0.5f, -3, 1, -2, -0.5f, 3, -4, -1.5f, -2.5f};
    const int32_t labels[ROWS] = {1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0};
    const double squared = 1 + 4 + 0.25 + 9 + 1 + 4 + 0.25 + 9 + 16 + 2.25 + 6.25;
    const double expected[] = {sqrt(squared / 11), 1 - squared / (3 - 9.0 / 11),
                               8.0 / 11,           (2.0 / 3 + 6.0 / 8) / 2,
                               2.0 * 2 / (3 + 4),  (7 + 5 + 6) / 24.0};
    lk_trainer *trainer = BEGIN(mode);
    line net;
    start(trainer, (lk_task){sizeof(lk_task), .batch = all_scores}, &net, LK_SHAPE(1, 1));
    REQUIRE_OK(lk_assign(lk_detach(net.weight), lk_ones(LK_SCALAR, LK_F32)));
    lk_fed_field fields[] = {{"x", own(lk_from_data(LK_SHAPE(ROWS, 1), LK_F32, logits), 1), NULL},
                             {"y", own(lk_from_data(LK_SHAPE(ROWS), LK_I32, labels), 1), NULL},
                             {0}};
    REQUIRE_OK(lk_trainer_feed_fields(trainer, LK_VALIDATION, fields));
    for (size_t i = 0; i < LK_LENGTH(expected); i++)
        REQUIRE(close_to(lk_trainer_metric(trainer, LK_VALIDATION, score_names[i]), expected[i]));
    REQUIRE(lk_trainer_finish(trainer) == 0);
}

static lk_tensor *noisy(void *context, lk_tensor *x) {
    x = lk_forward(((line *)context)->norm, x);
    return forward(context, lk_dropout(lk_add(x, lk_normal(lk_shape_of(x), LK_F32, 0, 1)), 0.25));
}

typedef struct {
    double test_loss, running_mean;
} outcome;

static outcome train_with_noise(lk_comm *ranks, char *mode, int form) {
    lk_comm *world = comm;
    comm = ranks;
    lk_trainer *trainer = BEGIN(mode);
    lk_model *model = lk_trainer_model(trainer);
    line net = {.form = form, .norm = lk_batch_norm_layer(model, "norm", 3)};
    start(trainer, (lk_task){sizeof(lk_task), .forward = noisy, .loss = loss_of}, &net,
          LK_SHAPE(3, 2));
    for (int step = 0; step <= STEPS; step++) {
        lk_fed_field fields[] = {{"x", own(drawn(2, LK_SHAPE(ROWS, 3)), step), NULL},
                                 {"y", own(drawn(3, LK_SHAPE(ROWS, 2)), step), NULL},
                                 {0}};
        REQUIRE_OK(lk_trainer_feed_fields(trainer, step < STEPS ? LK_TRAIN : LK_TEST, fields));
    }
    outcome result = {lk_trainer_metric(trainer, LK_TEST, "loss"),
                      lk_item(lk_sum(lk_model_find(model, "norm.running_mean")))};
    REQUIRE(lk_trainer_finish(trainer) == 0);
    comm = world;
    return result;
}

/* With batch norm, dropout, and noise in evaluation too. */
static void compare_with_one_rank(void) {
    lk_comm *alone = lk_comm_self();
    REQUIRE(train_with_noise(comm, "--exact", 0).test_loss ==
            train_with_noise(alone, "--exact", 0).test_loss);
    REQUIRE(close_to(train_with_noise(comm, "--seed=0", 0).test_loss,
                     train_with_noise(alone, "--seed=0", 0).test_loss));
    /* Parts that run forward twice are observed once, as those of a loss that is one mean. */
    REQUIRE(close_to(train_with_noise(comm, "--micro-batch=3", 0).running_mean,
                     train_with_noise(comm, "--micro-batch=3", 6).running_mean));
    lk_comm_free(alone);
}

static lk_tensor *worst_error(void *context, lk_tensor *p, lk_tensor *y, lk_tensor *weights) {
    (void)context, (void)weights;
    return lk_max(lk_abs(lk_sub(p, y)));
}

static lk_tensor *mixed_rows(void *context, lk_tensor *p, lk_tensor *y, lk_tensor *weights) {
    (void)weights;
    lk_tensor *error = lk_sub(p, y), *squares = lk_square(error);
    switch (((line *)context)->form) {
    case 0:
        return lk_mean(lk_square(lk_sub(error, lk_mean(error))));
    case 1:
        return lk_mean(lk_sqrt(lk_mean_axis(squares, 0)));
    case 2:
        return lk_mean(lk_div(lk_sum_axis(squares, 0), lk_sum_axis(lk_square(y), 0)));
    case 3:
        return lk_mean(lk_max_axis(squares, 0));
    case 4:
        return lk_mean(lk_matmul(p, lk_transpose(y, 0, 1)));
    case 5:
        return lk_mean(lk_sum_axis(squares, 0));
    default: /* each row with itself, which mixes nothing */
        return lk_mean(lk_matmul(lk_unsqueeze(p, 1), lk_unsqueeze(y, 2)));
    }
}

static void mix_rows(void) {
    for (line net = {0}; net.form < 7; net.form++) {
        lk_trainer *trainer = BEGIN("--micro-batch=4");
        start(trainer, (lk_task){sizeof(lk_task), .forward = forward, .loss = mixed_rows}, &net,
              LK_SHAPE(3, 2));
        REQUIRE_OK(
            lk_trainer_feed(trainer, drawn(2, LK_SHAPE(ROWS, 3)), drawn(3, LK_SHAPE(ROWS, 2))));
        REQUIRE(lk_trainer_finish(trainer) == 0);
    }
}

static lk_tensor *add_noise(void *context, lk_tensor *x) {
    return forward(context, lk_add(x, lk_normal(lk_shape_of(x), LK_F32, 0, 1)));
}

/* The model is described at other batch sizes than that of the last pass. */
static void save_noisy_model(void) {
    lk_trainer *trainer = BEGIN("--out=noisy");
    line net;
    start(trainer, (lk_task){sizeof(lk_task), .forward = add_noise}, &net, LK_SHAPE(3, 2));
    REQUIRE_OK(lk_trainer_feed(trainer, drawn(2, LK_SHAPE(1, 3)), drawn(3, LK_SHAPE(1, 2))));
    REQUIRE(lk_trainer_finish(trainer) == 0);
}

static void validate_on_nan(void) {
    lk_trainer *trainer = BEGIN("--seed=0");
    line net;
    start(trainer, (lk_task){sizeof(lk_task), .forward = forward}, &net, LK_SHAPE(3, 2));
    lk_tensor *x = drawn(2, LK_SHAPE(ROWS, 3)), *y = drawn(3, LK_SHAPE(ROWS, 2));
    REQUIRE_OK(lk_trainer_feed(trainer, x, y));
    REQUIRE_OK(lk_set(y, (int64_t[]){7, 1}, NAN));
    REQUIRE_OK(lk_trainer_feed_fields(trainer, LK_VALIDATION,
                                      (lk_fed_field[]){{"x", x, NULL}, {"y", y, NULL}, {0}}));
    REQUIRE(lk_trainer_finish(trainer) == 1);
    lk_error_clear();
}

/* A loop of the program's own is exact for forms 1, 6 and 7 alone. Form 4 is not noticed. */
static void train_doubtfully(void) {
    lk_tensor *x = drawn(2, LK_SHAPE(ROWS, 3)), *y = drawn(3, LK_SHAPE(ROWS, 2));
    lk_trainer *trainer = BEGIN("--micro-batch=2");
    line net;
    start(trainer, (lk_task){sizeof(lk_task), .forward = forward, .loss = worst_error}, &net,
          LK_SHAPE(3, 2));
    REQUIRE_OK(lk_trainer_feed(trainer, x, y));
    REQUIRE(lk_trainer_finish(trainer) == 0);
    for (net.form = 0; net.form < FORMS; net.form++) {
        lk_model *model = lk_model_new();
        net.weight = lk_model_parameter(model, "w", drawn(1, LK_SHAPE(3, 2)));
        lk_optimizer_options options = LK_OPTIMIZER_OPTIONS(LK_SGD);
        lk_optimizer *optimizer = lk_optimizer_new(model, &options);
        fprintf(stderr, "\nform %d: ", net.form);
        lk_random_position(1, 0, ROWS);
        lk_tensor *loss = loss_of(&net, forward(&net, x), y, LK_NONE);
        REQUIRE_OK(lk_optimizer_backward(optimizer, loss, ROWS, false));
        lk_optimizer_free(optimizer);
        lk_model_free(model);
    }
}

static void blame_the_data(void) {
    lk_trainer *trainer = BEGIN("--seed=0");
    line net;
    start(trainer, (lk_task){sizeof(lk_task), .forward = forward}, &net, LK_SHAPE(3, 2));
    float targets[ROWS][2] = {[9] = {0, NAN}};
    lk_device *outer = lk_current_device();
    lk_use_device(lk_cpu());
    lk_tensor *x = drawn(2, LK_SHAPE(ROWS, 3));
    lk_tensor *y = lk_from_data(LK_SHAPE(ROWS, 2), LK_F32, targets);
    lk_use_device(outer);
    lk_trainer_feed(trainer, own(x, 0), own(y, 0));
    REQUIRE(lk_trainer_finish(trainer) == 1 && strstr(lk_error(), "fed y holds NaN in row 9 "));
    lk_error_clear();

    char *const flags[] = {"--standardize", "--holdout=0.2", "--validation-data=rows.h5"};
    for (size_t i = 0; i < LK_LENGTH(flags); i++) {
        trainer = BEGIN(flags[i]);
        lk_model_parameter(lk_trainer_model(trainer), "w", drawn(1, LK_SHAPE(3, 2)));
        lk_trainer_start(trainer, &(lk_task){sizeof(lk_task), .forward = forward});
        REQUIRE(lk_trainer_finish(trainer) == 2 && strstr(lk_error(), "is for a dataset"));
        lk_error_clear();
    }
}

int main(int argc, char **argv) {
    REQUIRE(argc >= 2 && (comm = lk_comm_world()));
    REQUIRE_OK(lk_use_device(lk_comm_device(comm, device = argv[1])));
    REQUIRE_OK(lk_set_threads(1));
    if (argc > 2) {
        mix_rows();
        save_noisy_model();
        validate_on_nan();
        train_doubtfully();
    }
    for (size_t mode = 0; argc == 2 && mode < LK_LENGTH(modes); mode++) {
        for (int form = 0; form <= FORMS; form++)
            train_one_loss(form, modes[mode]);
        train_two_terms(modes[mode]);
        score_by_hand(modes[mode]);
    }
    compare_with_one_rank();
    blame_the_data();
    lk_comm_free(comm);
    return 0;
}
