/* Tensors of more than 2^31 elements are right to their end. Needs 5 GiB on the device. */
#include "lockstep/lockstep.h"

#include <math.h>

static int failures;

static void expect(const char *what, double found, double expected, double tolerance) {
    bool right = fabs(found - expected) <= tolerance * fabs(expected);
    printf("%s: %s is %.12g, for %.12g %s\n", right ? "ok" : "FAIL", what, found, expected,
           lk_error());
    failures += !right;
}

static void bytes(void) {
    const int64_t count = (1LL << 31) + 78, last = count - 1;
    lk_tensor *x = lk_ones(LK_SHAPE(count), LK_U8);
    lk_set(x, &last, 7);
    expect("the sum", lk_item(lk_sum(x)), (double)count + 6, 0);
    expect("the place of the maximum", lk_item(lk_argmax(x, 0)), (double)last, 0);
    expect("the last element", lk_item(lk_take(x, 0, lk_from_data(LK_SCALAR, LK_I64, &last))), 7,
           0);
    lk_tensor *halves = lk_reshape(x, LK_SHAPE(2, -1));
    expect("the second half's sum", lk_get(lk_sum_axis(halves, 1), &(int64_t){1}),
           (double)count / 2 + 6, 0);
    lk_tensor *scaled = lk_mul(halves, lk_from_data(LK_SHAPE(2, 1), LK_U8, (uint8_t[]){2, 3}));
    expect("a broadcast product", lk_get(scaled, (int64_t[]){1, count / 2 - 1}), 21, 0);
}

/* GPT-2's logits for 48 rows of 1024 tokens. All are 0; only the last token has the last class. */
static void logits(void) {
    const int64_t tokens = 48 * 1024, classes = 50257;
    lk_tensor *bias = lk_set_requires_grad(lk_zeros(LK_SHAPE(classes), LK_BF16), true);
    lk_tensor *labels = lk_zeros(LK_SHAPE(tokens), LK_I32);
    lk_set(labels, &(int64_t){tokens - 1}, (double)classes - 1);
    lk_tensor *loss =
        lk_cross_entropy(lk_add(lk_zeros(LK_SHAPE(tokens, 1), LK_BF16), bias), labels, LK_NONE);
    lk_backward_from(loss, LK_NONE, LK_BACKWARD_RELEASE);
    expect("the loss", lk_item(loss), log((double)classes), 1e-6);
    double unchosen = lk_get(lk_grad(bias), &(int64_t){1});
    expect("the gradient of a class that no token has", unchosen, 1 / (double)classes, 1e-2);
    expect("the last token's part of the last class's gradient",
           lk_get(lk_grad(bias), &(int64_t){classes - 1}) - unchosen, -1 / (double)tokens, 1e-2);
}

int main(int argc, char **argv) {
    lk_device *device = lk_device_open(argc > 1 ? argv[1] : "cpu", 0);
    lk_pool *pool = lk_pool_new();
    if (lk_use_device(device) || lk_pool_enter(pool))
        return fprintf(stderr, "%s\n", lk_error()), 1;
    (argc > 2 ? logits : bytes)();
    lk_pool_free(pool);
    return failures > 0;
}
