/* Padding, transposed convolution, resizing, group norm, scatter and recurrent layers. Each follows
 * its definition in float64 on the CPU, with first and second gradients that match finite
 * differences. Every device then gives those values and gradients in narrower types. */
#include "src/ops/group_norm.h"
#include "tests/support/unit.h"

enum { MOST_INPUTS = 8, MOST_VALUES = 4096 };

typedef struct {
    test_function *function;
    void *context;
    lk_tensor *input[MOST_INPUTS + 1]; /* up to the first NULL */
} subject;

static int64_t draw(int64_t low, int64_t high) {
    return low + lrand48() % (high - low + 1);
}

/* The gradients of the sum of sin(result), in a row. */
static lk_tensor *gradients_of(lk_tensor *const *inputs, void *context) {
    const subject *s = context;
    lk_tensor *given[MOST_INPUTS + 1] = {0}, *variables[MOST_INPUTS], *gradients[MOST_INPUTS];
    int count = 0;
    for (int i = 0; inputs[i]; i++) {
        bool varies = lk_dtype_is_float(lk_dtype_of(inputs[i]));
        given[i] = varies ? variables[count++] = lk_track(inputs[i]) : inputs[i];
    }
    lk_tensor *y = lk_sin(s->function(given, s->context));
    ASSERT_OK(lk_gradients(y, LK_NONE, count, variables, gradients));
    for (int i = 0; i < count; i++)
        gradients[i] = lk_reshape(gradients[i], LK_SHAPE(-1));
    return lk_concat(gradients, count, 0);
}

/* The result, and backward's gradients of the sum of its sines, in a row. */
static lk_tensor *run_as(const subject *s, lk_device *device, lk_dtype dtype) {
    lk_tensor *given[MOST_INPUTS + 1] = {0}, *parts[MOST_INPUTS + 1];
    for (int i = 0; s->input[i]; i++) {
        given[i] = lk_detach(s->input[i]);
        bool varies = lk_requires_grad(s->input[i]);
        given[i] = lk_to_device(varies ? lk_cast(given[i], dtype) : given[i], device);
        lk_set_requires_grad(given[i], varies);
    }
    lk_tensor *y = s->function(given, s->context);
    ASSERT_OK(lk_backward_from(lk_sin(y), LK_NONE, 0));
    int count = 0;
    parts[count++] = lk_reshape(y, LK_SHAPE(-1));
    for (int i = 0; given[i]; i++)
        if (lk_requires_grad(given[i]))
            parts[count++] = lk_reshape(lk_grad(given[i]), LK_SHAPE(-1));
    return lk_concat(parts, count, 0);
}

static void check_devices(const subject *s) {
    lk_tensor *exact = run_as(s, lk_cpu(), LK_F64);
    for (int d = 0; test_device(d); d++) {
        ASSERT_CLOSE(run_as(s, test_device(d), LK_F32), exact, 1e-4);
        ASSERT_CLOSE(run_as(s, test_device(d), LK_F16), exact, 0.1);
    }
}

static void check(subject s, const double *expected) {
    lk_tensor *y = s.function(s.input, s.context);
    ck_assert_msg(y && lk_count(y) <= MOST_VALUES, "%s", lk_error());
    assert_values(__FILE__, __LINE__, y, 1e-12, lk_count(y), expected);
    assert_gradients(__FILE__, __LINE__, s.function, s.context, s.input);
    lk_tensor *both = run_as(&s, lk_cpu(), LK_F64);
    ASSERT_CLOSE(gradients_of(s.input, &s), lk_slice(both, 0, lk_count(y), LK_TO_END), 1e-10);
    assert_gradients(__FILE__, __LINE__, gradients_of, &s, s.input);
    check_devices(&s);
}

static void index_of(int64_t element, lk_shape shape, int64_t *index) {
    for (int axis = shape.ndim - 1; axis >= 0; element /= shape.size[axis--])
        index[axis] = element % shape.size[axis];
}

static lk_shape random_grid(int axes) {
    lk_shape shape = {axes + 2, {draw(1, 2), draw(1, 2)}};
    for (int axis = 2; axis < shape.ndim; axis++)
        shape.size[axis] = draw(1, 5 - axes);
    return shape;
}

