/* The spectral convolution. Few modes are kept, so a matrix product along each axis costs less than
 * an FFT of all of them. It also runs on every device, and for any length.
 *
 * Complex numbers are an axis of two parts. Transforming an axis takes [before, places, 2, after]
 * to [before, 2, modes, after], which leaves the parts next to the axis that comes next. */
#include "lockstep/grid.h"
#include "src/ops/grid.h"
#include "src/ops/spatial.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { X, WEIGHT };
enum { SAVED_PAIRS, SAVED_WEIGHT };
enum { MOST_PADDING = 8 };

typedef struct {
    lk_device *device;
    lk_dtype dtype;
    int axes;
    int64_t rows, all_modes, places[LK_SPATIAL_AXES], period[LK_SPATIAL_AXES],
        modes[LK_SPATIAL_AXES];
} transform;

static lk_status check_spectral(const lk_node *node) {
    const lk_tensor *x = node->input[X], *weight = node->input[WEIGHT];
    LK_TRY(lk_check_spatial("lk_spectral_convolution", x));
    int axes = x->shape.ndim - 2;
    bool fits = lk_dtype_is_float(weight->dtype) && weight->shape.ndim == axes + 3 &&
                lk_count(weight) > 0 && lk_size(weight, -3) == 2 &&
                lk_size(weight, -2) == x->shape.size[1];
    for (int axis = 0; fits && axis < axes; axis++) {
        double padding = node->attributes.number[axis];
        if (!(padding >= 0 && padding <= MOST_PADDING))
            return lk_fail(LK_BAD_INPUT, "lk_spectral_convolution: the padding is %g, not 0 to %d",
                           padding, MOST_PADDING);
        fits = axis == axes - 1 || weight->shape.size[axis] % 2 == 0;
    }
    return fits ? LK_OK
                : lk_fail(LK_BAD_INPUT,
                          "lk_spectral_convolution: input %s does not fit weight %s (floats of "
                          "[modes..., 2, channels, outputs], with even modes but for the last)",
                          lk_shape_text(x->shape).text, lk_shape_text(weight->shape).text);
}

static transform transform_of(const lk_node *node) {
    const lk_tensor *x = node->input[X];
    transform t = {x->device, lk_compute_dtype(x->dtype), x->shape.ndim - 2, x->shape.size[0],
                   .all_modes = 1};
    for (int axis = 0; axis < t.axes; axis++) {
        int64_t places = t.places[axis] = x->shape.size[2 + axis];
        t.period[axis] = places + llround(node->attributes.number[axis] * (double)places);
        t.all_modes *= t.modes[axis] = node->input[WEIGHT]->shape.size[axis];
    }
    return t;
}

/* How much a mode counts: not at all if the grid lacks it, and in an inverse transform along the
 * last axis twice, for the conjugate that is not stored. */
static double factor_of(int64_t frequency, int64_t period, bool last, bool normalized) {
    if (2 * frequency < -period || 2 * frequency >= period + last)
        return 0;
    bool twice = last && frequency > 0 && 2 * frequency < period;
    return normalized ? (1 + twice) / (double)period : 1;
}

/* [2 * modes, places * parts], where the last axis has only a real part; or its transpose. */
static lk_tensor *table_for(const transform *t, int axis, bool normalized, bool transposed) {
    bool last = axis == t->axes - 1;
    int64_t modes = t->modes[axis], period = t->period[axis], parts = last ? 1 : 2;
    int64_t width = t->places[axis] * parts;
    int64_t down = transposed ? 1 : width, across = transposed ? 2 * modes : 1;
    double *table = lk_allocate((size_t)(2 * modes * width + 2 * period), sizeof *table);
    if (!table)
        return NULL;
    double *cosine = table + 2 * modes * width, *sine = cosine + period;
    for (int64_t i = 0; i < period; i++)
        sincos(2 * M_PI * (double)i / (double)period, &sine[i], &cosine[i]);
    for (int64_t k = 0; k < modes; k++) {
        int64_t frequency = last || k < modes / 2 ? k : k - modes;
        double factor = factor_of(frequency, period, last, normalized);
        double *real = table + k * down, *imaginary = table + (modes + k) * down;
        for (int64_t j = 0, turn = 0; factor != 0 && j < width; j += parts) {
            real[j * across] = factor * cosine[turn];
            imaginary[j * across] = -factor * sine[turn];
            if (!last) {
                real[(j + 1) * across] = factor * sine[turn];
                imaginary[(j + 1) * across] = factor * cosine[turn];
            }
            turn = (turn + frequency + period) % period;
        }
    }
    lk_shape shape = transposed ? LK_SHAPE(width, 2 * modes) : LK_SHAPE(2 * modes, width);
    lk_tensor *made = lk_table_on(t->device, shape, t->dtype, table);
    free(table);
    return made;
}

/* Multiplies the table by each matrix of x, which is taken as [before, its width, after]. */
static lk_tensor *apply(lk_tensor *table, lk_tensor *x, int64_t after) {
    if (!table || !x)
        return NULL;
    int64_t width = table->shape.size[1];
    return lk_matmul(table, lk_packed_as(x, LK_SHAPE(lk_count(x) / width / after, width, after)));
}

/* [rows, channels, grid...] to a view of [modes, rows, 2, channels]. */
static lk_tensor *analyze(const transform *t, lk_tensor *x, bool normalized) {
    int64_t channels = lk_size(x, 1), after = channels;
    x = lk_channels_last(x, t->dtype);
    for (int axis = t->axes - 1; axis >= 0; after *= t->modes[axis--])
        x = apply(table_for(t, axis, normalized, false), x, after);
    return lk_permute(lk_packed_as(x, LK_SHAPE(t->rows, 2, t->all_modes, channels)),
                      (int[]){2, 0, 1, 3});
}

