/* The operators that choose or place elements by a tensor of indices. */
#include "lockstep/transformer.h"
#include "src/onnx/operator.h"

static int axis_of(lk_onnx_call *c) {
    return lk_onnx_axis(c, lk_onnx_integer(c, "axis", 0), c->x[0]->shape.ndim);
}

/* Indices into an axis of the first input, with the negative ones counted from its end. */
static lk_tensor *wrapped(lk_onnx_call *c, lk_tensor *index, int64_t size) {
    bool may_grow = c->node->input[0]->needs != 0;
    lk_tensor *shifted = may_grow ? lk_add(index, lk_squeeze(lk_onnx_count(c, size, 1, 1), 0))
                                  : lk_add_scalar(index, (double)size);
    return lk_where(lk_less(index, lk_onnx_like(c, index, 0)), shifted, index);
}

lk_tensor *lk_onnx_gather(lk_onnx_call *c) {
    lk_tensor *x = c->x[0], *known = lk_onnx_known(c, c->node->input[1]);
    int axis = axis_of(c);
    int64_t size = x->shape.size[axis];
    if (known && known->shape.ndim == 0) { /* a view will do */
        int64_t place = lk_onnx_one_integer(c, 1, 0);
        if (place < -size || place >= size)
            return lk_onnx_fail(c, "axis %d of %s has no place %lld", axis,
                                lk_shape_text(x->shape).text, (long long)place);
        return lk_squeeze(lk_slice(x, axis, place, place == -1 ? LK_TO_END : place + 1), axis);
    }
    lk_tensor *index = wrapped(c, c->x[1], size);
    bool is_table = axis == 0 && x->shape.ndim == 2 && c->node->input[0]->role == LK_ONNX_PARAMETER;
    return is_table ? lk_embedding(index, x) : lk_take(x, axis, index);
}

/* The corner of `x` that indices of `shape` can reach along `axis`. */
static lk_tensor *within_reach(lk_tensor *x, lk_shape shape, int axis) {
    for (int i = 0; x && i < shape.ndim && i < x->shape.ndim; i++)
        if (i != axis && shape.size[i] < x->shape.size[i])
            x = lk_slice(x, i, 0, shape.size[i]);
    return x;
}

lk_tensor *lk_onnx_gather_elements(lk_onnx_call *c) {
    int axis = axis_of(c);
    return lk_gather(within_reach(c->x[0], c->x[1]->shape, axis), axis,
                     wrapped(c, c->x[1], c->x[0]->shape.size[axis]));
}

/* Sees the data as [batches, places, rest], and gives the indices as [batches, tuples, rest].
 * `chosen` is the shape of what they choose. */
static lk_tensor *flat_indices(lk_onnx_call *c, int64_t batch_axes, lk_shape *three,
                               lk_shape *chosen) {
    lk_shape data = c->x[0]->shape, tuples = c->x[1]->shape;
    int64_t length = tuples.ndim > 0 ? tuples.size[--tuples.ndim] : 0;
    if (batch_axes < 0 || batch_axes > tuples.ndim || length < 1 ||
        batch_axes + length > data.ndim ||
        tuples.ndim + data.ndim - batch_axes - length > LK_MAX_AXES)
        return lk_onnx_fail(c, "indices %s do not fit %s", lk_shape_text(c->x[1]->shape).text,
                            lk_shape_text(data).text);
    int first = (int)batch_axes, end = first + (int)length;
    lk_tensor *flat = NULL;
    for (int axis = first; axis < end; axis++) {
        lk_tensor *index = lk_slice(c->x[1], -1, axis - first, axis - first + 1);
        index = wrapped(c, index, data.size[axis]);
        flat = axis == first ? index : lk_add(lk_mul_scalar(flat, (double)data.size[axis]), index);
    }
    *three = LK_SHAPE(lk_onnx_span(data, 0, first), lk_onnx_span(data, first, end),
                      lk_onnx_span(data, end, data.ndim));
    int64_t count = lk_onnx_span(tuples, first, tuples.ndim);
    *chosen = tuples;
    for (int axis = end; axis < data.ndim; axis++)
        chosen->size[chosen->ndim++] = data.size[axis];
    return lk_broadcast_to(lk_reshape(flat, LK_SHAPE(three->size[0], count, 1)),
                           LK_SHAPE(three->size[0], count, three->size[2]));
}

lk_tensor *lk_onnx_gather_nd(lk_onnx_call *c) {
    lk_shape three, chosen;
    lk_tensor *index = flat_indices(c, lk_onnx_integer(c, "batch_dims", 0), &three, &chosen);
    return index ? lk_reshape(lk_gather(lk_reshape(c->x[0], three), 1, index), chosen) : NULL;
}