typedef struct {
    lk_shape before, after;
    lk_pad_mode mode;
} margins;

static lk_tensor *pad(lk_tensor *const *inputs, void *context) {
    const margins *m = context;
    return lk_pad(inputs[0], m->before, m->after, m->mode, 0.5);
}

static double padded_element(lk_tensor *x, const margins *m, int64_t *index) {
    for (int axis = 2; axis < lk_ndim(x); axis++) {
        int64_t n = lk_size(x, axis), at = index[axis] - m->before.size[axis - 2];
        if (m->mode == LK_PAD_CONSTANT && (at < 0 || at >= n))
            return 0.5;
        index[axis] = m->mode == LK_PAD_PERIODIC ? (at + n) % n
                      : m->mode == LK_PAD_REFLECT
                          ? n - 1 - llabs(n - 1 - llabs(at))
                          : (int64_t)fmin(fmax((double)at, 0), (double)n - 1);
    }
    return lk_get(x, index);
}

START_TEST(padding) {
    for (int i = 0; i < 12; i++) {
        int axes = 1 + i % 3;
        lk_shape shape = random_grid(axes), larger = shape;
        margins m = {{.ndim = axes}, {.ndim = axes}, i % 4};
        for (int axis = 0; axis < axes; axis++) {
            int64_t most = shape.size[axis + 2] - (m.mode == LK_PAD_REFLECT);
            larger.size[axis + 2] +=
                (m.before.size[axis] = draw(0, most)) + (m.after.size[axis] = draw(0, most));
        }
        lk_tensor *x = random_variable(shape);
        double expected[MOST_VALUES];
        for (int64_t at = 0, index[LK_MAX_AXES]; at < lk_shape_count(larger); at++) {
            index_of(at, larger, index);
            expected[at] = padded_element(x, &m, index);
        }
        check((subject){pad, &m, {x}}, expected);
    }
    lk_convolution_options options = LK_CONVOLUTION_OPTIONS;
    options.padding = LK_SHAPE(1);
    options.pad_mode = LK_PAD_PERIODIC;
    lk_tensor *x = TENSOR(LK_SHAPE(1, 1, 3), LK_F32, 1, 2, 3);
    lk_tensor *weight = TENSOR(LK_SHAPE(1, 1, 3), LK_F32, 100, 10, 1);
    ASSERT_VALUES(lk_convolution(x, weight, LK_NONE, &options), 0, 312, 123, 231);
    ASSERT_VALUES(lk_pad(lk_zeros(LK_SHAPE(0), LK_I32), LK_SHAPE(1), LK_SHAPE(2), 0, 7), 0, 7, 7,
                  7);
}

static lk_tensor *transposed(lk_tensor *const *inputs, void *options) {
    return lk_transposed_convolution(inputs[0], inputs[1], inputs[2], options);
}

/* It is the gradient of a convolution, whose own suite has the definition. */
START_TEST(transposed_convolution) {
    for (int i = 0; i < 6; i++) {
        int axes = 1 + i % 3;
        lk_convolution_options o = LK_CONVOLUTION_OPTIONS;
        o.groups = 1 + i % 2;
        lk_shape x = random_grid(axes), y = x, weight = x, channels = x;
        weight.size[0] = x.size[1] *= o.groups;
        y.size[1] = o.groups * (weight.size[1] = draw(1, 2));
        o.stride.ndim = o.padding.ndim = o.dilation.ndim = axes;
        lk_shape extra = {.ndim = axes};
        for (int a = 0; a < axes; a++) {
            int64_t stride = o.stride.size[a] = draw(1, axes < 3 ? 3 : 2);
            int64_t size = weight.size[a + 2] = draw(1, axes < 3 ? 3 : 2);
            int64_t span = (size - 1) * (o.dilation.size[a] = draw(1, 2)) + 1;
            y.size[a + 2] = (x.size[a + 2] - 1) * stride + span +
                            (extra.size[a] = draw(0, stride - 1)) -
                            2 * (o.padding.size[a] = draw(0, (span - 1) / 2));
            channels.size[a + 2] = 1;
        }
        channels.size[0] = 1;
        channels.size[1] = y.size[1];
        subject s = {
            transposed,
            &o,
            {random_variable(x), random_variable(weight), random_variable(LK_SHAPE(y.size[1]))}};
        lk_tensor *source = random_variable(y);
        ASSERT_OK(lk_backward_from(lk_convolution(source, s.input[1], LK_NONE, &o), s.input[0], 0));
        double expected[MOST_VALUES];
        lk_tensor *bias = lk_reshape(s.input[2], channels);
        ASSERT_OK(lk_read(lk_add(lk_detach(lk_grad(source)), bias), LK_F64, expected));
        o.output_padding = extra;
        check(s, expected);
    }
}

