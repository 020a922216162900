/* Dropout keeps no mask: backward draws the same numbers again. */
#include "src/core/random.h"
#include "src/graph/derive.h"
#include "src/graph/rows.h"
#include "src/ops/common.h"

#include <math.h>
#include <string.h>

typedef struct {
    lk_dropout_params params;
    int64_t before, rows; /* as from lk_around_rows */
} draw_note;

_Static_assert(sizeof(draw_note) <= sizeof((lk_attributes){0}.integer), "too large");

/* The elements of `x`, seen as [first, second, the rest], with those two axes exchanged. */
static lk_tensor *exchanged(lk_tensor *x, int64_t first, int64_t second) {
    return lk_transpose(lk_packed_as(x, LK_SHAPE(first, second, lk_count(x) / first / second)), 0,
                        1);
}

/* The kernel numbers the elements row by row. */
static lk_tensor *masked(const lk_node *node, lk_tensor *x) {
    draw_note draw;
    memcpy(&draw, node->attributes.integer, sizeof draw);
    bool rows_lead = draw.before == 1;
    lk_shape flat = LK_SHAPE(lk_count(x));
    lk_tensor *y = lk_new(x->device, flat, x->dtype);
    lk_tensor *by_row = lk_packed_as(rows_lead ? x : exchanged(x, draw.before, draw.rows), flat);
    if (LK_LAUNCH(dropout, &draw.params, 1, y, by_row, node->saved[0] ? node->saved[0] : LK_NONE))
        return NULL;
    return lk_packed_as(rows_lead ? y : exchanged(y, draw.rows, draw.before), x->shape);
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
    memset(node->attributes.integer, 0, sizeof(draw_note));
    if (params.rate == 0 || lk_is_eval())
        return x;
    lk_shape around = lk_around_rows(x);
    lk_tensor *key = lk_random_begin_draw(x, &params.key, &params.row_size);
    params.row_size = around.size[1] ? params.row_size : 0;
    if (key != LK_NONE && !lk_save(node, 0, key))
        return NULL;
    draw_note draw = {params, around.size[0], around.size[1]};
    memcpy(node->attributes.integer, &draw, sizeof draw);
    return masked(node, x);
}

static lk_status dropout_backward(lk_node *node, lk_tensor *grad) {
    draw_note draw;
    memcpy(&draw, node->attributes.integer, sizeof draw);
    return lk_add_grad(node->input[0], draw.params.rate > 0 ? masked(node, grad) : grad);
}

LK_OP(dropout_op) = {.name = "dropout",
                     .forward = dropout_forward,
                     .backward = dropout_backward,
                     .inputs = 1,
                     .derivative = lk_times_slopes};

lk_tensor *lk_dropout(lk_tensor *x, double rate) {
    return LK_APPLY(&dropout_op, &(lk_attributes){.number = {rate}}, x);
}