/* The adjoint of analyze. */
static lk_tensor *synthesize(const transform *t, lk_tensor *z, bool normalized) {
    lk_shape shape = {t->axes + 2, {t->rows, lk_size(z, 3)}};
    memcpy(shape.size + 2, t->places, sizeof t->places);
    int64_t after = t->all_modes * lk_size(z, 3);
    z = lk_permute(z, (int[]){1, 2, 0, 3});
    for (int axis = 0; z && axis < t->axes; axis++)
        z = apply(table_for(t, axis, normalized, true), z, after /= t->modes[axis]);
    return lk_channels_first(z, shape);
}

/* One part of [modes, rows, 2, ...]. */
static lk_tensor *part_of(lk_tensor *z, int64_t part) {
    return lk_slice(z, 2, part, part + 1);
}

/* [modes, rows, 2, 2 * channels]: z beside i z. Times a mode's weights as they lie, real parts
 * above imaginary ones, that is the complex product. */
static lk_tensor *paired(const transform *t, lk_tensor *z) {
    int64_t channels = lk_size(z, 3);
    lk_tensor *pairs =
        z ? lk_new(t->device, LK_SHAPE(t->all_modes, t->rows, 2, 2 * channels), t->dtype) : NULL;
    lk_tensor *turned = lk_slice(pairs, 3, channels, LK_TO_END);
    lk_map_params negate = {.formula = LK_FORMULA_neg, .compute = t->dtype};
    bool failed = !turned || lk_copy(lk_slice(pairs, 3, 0, channels), z) ||
                  lk_copy(part_of(turned, 1), part_of(z, 0)) ||
                  lk_map(negate, part_of(turned, 0), part_of(z, 1), LK_NONE, LK_NONE);
    return failed ? NULL : pairs;
}

/* The adjoint of paired, in place. */
static lk_tensor *unpaired(lk_tensor *pairs) {
    int64_t channels = lk_size(pairs, 3) / 2;
    lk_tensor *z = lk_slice(pairs, 3, 0, channels);
    lk_tensor *turned = lk_slice(pairs, 3, channels, LK_TO_END);
    bool failed = !z || lk_accumulate(part_of(z, 0), part_of(turned, 1), 1) ||
                  lk_accumulate(part_of(z, 1), part_of(turned, 0), -1);
    return failed ? NULL : z;
}

/* Between [modes, rows, 2, n] and the [modes, 2 * rows, n] that is multiplied. */
static lk_tensor *as_matrices(const transform *t, lk_tensor *z) {
    return z ? lk_packed_as(z, LK_SHAPE(t->all_modes, 2 * t->rows, lk_size(z, -1))) : NULL;
}

static lk_tensor *as_parts(const transform *t, lk_tensor *z) {
    return z ? lk_packed_as(z, LK_SHAPE(t->all_modes, t->rows, 2, lk_size(z, -1))) : NULL;
}

/* number: the padding of each grid axis. */
static lk_tensor *spectral_forward(lk_node *node) {
    if (check_spectral(node) != LK_OK)
        return NULL;
    transform t = transform_of(node);
    lk_tensor *x = node->input[X], *weight = node->input[WEIGHT];
    lk_shape by_mode = LK_SHAPE(t.all_modes, 2 * lk_size(x, 1), lk_size(weight, -1));
    weight = lk_save(node, SAVED_WEIGHT, lk_packed_as(lk_packed(weight, t.dtype), by_mode));
    lk_tensor *pairs =
        lk_save(node, SAVED_PAIRS, as_matrices(&t, paired(&t, analyze(&t, x, false))));
    return lk_cast(synthesize(&t, as_parts(&t, lk_matmul(pairs, weight)), true), x->dtype);
}

static lk_status add_weight_grad(const transform *t, lk_node *node, lk_tensor *modes) {
    lk_tensor *weight = node->input[WEIGHT], *pairs = lk_transpose(node->saved[SAVED_PAIRS], 1, 2);
    if (weight->dtype != t->dtype)
        return lk_add_grad(weight, lk_packed_as(lk_matmul(pairs, modes), weight->shape));
    lk_matmul_params params = {0};
    lk_tensor *target = lk_grad_target(weight, &params.accumulate);
    return LK_LAUNCH(matmul, &params, 1, lk_packed_as(target, node->saved[SAVED_WEIGHT]->shape),
                     pairs, modes, LK_NONE);
}

static lk_status spectral_backward(lk_node *node, lk_tensor *grad) {
    transform t = transform_of(node);
    lk_tensor *modes = as_matrices(&t, analyze(&t, grad, true));
    LK_TRY(lk_wants_grad(node, WEIGHT) ? add_weight_grad(&t, node, modes) : LK_OK);
    if (!lk_wants_grad(node, X))
        return LK_OK;
    lk_tensor *pairs = lk_matmul(modes, lk_transpose(node->saved[SAVED_WEIGHT], 1, 2));
    return lk_add_grad(node->input[X], synthesize(&t, unpaired(as_parts(&t, pairs)), false));
}

LK_OP(spectral_op) = {.name = "spectral_convolution",
                      .forward = spectral_forward,
                      .backward = spectral_backward,
                      .inputs = 2,
                      .factors = 1 << X | 1 << WEIGHT};

lk_tensor *lk_spectral_convolution(lk_tensor *x, lk_tensor *weight, const double *padding) {
    lk_attributes attributes = {0};
    for (int axis = 0; padding && axis < lk_min64(lk_ndim(x) - 2, LK_SPATIAL_AXES); axis++)
        attributes.number[axis] = padding[axis];
    return LK_APPLY(&spectral_op, &attributes, x, weight);
}