lk_tensor *lk_onnx_one_hot(lk_onnx_call *c) {
    int64_t depth = lk_onnx_one_integer(c, 1, 0);
    int ndim = c->x[0]->shape.ndim + 1;
    if (lk_count(c->x[2]) != 2 || depth < 1 || ndim > LK_MAX_AXES)
        return lk_onnx_fail(c, "it needs a positive depth, two values, and room for an axis");
    lk_tensor *classes = lk_onnx_count(c, 0, 1, depth);
    if (!classes)
        return NULL;
    lk_tensor *index = lk_unsqueeze(wrapped(c, lk_cast(c->x[0], LK_I64), depth), -1);
    lk_tensor *y =
        lk_where(lk_equal(index, classes), lk_slice(c->x[2], 0, 1, 2), lk_slice(c->x[2], 0, 0, 1));
    return lk_onnx_move_axis(y, ndim - 1, lk_onnx_axis(c, lk_onnx_integer(c, "axis", -1), ndim));
}

enum { REPLACE, ADD, MULTIPLY, GREATEST, LEAST };

/* Compares every index with every place, so it is for small tensors. */
static lk_tensor *scatter_by_comparing(lk_onnx_call *c, int reduction, lk_tensor *x, int axis,
                                       lk_tensor *index, lk_tensor *updates) {
    lk_tensor *places = lk_onnx_count(c, 0, 1, x->shape.size[axis]);
    lk_tensor *hits =
        lk_equal(lk_unsqueeze(index, axis), lk_onnx_trail(places, x->shape.ndim - axis));
    lk_tensor *neutral = reduction == MULTIPLY ? lk_onnx_like(c, x, 1) : lk_unsqueeze(x, axis + 1);
    lk_tensor *terms = lk_where(hits, lk_unsqueeze(updates, axis), neutral);
    if (reduction == MULTIPLY)
        return lk_mul(x, lk_onnx_product_along(c, terms, axis + 1));
    return reduction == GREATEST ? lk_maximum(x, lk_max_axis(terms, axis + 1))
                                 : lk_minimum(x, lk_min_axis(terms, axis + 1));
}

/* `index` and `updates` have the shape of `x`, except along `axis`. */
static lk_tensor *scatter(lk_onnx_call *c, lk_tensor *x, int axis, lk_tensor *index,
                          lk_tensor *updates) {
    int reduction = lk_onnx_choice(c, "reduction", "none add mul max min");
    if (!x || !index || !updates || lk_count(index) == 0)
        return index && updates ? x : NULL;
    if (!lk_shape_equal(index->shape, updates->shape) || index->shape.ndim != x->shape.ndim)
        return lk_onnx_fail(c, "its indices and its updates do not fit its data");
    int64_t count = index->shape.size[axis];
    lk_dtype wide = lk_device_supports(c->device, LK_F64) ? LK_F64 : LK_F32;
    if (reduction == ADD) {
        lk_dtype dtype = lk_dtype_is_float(x->dtype) ? x->dtype : wide;
        return lk_scatter_add(lk_cast(x, dtype), axis, index, lk_cast(updates, dtype));
    }
    if (reduction != REPLACE)
        return scatter_by_comparing(c, reduction, x, axis, index, updates);
    /* Each place learns the number of its update, from 1. ONNX forbids two for one place. */
    lk_tensor *numbers = lk_onnx_trail(lk_onnx_count(c, 1, 1, count), x->shape.ndim - 1 - axis);
    lk_tensor *owner = lk_scatter_add(lk_broadcast_to(lk_onnx_scalar(c, wide, 0), x->shape), axis,
                                      index, lk_broadcast_to(lk_cast(numbers, wide), index->shape));
    lk_tensor *source = lk_cast(lk_relu(lk_sub_scalar(owner, 1)), LK_I64);
    return lk_where(owner, lk_gather(updates, axis, source), x);
}

lk_tensor *lk_onnx_scatter_elements(lk_onnx_call *c) {
    int axis = axis_of(c);
    lk_tensor *x = c->x[0], *corner = within_reach(x, c->x[1]->shape, axis);
    lk_tensor *y = scatter(c, corner, axis, wrapped(c, c->x[1], x->shape.size[axis]), c->x[2]);
    return corner == x ? y : lk_assign_slice(x, lk_cast(y, x->dtype), (int64_t[LK_MAX_AXES]){0});
}

lk_tensor *lk_onnx_scatter_nd(lk_onnx_call *c) {
    lk_shape three, chosen;
    lk_tensor *index = flat_indices(c, 0, &three, &chosen);
    if (!index)
        return NULL;
    lk_tensor *y =
        scatter(c, lk_reshape(c->x[0], three), 1, index, lk_reshape(c->x[2], index->shape));
    return lk_reshape(y, c->x[0]->shape);
}

lk_tensor *lk_onnx_trilu(lk_onnx_call *c) {
    lk_tensor *x = c->x[0];
    if (x->shape.ndim < 2)
        return lk_onnx_fail(c, "%s is no matrix", lk_shape_text(x->shape).text);
    int64_t diagonal = lk_max64(-INT32_MAX, lk_min64(lk_onnx_one_integer(c, 1, 0), INT32_MAX));
    lk_tensor *columns = lk_onnx_count(c, 0, 1, lk_size(x, -1));
    lk_tensor *edge = lk_unsqueeze(lk_onnx_count(c, diagonal, 1, lk_size(x, -2)), 1);
    lk_tensor *kept =
        (lk_onnx_integer(c, "upper", 1) ? lk_greater_equal : lk_less_equal)(columns, edge);
    return lk_where(kept, x, lk_onnx_like(c, x, 0));
}
