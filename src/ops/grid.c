/* Ops that take their sizes from a grid, so that a model file holds none. */
#include "src/ops/grid.h"

#include "lockstep/grid.h"
#include "src/core/program.h"
#include "src/ops/spatial.h"

#include <stdlib.h>

lk_tensor *lk_table_on(lk_device *device, lk_shape shape, lk_dtype dtype, const double *values) {
    lk_program *paused = lk_record_into(NULL);
    lk_tensor *table = lk_new(device, shape, dtype);
    lk_status status = lk_write(table, LK_F64, values);
    lk_record_into(paused);
    return status == LK_OK ? table : NULL;
}

/* integer: the grid axis. */
static lk_tensor *position_forward(lk_node *node) {
    const lk_tensor *like = node->input[0];
    int64_t axis = node->attributes.integer[0], strides[LK_MAX_AXES] = {0};
    if (lk_check_spatial("lk_grid_position", like) != LK_OK)
        return NULL;
    if (axis < 0 || axis >= like->shape.ndim - 2)
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_grid_position: %s has no grid axis %lld",
                            lk_shape_text(like->shape).text, (long long)axis);
    lk_shape shape = like->shape;
    int64_t places = shape.size[2 + axis];
    double *values = lk_allocate((size_t)places, sizeof *values);
    if (!values)
        return NULL;
    for (int64_t i = 0; i < places; i++)
        values[i] = (double)i / (double)places;
    lk_tensor *line = lk_table_on(like->device, LK_SHAPE(places), like->dtype, values);
    free(values);
    shape.size[1] = strides[2 + axis] = 1;
    return lk_strided(line, shape, strides, 0);
}

LK_OP(position_op) = {.name = "grid_position", .forward = position_forward, .inputs = 1};

lk_tensor *lk_grid_position(lk_tensor *like, int axis) {
    return LK_APPLY(&position_op, &(lk_attributes){.integer = {axis}}, like);
}

static lk_tensor *cropped(const lk_tensor *x, const lk_tensor *like) {
    if (!x)
        return NULL;
    lk_shape shape = like->shape;
    shape.size[0] = x->shape.size[0];
    shape.size[1] = x->shape.size[1];
    return lk_strided(x, shape, x->stride, 0);
}

static lk_tensor *crop_forward(lk_node *node) {
    const lk_tensor *x = node->input[0], *like = node->input[1];
    if (lk_check_spatial("lk_crop_as", x) != LK_OK)
        return NULL;
    bool fits = like->shape.ndim == x->shape.ndim;
    for (int axis = 2; fits && axis < x->shape.ndim; axis++)
        fits = like->shape.size[axis] <= x->shape.size[axis];
    return fits ? cropped(x, like)
                : LK_FAIL_NULL(LK_BAD_INPUT, "lk_crop_as: the grid of %s is not within that of %s",
                               lk_shape_text(like->shape).text, lk_shape_text(x->shape).text);
}

static lk_status crop_backward(lk_node *node, lk_tensor *grad) {
    lk_tensor *x = node->input[0];
    if (!x->requires_grad || lk_shape_equal(grad->shape, x->shape))
        return lk_add_grad(x, grad);
    return lk_accumulate(cropped(lk_grad_to_add_to(x), grad), grad, 1);
}

LK_OP(crop_op) = {.name = "crop_as",
                  .forward = crop_forward,
                  .backward = crop_backward,
                  .inputs = 2,
                  .factors = 1};

lk_tensor *lk_crop_as(lk_tensor *x, lk_tensor *like) {
    return LK_APPLY(&crop_op, NULL, x, lk_detach(like));
}
