/* Chains give the bits of the kernels that they stand for. The programs are random, and seeded. */
#include "src/core/launch.h"
#include "tests/support/unit.h"

static unsigned state;

static int pick(int count) {
    return rand_r(&state) % count;
}

/* The names of the kernels that have run, each with a space before it. */
static char launched[1 << 16];

static void note_kernel(void *context, const char *name, const lk_call *call, double start,
                        double end) {
    (void)context, (void)call, (void)start, (void)end;
    size_t length = strlen(launched);
    snprintf(launched + length, sizeof launched - length, " %s", name);
}

static void watch_kernels(void) {
    launched[0] = 0;
    lk_hooks()->timed = note_kernel;
}

static bool is_cpu(void) {
    return lk_current_device() == test_device(0);
}

enum { MATRIX, SECOND, TURNED, WIDE, ROW, COLUMN, NUMBER, WEIGHT, VARIABLES };

static lk_tensor *random_leaf(lk_tensor *const *v) {
    int which = pick(WEIGHT), start = pick(3);
    int64_t columns = lk_size(v[MATRIX], 1);
    return which == TURNED ? lk_transpose(v[TURNED], 0, 1)
           : which == WIDE ? lk_slice(v[WIDE], 1, start, start + columns)
                           : v[which];
}

/* `a` is a whole matrix, and so is the result. Values stay finite. */
static lk_tensor *random_op(lk_tensor *a, lk_tensor *b, lk_tensor *const *v) {
    static lk_tensor *(*const unary[])(lk_tensor *) = {lk_tanh, lk_sin,  lk_sigmoid,
                                                       lk_gelu, lk_relu, lk_neg};
    static lk_tensor *(*const binary[])(lk_tensor *, lk_tensor *) = {lk_add, lk_sub, lk_mul,
                                                                     lk_maximum};
    static const lk_dtype floats[] = {LK_BF16, LK_F16, LK_F32, LK_F64};
    switch (pick(16)) {
    case 0:
        return lk_cast(lk_cast(lk_sin(a), floats[pick(4)]), lk_dtype_of(a));
    case 1:
        return lk_where(lk_less(a, b), a, lk_mul_scalar(b, 0.3));
    case 2:
        return lk_sub(a, lk_mean_axis(lk_square(lk_tanh(a)), 0));
    case 3:
        return lk_sub(a, lk_unsqueeze(lk_mean_axis(lk_cos(a), 1), 1));
    case 4:
        return is_cpu() ? lk_matmul(a, v[WEIGHT]) : a;
    case 5:
        return is_cpu() ? lk_linear(a, v[WEIGHT], v[ROW], (lk_activation)pick(3)) : a;
    default:
        return pick(2) ? unary[pick(6)](a) : binary[pick(4)](a, b);
    }
}

static lk_tensor *random_loss(unsigned seed, lk_tensor *const *v) {
    enum { MOST_OPS = 24 };
    state = seed;
    lk_tensor *made[MOST_OPS + 1] = {v[MATRIX]};
    int count = 1 + pick(MOST_OPS);
    for (int i = 1; i <= count; i++)
        made[i] =
            random_op(made[pick(4) ? i - 1 : pick(i)], pick(2) ? random_leaf(v) : made[pick(i)], v);
    return lk_mean(lk_mul(made[count], made[pick(count)]));
}

