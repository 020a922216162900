/* A program in cTensor's idiom, which knows nothing of Lockstep. It must learn the Iris flowers. */
#include "cten.h"

#include <stdio.h>
#include <stdlib.h>

enum { LASTING, STEP, FLOWERS = 150, HIDDEN = 12, EPOCHS = 5 };

typedef struct {
    Tensor w1, b1, w2, b2;
} Network;

static Tensor predict(Network *net, const float *measurements) {
    Tensor x = Tensor_new((TensorShape){1, 4}, false);
    for (int i = 0; i < x.data->numel; i++)
        x.data->flex[i] = measurements[i];
    return nn_linear(nn_relu(nn_linear(x, net->w1, net->b1)), net->w2, net->b2);
}

static void learn(Network *net, optim_sgd *sgd, const float *measurements, int species) {
    cten_begin_malloc(STEP);
    optim_sgd_zerograd(sgd);
    Tensor truth = Tensor_zeros((TensorShape){1, 3}, false);
    truth.data->flex[species] = 1;
    Tensor_backward(nn_softmax_crossentropy(truth, predict(net, measurements)), (Tensor){0});
    cten_clip_grad_norm((Tensor *)net, 4, 1);
    optim_sgd_step(sgd);
    cten_end_malloc();
    cten_free(STEP);
}

int main(void) {
    cten_initilize();
    const float(*raw)[4];
    const int *species;
    static float x[FLOWERS][4];
    cten_assert_dim("flowers", load_iris_dataset(&raw, &species), FLOWERS);
    Tensor_normalize_dataset(raw, x, FLOWERS, FLOWERS, 4);

    srand(1);
    cten_begin_malloc(LASTING);
    Network net = {.b1 = Tensor_zeros((TensorShape){1, HIDDEN}, true),
                   .b2 = Tensor_zeros((TensorShape){1, 3}, true)};
    net.w1 = Glorot_init((TensorShape){4, HIDDEN}, true);
    net.w2 = Glorot_init((TensorShape){HIDDEN, 3}, true);
    optim_sgd *sgd = optim_sgd_new(4, (Tensor *)&net, 1e-4f);
    optim_sgd_config(sgd, 0.01f, 0.9f);
    for (int step = 0; step < EPOCHS * FLOWERS; step++) {
        int flower = rand() % FLOWERS;
        if (flower % 5 != 0)
            learn(&net, sgd, x[flower], species[flower]);
    }

    cten_begin_eval();
    int right = 0;
    for (int flower = 0, guess; flower < FLOWERS; flower += 5) {
        Tensor_argmax(predict(&net, x[flower]), &guess);
        right += guess == species[flower];
    }
    cten_end_eval();
    cten_finalize();
    printf("%d of 30 unseen flowers are right\n", right);
    return right < 27;
}
