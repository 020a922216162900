#include "tests/porting/porting.h"

ROW("nn_crossentropy") {
    Tensor y = T(S(2, 2), 1, 0, 0, 1), p = T(S(2, 2), 0.25, 0.75, 1, 0);
    Tensor loss = nn_crossentropy(y, p);
    BOTH(loss, lk_probability_cross_entropy(native(p), native(y), 1e-8, LK_NONE),
         -(log(0.25) + log(1e-8)) / 2);
    HAS_SHAPE(native(loss), "[1]");
    Tensor_backward(loss, NO_SEED);
    ck_assert(p.node->grad.data && !y.node->grad.data);
}

ROW("nn_softmax_crossentropy") {
    Tensor y = T(S(1, 2), 1, 0), logits = T(S(1, 2), 0, log(3)), wrong = T(S(1, 2), 0, 100);
    BOTH(nn_softmax_crossentropy(y, logits),
         lk_soft_cross_entropy(native(logits), native(y), LK_NONE), log(4));
    HOLDS(native(nn_softmax_crossentropy(y, wrong)), -log(1e-8));
    HOLDS(slope(nn_softmax_crossentropy(y, wrong), wrong), -1, 1);
    HOLDS(lk_cross_entropy(native(wrong), TENSOR(LK_SHAPE(1), LK_I64, 0), LK_NONE), 100);
}

ROW("nn_mse_loss") {
    Tensor y = T(S(2), 1, 1), p = T(S(2), 1.5, -2);
    BOTH(nn_mse_loss(y, p), lk_mse(native(p), native(y), LK_NONE), 4.625);
    BOTH(nn_mae_loss(y, p), lk_mae(native(p), native(y), LK_NONE), 1.75);
    BOTH(nn_huber_loss(y, p, 2), lk_huber(native(p), native(y), 2, LK_NONE), (0.125 + 4) / 2);
    HOLDS(slope(nn_mse_loss(y, Tensor_unsqueeze(p, 0)), p), 0.5, -3);
    ABORTS(nn_mse_loss(T(S(1), 1), p), "nn_mse_loss: ");
}

ROW("Tensor_backward") {
    Tensor x = T(S(2), 1, 3), squares = Tensor_square(x), total = Tensor_sum(squares);
    lk_tensor *our_x = native(x), *our_squares = lk_keep(lk_square(our_x));
    Tensor_backward(total, NO_SEED);
    ASSERT_OK(lk_backward(lk_sum(our_squares)));
    BOTH(x.node->grad, lk_grad(our_x), 2, 6);

    Tensor seed = T(S(2), 10, 100);
    Tensor_backward(squares, seed);
    ASSERT_OK(lk_backward_from(our_squares, native(seed), 0));
    BOTH(x.node->grad, lk_grad(our_x), 22, 606);
    BOTH(squares.node->grad, lk_grad(our_squares), 11, 101);

    Tensor_backward(total, seed); /* element by element, through the sum */
    HOLDS(native(x.node->grad), 42, 1206);
    ABORTS(Tensor_backward(squares, NO_SEED), "needs a gradient to start from");

    squares.data->flex[0] = 5; /* later ops see what the program wrote */
    HOLDS(slope(Tensor_square(squares), x), 2 * 5 * 2, 2 * 9 * 6);
}

static void note_value(Tensor tensor, void *context) {
    *(double *)context = 10 * *(double *)context + tensor.data->flex[0];
}

static lk_status note_our_value(lk_tensor *tensor, void *context) {
    *(double *)context = 10 * *(double *)context + lk_item(tensor);
    return LK_OK;
}

ROW("Tensor_backward_apply") {
    Tensor x = T(S(1), 2);
    double theirs = 0, ours = 0;
    ck_assert_int_eq(Tensor_backward_apply(Tensor_add(Tensor_square(x), x), note_value, &theirs),
                     4);
    lk_tensor *y = native(x);
    ASSERT_OK(lk_visit(lk_add(lk_square(y), y), LK_KIND_ANY, note_our_value, &ours));
    ck_assert(theirs == 6422 && ours == 246);

    Tensor chain = x;
    for (int i = 0; i < 2000; i++)
        chain = Tensor_neg(chain);
    ck_assert_int_eq(Tensor_backward_apply(chain, NULL, NULL), 2001);
    HOLDS(slope(chain, x), 1);
}

static Tensor slope_of_cube(Tensor self, int i) {
    return Tensor_mulf(Tensor_square(self.node->inputs[i]), 3);
}

ROW("grad_fn") {
    Tensor a = T(S(1), 2), b = T(S(1), 5), product = Tensor_mul(a, b), cube = T(S(1), 8);
    ck_assert(product.node->n_inputs == 2 && product.node->inputs[1].data == b.data);
    ck_assert_str_eq(product.node->name, "Tensor_mul");
    HOLDS(native(product.node->grad_fn(product, 0)), 5);
    *cube.node = (GradNode){.grad_fn = slope_of_cube, .inputs = {a}, .n_inputs = 1};
    HOLDS(slope(Tensor_mul(cube, b), a), 60);

    lk_tensor *ours = lk_mul(native(a), native(b));
    ck_assert(lk_input_count(ours) == 2 && lk_item(lk_input(ours, 1)) == 5);
    ck_assert_str_eq(lk_op_name(ours), "mul");
}

