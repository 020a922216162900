#include "src/graph/rows.h"

#include "src/core/random.h"

static const lk_row_place lost = {.kind = LK_ROWS_LOST}, none = {.kind = LK_ROWS_NONE};

static lk_row_place along(int64_t axis, int64_t lead) {
    return (lk_row_place){LK_ROWS_ALONG, (int)axis, lead};
}

static int64_t count_before(lk_shape shape, int axis) {
    shape.ndim = axis;
    return lk_shape_count(shape);
}

static int64_t from_front(int64_t axis, const lk_tensor *tensor) {
    return axis < 0 ? axis + tensor->shape.ndim : axis;
}

/* The rows keep their place in row-major order: at the start of an axis, or else within one. */
static lk_row_place reshaped(lk_row_place place, lk_shape from, lk_shape to, int64_t rows) {
    int64_t before = count_before(from, place.axis) * place.lead;
    lk_row_place within = lost;
    for (int axis = 0; before > 0 && axis < to.ndim; axis++) {
        int64_t passed = count_before(to, axis);
        if (passed == 0 || before % passed != 0 || to.size[axis] % (before / passed * rows) != 0)
            continue;
        if (passed == before)
            return along(axis, 1);
        within = along(axis, before / passed);
    }
    return within;
}

static bool begins_with(lk_shape shape, lk_shape start) {
    shape.ndim = start.ndim;
    return lk_shape_equal(shape, start);
}

/* Added axes follow those of indices, as in an embedding; otherwise broadcasting puts them first.
 */
static int64_t usual_axis(const lk_tensor *input, const lk_tensor *result, int axis) {
    int added = result->shape.ndim - input->shape.ndim;
    bool indexed = !lk_dtype_is_float(input->dtype) && begins_with(result->shape, input->shape);
    return added > 0 && !indexed ? axis + added : axis;
}

static lk_row_place followed(const lk_node *node, const lk_tensor *input, lk_row_place place,
                             const lk_tensor *result, int64_t rows) {
    const int64_t *integer = node->attributes.integer;
    int64_t axis = place.axis, named = from_front(integer[0], input);
    switch (node->op->moves_axes) {
    case LK_RESHAPES:
        return reshaped(place, input->shape, result->shape, rows);
    case LK_PERMUTES:
        for (axis = 0; from_front(integer[axis], input) != place.axis;)
            axis++;
        break;
    case LK_SWAPS_AXES:
        axis = axis == named                           ? from_front(integer[1], input)
               : axis == from_front(integer[1], input) ? named
                                                       : axis;
        break;
    case LK_ADDS_AXIS:
        axis += from_front(integer[0], result) <= axis;
        break;
    case LK_REMOVES_AXIS:
        if (axis == named)
            return none;
        axis -= named < axis;
        break;
    default:
        axis = usual_axis(input, result, place.axis);
    }
    bool kept =
        axis < result->shape.ndim && result->shape.size[axis] == input->shape.size[place.axis];
    return kept ? along(axis, place.lead) : lost;
}

static bool starts_with_rows(const lk_tensor *tensor, int64_t rows) {
    return tensor->rows.kind == LK_ROWS_UNKNOWN && tensor->shape.ndim > 0 &&
           tensor->shape.size[0] == rows;
}

lk_row_place lk_rows_of_result(const lk_node *node, const lk_tensor *result) {
    int64_t rows = lk_random_rows();
    if (result->shape.ndim == 0)
        return none;
    const lk_tensor *likely = NULL;
    lk_row_place place = none;
    for (int i = 0; i < node->input_count; i++) {
        const lk_tensor *input = node->input[i];
        if (input->shape.ndim == 0 || input->rows.kind == LK_ROWS_NONE)
            continue;
        if (rows > 0 && input->rows.kind == LK_ROWS_ALONG)
            return followed(node, input, input->rows, result, rows);
        if (!likely && rows > 0 && starts_with_rows(input, rows))
            likely = input;
        if (place.kind != LK_ROWS_LOST)
            place = input->rows.kind == LK_ROWS_LOST ? lost : (lk_row_place){0};
    }
    return likely ? followed(node, likely, along(0, 1), result, rows) : place;
}

lk_shape lk_around_rows(const lk_tensor *tensor) {
    int64_t rows = lk_random_rows(), count = lk_count(tensor);
    lk_row_place place = tensor->rows;
    if (place.kind == LK_ROWS_NONE || count == 0 || tensor->shape.ndim == 0)
        return LK_SHAPE(1, 0, count);
    if (rows == 0) /* a graph may be recorded before the first position is given */
        return LK_SHAPE(1, tensor->shape.size[0], count / tensor->shape.size[0]);
    if (place.kind == LK_ROWS_ALONG && tensor->shape.size[place.axis] % (place.lead * rows) == 0) {
        int64_t before = count_before(tensor->shape, place.axis) * place.lead;
        return LK_SHAPE(before, rows, count / before / rows);
    }
    int64_t row_size =
        lk_random_guess_row_size("lk_dropout", tensor->shape, place.kind != LK_ROWS_UNKNOWN);
    return row_size ? LK_SHAPE(1, rows, row_size) : LK_SHAPE(1, 0, count);
}
