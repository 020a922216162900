/* Resize. PyTorch's usual forms have kernels; any other is a weighted sum along each axis. */
#include "lockstep/vision.h"
#include "src/onnx/operator.h"

enum { NEAREST, LINEAR, CUBIC };
enum { HALF_PIXEL, PYTORCH_HALF_PIXEL, SYMMETRIC, ALIGN_CORNERS, ASYMMETRIC, CROP };
enum { ROUND_HALF_DOWN, ROUND_HALF_UP, FLOOR, CEIL };

typedef struct {
    int64_t from, to;
    double scale;     /* `to` is from * scale, rounded */
    double low, high; /* the part that CROP takes, as shares of the axis */
} stretch;

typedef struct {
    int mode, coordinates, rounding;
    bool antialias, excludes_outside;
    double cubic;
    stretch axis[LK_MAX_AXES];
} resizing;

lk_tensor *lk_onnx_resample(lk_onnx_call *c, lk_tensor *x, int axis, lk_tensor *places,
                            lk_tensor *weights) {
    lk_tensor *taps = lk_take(x, axis, lk_onnx_upload(c, places, LK_I32));
    lk_tensor *factors =
        lk_onnx_upload(c, weights, lk_compute_dtype(lk_float_dtype(lk_dtype_of(x))));
    return lk_sum_axis(lk_mul(taps, lk_onnx_trail(factors, lk_ndim(x) - 1 - axis)), axis + 1);
}

