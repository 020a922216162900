/* Convolution and pooling. What the kernels lack, such as uneven padding, is composed. */
#include "lockstep/vision.h"
#include "src/onnx/operator.h"

enum { MOST_SETTING = 1 << 20 };
enum { EXPLICIT, SAME_UPPER, SAME_LOWER, VALID };

/* Its arrays are by axis of the tensor, so the first two places are unused. */
typedef struct {
    int ndim, automatic;
    int64_t size[LK_MAX_AXES], stride[LK_MAX_AXES], dilation[LK_MAX_AXES];
    int64_t before[LK_MAX_AXES], after[LK_MAX_AXES];
} window;

/* Part `part` of `parts`, of an attribute with that many values for each spatial axis. It keeps
 * the old values if it is absent. */
static void read_setting(lk_onnx_call *c, const char *name, int part, int parts, int64_t least,
                         int64_t *values) {
    lk_onnx_list list = lk_onnx_integers(c, -1, name);
    int axes = c->x[0]->shape.ndim - 2;
    bool valid = list.count == parts * axes;
    for (int i = 0; valid && i < axes; i++) {
        int64_t value = list.at[part * axes + i];
        if ((valid = value >= least && value <= MOST_SETTING))
            values[2 + i] = value;
    }
    if (list.at && !valid)
        lk_onnx_fail(c, "%s must be %d numbers from %lld to %d", name, parts * axes,
                     (long long)least, MOST_SETTING);
}

/* `weight` is LK_NONE for pooling. */
static bool read_window(lk_onnx_call *c, const lk_tensor *weight, window *w) {
    *w = (window){.ndim = c->x[0]->shape.ndim,
                  .automatic = lk_onnx_choice(c, "auto_pad", "NOTSET SAME_UPPER SAME_LOWER VALID")};
    if (w->ndim < 3 || w->ndim > 5 || (weight != LK_NONE && weight->shape.ndim != w->ndim))
        return lk_onnx_fail(c, "it needs 1 to 3 spatial axes, in the weights too; it has %s",
                            lk_shape_text(c->x[0]->shape).text);
    for (int axis = 2; axis < w->ndim; axis++) {
        w->size[axis] = weight->shape.size[axis];
        w->stride[axis] = w->dilation[axis] = 1;
    }
    read_setting(c, "kernel_shape", 0, 1, 1, w->size);
    read_setting(c, "strides", 0, 1, 1, w->stride);
    read_setting(c, "dilations", 0, 1, 1, w->dilation);
    read_setting(c, "pads", 0, 2, 0, w->before);
    read_setting(c, "pads", 1, 2, 0, w->after);
    for (int axis = 2; axis < w->ndim; axis++)
        if (w->size[axis] < 1 || (weight != LK_NONE && w->size[axis] != weight->shape.size[axis]))
            lk_onnx_fail(c, "its kernel_shape is missing, or is not that of the weights");
    return c->status == LK_OK;
}

static int64_t reach(const window *w, int axis) {
    return (w->size[axis] - 1) * w->dilation[axis] + 1;
}

static void share_padding(window *w, int axis, int64_t total) {
    w->before[axis] = lk_max64(w->automatic == SAME_UPPER ? total / 2 : total - total / 2, 0);
    w->after[axis] = total - w->before[axis];
}

static void pad_to_same(window *w, lk_shape input) {
    for (int axis = 2; axis < w->ndim && w->automatic != EXPLICIT && w->automatic != VALID;
         axis++) {
        int64_t steps = lk_divide_up(input.size[axis], w->stride[axis]) - 1;
        share_padding(w, axis,
                      lk_max64(steps * w->stride[axis] + reach(w, axis) - input.size[axis], 0));
    }
}

static lk_shape spatial(const window *w, const int64_t *values) {
    return (lk_shape){w->ndim - 2, {values[2], values[3], values[4]}};
}

static bool pads_evenly(const window *w) {
    return memcmp(w->before, w->after, sizeof w->before) == 0;
}

