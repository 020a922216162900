/* SwiGLU as one op: a pass over memory each way, and nothing kept but its inputs. */
#include "lockstep/transformer.h"
#include "src/ops/common.h"

enum { GATE, UP };

static lk_tensor *flat(lk_tensor *tensor) {
    return lk_packed_as(tensor, LK_SHAPE(lk_count(tensor)));
}

static lk_tensor *swiglu_forward(lk_node *node) {
    lk_tensor *gate = node->input[GATE], *up = node->input[UP];
    if (!lk_dtype_is_float(gate->dtype) || gate->dtype != up->dtype ||
        !lk_shape_equal(gate->shape, up->shape))
        return LK_FAIL_NULL(LK_BAD_INPUT,
                            "lk_swiglu: needs floats of one dtype and shape, not %s %s and %s %s",
                            lk_dtype_name(gate->dtype), lk_shape_text(gate->shape).text,
                            lk_dtype_name(up->dtype), lk_shape_text(up->shape).text);
    lk_tensor *y = lk_new(gate->device, gate->shape, gate->dtype);
    return LK_LAUNCH(swiglu, LK_NO_PARAMS, 1, flat(y), flat(gate), flat(up)) == LK_OK ? y : NULL;
}

static lk_status swiglu_backward(lk_node *node, lk_tensor *grad) {
    lk_tensor *gate = node->input[GATE], *up = node->input[UP];
    lk_tensor *dgate = lk_new(gate->device, gate->shape, gate->dtype);
    lk_tensor *dup = lk_new(gate->device, gate->shape, gate->dtype);
    LK_TRY(LK_LAUNCH(swiglu_grad, LK_NO_PARAMS, 2, flat(dgate), flat(dup),
                     flat(lk_packed(grad, gate->dtype)), flat(gate), flat(up)));
    LK_TRY(lk_add_grad(gate, dgate));
    return lk_add_grad(up, dup);
}

static lk_tensor *swiglu_composed(const lk_node *node) {
    return lk_mul(lk_mul(node->input[GATE], lk_sigmoid(node->input[GATE])), node->input[UP]);
}

LK_OP(swiglu_op) = {.name = "swiglu",
                    .forward = swiglu_forward,
                    .backward = swiglu_backward,
                    .inputs = 2,
                    .composed = swiglu_composed};

lk_tensor *lk_swiglu(lk_tensor *gate, lk_tensor *up) {
    return LK_APPLY(&swiglu_op, NULL, gate, up);
}