typedef struct {
    lk_shape size;
    lk_resize_mode mode;
} new_size;

static lk_tensor *resize(lk_tensor *const *inputs, void *context) {
    const new_size *to = context;
    return lk_resize(inputs[0], to->size, to->mode);
}

/* What input `from` of n counts in output `to` of m. */
static double share_of(lk_resize_mode mode, double from, double n, double to, double m) {
    double at = mode == LK_RESIZE_NEAREST  ? floor(to * n / m)
                : mode == LK_RESIZE_LINEAR ? (to + 0.5) * n / m - 0.5
                                           : to * (n - 1) / fmax(m - 1, 1);
    return fmax(0, 1 - fabs(fmin(fmax(at, 0), n - 1) - from));
}

START_TEST(resizing) {
    for (int i = 0; i < 15; i++) {
        int axes = i < 9 ? 1 : i / 3 - 1;
        lk_shape shape = random_grid(axes), result = shape;
        shape.size[2] = draw(1, axes == 1 ? 12 : 3);
        new_size to = {{.ndim = axes}, i % 3};
        for (int axis = 0; axis < axes; axis++)
            result.size[axis + 2] = to.size.size[axis] = draw(1, axes == 1 ? 17 : 5);
        lk_tensor *x = random_variable(shape);
        double expected[MOST_VALUES] = {0};
        for (int64_t out = 0, o[LK_MAX_AXES]; out < lk_shape_count(result); out++)
            for (int64_t in = 0, k[LK_MAX_AXES]; in < lk_count(x); in++) {
                index_of(out, result, o);
                index_of(in, shape, k);
                double share = o[0] == k[0] && o[1] == k[1];
                for (int a = 2; a < shape.ndim; a++)
                    share *= share_of(to.mode, (double)k[a], (double)shape.size[a], (double)o[a],
                                      (double)result.size[a]);
                expected[out] += share * lk_get(x, k);
            }
        check((subject){resize, &to, {x}}, expected);
    }
    lk_tensor *x = TENSOR(LK_SHAPE(1, 1, 3), LK_F32, 0, 4, INFINITY);
    ASSERT_VALUES(lk_upsample_linear(x, LK_SHAPE(2)), 0, 0, 1, 3, INFINITY, INFINITY, INFINITY);
    ASSERT_VALUES(lk_resize(x, LK_SHAPE(5), LK_RESIZE_CORNERS), 0, 0, 2, 4, INFINITY, INFINITY);
}

static lk_tensor *max_pool(lk_tensor *const *inputs, void *context) {
    (void)context;
    return lk_max_pool(inputs[0], LK_SHAPE(2), LK_SHAPE(1), LK_SCALAR);
}

START_TEST(max_pool_has_second_gradients) {
    check((subject){max_pool, NULL, {VARIABLE(LK_SHAPE(1, 2, 3), LK_F64, 1, 3, 2, -1, -2, 0)}},
          (double[]){3, 3, -1, 0});
}

typedef struct {
    int64_t groups;
    lk_activation activation;
} norm;

static lk_tensor *group_norm(lk_tensor *const *inputs, void *context) {
    const norm *n = context;
    lk_tensor *weight = inputs[1] ? inputs[1] : LK_NONE, *bias = inputs[1] ? inputs[2] : LK_NONE;
    if (lk_group_norm_fuses(inputs[0], n->activation))
        return lk_group_norm_fused(inputs[0], n->groups, weight, bias, 0.1, n->activation);
    lk_tensor *y = lk_group_norm(inputs[0], n->groups, weight, bias, 0.1);
    return n->activation == LK_RELU ? lk_relu(y) : lk_gelu(y);
}

