#include "tests/support/unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define REQUIRE(condition, ...)                                                                    \
    do {                                                                                           \
        if (!(condition))                                                                          \
            _ck_assert_failed(file, line, #condition, __VA_ARGS__);                                \
    } while (0)

static lk_pool *test_pool;

static void enter_pool(void) {
    test_pool = lk_pool_new();
    lk_pool_enter(test_pool);
    lk_seed(0);
}

static void free_pool(void) {
    lk_pool_free(test_pool);
}

static int *skipped; /* shared with the tests' processes */

void note_skip(const char *test, const char *reason) {
    ++*skipped;
    printf("%.*s is skipped: %s\n", (int)(strlen(test) - strlen("_fn")), test, reason);
    FILE *log = getenv("LOCKSTEP_SKIP_LOG") ? fopen(getenv("LOCKSTEP_SKIP_LOG"), "a") : NULL;
    if (log) {
        fprintf(log, "%s\n", reason);
        fclose(log);
    }
}

/* Check knows no skips, and would count them as passes. */
static int report(SRunner *runner) {
    int failed = srunner_ntests_failed(runner), checks = srunner_ntests_run(runner) - *skipped;
    TestResult **failures = srunner_failures(runner);
    for (int i = 0; i < failed; i++)
        printf("%s:%d: %s failed: %s\n", tr_lfile(failures[i]), tr_lno(failures[i]),
               tr_tcname(failures[i]), tr_msg(failures[i]));
    free(failures);
    printf("Checks: %d, Failures: %d, Skipped: %d\n", checks, failed, *skipped);
    return failed > 0 ? 1 : checks > 0 ? 0 : 77;
}

int run_tests(const char *name, const TTest *const *tests) {
    setenv("LOCKSTEP_MODULE_PATH", LK_MODULE_DIRECTORY, 0);
    Suite *suite = suite_create(strrchr(name, '/') + 1);
    for (; *tests; tests++) { /* a case each, so that CK_RUN_CASE can pick one */
        TCase *single = tcase_create((*tests)->name);
        tcase_add_checked_fixture(single, enter_pool, free_pool);
        tcase_set_timeout(single, 500);
        tcase_add_test(single, *tests);
        suite_add_tcase(suite, single);
    }
    SRunner *runner = srunner_create(suite);
    skipped =
        mmap(NULL, sizeof *skipped, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    srunner_run_all(runner, CK_SILENT);
    int status = report(runner);
    srunner_free(runner);
    return status;
}

lk_tensor *tensor_of(lk_shape shape, lk_dtype dtype, int64_t count, const double *values) {
    ck_assert_int_eq(count, lk_shape_count(shape));
    lk_tensor *tensor = lk_empty(shape, dtype);
    ASSERT_OK(lk_write(tensor, LK_F64, values));
    return tensor;
}

static double *values_of(const char *file, int line, lk_tensor *tensor) {
    double *values = calloc((size_t)lk_count(tensor) + 1, sizeof *values);
    REQUIRE(lk_read(tensor, LK_F64, values) == LK_OK, "%s", lk_error());
    return values;
}

void assert_values(const char *file, int line, lk_tensor *tensor, double tolerance, int64_t count,
                   const double *expected) {
    double *values = values_of(file, line, tensor);
    REQUIRE(lk_count(tensor) == count, "shape %s does not have %lld elements",
            lk_shape_text(lk_shape_of(tensor)).text, (long long)count);
    for (int64_t i = 0; i < count; i++)
        REQUIRE(values[i] == expected[i] || (isnan(values[i]) && isnan(expected[i])) ||
                    (isfinite(expected[i]) &&
                     fabs(values[i] - expected[i]) <= tolerance * (1 + fabs(expected[i]))),
                "element %lld on %s is %.17g, not %.17g", (long long)i,
                lk_device_name(lk_device_of(tensor)), values[i], expected[i]);
    free(values);
}

void assert_close(const char *file, int line, lk_tensor *tensor, lk_tensor *expected,
                  double tolerance) {
    double *values = values_of(file, line, expected);
    REQUIRE(!tensor || lk_shape_equal(lk_shape_of(tensor), lk_shape_of(expected)),
            "the shape is %s, not %s", lk_shape_text(lk_shape_of(tensor)).text,
            lk_shape_text(lk_shape_of(expected)).text);
    assert_values(file, line, tensor, tolerance, lk_count(expected), values);
    free(values);
}

lk_tensor *random_variable(lk_shape shape) {
    return lk_set_requires_grad(lk_normal(shape, LK_F64, 0, 1), true);
}

typedef struct {
    const char *file;
    int line;
    test_function *function;
    void *context;
    lk_tensor *const *inputs;
    const double *upstream;
} gradient_check;

/* Every evaluation draws the same random numbers. */
static lk_tensor *evaluate(const gradient_check *check) {
    lk_random_position(1, 0, 0);
    return check->function(check->inputs, check->context);
}

static double weighted_output(const gradient_check *check) {
    lk_pool *pool = lk_pool_new();
    lk_pool_enter(pool);
    lk_tensor *output = evaluate(check);
    double *values = values_of(check->file, check->line, output), total = 0;
    for (int64_t i = 0; i < lk_count(output); i++)
        total += values[i] * check->upstream[i];
    free(values);
    lk_pool_free(pool);
    return total;
}

static lk_tensor *central_differences(const gradient_check *check, lk_tensor *input) {
    const double step = 1e-6;
    double *values = values_of(check->file, check->line, input);
    double *slopes = calloc((size_t)lk_count(input) + 1, sizeof *slopes);
    for (int64_t i = 0; i < lk_count(input); i++) {
        double original = values[i];
        for (int sign = 1; sign >= -1; sign -= 2) {
            values[i] = original + sign * step;
            lk_write(input, LK_F64, values);
            slopes[i] += sign * weighted_output(check) / (2 * step);
        }
        values[i] = original;
    }
    lk_write(input, LK_F64, values);
    lk_tensor *result = lk_from_data(lk_shape_of(input), LK_F64, slopes);
    free(values);
    free(slopes);
    return result;
}

void assert_gradients(const char *file, int line, test_function *function, void *context,
                      lk_tensor *const *inputs) {
    static int64_t checks_made;
    gradient_check check = {file, line, function, context, inputs, NULL};
    lk_tensor *output = evaluate(&check), *eager[16] = {0};
    REQUIRE(output, "%s", lk_error());
    lk_random_position(2 + checks_made++, 0, 0); /* later draws differ from check to check */
    lk_tensor *upstream = lk_normal(lk_shape_of(output), lk_dtype_of(output), 0, 1);
    double *upstream_values = values_of(file, line, upstream);
    check.upstream = upstream_values;

    for (int i = 0; inputs[i]; i++)
        lk_zero_grad(inputs[i]);
    REQUIRE(lk_backward_from(output, upstream, LK_BACKWARD_RELEASE) == LK_OK, "%s", lk_error());
    for (int i = 0; inputs[i]; i++) {
        if (!lk_requires_grad(inputs[i]))
            continue;
        assert_close(file, line, lk_grad(inputs[i]), central_differences(&check, inputs[i]), 1e-6);
        eager[i] = lk_to_device(lk_grad(inputs[i]), lk_cpu());
    }

    REQUIRE(lk_graph_begin() == LK_OK, "%s", lk_error());
    lk_graph *graph = lk_graph_end(evaluate(&check), 0);
    for (int i = 0; inputs[i]; i++)
        lk_zero_grad(inputs[i]);
    REQUIRE(!lk_graph_forward(graph) && !lk_graph_backward(graph, upstream), "%s", lk_error());
    assert_close(file, line, lk_graph_output(graph), output, 0);
    for (int i = 0; inputs[i]; i++)
        if (eager[i])
            assert_close(file, line, lk_grad(inputs[i]), eager[i], 1e-14);
    lk_graph_free(graph);
    free(upstream_values);
    lk_random_position(2 + checks_made++, 0, 0);
}

lk_device *test_device(int index) {
    static const char *const kinds[] = {"cpu", "cuda", "opencl"};
    const char *chosen = getenv("LOCKSTEP_TEST_DEVICES");
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        bool present = chosen ? strstr(chosen, kinds[i]) != NULL : lk_device_count(kinds[i]) > 0;
        lk_error_clear();
        if (!present || index-- > 0)
            continue;
        lk_device *device = lk_device_open(kinds[i], 0);
        ck_assert_msg(device, "%s", lk_error());
        return device;
    }
    return NULL;
}

lk_device *test_gpu(int index) {
    return test_device(index + (test_device(0) == lk_cpu()));
}

lk_device *test_device_of(const char *kind) {
    for (int i = 0; test_device(i); i++)
        if (strcmp(lk_device_kind(test_device(i)), kind) == 0)
            return test_device(i);
    return NULL;
}
