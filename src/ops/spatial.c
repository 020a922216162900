#include "src/ops/spatial.h"

static int64_t places_of(lk_shape shape) {
    shape.size[0] = shape.size[1] = 1;
    return lk_shape_count(shape);
}

lk_tensor *lk_channels_last(lk_tensor *x, lk_dtype dtype) {
    if (!x)
        return NULL;
    lk_shape moved = x->shape;
    int64_t strides[LK_MAX_AXES] = {x->stride[0]};
    for (int axis = 1; axis < moved.ndim; axis++) {
        int from = axis + 1 < moved.ndim ? axis + 1 : 1;
        moved.size[axis] = x->shape.size[from];
        strides[axis] = x->stride[from];
    }
    return lk_packed_as(lk_packed(lk_strided(x, moved, strides, 0), dtype),
                        LK_SHAPE(x->shape.size[0], places_of(x->shape), x->shape.size[1]));
}

lk_tensor *lk_new_channels_last(lk_device *device, lk_shape shape, lk_dtype dtype) {
    return lk_new(device, LK_SHAPE(shape.size[0], places_of(shape), shape.size[1]), dtype);
}

lk_tensor *lk_channels_first(lk_tensor *packed, lk_shape shape) {
    int64_t strides[LK_MAX_AXES] = {[1] = 1}, stride = lk_max64(shape.size[1], 1);
    for (int axis = shape.ndim - 1; axis > 1; axis--) {
        strides[axis] = stride;
        stride *= lk_max64(shape.size[axis], 1);
    }
    strides[0] = stride;
    return lk_strided(packed, shape, strides, 0);
}

lk_status lk_check_spatial(const char *call, const lk_tensor *x) {
    LK_TRY(lk_check_values(x));
    if (!lk_dtype_is_float(x->dtype))
        return lk_fail(LK_BAD_INPUT, "%s: needs floats, not %s", call, lk_dtype_name(x->dtype));
    if (x->shape.ndim < 3 || x->shape.ndim > 2 + LK_SPATIAL_AXES)
        return lk_fail(LK_BAD_INPUT,
                       "%s: input %s is not [rows, channels] followed by one to three spatial axes",
                       call, lk_shape_text(x->shape).text);
    if (x->shape.size[1] < 1 || places_of(x->shape) < 1)
        return lk_fail(LK_BAD_INPUT, "%s: the rows of input %s are empty", call,
                       lk_shape_text(x->shape).text);
    return LK_OK;
}

lk_status lk_spread_setting(const char *call, const char *name, lk_shape setting,
                            const lk_tensor *x, const int64_t *fallback, int64_t *attributes) {
    LK_TRY(lk_check_spatial(call, x));
    int axes = x->shape.ndim - 2;
    bool absent = setting.ndim == 0 && fallback;
    if (!absent && setting.ndim != 1 && setting.ndim != axes)
        return lk_fail(LK_BAD_INPUT,
                       "%s: the %s has %d numbers; give one, or one for each spatial axis of %s",
                       call, name, setting.ndim, lk_shape_text(x->shape).text);
    for (int axis = 0; axis < axes; axis++)
        attributes[axis] = absent ? fallback[axis] : setting.size[setting.ndim == 1 ? 0 : axis];
    return LK_OK;
}

static lk_status check_range(const char *call, const char *name, int64_t value, int64_t least) {
    if (value >= least && value <= INT32_MAX)
        return LK_OK;
    return lk_fail(LK_BAD_INPUT, "%s: the %s is %lld, but must be from %lld to %d", call, name,
                   (long long)value, (long long)least, INT32_MAX);
}

static lk_status check_axis(const char *call, int64_t in, lk_window_settings settings, int axis) {
    LK_TRY(check_range(call, "window's size", settings.size[axis], 1));
    LK_TRY(check_range(call, "stride", settings.stride[axis], 1));
    LK_TRY(check_range(call, "padding", settings.padding[axis], 0));
    LK_TRY(check_range(call, "dilation", settings.dilation[axis], 1));
    return check_range(call, "size of a spatial axis", in, 1);
}

static bool volume_fits(const int32_t sizes[LK_SPATIAL_AXES]) {
    return (double)sizes[0] * sizes[1] * sizes[2] <= INT32_MAX;
}

lk_status lk_plan_window(const char *call, lk_shape input, lk_window_settings settings,
                         lk_window *window, lk_shape *output) {
    *window = (lk_window){{1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {0, 0, 0}, {1, 1, 1}};
    *output = input;
    int axes = input.ndim - 2;
    for (int axis = 0; axis < axes; axis++) {
        int64_t in = input.size[2 + axis], size = settings.size[axis];
        int64_t stride = settings.stride[axis], padding = settings.padding[axis];
        int64_t dilation = settings.dilation[axis];
        LK_TRY(check_axis(call, in, settings, axis));
        int64_t padded = in + 2 * padding, span = (size - 1) * dilation + 1;
        LK_TRY(check_range(call, "padded size of a spatial axis", padded, 1));
        if (span > padded)
            return lk_fail(LK_BAD_INPUT,
                           "%s: the window spans %lld, but axis %d of input %s has %lld with its "
                           "padding",
                           call, (long long)span, 2 + axis, lk_shape_text(input).text,
                           (long long)padded);
        int slot = LK_SPATIAL_AXES - axes + axis;
        output->size[2 + axis] = (padded - span) / stride + 1;
        window->in[slot] = (int32_t)in;
        window->out[slot] = (int32_t)output->size[2 + axis];
        window->size[slot] = (int32_t)size;
        window->stride[slot] = (int32_t)stride;
        window->padding[slot] = (int32_t)padding;
        window->dilation[slot] = (int32_t)dilation;
    }
    if (!volume_fits(window->in) || !volume_fits(window->out) || !volume_fits(window->size))
        return lk_fail(LK_BAD_INPUT, "%s: from %s to %s, a channel has more than %d elements", call,
                       lk_shape_text(input).text, lk_shape_text(*output).text, INT32_MAX);
    return LK_OK;
}

lk_status lk_plan_transposed_window(const char *call, lk_shape input, lk_window_settings settings,
                                    const int64_t *extra, lk_window *window, lk_shape *output) {
    *output = input;
    for (int axis = 0; axis < input.ndim - 2; axis++) {
        int64_t in = input.size[2 + axis], stride = settings.stride[axis];
        LK_TRY(check_axis(call, in, settings, axis));
        if (extra[axis] < 0 || extra[axis] >= stride)
            return lk_fail(LK_BAD_INPUT,
                           "%s: the output padding is %lld, but must be from 0 to the stride less "
                           "one, %lld",
                           call, (long long)extra[axis], (long long)(stride - 1));
        int64_t span = (settings.size[axis] - 1) * settings.dilation[axis] + 1;
        output->size[2 + axis] =
            (in - 1) * stride + span + extra[axis] - 2 * settings.padding[axis];
        LK_TRY(check_range(call, "size of the result's axis", output->size[2 + axis], 1));
    }
    return lk_plan_window(call, *output, settings, window, &input);
}