/* Both sides minimise w^2 / 2, so the gradient is w itself, before any decay. */
static void differentiate(Tensor w) {
    Tensor_backward(Tensor_mulf(Tensor_sum(Tensor_square(w)), 0.5f), NO_SEED);
}

typedef struct {
    lk_model *model;
    lk_tensor *w;
} problem;

static problem new_problem(Tensor w) {
    problem p = {.model = lk_model_new()};
    p.w = lk_model_parameter(p.model, "w", native(w));
    return p;
}

static lk_tensor *our_loss(problem p) {
    return lk_mul_scalar(lk_sum(lk_square(p.w)), 0.5);
}

static lk_tensor *after_steps(Tensor w, lk_optimizer_options options, double lr, int steps) {
    problem p = new_problem(w);
    ASSERT_OK(lk_model_group(p.model, "*", 1, 1));
    lk_optimizer *optimizer = lk_optimizer_new(p.model, &options);
    for (int step = 0; step < steps; step++)
        ASSERT_OK(lk_backward(our_loss(p)) | lk_optimizer_step(optimizer, lr));
    lk_tensor *result = lk_to_device(p.w, lk_cpu());
    lk_optimizer_free(optimizer);
    lk_model_free(p.model);
    return result;
}

ROW("optim_sgd_new") {
    Tensor params[] = {T(S(1), 2), Tensor_ones(S(1), false)};
    problem p = new_problem(params[0]);
    lk_optimizer_options options = LK_OPTIMIZER_OPTIONS(LK_SGD);
    options.momentum = 0.5;
    options.weight_decay = 1;
    ASSERT_OK(lk_model_group(p.model, "w", 1, 1));
    lk_optimizer *ours = lk_optimizer_new(p.model, &options);
    optim_sgd *theirs = optim_sgd_new(2, params, 1);
    optim_sgd_step(theirs); /* there is no gradient yet */
    optim_sgd_config(theirs, 0.1f, 0.5f);
    for (int step = 0; step < 2; step++) {
        cten_begin_malloc(1);
        optim_sgd_zerograd(theirs);
        differentiate(params[0]);
        optim_sgd_step(theirs);
        cten_end_malloc();
        cten_free(1);
        ASSERT_OK(lk_backward(our_loss(p)));
        ASSERT_OK(lk_optimizer_step(ours, 0.1));
    }
    BOTH(params[0], p.w, 1.6 - 0.1 * (0.5 * 4 + 3.2));
    HOLDS(native(params[1]), 1);
    ABORTS(optim_sgd_config(theirs, 1, -1), "momentum -1 is negative");
    lk_optimizer_free(ours);
    lk_model_free(p.model);

    theirs = optim_sgd_new(1, params, 0);
    params[0] = T(S(1), 1000);
    differentiate(params[0]);
    optim_sgd_step(theirs);
    HOLDS(native(params[0]), 999);
}

#define TWICE(zerograd, step, optimizer, w)                                                        \
    for (int turn = 0; turn < 2; turn++)                                                           \
    zerograd(optimizer), differentiate(w), step(optimizer)

ROW("optim_adagrad_new") {
    Tensor w = T(S(1), 4);
    lk_tensor *ours = after_steps(w, LK_OPTIMIZER_OPTIONS(LK_ADAGRAD), 1, 2);
    optim_adagrad *theirs = optim_adagrad_new(1, &w, 1, 0, 0);
    TWICE(optim_adagrad_zerograd, optim_adagrad_step, theirs, w);
    BOTH(w, ours, 3 - 3.0 / 5);
    ABORTS(optim_adagrad_new(1, &w, -1, 0, 0), "must not be negative");
}

ROW("optim_rmsprop_new") {
    Tensor w = T(S(1), 4);
    lk_optimizer_options options = LK_OPTIMIZER_OPTIONS(LK_RMSPROP);
    options.beta2 = 0.75;
    options.epsilon = 2;
    lk_tensor *ours = after_steps(w, options, 1, 2);
    optim_rmsprop *theirs = optim_rmsprop_new(1, &w, 1, 0.75f, 2, 0);
    TWICE(optim_rmsprop_zerograd, optim_rmsprop_step, theirs, w);
    BOTH(w, ours, 3 - 3 / (sqrt(0.75 * 4 + 0.25 * 9) + 2));
    ABORTS(optim_rmsprop_new(1, &w, 1, 1, 0, 0), "[0, 1)");
}

ROW("optim_adam_new") {
    Tensor w = T(S(1), 4);
    lk_optimizer_options options = LK_OPTIMIZER_OPTIONS(LK_ADAM);
    options.beta1 = 0.5;
    options.beta2 = 0.75;
    lk_tensor *ours = after_steps(w, options, 1, 2);
    optim_adam *theirs = optim_adam_new(1, &w, 1, 0.5f, 0.75f, 1e-8f, 0);
    TWICE(optim_adam_zerograd, optim_adam_step, theirs, w);
    BOTH(w, ours, 3 - 2.5 / (1 - 0.25) / sqrt(5.25 / (1 - 0.5625)));
}

