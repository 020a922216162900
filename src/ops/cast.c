/* Ops that keep every element in its place, and the rule for mixing dtypes. */
#include "src/ops/common.h"

static bool is_signed(lk_dtype integer) {
    return integer % 2 == 0;
}

lk_dtype lk_promote(lk_dtype a, lk_dtype b) {
    if (a == b)
        return a;
    if (lk_dtype_is_float(a) != lk_dtype_is_float(b))
        return lk_dtype_is_float(a) ? a : b;
    if (lk_dtype_is_float(a))
        return (lk_dtype)lk_max64(lk_compute_dtype(a), lk_compute_dtype(b));
    lk_dtype higher = a > b ? a : b;
    if (is_signed(a) == is_signed(b) || is_signed(higher))
        return higher;
    return higher == LK_U64 ? LK_F64 : higher + 1; /* the signed dtype of twice the width */
}

static lk_status pass_on(lk_node *node, lk_tensor *grad) {
    return lk_add_grad(node->input[0], grad);
}

/* integer: the dtype. */
static lk_tensor *cast_forward(lk_node *node) {
    lk_tensor *x = node->input[0];
    lk_dtype dtype;
    if (lk_dtype_attribute(node, 0, &dtype) != LK_OK)
        return NULL;
    if (dtype == x->dtype)
        return x;
    lk_tensor *y = lk_new_like(x, dtype);
    return lk_copy(y, x) == LK_OK ? y : NULL;
}

LK_OP(cast_op) = {
    .name = "cast", .forward = cast_forward, .backward = pass_on, .inputs = 1, .factors = 1};

lk_tensor *lk_cast(lk_tensor *x, lk_dtype dtype) {
    return LK_APPLY(&cast_op, &(lk_attributes){.integer = {dtype}}, x);
}

static lk_tensor *clone_forward(lk_node *node) {
    lk_tensor *x = node->input[0], *y = lk_new(x->device, x->shape, x->dtype);
    return lk_copy(y, x) == LK_OK ? y : NULL;
}

LK_OP(clone_op) = {
    .name = "clone", .forward = clone_forward, .backward = pass_on, .inputs = 1, .factors = 1};

lk_tensor *lk_clone(lk_tensor *x) {
    return LK_APPLY(&clone_op, NULL, x);
}

static lk_tensor *detach_forward(lk_node *node) {
    return node->input[0];
}

/* An op, so that a recorded graph still knows where the values come from. */
LK_OP(detach_op) = {.name = "detach", .forward = detach_forward, .inputs = 1};

lk_tensor *lk_detach(lk_tensor *tensor) {
    bool computed = tensor && tensor->node;
    lk_tensor *result = computed ? LK_APPLY(&detach_op, NULL, tensor) : lk_alias(tensor);
    if (result && !computed)
        result->rows = tensor->rows;
    return result;
}
