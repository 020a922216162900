/* Resizing by interpolation, one spatial axis at a time. */
#include "kernels/calls/resample.h"
#include "lockstep/vision.h"
#include "src/ops/common.h"
#include "src/ops/spatial.h"

/* The integer attributes: a size for each spatial axis, or for upsampling a factor; the mode. */
enum { SIZES = 0, MODE = 3 };
enum { LONGEST_AXIS = 1 << 30 }; /* so that a product of two sizes fits with room to spare */

static const lk_op upsample_op;

static lk_status plan(const lk_node *node, lk_shape *output) {
    lk_text call = lk_call_name(node);
    const int64_t *given = node->attributes.integer;
    LK_TRY(lk_check_spatial(call.text, node->input[0]));
    if (given[MODE] < LK_RESIZE_NEAREST || given[MODE] > LK_RESIZE_CORNERS)
        return lk_fail(LK_BAD_INPUT, "%s: %lld is no mode", call.text, (long long)given[MODE]);
    lk_shape input = *output = node->input[0]->shape;
    for (int axis = 2; axis < input.ndim; axis++) {
        int64_t asked = given[SIZES + axis - 2];
        int64_t unit = node->op == &upsample_op ? input.size[axis] : 1;
        if (asked < 1 || asked > LONGEST_AXIS / unit || input.size[axis] > LONGEST_AXIS)
            return lk_fail(LK_BAD_INPUT, "%s: cannot resize axis %d of %s %s %lld", call.text, axis,
                           lk_shape_text(input).text, node->op == &upsample_op ? "by" : "to",
                           (long long)asked);
        output->size[axis] = asked * unit;
    }
    return LK_OK;
}

static lk_resampling resampling_for(lk_resize_mode mode, int64_t n, int64_t m) {
    if (mode == LK_RESIZE_LINEAR)
        return (lk_resampling){2 * n, n - m, 2 * m, n, m, true};
    if (mode == LK_RESIZE_CORNERS)
        return (lk_resampling){n - 1, 0, lk_max64(m - 1, 1), n, m, true};
    return (lk_resampling){n, 0, m, n, m, false};
}

/* Gives x the shape `to`. Going `backward` it retraces the steps of the way from there. */
static lk_tensor *resized(const lk_node *node, lk_tensor *x, lk_shape to, bool backward) {
    lk_resize_mode mode = (lk_resize_mode)node->attributes.integer[MODE];
    lk_shape shape = x->shape;
    x = lk_channels_last(x, x->dtype);
    for (int i = 0; x && i < to.ndim - 2; i++) {
        int axis = backward ? 2 + i : to.ndim - 1 - i;
        int64_t old = shape.size[axis], size = to.size[axis];
        if (old == size)
            continue;
        lk_shape rest = shape;
        rest.size[1] = 1;
        lk_shape three = lk_around_axis(rest, axis);
        three.size[2] *= shape.size[1]; /* the channels are last */
        lk_tensor *y = lk_new(x->device, LK_SHAPE(three.size[0], size, three.size[2]), x->dtype);
        lk_resampling params = resampling_for(mode, backward ? size : old, backward ? old : size);
        lk_status status = lk_launch(backward ? "resample_grad" : "resample", &params,
                                     sizeof params, 1, LK_TENSORS(y, lk_packed_as(x, three)));
        x = status == LK_OK ? y : NULL;
        shape.size[axis] = size;
    }
    return lk_channels_first(x, to);
}

static lk_tensor *resize_forward(lk_node *node) {
    lk_shape shape;
    return plan(node, &shape) == LK_OK ? resized(node, node->input[0], shape, false) : NULL;
}

static lk_status resize_backward(lk_node *node, lk_tensor *grad) {
    return lk_add_grad(node->input[0], resized(node, grad, node->input[0]->shape, true));
}

#define RESIZE_OP(identifier, call)                                                                \
    LK_OP(identifier) = {.name = (call),                                                           \
                         .forward = resize_forward,                                                \
                         .backward = resize_backward,                                              \
                         .inputs = 1,                                                              \
                         .factors = 1}
RESIZE_OP(resize_op, "resize");
RESIZE_OP(upsample_op, "upsample_linear");

lk_tensor *lk_resize(lk_tensor *x, lk_shape size, lk_resize_mode mode) {
    lk_attributes attributes = {.integer = {[MODE] = mode}};
    if (lk_spread_setting("lk_resize", "size", size, x, NULL, attributes.integer + SIZES))
        return NULL;
    return LK_APPLY(&resize_op, &attributes, x);
}

lk_tensor *lk_upsample_linear(lk_tensor *x, lk_shape factor) {
    lk_attributes attributes = {.integer = {[MODE] = LK_RESIZE_LINEAR}};
    if (lk_spread_setting("lk_upsample_linear", "factor", factor, x, NULL,
                          attributes.integer + SIZES))
        return NULL;
    return LK_APPLY(&upsample_op, &attributes, x);
}