static subject norm_of(norm *n, lk_shape shape, bool affine) {
    subject s = {group_norm, n, {random_variable(shape)}};
    for (int i = 1; affine && i <= 2; i++)
        s.input[i] = random_variable(LK_SHAPE(shape.size[1]));
    return s;
}

START_TEST(group_norm_follows_its_definition) {
    for (int i = 0; i < 8; i++) {
        norm n = {draw(1, 3), LK_IDENTITY};
        lk_shape shape = random_grid(i % 4);
        shape.size[1] *= n.groups;
        subject s = norm_of(&n, shape, i % 3);
        double y[MOST_VALUES];
        ASSERT_OK(lk_read(s.input[0], LK_F64, y));
        int64_t total = lk_shape_count(shape), count = total / shape.size[0] / n.groups;
        for (double *group = y; group < y + total; group += count) {
            double mean = 0, variance = 0;
            for (int64_t k = 0; k < count; k++)
                mean += group[k] / (double)count;
            for (int64_t k = 0; k < count; k++)
                variance += pow(group[k] - mean, 2) / (double)count;
            for (int64_t k = 0; k < count; k++)
                group[k] = (group[k] - mean) / sqrt(variance + 0.1);
        }
        for (int64_t at = 0, index[LK_MAX_AXES]; s.input[1] && at < total; at++) {
            index_of(at, shape, index);
            y[at] = y[at] * lk_get(s.input[1], index + 1) + lk_get(s.input[2], index + 1);
        }
        check(s, y);
    }
}

START_TEST(tiny_group_norm_and_resizing) {
    for (norm n = {2, LK_IDENTITY}; n.activation <= LK_GELU; n.activation++) {
        subject s = norm_of(&n, LK_SHAPE(2, 6, 5, 9), true);
        lk_tensor *exact = run_as(&s, lk_cpu(), LK_F64);
        for (int d = 0; test_device(d); d++)
            ASSERT_CLOSE(run_as(&s, test_device(d), LK_F32), exact, 1e-4);
    }
    new_size to = {LK_SHAPE(5, 2), LK_RESIZE_LINEAR};
    check_devices(&(subject){resize, &to, {random_variable(LK_SHAPE(2, 9, 2, 5))}});
}

/* Rows of several parts, which threads share; and a mean far from 0. */
START_TEST(group_norm_of_long_rows) {
    norm n = {3, LK_GELU};
    subject s = norm_of(&n, LK_SHAPE(1, 12, 5503), true);
    s.input[0] = lk_set_requires_grad(
        lk_cast(lk_normal(lk_shape_of(s.input[0]), LK_F32, 100, 1), LK_F64), true);
    lk_tensor *exact = run_as(&s, lk_cpu(), LK_F64);
    for (int d = 0; test_device(d); d++)
        ASSERT_CLOSE(run_as(&s, test_device(d), LK_F32), exact, 3e-2);
    ASSERT_OK(lk_set_threads(1));
    lk_tensor *alone = run_as(&s, lk_cpu(), LK_F32);
    ASSERT_CLOSE(lk_slice(alone, 0, 0, -24), lk_slice(exact, 0, 0, -24), 1e-4);
    ASSERT_OK(lk_set_threads(3));
    ASSERT_CLOSE(run_as(&s, lk_cpu(), LK_F32), alone, 0);
}

static lk_tensor *scatter_add(lk_tensor *const *inputs, void *context) {
    (void)context;
    return lk_scatter_add(inputs[0], -1, inputs[1], inputs[2]);
}

static lk_tensor *by_segment(lk_tensor *const *inputs, void *mean) {
    return (mean ? lk_segment_mean : lk_segment_sum)(inputs[0], inputs[1], 3);
}

