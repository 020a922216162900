/* Fisher's Iris data, which examples/iris.csv credits, and cTensor's helpers for it. */
#include "src/compat/layer.h"

#include <math.h>
#include <time.h>

enum { FEATURES = 4 };

static const float measurements[][FEATURES] = {
#define FLOWER(a, b, c, d, label) {a, b, c, d},
#include "iris.inc"
#undef FLOWER
};

static const int species[] = {
#define FLOWER(a, b, c, d, label) label,
#include "iris.inc"
};

int load_iris_dataset(const float (**X)[4], const int **y) {
    *X = measurements;
    *y = species;
    return sizeof species / sizeof species[0];
}

void Tensor_normalize_dataset(const float (*X)[4], float (*X_norm)[4], int n_samples,
                              int n_train_samples, int n_features) {
    cten_assert(n_train_samples > 0 && n_features <= FEATURES,
                "Tensor_normalize_dataset: cannot fit %d features to %d rows", n_features,
                n_train_samples);
    for (int column = 0; column < n_features; column++) {
        double sum = 0, squares = 0;
        for (int row = 0; row < n_train_samples; row++)
            sum += X[row][column];
        double mean = sum / n_train_samples;
        for (int row = 0; row < n_train_samples; row++)
            squares += pow(X[row][column] - mean, 2);
        double deviation = squares > 0 ? sqrt(squares / n_train_samples) : 1;
        for (int row = 0; row < n_samples; row++)
            X_norm[row][column] = (float)((X[row][column] - mean) / deviation);
    }
}

/* Each row takes a random place among those so far, and the row that was there moves to the end.
 * That also works in place. */
void Tensor_shuffle_dataset(const float (*X)[4], const int *y, float (*X_shuffled)[4],
                            int *y_shuffled, int n_samples, int n_features) {
    cten_assert(n_features >= 0 && n_features <= FEATURES,
                "Tensor_shuffle_dataset: a row cannot have %d features", n_features);
    size_t bytes = (size_t)n_features * sizeof(float);
    srand((unsigned)time(NULL));
    for (int row = 0; row < n_samples; row++) {
        int place = rand() % (row + 1), label = y[row];
        float features[FEATURES];
        memcpy(features, X[row], bytes);
        memmove(X_shuffled[row], X_shuffled[place], bytes);
        y_shuffled[row] = y_shuffled[place];
        memcpy(X_shuffled[place], features, bytes);
        y_shuffled[place] = label;
    }
}
