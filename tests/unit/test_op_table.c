/* Runs op_cases.def on every device. Values are compared with the table's definitions. Gradients
 * are compared with the CPU's in float64, and those with finite differences. */
#include "kernels/math/philox.h"
#include "src/graph/op.h"
#include "tests/support/unit.h"

#include <stdio.h>

/* Plain functions of doubles: loops inside the <tgmath.h> macros mislead clang-tidy. */
#undef log
#undef fmax

enum { MOST_INPUTS = 3, INTEGERS = 1, NO_GRADIENT = 2 };

typedef struct {
    int64_t a, b, c, d;
} sizes;

typedef struct {
    lk_shape shape;
    char kind;
    double *values;
} array;

static double element(const array *x, const int64_t *index) {
    int64_t flat = 0;
    for (int axis = 0; axis < x->shape.ndim; axis++)
        flat = flat * x->shape.size[axis] + index[axis];
    return x->values[flat];
}

/* NaN if it does not broadcast to that place, which only a definition that ignores it sees. */
static double broadcast(const array *x, int ndim, const int64_t *index) {
    int64_t own[LK_MAX_AXES];
    if (!x->values || x->shape.ndim > ndim)
        return NAN;
    for (int axis = 0; axis < x->shape.ndim; axis++) {
        own[axis] = x->shape.size[axis] == 1 ? 0 : index[ndim - x->shape.ndim + axis];
        if (own[axis] >= x->shape.size[axis])
            return NAN;
    }
    return element(x, own);
}

static double ratio(double sum, double count) {
    return count == 0 ? 0 : sum / count;
}

#define X(...) element(&in[0], (int64_t[]){__VA_ARGS__})
#define Y(...) element(&in[1], (int64_t[]){__VA_ARGS__})
#define Z(...) element(&in[2], (int64_t[]){__VA_ARGS__})
#define FLAT(index) in[0].values[index]
#define SUM(t, n, term)                                                                            \
    ({                                                                                             \
        double sum_##t = 0;                                                                        \
        for (int64_t t = 0; t < (n); t++)                                                          \
            sum_##t += (term);                                                                     \
        sum_##t;                                                                                   \
    })
/* The first t with the greatest score. */
#define BEST(t, n, score)                                                                          \
    ({                                                                                             \
        int64_t best = 0;                                                                          \
        double top = -INFINITY;                                                                    \
        for (int64_t t = 0; t < (n); t++)                                                          \
            if ((score) > top)                                                                     \
                top = (score), best = t;                                                           \
        best;                                                                                      \
    })

#define MAYBE __attribute__((unused))
#define CASE(name, flags, result, inputs, call, definition)                                        \
    static lk_tensor *call_##name(lk_tensor *const *in, void *context) {                           \
        MAYBE const sizes *n = context;                                                            \
        MAYBE int64_t a = n->a, b = n->b, c = n->c, d = n->d;                                      \
        MAYBE lk_tensor *x = in[0], *y = in[1], *z = in[2];                                        \
        return call;                                                                               \
    }                                                                                              \
    __attribute__((cold)) static double define_##name(MAYBE const array *in, sizes n,              \
                                                      const int64_t *at, const double *xyz) {      \
        MAYBE int64_t a = n.a, b = n.b, c = n.c, d = n.d, i = at[0], j = at[1], k = at[2],         \
                      l = at[3];                                                                   \
        MAYBE double x = xyz[0], y = xyz[1], z = xyz[2];                                           \
        return definition;                                                                         \
    }
#include "tests/unit/op_cases.def"

typedef struct {
    const char *name;
    unsigned flags;
    const char *result, *inputs;
    test_function *call;
    double (*define)(const array *in, sizes n, const int64_t *at, const double *xyz);
} op_case;