static void compare_with_eager(lk_tensor *(*loss)(unsigned, lk_tensor *const *), unsigned seed,
                               int64_t rows, int64_t columns, lk_dtype dtype, double tolerance) {
    lk_shape shapes[VARIABLES] = {LK_SHAPE(rows, columns),
                                  LK_SHAPE(rows, columns),
                                  LK_SHAPE(columns, rows),
                                  LK_SHAPE(rows, columns + 2),
                                  LK_SHAPE(columns),
                                  LK_SHAPE(rows, 1),
                                  LK_SCALAR,
                                  LK_SHAPE(columns, columns)};
    lk_tensor *v[VARIABLES], *gradient[VARIABLES];
    for (int i = 0; i < VARIABLES; i++)
        v[i] = lk_set_requires_grad(
            lk_normal(shapes[i], dtype, 0, i == WEIGHT ? 1 / sqrt((double)columns) : 1), true);
    lk_tensor *expected = loss(seed, v);
    ASSERT_OK(lk_backward(expected));
    for (int i = 0; i < VARIABLES; i++)
        gradient[i] = lk_clone(lk_grad(v[i]));
    ASSERT_OK(lk_graph_begin());
    lk_graph *graph = lk_graph_end(loss(seed, v), 0);
    for (int replay = 0; replay < 2; replay++) { /* on CUDA, the second is a graph's */
        for (int i = 0; i < VARIABLES; i++)
            ASSERT_OK(lk_zero_grad(v[i]));
        ASSERT_OK(lk_set_threads(1 + replay));
        ASSERT_OK(lk_graph_forward(graph));
        ASSERT_OK(lk_graph_backward(graph, LK_NONE));
        ASSERT_CLOSE(lk_graph_output(graph), expected, tolerance);
        for (int i = 0; i < VARIABLES; i++)
            ASSERT_CLOSE(lk_grad(v[i]), gradient[i], tolerance);
    }
    lk_graph_free(graph);
}

START_TEST(random_expressions_and_their_gradients_keep_their_bits) {
    static const int64_t sizes[][2] = {{1, 1}, {5, 3}, {37, 20}, {2, 131}, {700, 3}, {300, 270}};
    static const lk_dtype dtypes[] = {LK_F32, LK_F32, LK_F64, LK_BF16, LK_F32};
    for (int i = 0; test_device(i); i++)
        for (unsigned seed = 0; seed < (i == 0 ? 60 : 10); seed++) {
            ASSERT_OK(lk_use_device(test_device(i)));
            const int64_t *size = sizes[seed % (i == 0 && seed < 30 ? 6 : 4)];
            compare_with_eager(random_loss, seed, size[0], size[1], dtypes[seed % 5], 0);
        }
}

/* Each term is broadcast along some of five axes, one more than a chain has. A reshape in between
 * cuts the elements into axes that do not nest with those. */
static lk_tensor *sum_of_broadcasts(unsigned seed, lk_tensor *x) {
    state = seed;
    lk_tensor *sum = x;
    for (int i = 0; i < 8; i++) {
        lk_tensor *term = x;
        for (int axis = 0; axis < lk_ndim(x); axis++)
            term = pick(4) ? term : lk_slice(term, axis, 1, 2);
        sum = lk_add(lk_sin(sum), term);
        if (pick(4) == 0) {
            lk_tensor *row = lk_slice(lk_reshape(x, LK_SHAPE(-1)), 0, 0, 8);
            sum = lk_reshape(lk_mul(lk_reshape(sum, LK_SHAPE(-1, 8)), row), lk_shape_of(x));
        }
    }
    return sum;
}

START_TEST(broadcasts_along_many_axes_keep_their_bits) {
    for (int i = 0; test_device(i); i++)
        for (unsigned seed = 0; seed < (i == 0 ? 50 : 4); seed++) {
            ASSERT_OK(lk_use_device(test_device(i)));
            lk_tensor *x = lk_normal(LK_SHAPE(2, 3, 4, 3, 10), seed % 2 ? LK_F64 : LK_F32, 0, 1);
            ASSERT_OK(lk_graph_begin());
            lk_graph *graph = lk_graph_end(sum_of_broadcasts(seed, x), 0);
            ASSERT_OK(lk_graph_forward(graph));
            ASSERT_CLOSE(lk_graph_output(graph), sum_of_broadcasts(seed, x), 0);
            lk_graph_free(graph);
        }
}

enum { SIDE = 6, BUFFERS = 4 };

/* [SIDE, SIDE] of a buffer of twice that, which other windows may equal, overlap or miss. */
static lk_tensor *random_window(lk_tensor *const *buffers, bool written) {
    static const int64_t strides[][2] = {{SIDE, 1}, {2 * SIDE, 1}, {1, SIDE}, {0, 1}};
    static const int64_t offsets[] = {0, SIDE, 1};
    return lk_strided(buffers[pick(BUFFERS)], LK_SHAPE(SIDE, SIDE),
                      strides[pick(2) ? 1 : pick(written ? 3 : 4)], offsets[pick(2 + !pick(4))]);
}

