#include "src/ops/common.h"

#include <string.h>

lk_attributes lk_shape_attributes(lk_shape shape) {
    lk_attributes attributes = {.integer = {shape.ndim}};
    for (int axis = 0; axis < shape.ndim && axis < LK_MAX_AXES; axis++)
        attributes.integer[1 + axis] = shape.size[axis];
    return attributes;
}

lk_shape lk_shape_attribute(const lk_node *node) {
    const int64_t *given = node->attributes.integer;
    lk_shape shape = {.ndim = given[0] < 0 || given[0] > LK_MAX_AXES ? -1 : (int)given[0]};
    memcpy(shape.size, given + 1, sizeof shape.size);
    return shape;
}

lk_status lk_dtype_attribute(const lk_node *node, int index, lk_dtype *dtype) {
    int64_t given = node->attributes.integer[index];
    *dtype = (lk_dtype)given;
    if (given < LK_I8 || given > LK_F16)
        return lk_fail(LK_BAD_INPUT, "lk_%s: %lld is not a dtype", node->op->name,
                       (long long)given);
    return LK_OK;
}

int lk_axis_attribute(const lk_node *node, const lk_tensor *x) {
    return lk_resolve_axis(lk_call_name(node).text, x, node->attributes.integer[0]);
}

lk_tensor *lk_as_indices(const lk_node *node, const char *what, lk_tensor *tensor) {
    if (lk_dtype_is_float(tensor->dtype))
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_%s: the %s are %s, not integers; see lk_cast",
                            node->op->name, what, lk_dtype_name(tensor->dtype));
    return lk_packed(tensor, tensor->dtype == LK_I32 ? LK_I32 : LK_I64);
}

lk_tensor *lk_mapped(lk_formula formula, lk_dtype dtype, lk_tensor *x, lk_tensor *y, double p) {
    lk_tensor *out = lk_new_like(x, dtype);
    lk_map_params params = {formula, lk_compute_dtype(dtype), p, 0};
    return lk_map(params, out, x, y, LK_NONE) == LK_OK ? out : NULL;
}

lk_tensor *lk_grad_to_add_to(lk_tensor *input) {
    bool accumulate;
    lk_tensor *target = lk_grad_target(input, &accumulate);
    return accumulate || lk_fill(target, 0) == LK_OK ? target : NULL;
}

lk_text lk_call_name(const lk_node *node) {
    lk_text name = {"lk_"};
    strncat(name.text, node->op->name, sizeof name.text - sizeof "lk_");
    return name;
}