START_TEST(scatter_and_segments) {
    check((subject){scatter_add,
                    NULL,
                    {VARIABLE(LK_SHAPE(2, 2), LK_F64, 1, 2, 3, 4),
                     TENSOR(LK_SHAPE(2, 3), LK_I64, 1, 0, 1, 1, 1, 1),
                     VARIABLE(LK_SHAPE(2, 3), LK_F64, .1, .2, .3, .4, .5, .6)}},
          (double[]){1.2, 2.4, 3, 5.5});
    subject s = {by_segment,
                 NULL,
                 {VARIABLE(LK_SHAPE(2, 3, 2), LK_F64, 1, 2, 3, 4, 5, 0, -1, -2, -3, -4, 2, 1),
                  TENSOR(LK_SHAPE(2, 3), LK_I32, 2, 0, 2, 1, -1, 1)}};
    check(s, (double[]){3, 4, 0, 0, 6, 2, 0, 0, 1, -1, 0, 0});
    s.context = &s;
    check(s, (double[]){3, 4, 0, 0, 3, 1, 0, 0, 0.5, -0.5, 0, 0});
    for (int d = 0; test_device(d); d++) {
        ASSERT_OK(lk_use_device(test_device(d)));
        lk_tensor *values = TENSOR(LK_SHAPE(5), LK_F32, 1, 1e8, NAN, -1e8, 2);
        lk_tensor *segments = TENSOR(LK_SHAPE(5), LK_I32, 0, 0, -1, 0, 0);
        ASSERT_VALUES(lk_segment_sum(values, segments, 1), 0, 2); /* only in this order */
        lk_tensor *ones = lk_ones(LK_SHAPE(1024), LK_BF16);
        ASSERT_VALUES(lk_segment_sum(ones, lk_zeros(LK_SHAPE(1024), LK_I32), 1), 0, 1024);
    }
}

enum { ROWS = 3, TIME = 3, INPUTS = 2, HIDDEN = 2 };
enum { X, LENGTHS, H, W, U, B, PEEPHOLES, C };
typedef struct {
    lk_cell cell;
    bool reverse;
} direction;

/* The outputs, and the last state as further steps. One bias serves as both. */
static lk_tensor *recur(lk_tensor *const *in, void *context) {
    const direction *d = context;
    bool lstm = d->cell == LK_LSTM;
    lk_recurrent_weights weights = {in[W], in[U], in[B], lk_neg(lk_square(in[B])),
                                    lstm ? in[PEEPHOLES] : LK_NONE};
    lk_recurrent_state state = {in[H], lstm ? in[C] : LK_NONE};
    lk_tensor *y = lk_recur(d->cell, in[X], &weights, in[LENGTHS], d->reverse, &state);
    lk_tensor *last = lk_unsqueeze(lstm ? state.cell : state.hidden, 1);
    return lk_concat((lk_tensor *[]){y, lk_unsqueeze(state.hidden, 1), last}, 3, 1);
}

#define AT(tensor, ...) lk_get(tensor, (int64_t[]){__VA_ARGS__})
static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double recalled(lk_tensor *const *in, int unit, const double *h) {
    return AT(in[U], unit, 0) * h[0] + AT(in[U], unit, 1) * h[1] - pow(AT(in[B], unit), 2);
}

static void define_step(lk_cell cell, lk_tensor *const *in, int row, int t, double *h, double *c) {
    double given[4][HIDDEN] = {0}, sum[4][HIDDEN] = {0}, reset[HIDDEN];
    for (int unit = 0; unit < lk_size(in[W], 0); unit++) {
        double from_x = AT(in[W], unit, 0) * AT(in[X], row, t, 0) +
                        AT(in[W], unit, 1) * AT(in[X], row, t, 1) + AT(in[B], unit);
        given[unit / HIDDEN][unit % HIDDEN] = from_x;
        sum[unit / HIDDEN][unit % HIDDEN] = from_x + recalled(in, unit, h);
    }
    for (int k = 0; k < HIDDEN; k++)
        reset[k] = sigmoid(sum[0][k]) * h[k];
    for (int k = 0; k < HIDDEN; k++) {
        if (cell == LK_LSTM) {
            c[k] = sigmoid(sum[1][k] + AT(in[PEEPHOLES], 1, k) * c[k]) * c[k] +
                   sigmoid(sum[0][k] + AT(in[PEEPHOLES], 0, k) * c[k]) * tanh(sum[2][k]);
            h[k] = sigmoid(sum[3][k] + AT(in[PEEPHOLES], 2, k) * c[k]) * tanh(c[k]);
            continue;
        }
        double past = cell == LK_GRU ? sigmoid(sum[0][k]) * (sum[2][k] - given[2][k])
                                     : recalled(in, 2 * HIDDEN + k, reset);
        double update = sigmoid(sum[1][k]);
        c[k] = h[k] = (1 - update) * tanh(given[2][k] + past) + update * h[k];
    }
}

