/* Convolution and pooling on every device, against their definitions in double precision. */
#include "tests/support/unit.h"

typedef enum { CONVOLUTION, MAX_POOL, AVERAGE_POOL } operation;

typedef struct {
    operation operation;
    lk_shape x, kernel, stride, padding, dilation; /* the settings have a number for each axis */
    int64_t outputs, groups;
    bool biased;
} scenario;

/* Row-major values and gradients. */
typedef struct {
    lk_shape shape;
    int64_t count;
    double *value, *grad;
} array;

enum { X, WEIGHT, BIAS, Y, ARRAYS };

static int64_t draw(int64_t low, int64_t high) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return low + (int64_t)(state >> 33) % (high - low + 1);
}

/* Small integers: every type holds them, and pooling meets ties. */
static array new_array(lk_shape shape, bool random_grad) {
    size_t count = (size_t)lk_shape_count(shape);
    array a = {shape, (int64_t)count, calloc(count + 1, 8), calloc(count + 1, 8)};
    for (size_t i = 0; i < count; i++)
        (random_grad ? a.grad : a.value)[i] = (double)draw(-3, 3);
    return a;
}

/* The input place under a tap of an output place, or -1. */
static int64_t place_under(const scenario *s, lk_shape y, int64_t place, int64_t tap) {
    int64_t result = 0, step = 1;
    for (int axis = s->kernel.ndim - 1; axis >= 0; axis--) {
        int64_t at = place % y.size[axis + 2] * s->stride.size[axis] - s->padding.size[axis] +
                     tap % s->kernel.size[axis] * s->dilation.size[axis];
        if (at < 0 || at >= s->x.size[axis + 2])
            return -1;
        result += at * step;
        step *= s->x.size[axis + 2];
        place /= y.size[axis + 2];
        tap /= s->kernel.size[axis];
    }
    return result;
}

/* Works out element `at` of y, and passes its gradient back. */
static void define_element(const scenario *s, array a[ARRAYS], int64_t at) {
    int64_t channels = s->x.size[1], taps = lk_shape_count(s->kernel), best = -1;
    int64_t in_places = a[X].count / s->x.size[0] / channels;
    int64_t places = a[Y].count / s->x.size[0] / s->outputs;
    int64_t row = at / places / s->outputs, output = at / places % s->outputs;
    int64_t fan = channels / s->groups, first = output / (s->outputs / s->groups) * fan;
    double dy = a[Y].grad[at], y = s->biased ? a[BIAS].value[output] : 0;
    a[BIAS].grad[output] += dy;
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t place = place_under(s, a[Y].shape, at % places, tap);
        for (int64_t i = 0; place >= 0 && i < fan; i++) {
            int64_t x = (row * channels + first + i) * in_places + place;
            int64_t w = (output * fan + i) * taps + tap;
            double weight = s->operation == CONVOLUTION ? a[WEIGHT].value[w] : 1 / (double)taps;
            if (s->operation == MAX_POOL) {
                best = best < 0 || a[X].value[x] > a[X].value[best] ? x : best;
                continue;
            }
            y += weight * a[X].value[x];
            a[X].grad[x] += weight * dy;
            a[WEIGHT].grad[w] += a[X].value[x] * dy;
        }
    }
    a[Y].value[at] = best < 0 ? y : a[X].value[best];
    if (best >= 0)
        a[X].grad[best] += dy;
}

static void define(const scenario *s, array a[ARRAYS]) {
    lk_shape weight = {s->x.ndim, {s->outputs, s->x.size[1] / s->groups}};
    lk_shape y = {s->x.ndim, {s->x.size[0], s->outputs}};
    for (int axis = 0; axis < s->kernel.ndim; axis++) {
        int64_t span = (s->kernel.size[axis] - 1) * s->dilation.size[axis] + 1;
        int64_t padded = s->x.size[axis + 2] + 2 * s->padding.size[axis];
        weight.size[axis + 2] = s->kernel.size[axis];
        y.size[axis + 2] = (padded - span) / s->stride.size[axis] + 1;
    }
    a[X] = new_array(s->x, false);
    a[WEIGHT] = new_array(weight, false);
    a[BIAS] = new_array(LK_SHAPE(s->outputs), false);
    a[Y] = new_array(y, true);
    for (int64_t at = 0; at < a[Y].count; at++)
        define_element(s, a, at);
}