static lk_convolution_options options_of(lk_onnx_call *c, const window *w) {
    lk_convolution_options options = LK_CONVOLUTION_OPTIONS;
    options.stride = spatial(w, w->stride);
    options.dilation = spatial(w, w->dilation);
    options.padding = pads_evenly(w) ? spatial(w, w->before) : LK_SCALAR;
    if ((options.groups = lk_onnx_integer(c, "group", 1)) < 1)
        lk_onnx_fail(c, "it cannot have %lld groups", (long long)options.groups);
    return options;
}

lk_tensor *lk_onnx_conv(lk_onnx_call *c) {
    window w;
    if (!read_window(c, c->x[1], &w))
        return NULL;
    pad_to_same(&w, c->x[0]->shape);
    lk_convolution_options options = options_of(c, &w);
    lk_tensor *x =
        pads_evenly(&w) ? c->x[0] : lk_onnx_padded(c->x[0], w.before, w.after, LK_PAD_CONSTANT, 0);
    return lk_convolution(x, c->x[1], c->x[2], &options);
}

/* Its padding is what is cut off the result. */
lk_tensor *lk_onnx_conv_transpose(lk_onnx_call *c) {
    window w;
    if (!read_window(c, c->x[1], &w))
        return NULL;
    int64_t extra[LK_MAX_AXES] = {0}, wanted[LK_MAX_AXES] = {0};
    read_setting(c, "output_padding", 0, 1, 0, extra);
    read_setting(c, "output_shape", 0, 1, 1, wanted);
    for (int axis = 2; axis < w.ndim; axis++) {
        int64_t size = c->x[0]->shape.size[axis];
        if (!wanted[axis] && (w.automatic == SAME_UPPER || w.automatic == SAME_LOWER))
            wanted[axis] = size * w.stride[axis];
        if (wanted[axis])
            share_padding(&w, axis,
                          (size - 1) * w.stride[axis] + reach(&w, axis) + extra[axis] -
                              wanted[axis]);
    }
    lk_convolution_options options = options_of(c, &w);
    if (pads_evenly(&w)) {
        options.output_padding = spatial(&w, extra);
        return lk_transposed_convolution(c->x[0], c->x[1], c->x[2], &options);
    }
    for (int axis = 2; axis < w.ndim; axis++) {
        w.before[axis] = -w.before[axis];
        w.after[axis] = extra[axis] - w.after[axis];
    }
    lk_tensor *y = lk_onnx_padded(lk_transposed_convolution(c->x[0], c->x[1], LK_NONE, &options),
                                  w.before, w.after, LK_PAD_CONSTANT, 0);
    return c->x[2] == LK_NONE ? y : lk_add(y, lk_onnx_trail(c->x[2], w.ndim - 2));
}

lk_tensor *lk_onnx_global_pool(lk_onnx_call *c) {
    lk_tensor *y = c->x[0];
    int ndim = y->shape.ndim;
    if (lk_onnx_is(c->node, "GlobalAveragePool"))
        y = lk_global_average_pool(y);
    while (lk_ndim(y) > 2)
        y = lk_max_axis(y, -1);
    return lk_onnx_trail(y, ndim - 2);
}

/* With ceil_mode a last window may stick out, but not begin in the padding. */
static int64_t count_windows(lk_onnx_call *c, const window *w, int axis, bool rounds_up) {
    int64_t size = c->x[0]->shape.size[axis], stride = w->stride[axis];
    int64_t room = size + w->before[axis] + w->after[axis] - reach(w, axis);
    if (room < 0 || size == 0) {
        lk_onnx_fail(c, "its window does not fit %s", lk_shape_text(c->x[0]->shape).text);
        return 0;
    }
    int64_t steps = rounds_up ? lk_divide_up(room, stride) : room / stride;
    return steps + !(rounds_up && steps * stride >= size + w->before[axis]);
}

/* Each window's places along an axis, and their shares of its mean. A place in the padding has no
 * share, and is replaced by another of the window, which changes no maximum. */
