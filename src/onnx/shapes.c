/* The operators that make constants, or give elements another shape or place. */
#include "lockstep/vision.h"
#include "src/core/program.h"
#include "src/onnx/operator.h"

static int ndim_of(const lk_onnx_call *c) {
    return c->x[0]->shape.ndim;
}

static lk_tensor *fitting(lk_onnx_call *c, lk_shape shape, lk_tensor *x) {
    return lk_onnx_shape_fits(shape)
               ? x
               : lk_onnx_fail(c, "%s is no shape, or too large", lk_shape_text(shape).text);
}

static lk_tensor *reshaped(lk_onnx_call *c, lk_tensor *x, lk_shape shape) {
    return x && lk_shape_equal(x->shape, shape) ? x : lk_reshape(fitting(c, shape, x), shape);
}

static lk_tensor *expanded(lk_onnx_call *c, lk_tensor *x, lk_shape shape) {
    return x && lk_shape_equal(x->shape, shape) ? x : lk_broadcast_to(fitting(c, shape, x), shape);
}

lk_tensor *lk_onnx_concat(lk_onnx_call *c) {
    int axis = lk_onnx_axis(c, lk_onnx_integer(c, "axis", INT32_MAX), ndim_of(c));
    return lk_concat(c->x, c->node->inputs, axis);
}

static lk_tensor *array_of(lk_onnx_call *c, const lk_onnx_attribute *a) {
    if (!a->array)
        return lk_onnx_fail(c, "its value must be a tensor");
    lk_program *paused = lk_record_into(NULL);
    lk_tensor *host = lk_onnx_read_array(c->graph, a->array);
    lk_record_into(paused);
    return lk_onnx_upload(c, host, lk_dtype_of(host));
}

lk_tensor *lk_onnx_constant(lk_onnx_call *c) {
    const lk_onnx_attribute *a = c->node->source->attribute;
    if (c->node->source->attributes != 1)
        return lk_onnx_fail(c, "it must have one value");
    if (!a->numbers && !a->integers)
        return array_of(c, a);
    lk_shape shape = a->is_list ? LK_SHAPE((int64_t)a->count) : LK_SCALAR;
    return a->numbers ? lk_new_from_host(c->device, shape, LK_F32, a->numbers)
                      : lk_new_from_host(c->device, shape, LK_I64, a->integers);
}

lk_tensor *lk_onnx_constant_of_shape(lk_onnx_call *c) {
    const lk_onnx_attribute *a = lk_onnx_find_attribute(c->node->source, "value");
    lk_tensor *value = a ? lk_reshape(array_of(c, a), LK_SCALAR) : lk_onnx_scalar(c, LK_F32, 0);
    return expanded(c, value, lk_onnx_as_shape(c, lk_onnx_integers(c, 0, NULL)));
}

/* 0 after a failure. */
static int64_t block_size(lk_onnx_call *c, bool of_channels) {
    int64_t block = lk_onnx_integer(c, "blocksize", 0);
    const int64_t *size = c->x[0]->shape.size;
    if (ndim_of(c) == 4 && block > 0 && block <= UINT16_MAX &&
        (of_channels ? size[1] % (block * block) : size[2] % block + size[3] % block) == 0)
        return block;
    lk_onnx_fail(c, "%s has no blocks of %lld", lk_shape_text(c->x[0]->shape).text,
                 (long long)block);
    return 0;
}

lk_tensor *lk_onnx_depth_to_space(lk_onnx_call *c) {
    int64_t b = block_size(c, true), *s = c->x[0]->shape.size;
    if (b == 0)
        return NULL;
    int64_t depth = s[1] / (b * b);
    lk_tensor *y = lk_onnx_choice(c, "mode", "DCR CRD")
                       ? lk_permute(lk_reshape(c->x[0], LK_SHAPE(s[0], depth, b, b, s[2], s[3])),
                                    (int[]){0, 1, 4, 2, 5, 3})
                       : lk_permute(lk_reshape(c->x[0], LK_SHAPE(s[0], b, b, depth, s[2], s[3])),
                                    (int[]){0, 3, 4, 1, 5, 2});
    return lk_reshape(y, LK_SHAPE(s[0], depth, s[2] * b, s[3] * b));
}

lk_tensor *lk_onnx_space_to_depth(lk_onnx_call *c) {
    int64_t b = block_size(c, false), *s = c->x[0]->shape.size;
    if (b == 0)
        return NULL;
    lk_tensor *y = lk_reshape(c->x[0], LK_SHAPE(s[0], s[1], s[2] / b, b, s[3] / b, b));
    return lk_reshape(lk_permute(y, (int[]){0, 3, 5, 1, 2, 4}),
                      LK_SHAPE(s[0], s[1] * b * b, s[2] / b, s[3] / b));
}