static lk_tensor *compute(lk_tensor *const *inputs, void *context) {
    const scenario *s = context;
    if (s->operation != CONVOLUTION)
        return (s->operation == MAX_POOL ? lk_max_pool : lk_average_pool)(inputs[X], s->kernel,
                                                                          s->stride, s->padding);
    lk_convolution_options options = LK_CONVOLUTION_OPTIONS;
    options.stride = s->stride;
    options.padding = s->padding;
    options.dilation = s->dilation;
    options.groups = s->groups;
    return lk_convolution(inputs[X], inputs[WEIGHT], s->biased ? inputs[BIAS] : LK_NONE, &options);
}

static void check_here(scenario *s, const array a[ARRAYS], lk_dtype dtype) {
    double tolerance = dtype == LK_BF16 ? 1e-2 : dtype == LK_F16 ? 2e-3 : 1e-5;
    lk_tensor *inputs[Y];
    for (int i = 0; i < Y; i++) { /* under mixed precision, the weights stay float32 */
        lk_dtype own = dtype == LK_BF16 && i != X ? LK_F32 : dtype;
        inputs[i] = lk_set_requires_grad(tensor_of(a[i].shape, own, a[i].count, a[i].value), true);
    }
    lk_tensor *y = compute(inputs, s);
    assert_values(__FILE__, __LINE__, y, tolerance, a[Y].count, a[Y].value);
    ck_assert(lk_shape_equal(lk_shape_of(y), a[Y].shape) && lk_dtype_of(y) == dtype);
    ASSERT_OK(lk_backward_from(y, tensor_of(a[Y].shape, dtype, a[Y].count, a[Y].grad), 0));
    bool rounds_sums = strcmp(lk_device_kind(lk_current_device()), "cuda") == 0; /* cuDNN does */
    for (int i = 0; i <= (s->operation != CONVOLUTION ? X : s->biased ? BIAS : WEIGHT); i++)
        assert_values(__FILE__, __LINE__, lk_grad(inputs[i]),
                      dtype == LK_BF16 && i != X && !rounds_sums ? 1e-5 : tolerance, a[i].count,
                      a[i].grad);
}

static void check(scenario s, lk_dtype dtype) {
    array a[ARRAYS];
    define(&s, a);
    for (int i = 0; test_device(i); i++) {
        ASSERT_OK(lk_use_device(test_device(i)));
        if (lk_device_supports(test_device(i), dtype))
            check_here(&s, a, dtype);
    }
    for (int i = 0; i < ARRAYS; i++) {
        free(a[i].value);
        free(a[i].grad);
    }
}

static scenario random_scenario(operation kind, int axes) {
    bool pools = kind != CONVOLUTION;
    scenario s = {kind, .groups = draw(1, pools ? 19 : 3), .biased = !pools && draw(0, 1)};
    s.x = (lk_shape){axes + 2, {draw(1, 3), s.groups * (pools ? 1 : draw(1, 3))}};
    s.outputs = s.groups * (pools ? 1 : draw(1, 3));
    s.kernel.ndim = s.stride.ndim = s.padding.ndim = s.dilation.ndim = axes;
    for (int axis = 0; axis < axes; axis++) {
        int64_t size = s.kernel.size[axis] = draw(1, 3);
        s.stride.size[axis] = draw(1, 3);
        s.dilation.size[axis] = pools ? 1 : draw(1, 2);
        s.padding.size[axis] = draw(0, pools ? size / 2 : 2);
        int64_t least = (size - 1) * s.dilation.size[axis] + 1 - 2 * s.padding.size[axis];
        s.x.size[axis + 2] = (least < 1 ? 1 : least) + draw(0, 6 - axes);
    }
    return s;
}

static scenario images(lk_shape x, int64_t outputs, int64_t size, int64_t stride, int64_t padding) {
    return (scenario){CONVOLUTION,
                      x,
                      LK_SHAPE(size, size),
                      LK_SHAPE(stride, stride),
                      LK_SHAPE(padding, padding),
                      LK_SHAPE(1, 1),
                      outputs,
                      1,
                      false};
}

START_TEST(random_shapes_follow_the_definition) {
    static const lk_dtype dtypes[] = {LK_F32, LK_BF16, LK_F32, LK_F64, LK_F32, LK_F16, LK_BF16};
    for (int i = 0; i < 126; i++)
        check(random_scenario(i % 2 ? CONVOLUTION : MAX_POOL + i / 2 % 2, 1 + i % 3),
              dtypes[i % 7]);
}