static bool read_sizes(lk_onnx_call *c, resizing *r) {
    lk_shape shape = c->x[0]->shape;
    lk_onnx_list axes = lk_onnx_integers(c, -1, "axes"), sizes = lk_onnx_integers(c, 3, NULL);
    lk_onnx_list scales = lk_onnx_numbers(c, 2), part = lk_onnx_numbers(c, 1);
    int64_t count = axes.at ? axes.count : shape.ndim;
    lk_onnx_axes(c, axes, shape.ndim);
    if (c->status != LK_OK || (sizes.count ? sizes.count : scales.count) != count ||
        (r->coordinates == CROP && part.count != 2 * count))
        return lk_onnx_fail(c, "it needs a scale or a size for each of %lld axes",
                            (long long)count);
    for (int axis = 0; axis < shape.ndim; axis++)
        r->axis[axis] = (stretch){shape.size[axis], shape.size[axis], 1, 0, 1};
    int policy = lk_onnx_choice(c, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    stretch *chosen[LK_MAX_AXES];
    double common = NAN;
    for (int i = 0; i < count; i++) {
        stretch *s = chosen[i] = &r->axis[axes.at ? lk_onnx_axis(c, axes.at[i], shape.ndim) : i];
        s->scale = !sizes.count ? scales.number[i]
                   : s->from    ? (double)sizes.at[i] / (double)s->from
                                : 1;
        s->low = r->coordinates == CROP ? part.number[i] : 0;
        s->high = r->coordinates == CROP ? part.number[count + i] : 1;
        common = policy == 1 ? fmin(common, s->scale) : fmax(common, s->scale);
    }
    for (int i = 0; i < count; i++) {
        stretch *s = chosen[i];
        s->scale = sizes.count && policy ? common : s->scale;
        double size = floor((double)s->from * s->scale + (sizes.count ? 0.5 : 0));
        if (!(s->scale > 0 && size <= INT32_MAX && fmax(fabs(s->low), fabs(s->high)) < 1e6) ||
            isnan(s->low + s->high))
            return lk_onnx_fail(c, "it cannot scale by %g", s->scale);
        s->to = (int64_t)size;
    }
    return c->status == LK_OK;
}

/* Where element `i` of the result lies among the input's. */
static double source_of(const resizing *r, const stretch *s, double i) {
    double from = (double)s->from, length = from * s->scale;
    double centred = (i + 0.5) / s->scale - 0.5;
    switch (r->coordinates) {
    case PYTORCH_HALF_PIXEL:
        return s->to > 1 ? centred : 0;
    case SYMMETRIC:
        return centred + from / 2 * (1 - (double)s->to / length);
    case ALIGN_CORNERS:
        return s->to > 1 ? i * (from - 1) / (length - 1) : 0;
    case ASYMMETRIC:
        return i / s->scale;
    case CROP:
        return (s->low + (s->high - s->low) * (s->to > 1 ? i / (length - 1) : 0.5)) * (from - 1);
    default:
        return centred;
    }
}

static double weight_at(const resizing *r, double distance) {
    double d = fabs(distance), a = r->cubic;
    if (r->mode == LINEAR)
        return fmax(1 - d, 0);
    return d <= 1  ? ((a + 2) * d - (a + 3)) * d * d + 1
           : d < 2 ? a * (((d - 5) * d + 8) * d - 4)
                   : 0;
}

static double nearest_to(const resizing *r, double at) {
    return r->rounding == FLOOR           ? floor(at)
           : r->rounding == CEIL          ? ceil(at)
           : r->rounding == ROUND_HALF_UP ? floor(at + 0.5)
                                          : ceil(at - 0.5);
}

/* Against aliasing, the filter widens as the axis shrinks. */
static lk_tensor *resize_axis(lk_onnx_call *c, const resizing *r, lk_tensor *x, int axis) {
    const stretch *s = &r->axis[axis];
    double sharpness = r->antialias ? fmin(s->scale, 1) : 1, last = (double)s->from - 1;
    int64_t side = (int64_t)fmin(ceil(r->mode / sharpness), INT32_MAX),
            taps = lk_max64(2 * side, 1);
    double *place, *weight, *is_outside;
    lk_tensor *places = lk_onnx_table(c, LK_SHAPE(s->to, taps), &place);
    lk_tensor *weights = lk_onnx_table(c, LK_SHAPE(s->to, taps), &weight);
    lk_tensor *outside = lk_onnx_table(c, LK_SHAPE(s->to), &is_outside);
    if (!places || !weights || !outside)
        return NULL;
    for (int64_t i = 0; i < s->to; i++, place += taps, weight += taps) {
        double at = source_of(r, s, (double)i), total = 0;
        is_outside[i] = at < 0 || at > last;
        for (int64_t k = 0; k < taps; k++) {
            double tap =
                r->mode == NEAREST ? nearest_to(r, at) : floor(at) + (double)(k - side + 1);
            place[k] = fmax(0, fmin(tap, last));
            bool counts = place[k] == tap || !r->excludes_outside;
            total += weight[k] = counts ? weight_at(r, (tap - at) * sharpness) : 0;
        }
        for (int64_t k = 0; k < taps; k++)
            weight[k] /= total;
    }
    lk_tensor *y = r->mode == NEAREST
                       ? lk_take(x, axis, lk_squeeze(lk_onnx_upload(c, places, LK_I32), 1))
                       : lk_onnx_resample(c, x, axis, places, weights);
    if (r->coordinates != CROP)
        return y;
    return lk_where(lk_onnx_trail(lk_onnx_upload(c, outside, LK_U8), lk_ndim(x) - 1 - axis),
                    lk_onnx_like(c, y, lk_onnx_number(c, "extrapolation_value", 0)), y);
}

/* LK_NONE if no kernel does the same. */
static lk_tensor *resize_by_kernel(const resizing *r, lk_tensor *x) {
    int ndim = x->shape.ndim;
    lk_shape size = {.ndim = ndim - 2};
    bool fits = ndim >= 3 && ndim <= 5 && lk_dtype_is_float(x->dtype) && r->axis[0].scale == 1 &&
                r->axis[1].scale == 1;
    for (int axis = 2; fits && axis < ndim; axis++) {
        const stretch *s = &r->axis[axis];
        size.size[axis - 2] = s->to;
        fits = s->to > 1 && s->scale == (double)s->to / (double)s->from &&
               (s->scale >= 1 || !r->antialias);
    }
    if (fits && r->mode == NEAREST && r->coordinates == ASYMMETRIC && r->rounding == FLOOR)
        return lk_resize(x, size, LK_RESIZE_NEAREST);
    if (!fits || r->mode != LINEAR || r->coordinates > ALIGN_CORNERS)
        return LK_NONE;
    return lk_resize(x, size,
                     r->coordinates == ALIGN_CORNERS ? LK_RESIZE_CORNERS : LK_RESIZE_LINEAR);
}

lk_tensor *lk_onnx_resize(lk_onnx_call *c) {
    resizing r = {
        .mode = lk_onnx_choice(c, "mode", "nearest linear cubic"),
        .coordinates = lk_onnx_choice(c, "coordinate_transformation_mode",
                                      "half_pixel pytorch_half_pixel half_pixel_symmetric "
                                      "align_corners asymmetric tf_crop_and_resize"),
        .rounding =
            lk_onnx_choice(c, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil"),
        .antialias = lk_onnx_integer(c, "antialias", 0),
        .excludes_outside = lk_onnx_integer(c, "exclude_outside", 0),
        .cubic = lk_onnx_number(c, "cubic_coeff_a", -0.75)};
    if (!read_sizes(c, &r))
        return NULL;
    lk_tensor *y = resize_by_kernel(&r, c->x[0]);
    if (y != LK_NONE)
        return y;
    y = c->x[0];
    for (int axis = 0; y && axis < c->x[0]->shape.ndim; axis++)
        if (r.axis[axis].scale != 1 || r.axis[axis].low != 0 || r.axis[axis].high != 1)
            y = resize_axis(c, &r, y, axis);
    return y;
}