lk_tensor *lk_onnx_expand(lk_onnx_call *c) {
    lk_shape shape = lk_onnx_as_shape(c, lk_onnx_integers(c, 1, NULL));
    if (!fitting(c, shape, c->x[0]) || lk_broadcast_shapes("Expand", c->x[0]->shape, shape, &shape))
        return NULL;
    return expanded(c, c->x[0], shape);
}

lk_tensor *lk_onnx_flatten(lk_onnx_call *c) {
    lk_shape shape = c->x[0]->shape;
    int64_t given = lk_onnx_integer(c, "axis", 1);
    int axis = given == shape.ndim ? shape.ndim : lk_onnx_axis(c, given, shape.ndim);
    return reshaped(c, c->x[0],
                    LK_SHAPE(lk_onnx_span(shape, 0, axis), lk_onnx_span(shape, axis, shape.ndim)));
}

lk_tensor *lk_onnx_padded(lk_tensor *x, const int64_t *before, const int64_t *after, int mode,
                          double value) {
    lk_shape front = {0}, back = {0};
    for (int axis = 0, ndim = lk_ndim(x); axis < ndim; axis++) {
        if (before[axis] < 0 || after[axis] < 0)
            x = lk_slice(x, axis, lk_max64(-before[axis], 0),
                         after[axis] < 0 ? after[axis] : LK_TO_END);
        if (front.ndim == 0 && before[axis] <= 0 && after[axis] <= 0)
            continue;
        front.size[front.ndim++] = lk_max64(before[axis], 0);
        back.size[back.ndim++] = lk_max64(after[axis], 0);
    }
    return front.ndim > 0 ? lk_pad(x, front, back, (lk_pad_mode)mode, value) : x;
}

lk_tensor *lk_onnx_pad(lk_onnx_call *c) {
    lk_onnx_list pads = lk_onnx_integers(c, 1, "pads"), axes = lk_onnx_integers(c, 3, NULL);
    int64_t count = axes.at ? axes.count : ndim_of(c), ends[2][LK_MAX_AXES] = {{0}};
    lk_onnx_axes(c, axes, ndim_of(c));
    if (pads.count != 2 * count)
        return lk_onnx_fail(c, "it has %lld pads for %lld axes", (long long)pads.count,
                            (long long)count);
    for (int64_t i = 0; i < pads.count; i++) {
        if (pads.at[i] < -INT32_MAX || pads.at[i] > INT32_MAX)
            return lk_onnx_fail(c, "it cannot pad by %lld", (long long)pads.at[i]);
        ends[i / count][lk_onnx_axis(c, axes.at ? axes.at[i % count] : i % count, ndim_of(c))] =
            pads.at[i];
    }
    int mode = lk_onnx_choice(c, "mode", "constant wrap reflect edge"); /* as in lk_pad_mode */
    return lk_onnx_padded(c->x[0], ends[0], ends[1], mode,
                          lk_onnx_one_number(c, 2, lk_onnx_number(c, "value", 0)));
}

lk_tensor *lk_onnx_range(lk_onnx_call *c) {
    double start = lk_onnx_one_number(c, 0, 0), step = lk_onnx_one_number(c, 2, 1);
    double count = ceil((lk_onnx_one_number(c, 1, 0) - start) / step);
    if (!isfinite(count) || count > INT32_MAX || fmax(fabs(start), fabs(step)) > 0x1p53)
        return lk_onnx_fail(c, "it cannot count %g steps of %g from %g", count, step, start);
    int64_t length = (int64_t)fmax(count, 0);
    lk_dtype dtype = (lk_dtype)lk_onnx_dtype(c->result->type);
    if (!lk_dtype_is_float(dtype))
        return lk_onnx_count(c, (int64_t)start, (int64_t)step, length);
    lk_tensor *steps = lk_cast(lk_onnx_count(c, 0, 1, length), lk_compute_dtype(dtype));
    return lk_add_scalar(lk_mul_scalar(steps, step), start);
}

lk_shape lk_onnx_reshaped(lk_onnx_call *c, lk_shape input) {
    if (lk_shape_count(input) == 0 && lk_onnx_empty_shape(c))
        return *lk_onnx_empty_shape(c);
    lk_shape shape = lk_onnx_as_shape(c, lk_onnx_integers(c, 1, NULL)), asked = shape;
    int open = -1;
    for (int axis = 0; axis < shape.ndim; axis++) {
        if (shape.size[axis] == 0 && axis < input.ndim && !lk_onnx_integer(c, "allowzero", 0))
            shape.size[axis] = input.size[axis];
        if (shape.size[axis] == -1 && open < 0)
            shape.size[open = axis] = 1;
    }
    int64_t others = lk_shape_count(shape);
    if (open >= 0)
        shape.size[open] = others > 0 ? lk_shape_count(input) / others : -1;
    if (lk_shape_count(shape) == lk_shape_count(input) && lk_onnx_shape_fits(shape))
        return shape;
    lk_onnx_fail(c, "it cannot turn %s into %s", lk_shape_text(input).text,
                 lk_shape_text(asked).text);
    return input;
}