START_TEST(resnet_layers_follow_the_definition) {
    for (int threads = 1; threads <= 3; threads += 2) {
        ASSERT_OK(lk_set_threads(threads));
        lk_dtype mixed = threads == 1 ? LK_F32 : LK_BF16;
        check(images(LK_SHAPE(5, 1, 9, 8), 16, 3, 1, 1), LK_F32);
        check(images(LK_SHAPE(2, 3, 12, 11), 64, 7, 2, 3), mixed);
        check(images(LK_SHAPE(7, 16, 14, 14), 16, 3, 1, 1), LK_F32);
        check(images(LK_SHAPE(4, 16, 9, 10), 32, 3, 2, 1), LK_F32);
        check(images(LK_SHAPE(4, 16, 9, 10), 32, 1, 2, 0), mixed);
        check(images(LK_SHAPE(5, 32, 5, 8), 48, 3, 1, 1), LK_F32);
        check(images(LK_SHAPE(3, 32, 7, 7), 64, 3, 1, 1), mixed);
        check(images(LK_SHAPE(9, 24, 5, 9), 8, 3, 1, 1), LK_F32); /* odd numbers of vectors */
        for (int padding = 0; padding <= 3; padding++) {
            scenario s = images(LK_SHAPE(padding ? 3 : 7, 16, 9, 10), 32, 3, 1, padding);
            s.biased = true;
            check(s, LK_F32);
        }
    }
}

START_TEST(tiny_windows) {
    scenario s = images(LK_SHAPE(2, 4, 3, 4), 4, 2, 2, 1);
    s.groups = 2;
    s.biased = true;
    check(s, LK_F32);
    s.groups = 4;
    s.biased = false;
    s.stride = LK_SHAPE(1, 2);
    for (s.operation = MAX_POOL; s.operation <= AVERAGE_POOL; s.operation++)
        check(s, LK_F32);
}

/* A library's plans end with the device. */
START_TEST(a_released_device_convolves_again) {
    for (int round = 0; round < 2; round++) {
        lk_pool *pool = lk_pool_new();
        lk_pool_enter(pool);
        check(images(LK_SHAPE(2, 4, 3, 4), 4, 2, 2, 1), LK_F32);
        lk_pool_free(pool);
        for (int i = 0; test_device(i); i++)
            if (test_device(i) != lk_cpu())
                ASSERT_OK(lk_device_release(test_device(i)));
    }
}

static lk_tensor *resize(lk_tensor *const *inputs, void *context) {
    return context ? lk_upsample_nearest(inputs[0], *(lk_shape *)context)
                   : lk_global_average_pool(inputs[0]);
}

START_TEST(gradients_match_finite_differences) {
    for (int i = 0; i < 9; i++) {
        scenario s = random_scenario(i / 3, 1 + i % 3);
        s.x.size[0] = 1 + (i % 3 < 2);
        s.x.size[1] = s.outputs = 4;
        s.groups = 2;
        lk_shape weight = {s.x.ndim, {4, 2, s.kernel.size[0], s.kernel.size[1], s.kernel.size[2]}};
        ASSERT_GRADIENTS(compute, &s, random_variable(s.x), random_variable(weight),
                         random_variable(LK_SHAPE(4)));
    }
    ASSERT_GRADIENTS(resize, &LK_SHAPE(2, 3), random_variable(LK_SHAPE(2, 3, 2, 2)));
    ASSERT_GRADIENTS(resize, NULL, random_variable(LK_SHAPE(2, 3, 2, 4)));
}

/* x feeds two convolutions that share a weight, so every gradient is added to an earlier one. */
static lk_tensor *branches(lk_tensor *const *inputs, void *context) {
    lk_tensor *x = compute(inputs, context);
    lk_tensor *y = compute((lk_tensor *[]){x, inputs[WEIGHT]}, context);
    return lk_add(x, lk_add(y, compute((lk_tensor *[]){x, inputs[WEIGHT]}, context)));
}

START_TEST(gradients_add_up_over_branches) {
    scenario s = images(LK_SHAPE(2, 2, 3, 4), 2, 3, 1, 1);
    ASSERT_GRADIENTS(branches, &s, random_variable(s.x), random_variable(LK_SHAPE(2, 2, 3, 3)));

    ASSERT_OK(lk_set_threads(1)); /* so that these few rows are enough for Winograd's method */
    lk_tensor *exact[] = {
        random_variable(LK_SHAPE(2, 16, 9, 8)),
        lk_set_requires_grad(lk_normal(LK_SHAPE(16, 16, 3, 3), LK_F64, 0, 0.1), 1)};
    lk_tensor *upstream = lk_normal(lk_shape_of(exact[X]), LK_F32, 0, 1);
    ASSERT_OK(lk_backward_from(branches(exact, &s), upstream, 0));
    for (int d = 0; test_device(d); d++) {
        ASSERT_OK(lk_use_device(test_device(d)));
        lk_tensor *single[2];
        for (int i = 0; i < 2; i++) {
            single[i] = lk_set_requires_grad(lk_empty(lk_shape_of(exact[i]), LK_F32), true);
            ASSERT_OK(lk_assign(single[i], exact[i]));
        }
        ASSERT_OK(
            lk_backward_from(branches(single, &s), lk_to_device(upstream, test_device(d)), 0));
        for (int i = 0; i < 2; i++)
            ASSERT_CLOSE(lk_grad(single[i]), lk_grad(exact[i]), 1e-4);
    }
}

