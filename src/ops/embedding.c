/* Looking up rows of a table. The gradient is added straight to the table's, row by row. */
#include "lockstep/transformer.h"
#include "src/graph/op.h"

enum { IDS, WEIGHT };
enum { SAVED_INDEX };

/* The gather kernel's view of a row-major [..., width] tensor. */
static lk_tensor *as_rows(lk_tensor *tensor, int64_t rows) {
    return tensor ? lk_packed_as(tensor, LK_SHAPE(1, rows, lk_size(tensor, -1))) : NULL;
}

static lk_status check_embedding(const lk_tensor *ids, const lk_tensor *weight) {
    if (lk_dtype_is_float(ids->dtype))
        return lk_fail(LK_BAD_INPUT, "lk_embedding: the ids must be integers, not %s",
                       lk_dtype_name(ids->dtype));
    if (ids->shape.ndim == LK_MAX_AXES)
        return lk_fail(LK_BAD_INPUT, "lk_embedding: ids %s leave no axis for the width",
                       lk_shape_text(ids->shape).text);
    if (weight->shape.ndim != 2)
        return lk_fail(LK_BAD_INPUT, "lk_embedding: weight %s is not [entries, width]",
                       lk_shape_text(weight->shape).text);
    return LK_OK;
}

static lk_tensor *embedding_forward(lk_node *node) {
    lk_tensor *ids = node->input[IDS], *weight = node->input[WEIGHT];
    if (check_embedding(ids, weight) != LK_OK)
        return NULL;
    int64_t count = lk_count(ids), entries = lk_size(weight, 0), width = lk_size(weight, 1);
    lk_shape shape = ids->shape;
    shape.size[shape.ndim++] = width;

    ids = lk_packed(ids, ids->dtype == LK_I32 ? LK_I32 : LK_I64);
    lk_tensor *index = lk_save(node, SAVED_INDEX,
                               lk_strided(ids, LK_SHAPE(1, count, width), (int64_t[]){0, 1, 0}, 0));
    lk_tensor *y = lk_new(weight->device, shape, weight->dtype);
    lk_status status =
        LK_LAUNCH(gather, LK_NO_PARAMS, 1, as_rows(y, count), as_rows(weight, entries), index);
    return status == LK_OK ? y : NULL;
}

static lk_status embedding_backward(lk_node *node, lk_tensor *grad) {
    lk_tensor *weight = node->input[WEIGHT], *index = node->saved[SAVED_INDEX];
    /* A 16-bit sum stops growing after a few hundred terms. */
    lk_dtype wide = lk_compute_dtype(weight->dtype);
    bool direct = weight->dtype == wide, accumulate = false;
    lk_tensor *target =
        direct ? lk_grad_target(weight, &accumulate) : lk_new(weight->device, weight->shape, wide);
    if (!accumulate)
        LK_TRY(lk_fill(target, 0));
    LK_TRY(LK_LAUNCH(scatter_add, LK_NO_PARAMS, 1, as_rows(target, lk_size(weight, 0)),
                     as_rows(grad, lk_size(index, 1)), index));
    return direct ? LK_OK : lk_add_grad(weight, target);
}

LK_OP(embedding_op) = {
    .name = "embedding", .forward = embedding_forward, .backward = embedding_backward, .inputs = 2};

lk_tensor *lk_embedding(lk_tensor *ids, lk_tensor *weight) {
    return LK_APPLY(&embedding_op, NULL, ids, weight);
}