static bool list_windows(lk_onnx_call *c, const window *w, int axis, lk_tensor **places,
                         lk_tensor **shares) {
    int64_t size = c->x[0]->shape.size[axis], taps = w->size[axis];
    int64_t count = count_windows(c, w, axis, lk_onnx_integer(c, "ceil_mode", 0));
    bool counts_padding = lk_onnx_integer(c, "count_include_pad", 0);
    double *place, *share;
    if (!(*places = lk_onnx_table(c, LK_SHAPE(count, taps), &place)) ||
        !(*shares = lk_onnx_table(c, LK_SHAPE(count, taps), &share)))
        return false;
    for (int64_t i = 0; i < count; i++, place += taps, share += taps) {
        int64_t first = i * w->stride[axis] - w->before[axis], divisor = 0, stand_in = 0;
        for (int64_t k = 0, at = first; k < taps; k++, at += w->dilation[axis]) {
            bool inside = at >= 0 && at < size;
            divisor += counts_padding ? at < size + w->after[axis] : inside;
            stand_in = inside ? at : stand_in;
        }
        for (int64_t k = 0, at = first; k < taps; k++, at += w->dilation[axis]) {
            bool inside = at >= 0 && at < size;
            place[k] = (double)(inside ? at : stand_in);
            share[k] = inside ? 1 / (double)divisor : 0;
        }
    }
    return c->status == LK_OK;
}

/* Each element's place in the whole tensor; with `by_columns`, its spatial axes count backward. */
static lk_tensor *number_elements(lk_onnx_call *c, lk_shape shape, bool by_columns) {
    int axes[LK_MAX_AXES] = {0, 1};
    lk_shape stored = shape;
    for (int axis = 2; axis < shape.ndim; axis++) {
        axes[axis] = by_columns ? shape.ndim + 1 - axis : axis;
        stored.size[axis] = shape.size[axes[axis]];
    }
    return lk_permute(lk_reshape(lk_onnx_count(c, 0, 1, lk_shape_count(shape)), stored), axes);
}

/* One axis at a time, and the last first, so that the first of equal maxima wins. */
static lk_tensor *pool_by_axes(lk_onnx_call *c, const window *w, bool averages) {
    lk_tensor *y = c->x[0], *places, *shares;
    if (lk_onnx_wants(c, 1))
        c->y[1] = number_elements(c, y->shape, lk_onnx_integer(c, "storage_order", 0));
    for (int axis = w->ndim - 1; axis >= 2; axis--) {
        if (!list_windows(c, w, axis, &places, &shares))
            return NULL;
        if (averages) {
            y = lk_onnx_resample(c, y, axis, places, shares);
            continue;
        }
        places = lk_onnx_upload(c, places, LK_I32);
        y = lk_take(y, axis, places);
        if (lk_onnx_wants(c, 1)) {
            lk_tensor *best = lk_unsqueeze(lk_argmax(y, axis + 1), axis + 1);
            c->y[1] =
                lk_squeeze(lk_gather(lk_take(c->y[1], axis, places), axis + 1, best), axis + 1);
        }
        y = lk_max_axis(y, axis + 1);
    }
    return y;
}

lk_tensor *lk_onnx_pool(lk_onnx_call *c) {
    window w;
    if (!read_window(c, LK_NONE, &w))
        return NULL;
    pad_to_same(&w, c->x[0]->shape);
    bool averages = lk_onnx_is(c->node, "AveragePool");
    bool plain = pads_evenly(&w) && !lk_onnx_wants(c, 1) && lk_dtype_is_float(c->x[0]->dtype);
    for (int axis = 2; axis < w.ndim; axis++)
        plain &= w.dilation[axis] == 1 && w.before[axis] <= w.size[axis] / 2 &&
                 (!averages || w.before[axis] == 0 || lk_onnx_integer(c, "count_include_pad", 0)) &&
                 count_windows(c, &w, axis, lk_onnx_integer(c, "ceil_mode", 0)) ==
                     count_windows(c, &w, axis, false);
    if (!plain)
        return pool_by_axes(c, &w, averages);
    return (averages ? lk_average_pool : lk_max_pool)(c->x[0], spatial(&w, w.size),
                                                      spatial(&w, w.stride), spatial(&w, w.before));
}
