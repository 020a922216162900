#include "tests/porting/porting.h"

ROW("Cross-entropy over several rows") {
    Tensor y = T(S(2, 2), 1, 0, 0, 1), halves = T(S(2, 2), 0.5, 0.5, 0.5, 0.5);
    HOLDS(slope(nn_crossentropy(y, halves), halves), -1, 0, 0, -1);
    HOLDS(slope(nn_softmax_crossentropy(y, halves), halves), -0.25, 0.25, 0.25, -0.25);
}

ROW("A result used twice") {
    Tensor x = T(S(1), 1), y = Tensor_mulf(x, 2);
    HOLDS(slope(Tensor_add(y, y), x), 4);
    for (int doubling = 0; doubling < 60; doubling++) /* 2^60 paths */
        y = Tensor_add(y, y);
    HOLDS(slope(y, x), 0x1p61);
}

ROW("Weight decay in Adam") {
    Tensor w = T(S(1), 4);
    optim_adam *adam = optim_adam_new(1, &w, 1, 0.9f, 0.999f, 2, 0.5f);
    optim_adam_zerograd(adam);
    optim_adam_step(adam);
    HOLDS(native(w), 4 - 2.0 / (2 + 2));
}

ROW("Elements below four axes") {
    Tensor x = T(S(2, 3), 0, 1, 2, 3, 4, 5);
    Tensor_set(x, 0, 1, 0, 0, Tensor_get(x, 1, 2, 0, 0));
    HOLDS(native(x), 0, 5, 2, 3, 4, 5);
    ABORTS(Tensor_get(x, 0, 3, 0, 0), "index 3 is outside axis 1");
}

ROW("Batched products") {
    Tensor a = T(S(2, 1, 2), 1, 2, 3, 4), b = T(S(2, 1), 10, 1);
    HOLDS(native(Tensor_matmul(a, b)), 12, 34);
    HOLDS(slope(Tensor_matmul(a, b), b), 4, 6);
}

ROW("Transposes") {
    Tensor x = T(S(2, 2, 2), 0, 1, 2, 3, 4, 5, 6, 7);
    HOLDS(native(Tensor_transpose(x)), 0, 1, 4, 5, 2, 3, 6, 7);
    HOLDS(slope(Tensor_mul(Tensor_transpose(x), T(S(2, 1, 1), 1, 2)), x), 1, 1, 2, 2, 1, 1, 2, 2);
}

ROW("Reductions beside an equal size") {
    Tensor x = Tensor_ones(S(2, 2), true), weights = T(S(2), 1, 2);
    HOLDS(slope(Tensor_mul(Tensor_sum(x, 0), weights), x), 1, 2, 1, 2);
    HOLDS(slope(Tensor_mul(Tensor_sum(x, 1), weights), x), 1, 1, 2, 2);
}

ROW("Division and powers by a column") {
    Tensor x = T(S(2, 2), 1, 2, 3, 4), column = T(S(2, 1), 1, 2);
    HOLDS(slope(Tensor_div(x, column), x), 1, 1, 0.5, 0.5);
    HOLDS(slope(Tensor_div(x, column), column), -3, -1.75);
    HOLDS(slope(Tensor_pow(x, column), x), 1, 1, 6, 8);
    HOLDS(slope(Tensor_pow(x, column), column), 2 * log(2), 9 * log(3) + 16 * log(4));
}

ROW("Backward through exp or a vector bias") {
    Tensor bias = T(S(2), 0, 1);
    HOLDS(slope(nn_exp(Tensor_add(Tensor_zeros(S(3, 2), false), bias)), bias), 3, 3 * M_E);
}

ROW("Evaluation mode") {
    Tensor x = T(S(1, 1), 2);
    cten_begin_eval();
    ck_assert(!Tensor_matmul(x, x).node && !Tensor_sum(x).node && !Tensor_mean(x, 0).node);
    cten_end_eval();
}

ROW("Two ELUs or Huber losses") {
    Tensor x = T(S(1), -10), zero = T(S(1), 0);
    Tensor elu = nn_elu(x, 1000), huber = nn_huber_loss(zero, x, 1);
    HOLDS(slope(Tensor_add(elu, nn_elu(x, 2000)), x), 3000 * exp(-10));
    HOLDS(slope(Tensor_add(huber, nn_huber_loss(zero, x, 2)), x), -3);
}

ROW("Negative axes") {
    HOLDS(native(nn_softmax(T(S(1, 2), 0, log(3)), -1)), 0.25, 0.75);
}
