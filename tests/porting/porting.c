#include "tests/porting/porting.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void (*rows[256])(void);
static int row_count;

void add_row(void (*test)(void)) {
    rows[row_count++] = test;
}

Tensor variable_of(const int *shape, int64_t count, const double *values) {
    Tensor tensor = Tensor_zeros((int *)shape, true);
    ck_assert_int_eq(tensor.data->numel, count);
    for (int64_t i = 0; i < count; i++)
        tensor.data->flex[i] = (float)values[i];
    return tensor;
}

lk_tensor *native(Tensor tensor) {
    ck_assert_ptr_nonnull(tensor.data);
    lk_shape shape = {.ndim = TensorShape_dim(tensor.shape)};
    for (int axis = 0; axis < shape.ndim; axis++)
        shape.size[axis] = tensor.shape[axis];
    return lk_set_requires_grad(lk_from_data(shape, LK_F32, tensor.data->flex), tensor.node);
}

lk_tensor *slope(Tensor result, Tensor input) {
    input.node->grad = (Tensor){0};
    Tensor_backward(Tensor_sum(result), NO_SEED);
    return native(input.node->grad);
}

bool in_child(void) {
    fflush(NULL);
    if (fork() != 0)
        return false;
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (!freopen("child.log", "w", stdout) || dup2(fileno(stdout), STDERR_FILENO) < 0)
        _exit(1);
    return true;
}

void end_child(void) {
    fflush(stdout);
    _exit(0);
}

int child_status(void) {
    int status = 0;
    wait(&status);
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

const char *child_output(void) {
    static char text[2048];
    FILE *file = fopen("child.log", "r");
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    fclose(file);
    return text;
}

START_TEST(every_row_of_the_porting_page) {
    ASSERT_OK(lk_set_threads(1)); /* OpenMP's threads do not survive a fork */
    ck_assert_int_gt(row_count, 0);
    for (int i = 0; i < row_count; i++) {
        lk_pool *pool = lk_pool_new();
        lk_pool_enter(pool);
        cten_initilize();
        cten_begin_malloc(0);
        rows[i]();
        cten_finalize();
        lk_pool_free(pool);
    }
}
END_TEST

TEST_MAIN(every_row_of_the_porting_page)