START_TEST(recurrent_cells) {
    for (int i = 0; i < 3; i++) {
        direction d = {i, i % 2};
        int64_t width = (d.cell == LK_LSTM ? 4 : 3) * (int64_t)HIDDEN;
        subject s = {
            recur,
            &d,
            {random_variable(LK_SHAPE(ROWS, TIME, INPUTS)), TENSOR(LK_SHAPE(ROWS), LK_I32, 2, 3, 0),
             random_variable(LK_SHAPE(ROWS, HIDDEN)), random_variable(LK_SHAPE(width, INPUTS)),
             random_variable(LK_SHAPE(width, HIDDEN)), random_variable(LK_SHAPE(width))}};
        for (int k = PEEPHOLES; d.cell == LK_LSTM && k <= C; k++)
            s.input[k] = random_variable(LK_SHAPE(3, HIDDEN));
        double y[ROWS][TIME + 2][HIDDEN] = {0};
        for (int row = 0; row < ROWS; row++) {
            double *h = y[row][TIME], *c = y[row][TIME + 1];
            for (int k = 0; k < HIDDEN; k++) {
                h[k] = AT(s.input[H], row, k);
                c[k] = AT(s.input[d.cell == LK_LSTM ? C : H], row, k);
            }
            for (int step = 0, length = (int)AT(s.input[LENGTHS], row); step < length; step++) {
                int t = d.reverse ? length - 1 - step : step;
                define_step(d.cell, s.input, row, t, h, c);
                memcpy(y[row][t], h, sizeof y[row][t]);
            }
        }
        check(s, (double *)y);
    }
}

static lk_recurrent_weights weights_of(lk_model *model, const char *suffix) {
    static const char *const names[] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh"};
    lk_tensor *found[4];
    for (int i = 0; i < 4; i++)
        found[i] = lk_model_find(model, lk_model_name(model, "rnn.%s_%s", names[i], suffix));
    return (lk_recurrent_weights){found[0], found[1], found[2], found[3], LK_NONE};
}

START_TEST(recurrent_layers_stack_their_directions) {
    lk_model *model = lk_model_new();
    lk_recurrent_options options = LK_RECURRENT_OPTIONS;
    options.layers = 2;
    options.bidirectional = true;
    lk_layer *layer = lk_recurrent_layer(model, "rnn", LK_LSTM, 3, 5, &options);
    lk_tensor *x = lk_normal(LK_SHAPE(2, 4, 3), LK_F32, 0, 1), *expected = x;
    lk_tensor *lengths = TENSOR(LK_SHAPE(2), LK_I32, 4, 2);
    ASSERT_OK(lk_set(x, (int64_t[]){1, 3, 0}, NAN));
    lk_recurrent_state first = {lk_normal(LK_SHAPE(4, 2, 5), LK_F32, 0, 1), LK_NONE}, last = first;
    lk_tensor *y = lk_forward_sequence(layer, x, lengths, &last), *halves[2];
    for (int i = 0; i < 4; i++) {
        lk_recurrent_weights weights =
            weights_of(model, (const char *[]){"l0", "l0_reverse", "l1", "l1_reverse"}[i]);
        lk_recurrent_state state = {lk_squeeze(lk_slice(first.hidden, 0, i, i + 1), 0), LK_NONE};
        halves[i % 2] = lk_recur(LK_LSTM, expected, &weights, lengths, i % 2, &state);
        ASSERT_CLOSE(lk_squeeze(lk_slice(last.cell, 0, i, i + 1), 0), state.cell, 0);
        expected = i % 2 ? lk_concat(halves, 2, 2) : expected;
    }
    ASSERT_CLOSE(y, expected, 0);
    ASSERT_OK(lk_backward(lk_sum(y)));
    ck_assert(isfinite(lk_item(lk_sum(lk_grad(lk_model_find(model, "rnn.weight_ih_l0"))))));
    ASSERT_ERROR(!lk_forward(layer, lk_slice(x, 2, 0, 2)), "the input is [2, 4, 2], not [2, 4, 3]");
    ASSERT_ERROR(!lk_forward_sequence(layer, x, x, NULL), "an integer for each row");
    ASSERT_ERROR(!lk_forward_sequence(layer, x, lengths, &(lk_recurrent_state){x, LK_NONE}),
                 "hidden state is [2, 4, 3], not [4, 2, 5]");
    lk_model_free(model);
}

