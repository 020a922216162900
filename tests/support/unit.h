/* For Check suites. A test file ends with TEST_MAIN(first_test, second_test, ...). Each test runs
 * in a process of its own, inside a pool, with seed 0. */
#ifndef LK_TESTS_UNIT_H
#define LK_TESTS_UNIT_H

#include "lockstep/lockstep.h"

#include <check.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define TEST_MAIN(...)                                                                             \
    int main(void) {                                                                               \
        return run_tests(__FILE__, (const TTest *[]){__VA_ARGS__, NULL});                          \
    }
int run_tests(const char *name, const TTest *const *tests);

/* Ends a test that cannot run here. If no test of a suite can, it exits with status 77. */
#define SKIP_UNLESS(condition, reason)                                                             \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            note_skip(__func__, reason);                                                           \
            return;                                                                                \
        }                                                                                          \
    } while (0)
void note_skip(const char *test, const char *reason);

#define ASSERT_OK(call) ck_assert_msg((call) == LK_OK, "%s: %s", #call, lk_error())
/* `failed` is true, and the error mentions `text`. */
#define ASSERT_ERROR(failed, text)                                                                 \
    do {                                                                                           \
        lk_error_clear();                                                                          \
        ck_assert_msg(failed, "%s does not hold", #failed);                                        \
        ck_assert_msg(strstr(lk_error(), text), "'%s' does not mention '%s'", lk_error(), text);   \
        lk_error_clear();                                                                          \
    } while (0)

#define DOUBLES(...)                                                                               \
    (int64_t)(sizeof((double[]){__VA_ARGS__}) / sizeof(double)), (double[]) {                      \
        __VA_ARGS__                                                                                \
    }

/* TENSOR(LK_SHAPE(2), LK_F32, 1.5, 2), on the current device. */
#define TENSOR(shape, dtype, ...) tensor_of(shape, dtype, DOUBLES(__VA_ARGS__))
lk_tensor *tensor_of(lk_shape shape, lk_dtype dtype, int64_t count, const double *values);
#define VARIABLE(shape, dtype, ...) lk_set_requires_grad(TENSOR(shape, dtype, __VA_ARGS__), true)

/* Each element is within tolerance * (1 + |expected|); NaN matches NaN. */
#define ASSERT_VALUES(tensor, tolerance, ...)                                                      \
    assert_values(__FILE__, __LINE__, tensor, tolerance, DOUBLES(__VA_ARGS__))
#define ASSERT_CLOSE(tensor, expected, tolerance)                                                  \
    assert_close(__FILE__, __LINE__, tensor, expected, tolerance)
void assert_values(const char *file, int line, lk_tensor *tensor, double tolerance, int64_t count,
                   const double *expected);
void assert_close(const char *file, int line, lk_tensor *tensor, lk_tensor *expected,
                  double tolerance);

/* Compares backward with central differences, for a random upstream gradient and every element of
 * the float64 inputs that require a gradient. Then checks that a static graph gives the same. */
typedef lk_tensor *test_function(lk_tensor *const *inputs, void *context);
#define ASSERT_GRADIENTS(function, context, ...)                                                   \
    assert_gradients(__FILE__, __LINE__, function, context, (lk_tensor *[]){__VA_ARGS__, NULL})
void assert_gradients(const char *file, int line, test_function *function, void *context,
                      lk_tensor *const *inputs);
/* A float64 variable of standard normal values. */
lk_tensor *random_variable(lk_shape shape);

/* The CPU, then one device of each GPU kind that is present; NULL past the last.
 * LOCKSTEP_TEST_DEVICES, such as "cpu,cuda", names the kinds instead, and they must be there. */
lk_device *test_device(int index);
/* The same without the CPU; and the one of this kind, or NULL. */
lk_device *test_gpu(int index);
lk_device *test_device_of(const char *kind);
#define NEEDS_GPU() SKIP_UNLESS(test_gpu(0), "there is no GPU or OpenCL device")
#define NEEDS_CUDA() SKIP_UNLESS(test_device_of("cuda"), "there is no CUDA device")

#endif