lk_tensor *lk_onnx_reshape(lk_onnx_call *c) {
    return reshaped(c, c->x[0], lk_onnx_reshaped(c, c->x[0]->shape));
}

/* Counted from the end if it is negative, and then brought into [low, high]. */
static int64_t clamped(int64_t place, int64_t size, int64_t low, int64_t high) {
    return lk_max64(low, lk_min64(place < 0 ? place + size : place, high));
}

lk_tensor *lk_onnx_shape(lk_onnx_call *c) {
    lk_shape shape = lk_onnx_shape_of(c, c->node->input[0]);
    int64_t start = clamped(lk_onnx_integer(c, "start", 0), shape.ndim, 0, shape.ndim);
    int64_t end = clamped(lk_onnx_integer(c, "end", shape.ndim), shape.ndim, start, shape.ndim);
    return lk_new_from_host(c->device, LK_SHAPE(end - start), LK_I64, shape.size + start);
}

lk_tensor *lk_onnx_size(lk_onnx_call *c) {
    int64_t count = lk_shape_count(lk_onnx_shape_of(c, c->node->input[0]));
    return lk_new_from_host(c->device, LK_SCALAR, LK_I64, &count);
}

static lk_tensor *slice_axis(lk_onnx_call *c, lk_tensor *x, int axis, int64_t start, int64_t end,
                             int64_t step) {
    int64_t size = x->shape.size[axis];
    step = lk_max64(-INT32_MAX, lk_min64(step, INT32_MAX));
    if (step == 0)
        return lk_onnx_fail(c, "a step cannot be 0");
    start = clamped(start, size, 0, size - (step < 0));
    end = step > 0 ? clamped(end, size, start, size) : clamped(end, size, -1, start);
    if (step == 1 || size == 0)
        return end - start == size || size == 0 ? x : lk_slice(x, axis, start, end);
    int64_t count = step > 0 ? lk_divide_up(end - start, step) : lk_divide_up(start - end, -step);
    return lk_take(x, axis, lk_onnx_count(c, start, step, count));
}

lk_tensor *lk_onnx_slice(lk_onnx_call *c) {
    lk_onnx_list starts = lk_onnx_integers(c, 1, "starts"), ends = lk_onnx_integers(c, 2, "ends");
    lk_onnx_list axes = lk_onnx_integers(c, 3, "axes"), steps = lk_onnx_integers(c, 4, NULL);
    lk_onnx_axes(c, axes, ndim_of(c));
    if (ends.count != starts.count || (axes.at && axes.count != starts.count) ||
        (steps.at && steps.count != starts.count))
        return lk_onnx_fail(c, "its starts, ends, axes and steps differ in number");
    lk_tensor *y = c->x[0];
    for (int64_t i = 0; y && i < starts.count && c->status == LK_OK; i++)
        y = slice_axis(c, y, lk_onnx_axis(c, axes.at ? axes.at[i] : i, ndim_of(c)), starts.at[i],
                       ends.at[i], steps.at ? steps.at[i] : 1);
    return y;
}

static bool check_parts(lk_onnx_call *c, lk_onnx_list parts, int64_t size) {
    int64_t left = size;
    for (int64_t i = 0; i < parts.count && left >= 0; i++)
        left = parts.at[i] < 0 ? -1 : left - parts.at[i];
    if (left != 0)
        lk_onnx_fail(c, "its parts do not add up to %lld", (long long)size);
    return c->status == LK_OK;
}

lk_tensor *lk_onnx_split(lk_onnx_call *c) {
    int axis = lk_onnx_axis(c, lk_onnx_integer(c, "axis", 0), ndim_of(c)), count = c->node->outputs;
    int64_t size = c->x[0]->shape.size[axis], start = 0;
    lk_onnx_list parts = lk_onnx_integers(c, 1, "split");
    if ((parts.at ? parts.count : lk_onnx_integer(c, "num_outputs", count)) != count)
        return lk_onnx_fail(c, "it does not have a part for each of its %d outputs", count);
    if (parts.at && !check_parts(c, parts, size))
        return NULL;
    for (int i = 0; i < count; i++) {
        int64_t end = lk_min64(size, start + (parts.at ? parts.at[i] : lk_divide_up(size, count)));
        c->y[i] = lk_slice(c->x[0], axis, start, end);
        start = end;
    }
    return c->y[0];
}