ROW("cten_clip_grad_norm") {
    Tensor params[] = {T(S(1), 3), T(S(1), -4), T(S(1), 9)};
    differentiate(params[0]);
    differentiate(params[1]);
    cten_clip_grad_norm(params, 3, 0);
    cten_clip_grad_norm(params, 3, 6);
    HOLDS(native(params[0].node->grad), 3);
    cten_clip_grad_norm(params, 3, 1);
    HOLDS(native(params[0].node->grad), 0.6);
    HOLDS(native(params[1].node->grad), -0.8);
    lk_optimizer_options options = LK_OPTIMIZER_OPTIONS(LK_SGD);
    options.clip_norm = 1;
    HOLDS(after_steps(T(S(2), 3, -4), options, 1, 1), 3 - 0.6, -4 + 0.8);
}

ROW("cten_clip_grad_value") {
    Tensor w = T(S(3), -9, 0.5, 9);
    differentiate(w);
    cten_clip_grad_value(&w, 1, 8);
    HOLDS(native(w.node->grad), -8, 0.5, 8);
    cten_clip_grad_positive(&w, 1, 7);
    HOLDS(native(w.node->grad), -8, 0.5, 7);
    cten_clip_grad_negative(&w, 1, -6);
    HOLDS(native(w.node->grad), -6, 0.5, 7);
    cten_clip_grad_value_range(&w, 1, -1, 2);
    lk_optimizer_options options = LK_OPTIMIZER_OPTIONS(LK_SGD);
    options.clip_min = -1;
    options.clip_max = 2;
    BOTH(w.node->grad, lk_sub(native(w), after_steps(w, options, 1, 1)), -1, 0.5, 2);
    ABORTS(cten_clip_grad_value_range(&w, 1, 2, 1), "is above the greatest");
}

ROW("load_iris_dataset") {
    const float(*x)[4];
    const int *y;
    ck_assert_int_eq(load_iris_dataset(&x, &y), 150);
    lk_tensor *table =
        lk_load_csv(LK_SOURCE_DIRECTORY "/examples/iris.csv", LK_SHAPE(-1, 5), LK_F32);
    ASSERT_CLOSE(lk_from_data(LK_SHAPE(150, 4), LK_F32, x), lk_slice(table, 1, 0, 4), 0);
    /* Fisher's means for each species. */
    HOLDS(lk_mean_axis(lk_reshape(table, LK_SHAPE(3, 50, 5)), 1), 5.006, 3.428, 1.462, 0.246, 0,
          5.936, 2.770, 4.260, 1.326, 1, 6.588, 2.974, 5.552, 2.026, 2);
    for (int row = 0; row < 150; row++)
        ck_assert_int_eq(y[row], row / 50);
}

ROW("Tensor_normalize_dataset") {
    const float x[3][4] = {{1, 7}, {5, 7}, {9, 8}};
    float scaled[3][4] = {{0}};
    Tensor_normalize_dataset(x, scaled, 3, 2, 2);
    HOLDS(lk_slice(lk_from_data(LK_SHAPE(3, 4), LK_F32, scaled), 1, 0, 2), -1, 0, 1, 0, 3, 1);

    lk_tensor *all = TENSOR(LK_SHAPE(3, 1), LK_F32, 1, 5, 9);
    lk_tensor *centred = lk_sub(all, lk_mean_axis(lk_slice(all, 0, 0, 2), 0));
    HOLDS(lk_div(centred, lk_sqrt(lk_mean_axis(lk_square(lk_slice(centred, 0, 0, 2)), 0))), -1, 1,
          3);
}

ROW("Tensor_shuffle_dataset") {
    enum { ROWS = 40 };
    float x[ROWS][4], shuffled[ROWS][4];
    int y[ROWS], labels[ROWS], moved = 0;
    for (int row = 0; row < ROWS; row++)
        x[row][0] = x[row][1] = x[row][2] = x[row][3] = (float)(y[row] = row);
    Tensor_shuffle_dataset(x, y, shuffled, labels, ROWS, 4);
    Tensor_shuffle_dataset(shuffled, labels, shuffled, labels, ROWS, 4);
    uint64_t seen = 0;
    for (int row = 0; row < ROWS; row++) {
        ck_assert(shuffled[row][0] == labels[row] && shuffled[row][3] == labels[row]);
        seen |= 1ull << labels[row];
        moved += labels[row] != row;
    }
    ck_assert(seen == (1ull << ROWS) - 1 && moved > 0);

    lk_tensor *order = lk_permutation(ROWS);
    lk_tensor *rows = lk_take(lk_from_data(LK_SHAPE(ROWS, 4), LK_F32, x), 0, order);
    ASSERT_CLOSE(lk_mean_axis(rows, 1), order, 0);
}