/* So a rank's rows get the mask that they would in the whole batch. */
START_TEST(dropout_between_layers_follows_the_rows) {
    lk_model *model = lk_model_new();
    lk_recurrent_options options = {sizeof options, .layers = 2, .dropout = 0.5};
    lk_layer *layer = lk_recurrent_layer(model, "rnn", LK_GRU, 3, 5, &options);
    lk_tensor *x = lk_normal(LK_SHAPE(4, 4, 3), LK_F32, 0, 1);
    lk_random_position(1, 0, 4);
    lk_tensor *whole = lk_forward(layer, x);
    for (int64_t rows = 1; rows <= 3; rows++) {
        lk_tensor *part = lk_to_device(lk_slice(x, 0, -rows, LK_TO_END), lk_cpu());
        lk_random_position(1, 4 - rows, rows);
        ASSERT_CLOSE(lk_forward(layer, part), lk_slice(whole, 0, -rows, LK_TO_END), 1e-6);
    }
    lk_eval_begin();
    ck_assert(lk_item(lk_max(lk_abs(lk_sub(lk_forward(layer, x), whole)))) > 0.01);
    lk_model_free(model);
}

START_TEST(misfits_are_refused_by_name) {
    lk_tensor *x = lk_zeros(LK_SHAPE(2, 4, 3), LK_F32),
              *weight = lk_zeros(LK_SHAPE(4, 1, 2), LK_F32);
    ASSERT_ERROR(!lk_pad(x, LK_SHAPE(3), LK_SHAPE(0), LK_PAD_REFLECT, 0), "of 0 to 2, not 3");
    ASSERT_ERROR(!lk_pad(x, LK_SHAPE(0), LK_SHAPE(-1), LK_PAD_CONSTANT, 0), "not -1");
    ASSERT_ERROR(!lk_pad(x, LK_SHAPE(1, 1), LK_SHAPE(1), LK_PAD_EDGE, 0), "differ in length");
    lk_convolution_options options = LK_CONVOLUTION_OPTIONS;
    options.output_padding = LK_SHAPE(1);
    ASSERT_ERROR(!lk_transposed_convolution(x, weight, LK_NONE, &options), "output padding is 1");
    ASSERT_ERROR(!lk_convolution(x, weight, LK_NONE, &options), "no output_padding");
    options.pad_mode = LK_PAD_PERIODIC;
    ASSERT_ERROR(!lk_transposed_convolution(x, weight, LK_NONE, &options), "no pad_mode");
    ASSERT_ERROR(!lk_transposed_convolution(x, x, LK_NONE, NULL), "[channels, outputs / 1");
    ASSERT_ERROR(!lk_resize(x, LK_SHAPE(0), LK_RESIZE_LINEAR), "axis 2 of [2, 4, 3] to 0");
    ASSERT_ERROR(!lk_upsample_linear(x, LK_SHAPE(INT64_MAX)), "cannot resize");
    ASSERT_ERROR(!lk_group_norm(x, 3, LK_NONE, LK_NONE, 0), "do not make 3 groups");
    lk_tensor *segments = TENSOR(LK_SHAPE(2), LK_I32, 0, 5);
    ASSERT_ERROR(!lk_segment_sum(x, segments, 5), "index 5 is out of range");
    ASSERT_ERROR(!lk_segment_mean(weight, segments, 6), "integer segments [..., m]");
    ASSERT_ERROR(!lk_scatter_add(x, 0, segments, x), "only along axis 0");
}

TEST_MAIN(padding, transposed_convolution, resizing, max_pool_has_second_gradients,
          group_norm_follows_its_definition, tiny_group_norm_and_resizing, group_norm_of_long_rows,
          scatter_and_segments, recurrent_cells, recurrent_layers_stack_their_directions,
          dropout_between_layers_follows_the_rows, misfits_are_refused_by_name)