START_TEST(worked_examples) {
    for (int i = 0; test_device(i); i++) {
        ASSERT_OK(lk_use_device(test_device(i)));
        lk_tensor *x = TENSOR(LK_SHAPE(1, 2, 1, 2), LK_F32, 1, 2, 3, 5);
        ASSERT_VALUES(lk_upsample_nearest(x, LK_SHAPE(2)), 0, 1, 1, 2, 2, 1, 1, 2, 2, 3, 3, 5, 5, 3,
                      3, 5, 5);
        ASSERT_VALUES(lk_global_average_pool(x), 0, 1.5, 4);
        x = TENSOR(LK_SHAPE(1, 1, 6), LK_F32, NAN, 9, 9, NAN, -INFINITY, -INFINITY);
        ASSERT_VALUES(lk_max_pool(x, LK_SHAPE(2), LK_SCALAR, LK_SCALAR), 0, NAN, NAN, -INFINITY);

        lk_tensor *weight = VARIABLE(LK_SHAPE(1, 1, 2), LK_F32, 1, 2);
        lk_tensor *y = lk_convolution(lk_zeros(LK_SHAPE(0, 1, 5), LK_F32), weight, LK_NONE, NULL);
        ck_assert(lk_shape_equal(lk_shape_of(y), LK_SHAPE(0, 1, 4)));
        ASSERT_OK(lk_backward_from(y, LK_NONE, 0));
        ASSERT_VALUES(lk_grad(weight), 0, 0, 0);

        lk_set_precision(LK_PRECISION_BF16);
        y = lk_convolution(TENSOR(LK_SHAPE(1, 1, 3), LK_F32, 1, 10, 100), weight, LK_NONE, NULL);
        lk_set_precision(LK_PRECISION_FP32);
        ck_assert(lk_dtype_of(y) == LK_BF16);
        ASSERT_VALUES(y, 0, 21, 210);
    }
}

START_TEST(misfits_are_refused_by_name) {
    lk_tensor *x = lk_zeros(LK_SHAPE(2, 4, 5, 5), LK_F32);
    lk_tensor *weight = lk_zeros(LK_SHAPE(6, 4, 3, 3), LK_F32);
    lk_convolution_options options = LK_CONVOLUTION_OPTIONS;
    ASSERT_ERROR(!lk_convolution(x, lk_zeros(LK_SHAPE(6, 3, 3, 3), LK_F32), LK_NONE, NULL),
                 "does not fit weight");
    ASSERT_ERROR(!lk_convolution(x, weight, lk_zeros(LK_SHAPE(4), LK_F32), NULL), "bias");
    ASSERT_ERROR(!lk_convolution(lk_zeros(LK_SHAPE(2, 4), LK_F32), weight, LK_NONE, NULL),
                 "spatial axes");
    options.dilation = LK_SHAPE(3);
    ASSERT_ERROR(!lk_convolution(x, weight, LK_NONE, &options), "the window spans 7");
    options.stride = LK_SHAPE(0);
    ASSERT_ERROR(!lk_convolution(x, weight, LK_NONE, &options), "the stride is 0");
    options.groups = 3;
    ASSERT_ERROR(!lk_convolution(x, weight, LK_NONE, &options), "3 groups");
    ASSERT_ERROR(!lk_max_pool(x, LK_SHAPE(2, 2, 2), LK_SCALAR, LK_SCALAR), "has 3 numbers");
    ASSERT_ERROR(!lk_average_pool(x, LK_SHAPE(3), LK_SCALAR, LK_SHAPE(2)), "more than half");
    ASSERT_ERROR(!lk_upsample_nearest(x, LK_SHAPE(INT64_MAX)), "cannot enlarge");
    ASSERT_ERROR(!lk_global_average_pool(lk_zeros(LK_SHAPE(1, 1, 1), LK_I32)), "needs floats");
    lk_model *model = lk_model_new();
    ASSERT_ERROR(!lk_convolution_layer(model, "c", 4, 6, LK_SHAPE(3), &options), "3 groups");
    lk_model_free(model);
}

TEST_MAIN(random_shapes_follow_the_definition, resnet_layers_follow_the_definition, tiny_windows,
          a_released_device_convolves_again, gradients_match_finite_differences,
          gradients_add_up_over_branches, worked_examples, misfits_are_refused_by_name)
