/* The batched, broadcasting matrix product. Transposed and sliced operands are not copied. */
#include "src/graph/derive.h"
#include "src/ops/common.h"

static lk_shape batch_axes(lk_shape shape) {
    shape.ndim -= 2;
    return shape;
}

static lk_shape with_matrix(lk_shape batch, int64_t rows, int64_t columns) {
    batch.size[batch.ndim++] = rows;
    batch.size[batch.ndim++] = columns;
    return batch;
}

static bool is_row_major(int64_t rows, int64_t columns, int64_t row_stride, int64_t column_stride) {
    return (columns == 1 || column_stride == 1) && (rows == 1 || row_stride >= columns);
}

/* One stride that steps through all the batch axes, or -1 if there is none. */
static int64_t batch_stride(const lk_tensor *x) {
    int64_t stride = 0, matrices = 1;
    for (int axis = x->shape.ndim - 3; axis >= 0; matrices *= x->shape.size[axis--]) {
        if (matrices == 1)
            stride = x->stride[axis];
        else if (x->shape.size[axis] > 1 && x->stride[axis] != stride * matrices)
            return -1;
    }
    return stride;
}

/* The kernel's [batch, rows, columns] view of `x`. */
static lk_tensor *as_batch(lk_tensor *x, lk_shape batch) {
    int64_t rows = lk_size(x, -2), columns = lk_size(x, -1);
    if (x && !is_row_major(rows, columns, lk_stride(x, -2), lk_stride(x, -1)) &&
        !is_row_major(columns, rows, lk_stride(x, -1), lk_stride(x, -2)))
        x = lk_clone(x);
    if (!(x = lk_broadcast_view(x, with_matrix(batch, rows, columns))))
        return NULL;
    lk_shape three = LK_SHAPE(lk_shape_count(batch), rows, columns);
    int64_t strides[] = {batch_stride(x), lk_stride(x, -2), lk_stride(x, -1)};
    return strides[0] < 0 ? lk_packed_as(x, three) : lk_strided(x, three, strides, 0);
}

/* The batch's matrices as one tall one. */
static lk_tensor *stacked(lk_tensor *x) {
    if (lk_ndim(x) <= 2)
        return x;
    lk_shape three = lk_around_axis(x->shape, x->shape.ndim - 1);
    return lk_packed_as(x, LK_SHAPE(three.size[0], three.size[1]));
}

/* Both have one dtype and at least two axes, and they fit. */
static lk_tensor *product(lk_tensor *a, lk_tensor *b) {
    lk_shape batch;
    if (!a || !b ||
        lk_broadcast_shapes("lk_matmul", batch_axes(a->shape), batch_axes(b->shape), &batch))
        return NULL;
    lk_tensor *y = lk_new(a->device, with_matrix(batch, lk_size(a, -2), lk_size(b, -1)), a->dtype);
    if (!y)
        return NULL;
    if (b->shape.ndim == 2) { /* one large product is faster than many small ones */
        a = stacked(a);
        batch = LK_SCALAR;
    }
    lk_shape three = LK_SHAPE(lk_shape_count(batch), lk_size(a, -2), lk_size(b, -1));
    lk_status status = LK_LAUNCH(matmul, &(lk_matmul_params){0}, 1, lk_packed_as(y, three),
                                 as_batch(a, batch), as_batch(b, batch), LK_NONE);
    return status == LK_OK ? y : NULL;
}

static lk_tensor *transposed(lk_tensor *x) {
    return lk_transpose(x, -2, -1);
}

static bool fit(lk_shape a, lk_shape b) {
    lk_shape batch;
    if (a.ndim == 0 || b.ndim == 0 || a.size[a.ndim - 1] != b.size[b.ndim > 1 ? b.ndim - 2 : 0])
        return false;
    return a.ndim <= 2 || b.ndim <= 2 ||
           lk_broadcast_shapes("lk_matmul", batch_axes(a), batch_axes(b), &batch) == LK_OK;
}

static lk_tensor *matmul_forward(lk_node *node) {
    lk_tensor *a = node->input[0], *b = node->input[1];
    if (!fit(a->shape, b->shape))
        return LK_FAIL_NULL(LK_BAD_INPUT, "lk_matmul: cannot multiply %s by %s",
                            lk_shape_text(a->shape).text, lk_shape_text(b->shape).text);
    bool row = a->shape.ndim == 1, column = b->shape.ndim == 1;
    lk_dtype dtype = lk_promote(a->dtype, b->dtype);
    lk_tensor *y = product(lk_save(node, 0, lk_cast(row ? lk_unsqueeze(a, 0) : a, dtype)),
                           lk_save(node, 1, lk_cast(column ? lk_unsqueeze(b, 1) : b, dtype)));
    y = row ? lk_squeeze(y, -2) : y;
    return column ? lk_squeeze(y, -1) : y;
}

/* `matrices` is the input as forward saved it, and `grad` may have more batch axes. */
static lk_status add_matrix_grad(lk_tensor *input, const lk_tensor *matrices, lk_tensor *grad) {
    grad = lk_sum_to_shape(grad, matrices->shape);
    return lk_add_grad(input, input->shape.ndim == 1 ? lk_packed_as(grad, input->shape) : grad);
}

static lk_status matmul_backward(lk_node *node, lk_tensor *grad) {
    lk_tensor *a = node->saved[0], *b = node->saved[1];
    if (node->input[1]->shape.ndim == 1)
        grad = lk_unsqueeze(grad, -1);
    if (node->input[0]->shape.ndim == 1)
        grad = lk_unsqueeze(grad, -2);
    if (lk_wants_grad(node, 0))
        LK_TRY(add_matrix_grad(node->input[0], a, product(grad, transposed(b))));
    if (!lk_wants_grad(node, 1))
        return LK_OK;
    lk_tensor *db = b->shape.ndim == 2 ? product(transposed(stacked(a)), stacked(grad))
                                       : product(transposed(a), grad);
    return add_matrix_grad(node->input[1], b, db);
}

/* The adjoint alone would do, but its own derivative repeats the product. */
static lk_tensor *matmul_derivative(const lk_node *node, lk_tensor *result, lk_tensor *grad,
                                    int input) {
    lk_tensor *a = node->input[0], *b = node->input[1];
    if (a->shape.ndim < 2 || b->shape.ndim < 2 || (input == 1 && a->shape.ndim > b->shape.ndim))
        return lk_adjoint(node, result, grad, input);
    return input == 0 ? lk_matmul(grad, transposed(b)) : lk_matmul(transposed(a), grad);
}

LK_OP(matmul_op) = {.name = "matmul",
                    .forward = matmul_forward,
                    .backward = matmul_backward,
                    .inputs = 2,
                    .factors = 3,
                    .derivative = matmul_derivative};

lk_tensor *lk_matmul(lk_tensor *a, lk_tensor *b) {
    return LK_APPLY(&matmul_op, NULL, a, b);
}