static void write_at_random(unsigned seed, lk_tensor *const *buffers) {
    state = seed;
    for (int i = 0; i < 20; i++) {
        lk_tensor *x = random_window(buffers, false), *y = random_window(buffers, false);
        lk_tensor *values = pick(5) == 0 && is_cpu() ? lk_matmul(x, y) : lk_sub(x, y);
        ASSERT_OK(lk_accumulate(random_window(buffers, true), lk_sin(values), 0.5));
    }
}

START_TEST(writes_to_overlapping_views_keep_their_order) {
    for (int i = 0; test_device(i); i++)
        for (unsigned seed = 0; seed < (i == 0 ? 100 : 5); seed++) {
            ASSERT_OK(lk_use_device(test_device(i)));
            lk_tensor *expected[BUFFERS], *buffers[BUFFERS];
            for (int b = 0; b < BUFFERS; b++)
                buffers[b] =
                    lk_clone(expected[b] = lk_normal(LK_SHAPE(2 * SIDE * SIDE), LK_F32, 0, 1));
            write_at_random(seed, expected);
            ASSERT_OK(lk_graph_begin());
            write_at_random(seed, buffers);
            lk_graph *graph = lk_graph_end(buffers[0], 0);
            ASSERT_OK(lk_graph_forward(graph));
            for (int b = 0; b < BUFFERS; b++)
                ASSERT_CLOSE(buffers[b], expected[b], 0);
            lk_graph_free(graph);
        }
}

static const char *kernels_of(lk_tensor *output) {
    lk_graph *graph = lk_graph_end(output, 0);
    watch_kernels();
    ASSERT_OK(lk_graph_forward(graph));
    lk_hooks()->timed = NULL;
    lk_graph_free(graph);
    return launched;
}

#define ASSERT_KERNELS(output, names)                                                              \
    do {                                                                                           \
        ASSERT_OK(lk_graph_begin());                                                               \
        ck_assert_str_eq(kernels_of(output), names);                                               \
    } while (0)

START_TEST(plain_ops_become_one_kernel) {
    for (int i = 0; test_device(i); i++) {
        ASSERT_OK(lk_use_device(test_device(i)));
        lk_tensor *x = lk_ones(LK_SHAPE(4, 4), LK_F32), *bias = lk_ones(LK_SHAPE(4), LK_F32);
        ASSERT_KERNELS(lk_cast(lk_mul(lk_sin(x), lk_add(x, bias)), LK_BF16), " chain");
        ASSERT_KERNELS(lk_sum(lk_square(lk_sub(x, bias))), " chain_reduce");
        if (i > 0) {
            ASSERT_KERNELS(lk_gelu(lk_add(x, lk_add(lk_matmul(x, x), bias))), " product");
            ASSERT_KERNELS(lk_relu(lk_linear(x, x, bias, LK_IDENTITY)), " product");
            continue;
        }
        ASSERT_KERNELS(lk_add(lk_gelu(lk_add(lk_matmul(x, x), bias)), x), " matmul_chain");
        ASSERT_KERNELS(lk_add(lk_tanh(lk_linear(x, x, bias, LK_IDENTITY)), x), " linear_chain");
        setenv("LOCKSTEP_FUSE", "0", true);
        ASSERT_KERNELS(lk_sum(lk_square(lk_sub(x, bias))), " map map reduce");
        setenv("LOCKSTEP_FUSE", "off", true);
        ASSERT_OK(lk_graph_begin());
        ASSERT_ERROR(!lk_graph_end(lk_neg(x), 0), "LOCKSTEP_FUSE must be 0 or 1, not 'off'");
        unsetenv("LOCKSTEP_FUSE");
    }
}

