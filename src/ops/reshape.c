/* Ops that give the same elements another shape. */
#include "src/ops/common.h"

static lk_status restore_shape(lk_node *node, lk_tensor *grad) {
    return lk_add_grad(node->input[0], lk_packed_as(grad, node->input[0]->shape));
}

/* integer: the number of axes, then their sizes. */
static lk_tensor *reshape_forward(lk_node *node) {
    lk_tensor *x = node->input[0];
    lk_shape asked = lk_shape_attribute(node), shape = asked;
    for (int axis = 0; axis < shape.ndim; axis++) {
        if (shape.size[axis] != -1)
            continue;
        shape.size[axis] = 1;
        int64_t others = lk_shape_count(shape);
        shape.size[axis] = others > 0 ? lk_count(x) / others : -1;
        break;
    }
    if (lk_shape_count(shape) != lk_count(x))
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_reshape: cannot turn %s into %s",
                            lk_shape_text(x->shape).text, lk_shape_text(asked).text);
    return lk_packed_as(x, shape);
}

LK_OP(reshape_op) = {.name = "reshape",
                     .forward = reshape_forward,
                     .backward = restore_shape,
                     .inputs = 1,
                     .moves_axes = LK_RESHAPES,
                     .factors = 1};

lk_tensor *lk_reshape(lk_tensor *x, lk_shape shape) {
    lk_attributes attributes = lk_shape_attributes(shape);
    return LK_APPLY(&reshape_op, &attributes, x);
}

static lk_tensor *flatten_forward(lk_node *node) {
    lk_tensor *x = node->input[0];
    if (lk_resolve_axis("lk_flatten", x, 0) < 0)
        return NULL;
    lk_shape row = x->shape;
    row.size[0] = 1;
    return lk_packed_as(x, LK_SHAPE(x->shape.size[0], lk_shape_count(row)));
}

LK_OP(flatten_op) = {.name = "flatten",
                     .forward = flatten_forward,
                     .backward = restore_shape,
                     .inputs = 1,
                     .moves_axes = LK_RESHAPES,
                     .factors = 1};

lk_tensor *lk_flatten(lk_tensor *x) {
    return LK_APPLY(&flatten_op, NULL, x);
}
