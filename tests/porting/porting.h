/* ROW("name") { ... } tests the row of docs/porting.md that begins with that name. Where cTensor
 * has the call, the layer and the native call are held to the same expected values. */
#ifndef LK_TESTS_PORTING_H
#define LK_TESTS_PORTING_H

#include "tests/support/unit.h"

#include <cten.h>
#include <stdio.h>

void add_row(void (*test)(void));
#define ROW(name) ROW_ON_LINE(__LINE__)
#define ROW_ON_LINE(line) NUMBERED_ROW(line)
#define NUMBERED_ROW(line)                                                                         \
    static void row_##line(void);                                                                  \
    __attribute__((constructor)) static void add_row_##line(void) {                                \
        add_row(row_##line);                                                                       \
    }                                                                                              \
    static void row_##line(void)

#define S(...) ((TensorShape){__VA_ARGS__})
#define NO_SEED ((Tensor){0})
/* A cTensor variable. */
#define T(shape, ...) variable_of(shape, DOUBLES(__VA_ARGS__))
Tensor variable_of(const int *shape, int64_t count, const double *values);
/* A native copy, which is a variable if the tensor has a node. */
lk_tensor *native(Tensor tensor);
/* The gradient of the result's sum with respect to `input` alone. */
lk_tensor *slope(Tensor result, Tensor input);

#define HOLDS(tensor, ...) ASSERT_VALUES(tensor, 2e-6, __VA_ARGS__)
#define BOTH(theirs, ours, ...)                                                                    \
    do {                                                                                           \
        HOLDS(native(theirs), __VA_ARGS__);                                                        \
        HOLDS(ours, __VA_ARGS__);                                                                  \
    } while (0)
#define HAS_SHAPE(tensor, expected)                                                                \
    ck_assert_str_eq(lk_shape_text(lk_shape_of(tensor)).text, expected)

/* Runs the statement in a child process, which must end with `status` (128 + a signal's number)
 * after printing `text`. */
#define PRINTS(statement, status, text)                                                            \
    do {                                                                                           \
        if (in_child()) {                                                                          \
            statement;                                                                             \
            end_child();                                                                           \
        }                                                                                          \
        ck_assert_int_eq(child_status(), status);                                                  \
        ck_assert_msg(strstr(child_output(), text), "it printed: %s", child_output());             \
    } while (0)
#define ABORTS(statement, text) PRINTS(statement, 128 + 6, text)
bool in_child(void);
void end_child(void);
int child_status(void);
const char *child_output(void);

#endif
