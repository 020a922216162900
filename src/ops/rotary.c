/* Rotary positions. The gradient is the same turn backwards, so nothing large is kept for it. */
#include "kernels/calls/transformer.h"
#include "lockstep/transformer.h"
#include "src/ops/common.h"

enum { X, FREQUENCIES, POSITIONS };

static lk_status check_rotary(const lk_node *node) {
    const lk_tensor *x = node->input[X], *frequencies = node->input[FREQUENCIES];
    if (!lk_dtype_is_float(x->dtype) || x->shape.ndim != 4 || lk_size(x, 3) % 2 != 0)
        return lk_fail(LK_BAD_INPUT,
                       "lk_rotary: needs floats [batch, time, heads, an even size], not %s %s",
                       lk_dtype_name(x->dtype), lk_shape_text(x->shape).text);
    if (!lk_shape_equal(frequencies->shape, LK_SHAPE(lk_size(x, 3) / 2)))
        return lk_fail(LK_BAD_INPUT, "lk_rotary: frequencies %s are not half a head of %s",
                       lk_shape_text(frequencies->shape).text, lk_shape_text(x->shape).text);
    if (frequencies->requires_grad)
        return lk_fail(LK_BAD_INPUT, "lk_rotary: the frequencies cannot be learnt");
    return LK_OK;
}

/* `values` has the shape of x. */
static lk_tensor *turn(const lk_node *node, lk_tensor *values, bool back) {
    lk_tensor *positions = node->input[POSITIONS];
    lk_shape tokens = LK_SHAPE(lk_size(values, 0), lk_size(values, 1));
    if (positions != LK_NONE) {
        if (!(positions = lk_as_indices(node, "positions", positions)))
            return NULL;
        if (!(positions = lk_broadcast_view(positions, tokens)))
            return LK_FAIL_NULL(LK_BAD_INPUT, "lk_rotary: positions %s do not broadcast to %s",
                                lk_shape_text(node->input[POSITIONS]->shape).text,
                                lk_shape_text(tokens).text);
    }
    lk_tensor *y = lk_new(values->device, values->shape, values->dtype);
    lk_status status =
        LK_LAUNCH(rotary, &(lk_rotary_params){back}, 1, y, lk_packed(values, values->dtype),
                  lk_packed(node->input[FREQUENCIES], lk_compute_dtype(values->dtype)), positions);
    return status == LK_OK ? y : NULL;
}

static lk_tensor *rotary_forward(lk_node *node) {
    return check_rotary(node) == LK_OK ? turn(node, node->input[X], false) : NULL;
}

static lk_status rotary_backward(lk_node *node, lk_tensor *grad) {
    return lk_add_grad(node->input[X], turn(node, grad, true));
}

LK_OP(rotary_op) = {.name = "rotary",
                    .forward = rotary_forward,
                    .backward = rotary_backward,
                    .inputs = 3,
                    .optional_inputs = 1 << POSITIONS,
                    .factors = 1 << X};

lk_tensor *lk_rotary(lk_tensor *x, lk_tensor *frequencies, lk_tensor *positions) {
    return LK_APPLY(&rotary_op, NULL, x, frequencies, positions);
}