/* Sums of several passes, along rows and down columns, with whole packs and without. */
START_TEST(closing_sums_keep_their_bits) {
    static const int64_t sizes[][2] = {{2, 9000}, {1100, 16}, {1100, 5}, {9, 24}};
    for (int i = 0; test_device(i); i++)
        for (int trial = 0; trial < 12; trial++) {
            ASSERT_OK(lk_use_device(test_device(i)));
            const int64_t *size = sizes[trial / 3];
            lk_tensor *x = lk_normal(LK_SHAPE(size[0], size[1]), LK_F32, 0, 1), *mean[2];
            lk_tensor *row = lk_normal(LK_SHAPE(size[1]), LK_F32, 0, 1);
            for (int recorded = 0; recorded < 2; recorded++) {
                ASSERT_OK(recorded ? lk_graph_begin() : LK_OK);
                lk_tensor *squares = lk_square(lk_sub(x, row));
                mean[recorded] =
                    trial % 3 < 2 ? lk_mean_axis(squares, trial % 3) : lk_mean(squares);
            }
            lk_graph *graph = lk_graph_end(mean[1], 0);
            ASSERT_OK(lk_graph_forward(graph));
            ASSERT_CLOSE(lk_graph_output(graph), mean[0], 0);
            lk_graph_free(graph);
        }
}

/* Products, each followed by what an epilogue takes or by something close to that. */
static lk_tensor *random_layers(unsigned seed, lk_tensor *const *v) {
    state = seed;
    lk_tensor *x = v[MATRIX];
    for (int layer = 0; layer < 3; layer++) {
        lk_tensor *y =
            pick(2) ? lk_matmul(x, v[WEIGHT]) : lk_linear(x, v[WEIGHT], v[ROW], LK_IDENTITY);
        for (int more = pick(4); more > 0; more--) {
            lk_tensor *terms[] = {v[ROW], x, v[ROW], x, v[COLUMN], lk_transpose(v[TURNED], 0, 1),
                                  y};
            lk_tensor *term = terms[pick(7)];
            y = pick(3) == 0 ? (pick(3) ? lk_gelu : lk_relu)(y)
                : pick(2)    ? lk_add(y, term)
                             : lk_add(term, y);
        }
        x = y;
    }
    return lk_mean(lk_sin(x));
}

START_TEST(epilogues_agree_to_rounding) {
    for (int i = 0; test_device(i); i++)
        for (unsigned seed = 0; seed < 16; seed++) {
            ASSERT_OK(lk_use_device(test_device(i)));
            compare_with_eager(random_layers, seed, 16, seed % 2 ? 16 : 5, LK_F32, i ? 1e-5 : 0);
        }
}

START_TEST(a_temporary_takes_no_memory_unless_it_is_kept) {
    lk_tensor *x = lk_full(LK_SHAPE(1 << 14), LK_F32, 3);
    int64_t before = test_device(0)->memory.bytes_in_use;
    ASSERT_OK(lk_graph_begin());
    lk_tensor *lost = lk_square(x), *kept = lk_keep(lk_neg(lost));
    lk_graph *graph = lk_graph_end(lk_add(lk_abs(kept), x), 0);
    ck_assert_int_eq(test_device(0)->memory.bytes_in_use - before, 2 * (4 << 14));
    ASSERT_OK(lk_graph_forward(graph));
    ASSERT_VALUES(lk_mean(kept), 0, -9);
    ASSERT_VALUES(lk_mean(lk_graph_output(graph)), 0, 12);
    ASSERT_OK(lk_graph_begin());
    ASSERT_ERROR(!lk_neg(lost), "lk_keep");
    lk_graph_free(lk_graph_end(x, 0));
    lk_graph_free(graph);
}

START_TEST(a_product_is_made_in_the_place_of_its_chains_result) {
    lk_tensor *x = lk_ones(LK_SHAPE(128, 128), LK_F32);
    int64_t before = test_device(0)->memory.bytes_in_use;
    ASSERT_OK(lk_graph_begin());
    lk_graph *graph = lk_graph_end(lk_add(lk_neg(lk_matmul(x, x)), x), 0);
    ck_assert_int_eq(test_device(0)->memory.bytes_in_use - before, 4 * 128 * 128);
    ASSERT_OK(lk_graph_forward(graph));
    ASSERT_VALUES(lk_mean(lk_graph_output(graph)), 0, -127);
    lk_graph_free(graph);
}

TEST_MAIN(random_expressions_and_their_gradients_keep_their_bits,
          broadcasts_along_many_axes_keep_their_bits, writes_to_overlapping_views_keep_their_order,
          plain_ops_become_one_kernel, closing_sums_keep_their_bits, epilogues_agree_to_rounding,
          a_temporary_takes_no_memory_unless_it_is_kept,
          a_product_is_made_in_the_place_of_its_chains_result)
