/* Dropout keeps no mask: backward draws the same numbers again. */
#include "src/core/random.h"
#include "src/ops/common.h"

#include <math.h>
#include <string.h>

_Static_assert(sizeof(lk_dropout_params) <= sizeof((lk_attributes){0}.integer), "too large");

static lk_tensor *masked(const lk_node *node, lk_tensor *x) {
    lk_dropout_params params;
    memcpy(&params, node->attributes.integer, sizeof params);
    lk_shape flat = LK_SHAPE(lk_count(x));
    lk_tensor *y = lk_new(x->device, x->shape, x->dtype);
    lk_status status = LK_LAUNCH(dropout, &params, 1, lk_packed_as(y, flat), lk_packed_as(x, flat),
                                 node->saved[0] ? node->saved[0] : LK_NONE);
    return status == LK_OK ? y : NULL;
}

/* number: the rate. The integers are no input: forward notes its draw there, for backward. */
static lk_tensor *dropout_forward(lk_node *node) {
    lk_tensor *x = node->input[0];
    lk_dropout_params params = {.rate = node->attributes.number[0]};
    if (isnan(params.rate) || params.rate < 0 || params.rate >= 1)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_dropout: the rate %g is not in [0, 1)", params.rate);
    if (!lk_dtype_is_float(x->dtype))
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_dropout: needs floats, not %s",
                            lk_dtype_name(x->dtype));
    if (params.rate == 0 || lk_is_eval())
        return x;
    lk_tensor *key = lk_random_begin_draw(x, &params.key, &params.row_size);
    if (key != LK_NONE && !lk_save(node, 0, key))
        return NULL;
    memcpy(node->attributes.integer, &params, sizeof params);
    return masked(node, x);
}

static lk_status dropout_backward(lk_node *node, lk_tensor *grad) {
    return lk_add_grad(node->input[0], node->attributes.number[0] > 0 ? masked(node, grad) : grad);
}

LK_OP(dropout_op) = {
    .name = "dropout", .forward = dropout_forward, .backward = dropout_backward, .inputs = 1};

lk_tensor *lk_dropout(lk_tensor *x, double rate) {
    return LK_APPLY(&dropout_op, &(lk_attributes){.number = {rate}}, x);
}