/* SplitToSequence hands its input on whole, and the part is cut here. */
lk_tensor *lk_onnx_sequence_at(lk_onnx_call *c) {
    int64_t position = lk_onnx_one_integer(c, 1, 0);
    const lk_onnx_node *own = c->node, *split = c->node = own->input[0]->producer;
    int axis = lk_onnx_axis(c, lk_onnx_integer(c, "axis", 0), ndim_of(c));
    lk_onnx_list parts = lk_onnx_integers(c, 1, NULL);
    bool drops_axis = !parts.at && !lk_onnx_integer(c, "keepdims", 1);
    c->node = own;
    bool listed = parts.at && lk_onnx_shape_of(c, split->input[1]).ndim > 0;
    int64_t size = c->x[0]->shape.size[axis], each = parts.at && !listed ? parts.at[0] : 1;
    if (listed ? !check_parts(c, parts, size) : each < 1)
        return lk_onnx_fail(c, "its sequence has parts of %lld", (long long)each);
    int64_t count = listed ? parts.count : lk_divide_up(size, each);
    if (position < -count || position >= count)
        return lk_onnx_fail(c, "there is no part %lld among %lld", (long long)position,
                            (long long)count);
    position += position < 0 ? count : 0;
    int64_t start = listed ? 0 : position * each;
    for (int64_t i = 0; listed && i < position; i++)
        start += parts.at[i];
    int64_t length = listed ? parts.at[position] : lk_min64(each, size - start);
    lk_tensor *y = lk_slice(c->x[0], axis, start, start + length);
    return drops_axis ? lk_squeeze(y, axis) : y;
}

lk_tensor *lk_onnx_squeeze(lk_onnx_call *c) {
    lk_onnx_list given = lk_onnx_integers(c, 1, "axes");
    unsigned axes = lk_onnx_axes(c, given, ndim_of(c));
    lk_tensor *y = c->x[0];
    for (int axis = ndim_of(c) - 1; axis >= 0; axis--)
        if (given.at ? axes >> axis & 1 : c->x[0]->shape.size[axis] == 1)
            y = lk_squeeze(y, axis);
    return y;
}

lk_tensor *lk_onnx_unsqueeze(lk_onnx_call *c) {
    lk_onnx_list given = lk_onnx_integers(c, 1, "axes");
    if (ndim_of(c) + given.count > LK_MAX_AXES)
        return lk_onnx_fail(c, "it gives more axes than the limit of %d", LK_MAX_AXES);
    unsigned axes = lk_onnx_axes(c, given, ndim_of(c) + (int)given.count);
    lk_tensor *y = c->x[0];
    for (int axis = 0; axis < LK_MAX_AXES; axis++)
        y = axes >> axis & 1 ? lk_unsqueeze(y, axis) : y;
    return y;
}

lk_tensor *lk_onnx_tile(lk_onnx_call *c) {
    lk_shape repeats = lk_onnx_as_shape(c, lk_onnx_integers(c, 1, NULL));
    if (repeats.ndim != ndim_of(c))
        return lk_onnx_fail(c, "it has %d repeats for %d axes", repeats.ndim, ndim_of(c));
    lk_tensor *y = fitting(c, repeats, c->x[0]);
    for (int axis = 0; y && axis < repeats.ndim; axis++) {
        lk_shape shape = y->shape;
        int64_t outer = lk_onnx_span(shape, 0, axis), inner = lk_onnx_span(shape, axis, shape.ndim);
        shape.size[axis] *= repeats.size[axis];
        if (y->shape.size[axis] != 1 && repeats.size[axis] != 1)
            y = reshaped(c,
                         lk_broadcast_to(lk_reshape(y, LK_SHAPE(outer, 1, inner)),
                                         LK_SHAPE(outer, repeats.size[axis], inner)),
                         shape);
        y = expanded(c, y, shape);
    }
    return y;
}

lk_tensor *lk_onnx_transpose(lk_onnx_call *c) {
    lk_onnx_list order = lk_onnx_integers(c, -1, "perm");
    int axes[LK_MAX_AXES], ndim = ndim_of(c);
    if (order.at && order.count != ndim)
        return lk_onnx_fail(c, "it orders %lld axes of %d", (long long)order.count, ndim);
    for (int i = 0; i < ndim; i++)
        axes[i] = order.at ? lk_onnx_axis(c, order.at[i], ndim) : ndim - 1 - i;
    return lk_permute(c->x[0], axes);
}