static const op_case cases[] = {
#define CASE(name, flags, result, inputs, call, definition)                                        \
    {#name, flags, result, inputs, call_##name, define_##name},
#include "tests/unit/op_cases.def"
};

typedef enum { ROW_MAJOR, COLUMN_MAJOR, WITH_GAPS, LAYOUTS } layout;

typedef struct {
    const op_case *op;
    sizes n;
    lk_dtype dtype;
    layout order;
    array input[MOST_INPUTS];
    lk_tensor *tensor[MOST_INPUTS + 1];
    char label[128];
} trial;

static lk_shape shape_from(const char *axes, sizes n) {
    const int64_t named[] = {n.a, n.b, n.c, n.d};
    lk_shape shape = {0};
    for (; *axes && *axes != ' '; axes++)
        shape.size[shape.ndim++] = *axes == 's'   ? n.b + n.d
                                   : *axes >= 'a' ? named[*axes - 'a']
                                                  : *axes - '0';
    return shape;
}

static double random_value(char kind, const trial *t) {
    double u = drand48(), index = floor(drand48() * (double)t->n.c);
    if (kind == '#' || kind == '!')
        return kind == '!' && u < 0.3 ? LK_IGNORE : index;
    double value = kind == '+'   ? 0.3 + 2 * u
                   : kind == '%' ? 0.05 + 0.9 * u
                   : kind == '|' ? 1.8 * u - 0.9
                   : kind == '>' ? 1.2 + 2 * u
                   : kind == '?' ? (u < 0.3 ? 0 : u)
                                 : 4 * u - 2;
    if (lk_dtype_is_float(t->dtype))
        return value;
    return round(4 * (t->dtype % 2 == 1 ? fabs(value) : value));
}

static lk_tensor *laid_out(lk_device *device, lk_shape shape, lk_dtype dtype, layout order) {
    int64_t strides[LK_MAX_AXES], extent = order == WITH_GAPS ? 2 : 1, gap = order == WITH_GAPS;
    for (int i = 0; i < shape.ndim; i++) {
        int axis = order == COLUMN_MAJOR ? i : shape.ndim - 1 - i;
        strides[axis] = extent;
        extent = extent * lk_max64(shape.size[axis], 1) + gap;
    }
    return lk_strided(lk_new(device, LK_SHAPE(extent + gap), dtype), shape, strides, gap);
}

static lk_tensor *tensor_from(const trial *t, const array *x, lk_device *device, lk_dtype dtype) {
    bool indices = x->kind == '#' || x->kind == '!';
    dtype = !indices ? dtype : t->order == ROW_MAJOR ? LK_I64 : LK_I32;
    lk_tensor *tensor = laid_out(device, x->shape, dtype, t->order);
    ASSERT_OK(lk_write(tensor, LK_F64, x->values));
    return lk_set_requires_grad(tensor, lk_dtype_is_float(dtype) && x->kind != '?');
}

/* The arrays get the values as the dtype rounds them. */
static void make_inputs(trial *t, lk_device *device) {
    const char *text = t->op->inputs;
    for (int i = 0; text; i++, text = strchr(text, ' ')) {
        text += *text == ' ';
        array *x = &t->input[i];
        *x = (array){shape_from(text + 1, t->n), *text, NULL};
        x->values = lk_data(lk_new(lk_cpu(), x->shape, LK_F64));
        for (int64_t k = 0, count = lk_shape_count(x->shape); k < count; k++)
            x->values[k] = random_value(x->kind, t);
        t->tensor[i] = tensor_from(t, x, device, t->dtype);
        ASSERT_OK(lk_read(t->tensor[i], LK_F64, x->values));
    }
    snprintf(t->label, sizeof t->label, "%s (%s, sizes %d %d %d %d, layout %d)", t->op->name,
             lk_dtype_name(t->dtype), (int)t->n.a, (int)t->n.b, (int)t->n.c, (int)t->n.d, t->order);
}

static double wrapped(double value, lk_dtype dtype) {
    if (lk_dtype_is_float(dtype))
        return value;
    int unused_bits = 64 - 8 * (int)lk_dtype_size(dtype);
    uint64_t top = (uint64_t)(int64_t)value << unused_bits;
    return dtype % 2 == 1 ? (double)(top >> unused_bits) : (double)((int64_t)top >> unused_bits);
}

static lk_tensor *expected_values(const trial *t, lk_dtype dtype) {
    lk_shape shape = shape_from(t->op->result, t->n);
    lk_tensor *expected = lk_new(lk_cpu(), shape, LK_F64);
    double *values = lk_data(expected), xyz[MOST_INPUTS];
    int64_t at[LK_MAX_AXES] = {0};
    for (int64_t flat = 0, count = lk_count(expected); flat < count; flat++) {
        for (int i = 0; i < MOST_INPUTS; i++)
            xyz[i] = broadcast(&t->input[i], shape.ndim, at);
        values[flat] = wrapped(t->op->define(t->input, t->n, at, xyz), dtype);
        for (int axis = shape.ndim - 1; axis >= 0 && ++at[axis] == shape.size[axis]; axis--)
            at[axis] = 0;
    }
    return expected;
}

static double tolerance_of(lk_dtype dtype) {
    static const double tolerances[] = {[LK_F32] = 1e-5,
                                        [LK_F64] = 1e-12,
                                        [LK_LONG_DOUBLE] = 1e-12,
                                        [LK_BF16] = 5e-3,
                                        [LK_F16] = 1e-3};
    return tolerances[dtype];
}

static lk_tensor *call_on(trial *t, lk_tensor *const *inputs) {
    lk_random_position(1, 0, 0);
    return t->op->call(inputs, &t->n);
}

/* Long sums cancel, so the error allowed goes with the greatest element. */
static void compare_gradients(trial *t, lk_tensor *result) {
    lk_tensor *exact[MOST_INPUTS] = {0};
    for (int i = 0; t->tensor[i]; i++)
        exact[i] = tensor_from(t, &t->input[i], lk_cpu(), LK_F64);
    lk_tensor *upstream = lk_uniform(result->shape, result->dtype, -1, 1);
    ASSERT_OK(lk_backward_from(result, lk_to_device(upstream, result->device), 0));
    ASSERT_OK(lk_backward_from(call_on(t, exact), upstream, 0));
    for (int i = 0; t->tensor[i]; i++) {
        if (!lk_requires_grad(exact[i]) || lk_count(exact[i]) == 0)
            continue;
        double scale = fmax(lk_item(lk_max(lk_abs(lk_grad(exact[i])))), 1.0);
        assert_close(t->label, i, lk_grad(t->tensor[i]), lk_grad(exact[i]),
                     4 * scale * tolerance_of(t->dtype));
    }
}

static void check(trial t, lk_device *device) {
    bool floats = lk_dtype_is_float(t.dtype);
    if (!lk_device_supports(device, t.dtype) || !(floats || (t.op->flags & INTEGERS)))
        return;
    lk_pool *pool = lk_pool_new();
    lk_pool_enter(pool);
    make_inputs(&t, device);
    lk_tensor *result = call_on(&t, t.tensor);
    ck_assert_msg(result, "%s: %s", t.label, lk_error());
    assert_close(t.label, 0, result, expected_values(&t, result->dtype),
                 tolerance_of(result->dtype) * (lk_dtype_size(result->dtype) > 2 ? 4 : 1));
    if (floats && !(t.op->flags & NO_GRADIENT))
        compare_gradients(&t, result);
    lk_pool_free(pool);
}

#define EACH_CASE(op) for (const op_case *op = cases; op < cases + LK_LENGTH(cases); op++)

static void check_everywhere(sizes n, lk_dtype dtype, layout order) {
    for (int d = 0; test_device(d); d++) {
        lk_device *device = test_device(d);
        EACH_CASE(op) {
            check((trial){.op = op, .n = n, .dtype = dtype, .order = order}, device);
        }
    }
}

START_TEST(every_dtype) {
    for (lk_dtype dtype = LK_I8; dtype <= LK_F16; dtype++)
        check_everywhere((sizes){3, 5, 7, 2}, dtype, dtype % LAYOUTS);
}
END_TEST

START_TEST(every_layout) {
    for (layout order = 0; order < LAYOUTS; order++) {
        check_everywhere((sizes){2, 3, 17, 4}, LK_F32, order);
        check_everywhere((sizes){1, 1, 1, 1}, LK_F32, order);
    }
}
END_TEST

START_TEST(empty_tensors) {
    check_everywhere((sizes){0, 3, 2, 2}, LK_F32, WITH_GAPS);
    check_everywhere((sizes){2, 3, 2, 0}, LK_F32, ROW_MAJOR);
    check_everywhere((sizes){0, 2, 3, 0}, LK_I32, COLUMN_MAJOR);
}
END_TEST

/* Past the kernels' block sizes, and enough work for several threads. */
START_TEST(long_axes) {
    lk_set_threads(2);
    check_everywhere((sizes){1, 2, 2053, 3}, LK_F32, ROW_MAJOR);
    check_everywhere((sizes){1, 2, 2051, 2}, LK_BF16, ROW_MAJOR);
    check_everywhere((sizes){9, 67, 31, 5}, LK_F32, ROW_MAJOR);
    check_everywhere((sizes){2, 1031, 3, 2}, LK_F32, ROW_MAJOR);
}
END_TEST

START_TEST(finite_differences_on_random_shapes) {
    for (int round = 0; round < 2 * LAYOUTS; round++)
        EACH_CASE(op) {
            if (op->flags & NO_GRADIENT)
                continue;
            sizes n = {1 + lrand48() % 3, 1 + lrand48() % 4, 1 + lrand48() % 4, 1 + lrand48() % 3};
            trial t = {.op = op, .n = n, .dtype = LK_F64, .order = round % LAYOUTS};
            make_inputs(&t, lk_cpu());
            assert_gradients(t.label, round, op->call, &t.n, t.tensor);
        }
}
END_TEST

typedef struct {
    trial *of;
    int order;
} derived;

/* All inputs' gradients in a row. Their upstream depends on the inputs too. */
static lk_tensor *derivative_of(lk_tensor *const *inputs, void *context) {
    const derived *d = context;
    if (d->order == 0)
        return call_on(d->of, inputs);
    lk_tensor *given[MOST_INPUTS] = {0}, *variables[MOST_INPUTS], *gradients[MOST_INPUTS];
    int count = 0;
    for (int i = 0; i < MOST_INPUTS && inputs[i]; i++) {
        bool varies = lk_requires_grad(d->of->tensor[i]) && d->of->input[i].shape.ndim > 0;
        given[i] = varies ? variables[count++] = lk_track(inputs[i]) : inputs[i];
    }
    lk_tensor *output = derivative_of(given, &(derived){d->of, d->order - 1});
    ck_assert_msg(!lk_gradients(output, lk_cos(output), count, variables, gradients), "%s: %s",
                  d->of->label, lk_error());
    for (int i = 0; i < count; i++)
        gradients[i] = lk_reshape(gradients[i], LK_SHAPE(-1));
    return lk_concat(gradients, count, 0);
}

/* lk_gradients agrees with backward, and its own gradients with finite differences. */
START_TEST(higher_derivatives) {
    EACH_CASE(op) {
        if (op->flags & NO_GRADIENT)
            continue;
        trial t = {.op = op,
                   .n = {1 + lrand48() % 2, 2, 2, 2},
                   .dtype = LK_F64,
                   .order = lrand48() % LAYOUTS};
        make_inputs(&t, lk_cpu());
        lk_tensor *output = call_on(&t, t.tensor), *expected[MOST_INPUTS];
        ASSERT_OK(lk_backward_from(output, lk_cos(output), 0));
        int count = 0;
        for (int i = 0; t.tensor[i]; i++)
            if (lk_requires_grad(t.tensor[i]) && t.input[i].shape.ndim > 0)
                expected[count++] = lk_reshape(lk_grad(t.tensor[i]), LK_SHAPE(-1));
        assert_close(t.label, 0, derivative_of(t.tensor, &(derived){&t, 1}),
                     lk_concat(expected, count, 0), 1e-12);
        for (int order = 1; order <= 2; order++)
            assert_gradients(t.label, order, derivative_of, &(derived){&t, order}, t.tensor);
    }
}
END_TEST

/* `flow` remembers the result, for a tensor that is used again. */
static lk_tensor *rebuilt(lk_tensor *tensor) {
    const lk_node *node = tensor->node;
    if (!node || tensor->flow)
        return node ? tensor->flow : tensor;
    lk_tensor *inputs[8];
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = rebuilt(node->input[i]);
    const lk_op *op = lk_find_op(node->op->name);
    ck_assert_msg(op == node->op && !node->context, "%s cannot be found by name", node->op->name);
    lk_hold(&tensor->flow, lk_apply(op, &node->attributes, NULL, node->input_count, inputs));
    return tensor->flow;
}

/* They are all that a model file holds. */
START_TEST(names_and_attributes_describe_every_op) {
    EACH_CASE(op) {
        trial t = {.op = op, .n = {2, 3, 4, 2}, .dtype = LK_F32};
        make_inputs(&t, lk_cpu());
        lk_graph_begin();
        lk_graph *graph = lk_graph_end(call_on(&t, t.tensor), 0);
        ck_assert_msg(graph, "%s: %s", t.label, lk_error());
        lk_random_position(1, 0, 0);
        assert_close(t.label, 0, rebuilt(lk_graph_output(graph)), expected_values(&t, LK_F32),
                     1e-5);
        lk_graph_free(graph);
    }
}
END_TEST

START_TEST(derivatives_are_described_and_run_in_evaluation) {
    lk_eval_begin();
    EACH_CASE(op) {
        if (op->flags & NO_GRADIENT)
            continue;
        trial t = {.op = op, .n = {2, 3, 4, 2}, .dtype = LK_F32};
        make_inputs(&t, lk_cpu());
        lk_tensor *eager = derivative_of(t.tensor, &(derived){&t, 1});
        lk_graph_begin();
        lk_graph *graph = lk_graph_end(derivative_of(t.tensor, &(derived){&t, 1}), 0);
        ck_assert_msg(graph, "%s: %s", t.label, lk_error());
        assert_close(t.label, 0, rebuilt(lk_graph_output(graph)), eager, 0);
        lk_graph_free(graph);
    }
}
END_TEST

/* The tiny tests reach every general kernel, and are quick enough for a GPU simulator. */
static void check_tiny(const char *const *names) {
    for (int d = 0; test_device(d); d++)
        for (const char *const *name = names; *name; name++) {
            const op_case *op = cases;
            while (strcmp(op->name, *name) != 0)
                ck_assert_msg(++op < cases + LK_LENGTH(cases), "there is no case %s", *name);
            check((trial){.op = op, .n = {2, 3, 5, 2}, .dtype = LK_F32}, test_device(d));
        }
}
#define CHECK_TINY(...) check_tiny((const char *[]){__VA_ARGS__, NULL})

START_TEST(tiny_map_and_reduce) {
    CHECK_TINY("mul", "add_broadcast", "less", "sum", "sum_middle", "max_axis", "argmax");
}
END_TEST

START_TEST(tiny_softmax_and_cross_entropy) {
    CHECK_TINY("softmax", "log_softmax_outer", "cross_entropy_masked", "cross_entropy_weighted");
}
END_TEST

START_TEST(tiny_gather_and_matmul) {
    CHECK_TINY("gather", "take", "matmul_batched", "linear_relu");
}
END_TEST

/* A replay draws with a key that the store kernel sends. */
START_TEST(tiny_dropout_and_store) {
    CHECK_TINY("dropout");
    for (int d = 0; test_device(d); d++) {
        lk_tensor *x = lk_to_device(lk_ones(LK_SHAPE(1, 11), LK_F32), test_device(d));
        lk_graph_begin();
        lk_graph *graph = lk_graph_end(lk_dropout(x, 0.5), 0);
        lk_random_position(7, 3, 1);
        ASSERT_OK(lk_graph_forward(graph));
        for (int64_t i = 0; i < 11; i++)
            ck_assert_double_eq(lk_get(lk_graph_output(graph), (int64_t[]){0, i}),
                                lk_random_word(0, 7, 0, 33 + i) < 1U << 31 ? 0 : 2);
        lk_graph_free(graph);
    }
}
END_TEST

TEST_MAIN(every_dtype, every_layout, empty_tensors, long_axes, finite_differences_on_random_shapes,
          higher_derivatives, derivatives_are_described_and_run_in_evaluation,
          names_and_attributes_describe_every_op, tiny_map_and_reduce,
          tiny_softmax_and_cross_entropy, tiny_gather_and_matmul, tiny_dropout_and_store)
